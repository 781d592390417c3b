"""Nests of loops over several arrays at once, each with strides of its own.

A stride of 0 broadcasts. Repeating is an axis split in two, with a stride of 0 along the inner one.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from phijax.core.axes import Axes
from phijax.core.shapes import Shape
from phijax.core.variants import require
from phijax.lowering.cpu.native import language as nl

FEW_ROWS = 1024
"""So many rows take no longer than a few calls, however short they are."""
SMALL = 4096
"""Below so many elements, a light op is better fused by XLA."""
_SMALL_SCRATCH = 2**19  # floats
_DEPTH = 5  # Shallower nests are padded to it, so that one kernel serves them all.
_GRAIN = 16  # Tasks share the inner axes in whole vectors of any width.


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """One for each operand, and then the result's."""


class Nest(NamedTuple):
    """Axes as a kernel reads them. Tasks share the axis `split`, in multiples of `grain`."""

    sizes: tuple[nl.IntLike, ...]
    strides: tuple[tuple[nl.IntLike, ...], ...]
    split: nl.IntLike
    grain: nl.IntLike


def lean_scratch(floats: int, *arrays: Any) -> int:
    """For kernels that keep whole rows with a lane for each channel, however few those are."""
    job = sum(x.size for x in arrays)
    require(floats <= max(job, _SMALL_SCRATCH), "its scratch would outgrow the arrays")
    return floats


def around(shape: Shape, axes: Axes) -> tuple[int, int, int]:
    """The sizes before, along and after some neighbouring axes, each merged into one."""
    start, stop = min(axes, default=0), max(axes, default=-1) + 1
    require(stop - start == len(axes), "the axes are not neighbours")
    return math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])


def own_columns(task: nl.Task, outer: nl.Int, inner: nl.Int) -> Iterator[tuple[nl.Int, nl.Int]]:
    """A task's places in `[outer, inner]`, a vector apart. The last of a row may overlap."""
    blocks = nl.ceil_div(inner, nl.width())
    for block in nl.loop(*task.share(outer * blocks)):
        yield block // blocks, nl.minimum(block % blocks * nl.width(), inner - nl.width())


def strides_of(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def broadcast_axes(
    shape: Shape, strides: Sequence[int], operands: Sequence[Shape], repeats: Sequence[Shape]
) -> list[Axis]:
    """The axes of a result, with those of operands that are repeated and broadcast to it."""
    axes, layouts = [], [strides_of(own) for own in operands]
    for axis in range(-len(shape), 0):
        steps = [
            (layout[axis], counts[axis]) if len(own) >= -axis and own[axis] > 1 else (0, 1)
            for own, layout, counts in zip(operands, layouts, repeats, strict=True)
        ] + [(strides[axis], 1)]
        cuts = sorted({shape[axis], *(count for _, count in steps)}, reverse=True)
        for outer, inner in itertools.pairwise(cuts):
            require(outer % inner == 0, "the repeats along an axis do not divide each other")
            axes.append(Axis(outer // inner, tuple(s * (inner // count) for s, count in steps)))
    return merged(axes)


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """The same walk in the fewest axes."""
    result: list[Axis] = []
    for axis in axes:
        if result and result[-1].strides == tuple(axis.size * s for s in axis.strides):
            result[-1] = Axis(result[-1].size * axis.size, axis.strides)
        elif axis.size > 1:
            result.append(axis)
    return result


def as_nest(axes: Sequence[Axis], arrays: int, inner: int = 1) -> Nest:
    """Tasks share the outermost axis that is long enough, as they do in the layers around."""
    padded = [Axis(1, (1,) * arrays)] * (_DEPTH - len(axes)) + list(axes)
    grains = [1] * (len(padded) - inner) + [_GRAIN] * inner
    parts = [axis.size // grain for axis, grain in zip(padded, grains, strict=True)]
    is_even = [n >= 6 * nl.threads() or (n > 1 and n % nl.threads() == 0) for n in parts]
    split = is_even.index(True) if any(is_even) else parts.index(max(parts))
    sizes, strides = zip(*padded, strict=True)
    return Nest(sizes, strides, split, grains[split])


def walk(
    number: nl.Int, total: nl.Int, nest: Nest, arrays: Sequence[nl.Pointer], inner: int = 1
) -> Iterator[tuple[list[nl.Int], list[nl.Pointer]]]:
    """Loops over a task's share of all but the `inner` axes. Gives their sizes, and the places."""
    is_split = [nl.as_int(nest.split).equals(axis) for axis in range(len(nest.sizes))]

    def along_split(values: Sequence[nl.IntLike]) -> nl.Int:
        chosen = nl.as_int(0)
        for holds, value in zip(is_split, values, strict=True):
            chosen = nl.select(holds, value, chosen)
        return chosen

    size = along_split(nest.sizes)
    start, stop = (n * (size // nest.grain) // total * nest.grain for n in (number, number + 1))
    count = nl.select((number + 1).equals(total), size, stop) - start
    sizes = [nl.select(holds, count, own) for holds, own in zip(is_split, nest.sizes, strict=True)]

    def descend(
        axis: int, places: list[nl.Pointer]
    ) -> Iterator[tuple[list[nl.Int], list[nl.Pointer]]]:
        if axis == len(sizes) - inner:
            yield sizes[axis:], places
            return
        for i in nl.loop(sizes[axis]):
            pairs = zip(places, nest.strides[axis], strict=True)
            yield from descend(axis + 1, [place + i * stride for place, stride in pairs])

    by_array = zip(arrays, zip(*nest.strides, strict=True), strict=True)
    return descend(0, [array + start * along_split(strides) for array, strides in by_array])


def require_long_rows(rows: int, size: int) -> None:
    require(size >= nl.width() or rows <= FEW_ROWS, "the rows are shorter than a vector")


def long_rows(x: nl.Tensor, axes: Axes) -> tuple[int, int]:
    """The count and the length of the rows of a large array, or it declines."""
    rows, size, inner = around(x.shape, axes)
    require(inner == 1 and size >= nl.width(), "it is for long last axes")
    require(x.size >= SMALL, "a small array is better fused")
    require(4 * rows >= nl.threads(), "the rows are too few for the threads")
    return rows, size
