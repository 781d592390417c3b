"""Other shapes and orders of axes for the same elements."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array

from phijax.core.axes import normal_axes, normal_axis
from phijax.core.dtypes import NUMERIC
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Int, Ints, Operand, Operands, Tensor
from phijax.core.shapes import Shape, as_shape, check_at_least
from phijax.core.size_arithmetic import moving
from phijax.core.symbols import is_equal
from phijax.ops.manipulation.expand import expand

__all__ = [
    "broadcast_tensors",
    "flatten",
    "flip",
    "reshape",
    "reverse",
    "roll",
    "squeeze",
    "tile",
    "transpose",
    "unsqueeze",
]


@op(on_sizes=moving("x"), untraced=True)
def reshape(x: Tensor, shape: Ints) -> Array:
    """The elements in row-major order under another shape.

    A size of 0 copies that of the same axis of `x`, and one size of -1 is inferred. If `x` is
    empty, a 0 means 0 unless there is a -1.

    Example:
        >>> px.reshape(jnp.zeros([2, 3, 4]), [0, -1]).shape
        (2, 12)
    """
    sizes = as_shape(shape)
    if x.size != 0 or -1 in sizes:
        copies = [size == 0 and axis < x.ndim for axis, size in enumerate(sizes)]
        sizes = tuple(x.shape[i] if copy else sizes[i] for i, copy in enumerate(copies))
    return x.reshape(inferred_shape(x.shape, "shape", sizes, as_shape(shape)))


def inferred_shape(old: Shape, name: str, sizes: Shape, given: Shape) -> Shape:
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1:
        rest = [size for size in old if size != 0] if known == 0 else old
        inferred = math.prod(rest) // math.prod(size for size in sizes if size not in (-1, 0))
        sizes = tuple(inferred if size == -1 else size for size in sizes)
    if any(size < 0 for size in sizes) or math.prod(sizes) != math.prod(old):
        expected = (
            f"sizes for the {math.prod(old)} elements of shape {list(old)}, with one -1 at most"
        )
        raise ArgumentValueError(name, expected, list(given))
    return sizes


@op(on_sizes=moving("x"), untraced=True)
def flatten(x: Tensor, start_axis: Int = 0, stop_axis: Int = -1) -> Array:
    """Makes one axis of those from `start_axis` to `stop_axis`, both included.

    Example:
        >>> px.flatten(jnp.zeros([2, 3, 4]), 1).shape
        (2, 12)
    """
    start = normal_axis(start_axis, x.ndim, "start_axis")
    stop = normal_axis(stop_axis, x.ndim, "stop_axis") + 1
    if stop <= start:
        raise ArgumentValueError("stop_axis", f"axis {start} or a later one", stop_axis)
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


@op(on_sizes=moving("x"), untraced=True)
def squeeze(x: Tensor, axis: Ints | None = None) -> Array:
    """Drops those of the given axes, or of all, whose size is 1.

    Example:
        >>> px.squeeze(jnp.zeros([1, 3, 1]), [0, 1]).shape
        (3, 1)
    """
    named = {normal_axis(a, x.ndim) for a in as_shape(axis or ())}
    return x.squeeze(
        [a for a in range(x.ndim) if (a in named or not named) and is_equal(x.shape[a], 1)]
    )


@op(on_sizes=moving("x"), untraced=True)
def unsqueeze(x: Tensor, axis: Ints) -> Array:
    """Inserts axes of size 1, one after another.

    Example:
        >>> px.unsqueeze(jnp.zeros([2, 3]), [1, 0]).shape
        (1, 2, 1, 3)
    """
    for position in as_shape(axis):
        at = normal_axis(position, x.ndim + 1)
        x = x.reshape(*x.shape[:at], 1, *x.shape[at:])
    return x


@op
def transpose(x: Tensor, perm: Ints) -> Array:
    """Reorders the axes: axis `i` of the result is axis `perm[i]` of `x`.

    Example:
        >>> px.transpose(jnp.zeros([2, 3, 4]), [2, 0, 1]).shape
        (4, 2, 3)
    """
    if len(perm) != x.ndim:
        raise ArgumentValueError("perm", f"{x.ndim} axes", list(perm))
    return x.transpose(normal_axes(perm, x.ndim, "perm"))


@op(on_sizes=moving("x"))
def flip(x: Tensor, axis: Ints) -> Array:
    """Reverses the order along each of the axes.

    Example:
        >>> px.flip([[1, 2], [3, 4]], [-1])
        Array([[2, 1],
               [4, 3]], dtype=int32)
    """
    return jnp.flip(x, normal_axes(axis, x.ndim))


@op
def reverse(x: Tensor, axis: Ints) -> Array:
    """Reverses the order along each of the axes, the same as `flip`.

    Example:
        >>> px.reverse([1, 2, 3], 0)
        Array([3, 2, 1], dtype=int32)
    """
    return flip(x, axis)


@op
def roll(x: Tensor, shifts: Ints, axis: Ints | None = None) -> Array:
    """Moves the elements around each axis by its shift. With no axis, it rolls the flattened array.

    Example:
        >>> px.roll([1, 2, 3, 4], 1)
        Array([4, 1, 2, 3], dtype=int32)
    """
    lines = jnp.atleast_1d(x) if axis else x.ravel()
    axes = [normal_axis(a, x.ndim) for a in as_shape(axis or (0,))]
    if len(shifts) != len(axes):
        raise ArgumentValueError("shifts", f"{len(axes)}, one for each axis", list(shifts))
    return jnp.roll(lines, as_shape(shifts), axes).reshape(x.shape)


@op(takes=NUMERIC, on_sizes=moving("x"))
def tile(x: Operand, repeat_times: Ints) -> Array:
    """Repeats the whole of `x` along each axis. The shorter of shape and counts is led by ones.

    Example:
        >>> px.tile([1, 2], [2, 2])
        Array([[1, 2, 1, 2],
               [1, 2, 1, 2]], dtype=int32)
    """
    check_at_least(0, repeat_times=repeat_times)
    return jnp.tile(x, as_shape(repeat_times))


@op(broadcast=True)
def broadcast_tensors(input: Operands) -> list[Array]:
    """Expands each array to the shape that they broadcast to.

    Example:
        >>> [x.shape for x in px.broadcast_tensors([jnp.zeros([2, 1]), jnp.zeros(3)])]
        [(2, 3), (2, 3)]
    """
    shape = jnp.broadcast_shapes(*(x.shape for x in input))
    return [expand(x, shape) for x in input]
