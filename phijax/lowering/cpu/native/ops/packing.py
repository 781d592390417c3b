"""Packs weights into panels at run time, and unpacks their gradients.

Weights that are being trained change in every call, and XLA would compile this for every shape.
"""

import math
from collections.abc import Iterator
from typing import Generic, NamedTuple

from jax import Array, ShapeDtypeStruct

from phijax.lowering.cpu.native.language import (
    Int,
    IntLike,
    Pointer,
    Task,
    branch,
    ceil_div,
    count_tasks,
    kernel,
    loop,
    minimum,
    overlapping,
    routine,
    select,
    width,
)
from phijax.lowering.cpu.native.layers.copies import transposed
from phijax.lowering.cpu.native.ops.lines import Lines, Places, from_lines, to_lines
from phijax.lowering.cpu.native.products.panels import (
    Columns,
    N,
    packed_shape,
    split_columns,
    vector_start,
)

_DEPTH = 64  # of the part of a panel that is moved at once
_CYCLES_PER_FLOAT = 0.5


class Layout(NamedTuple, Generic[N]):
    """Where the weights of a product lie. Groups follow each other, and so do a weight's taps.

    A panel has `taps * depth` rows: all of the depth for the first tap, and then for the next.
    """

    groups: N
    taps: N
    depth: N
    columns: N
    depth_stride: N
    column_stride: N
    is_flipped: N
    """Whether the panel has the taps in reverse."""


def columns_first(depth: int, columns: int, taps: int = 1, groups: int = 1) -> Layout[int]:
    """`[groups, columns, depth, taps]`, as a filter is for its convolution."""
    return Layout(groups, taps, depth, columns, taps, depth * taps, 0)


def depth_first(depth: int, columns: int, taps: int = 1, groups: int = 1) -> Layout[int]:
    """`[groups, depth, columns, taps]`, as a filter is for the convolution that leads back."""
    return Layout(groups, taps, depth, columns, columns * taps, taps, 1)


def single_vectors(size: int) -> Columns[int]:
    return Columns(size, ceil_div(size, width()), ceil_div(size, width()))


def panel_at(columns: Columns[Int], panel: IntLike) -> tuple[Int, Int]:
    """A panel's first column and its breadth, for code that does not unroll over its vectors."""
    wide = ceil_div(ceil_div(columns.size, width()), columns.panels)
    column = (panel * (wide - 1) + minimum(panel, columns.wide_panels)) * width()
    return column, select(columns.wide_panels > panel, wide, wide - 1) * width()


def packed_type(layout: Layout[int]) -> ShapeDtypeStruct:
    shape = packed_shape(layout.groups, layout.taps * layout.depth, layout.columns)
    return ShapeDtypeStruct(shape, "float32")


def pack(
    weights: Array, layout: Layout[int], after: Array, columns: Columns[int] | None = None
) -> Array:
    """`after` is not read. Without it XLA would pack all of a network's weights at the start."""
    return _moved(packed_type(layout), weights, layout, columns, after)


