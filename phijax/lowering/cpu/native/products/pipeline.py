"""Consecutive convolutions, a band of rows at a time, so that their results stay in the cache.

Each stage but the last writes to a buffer of the thread's own. That holds the rows which the next
stage has yet to read, and slides down the image. Only where two tasks meet is a row computed twice.
"""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

from jax import Array, ShapeDtypeStruct

from phijax.lowering.cpu.native.language import (
    Int,
    Pointer,
    Task,
    Var,
    clamp,
    kernel,
    loop,
    loop_while,
    maximum,
    minimum,
    round_up,
    routine,
    select,
    vectors,
    when,
)
from phijax.lowering.cpu.native.products.depthwise import Stencil, depthwise_rows, stencil_of
from phijax.lowering.cpu.native.products.direct import copy_band, fill_tables
from phijax.lowering.cpu.native.products.epilogue import Epilogue
from phijax.lowering.cpu.native.products.grouping import Group, Layer
from phijax.lowering.cpu.native.products.matmul import block_rows, scale_rows
from phijax.lowering.cpu.native.products.microkernel import (
    Output,
    Rows,
    Windows,
    multiply,
    partial_size,
)
from phijax.lowering.cpu.native.products.panels import Columns, N, Panels, split_columns
from phijax.lowering.cpu.native.products.splitting import Split, own_blocks
from phijax.lowering.cpu.native.products.window import Window


class Dense(NamedTuple):
    """What the code of a stage with a window depends on. See `copy_band` for `planes`."""

    panels: Panels
    planes: int


class _Stage(NamedTuple, Generic[N]):
    window: Window[N]
    columns: Columns[N]
    block: N
    """The most pixels of one product, or for a dense stage the most rows."""
    buffer: N
    """Where its results start in the scratch."""


def convolve_in_bands(
    result: ShapeDtypeStruct,
    x: Array,
    scale: Array | None,
    operands: Sequence[tuple[Array, Epilogue]],
    group: Group,
    from_nchw: bool,
) -> Array:
    """`operands` has each layer's packed weights. `scale` is for a first one that is pointwise."""
    kinds = tuple(_kind_of(own, from_nchw and not i) for i, own in enumerate(group.layers))
    blocks, needs = zip(*map(_block_and_scratch, group.layers), strict=True)
    stages, end = [], round_up(max(needs), 16)
    for layer, block, rows in zip(group.layers, blocks, group.capacities, strict=True):
        stages.append(_Stage(layer.window, split_columns(layer.outputs)[0], block, end))
        end += round_up(rows * layer.line, 16)
    height = group.layers[-1].window.rows.out
    y: Array = _pipeline(
        *(x, scale, tuple(operands)),
        out=result,
        tasks=group.tasks,
        scratch=stages[-1].buffer,
        stages=tuple(stages),
        split=Split(len(x), height, 1, height, 1),
        band=group.band,
        kinds=kinds,
    )
    return y


def _kind_of(layer: Layer, from_nchw: bool) -> Stencil | Panels | Dense:
    if layer.kind == "depthwise":
        return stencil_of(layer.window)
    panels = split_columns(layer.outputs)[1]
    return panels if layer.kind == "pointwise" else Dense(panels, layer.window.channels * from_nchw)


