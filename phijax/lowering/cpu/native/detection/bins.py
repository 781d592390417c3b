"""The maxima and means of bins that cover whole pixels."""

import math
from collections.abc import Iterator

from jax import Array, ShapeDtypeStruct

from phijax.core.variants.registry import require, variant
from phijax.kernels.bins import argmax_of_bins, mean_of_bins, mean_of_bins_grad
from phijax.lowering.cpu.native.detection.planes import (
    boxes_before,
    count_parts,
    each_part,
    fill_spare_boxes,
    from_lanes,
    scratch_for,
)
from phijax.lowering.cpu.native.detection.ranking import fill
from phijax.lowering.cpu.native.language import (
    Buffer,
    Int,
    Pointer,
    Task,
    Var,
    Vector,
    as_int,
    count_tasks,
    kernel,
    loop,
    maximum,
    select,
    width,
)
from phijax.lowering.cpu.native.layers.strided import require_float32

_CYCLES_PER_RESULT = 10
_EXACT_IN_FLOAT32 = 1 << 24

_Span = tuple[Int, Int]


def _span(edges: Buffer, box: Int, number: Int) -> _Span:
    bins = edges.shape[2]
    return edges.load_int(2 * box * bins + number, 32), edges.load_int(
        (2 * box + 1) * bins + number, 32
    )


@kernel
def _find_maxima(
    task: Task, x: Buffer, images: Buffer, rows: Buffer, columns: Buffer, y: Buffer
) -> None:
    """The positions are floats."""
    fill_spare_boxes(task, y, images, x.shape[0], -1.0)
    for part in each_part(task, x, y):
        for box in part.boxes(images):
            for i in loop(y.shape[2]):
                top, bottom = _span(rows, box, i)
                for row in loop(top, bottom):
                    part.load_row(row)
                for j in loop(y.shape[3]):
                    left, right = _span(columns, box, j)
                    first = select((top < bottom) & (left < right), top * x.shape[3] + left, -1)
                    best, winner = Var(-math.inf), Var(first.to_vector())
                    for row in loop(top, bottom):
                        position = Var((row * x.shape[3] + left).to_vector())
                        for column in loop(left, right):
                            value = part.pixels[row * part.line + column * part.pitch]
                            wins = ~(value <= best.value) & ~best.value.is_nan()
                            best.value = select(wins, value, best.value)
                            winner.value = select(wins, position.value, winner.value)
                            position.value += 1.0
                    part.bins[(i * y.shape[3] + j) * width()] = winner.value
            from_lanes(*part.of_box(box))


@variant("native", argmax_of_bins)
def _argmax_of_bins(
    result: ShapeDtypeStruct, x: Array, images: Array, rows: Array, columns: Array
) -> Array:
    require_float32(x)
    require(math.prod(x.shape[2:]) <= _EXACT_IN_FLOAT32, "the maps are too large")
    positions: Array = _find_maxima(
        *(x, images, rows, columns),
        out=ShapeDtypeStruct(result.shape, "float32"),
        tasks=count_tasks(count_parts(x.shape), x.size + result.size * _CYCLES_PER_RESULT),
        scratch=scratch_for(x.shape, math.prod(result.shape[2:])),
    )
    return positions.astype(result.dtype)


def _each_bin(
    plane: Int, maps: Buffer, images: Buffer, rows: Buffer, columns: Buffer
) -> Iterator[tuple[Int, _Span, _Span, Vector]]:
    """The bins that read one plane: the place of each in the result, its sides and its area."""
    image, channel, across = plane // maps.shape[1], plane % maps.shape[1], columns.shape[2]
    i, j = channel // across % rows.shape[2], channel % across
    for box in loop(boxes_before(images, image), boxes_before(images, image + 1)):
        (top, bottom), (left, right) = _span(rows, box, i), _span(columns, box, j)
        area = maximum(maximum(bottom - top, 0) * (right - left), 1).to_vector()
        yield box * maps.shape[1] + channel, (top, bottom), (left, right), area


def _vectors_in(
    maps: Buffer, plane: Int, rows: _Span, columns: _Span
) -> Iterator[tuple[Pointer, Int]]:
    for column in loop(*columns, width()):
        for row in loop(*rows):
            yield (
                maps + ((plane * maps.shape[2] + row) * maps.shape[3] + column),
                columns[1] - column,
            )


@kernel
def _average(
    task: Task, x: Buffer, images: Buffer, rows: Buffer, columns: Buffer, y: Buffer
) -> None:
    fill_spare_boxes(task, y, images, x.shape[0], 0.0)
    for plane in loop(*task.share(x.shape[0] * x.shape[1])):
        for place, down, across, area in _each_bin(plane, x, images, rows, columns):
            total = Var(0.0)
            for pixels, count in _vectors_in(x, plane, down, across):
                total.value += pixels.load(0, count)
            y.store_first(place, total.value.sum() / area)


@kernel
def _spread(
    task: Task, out_grad: Buffer, images: Buffer, rows: Buffer, columns: Buffer, x_grad: Buffer
) -> None:
    size = x_grad.shape[2] * x_grad.shape[3]
    for plane in loop(*task.share(x_grad.shape[0] * x_grad.shape[1])):
        fill(x_grad + plane * size, as_int(0), size, 0.0)
        for place, down, across, area in _each_bin(plane, x_grad, images, rows, columns):
            share = out_grad.broadcast(place) / area
            for pixels, count in _vectors_in(x_grad, plane, down, across):
                pixels.store(0, pixels.load(0, count) + share, count)


def _tasks(x: Array, pooled: Array | ShapeDtypeStruct) -> int:
    return count_tasks(math.prod(x.shape[:2]), x.size / 4 + pooled.size * _CYCLES_PER_RESULT)


@variant("native", mean_of_bins)
def _mean_of_bins(
    result: ShapeDtypeStruct, x: Array, images: Array, rows: Array, columns: Array
) -> Array:
    require_float32(x)
    y: Array = _average(x, images, rows, columns, out=result, tasks=_tasks(x, result))
    return y


@variant("native", mean_of_bins_grad)
def _mean_of_bins_grad(
    result: ShapeDtypeStruct, x: Array, images: Array, rows: Array, columns: Array, out_grad: Array
) -> Array:
    require_float32(out_grad)
    x_grad: Array = _spread(out_grad, images, rows, columns, out=result, tasks=_tasks(x, out_grad))
    return x_grad
