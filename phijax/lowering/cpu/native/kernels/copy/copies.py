"""Kernels that only move data: slices, transposes and concatenation."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax import ShapeDtypeStruct

from phijax.core.dtypes import widened
from phijax.core.shapes import Shape
from phijax.core.variants import require
from phijax.definitions.fused_layers import Repeats, fused_concat, repeat_counts
from phijax.definitions.storage import BYTES
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.strided import (
    Axis,
    Nest,
    as_nest,
    broadcast_axes,
    merged,
    strides_of,
    walk,
)

_CYCLES_PER_FLOAT = 0.25
_FLOATS_PER_TASK = 2**15  # so that the parts of a concatenation meet in the cache
_MOST_INTERLEAVED = 8
_BLOCK = 32
_SHORTEST_RUN = 4  # that is copied as a partial vector


class Place(NamedTuple):
    """Where a part is read from, where it is written to, and the axes that it spans."""

    source: int
    target: int
    axes: list[Axis]


@nl.routine
def _copy_share(
    number: nl.Int, total: nl.Int, source: nl.Pointer, target: nl.Pointer, nest: Nest
) -> None:
    read, write = map(nl.as_int, nest.strides[-1])
    for (size,), (x, y) in walk(number, total, nest, [source, target]):
        for has_vectors in nl.branch(read.equals(1) & write.equals(1) & (size >= nl.width())):
            if has_vectors:
                for i in nl.overlapping(size, nl.width()):
                    y[i] = x[i]
                continue
            for is_run in nl.branch(read.equals(1) & write.equals(1)) if _has_masks() else [False]:
                if is_run:
                    y.store(0, x.load(0, size), size)
                    continue
                for i in nl.loop(size):
                    y.store_first(i * write, x.broadcast(i * read))


def _has_masks() -> bool:
    """Whether a partial store is as fast as a whole one."""
    return nl.current_target().has("avx512bw")


@nl.kernel
def _copy(
    task: nl.Task,
    parts: tuple[nl.Pointer, ...],
    y: nl.Pointer,
    *,
    places: tuple[tuple[nl.Int, nl.Int, Nest], ...],
    word: str,
) -> None:
    for x, (source, target, nest) in zip(parts, places, strict=True):
        _copy_share(task.number, task.total, x.view(word) + source, y.view(word) + target, nest)


def _transposed(vectors: list[nl.Vector], rows: int) -> list[nl.Vector]:
    """The transpose of a row-major matrix that fills these vectors."""
    lanes = nl.width()
    if len(vectors) == lanes:
        return nl.transpose(vectors)
    size, results = len(vectors) * lanes, []
    sources = [i % rows * (size // rows) + i // rows for i in range(size)]
    for first in range(0, size, lanes):
        result = vectors[0]
        for number, vector in enumerate(vectors):
            wanted = enumerate(source - number * lanes for source in sources[first : first + lanes])
            picks = [lanes + lane if 0 <= lane < lanes else kept for kept, lane in wanted]
            result = nl.shuffle(result, vector, picks)
        results.append(result)
    return results


def transpose_tile(
    x: nl.Pointer,
    x_stride: nl.IntLike,
    y: nl.Pointer,
    y_stride: nl.IntLike,
    rows: int,
    columns: int,
) -> None:
    """One side is a vector long. If the other is shorter, its lines follow each other."""
    count = min(rows, columns)
    read = x_stride if columns == nl.width() else nl.width()
    write = y_stride if rows == nl.width() else nl.width()
    for i, vector in enumerate(_transposed([x[i * read] for i in range(count)], rows)):
        y[i * write] = vector


@nl.kernel
def _transpose(
    task: nl.Task,
    source: nl.Pointer,
    target: nl.Pointer,
    *,
    start: nl.Int,
    nest: Nest,
    tile: tuple[int, int],
) -> None:
    """The last axis is contiguous in the target, and the one before it in the source."""
    (_, write), (read, _) = nest.strides[-2:]
    arrays = [source.as_bits() + start, target.as_bits()]
    for (columns, rows), (x, y) in walk(task.number, task.total, nest, arrays, inner=2):
        for block in nl.loop(0, rows, _BLOCK):
            for j in nl.overlapping(columns, tile[1]):
                for row in nl.loop(block, nl.minimum(block + _BLOCK, rows), tile[0]):
                    i = nl.minimum(row, rows - tile[0])
                    transpose_tile(x + (i * read + j), read, y + (j * write + i), write, *tile)


def _copy_nest(axes: list[Axis]) -> Nest:
    shortest = _SHORTEST_RUN if axes and axes[-1].strides == (1, 1) and _has_masks() else nl.width()
    if len(axes) > 1 and axes[-1].size < min(shortest, axes[-2].size):
        axes = [*axes[:-2], axes[-1], axes[-2]]  # Single floats move faster in a long loop.
    return as_nest(axes, 2)


def tiling(axes: list[Axis]) -> tuple[Axis, tuple[int, int]] | None:
    """If a copy transposes and can do so in vectors: its source's row, and a tile's shape."""
    if not (columns := next((axis for axis in axes[:-1] if axis.strides[0] == 1), None)):
        return None
    rows, lanes = axes[-1], nl.width()
    tile = min(rows.size, lanes), min(columns.size, lanes)
    is_square = rows.size >= lanes and rows.strides[0] > 0
    fits_rows = is_square or columns.strides[1] == rows.size <= _MOST_INTERLEAVED
    fits_columns = columns.size >= lanes or rows.strides[0] == columns.size <= _MOST_INTERLEAVED
    return (columns, tile) if fits_rows and fits_columns and lanes in tile else None


def copy_along(
    result: ShapeDtypeStruct, x: nl.Tensor, axes: list[Axis], start: int = 0
) -> nl.Tensor:
    """Fills the result from `x`, which is read from `start` on. The axes are in its order."""
    if not (tiled := tiling(axes)):
        return copy_parts(result, [x], [Place(start, 0, axes)])
    columns, tile = tiled
    outer = [axis for axis in axes[:-1] if axis is not columns]
    nest = as_nest([*outer, columns, axes[-1]], 2, inner=2)
    tasks = nl.count_tasks(result.size, result.size * _CYCLES_PER_FLOAT)
    return _transpose(x, out=result, tasks=tasks, start=start, nest=nest, tile=tile)


def broadcast(x: nl.Tensor, shape: Shape, repeats: Shape | None = None) -> nl.Tensor:
    """`x` with each element repeated so often along each axis, and then broadcast."""
    axes = broadcast_axes(shape, strides_of(shape), [x.shape], [repeats or (1,) * x.ndim])
    return copy_along(ShapeDtypeStruct(shape, x.dtype), x, axes)


def cast(x: nl.Tensor, dtype: Any) -> nl.Tensor:
    if x.dtype == dtype:
        return x
    return nl.in_xla(lambda x: x.astype(dtype), x, out=ShapeDtypeStruct(x.shape, dtype))


def widen(x: nl.Tensor) -> nl.Tensor:
    return cast(x, widened(x.dtype))


def transposed(x: nl.Tensor, count: int, rows: int, columns: int) -> nl.Tensor:
    """Reads `x` as `[count, rows, columns]`, and gives `[count, columns, rows]`."""
    if 1 in (rows, columns):
        return x.reshape(count, columns, rows)
    size = rows * columns
    axes = [Axis(count, (size, size)), Axis(columns, (1, rows)), Axis(rows, (columns, 1))]
    return copy_along(ShapeDtypeStruct((count, columns, rows), x.dtype), x, merged(axes))


@nl.planner(fused_concat, "any")
def concat(
    result: ShapeDtypeStruct, parts: Sequence[nl.Tensor], axis: int, repeats: Repeats = None
) -> nl.Tensor:
    require(all(x.dtype == result.dtype for x in parts), "the dtypes differ")
    require(result.dtype.itemsize == 4 or result.dtype in BYTES, "it is for 32-bit types and bytes")
    strides, start, places = strides_of(result.shape), 0, []
    for x, counts in zip(parts, repeat_counts(parts, repeats), strict=True):
        shape = tuple(map(math.prod, zip(x.shape, counts, strict=True)))
        places.append(Place(0, start, broadcast_axes(shape, strides, [x.shape], [counts])))
        start += shape[axis] * strides[axis]
    return copy_parts(result, parts, places)


def copy_parts(
    result: ShapeDtypeStruct, parts: Sequence[nl.Tensor], places: Sequence[Place]
) -> nl.Tensor:
    itemsize = result.dtype.itemsize
    floats = nl.ceil_div(result.size * itemsize, 4)
    tasks = nl.count_tasks(floats, floats * _CYCLES_PER_FLOAT)
    if len(parts) > 1:
        tasks *= max(floats // (tasks * _FLOATS_PER_TASK), 1)
    if itemsize < 4 and all(words := [_in_words(place, 4 // itemsize) for place in places]):
        places, itemsize = [*filter(None, words)], 4
    nests = tuple((source, target, _copy_nest(axes)) for source, target, axes in places)
    return _copy(tuple(parts), out=result, tasks=tasks, places=nests, word=f"uint{8 * itemsize}")


def _in_words(place: Place, count: int) -> Place | None:
    """The same copy in words of `count` elements, of which a vector has more bytes."""
    source, target, (*outer, last) = place._replace(axes=place.axes or [Axis(1, (1, 1))])
    sizes = source, target, last.size, *(stride for axis in outer for stride in axis.strides)
    if last.strides != (1, 1) or any(size % count for size in sizes):
        return None
    axes = [Axis(axis.size, tuple(stride // count for stride in axis.strides)) for axis in outer]
    return Place(source // count, target // count, [*axes, Axis(last.size // count, (1, 1))])
