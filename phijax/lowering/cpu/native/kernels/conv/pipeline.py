"""Consecutive convolutions, a band of rows at a time, so that their results stay in the cache.

Each stage but the last writes to a buffer of the thread's own. That holds the rows which the next
stage has yet to read, and slides down the image. Only where two tasks meet is a row computed twice.
"""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

from jax import ShapeDtypeStruct

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv.depthwise import Stencil, depthwise_rows, stencil_of
from phijax.lowering.cpu.native.kernels.conv.direct import (
    copy_band,
    fill_tables,
    next_band,
    tables_in,
)
from phijax.lowering.cpu.native.kernels.conv.grouping import Group, Layer
from phijax.lowering.cpu.native.kernels.conv.window import Window
from phijax.lowering.cpu.native.kernels.gemm.epilogue import Epilogue
from phijax.lowering.cpu.native.kernels.gemm.matmul import block_rows, left_rows
from phijax.lowering.cpu.native.kernels.gemm.microkernel import (
    Output,
    Windows,
    multiply,
    partial_size,
)
from phijax.lowering.cpu.native.kernels.gemm.panels import Columns, Panels, split_columns
from phijax.lowering.cpu.native.kernels.gemm.prefetching import Span
from phijax.lowering.cpu.native.kernels.gemm.splitting import Split, own_blocks


class Dense(NamedTuple):
    """What the code of a stage with a window depends on. See `copy_band` for `planes`."""

    panels: Panels
    planes: int


class _Stage(NamedTuple, Generic[nl.N]):
    window: Window[nl.N]
    columns: Columns[nl.N]
    block: nl.N
    """The most pixels of one product, or for a dense stage the most rows."""
    buffer: nl.N
    """Where its results start in the scratch."""


def convolve_in_bands(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    scale: nl.Tensor | None,
    operands: Sequence[tuple[nl.Tensor, Epilogue]],
    group: Group,
    from_nchw: bool,
    dtypes: Sequence[str],
) -> nl.Tensor:
    """Each layer has packed weights and a dtype. `scale` is for a first one that is pointwise."""
    kinds = tuple(_kind_of(own, from_nchw and not i) for i, own in enumerate(group.layers))
    blocks, needs = zip(*map(_block_and_scratch, group.layers), strict=True)
    stages, end = [], nl.round_up(max(needs), 16)
    for layer, block, rows in zip(group.layers, blocks, group.capacities, strict=True):
        stages.append(_Stage(layer.window, split_columns(layer.outputs)[0], block, end))
        end += nl.round_up(rows * layer.line, 16)
    height = group.layers[-1].window.rows.out
    return _pipeline(
        *(x, scale, tuple(operands)),
        out=result,
        tasks=group.tasks,
        scratch=stages[-1].buffer,
        stages=tuple(stages),
        split=Split(len(x), height, 1, height, 1),
        band=group.band,
        kinds=kinds,
        dtypes=tuple(dtypes),
    )


def _kind_of(layer: Layer, from_nchw: bool) -> Stencil | Panels | Dense:
    if layer.kind == "depthwise":
        return stencil_of(layer.window, layer.per_word > 1)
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


def _tables(window: Window[nl.N], count: nl.N) -> tuple[nl.N, nl.N, nl.N]:
    """Where the offsets, the runs and the band of a dense stage start, after its partial sums."""
    pixels = count * window.columns.out
    offsets = partial_size(pixels)
    runs = offsets + 2 * pixels
    return offsets, runs, nl.round_up(runs + 2 * window.rows.kernel, 16)


@nl.kernel
def _pipeline(
    task: nl.Task,
    x: nl.Pointer,
    scale: nl.Pointer | None,
    operands: tuple[tuple[nl.Pointer, Epilogue], ...],
    y: nl.Pointer,
    *,
    stages: tuple[_Stage[nl.Int], ...],
    split: Split[nl.Int],
    band: nl.Int,
    kinds: tuple[Any, ...],
    dtypes: tuple[str, ...],
) -> None:
    windows = [stage.window for stage in stages]
    lines = [stage.window.columns.out * stage.columns.size for stage in stages]
    rows, across, channels = windows[0]
    buffers = [(task.scratch + x.buffer).view(own) for x, own in zip(stages, dtypes, strict=True)]
    for image, top, count in own_blocks(task, split):
        # Each stage's next row, and the row at the start of its buffer.
        done = [nl.Var(0) for _ in stages[:-1]] + [nl.Var(top)]
        held = [nl.Var(0) for _ in stages[:-1]]
        for row in nl.loop(top, top + count, band):
            stops, targets = (
                [nl.minimum(row + band, top + count)],
                [y + image * split.rows * lines[-1]],
            )
            for i in reversed(range(len(held))):
                needed = _first_read(windows[i + 1], done[i + 1].value)
                done[i].value = nl.maximum(done[i].value, needed)
                _slide(buffers[i], needed - held[i].value, done[i].value - needed, lines[i])
                held[i].value = needed
                stops.insert(0, nl.maximum(_end_of_reads(windows[i + 1], stops[0]), done[i].value))
                targets.insert(0, buffers[i] + -needed * lines[i])
            sources = x + image * rows.size * across.size * channels, *targets
            for i, (stage, (weights, epilogue)) in enumerate(zip(stages, operands, strict=True)):
                own = epilogue.of_image(image, stage.columns.size, stage.window.rows.out * lines[i])
                factors = None if i or scale is None else scale + image * channels
                arrays = sources[i], factors, weights, own, targets[i]
                _run_stage(kinds[i], stage, *arrays, (done[i].value, stops[i]), task.scratch, not i)
                done[i].value = stops[i]


