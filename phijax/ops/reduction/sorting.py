"""Sorting and order statistics. Equal elements keep their order, and NaN is the largest number."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from phijax.core.axes import along, check_not_empty, merge_to_last, reduced_axes, reduced_shape
from phijax.core.compat import stop_gradient
from phijax.core.dtypes import FLOATING, REAL, REAL_NUMBER
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Flag, Int, Ints, Operand
from phijax.core.shapes import Shape, check_min_rank
from phijax.core.symbols import check_concrete
from phijax.definitions.numerics import divide_or_zero, straight_through
from phijax.definitions.sort import sort_order, top_indices

__all__ = ["argsort", "kthvalue", "median", "mode", "nanmedian", "searchsorted", "topk"]


class Sorted(NamedTuple):
    out: Array
    indices: Array


class Median(NamedTuple):
    out: Array
    medians: Array


@op(takes=REAL)
def argsort(x: Operand, axis: Int = -1, descending: Flag = False, stable: Flag = False) -> Sorted:
    """The sorted elements and their indices. It is always stable, and NaN is the largest number.

    Example:
        >>> px.argsort([3, 1, 3, 2])
        Sorted(out=Array([1, 2, 3, 3], dtype=int32), indices=Array([1, 3, 0, 2], dtype=int32))
    """
    lines, axis = along(x, axis)
    return _elements_at(lines, sort_order(stop_gradient(lines), axis, descending), axis, x.shape)


@op(takes=REAL)
def topk(
    x: Operand, k: Int = 1, axis: Int = -1, largest: Flag = True, sorted: Flag = True
) -> Sorted:
    """The `k` largest or smallest elements and their indices: the head of `argsort`.

    They are always sorted.

    Example:
        >>> px.topk([3, 1, 4, 3], 2)
        Sorted(out=Array([4, 3], dtype=int32), indices=Array([2, 0], dtype=int32))
    """
    lines, axis = along(x, axis)
    _check_count(k, 0, lines.shape[axis])
    keys = jnp.moveaxis(stop_gradient(lines), axis, -1)
    indices = jnp.moveaxis(top_indices(keys, k, largest), -1, axis)
    return _elements_at(lines, indices, axis, indices.shape if x.ndim or k == 0 else ())


@op(takes=REAL)
def kthvalue(x: Operand, k: Int = 1, axis: Int = -1, keepdim: Flag = False) -> Sorted:
    """The `k`-th smallest element, counting from 1, and its index.

    Example:
        >>> px.kthvalue([30, 10, 20], 2)
        Sorted(out=Array(20, dtype=int32), indices=Array(2, dtype=int32))
    """
    lines, axis = along(x, axis)
    _check_count(k, 1, lines.shape[axis])
    indices = lax.index_in_dim(topk(lines, k, axis, largest=False).indices, k - 1, axis)
    return _elements_at(lines, indices, axis, reduced_shape(x.shape, (axis,), keepdim))


@op(takes=REAL)
def mode(x: Operand, axis: Int = -1, keepdim: Flag = False) -> Sorted:
    """The most frequent element, the smallest of them at a tie, and the last index that has it.

    Example:
        >>> px.mode([2, 1, 1, 2, 3])
        Sorted(out=Array(1, dtype=int32), indices=Array(2, dtype=int32))
    """
    lines, axis = along(x, axis)
    check_not_empty(lines, (axis,))
    ordered, order = argsort(lines, axis)
    positions = lax.broadcasted_iota(order.dtype, lines.shape, axis)
    run_starts = lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1, axis), positions, 0), axis)
    run_end = jnp.argmax(positions - run_starts, axis, keepdims=True)
    indices = jnp.take_along_axis(order, run_end, axis)
    return _elements_at(lines, indices, axis, reduced_shape(x.shape, (axis,), keepdim))


def _elements_at(x: Array, indices: Array, axis: int, shape: Shape) -> Sorted:
    out = jnp.take_along_axis(x, indices, axis, mode="promise_in_bounds")
    return Sorted(out.reshape(shape), indices.reshape(shape))


def _check_count(k: int, lowest: int, size: int) -> None:
    if not lowest <= k <= size:
        raise ArgumentValueError("k", f"a count in [{lowest}, {size}]", k)


@op(takes=REAL_NUMBER)
def median(
    x: Operand, axis: Ints | None = None, keepdim: Flag = False, mode: Literal["avg", "min"] = "avg"
) -> Median:
    """The middle element over `axis`, or NaN if there is one, and where it is.

    Of two middle elements, `"min"` takes the lower and `"avg"` their mean, which for integers
    rounds toward 0. `medians` indexes the flattened axes; for `"avg"` it has a last axis with both
    positions. Equal elements share the gradient, but for `"min"` with an `axis`.

    Example:
        >>> px.median([4.0, 1.0, 3.0, 2.0])
        Median(out=Array(2.5, dtype=float32), medians=Array([3, 2], dtype=int32))
    """
    return _median(x, axis, keepdim, mode, skips_nan=False)


@op(takes=REAL_NUMBER)
def nanmedian(
    x: Operand, axis: Ints | None = None, keepdim: Flag = False, mode: Literal["avg", "min"] = "avg"
) -> Median:
    """The `median` of the elements that are not NaN. Where there are none, it is NaN at index -1.

    Example:
        >>> px.nanmedian([4.0, jnp.nan, 3.0], mode="min")
        Median(out=Array(3., dtype=float32), medians=Array(2, dtype=int32))
    """
    return _median(x, axis, keepdim, mode, skips_nan=True)


def _median(x: Array, axis: Ints | None, keepdim: bool, mode: str, skips_nan: bool) -> Median:
    axes = reduced_axes(x, axis)
    check_not_empty(x, axes)
    shape, lines = reduced_shape(x.shape, axes, keepdim), merge_to_last(x, axes)
    count = (~jnp.isnan(lines)).sum(-1, keepdims=True)
    ranks = jnp.concatenate([(count - 1) // 2, count // 2], -1)
    is_nan = count == 0 if skips_nan else count < lines.shape[-1]
    # The first NaN comes right after the numbers.
    order = argsort(lines).indices
    indices = jnp.take_along_axis(order, jnp.where(is_nan, count, ranks), -1)
    middle = jnp.take_along_axis(lines, indices, -1)
    if x.dtype in FLOATING and (mode == "avg" or axis is None or len(axis) == 0):
        middle = _shared_among_equals(middle, lines)
    if skips_nan:
        indices = jnp.where(is_nan, -1, indices)
    if mode == "min":
        return Median(middle[..., 0].reshape(shape), indices[..., 0].reshape(shape))
    return Median(
        _midpoint(middle[..., 0], middle[..., 1]).reshape(shape), indices.reshape(*shape, 2)
    )


def _shared_among_equals(middle: Array, lines: Array) -> Array:
    is_equal = lines[..., None, :] == middle[..., None]
    total = jnp.where(is_equal, lines[..., None, :], 0).sum(-1)
    return straight_through(middle, divide_or_zero(total, is_equal.sum(-1, lines.dtype)))


def _midpoint(low: Array, high: Array) -> Array:
    """`(low + high) / 2`, which does not overflow."""
    if low.dtype in FLOATING:
        return jnp.where(jnp.isinf(low + high), low / 2 + high / 2, (low + high) / 2)
    floor = (low & high) + ((low ^ high) >> 1)
    return floor + ((floor < 0) & ((low ^ high) & 1 == 1))


@op(takes=REAL)
def searchsorted(
    sorted_sequence: Operand, values: Operand, out_int32: Flag = False, right: Flag = False
) -> Array:
    """How many of the sorted elements are below each value, or not above it if `right`.

    A sequence of rank 2 or more is a batch, with a row of `values` for each of its rows.

    Example:
        >>> px.searchsorted([1, 3, 3, 5], [3, 6])
        Array([1, 4], dtype=int32)
    """
    check_min_rank(1, sorted_sequence=sorted_sequence)
    batch = sorted_sequence.shape[:-1]
    if batch and values.shape[:-1] != batch:
        raise ArgumentValueError(
            "values", f"rows in a batch of {list(batch)}", f"shape {list(values.shape)}"
        )
    check_concrete("sorted_sequence", sorted_sequence, (-1,))
    search: Callable[..., Array] = functools.partial(
        jnp.searchsorted, side="right" if right else "left"
    )
    for _ in batch:
        search = jax.vmap(search)
    return search(sorted_sequence, values).astype("int32" if out_int32 else int)
