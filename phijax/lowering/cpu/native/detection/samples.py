"""The means of bilinear samples in bins, and their gradient.

Along each axis, the samples of a bin merge into one weight for each pixel that they touch.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from jax import Array, ShapeDtypeStruct

from phijax.core.shapes import Shape
from phijax.core.variants.registry import require, variant
from phijax.kernels.regions import mean_of_samples, mean_of_samples_grad
from phijax.lowering.cpu.native.detection.planes import (
    Part,
    count_parts,
    each_part,
    fill_spare_boxes,
    from_lanes,
    scratch_for,
    to_lanes,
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
    as_vector,
    count_tasks,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    routine,
    select,
    when,
    width,
)
from phijax.lowering.cpu.native.layers.strided import require_float32
from phijax.lowering.cpu.native.values import intrinsic

_CYCLES_PER_RESULT = 4


class _Taps(NamedTuple):
    """A table of where each bin's taps start and end, and then of their pixels and weights."""

    table: Pointer
    bins: Int

    def of(self, number: Int, stop: Int | None = None) -> Iterator[tuple[Int, Vector]]:
        """Those of a bin, or of all from there to `stop`."""
        end = self.table.load_int(number + 1 if stop is None else stop, 32)
        for tap in loop(self.table.load_int(number, 32), end, 2):
            yield self.table.load_int(tap, 32), self.table.broadcast(tap + 1)


@routine
def _list_taps(taps: _Taps, weights: Pointer, geometry: tuple[Pointer, ...], size: Int) -> None:
    """As `kernels.regions` places the samples. `weights` has `size` zeros, before and after."""
    start, side, samples = (x.broadcast(0) for x in geometry)
    count, length, tap = maximum(samples, 1.0), size.to_vector(), Var(taps.bins + 1)
    gap = side / count
    reach = minimum(maximum(samples, 0.0), intrinsic("floor", (length + 1.0) / abs(gap)) + 3.0)
    is_finite = (abs(gap) < math.inf) & (abs(start) < math.inf)
    taps.table.store_int(0, tap.value, 32)
    for number in loop(taps.bins):
        first = start + side * number.to_vector() + gap / 2.0
        outside = intrinsic("floor", (select(gap > 0.0, -1.0, length) - first) / gap)
        skipped = select(reach < count, maximum(outside, 0.0), 0.0)
        lowest, highest = Var(select(is_finite.any(), size, 0)), Var(0)
        weights.store_first(0, select(is_finite, 0.0, math.nan))
        for turn in loop(select(is_finite, reach, 0.0).to_int()):
            sample = turn.to_vector() + skipped
            at = first + sample * gap
            with when(((sample < count) & (at >= -1.0) & (at <= length)).any()):
                at = minimum(maximum(at, 0.0), length - 1.0)
                floor = intrinsic("floor", at)
                low, high = (minimum(floor.to_int() + i, size - 1) for i in range(2))
                weights.store_first(low, weights.broadcast(low) + (floor + 1.0 - at))
                weights.store_first(high, weights.broadcast(high) + (at - floor))
                lowest.value, highest.value = (
                    minimum(lowest.value, low),
                    maximum(highest.value, high),
                )
        for pixel in loop(lowest.value, highest.value + 1):
            with when((weight := weights.broadcast(pixel)).differs(0.0).any()):
                taps.table.store_int(tap.value, pixel, 32)
                taps.table.store_first(tap.value + 1, weight)
                weights.store_first(pixel, as_vector(0.0))
                tap.value += 2
        taps.table.store_int(number + 1, tap.value, 32)


def _each_box(
    part: Part, images: Buffer, geometry: tuple[Buffer, ...]
) -> Iterator[tuple[Int, _Taps, _Taps, Vector]]:
    """The box, its taps down and across, and how many samples a bin has."""
    sizes, (rows, columns), weights = part.maps.shape[2:], part.pooled.shape[2:], part.rest
    down = _Taps(weights + (sizes[0] + sizes[1]), rows)
    across = _Taps(down.table + (rows * (2 * sizes[0] + 1) + 1), columns)
    fill(weights, as_int(0), sizes[0] + sizes[1], 0.0)
    for box in part.boxes(images):
        for axis, taps in enumerate((down, across)):
            _list_taps(taps, weights, tuple(x + (2 * box + axis) for x in geometry), sizes[axis])
        a, b = (maximum(geometry[2].broadcast(2 * box + axis), 1.0) for axis in range(2))
        yield box, down, across, a * b


@kernel
def _sample(task: Task, x: Buffer, images: Buffer, geometry: tuple[Buffer, ...], y: Buffer) -> None:
    fill_spare_boxes(task, y, images, x.shape[0], 0.0)
    for part in each_part(task, x, y):
        for box, down, across, count in _each_box(part, images, geometry):
            for row, _ in down.of(as_int(0), down.bins):
                part.load_row(row)
            for i in loop(down.bins):
                for j in loop(across.bins):
                    total = Var(0.0)
                    for row, row_weight in down.of(i):
                        line, partial = part.pixels + row * part.line, Var(0.0)
                        for column, weight in across.of(j):
                            partial.value = fma(line[column * part.pitch], weight, partial.value)
                        total.value = fma(partial.value, row_weight, total.value)
                    part.bins[(i * across.bins + j) * width()] = total.value / count
            from_lanes(*part.of_box(box))


@kernel
def _spread(
    task: Task, out_grad: Buffer, images: Buffer, geometry: tuple[Buffer, ...], x_grad: Buffer
) -> None:
    for part in each_part(task, x_grad, out_grad):
        fill(part.pixels, as_int(0), x_grad.shape[2] * part.line, 0.0)
        for box, down, across, count in _each_box(part, images, geometry):
            to_lanes(*part.of_box(box))
            for i in loop(down.bins):
                for j in loop(across.bins):
                    share = part.bins[(i * across.bins + j) * width()] / count
                    for row, row_weight in down.of(i):
                        line, partial = part.pixels + row * part.line, share * row_weight
                        for column, weight in across.of(j):
                            line[column * part.pitch] += partial * weight
        for row in loop(x_grad.shape[2]):
            from_lanes(*part.of_row(row))


def _launch(maps: Shape, pooled: Shape) -> dict[str, Any]:
    tables = sum(n + bins * (2 * n + 1) + 1 for n, bins in zip(maps[2:], pooled[2:], strict=True))
    require(tables < 2**31, "the bins are too many")
    cycles = math.prod(maps) + math.prod(pooled) * _CYCLES_PER_RESULT
    return {
        "tasks": count_tasks(count_parts(maps), cycles),
        "scratch": scratch_for(maps, math.prod(pooled[2:])) + tables,
    }


@variant("native", mean_of_samples)
def _mean_of_samples(
    result: ShapeDtypeStruct,
    x: Array,
    images: Array,
    starts: Array,
    bins: Array,
    samples: Array,
    shape: Shape,
) -> Array:
    require_float32(x, starts)
    y: Array = _sample(
        x, images, (starts, bins, samples), out=result, **_launch(x.shape, result.shape)
    )
    return y


@variant("native", mean_of_samples_grad)
def _mean_of_samples_grad(
    result: ShapeDtypeStruct,
    x: Array,
    images: Array,
    starts: Array,
    bins: Array,
    samples: Array,
    out_grad: Array,
) -> Array:
    require_float32(out_grad, starts)
    x_grad: Array = _spread(
        out_grad, images, (starts, bins, samples), out=result, **_launch(x.shape, out_grad.shape)
    )
    return x_grad
