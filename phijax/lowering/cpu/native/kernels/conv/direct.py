"""Dense and grouped convolutions, as products whose rows are windows of the padded input.

A task copies the band of rows that a block of results reads, with its padding, and so the
microkernel needs no test of bounds.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple

from jax import ShapeDtypeStruct

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv.window import Window
from phijax.lowering.cpu.native.kernels.gemm.epilogue import Epilogue
from phijax.lowering.cpu.native.kernels.gemm.matmul import block_rows, product_cycles
from phijax.lowering.cpu.native.kernels.gemm.microkernel import (
    Output,
    Windows,
    multiply,
    partial_size,
)
from phijax.lowering.cpu.native.kernels.gemm.narrow import as_operand, operand_dtype
from phijax.lowering.cpu.native.kernels.gemm.panels import Columns, Panels, split_columns
from phijax.lowering.cpu.native.kernels.gemm.prefetching import Span
from phijax.lowering.cpu.native.kernels.gemm.splitting import (
    Split,
    own_blocks,
    own_panels,
    split_product,
)

MAX_PLANES = 4
"""The most channels of an input that is read as NCHW."""


class _Places(NamedTuple, Generic[nl.N]):
    """Where the parts of a thread's scratch start, after the partial sums."""

    offsets: nl.N
    runs: nl.N
    band: nl.N


def convolve_directly(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    packed: nl.Tensor,
    epilogue: Epilogue,
    window: Window[int],
    from_nchw: bool,
) -> nl.Tensor:
    rows, across, channels = window
    groups, images, pixels = len(packed), result.shape[0], rows.out * across.out
    size = result.shape[-1] // groups
    depth, (columns, panels) = packed.shape[1] // nl.ceil_div(size, nl.width()), split_columns(size)
    cycles = groups * product_cycles(images * pixels, depth, size, epilogue)
    line = across.reach(across.out) * channels
    block = max(block_rows(depth, size), 4 * across.out if line < 8192 else 0)
    split, tasks = split_product(images, pixels, across.out, block, columns.panels, size, cycles)
    count = split.block // across.out
    offsets = partial_size(split.block, depth)
    runs = offsets + 2 * split.block
    band = nl.round_up(runs + 2 * rows.kernel * across.kernel, 16)
    pitch = min(rows.dilation, (count - 1) * rows.stride + 1)
    return _convolve(
        *(x, packed, epilogue),
        out=result,
        tasks=tasks,
        scratch=band + rows._replace(dilation=pitch).reach(count) * line,
        window=window,
        pitch=pitch,
        places=_Places(offsets, runs, band),
        split=split,
        columns=columns,
        panels=panels,
        planes=channels if from_nchw else 0,
    )


