"""Sums for each channel, in either layout: the statistics of norms, and their gradients."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from phijax.core.axes import Axes
from phijax.core.variants.registry import require, variant
from phijax.kernels.reduce import channel_sums
from phijax.lowering.cpu.native.language import (
    Elementwise,
    Int,
    IntLike,
    Pointer,
    Task,
    Var,
    Vector,
    ceil_div,
    count_tasks,
    first_lanes,
    kernel,
    loop,
    minimum,
    round_up,
    select,
    trace_elementwise,
    vectors,
    when,
    width,
)
from phijax.lowering.cpu.native.layers.rows import add_pairwise
from phijax.lowering.cpu.native.layers.strided import require_float32

# Terms are added as a tree of groups, chunks and parts, so that no chain loses digits.
_GROUP, _CHUNK = 8, 64
_CYCLES_PER_FLOAT = 0.15
_SPAN = 1024  # floats of each part that are added at once

_Shape = tuple[Int, Int, Int, Int]


def add_parts(parts: Array, result: ShapeDtypeStruct, images: int = 1) -> Array:
    """Reads `parts` as `[images, count, size]`, and sums along the middle."""
    size = result.size // images
    count = parts.size // result.size
    if count == 1:
        return parts.reshape(result.shape)
    tasks = count_tasks(images * ceil_div(size, _SPAN), parts.size * _CYCLES_PER_FLOAT)
    total: Array = _add_parts(parts, out=result, tasks=tasks, shape=(images, count, size))
    return total


@kernel
def _add_parts(task: Task, x: Pointer, y: Pointer, *, shape: tuple[Int, Int, Int]) -> None:
    images, count, size = shape
    spans = ceil_div(size, _SPAN)
    for span in loop(*task.share(images * spans)):
        image, start = span // spans, span % spans * _SPAN
        for i, lanes in vectors(minimum(size - start, _SPAN)):
            total = Var(0.0)
            for chunk in loop(0, count, 32):
                partial = Var(0.0)
                for part in loop(chunk, minimum(chunk + 32, count)):
                    partial.value += x.load((image * count + part) * size + start + i, lanes)
                total.value += partial.value
            y.store(image * size + start + i, total.value, lanes)


@kernel
def _sum_columns(
    task: Task,
    arrays: tuple[Pointer, ...],
    centres: tuple[Pointer, ...],
    *results: Pointer,
    shape: _Shape,
    parts: Int,
    terms: tuple[Elementwise, ...],
) -> None:
    """From `[images, rows, channels]` to `[images, parts, channels]`."""
    images, rows, channels, _ = shape
    totals = [task.scratch + i * round_up(channels, width()) for i in range(len(terms))]
    for part in loop(*task.share(images * parts)):
        image = part // parts
        start, stop = Task(part % parts, parts, task.scratch).share(rows)
        for j in loop(0, channels, width()):
            for total in totals:
                total[j] = 0.0
        whole = stop - (stop - start) % _GROUP
        for size, first, last in ((_GROUP, start, whole), (1, whole, stop)):
            for row in loop(first, last, size):
                for j, count in vectors(channels):
                    fixed = [centre.load(image * channels + j, count) for centre in centres]
                    offsets = [(image * rows + row + i) * channels + j for i in range(size)]
                    values = [[x.load(offset, count) for x in arrays] for offset in offsets]
                    for term, total in zip(terms, totals, strict=True):
                        total[j] += add_pairwise([term(*own, *fixed) for own in values])
        for j, count in vectors(channels):
            for y, total in zip(results, totals, strict=True):
                y.store(part * channels + j, total[j], count)


@kernel
def _sum_planes(
    task: Task,
    arrays: tuple[Pointer, ...],
    centres: tuple[Pointer, ...],
    *results: Pointer,
    shape: _Shape,
    parts: Int,
    terms: tuple[Elementwise, ...],
) -> None:
    """From `[images, rows, channels, inner]` to `[images, parts, channels]`."""
    images, rows, channels, inner = shape
    for item in loop(*task.share(images * parts * channels)):
        channel, part = item % channels, item // channels
        image, totals = part // parts, [Var(0.0) for _ in terms]
        fixed = [centre.broadcast(image * channels + channel) for centre in centres]
        # A part is a range of the channel's elements, which may begin or end within a plane.
        start, stop = Task(part % parts, parts, task.scratch).share(rows * inner)
        for row in loop(start // inner, ceil_div(stop, inner)):
            first = select(start > row * inner, start - row * inner, 0)
            base = ((image * rows + row) * channels + channel) * inner + first
            size = minimum(stop - row * inner, inner) - first
            _add_run([x + base for x in arrays], size, fixed, terms, totals)
        for y, total in zip(results, totals, strict=True):
            y.store_first(item, total.value.sum())


def _add_run(
    arrays: list[Pointer],
    size: Int,
    fixed: list[Vector],
    terms: Sequence[Elementwise],
    totals: list[Var[Vector]],
) -> None:
    def at(offset: IntLike, count: Int | None = None) -> list[Vector]:
        values = [x.load(offset, count) for x in arrays]
        return [term(*values, *fixed) for term in terms]

    step = _GROUP * width()
    whole = size - size % step
    for i in loop(0, whole, step):
        groups = zip(*(at(i + j * width()) for j in range(_GROUP)), strict=True)
        for total, group in zip(totals, groups, strict=True):
            total.value += add_pairwise(list(group))
    with when(whole < size):
        rest = [Var(0.0) for _ in terms]
        for i, count in vectors(size - whole):
            for total, value in zip(rest, at(whole + i, count), strict=True):
                total.value += value if count is None else select(first_lanes(count), value, 0.0)
        for total, partial in zip(totals, rest, strict=True):
            total.value += partial.value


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


@variant("native", channel_sums)
def sums(
    result: Sequence[ShapeDtypeStruct],
    terms: Sequence[Callable[..., Array]],
    arrays: Sequence[Array],
    centres: Sequence[Array],
    axes: Axes,
) -> list[Array]:
    require_float32(*arrays, *centres)
    images, rows, channels, inner = shape = _as_channels(arrays[0].shape, axes)
    require(rows * inner > 1, "no data moves")
    size = math.prod(shape)
    if 1 < inner < width():
        wide = (images, rows, channels * inner)
        spread = [jnp.repeat(centre.ravel(), inner) for centre in centres]
        types = [ShapeDtypeStruct((images, 1, channels * inner), "f")] * len(terms)
        columns = sums(types, terms, [x.reshape(wide) for x in arrays], spread, (1,))
        return [x.reshape(-1, inner).sum(1).reshape(result[0].shape) for x in columns]
    tasks = count_tasks(size, size * len(arrays) * _CYCLES_PER_FLOAT)
    if inner == 1:
        function, items = _sum_columns, images
        parts = max(ceil_div(rows, _GROUP * _CHUNK), min(ceil_div(tasks, items), rows // 32))
    else:
        function, items = _sum_planes, images * channels
        parts = max(ceil_div(rows * inner, _GROUP * _CHUNK * width()), ceil_div(tasks, items))
        parts = max(parts, ceil_div(rows, _CHUNK))
    partial = ShapeDtypeStruct((images, parts, channels) if parts > 1 else result[0].shape, "f")
    partials = function(
        *(tuple(arrays), tuple(centres)),
        out=(partial,) * len(terms),
        tasks=min(tasks, items * parts),
        scratch=len(terms) * round_up(channels, width()) * (inner == 1),
        shape=shape,
        parts=parts,
        terms=tuple(trace_elementwise(term, len(arrays) + len(centres)) for term in terms),
    )
    return [add_parts(x, own, images) for x, own in zip(partials, result, strict=True)]