def _first_read(window: Window[nl.Int], row: nl.Int) -> nl.Int:
    return nl.clamp(row * window.rows.stride - window.rows.before, 0, window.rows.size)


def _end_of_reads(window: Window[nl.Int], stop: nl.Int) -> nl.Int:
    return nl.clamp(window.rows.reach(stop) - window.rows.before, 0, window.rows.size)


@nl.routine
def _slide(buffer: nl.Pointer, dropped: nl.Int, kept: nl.Int, line: nl.Int) -> None:
    with nl.when(dropped > 0):
        for i, count in nl.vectors(kept * line):
            buffer.store(i, buffer.load(dropped * line + i, count), count)


def _run_stage(
    kind: Stencil | Panels | Dense,
    stage: _Stage[nl.Int],
    x: nl.Pointer,
    scale: nl.Pointer | None,
    weights: nl.Pointer,
    epilogue: Epilogue,
    y: nl.Pointer,
    span: tuple[nl.Int, nl.Int],
    scratch: nl.Pointer,
    is_first: bool,
) -> None:
    """A `span` of rows. `x`, `y` and the epilogue point at where row 0 would be.

    Only the first stage reads from memory, and prefetches.
    """
    if isinstance(kind, Stencil):
        depthwise_rows(x, weights, epilogue, y, stage.window, *span, stencil=kind)
    elif isinstance(kind, Dense):
        _dense_rows(x, weights, epilogue, y, stage, *span, scratch, kind=kind, is_first=is_first)
    else:
        start, stop = (row * stage.window.columns.out for row in span)
        sizes = stage.window.channels, stage.columns, stage.block
        arrays = x, scale, weights, epilogue, y
        _pointwise_rows(*arrays, *sizes, start, stop, scratch, panels=kind, is_first=is_first)


@nl.routine
def _pointwise_rows(
    x: nl.Pointer,
    scale: nl.Pointer | None,
    weights: nl.Pointer,
    epilogue: Epilogue,
    y: nl.Pointer,
    depth: nl.Int,
    columns: Columns[nl.Int],
    block: nl.Int,
    start: nl.Int,
    stop: nl.Int,
    scratch: nl.Pointer,
    *,
    panels: Panels,
    is_first: bool,
) -> None:
    pixel = nl.Var(start)
    for _ in nl.loop_while(lambda: pixel.value < stop):
        first, rest = pixel.value, stop - pixel.value
        count = nl.select(
            rest < 2 * block, nl.minimum(rest, nl.round_up(nl.maximum(rest // 2, 1), 24)), block
        )
        count = nl.select(rest <= block, rest, count)
        left = left_rows(
            x + first * depth, scale, weights, scratch + partial_size(block), count, depth
        )
        offset = first * columns.size
        output = Output(y + offset, columns.size, columns.size, epilogue.moved(offset))
        upcoming = Span.of(x + (first + count) * depth, count * depth) if is_first else None
        every = 0, columns.panels
        multiply(left, count, weights, output, columns, panels, every, scratch, upcoming)
        pixel.value = first + count


@nl.routine
def _dense_rows(
    x: nl.Pointer,
    weights: nl.Pointer,
    epilogue: Epilogue,
    y: nl.Pointer,
    stage: _Stage[nl.Int],
    start: nl.Int,
    stop: nl.Int,
    scratch: nl.Pointer,
    *,
    kind: Dense,
    is_first: bool,
) -> None:
    window, columns, block, _ = stage
    rows, across, channels = window
    offsets, runs, band = tables_in(scratch, _tables(window, block), weights)
    fill_tables(offsets, runs, window, nl.minimum(block, stop - start), across.kernel)
    left = Windows(band, offsets, runs, rows.kernel, across.kernel * channels)
    for row in nl.loop(start, stop, block):
        count, offset = nl.minimum(block, stop - row), row * across.out * columns.size
        copy_band(x, band, window, row, count, planes=kind.planes)
        output = Output(y + offset, columns.size, columns.size, epilogue.moved(offset))
        upcoming = next_band(x, window, row, count) if is_first and not kind.planes else None
        every, pixels = (0, columns.panels), count * across.out
        multiply(left, pixels, weights, output, columns, kind.panels, every, scratch, upcoming)
