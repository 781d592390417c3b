"""Transposed convolutions: one product gives each input pixel its patch, which is added in place.

No zeros are multiplied, whatever the stride. A task owns whole rows of the result. Those of a
narrow dtype are summed in scratch, and rounded once.
"""

from typing import Generic, NamedTuple

from jax import ShapeDtypeStruct

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv.window import Window
from phijax.lowering.cpu.native.kernels.gemm.epilogue import IDENTITY, Epilogue
from phijax.lowering.cpu.native.kernels.gemm.matmul import block_rows, left_rows, product_cycles
from phijax.lowering.cpu.native.kernels.gemm.microkernel import Output, Rows, multiply, partial_size
from phijax.lowering.cpu.native.kernels.gemm.narrow import per_word
from phijax.lowering.cpu.native.kernels.gemm.panels import Columns, Panels, split_columns
from phijax.lowering.cpu.native.kernels.gemm.splitting import Split, own_blocks, split_product


class _Block(NamedTuple, Generic[nl.N]):
    """The input pixels of one product, and where the parts of the scratch start."""

    pixels: nl.N
    patches: nl.N
    inputs: nl.N
    sums: nl.N


def convolve_transposed(
    result: ShapeDtypeStruct,
    y: nl.Tensor,
    packed: nl.Tensor,
    of_patches: Epilogue,
    epilogue: Epilogue,
    window: Window[int],
) -> nl.Tensor:
    """`window` is that of the convolution that this one undoes. `of_patches` makes them floats."""
    rows, across, channels = window
    groups, depth = len(packed), nl.ceil_div(y.shape[-1] // len(packed), per_word(packed))
    size = rows.kernel * across.kernel * channels // groups
    columns, panels = split_columns(size)
    tiles = all(
        (axis.kernel, axis.dilation, axis.before, axis.size)
        == (axis.stride, 1, 0, axis.out * axis.stride)
        for axis in (rows, across)
    )
    cycles = groups * product_cycles(y.size // y.shape[-1], depth, size, epilogue)
    # Where patches overlap, both sides of a cut compute the inputs at it. So those cuts are few.
    band = rows.stride if tiles else 16 * rows.reach(1)
    split, tasks = split_product(len(y), rows.size, rows.stride, band, 1, 0, cycles)
    pixels = min(block_rows(depth, size) // 24 * 24, across.out)
    inputs = nl.round_up(partial_size(pixels) + pixels * size, 16)
    is_in_place = y.dtype == packed.dtype == "float32"
    sums = nl.round_up(inputs + (0 if is_in_place else pixels * y.shape[-1]), 16)
    lines = 0 if result.dtype == "float32" else min(split.block, rows.size)
    return _transposed(
        *(y, packed, of_patches, epilogue),
        out=result,
        tasks=tasks,
        scratch=sums + lines * across.size * channels,
        window=window,
        block=_Block(pixels, partial_size(pixels), inputs, sums),
        split=split,
        columns=columns,
        panels=panels,
        tiles=tiles,
    )


@nl.kernel
def _transposed(
    task: nl.Task,
    y: nl.Buffer,
    weights: nl.Buffer,
    of_patches: Epilogue,
    epilogue: Epilogue,
    x: nl.Buffer,
    *,
    window: Window[nl.Int],
    block: _Block[nl.Int],
    split: Split[nl.Int],
    columns: Columns[nl.Int],
    panels: Panels,
    tiles: bool,
) -> None:
    rows, across, channels = window
    groups, inputs, line = weights.shape[0], y.shape[3], across.size * channels
    depth, size, patches = inputs // groups, channels // groups, task.scratch + block.patches
    for image, top, count in own_blocks(task, split):
        target = x + (image * rows.size + top) * line
        sums = target if x.dtype == "float32" else task.scratch + block.sums
        if not tiles:
            nl.fill(sums, count * line)
        reach = (rows.kernel - 1) * rows.dilation
        first = nl.ceil_div(nl.maximum(top + rows.before - reach, 0), rows.stride)
        for row in nl.loop(
            first, nl.minimum(nl.ceil_div(top + count + rows.before, rows.stride), rows.out)
        ):
            for pixel in nl.loop(0, across.out, block.pixels):
                pixels = nl.minimum(block.pixels, across.out - pixel)
                source = y + ((image * rows.out + row) * across.out + pixel) * inputs
                ready = left_rows(
                    source, None, weights, task.scratch + block.inputs, pixels, inputs
                )
                for group in nl.loop(groups):
                    words = nl.ceil_div(depth, per_word(weights))
                    left = Rows(ready.start + group * depth, inputs, words)
                    scaling = of_patches.moved(0, group * columns.size)
                    output = Output(patches, columns.size, columns.size, scaling)
                    packed = weights + group * weights.shape[1] * weights.shape[2]
                    every = 0, columns.panels
                    multiply(left, pixels, packed, output, columns, panels, every, task.scratch)
                    for i in nl.loop(rows.kernel):
                        place = row * rows.stride - rows.before + i * rows.dilation
                        with nl.when((place - top).is_index_of(count)):
                            part = patches + i * across.kernel * size
                            start = sums + ((place - top) * line + group * size)
                            _spread(part, start, window, size, pixel, pixels, tiles=tiles)
        if epilogue.function != IDENTITY.function or x.dtype != "float32":
            own = epilogue.of_image(image, channels, rows.size * line).moved(top * line)
            _finish(sums, target.widened(), own, count * line, channels)


@nl.routine
def _spread(
    patches: nl.Pointer,
    x: nl.Pointer,
    window: Window[nl.Int],
    size: nl.Int,
    first: nl.Int,
    count: nl.Int,
    *,
    tiles: bool,
) -> None:
    """Adds one row of each patch to a row of the result. A group has `size` channels."""
    rows, across, channels = window
    patch = rows.kernel * across.kernel * size
    for is_one_run in nl.branch(size.equals(channels)) if tiles else [False]:
        length = across.kernel * size if is_one_run else size
        for j in [0] if is_one_run else nl.loop(across.kernel):
            shift = j * across.dilation - across.before
            start = nl.clamp(
                nl.ceil_div(nl.maximum(-shift, 0), across.stride), first, first + count
            )
            stop = nl.minimum(
                nl.ceil_div(nl.maximum(across.size - shift, 0), across.stride), first + count
            )
            for i, lanes in nl.vectors(length):
                for pixel in nl.loop(start, stop):
                    value = patches.load((pixel - first) * patch + j * size + i, lanes)
                    offset = (pixel * across.stride + shift) * channels + i
                    x.store(offset, value if tiles else value + x.load(offset, lanes), lanes)


@nl.routine
def _finish(
    sums: nl.Pointer, x: nl.Pointer, epilogue: Epilogue, size: nl.Int, channels: nl.Int
) -> None:
    if "channel" not in epilogue.kinds:
        channels = size  # Whole vectors, also where there is one channel.
    for channel, count in nl.vectors(channels):
        finish = epilogue.of_channels(channel, count)
        for offset in nl.loop(channel, size, channels):
            x.store(offset, finish(sums.load(offset, count), offset), count)
