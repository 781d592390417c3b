"""Axis attributes. As in Paddle, a 0-d array has one axis to name: 0 or -1."""

import math

import jax.numpy as jnp
from jax import Array

from phijax.core.errors import ArgumentValueError
from phijax.core.parameters import Ints
from phijax.core.shapes import Shape, as_shape

Axes = tuple[int, ...]


def normal_axis(axis: int, rank: int, name: str = "axis") -> int:
    """Checks an axis, and counts it from the front."""
    rank = max(rank, 1)
    if not -rank <= axis < rank:
        raise ArgumentValueError(name, f"an axis in [{-rank}, {rank})", axis)
    return axis % rank


def normal_axes(axes: Ints, rank: int, name: str = "axis") -> Axes:
    """Checks distinct axes, and counts them from the front. Those of a 0-d array come to none."""
    normal = tuple(normal_axis(axis, rank, name) for axis in as_shape(axes))
    if len(set(normal)) < len(normal):
        raise ArgumentValueError(name, "distinct axes", list(as_shape(axes)))
    return normal if rank else ()


def reduced_axes(x: Array, axes: Ints | None, reduce_all: bool = False) -> Axes:
    """The sorted axes of a reduction, for which None and `[]` stand for all."""
    if reduce_all or axes is None or len(axes) == 0:
        return tuple(range(x.ndim))
    return tuple(sorted(normal_axes(axes, x.ndim)))


def along(
    x: Array, axis: int | None, flatten: bool = False, name: str = "axis"
) -> tuple[Array, int]:
    """An array of rank 1 or more, and the axis to work along. No axis means the flattened array."""
    if flatten or axis is None:
        return x.ravel(), 0
    return jnp.atleast_1d(x), normal_axis(axis, x.ndim, name)


def reduced_shape(shape: Shape, axes: Axes, keepdim: bool) -> Shape:
    sizes = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return tuple(size for axis, size in enumerate(sizes) if keepdim or axis not in axes)


def count_along(x: Array, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def merge_to_last(x: Array, axes: Axes) -> Array:
    """Moves `axes` to the end, and makes one axis of them."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return x.transpose(*kept, *axes).reshape(*(x.shape[a] for a in kept), count_along(x, axes))


def check_not_empty(x: Array, axes: Axes) -> None:
    """For reductions that have no value over nothing, such as the maximum."""
    if count_along(x, axes) == 0:
        raise ArgumentValueError("x", f"elements along axes {list(axes)}", f"shape {list(x.shape)}")