def _block_and_scratch(layer: Layer) -> tuple[int, int]:
    rows, across, channels = layer.window
    pixels = block_rows(layer.depth, layer.outputs) // 24 * 24
    if layer.kind != "dense":
        return pixels, (partial_size(pixels) + pixels * channels) * (layer.kind == "pointwise")
    count = max(pixels // across.out, 4)
    band = rows.reach(count) * across.reach(across.out) * channels
    return count, _tables(layer.window, count)[-1] + band


def _tables(window: Window[N], count: N) -> tuple[N, N, N]:
    """Where the offsets, the runs and the band of a dense stage start, after its partial sums."""
    pixels = count * window.columns.out
    offsets = partial_size(pixels)
    runs = offsets + 2 * pixels
    return offsets, runs, round_up(runs + 2 * window.rows.kernel, 16)


@kernel
def _pipeline(
    task: Task,
    x: Pointer,
    scale: Pointer | None,
    operands: tuple[tuple[Pointer, Epilogue], ...],
    y: Pointer,
    *,
    stages: tuple[_Stage[Int], ...],
    split: Split[Int],
    band: Int,
    kinds: tuple[Any, ...],
) -> None:
    windows = [stage.window for stage in stages]
    lines = [stage.window.columns.out * stage.columns.size for stage in stages]
    rows, across, channels = windows[0]
    buffers = [task.scratch + stage.buffer for stage in stages]
    for image, top, count in own_blocks(task, split):
        # Each stage's next row, and the row at the start of its buffer.
        done = [Var(0) for _ in stages[:-1]] + [Var(top)]
        held = [Var(0) for _ in stages[:-1]]
        for row in loop(top, top + count, band):
            stops, targets = (
                [minimum(row + band, top + count)],
                [y + image * split.rows * lines[-1]],
            )
            for i in reversed(range(len(held))):
                needed = _first_read(windows[i + 1], done[i + 1].value)
                done[i].value = maximum(done[i].value, needed)
                _slide(buffers[i], needed - held[i].value, done[i].value - needed, lines[i])
                held[i].value = needed
                stops.insert(0, maximum(_end_of_reads(windows[i + 1], stops[0]), done[i].value))
                targets.insert(0, buffers[i] + -needed * lines[i])
            sources = x + image * rows.size * across.size * channels, *targets
            for i, (stage, (weights, epilogue)) in enumerate(zip(stages, operands, strict=True)):
                own = epilogue.of_image(image, stage.columns.size, stage.window.rows.out * lines[i])
                factors = None if i or scale is None else scale + image * channels
                arrays = sources[i], factors, weights, own, targets[i]
                _run_stage(kinds[i], stage, *arrays, (done[i].value, stops[i]), task.scratch)
                done[i].value = stops[i]


def _first_read(window: Window[Int], row: Int) -> Int:
    return clamp(row * window.rows.stride - window.rows.before, 0, window.rows.size)


def _end_of_reads(window: Window[Int], stop: Int) -> Int:
    return clamp(window.rows.reach(stop) - window.rows.before, 0, window.rows.size)


@routine
def _slide(buffer: Pointer, dropped: Int, kept: Int, line: Int) -> None:
    with when(dropped > 0):
        for i, count in vectors(kept * line):
            buffer.store(i, buffer.load(dropped * line + i, count), count)


def _run_stage(
    kind: Stencil | Panels | Dense,
    stage: _Stage[Int],
    x: Pointer,
    scale: Pointer | None,
    weights: Pointer,
    epilogue: Epilogue,
    y: Pointer,
    span: tuple[Int, Int],
    scratch: Pointer,
) -> None:
    """A `span` of rows. `x`, `y` and the epilogue point at where row 0 would be."""
    if isinstance(kind, Stencil):
        depthwise_rows(x, weights, epilogue, y, stage.window, *span, stencil=kind)
    elif isinstance(kind, Dense):
        _dense_rows(x, weights, epilogue, y, stage, *span, scratch, kind=kind)
    else:
        start, stop = (row * stage.window.columns.out for row in span)
        sizes = stage.window.channels, stage.columns, stage.block
        _pointwise_rows(x, scale, weights, epilogue, y, *sizes, start, stop, scratch, panels=kind)


@routine
def _pointwise_rows(
    x: Pointer,
    scale: Pointer | None,
    weights: Pointer,
    epilogue: Epilogue,
    y: Pointer,
    depth: Int,
    columns: Columns[Int],
    block: Int,
    start: Int,
    stop: Int,
    scratch: Pointer,
    *,
    panels: Panels,
) -> None:
    pixel = Var(start)
    for _ in loop_while(lambda: pixel.value < stop):
        first, rest = pixel.value, stop - pixel.value
        count = select(rest < 2 * block, minimum(rest, round_up(maximum(rest // 2, 1), 24)), block)
        count = select(rest <= block, rest, count)
        left = Rows(x + first * depth, depth, depth)
        if scale is not None:
            scaled = scratch + partial_size(block)
            scale_rows(left.start, scale, scaled, count, depth)
            left = left._replace(start=scaled)
        offset = first * columns.size
        output = Output(y + offset, columns.size, columns.size, epilogue.moved(offset))
        multiply(left, count, weights, output, columns, panels, (0, columns.panels), scratch)
        pixel.value = first + count


@routine
def _dense_rows(
    x: Pointer,
    weights: Pointer,
    epilogue: Epilogue,
    y: Pointer,
    stage: _Stage[Int],
    start: Int,
    stop: Int,
    scratch: Pointer,
    *,
    kind: Dense,
) -> None:
    window, columns, block, _ = stage
    rows, across, channels = window
    offsets, runs, band = (scratch + place for place in _tables(window, block))
    fill_tables(offsets, runs, window, minimum(block, stop - start), across.kernel)
    left = Windows(band, offsets, runs, rows.kernel, across.kernel * channels)
    for row in loop(start, stop, block):
        count, offset = minimum(block, stop - row), row * across.out * columns.size
        copy_band(x, band, window, row, count, planes=kind.planes)
        output = Output(y + offset, columns.size, columns.size, epilogue.moved(offset))
        every = 0, columns.panels
        multiply(left, count * across.out, weights, output, columns, kind.panels, every, scratch)
