"""Reading slices. Their bounds are Python's: they may be negative, or out of range."""

from __future__ import annotations

import builtins

from jax import Array, lax

from phijax.core.axes import Axes, normal_axes
from phijax.core.errors import ArgumentIndexError, ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Ints, Tensor
from phijax.core.shapes import Shape, as_shape, check_at_least, check_min_rank
from phijax.core.size_arithmetic import moving
from phijax.core.symbols import within_reach

__all__ = ["crop", "slice", "strided_slice"]

Region = tuple[builtins.slice, ...]


@op(on_sizes=moving("input"))
def slice(
    input: Tensor,
    axes: Ints,
    starts: Ints,
    ends: Ints,
    infer_flags: Ints = (),
    decrease_axis: Ints = (),
) -> Array:
    """`input[start:end]` along each of `axes`, without the axes of size 1 in `decrease_axis`.

    An `infer_flags` of -1 marks bounds that were computed, as `i` and `i + 1` are for `x[i]`.
    There, on an axis that is dropped, `-1:0` is the last element.

    Example:
        >>> px.slice([[1, 2, 3], [4, 5, 6]], [0, 1], [1, -2], [2, 99], decrease_axis=[0])
        Array([5, 6], dtype=int32)
    """
    region = list(region_of(input, axes, starts, ends, (1,) * len(axes), ""))
    for axis, start, end, flag in zip(axes, starts, ends, infer_flags, strict=False):
        if (start, end, flag) == (-1, 0, -1) and axis in decrease_axis:
            region[axis] = builtins.slice(-1, None)
    out: Array = input[tuple(region)]
    return out.squeeze(unit_axes(out.shape, decrease_axis, "decrease_axis"))


@op(on_sizes=moving("x"))
def strided_slice(x: Tensor, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> Array:
    """`x[start:end:stride]` along each of `axes`.

    Example:
        >>> px.strided_slice([1, 2, 3, 4], [0], [3], [-5], [-2])
        Array([4, 2], dtype=int32)
    """
    out: Array = x[region_of(x, axes, starts, ends, strides, "strides")]
    return out


@op
def crop(x: Tensor, shape: Ints | None = None, offsets: Ints | None = None) -> Array:
    """The block of `shape` that starts at `offsets`. A size of -1 reaches to the end.

    Example:
        >>> px.crop([[1, 2, 3], [4, 5, 6]], [1, -1], [1, 1])
        Array([[5, 6]], dtype=int32)
    """
    sizes, starts = as_shape(shape or (-1,) * x.ndim), as_shape(offsets or (0,) * x.ndim)
    check_lengths(x.ndim, shape=sizes, offsets=starts)
    check_at_least(0, offsets=starts)
    check_at_least(-1, shape=sizes)
    ends = [
        n if size == -1 else start + size
        for n, start, size in zip(x.shape, starts, sizes, strict=True)
    ]
    if any(not start <= end <= n for start, end, n in zip(starts, ends, x.shape, strict=True)):
        received = f"{list(sizes)} at {list(starts)}"
        raise ArgumentValueError("shape and offsets", f"a block within {list(x.shape)}", received)
    return lax.slice(x, starts, ends)


def region_of(
    x: Array, axes: Ints, starts: Ints, ends: Ints, steps: Ints, step_name: str
) -> Region:
    check_lengths(len(axes), starts=starts, ends=ends, **{step_name: steps})
    if len(axes):
        check_min_rank(1, x=x)
    if 0 in steps:
        raise ArgumentValueError(step_name, "no 0", list(steps))
    region = [builtins.slice(None)] * x.ndim
    bounds = zip(as_shape(starts), as_shape(ends), as_shape(steps), strict=True)
    for axis, (*limits, step) in zip(normal_axes(axes, x.ndim, "axes"), bounds, strict=True):
        start, end = (within_reach(n, x.shape[axis]) for n in limits)
        region[axis] = builtins.slice(start, end, step)
    return tuple(region)


def check_lengths(count: int, **lists: Ints) -> None:
    for name, values in lists.items():
        if len(values) != count:
            raise ArgumentValueError(name, f"{count} integers, one for each axis", list(values))


def unit_axes(shape: Shape, axes: Ints, name: str) -> Axes:
    normal = normal_axes(axes, len(shape), name)
    if any(shape[axis] != 1 for axis in normal):
        raise ArgumentIndexError(
            name, f"axes of size 1 in the slice, of shape {list(shape)}", list(axes)
        )
    return normal
