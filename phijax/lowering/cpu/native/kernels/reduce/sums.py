"""Sums over any axes, of terms that are elementwise functions: means, norms and their gradients."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from jax import ShapeDtypeStruct

from phijax.core.axes import Axes
from phijax.core.shapes import Shape
from phijax.core.variants import require
from phijax.definitions.reduce import channel_sums, maps_and_sums, mean_axes, total_axes
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.copies import broadcast
from phijax.lowering.cpu.native.kernels.copy.strided import around, require_long_rows
from phijax.lowering.cpu.native.kernels.elementwise.chains import chain
from phijax.lowering.cpu.xla.sums import require_slow_sum

# Terms are added as a tree of groups, chunks and parts, so that no chain loses digits.
_GROUP, _CHUNK = 8, 64
_CYCLES_PER_FLOAT = 0.15
_SPAN = 1024  # floats of each part that are added at once
_AHEAD = 1024  # floats that are fetched before their turn, at least
_SHORT = 256  # channels

_MOST_COLUMNS = 2**14
_Shape = tuple[nl.Int, nl.Int, nl.Int, nl.Int]
_Functions = Sequence[Callable[..., Any] | None]


def add_parts(parts: nl.Tensor, result: ShapeDtypeStruct) -> nl.Tensor:
    """Sums along the first axis."""
    return _add_each([parts], result, 1)[0]


def _add_each(
    arrays: Sequence[nl.Tensor], result: ShapeDtypeStruct, images: int, divisor: int = 1
) -> list[nl.Tensor]:
    """Reads each array as `[images, count, size]`, and sums along the middle."""
    size, count = result.size // images, arrays[0].size // result.size
    if count == 1:
        return [x.reshape(result.shape) for x in arrays]
    cycles = len(arrays) * arrays[0].size * _CYCLES_PER_FLOAT
    tasks, out = nl.count_tasks(images * nl.ceil_div(size, _SPAN), cycles), [result] * len(arrays)
    return _add_parts(
        tuple(arrays), out=out, tasks=tasks, shape=(images, count, size), divisor=divisor
    )


@nl.kernel
def _add_parts(
    task: nl.Task,
    arrays: tuple[nl.Pointer, ...],
    *results: nl.Floats,
    shape: tuple[nl.Int, nl.Int, nl.Int],
    divisor: nl.Vector,
) -> None:
    images, count, size = shape
    spans = nl.ceil_div(size, _SPAN)
    for _, image, span in nl.each_pair(*task.share(images * spans), spans):
        for x, y in zip(arrays, results, strict=True):
            for i, lanes in nl.vectors(nl.minimum(size - span * _SPAN, _SPAN)):
                column = x + (image * count * size + span * _SPAN + i)
                (total,) = nl.sum_over(count, lambda part: [column.load(part * size, lanes)])
                y.store(image * size + span * _SPAN + i, total / divisor, lanes)


@nl.kernel
def _sum_columns(
    task: nl.Task,
    arrays: tuple[nl.Floats, ...],
    centres: tuple[nl.Floats, ...],
    *results: nl.Floats,
    shape: _Shape,
    parts: nl.Int,
    divisor: nl.Vector,
    maps: tuple[nl.Elementwise, ...],
    terms: tuple[nl.Elementwise, ...],
) -> None:
    """From `[images, rows, copies, channels]` to the maps, and to `[images, parts, channels]`."""
    images, rows, copies, channels = shape
    length, padded = copies * channels, nl.round_up(copies * channels, nl.width())
    totals = [task.scratch + i * padded for i in range(len(terms))]
    tiled = [task.scratch + (len(terms) + i) * padded for i in range(len(centres))]
    for part in nl.loop(*task.share(images * parts)):
        image = part // parts
        start, stop = nl.Task(part % parts, parts, task.scratch).share(rows)
        for j in nl.loop(0, length, nl.width()):
            for total in totals:
                total[j] = 0.0
        for copy in nl.loop(0, length, channels):
            for j, count in nl.vectors(channels):
                for own, centre in zip(tiled, centres, strict=True):
                    own.store(copy + j, centre.load(image * channels + j, count), count)
        whole = stop - (stop - start) % _GROUP
        for size, first, last in ((_GROUP, start, whole), (1, whole, stop)):
            for row in nl.loop(first, last, size):
                for j, count in nl.vectors(length):
                    fixed, groups = [own.load(j, count) for own in tiled], []
                    if size > 1:  # The processor does not foresee a walk across several rows.
                        ahead = (image * rows + row) * length + nl.maximum(size * length, _AHEAD)
                        for x in (*arrays, *results[: len(maps)]):
                            x.prefetch(ahead + size * j, size * nl.width())
                    for offset in [(image * rows + row + i) * length + j for i in range(size)]:
                        values = [*(x.load(offset, count) for x in arrays), *fixed]
                        groups.append([term(*values) for term in terms])
                        for y, function in zip(results, maps, strict=False):
                            y.store(offset, function(*values), count)
                    for total, group in zip(totals, zip(*groups, strict=True), strict=True):
                        total[j] += nl.add_pairwise(list(group))
        for j, count in nl.vectors(channels):
            for y, total in zip(results[len(maps) :], totals, strict=True):
                merged = nl.Var(0.0)
                for copy in nl.loop(0, length, channels):
                    merged.value += total.load(copy + j, count)
                y.store(part * channels + j, merged.value / divisor, count)


@nl.kernel
def _sum_planes(
    task: nl.Task,
    arrays: tuple[nl.Floats, ...],
    centres: tuple[nl.Floats, ...],
    *results: nl.Floats,
    shape: _Shape,
    parts: nl.Int,
    divisor: nl.Vector,
    terms: tuple[nl.Elementwise, ...],
) -> None:
    """From `[images, rows, channels, inner]` to `[images, parts, channels]`."""
    images, rows, channels, inner = shape
    low, high = task.share(images * parts * channels)
    for part in nl.loop(low // channels, nl.ceil_div(high, channels)):
        # A part is a range of each channel's elements, which may begin or end within a plane.
        image, item = part // parts, part * channels
        start, stop = nl.Task(part % parts, parts, task.scratch).share(rows * inner)
        planes = start // inner, nl.ceil_div(stop, inner)
        for channel in nl.loop(nl.maximum(low - item, 0), nl.minimum(high - item, channels)):
            fixed = [centre.broadcast(image * channels + channel) for centre in centres]
            totals = [nl.Var(0.0) for _ in terms]
            for row in nl.loop(*planes):
                first = nl.maximum(start - row * inner, 0)
                base = ((image * rows + row) * channels + channel) * inner + first
                size = nl.minimum(stop - row * inner, inner) - first

                def terms_at(i: nl.Int, count: nl.Int | None) -> list[nl.Vector]:
                    values = [x.load(base + i, count) for x in arrays]
                    return [term(*values, *fixed) for term in terms]

                of_row = nl.sum_lanes(size, terms_at, len(terms), _GROUP)
                for total, lanes in zip(totals, of_row, strict=True):
                    total.value += lanes
            for y, total in zip(results, totals, strict=True):
                y.store_first(item + channel, total.value.sum() / divisor)


def _as_channels(shape: tuple[int, ...], axes: Axes) -> tuple[int, int, int, int]:
    """The shape as `[images, rows, channels, inner]`, where the rows and `inner` are summed."""
    sizes, place = [1, 1, 1, 1], 3
    for axis in reversed(range(len(shape))):
        if shape[axis] > 1:
            place -= (axis in axes) != place % 2
            require(place >= 0, "the axes alternate too often")
            sizes[place] *= shape[axis]
    images, rows, channels, inner = sizes
    return images, rows, channels, inner


@nl.planner(channel_sums, "floats")
def sums(
    result: Sequence[ShapeDtypeStruct],
    terms: _Functions,
    arrays: Sequence[nl.Tensor],
    centres: Sequence[nl.Tensor],
    axes: Axes,
    divisor: int = 1,
) -> list[nl.Tensor]:
    """A term of None is the first array."""
    images, rows, channels, inner = shape = _as_channels(arrays[0].shape, axes)
    require(rows * inner > 1, "no data moves")
    if inner == 1:
        return _in_columns(result[0], (), terms, arrays, centres, shape, divisor)
    if inner >= nl.width() or rows == 1:
        require_long_rows(images * channels, inner)
        return _in_planes(result[0], terms, arrays, centres, shape, divisor)
    spread = [broadcast(x.reshape(-1, 1), (x.size, inner)) for x in centres]
    wide = ShapeDtypeStruct((images * channels, inner), "float32")
    columns = _in_columns(wide, (), terms, arrays, spread, (images, rows, channels * inner, 1))
    return [
        _in_planes(result[0], [None], [x], (), (images, 1, channels, inner), divisor)[0]
        for x in columns
    ]


@nl.planner(total_axes, "floats")
def _total(result: ShapeDtypeStruct, x: nl.Tensor, axes: Axes) -> nl.Tensor:
    require_slow_sum(x, axes)
    return sums([result], [None], [x], [], axes)[0]


@nl.planner(mean_axes, "floats")
def mean(result: ShapeDtypeStruct, x: nl.Tensor, axes: Axes) -> nl.Tensor:
    outer, size, inner = around(x.shape, axes)
    require(inner <= _MOST_COLUMNS, "the totals would not stay in the cache")
    require_long_rows(outer, size * inner)
    return sums([result], [None], [x], [], axes, size)[0]


@nl.planner(maps_and_sums)
def _maps_and_sums(
    result: Sequence[ShapeDtypeStruct],
    maps: Sequence[Callable[..., Any]],
    terms: Sequence[Callable[..., Any]],
    arrays: Sequence[nl.Tensor],
    centres: Sequence[nl.Tensor],
    axes: Axes,
) -> list[nl.Tensor]:
    _, rows, channels, inner = shape = _as_channels(arrays[0].shape, axes)
    operands, totals = (*arrays, *centres), result[len(maps) :]
    if not (inner == 1 < rows and channels > 1):
        mapped = [chain(result[0], own, operands) for own in maps]
        return mapped + sums(totals, terms, arrays, centres, axes)
    # A map may give an array as it is, as the gradient of a residual does.
    numbers = [nl.trace_elementwise(own, len(operands)).result for own in maps]
    written = [own for own, number in zip(maps, numbers, strict=True) if number >= len(arrays)]
    results = iter(_in_columns(totals[0], written, terms, arrays, centres, shape))
    return [*(arrays[i] if i < len(arrays) else next(results) for i in numbers), *results]


def _in_planes(
    total: ShapeDtypeStruct,
    terms: _Functions,
    arrays: Sequence[nl.Tensor],
    centres: Sequence[nl.Tensor],
    shape: Shape,
    divisor: int,
) -> list[nl.Tensor]:
    (images, rows, channels, _), size = shape, math.prod(shape)
    tasks = nl.count_tasks(size, size * len(arrays) * _CYCLES_PER_FLOAT)
    parts = max(nl.ceil_div(rows, _CHUNK), nl.ceil_div(tasks, images * channels))
    partials = _sum_planes(
        *(tuple(arrays), tuple(centres)),
        out=[_partial_sums(total, images, parts)] * len(terms),
        tasks=min(tasks, images * channels * parts),
        shape=shape,
        parts=parts,
        divisor=divisor if parts == 1 else 1,
        terms=tuple(nl.trace_elementwise(term, len(arrays) + len(centres)) for term in terms),
    )
    return _add_each(partials, total, images, divisor)


def _in_columns(
    total: ShapeDtypeStruct,
    maps: _Functions,
    terms: _Functions,
    arrays: Sequence[nl.Tensor],
    centres: Sequence[nl.Tensor],
    shape: Shape,
    divisor: int = 1,
) -> list[nl.Tensor]:
    (images, rows, channels, _), size = shape, math.prod(shape)
    # A few short rows together fill whole vectors.
    copies = (
        math.gcd(rows, nl.width() // math.gcd(channels, nl.width())) if channels <= _SHORT else 1
    )
    rows, count = rows // copies, len(arrays) + len(centres)
    tasks = nl.count_tasks(size, size * (len(arrays) + len(maps)) * _CYCLES_PER_FLOAT)
    parts = max(nl.ceil_div(rows, _GROUP * _CHUNK), min(nl.ceil_div(tasks, images), rows // 32))
    results = _sum_columns(
        *(tuple(arrays), tuple(centres)),
        out=[arrays[0]] * len(maps) + [_partial_sums(total, images, parts)] * len(terms),
        tasks=min(tasks, images * parts),
        scratch=(len(terms) + len(centres)) * nl.round_up(copies * channels, nl.width()),
        shape=(images, rows, copies, channels),
        parts=parts,
        divisor=divisor if parts == 1 else 1,
        maps=tuple(nl.trace_elementwise(own, count) for own in maps),
        terms=tuple(nl.trace_elementwise(term, count) for term in terms),
    )
    return [*results[: len(maps)], *_add_each(results[len(maps) :], total, images, divisor)]


def _partial_sums(result: ShapeDtypeStruct, images: int, parts: int) -> Any:
    return nl.Tensor((images, parts, result.size // images), "float32") if parts > 1 else result
