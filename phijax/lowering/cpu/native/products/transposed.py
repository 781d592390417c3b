"""Transposed convolutions: one product gives each input pixel its patch, which is added in place.

No zeros are multiplied, whatever the stride. A task owns whole rows of the result.
"""

from typing import Generic, NamedTuple

from jax import Array, ShapeDtypeStruct

from phijax.lowering.cpu.native.language import (
    Buffer,
    Int,
    Pointer,
    Task,
    branch,
    ceil_div,
    clamp,
    kernel,
    loop,
    maximum,
    minimum,
    routine,
    vectors,
    when,
    width,
)
from phijax.lowering.cpu.native.products.direct import clear
from phijax.lowering.cpu.native.products.epilogue import IDENTITY, Epilogue
from phijax.lowering.cpu.native.products.matmul import block_rows, product_cycles
from phijax.lowering.cpu.native.products.microkernel import Output, Rows, multiply, partial_size
from phijax.lowering.cpu.native.products.panels import Columns, N, Panels, split_columns
from phijax.lowering.cpu.native.products.splitting import Split, own_blocks, split_product
from phijax.lowering.cpu.native.products.window import Window


class _Block(NamedTuple, Generic[N]):
    """The input pixels of one product, and where in the scratch their patches start."""

    pixels: N
    patches: N


def convolve_transposed(
    result: ShapeDtypeStruct, y: Array, packed: Array, epilogue: Epilogue, window: Window[int]
) -> Array:
    """`window` is that of the convolution that this one undoes."""
    rows, across, channels = window
    groups, depth = len(packed), y.shape[-1] // len(packed)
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
    x: Array = _transposed(
        *(y, packed, epilogue),
        out=result,
        tasks=tasks,
        scratch=partial_size(pixels) + pixels * size,
        window=window,
        block=_Block(pixels, partial_size(pixels)),
        split=split,
        columns=columns,
        panels=panels,
        tiles=tiles,
    )
    return x


@kernel
def _transposed(
    task: Task,
    y: Buffer,
    weights: Buffer,
    epilogue: Epilogue,
    x: Buffer,
    *,
    window: Window[Int],
    block: _Block[Int],
    split: Split[Int],
    columns: Columns[Int],
    panels: Panels,
    tiles: bool,
) -> None:
    rows, across, channels = window
    groups, inputs, line = weights.shape[0], y.shape[3], across.size * channels
    depth, size, patches = inputs // groups, channels // groups, task.scratch + block.patches
    for image, top, count in own_blocks(task, split):
        target = x + image * rows.size * line
        if not tiles:
            clear(target + top * line, count * line)
        reach = (rows.kernel - 1) * rows.dilation
        first = ceil_div(maximum(top + rows.before - reach, 0), rows.stride)
        for row in loop(first, minimum(ceil_div(top + count + rows.before, rows.stride), rows.out)):
            for pixel in loop(0, across.out, block.pixels):
                pixels = minimum(block.pixels, across.out - pixel)
                source = y + ((image * rows.out + row) * across.out + pixel) * inputs
                for group in loop(groups):
                    left = Rows(source + group * depth, inputs, depth)
                    output = Output(patches, columns.size, columns.size, IDENTITY)
                    packed = weights + group * weights.shape[1] * width()
                    every = 0, columns.panels
                    multiply(left, pixels, packed, output, columns, panels, every, task.scratch)
                    for i in loop(rows.kernel):
                        place = row * rows.stride - rows.before + i * rows.dilation
                        with when((place - top).is_index_of(count)):
                            part = patches + i * across.kernel * size
                            start = target + (place * line + group * size)
                            _spread(part, start, window, size, pixel, pixels, tiles=tiles)
        if epilogue.function != IDENTITY.function:
            own = epilogue.of_image(image, channels, rows.size * line).moved(top * line)
            _finish(target + top * line, own, count * line, channels)


@routine
def _spread(
    patches: Pointer,
    x: Pointer,
    window: Window[Int],
    size: Int,
    first: Int,
    count: Int,
    *,
    tiles: bool,
) -> None:
    """Adds one row of each patch to a row of the result. A group has `size` channels."""
    rows, across, channels = window
    patch = rows.kernel * across.kernel * size
    for is_one_run in branch(size.equals(channels)) if tiles else [False]:
        length = across.kernel * size if is_one_run else size
        for j in [0] if is_one_run else loop(across.kernel):
            shift = j * across.dilation - across.before
            start = clamp(ceil_div(maximum(-shift, 0), across.stride), first, first + count)
            stop = minimum(ceil_div(maximum(across.size - shift, 0), across.stride), first + count)
            for i, lanes in vectors(length):
                for pixel in loop(start, stop):
                    value = patches.load((pixel - first) * patch + j * size + i, lanes)
                    offset = (pixel * across.stride + shift) * channels + i
                    x.store(offset, value if tiles else value + x.load(offset, lanes), lanes)


@routine
def _finish(x: Pointer, epilogue: Epilogue, size: Int, channels: Int) -> None:
    if "channel" not in epilogue.kinds:
        channels = size  # Whole vectors, also where there is one channel.
    for channel, count in vectors(channels):
        finish = epilogue.of_channels(channel, count)
        for offset in loop(channel, size, channels):
            x.store(offset, finish(x.load(offset, count), offset), count)
