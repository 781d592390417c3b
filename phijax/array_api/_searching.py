"""Searching, sorting and sets."""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from phijax import ops
from phijax.array_api._from_jax import from_jax
from phijax.core.dtypes import NUMERIC
from phijax.core.errors import ArgumentValueError, with_error_context
from phijax.core.op import op
from phijax.core.parameters import Flag, Operand, choice, read_abstract

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "count_nonzero",
    "isin",
    "nonzero",
    "searchsorted",
    "sort",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]

count_nonzero = from_jax(jnp.count_nonzero)


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


@with_error_context
def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The index of the first largest element."""
    return ops.argmax(x, axis, keepdims)


@with_error_context
def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The index of the first smallest element."""
    return ops.argmin(x, axis, keepdims)


@with_error_context
def nonzero(x: Array, /, *, size: int | None = None) -> tuple[Array, ...]:
    """For each axis, the indices of the elements other than 0. A traced `x` needs their `size`."""
    if read_abstract("x", x).ndim == 0:
        raise ArgumentValueError("x", "rank 1 or more", "shape []")
    return tuple(ops.unbind(ops.nonzero(x, size=size), 1))


@with_error_context
def searchsorted(
    x1: Array, x2: Any, /, *, side: Literal["left", "right"] = "left", sorter: Array | None = None
) -> Array:
    """Where each of `x2` belongs in the vector `x1`, which is sorted, or which `sorter` sorts."""
    is_right = choice(("left", "right")).read("side", side) == "right"
    return ops.searchsorted(
        x1 if sorter is None else ops.index_select(x1, sorter), x2, False, is_right
    )


@with_error_context
def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort `x`. It is always stable."""
    return ops.argsort(x, axis, descending, stable).indices


@with_error_context
def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The sorted elements, with NaN as the largest number."""
    return ops.argsort(x, axis, descending, stable).out


@with_error_context
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` is in `x2`. A Python number takes the dtype of the array."""
    return _isin(x1, x2, invert)


@op(takes=NUMERIC)
def _isin(x1: Operand, x2: Operand, invert: Flag) -> Array:
    return jnp.isin(x1, x2, invert=invert)


@with_error_context
def unique_all(x: Array, /, *, size: int | None = None) -> UniqueAllResult:
    """The sorted distinct elements, where each first occurs, the inverse, and their counts.

    A traced `x` needs their `size`, as for `phijax.unique`.
    """
    values, indices, inverse, counts = ops.unique(x, True, True, True, size=size)
    inverse = ops.reshape(inverse, read_abstract("x", x).shape)
    return UniqueAllResult._make((values, indices, inverse, counts))


@with_error_context
def unique_counts(x: Array, /, *, size: int | None = None) -> UniqueCountsResult:
    """The `values` and `counts` of `unique_all`."""
    found = ops.unique(x, return_counts=True, size=size)
    return UniqueCountsResult._make((found.out, found.counts))


@with_error_context
def unique_inverse(x: Array, /, *, size: int | None = None) -> UniqueInverseResult:
    """The `values` and `inverse_indices` of `unique_all`."""
    found = unique_all(x, size=size)
    return UniqueInverseResult(found.values, found.inverse_indices)


@with_error_context
def unique_values(x: Array, /, *, size: int | None = None) -> Array:
    """The `values` of `unique_all`."""
    return ops.unique(x, size=size).out
