"""Strided views of tensors, through which slices, broadcasts and transpositions cost no launch."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from phijax.core.eager_kernel import LARGE
from phijax.core.shapes import Shape
from phijax.core.variants import require
from phijax.definitions.fused_layers import fused_copy
from phijax.definitions.parts import FEW_PARTS, add_many, add_parts, in_groups, join_many, joined
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.ir.conversions import has_vectors
from phijax.lowering.cpu.native.kernels.copy.copies import Place, copy_along, copy_parts, tiling
from phijax.lowering.cpu.native.kernels.copy.strided import Axis, merged, strides_of
from phijax.lowering.cpu.native.kernels.elementwise.chains import chain, launch_chain
from phijax.lowering.cpu.native.runtime.launches import as_tensor, must_beat_xla

MOST_OPERANDS = 16  # Each count is a kernel of its own.
_SAME = nl.trace_elementwise(None, 1)


class View(NamedTuple):
    """Elements of a tensor, from `start` on."""

    tensor: nl.Tensor
    start: int
    shape: Shape
    strides: Sequence[int]

    @classmethod
    def of(cls, x: Any) -> "View":
        return cls(as_tensor(x), 0, x.shape, strides_of(x.shape))

    @property
    def type(self) -> Any:
        return nl.Tensor(self.shape, self.tensor.dtype)

    @property
    def is_dense(self) -> bool:
        return [axis.strides for axis in self.axes(strides_of(self.shape))] in ([], [(1, 1)])

    def axes(self, strides: Sequence[int]) -> list[Axis]:
        return merged(list(map(Axis, self.shape, zip(self.strides, strides, strict=True))))

    def broadcast(self, shape: Shape, axes: Sequence[int]) -> "View":
        own = {a: s for a, n, s in zip(axes, self.shape, self.strides, strict=True) if n > 1}
        return self._replace(shape=shape, strides=[own.get(a, 0) for a in range(len(shape))])

    def transposed(self, axes: Sequence[int]) -> "View":
        shape = tuple(self.shape[a] for a in axes)
        return self._replace(shape=shape, strides=[self.strides[a] for a in axes])

    def sliced(self, starts: Sequence[int], shape: Shape, steps: Sequence[int] = ()) -> "View":
        pairs = zip(steps or [1] * len(shape), self.strides, strict=True)
        start = self.start + _offset(starts, self.strides)
        return View(self.tensor, start, tuple(shape), [step * stride for step, stride in pairs])

    def reversed(self, axes: Sequence[int]) -> "View":
        starts = [(n - 1) * (a in axes) for a, n in enumerate(self.shape)]
        return self.sliced(starts, self.shape, [1 - 2 * (a in axes) for a in range(len(starts))])

    def reshaped(self, shape: Shape) -> "View":
        if [n for n in shape if n > 1] == [n for n in self.shape if n > 1]:
            strides = (s for n, s in zip(self.shape, self.strides, strict=True) if n > 1)
            return self._replace(
                shape=shape, strides=[next(strides) if n > 1 else 0 for n in shape]
            )
        dense = self if self.is_dense else View.of(self.in_memory())
        return dense._replace(shape=shape, strides=strides_of(shape))

    def tiled(self, counts: Sequence[int]) -> "View":
        pairs = list(zip(counts, self.shape, strict=True))
        sizes = tuple(n for pair in pairs for n in pair)
        copies = self.broadcast(sizes, range(1, len(sizes), 2))
        return copies.reshaped(tuple(count * size for count, size in pairs))

    def in_memory(self) -> nl.Tensor:
        """A tensor of just these elements."""
        if not (type := self.type).size:
            return nl.Tensor(self.shape, type.dtype)
        if self.tensor.size == type.size and self.is_dense:
            return self.tensor.reshape(self.shape)
        if tiling(axes := self.axes(strides_of(self.shape))):
            return copy_along(type, self.tensor, axes, self.start)
        if axes and axes[-1].strides[0] == 0 and has_vectors(type.dtype):
            spread: nl.Tensor = apply_to_views(type, _SAME, [self])
            return spread
        return assemble(type, [(self, [0] * type.ndim)])


Block = tuple[View, Sequence[int]]
"""A part of a result, and the index at which it starts."""


def _offset(index: Sequence[int], strides: Sequence[int]) -> int:
    return sum(i * stride for i, stride in zip(index, strides, strict=True))


def assemble(type: Any, blocks: Sequence[Block]) -> nl.Tensor:
    """Of blocks that cover it, and do not overlap."""
    strides, blocks = strides_of(type.shape), [x for x in blocks if all(x[0].shape)]
    require(type.dtype.itemsize <= 8, "its elements are too wide")
    places = [Place(x.start, _offset(index, strides), x.axes(strides)) for x, index in blocks]
    for *_, axes in places:
        row = axes[-1].size * type.dtype.itemsize if axes and axes[-1].strides == (1, 1) else 0
        nl.prefer(row >= 4 * nl.width() or type.size < LARGE, "short rows")
    return copy_parts(type, [x.tensor for x, _ in blocks], places)


def concatenate(views: Sequence[View], axis: int) -> View:
    if len(views) > FEW_PARTS:
        return concatenate([concatenate(group, axis) for group in in_groups(views)], axis)
    type, blocks, end = joined([x.type for x in views], axis), [], 0
    for view in views:
        blocks.append((view, [end * (a == axis) for a in range(type.ndim)]))
        end += view.shape[axis]
    return View.of(assemble(type, blocks) if type.size else nl.Tensor(type.shape, type.dtype))


@nl.planner(fused_copy, "any")
def _copy(_: Any, x: nl.Tensor, starts: Shape, limits: Shape, perm: Shape) -> nl.Tensor:
    require(x.dtype.itemsize == 4, "it is for 32-bit types")
    shape = tuple(stop - start for start, stop in zip(starts, limits, strict=True))
    return View.of(x).sliced(starts, shape).transposed(perm).in_memory()


@nl.planner(join_many, "any")
def _join_many(_: Any, parts: Sequence[nl.Tensor], axis: int) -> nl.Tensor:
    return concatenate([*map(View.of, parts)], axis).tensor


@nl.planner(add_many)
def _add_many(result: Any, parts: Sequence[nl.Tensor]) -> nl.Tensor:
    total, *others = parts
    for group in in_groups(others):
        total = chain(result, _add_all, [total, *group])
    return total


def _add_all(*terms: Any) -> Any:
    return add_parts(terms)


def overwrite(whole: View, part: View, starts: Sequence[int]) -> View:
    """`whole`, with `part` at that index."""

    def borders() -> Iterator[Block]:
        for axis, (start, size) in enumerate(zip(starts, part.shape, strict=True)):
            for first, stop in (0, start), (start + size, whole.shape[axis]):
                index = [*starts[:axis], first, *[0] * (len(starts) - axis - 1)]
                shape = (*part.shape[:axis], stop - first, *whole.shape[axis + 1 :])
                yield whole.sliced(index, shape), index

    return View.of(assemble(whole.type, [(part, starts), *borders()]))


def as_complex(type: Any, real: Any, imag: Any) -> View | None:
    """A copy of a tensor, if these views are the first and the second of each of its pairs."""
    if not (isinstance(real, View) and isinstance(imag, View)):
        return None
    axes = [axis.strides for axis in real.axes(strides_of(type.shape))]
    if real.start or imag != real._replace(start=1) or axes != [(2, 1)]:
        return None
    pairs = View(real.tensor, 0, type.shape, strides_of(type.shape))
    return View.of(assemble(type, [(pairs, [0] * type.ndim)]))


def apply_to_views(
    type: Any, function: nl.Elementwise, views: Sequence[View], **options: Any
) -> Any:
    """`launch_chain`, for views that have the shape of the result."""
    walk = functools.partial(_walk, type.shape)
    axes = walk(views)
    if axes and not all(s in (0, 1) for s in axes[-1].strides):
        pairs = zip(views, axes[-1].strides, strict=False)
        axes = walk(views := [x if s in (0, 1) else View.of(x.in_memory()) for x, s in pairs])
    row = axes[-1].size if axes else 0
    nl.prefer(row >= nl.width() or type.size < LARGE, "short rows")
    with nl.interleaved(row * must_beat_xla.get()):
        tensors, starts = [x.tensor for x in views], [x.start for x in views]
        return launch_chain(type, function, tensors, axes, starts, **options)


def _walk(shape: Shape, views: Sequence[View]) -> list[Axis]:
    strides = zip(*(x.strides for x in views), strides_of(shape), strict=True)
    return merged(list(map(Axis, shape, strides)))
