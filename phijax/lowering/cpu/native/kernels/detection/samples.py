"""The means of bilinear samples in bins, and their gradient.

Along each axis, the samples of a bin merge into one weight for each pixel that they touch.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from jax import ShapeDtypeStruct

from phijax.core.shapes import Shape
from phijax.core.variants import require
from phijax.definitions.regions import mean_of_samples, mean_of_samples_grad
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.lines import from_lines, to_lines
from phijax.lowering.cpu.native.kernels.detection.planes import (
    Part,
    count_parts,
    each_part,
    fill_spare_boxes,
    scratch_for,
)

_CYCLES_PER_RESULT = 4


class _Taps(NamedTuple):
    """A table of where each bin's taps start and end, and then of their pixels and weights."""

    table: nl.Pointer
    bins: nl.Int

    def of(self, number: nl.Int, stop: nl.Int | None = None) -> Iterator[tuple[nl.Int, nl.Vector]]:
        """Those of a bin, or of all from there to `stop`."""
        end = self.table.read(number + 1 if stop is None else stop)
        for tap in nl.loop(self.table.read(number), end, 2):
            yield self.table.read(tap), self.table.view("float32").broadcast(tap + 1)


@nl.routine
def _list_taps(
    taps: _Taps, weights: nl.Pointer, geometry: tuple[nl.Pointer, ...], size: nl.Int
) -> None:
    """As `definitions.regions` places the samples. `weights` has `size` zeros, before and after."""
    start, side, samples = (x.broadcast(0) for x in geometry)
    count, length, tap = nl.maximum(samples, 1.0), size.to_vector(), nl.Var(taps.bins + 1)
    gap = side / count
    reach = nl.minimum(
        nl.maximum(samples, 0.0), nl.intrinsic("floor", (length + 1.0) / abs(gap)) + 3.0
    )
    is_finite = (abs(gap) < math.inf) & (abs(start) < math.inf)
    taps.table.write(0, tap.value)
    for number in nl.loop(taps.bins):
        first = start + side * number.to_vector() + gap / 2.0
        outside = nl.intrinsic("floor", (nl.select(gap > 0.0, -1.0, length) - first) / gap)
        skipped = nl.select(reach < count, nl.maximum(outside, 0.0), 0.0)
        lowest, highest = nl.Var(nl.select(is_finite.any(), size, 0)), nl.Var(0)
        weights.store_first(0, nl.select(is_finite, 0.0, math.nan))
        for turn in nl.loop(nl.select(is_finite, reach, 0.0).to_int()):
            sample = turn.to_vector() + skipped
            at = first + sample * gap
            with nl.when(((sample < count) & (at >= -1.0) & (at <= length)).any()):
                at = nl.minimum(nl.maximum(at, 0.0), length - 1.0)
                floor = nl.intrinsic("floor", at)
                low, high = (nl.minimum(floor.to_int() + i, size - 1) for i in range(2))
                weights.store_first(low, weights.broadcast(low) + (floor + 1.0 - at))
                weights.store_first(high, weights.broadcast(high) + (at - floor))
                lowest.value = nl.minimum(lowest.value, low)
                highest.value = nl.maximum(highest.value, high)
        for pixel in nl.loop(lowest.value, highest.value + 1):
            with nl.when((weight := weights.broadcast(pixel)).differs(0.0).any()):
                taps.table.write(tap.value, pixel)
                taps.table.view("float32").store_first(tap.value + 1, weight)
                weights.store_first(pixel, nl.as_vector(0.0))
                tap.value += 2
        taps.table.write(number + 1, tap.value)


