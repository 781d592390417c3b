"""Packs weights into panels, and unpacks their gradients.

A model does that once. Weights that are being trained change, and are packed in every call.
"""

from collections.abc import Iterator
from typing import Any, Generic, NamedTuple, TypeGuard

from jax import ShapeDtypeStruct

from phijax.core.shapes import Shape
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.lines import Lines, Places, from_lines, to_lines
from phijax.lowering.cpu.native.kernels.gemm.panels import Columns, packed_shape, split_columns

_DEPTH = 64  # of the part of a panel that is moved at once
_CYCLES_PER_FLOAT = 0.5
_ROWS_AHEAD = 8  # A panel takes too little of each row for the processor to foresee the next.


class Layout(NamedTuple, Generic[nl.N]):
    """Where the weights of a product lie. Groups follow each other, and so do a weight's taps.

    A panel has `taps * depth` rows: all of the depth for the first tap, and then for the next.
    """

    groups: nl.N
    taps: nl.N
    depth: nl.N
    columns: nl.N
    depth_stride: nl.N
    column_stride: nl.N
    is_flipped: nl.N
    """Whether the panel has the taps in reverse."""


def packed_type(layout: Layout[int], dtype: Any = "float32") -> ShapeDtypeStruct:
    shape = packed_shape(layout.groups, layout.taps * layout.depth, layout.columns)
    return ShapeDtypeStruct(shape, dtype)


def is_packed(given: Any, shape: Shape) -> TypeGuard[nl.Tensor]:
    """What was packed for another processor must not reach a kernel."""
    return isinstance(given, nl.Tensor) and (given.shape, given.dtype) == (shape, "float32")


def columns_first(depth: int, columns: int, taps: int = 1, groups: int = 1) -> Layout[int]:
    """`[groups, columns, depth, taps]`, as a filter is for its convolution."""
    return Layout(groups, taps, depth, columns, taps, depth * taps, 0)


def depth_first(depth: int, columns: int, taps: int = 1, groups: int = 1) -> Layout[int]:
    """`[groups, depth, columns, taps]`, as a filter is for the convolution that leads back."""
    return Layout(groups, taps, depth, columns, columns * taps, taps, 1)


def single_vectors(size: int) -> Columns[int]:
    return Columns(size, nl.ceil_div(size, nl.width()), nl.ceil_div(size, nl.width()))


def panel_at(columns: Columns[nl.Int], panel: nl.IntLike) -> tuple[nl.Int, nl.Int]:
    """A panel's first column and its breadth, for code that does not unroll over its vectors."""
    wide = nl.ceil_div(nl.ceil_div(columns.size, nl.width()), columns.panels)
    column = (panel * (wide - 1) + nl.minimum(panel, columns.wide_panels)) * nl.width()
    return column, nl.select(columns.wide_panels > panel, wide, wide - 1) * nl.width()


def pack(
    weights: nl.Tensor, layout: Layout[int], after: nl.Tensor, columns: Columns[int] | None = None
) -> nl.Tensor:
    """`after` is not read. Without it XLA would pack all of a network's weights at the start."""
    return _moved(packed_type(layout, weights.dtype), weights, layout, columns, after)


def unpack(
    result: ShapeDtypeStruct,
    packed: nl.Tensor,
    layout: Layout[int],
    columns: Columns[int] | None = None,
) -> nl.Tensor:
    return _moved(result, packed, layout, columns, None)


def _moved(
    result: ShapeDtypeStruct,
    source: nl.Tensor,
    layout: Layout[int],
    columns: Columns[int] | None,
    after: nl.Tensor | None,
) -> nl.Tensor:
    columns = columns or split_columns(layout.columns)[0]
    parts = layout.groups * columns.panels * nl.ceil_div(layout.depth, _DEPTH)
    tasks = nl.count_tasks(parts, result.size * _CYCLES_PER_FLOAT)
    return _move(
        source,
        after,
        out=result,
        tasks=tasks,
        layout=layout,
        columns=columns,
        packs=after is not None,
    )


def _own_parts(
    task: nl.Task, layout: Layout[nl.Int], panels: nl.Int
) -> Iterator[tuple[nl.Int, nl.Int, nl.Int]]:
    """The group, panel and start in the depth of each, in the order of the unpacked weights."""
    chunks, by_rows = nl.ceil_div(layout.depth, _DEPTH), layout.depth_stride > layout.column_stride
    for part in nl.loop(*task.share(layout.groups * panels * chunks)):
        group, rest = part // (panels * chunks), part % (panels * chunks)
        panel = nl.select(by_rows, rest % panels, rest // chunks)
        yield group, panel, nl.select(by_rows, rest // panels, rest % chunks) * _DEPTH


@nl.kernel
def _move(
    task: nl.Task,
    source: nl.Pointer,
    after: nl.Pointer | None,
    target: nl.Pointer,
    *,
    layout: Layout[nl.Int],
    columns: Columns[nl.Int],
    packs: bool,
) -> None:
    weights, packed = (source, target) if packs else (target, source)
    _, taps, depth, size, depth_stride, column_stride, is_flipped = layout
    lanes, padded = nl.minimum(size, nl.width()), nl.ceil_div(size, nl.width()) * nl.width()
    for group, panel, first in _own_parts(task, layout, columns.panels):
        (column, breadth), count = panel_at(columns, panel), nl.minimum(depth - first, _DEPTH)
        own = weights + (group * taps * depth * size + first * depth_stride)
        rows = packed + ((group * padded + column) * taps * depth + first * breadth)
        for is_copy in nl.branch(column_stride.equals(1) & taps.equals(1)):
            if is_copy:
                move_rows(own, depth_stride, rows, count, column, breadth, size, packs=packs)
                continue
            run = nl.select(depth_stride.equals(taps), count, 1)
            step = nl.select(is_flipped > 0, -depth, depth) * breadth
            rows += is_flipped * (taps - 1) * depth * breadth
            for k in nl.loop(0, count, run):
                for j in nl.loop(0, breadth, nl.width()):
                    start = own + (
                        nl.vector_start(column + j, size) * column_stride + k * depth_stride
                    )
                    with nl.when(run.equals(1)):
                        for i in nl.loop(0, taps * nl.width(), nl.CACHE_LINE):
                            start.prefetch(_ROWS_AHEAD * depth_stride + i)
                    lines = Lines(start, column_stride, lanes, run * taps)
                    places = Places(rows + (k * breadth + j), taps, step, breadth)
                    (from_lines if packs else to_lines)(lines, places)


@nl.routine
def move_rows(
    matrix: nl.Pointer,
    stride: nl.Int,
    panel: nl.Pointer,
    count: nl.Int,
    column: nl.Int,
    breadth: nl.Int,
    size: nl.Int,
    *,
    packs: bool,
) -> None:
    """Copies `count` rows between a matrix of `size` columns and a panel."""
    for is_masked in nl.branch(size < nl.width()):
        lanes = size if is_masked else None
        for k in nl.loop(count):
            for j in nl.loop(0, breadth, nl.width()):
                own = matrix + (k * stride + nl.vector_start(column + j, size))
                packed = panel + (k * breadth + j)
                own.prefetch(_ROWS_AHEAD * stride)
                if packs:
                    packed[0] = own.load(0, lanes)
                else:
                    own.store(0, packed[0], lanes)
