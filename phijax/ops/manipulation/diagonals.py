"""Diagonals and triangles. An offset above 0 lies above the main diagonal."""

from __future__ import annotations

import functools

import jax.numpy as jnp
from jax import Array

from phijax.core.axes import normal_axes
from phijax.core.compat import max_dim, min_dim
from phijax.core.dtypes import widen_half
from phijax.core.op import op
from phijax.core.parameters import Filler, Flag, Int, Operand, Scalar, Tensor
from phijax.core.shapes import Shape, broadcast_into, check_min_rank, check_rank, check_shape
from phijax.core.width import converted
from phijax.definitions.indexing import read_at
from phijax.ops.manipulation.masking import where

__all__ = [
    "diag",
    "diag_embed",
    "diagonal",
    "fill_diagonal",
    "fill_diagonal_tensor",
    "tril",
    "triu",
]


@op
def diagonal(x: Tensor, offset: Int = 0, axis1: Int = 0, axis2: Int = 1) -> Array:
    """The elements `x[i, i + offset]` of two axes, along a new last axis.

    Example:
        >>> px.diagonal([[1, 2], [3, 4]])
        Array([1, 4], dtype=int32)
    """
    matrices = to_matrices(x, axis1=axis1, axis2=axis2)
    return read_at(matrices, _diagonal_indices(matrices.shape, offset), matrices.ndim - 2)


@op
def diag_embed(input: Tensor, offset: Int = 0, dim1: Int = -2, dim2: Int = -1) -> Array:
    """Square matrices in the axes `dim1` and `dim2`, with the last axis of `input` as a diagonal.

    Example:
        >>> px.diag_embed([1, 2])
        Array([[1, 0],
               [0, 2]], dtype=int32)
    """
    check_min_rank(1, input=input)
    axes = normal_axes((dim1, dim2), input.ndim + 1, "dim1 and dim2")
    return jnp.moveaxis(_embed(input, offset, jnp.zeros((), input.dtype)), (-2, -1), axes)


@op
def diag(x: Operand, offset: Int = 0, padding_value: Scalar = 0) -> Array:
    """The diagonal of a matrix, or a matrix of `padding_value` with a vector as its diagonal.

    Example:
        >>> px.diag([1, 2], 1, 9)
        Array([[9, 1, 9],
               [9, 9, 2],
               [9, 9, 9]], dtype=int32)
    """
    check_rank((0, 1, 2), x=x)
    return diagonal(x, offset) if x.ndim == 2 else _embed(jnp.atleast_1d(x), offset, padding_value)


def _embed(vectors: Array, offset: int, background: Array) -> Array:
    side = vectors.shape[-1] + abs(offset)
    return _with_diagonal(jnp.full((*vectors.shape[:-1], side, side), background), vectors, offset)


@op
def fill_diagonal(x: Operand, value: Scalar = 0, offset: Int = 0, wrap: Flag = False) -> Array:
    """A copy with `value` at `x[i, i + offset]`, or at `x[i, ..., i, i + offset]` of a hypercube.

    A tall matrix is filled in its top square, or with `wrap` again after each gap of one row.

    Example:
        >>> px.fill_diagonal([[1, 2], [3, 4]], 0)
        Array([[0, 2],
               [3, 0]], dtype=int32)
    """
    check_min_rank(2, x=x)
    if x.ndim > 2:
        check_shape(x.shape[:1] * x.ndim, x=x)
    first, *middle, last = jnp.indices(x.shape, sparse=True)
    row = first % (x.shape[-1] + 1) if wrap else first
    is_on = functools.reduce(
        jnp.logical_and, [first == i for i in middle], (last == row + offset) & (row < x.shape[-1])
    )
    return where(is_on, value, x)


@op
def fill_diagonal_tensor(
    x: Operand, y: Filler, offset: Int = 0, dim1: Int = 0, dim2: Int = 1
) -> Array:
    """A copy of `x` whose `diagonal(x, offset, dim1, dim2)` is `y`, cast to its dtype.

    Example:
        >>> px.fill_diagonal_tensor([[1, 2], [3, 4]], [8, 9])
        Array([[8, 2],
               [3, 9]], dtype=int32)
    """
    matrices = to_matrices(x, dim1=dim1, dim2=dim2)
    shape = (*matrices.shape[:-2], len(_diagonal_indices(matrices.shape, offset)[0]))
    vectors = broadcast_into(shape, "y", widen_half(converted("y", y, x.dtype))).astype(x.dtype)
    return jnp.moveaxis(_with_diagonal(matrices, vectors, offset), (-2, -1), (dim1, dim2))


def to_matrices(x: Array, **axes: int) -> Array:
    """Moves the two named axes to the end."""
    check_min_rank(2, x=x)
    return jnp.moveaxis(x, normal_axes(tuple(axes.values()), x.ndim, " and ".join(axes)), (-2, -1))


def _diagonal_indices(shape: Shape, offset: int) -> list[Array]:
    top, left = max(-offset, 0), max(offset, 0)
    steps = jnp.arange(max_dim(min_dim(shape[-2] - top, shape[-1] - left), 0))
    return [top + steps, left + steps]


def _with_diagonal(matrices: Array, vectors: Array, offset: int) -> Array:
    rows, columns = _diagonal_indices(matrices.shape, offset)
    if not vectors.size:
        return matrices
    return matrices.at[..., rows, columns].set(vectors, unique_indices=True)


@op
def tril(x: Tensor, diagonal: Int = 0) -> Array:
    """The matrices in the last two axes, with zeros above that diagonal.

    Example:
        >>> px.tril([[1, 2], [3, 4]])
        Array([[1, 0],
               [3, 4]], dtype=int32)
    """
    check_min_rank(2, x=x)
    return jnp.tril(x, diagonal)


@op
def triu(x: Tensor, diagonal: Int = 0) -> Array:
    """The matrices in the last two axes, with zeros below that diagonal.

    Example:
        >>> px.triu([[1, 2], [3, 4]])
        Array([[1, 2],
               [0, 4]], dtype=int32)
    """
    check_min_rank(2, x=x)
    return jnp.triu(x, diagonal)
