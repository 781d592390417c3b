"""The largest and smallest elements, and where they are. A NaN counts as both."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.axes import along, check_not_empty, normal_axes, reduced_axes, reduced_shape
from phijax.core.compat import stop_gradient
from phijax.core.dtypes import REAL, NumpyDtype
from phijax.core.op import op
from phijax.core.parameters import Dtype, Flag, Int, Ints, Operand
from phijax.definitions.indexing import index_dtype
from phijax.definitions.reduce import extreme_axes, first_extreme

__all__ = ["amax", "amin", "argmax", "argmin", "max", "max_with_index", "min", "min_with_index"]


class Extremum(NamedTuple):
    values: Array
    indices: Array


@op(takes=REAL, keeps_half=True)
def max(x: Operand, axis: Ints | None = None, keepdim: Flag = False) -> Array:
    """The largest element along `axis`, or NaN if there is one. Ties share the gradient.

    Example:
        >>> px.max([[1, 5], [4, 2]], 1)
        Array([5, 4], dtype=int32)
    """
    return _extreme(x, axis, keepdim, largest=True)


@op(takes=REAL, keeps_half=True)
def min(x: Operand, axis: Ints | None = None, keepdim: Flag = False) -> Array:
    """The smallest element along `axis`, or NaN if there is one. Ties share the gradient.

    Example:
        >>> px.min([[1, 5], [4, 2]], 1)
        Array([1, 2], dtype=int32)
    """
    return _extreme(x, axis, keepdim, largest=False)


@op
def amax(x: Operand, axis: Ints | None = None, keepdim: Flag = False) -> Array:
    """The largest element along `axis`, the same as `max`.

    Example:
        >>> px.amax([[1, 5], [4, 2]])
        Array(5, dtype=int32)
    """
    return max(x, axis, keepdim)


@op
def amin(x: Operand, axis: Ints | None = None, keepdim: Flag = False) -> Array:
    """The smallest element along `axis`, the same as `min`.

    Example:
        >>> px.amin([[1, 5], [4, 2]])
        Array(1, dtype=int32)
    """
    return min(x, axis, keepdim)


def _extreme(x: Array, axis: Ints | None, keepdim: bool, largest: bool) -> Array:
    axes = reduced_axes(x, axis)
    check_not_empty(x, axes)
    out = extreme_axes(x, axes, largest)
    return out if keepdim else out.squeeze(axes)


@op(takes=REAL, keeps_half=True)
def argmax(
    x: Operand,
    axis: Int | None = None,
    keepdims: Flag = False,
    flatten: Flag = False,
    dtype: Dtype = "int64",
) -> Array:
    """The index of the first NaN or else the first largest element. No axis means `flatten`.

    Example:
        >>> px.argmax([[1, 5], [4, 2]], 1)
        Array([1, 0], dtype=int32)
    """
    return _locate(x, None if flatten else axis, keepdims, dtype, largest=True).indices


@op(takes=REAL, keeps_half=True)
def argmin(
    x: Operand,
    axis: Int | None = None,
    keepdims: Flag = False,
    flatten: Flag = False,
    dtype: Dtype = "int64",
) -> Array:
    """The index of the first NaN or else the first smallest element. No axis means `flatten`.

    Example:
        >>> px.argmin([[1, 5], [4, 2]], 1)
        Array([0, 1], dtype=int32)
    """
    return _locate(x, None if flatten else axis, keepdims, dtype, largest=False).indices


@op(takes=REAL)
def max_with_index(
    x: Operand, dim: Int | None = None, keepdim: Flag = False, flatten: Flag = False
) -> Extremum:
    """The element at `argmax`, which alone gets the gradient, and its index.

    Example:
        >>> px.max_with_index([1, 5, 5], 0)
        Extremum(values=Array(5, dtype=int32), indices=Array(1, dtype=int32))
    """
    return _locate(x, None if flatten else dim, keepdim, np.dtype("int64"), "dim", largest=True)


@op(takes=REAL)
def min_with_index(
    x: Operand, dim: Int | None = None, keepdim: Flag = False, flatten: Flag = False
) -> Extremum:
    """The element at `argmin`, which alone gets the gradient, and its index.

    Example:
        >>> px.min_with_index([5, 1, 1], 0)
        Extremum(values=Array(1, dtype=int32), indices=Array(1, dtype=int32))
    """
    return _locate(x, None if flatten else dim, keepdim, np.dtype("int64"), "dim", largest=False)


def _locate(
    x: Array,
    axis: int | None,
    keepdim: bool,
    dtype: NumpyDtype,
    name: str = "axis",
    *,
    largest: bool,
) -> Extremum:
    axes = tuple(range(x.ndim)) if axis is None else normal_axes((axis,), x.ndim, name)
    check_not_empty(x, axes)
    lines, axis = along(x, axis)
    indices = jnp.expand_dims(first_extreme(stop_gradient(lines), axis, largest), axis)
    values = jnp.take_along_axis(lines, indices, axis)
    indices = indices.astype(index_dtype(dtype, lines.shape[axis] - 1))
    shape = reduced_shape(x.shape, axes, keepdim)
    return Extremum(values.reshape(shape), indices.reshape(shape))
