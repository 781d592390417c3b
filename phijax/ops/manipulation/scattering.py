"""Writing at indices, into a copy. Of several values set at one index, the last stays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.axes import normal_axis
from phijax.core.binding import read_array
from phijax.core.conversion import refuse_results, to_array
from phijax.core.dtypes import INEXACT, NUMERIC, REAL_NUMBER, check_dtype, summed, widen_half
from phijax.core.errors import ArgumentValueError, ErrorTemplate, TracedValueError
from phijax.core.op import host_op, op
from phijax.core.parameters import Filler, Flag, Index, Indices, Int, Operand, Tensor, Traced
from phijax.core.promotion import by_name
from phijax.core.shapes import (
    Shape,
    broadcast_into,
    broadcast_shape,
    check_min_rank,
    check_rank,
    check_shape,
    fitted,
)
from phijax.core.value_checks import check_values, concrete
from phijax.core.width import ARITHMETIC, PRODUCTS, Overflow, converted, full_width
from phijax.definitions.indexing import (
    checked_index,
    read_at,
    selection_shape,
    write_at,
    write_broadcast,
)
from phijax.definitions.messages import identity
from phijax.ops.manipulation.gathering import index_columns, index_grid, index_vector

__all__ = ["index_add", "index_put", "put_along_axis", "scatter", "scatter_nd_add"]

Reduce = Literal["assign", "add", "mul", "multiply", "mean", "amax", "amin"]


@op(takes=NUMERIC, overflow=Overflow(when=lambda a: not a["overwrite"]))
def scatter(x: Operand, index: Index, updates: Operand, overwrite: Flag = True) -> Array:
    """Replaces row `index[i]` of `x` by `updates[i]`.

    Where an index repeats, the last update stays, or without `overwrite` their sum.

    Example:
        >>> px.scatter([10, 20, 30], [1, 1], [1, 2], overwrite=False)
        Array([10,  3, 30], dtype=int32)
    """
    check_min_rank(1, x=x)
    rows = checked_index("index", index_vector(index), x.shape[0])
    if index.ndim == 0 and updates.ndim < x.ndim:
        updates = updates[None]
    updates = updates[: rows.size] if updates.ndim else updates
    check_shape(selection_shape(x, [rows]), updates=updates)
    if overwrite:
        return write_at(x, [rows], updates, "set")
    return write_at(_cleared(x, [rows], 0), [rows], updates, "add")


@op(takes=NUMERIC, overflow=ARITHMETIC)
def scatter_nd_add(x: Operand, index: Index, updates: Operand) -> Array:
    """Adds `updates[i]` to `x[tuple(index[i])]`: the transpose of `gather_nd`.

    Example:
        >>> px.scatter_nd_add([[0, 0], [0, 0]], [[0, 1], [0, 1]], [5, 6])
        Array([[ 0, 11],
               [ 0,  0]], dtype=int32)
    """
    columns = index_columns(x, index)
    check_shape(index.shape[:-1] + x.shape[len(columns) :], updates=updates)
    if not columns:
        return x + updates.sum(range(index.ndim - 1), x.dtype)
    return write_at(x, columns, updates, "add")


@op(takes=NUMERIC, overflow=ARITHMETIC)
def index_add(x: Operand, index: Index, add_value: Operand, axis: Int = 0) -> Array:
    """Adds slice `i` of `add_value` to slice `index[i]` of `x`, along `axis`.

    Example:
        >>> px.index_add([0, 0, 0], [2, 0, 2], [1, 2, 3])
        Array([2, 0, 4], dtype=int32)
    """
    check_min_rank(1, x=x)
    axis = normal_axis(axis, x.ndim)
    positions = checked_index("index", index_vector(index), x.shape[axis])
    check_shape(selection_shape(x, [positions], axis), add_value=add_value)
    return write_at(x, [positions], add_value, "add", axis)


@host_op
def index_put(x: Operand, indices: Indices, value: Filler, accumulate: Flag = False) -> Array:
    """`x[indices] = value`, or `+=` with `accumulate`, by the rules of NumPy's index arrays.

    `value` is cast to the dtype of `x`. A traced boolean mask must be the only index.

    Example:
        >>> px.index_put([[1, 2], [3, 4]], [[0, 1], [1, 0]], 0)
        Array([[1, 0],
               [0, 4]], dtype=int32)
    """
    if isinstance(indices, list | tuple):
        refuse_results("indices", indices)
        x = to_array("x", x)
        indices = [
            read_array(f"indices[{i}]", Traced(width="index"), index)
            for i, index in enumerate(indices)
        ]
        if len(indices) == 1 and indices[0].dtype == bool and concrete(indices[0]) is None:
            return _put_under_mask(x, indices[0], value, accumulate)
        indices = _with_masks_as_positions(x.shape, indices)
    return _put_at(x, indices, value, accumulate)


def _with_masks_as_positions(shape: Shape, indices: Sequence[Any]) -> list[Any]:
    positions: list[Any] = []
    for i, index in enumerate(indices):
        if index.dtype != bool:
            positions.append(index)
            continue
        name, mask = f"indices[{i}]", concrete(index)
        if mask is None:
            raise TracedValueError(name, "a concrete mask beside other indices", "a traced one")
        check_min_rank(1, **{name: index})
        check_shape(shape[len(positions) :][: mask.ndim], **{name: index})
        positions += np.nonzero(mask)
    return positions


@op(overflow=Overflow(when=lambda a: a["accumulate"]))
def _put_at(x: Operand, indices: Indices, value: Filler, accumulate: Flag) -> Array:
    if len(indices) > x.ndim:
        raise ArgumentValueError("indices", f"at most {x.ndim}, the rank of x", len(indices))
    named = by_name({"indices": indices})
    broadcast_shape(**named)
    positions = [
        checked_index(*item, size) for item, size in zip(named.items(), x.shape, strict=False)
    ]
    value = widen_half(converted("value", value, x.dtype))
    value = fitted(selection_shape(x, positions), "value", value)
    out = write_broadcast(widen_half(x), positions, value, "add" if accumulate else "set")
    return out.astype(x.dtype)


@op(overflow=Overflow(when=lambda a: a["accumulate"]))
def _put_under_mask(x: Operand, mask: Tensor, value: Filler, accumulate: Flag) -> Array:
    """The n-th place where `mask` holds gets row n of `value`. Places beyond its rows stay."""
    check_shape(x.shape[: mask.ndim], **{"indices[0]": mask})
    rest, value = x.shape[mask.ndim :], widen_half(converted("value", value, x.dtype))
    count = value.shape[-len(rest) - 1] if value.ndim > len(rest) else 1
    if count != 1:
        error = ErrorTemplate(ArgumentValueError, "indices[0]", f"{count} true, as value has rows")
        check_values(lambda mask: (mask.sum() != count, mask.sum()), error, "mask")
    rows = broadcast_into((count, *rest), "value", value)
    turn = jnp.cumsum(mask).reshape(mask.shape) - 1 if count != 1 else jnp.zeros(mask.shape, int)
    values = read_at(rows, [turn])
    is_written = (mask & (turn < count)).reshape(mask.shape + (1,) * len(rest))
    return jnp.where(is_written, x + values if accumulate else values, x).astype(x.dtype)


@op(
    takes=NUMERIC,
    overflow=PRODUCTS._replace(when=lambda a: a["reduce"] in ("add", "mul", "multiply")),
)
def put_along_axis(
    arr: Operand,
    indices: Index,
    values: Operand,
    axis: Int,
    reduce: Reduce = "assign",
    include_self: Flag = True,
) -> Array:
    """Combines `values[i, j]` into `arr[i, indices[i, j]]` for axis 1, and likewise for others.

    `values` may be larger than `indices`, or broadcast to it. Without `include_self`, an element
    that gets a value takes no part in the reduction. The mean of integers is rounded down.

    Example:
        >>> px.put_along_axis([1, 2, 3], [1, 1], [10, 20], 0, "add")
        Array([ 1, 32,  3], dtype=int32)
    """
    check_rank(arr.ndim, indices=indices)
    x, index, axis = jnp.atleast_1d(arr), jnp.atleast_1d(indices), normal_axis(axis, arr.ndim)
    grid = index_grid("indices", x, index, axis)
    if values.ndim == index.ndim:
        values = values[tuple(map(slice, index.shape))]
    values = broadcast_into(index.shape, "values", values)
    return _reduce_at(x, grid, values, reduce, include_self).reshape(arr.shape)


def _reduce_at(
    x: Array, grid: list[Array], values: Array, reduce: Reduce, include_self: bool
) -> Array:
    if reduce == "assign":
        return write_at(x, grid, values, "set")
    if reduce in ("amax", "amin"):
        check_dtype(REAL_NUMBER, arr=x)
        combine: Literal["max", "min"] = "max" if reduce == "amax" else "min"
        start = x if include_self else _cleared(x, grid, identity(combine, x.dtype))
        return write_at(start, grid, values, combine)
    if reduce in ("mul", "multiply"):
        return _multiply_at(x if include_self else _cleared(x, grid, 1), grid, values)
    start = x if include_self else _cleared(x, grid, 0)
    if reduce == "add":
        return write_at(start, grid, values, "add")
    count = write_at(jnp.full(x.shape, int(include_self)), grid, jnp.asarray(1), "add")
    count = jnp.maximum(count, 1)
    if x.dtype in INEXACT:
        return write_at(start, grid, values, "add") / count.astype(x.dtype)
    with full_width():
        wide = summed(x.dtype)
        total = write_at(start.astype(wide), grid, values.astype(wide), "add")
        return (total // count.astype(wide if wide.itemsize == 8 else int)).astype(x.dtype)


def _cleared(x: Array, indices: Sequence[Array], neutral: float) -> Array:
    is_hit = write_at(jnp.zeros(x.shape[: len(indices)], bool), indices, jnp.asarray(True), "max")
    is_hit = jnp.expand_dims(is_hit, range(len(indices), x.ndim))
    return jnp.where(is_hit, jnp.asarray(neutral, x.dtype), x)


def _multiply_at(x: Array, grid: list[Array], values: Array) -> Array:
    """By a scan over runs of equal indices: JAX cannot differentiate a scattered product."""
    if x.dtype not in INEXACT or 0 in (x.size, values.size):
        return write_at(x, grid, values, "multiply")
    columns = [column.ravel() for column in jnp.broadcast_arrays(*grid)]
    *columns, factors = lax.sort([*columns, values.ravel()], num_keys=len(columns))
    is_start = functools.reduce(jnp.logical_or, (c != jnp.roll(c, 1) for c in columns))

    def extend(run: tuple[Array, Array], more: tuple[Array, Array]) -> tuple[Array, Array]:
        return run[0] | more[0], jnp.where(more[0], 1, run[1]) * more[1]

    _, products = lax.associative_scan(extend, (is_start, factors))
    return x * write_at(jnp.ones_like(x), columns, products, "set")