def pack_patches(filter: Array, groups: int, after: Array) -> Array:
    """For `convolve_transposed`, whose product gives a patch with its channels last."""
    outputs, inputs, taps = *filter.shape[:2], math.prod(filter.shape[2:])
    patches = filter if 1 in (inputs, taps) else transposed(filter, outputs, inputs, taps)
    return pack(patches, depth_first(outputs // groups, taps * inputs, 1, groups), after)


def pack_taps(filter: Array, after: Array, is_flipped: bool = False) -> Array:
    """For `convolve_depthwise`: `[taps, channels]`."""
    shape = filter.size // len(filter), len(filter)
    packed: Array = _taps_first(
        *(filter, after),
        out=ShapeDtypeStruct(shape, filter.dtype),
        tasks=1,
        shape=shape,
        is_flipped=int(is_flipped),
    )
    return packed


@kernel
def _taps_first(
    task: Task, x: Pointer, after: Pointer, y: Pointer, *, shape: tuple[Int, Int], is_flipped: Int
) -> None:
    taps, channels = shape
    step, lanes = select(is_flipped > 0, -channels, channels), minimum(channels, width())
    first = y + is_flipped * (taps - 1) * channels
    for is_short in branch(channels < width()):
        if is_short:
            for channel in loop(channels):
                for tap in loop(taps):
                    first.store_first(tap * step + channel, x.broadcast(channel * taps + tap))
            continue
        for channel in overlapping(channels, width()):
            lines = Lines(x + channel * taps, taps, lanes, taps)
            from_lines(lines, Places(first + channel, taps, step, 0))


def unpack(
    result: ShapeDtypeStruct,
    packed: Array,
    layout: Layout[int],
    columns: Columns[int] | None = None,
) -> Array:
    return _moved(result, packed, layout, columns, None)


def _moved(
    result: ShapeDtypeStruct,
    source: Array,
    layout: Layout[int],
    columns: Columns[int] | None,
    after: Array | None,
) -> Array:
    columns = columns or split_columns(layout.columns)[0]
    parts = layout.groups * columns.panels * ceil_div(layout.depth, _DEPTH)
    tasks = count_tasks(parts, result.size * _CYCLES_PER_FLOAT)
    target: Array = _move(
        source,
        after,
        out=result,
        tasks=tasks,
        layout=layout,
        columns=columns,
        packs=after is not None,
    )
    return target


def _own_parts(task: Task, layout: Layout[Int], panels: Int) -> Iterator[tuple[Int, Int, Int]]:
    """The group, panel and start in the depth of each, in the order of the unpacked weights."""
    chunks, by_rows = ceil_div(layout.depth, _DEPTH), layout.depth_stride > layout.column_stride
    for part in loop(*task.share(layout.groups * panels * chunks)):
        group, rest = part // (panels * chunks), part % (panels * chunks)
        panel = select(by_rows, rest % panels, rest // chunks)
        yield group, panel, select(by_rows, rest // panels, rest % chunks) * _DEPTH


@kernel
def _move(
    task: Task,
    source: Pointer,
    after: Pointer | None,
    target: Pointer,
    *,
    layout: Layout[Int],
    columns: Columns[Int],
    packs: bool,
) -> None:
    weights, packed = (source, target) if packs else (target, source)
    _, taps, depth, size, depth_stride, column_stride, is_flipped = layout
    lanes, padded = minimum(size, width()), ceil_div(size, width()) * width()
    for group, panel, first in _own_parts(task, layout, columns.panels):
        (column, breadth), count = panel_at(columns, panel), minimum(depth - first, _DEPTH)
        own = weights + (group * taps * depth * size + first * depth_stride)
        rows = packed + ((group * padded + column) * taps * depth + first * breadth)
        for is_copy in branch(column_stride.equals(1) & taps.equals(1)):
            if is_copy:
                move_rows(own, depth_stride, rows, count, column, breadth, size, packs=packs)
                continue
            run = select(depth_stride.equals(taps), count, 1)
            step = select(is_flipped > 0, -depth, depth) * breadth
            rows += is_flipped * (taps - 1) * depth * breadth
            for k in loop(0, count, run):
                for j in loop(0, breadth, width()):
                    start = own + (
                        vector_start(column + j, size) * column_stride + k * depth_stride
                    )
                    lines = Lines(start, column_stride, lanes, run * taps)
                    places = Places(rows + (k * breadth + j), taps, step, breadth)
                    (from_lines if packs else to_lines)(lines, places)


@routine
def move_rows(
    matrix: Pointer,
    stride: Int,
    panel: Pointer,
    count: Int,
    column: Int,
    breadth: Int,
    size: Int,
    *,
    packs: bool,
) -> None:
    """Copies `count` rows between a matrix of `size` columns and a panel."""
    for is_masked in branch(size < width()):
        lanes = size if is_masked else None
        for k in loop(count):
            for j in loop(0, breadth, width()):
                own = matrix + (k * stride + vector_start(column + j, size))
                packed = panel + (k * breadth + j)
                if packs:
                    packed[0] = own.load(0, lanes)
                else:
                    own.store(0, packed[0], lanes)