def _each_box(
    part: Part, images: nl.Buffer, geometry: tuple[nl.Buffer, ...]
) -> Iterator[tuple[nl.Int, _Taps, _Taps, nl.Vector]]:
    """The box, its taps down and across, and how many samples a bin has."""
    sizes, (rows, columns), weights = part.maps.shape[2:], part.pooled.shape[2:], part.rest
    down = _Taps(weights.view("int32") + (sizes[0] + sizes[1]), rows)
    across = _Taps(down.table + (rows * (2 * sizes[0] + 1) + 1), columns)
    nl.fill(weights, sizes[0] + sizes[1])
    for box in part.boxes(images):
        for axis, taps in enumerate((down, across)):
            _list_taps(taps, weights, tuple(x + (2 * box + axis) for x in geometry), sizes[axis])
        a, b = (nl.maximum(geometry[2].broadcast(2 * box + axis), 1.0) for axis in range(2))
        yield box, down, across, a * b


@nl.kernel
def _sample(
    task: nl.Task, x: nl.Buffer, images: nl.Buffer, geometry: tuple[nl.Buffer, ...], y: nl.Buffer
) -> None:
    fill_spare_boxes(task, y, images, x.shape[0], 0.0)
    for part in each_part(task, x, y):
        for box, down, across, count in _each_box(part, images, geometry):
            for row, _ in down.of(nl.as_int(0), down.bins):
                part.load_row(row)
            for i in nl.loop(down.bins):
                for j in nl.loop(across.bins):
                    total = nl.Var(0.0)
                    for row, row_weight in down.of(i):
                        line, partial = part.pixels + row * part.line, nl.Var(0.0)
                        for column, weight in across.of(j):
                            partial.value = nl.fma(line[column * part.pitch], weight, partial.value)
                        total.value = nl.fma(partial.value, row_weight, total.value)
                    part.bins[(i * across.bins + j) * nl.width()] = total.value / count
            to_lines(*part.of_box(box))


@nl.kernel
def _spread(
    task: nl.Task,
    out_grad: nl.Buffer,
    images: nl.Buffer,
    geometry: tuple[nl.Buffer, ...],
    x_grad: nl.Buffer,
) -> None:
    for part in each_part(task, x_grad, out_grad):
        nl.fill(part.pixels, x_grad.shape[2] * part.line)
        is_channel = nl.first_lanes(part.channels)  # The other lanes may lie on later pixels.
        for box, down, across, count in _each_box(part, images, geometry):
            from_lines(*part.of_box(box))
            for i in nl.loop(down.bins):
                for j in nl.loop(across.bins):
                    share = part.bins[(i * across.bins + j) * nl.width()] / count
                    share = nl.select(is_channel, share, 0.0)
                    for row, row_weight in down.of(i):
                        line, partial = part.pixels + row * part.line, share * row_weight
                        for column, weight in across.of(j):
                            line[column * part.pitch] += partial * weight
        for row in nl.loop(x_grad.shape[2]):
            to_lines(*part.of_row(row))


def _launch(maps: Shape, pooled: Shape) -> dict[str, Any]:
    tables = sum(n + bins * (2 * n + 1) + 1 for n, bins in zip(maps[2:], pooled[2:], strict=True))
    require(tables < 2**31, "the bins are too many")
    cycles = math.prod(maps) + math.prod(pooled) * _CYCLES_PER_RESULT
    return {
        "tasks": nl.count_tasks(count_parts(maps), cycles),
        "scratch": scratch_for(maps, math.prod(pooled[2:])) + tables,
    }


@nl.planner(mean_of_samples)
def _mean_of_samples(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    images: nl.Tensor,
    starts: nl.Tensor,
    bins: nl.Tensor,
    samples: nl.Tensor,
    shape: Shape,
) -> nl.Tensor:
    y: nl.Tensor = _sample(
        x, images, (starts, bins, samples), out=result, **_launch(x.shape, result.shape)
    )
    return y


@nl.planner(mean_of_samples_grad)
def _mean_of_samples_grad(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    images: nl.Tensor,
    starts: nl.Tensor,
    bins: nl.Tensor,
    samples: nl.Tensor,
    out_grad: nl.Tensor,
) -> nl.Tensor:
    x_grad: nl.Tensor = _spread(
        out_grad, images, (starts, bins, samples), out=result, **_launch(x.shape, out_grad.shape)
    )
    return x_grad
