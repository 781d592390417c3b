"""The maxima and means of bins that cover whole pixels."""

import math
from collections.abc import Iterator

from jax import ShapeDtypeStruct

from phijax.core.variants import require
from phijax.definitions.bins import argmax_of_bins, mean_of_bins, mean_of_bins_grad
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.copies import cast
from phijax.lowering.cpu.native.kernels.copy.lines import to_lines
from phijax.lowering.cpu.native.kernels.detection.planes import (
    boxes_before,
    count_parts,
    each_part,
    fill_spare_boxes,
    scratch_for,
)

_CYCLES_PER_RESULT = 10
_EXACT_IN_FLOAT32 = 1 << 24

_Span = tuple[nl.Int, nl.Int]


def _span(edges: nl.Buffer, box: nl.Int, number: nl.Int) -> _Span:
    start = edges + (2 * box * edges.shape[2] + number)
    return start.read(0), start.read(edges.shape[2])


@nl.kernel
def _find_maxima(
    task: nl.Task,
    x: nl.Buffer,
    images: nl.Buffer,
    rows: nl.Buffer,
    columns: nl.Buffer,
    y: nl.Buffer,
) -> None:
    """The positions are floats."""
    fill_spare_boxes(task, y, images, x.shape[0], -1.0)
    for part in each_part(task, x, y):
        for box in part.boxes(images):
            for i in nl.loop(y.shape[2]):
                top, bottom = _span(rows, box, i)
                for row in nl.loop(top, bottom):
                    part.load_row(row)
                for j in nl.loop(y.shape[3]):
                    left, right = _span(columns, box, j)
                    first = nl.select((top < bottom) & (left < right), top * x.shape[3] + left, -1)
                    best, winner = nl.Var(-math.inf), nl.Var(first.to_vector())
                    for row in nl.loop(top, bottom):
                        position = nl.Var((row * x.shape[3] + left).to_vector())
                        for column in nl.loop(left, right):
                            value = part.pixels[row * part.line + column * part.pitch]
                            wins = ~(value <= best.value) & ~best.value.is_nan()
                            best.value = nl.select(wins, value, best.value)
                            winner.value = nl.select(wins, position.value, winner.value)
                            position.value += 1.0
                    part.bins[(i * y.shape[3] + j) * nl.width()] = winner.value
            to_lines(*part.of_box(box))


@nl.planner(argmax_of_bins)
def _argmax_of_bins(
    result: ShapeDtypeStruct, x: nl.Tensor, images: nl.Tensor, rows: nl.Tensor, columns: nl.Tensor
) -> nl.Tensor:
    require(math.prod(x.shape[2:]) <= _EXACT_IN_FLOAT32, "the maps are too large")
    positions: nl.Tensor = _find_maxima(
        *(x, images, rows, columns),
        out=ShapeDtypeStruct(result.shape, "float32"),
        tasks=nl.count_tasks(count_parts(x.shape), x.size + result.size * _CYCLES_PER_RESULT),
        scratch=scratch_for(x.shape, math.prod(result.shape[2:])),
    )
    return cast(positions, result.dtype)


def _each_bin(
    plane: nl.Int, maps: nl.Buffer, images: nl.Buffer, rows: nl.Buffer, columns: nl.Buffer
) -> Iterator[tuple[nl.Int, _Span, _Span, nl.Vector]]:
    """The bins that read one plane: the place of each in the result, its sides and its area."""
    image, channel, across = plane // maps.shape[1], plane % maps.shape[1], columns.shape[2]
    i, j = channel // across % rows.shape[2], channel % across
    for box in nl.loop(boxes_before(images, image), boxes_before(images, image + 1)):
        (top, bottom), (left, right) = _span(rows, box, i), _span(columns, box, j)
        area = nl.maximum(nl.maximum(bottom - top, 0) * (right - left), 1).to_vector()
        yield box * maps.shape[1] + channel, (top, bottom), (left, right), area


def _vectors_in(
    maps: nl.Buffer, plane: nl.Int, rows: _Span, columns: _Span
) -> Iterator[tuple[nl.Pointer, nl.Int]]:
    for column in nl.loop(*columns, nl.width()):
        for row in nl.loop(*rows):
            yield (
                maps + ((plane * maps.shape[2] + row) * maps.shape[3] + column),
                columns[1] - column,
            )


@nl.kernel
def _average(
    task: nl.Task,
    x: nl.Buffer,
    images: nl.Buffer,
    rows: nl.Buffer,
    columns: nl.Buffer,
    y: nl.Buffer,
) -> None:
    fill_spare_boxes(task, y, images, x.shape[0], 0.0)
    for plane in nl.loop(*task.share(x.shape[0] * x.shape[1])):
        for place, down, across, area in _each_bin(plane, x, images, rows, columns):
            total = nl.Var(0.0)
            for pixels, count in _vectors_in(x, plane, down, across):
                total.value += pixels.load(0, count)
            y.store_first(place, total.value.sum() / area)


@nl.kernel
def _spread(
    task: nl.Task,
    out_grad: nl.Buffer,
    images: nl.Buffer,
    rows: nl.Buffer,
    columns: nl.Buffer,
    x_grad: nl.Buffer,
) -> None:
    size = x_grad.shape[2] * x_grad.shape[3]
    for plane in nl.loop(*task.share(x_grad.shape[0] * x_grad.shape[1])):
        nl.fill(x_grad + plane * size, size)
        for place, down, across, area in _each_bin(plane, x_grad, images, rows, columns):
            share = out_grad.broadcast(place) / area
            for pixels, count in _vectors_in(x_grad, plane, down, across):
                pixels.store(0, pixels.load(0, count) + share, count)


def _tasks(x: nl.Tensor, pooled: nl.Tensor | ShapeDtypeStruct) -> int:
    return nl.count_tasks(math.prod(x.shape[:2]), x.size / 4 + pooled.size * _CYCLES_PER_RESULT)


@nl.planner(mean_of_bins)
def _mean_of_bins(
    result: ShapeDtypeStruct, x: nl.Tensor, images: nl.Tensor, rows: nl.Tensor, columns: nl.Tensor
) -> nl.Tensor:
    return _average(x, images, rows, columns, out=result, tasks=_tasks(x, result))


@nl.planner(mean_of_bins_grad)
def _mean_of_bins_grad(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    images: nl.Tensor,
    rows: nl.Tensor,
    columns: nl.Tensor,
    out_grad: nl.Tensor,
) -> nl.Tensor:
    return _spread(out_grad, images, rows, columns, out=result, tasks=_tasks(x, out_grad))
