"""Reading and writing slices. Their bounds are Python's: they may be negative, or out of range."""

from __future__ import annotations

import builtins
import math

import jax
from jax import Array, lax

from phijax.core.axes import Axes, normal_axes
from phijax.core.dtypes import widen_half
from phijax.core.errors import ArgumentIndexError, ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Filler, Ints, Operand, Tensor
from phijax.core.shapes import Shape, as_shape, broadcast_into, check_at_least, check_min_rank
from phijax.core.width import converted

__all__ = ["crop", "set_value", "set_value_with_tensor", "slice", "strided_slice"]

Region = tuple[builtins.slice, ...]


@op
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
    region = list(_region(input, axes, starts, ends, (1,) * len(axes), ""))
    for axis, start, end, flag in zip(axes, starts, ends, infer_flags, strict=False):
        if (start, end, flag) == (-1, 0, -1) and axis in decrease_axis:
            region[axis] = builtins.slice(-1, None)
    out: Array = input[tuple(region)]
    return out.squeeze(_unit_axes(out.shape, decrease_axis, "decrease_axis"))


@op
def strided_slice(x: Tensor, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> Array:
    """`x[start:end:stride]` along each of `axes`.

    Example:
        >>> px.strided_slice([1, 2, 3, 4], [0], [3], [-5], [-2])
        Array([4, 2], dtype=int32)
    """
    out: Array = x[_region(x, axes, starts, ends, strides, "strides")]
    return out


@op
def crop(x: Tensor, shape: Ints | None = None, offsets: Ints | None = None) -> Array:
    """The block of `shape` that starts at `offsets`. A size of -1 reaches to the end.

    Example:
        >>> px.crop([[1, 2, 3], [4, 5, 6]], [1, -1], [1, 1])
        Array([[5, 6]], dtype=int32)
    """
    sizes, starts = as_shape(shape or (-1,) * x.ndim), as_shape(offsets or (0,) * x.ndim)
    _check_lengths(x.ndim, shape=sizes, offsets=starts)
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


@op
def set_value(
    x: Operand,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints,
    none_axes: Ints,
    shape: Ints,
    values: Tensor,
) -> Array:
    """`set_value_with_tensor` for a flat list of `values`, which are given `shape`.

    Example:
        >>> px.set_value([1, 2, 3, 4], [0], [4], [2], [0], [], [], [2], [8, 9])
        Array([8, 2, 9, 4], dtype=int32)
    """
    if values.size != math.prod(as_shape(shape)):
        raise ArgumentValueError("values", f"as many as shape {list(shape)} has", values.size)
    values = values.reshape(as_shape(shape))
    return _assign(
        x, values, _region(x, axes, starts, ends, steps, "steps"), decrease_axes, none_axes
    )


@op
def set_value_with_tensor(
    x: Operand,
    values: Filler,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints = (),
    none_axes: Ints = (),
) -> Array:
    """A copy of `x` whose `x[start:end:step]` along each of `axes` is `values`, cast to its dtype.

    `values` broadcasts to the slice as Python's indexing would shape it: without `decrease_axes`,
    which had an integer index, and with new axes at `none_axes`, which had None.

    Example:
        >>> px.set_value_with_tensor([[1, 2], [3, 4]], [8, 9], [1], [2], [1], [1], [1])
        Array([[1, 8],
               [3, 9]], dtype=int32)
    """
    return _assign(
        x, values, _region(x, axes, starts, ends, steps, "steps"), decrease_axes, none_axes
    )


def _assign(x: Array, values: Array, region: Region, decrease_axes: Ints, none_axes: Ints) -> Array:
    shape = jax.eval_shape(lambda: x[region]).shape
    dropped = _unit_axes(shape, decrease_axes, "decrease_axes")
    seen: list[int | None] = [None if axis in dropped else size for axis, size in enumerate(shape)]
    for axis in sorted(as_shape(none_axes)):
        seen.insert(axis, 1)
    indexed = tuple(size for size in seen if size is not None)
    block = broadcast_into(indexed, "values", widen_half(converted("values", values, x.dtype)))
    block = block.reshape(shape).astype(x.dtype)
    if all(part.step in (None, 1) for part in region) and block.size:
        starts = [
            part.indices(size)[0] if part.start else 0
            for part, size in zip(region, x.shape, strict=True)
        ]
        return lax.dynamic_update_slice(x, block, starts)
    return x.at[region].set(block)


def _region(x: Array, axes: Ints, starts: Ints, ends: Ints, steps: Ints, step_name: str) -> Region:
    _check_lengths(len(axes), starts=starts, ends=ends, **{step_name: steps})
    if len(axes):
        check_min_rank(1, x=x)
    if 0 in steps:
        raise ArgumentValueError(step_name, "no 0", list(steps))
    bounds = zip(as_shape(starts), as_shape(ends), as_shape(steps), strict=True)
    by_axis = dict(zip(normal_axes(axes, x.ndim, "axes"), bounds, strict=True))
    return tuple(builtins.slice(*by_axis.get(axis, (None,))) for axis in range(x.ndim))


def _check_lengths(count: int, **lists: Ints) -> None:
    for name, values in lists.items():
        if len(values) != count:
            raise ArgumentValueError(name, f"{count} integers, one for each axis", list(values))


def _unit_axes(shape: Shape, axes: Ints, name: str) -> Axes:
    normal = normal_axes(axes, len(shape), name)
    if any(shape[axis] != 1 for axis in normal):
        raise ArgumentIndexError(
            name, f"axes of size 1 in the slice, of shape {list(shape)}", list(axes)
        )
    return normal