@nl.kernel
def _convolve(
    task: nl.Task,
    x: nl.Buffer,
    weights: nl.Buffer,
    epilogue: Epilogue,
    y: nl.Buffer,
    *,
    window: Window[nl.Int],
    pitch: nl.Int,
    places: _Places[nl.Int],
    split: Split[nl.Int],
    columns: Columns[nl.Int],
    panels: Panels,
    planes: int,
) -> None:
    """In the band, the rows of taps are `pitch` apart: it leaves out rows that no tap reads."""
    rows, across, channels = window
    groups, outputs = weights.shape[0], y.shape[3]
    offsets, runs, band = tables_in(task.scratch, places, weights)
    # A row of a window is one run, unless a dilation or other groups leave gaps in it.
    taps = nl.select(groups.equals(1) & across.dilation.equals(1), across.kernel, 1)
    in_band = window._replace(rows=rows._replace(dilation=pitch))
    fill_tables(offsets, runs, in_band, split.block // across.out, taps)
    parts = nl.select(pitch < rows.dilation, rows.kernel, 1)
    run_count, run_length = rows.kernel * across.kernel // taps, taps * channels // groups
    chosen = own_panels(task, split, columns.panels)
    for image, pixel, count in own_blocks(task, split):
        source = x + image * rows.size * across.size * channels
        lines = pixel // across.out, count // across.out
        for i in nl.loop(parts):
            part = rows._replace(
                kernel=rows.kernel // parts, before=rows.before - i * rows.dilation
            )
            target = band + i * pitch * across.reach(across.out) * channels
            copy_band(source, target, window._replace(rows=part), *lines, planes=planes)
        own = epilogue.of_image(image, outputs, split.rows * outputs)
        upcoming = next_band(source, window, *lines).parts(groups)
        for group in nl.loop(groups):
            left = Windows(band + group * run_length, offsets, runs, run_count, run_length)
            start = y + ((image * split.rows + pixel) * outputs + group * columns.size)
            moved = own.moved(pixel * outputs, group * columns.size)
            output = Output(start, outputs, columns.size, moved)
            packed = weights + group * weights.shape[1] * weights.shape[2]
            ahead = None if planes else upcoming()
            multiply(left, count, packed, output, columns, panels, chosen, task.scratch, ahead)


def next_band(x: nl.Pointer, window: Window[nl.Int], first: nl.Int, count: nl.Int) -> Span:
    """Of an image with channels last: what as many rows of results after these will add."""
    rows, line = window.rows, window.columns.size * window.channels
    return Span.of(x + (rows.reach(first + count) - rows.before) * line, count * rows.stride * line)


def tables_in(
    scratch: nl.Pointer, places: Sequence[nl.Int], weights: nl.Pointer
) -> tuple[nl.Pointer, nl.Pointer, nl.Pointer]:
    offsets, runs, band = (scratch + place for place in places)
    return offsets.view("int64"), runs.view("int64"), band.view(operand_dtype(weights))


@nl.routine
def fill_tables(
    offsets: nl.Pointer, runs: nl.Pointer, window: Window[nl.Int], count: nl.Int, taps: nl.Int
) -> None:
    rows, across, channels = window
    line, runs_across = across.reach(across.out) * channels, across.kernel // taps
    for i in nl.loop(count):
        for j in nl.loop(across.out):
            offset = i * rows.stride * line + j * across.stride * channels
            offsets.write(i * across.out + j, offset)
    for i in nl.loop(rows.kernel):
        for j in nl.loop(runs_across):
            offset = i * rows.dilation * line + j * across.dilation * channels
            runs.write(i * runs_across + j, offset)


@nl.routine
def copy_band(
    x: nl.Pointer,
    band: nl.Pointer,
    window: Window[nl.Int],
    first: nl.Int,
    count: nl.Int,
    *,
    planes: int,
) -> None:
    """What `count` rows of results read, as NHWC. With `planes`, the image has so many, as NCHW."""
    rows, across, channels = window
    length, zero = across.reach(across.out), as_operand(nl.as_vector(0, x.dtype), band.dtype)
    before = nl.clamp(across.before, 0, length)
    inside = nl.clamp(across.size, 0, length - before)
    for i in nl.loop(rows.reach(count)):
        row, line = first * rows.stride - rows.before + i, band + i * length * channels
        with nl.when((rows.kernel > 1) | (i % rows.stride).equals(0)):
            for is_inside in nl.branch(row.is_index_of(rows.size)):
                if not is_inside:
                    nl.fill(line, length * channels, zero)
                    continue
                nl.fill(line, before * channels, zero)
                nl.fill(
                    line + (before + inside) * channels, (length - before - inside) * channels, zero
                )
                target = line + before * channels
                if planes:
                    sources = [x + (c * rows.size + row) * across.size for c in range(planes)]
                    _interleave(sources, target, inside)
                else:
                    source = x + row * across.size * channels
                    for j, lanes in nl.vectors(inside * channels):
                        target.store(j, as_operand(source.load(j, lanes), band.dtype), lanes)


def _interleave(sources: list[nl.Pointer], destination: nl.Pointer, size: nl.Int) -> None:
    planes, lanes = len(sources), nl.width()
    for i, count in nl.vectors(size):
        values = [as_operand(source.load(i, count), destination.dtype) for source in sources]
        for start in range(0, planes * lanes, lanes):
            mixed: nl.Vector = values[0]
            for plane, value in enumerate(values):
                places = [divmod(start + lane, planes) for lane in range(lanes)]
                picks = [lanes + p if c == plane else j for j, (p, c) in enumerate(places)]
                mixed = nl.shuffle(mixed, value, picks)
            rest = None if count is None else count * planes - start
            destination.store(i * planes + start, mixed, rest)
