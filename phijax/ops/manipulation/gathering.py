"""Reading at indices."""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from phijax.core.axes import along, normal_axis
from phijax.core.dtypes import NUMERIC
from phijax.core.errors import ArgumentValueError, ErrorTemplate
from phijax.core.op import host_op, op
from phijax.core.parameters import Index, Int, Operand, Operands, Scalar, Tensor, read_int
from phijax.core.promotion import by_name
from phijax.core.shapes import check_at_least, check_min_rank, check_rank, check_shape
from phijax.core.size_arithmetic import moving
from phijax.core.value_checks import check_values, concrete, report_fault, values_for
from phijax.definitions.indexing import (
    checked_index,
    read_at,
    read_index,
    take_rows,
    without_unit_column,
)
from phijax.definitions.windows import along_axis
from phijax.grad.gathering import gather_grad

__all__ = [
    "gather",
    "gather_nd",
    "index_sample",
    "index_select",
    "multiplex",
    "repeat_interleave",
    "repeat_interleave_with_tensor_index",
    "shard_index",
    "take_along_axis",
]


@op(takes=NUMERIC, keeps_half=True, grad=gather_grad, on_sizes=moving("x"))
def gather(x: Operand, index: Index, axis: Int = 0) -> Array:
    """The slices of `x` at `index` along `axis`.

    The shape of `index` takes the place of that axis, except that `[n, 1]` counts as `[n]`.

    Example:
        >>> px.gather([[1, 2], [3, 4], [5, 6]], [2, 0])
        Array([[5, 6],
               [1, 2]], dtype=int32)
    """
    check_min_rank(1, x=x)
    axis = normal_axis(axis, x.ndim)
    positions = checked_index("index", without_unit_column(index), x.shape[axis])
    return read_at(x, [positions], axis) if axis else take_rows(x, positions)


@op(takes=NUMERIC, on_sizes=moving("x"))
def index_select(x: Operand, index: Index, axis: Int = 0) -> Array:
    """The slices of `x` along `axis` at a vector of indices.

    Example:
        >>> px.index_select([[1, 2, 3], [4, 5, 6]], [2, 0], 1)
        Array([[3, 1],
               [6, 4]], dtype=int32)
    """
    check_min_rank(1, x=x)
    axis = normal_axis(axis, x.ndim)
    return read_at(x, [checked_index("index", index_vector(index), x.shape[axis])], axis)


def index_vector(index: Array) -> Array:
    vector = jnp.atleast_1d(without_unit_column(index))
    check_rank(1, index=vector)
    return vector


@op(takes=NUMERIC, on_sizes=moving("x"))
def gather_nd(x: Operand, index: Index) -> Array:
    """`out[i, ...] = x[tuple(index[i])]`: the last axis of `index` addresses the first axes of `x`.

    Example:
        >>> px.gather_nd([[1, 2], [3, 4]], [[0, 1], [1, 0]])
        Array([2, 3], dtype=int32)
    """
    columns = index_columns(x, index)
    return read_at(x, columns) if columns else jnp.broadcast_to(x, index.shape[:-1] + x.shape)


def index_columns(x: Array, index: Array) -> Sequence[Array]:
    if index.ndim == 0 or index.shape[-1] > x.ndim:
        expected = f"a last axis of at most {x.ndim}, the rank of x"
        raise ArgumentValueError("index", expected, f"shape {list(index.shape)}")
    index = checked_index("index", index, x.shape[: index.shape[-1]])
    return [index[..., column] for column in range(index.shape[-1])]


@op(takes=NUMERIC)
def take_along_axis(arr: Operand, indices: Index, axis: Int) -> Array:
    """`out[i, j] = arr[i, indices[i, j]]` for axis 1, and likewise for others.

    The result has the shape of `indices`. An axis of size 1 of `arr` broadcasts to it.

    Example:
        >>> px.take_along_axis([[1, 2], [3, 4]], [[1], [0]], 1)
        Array([[2],
               [3]], dtype=int32)
    """
    return _take_along("indices", arr, indices, normal_axis(axis, arr.ndim))


@op(takes=NUMERIC)
def index_sample(x: Operand, index: Index) -> Array:
    """`out[i, j] = x[i, index[i, j]]` for two matrices.

    Example:
        >>> px.index_sample([[1, 2], [3, 4]], [[1, 1], [0, 1]])
        Array([[2, 2],
               [3, 4]], dtype=int32)
    """
    check_rank(2, x=x, index=index)
    check_shape((x.shape[0], index.shape[1]), index=index)
    return _take_along("index", x, index, 1, from_end=False)


def _take_along(name: str, x: Array, index: Array, axis: int, from_end: bool = True) -> Array:
    check_rank(x.ndim, **{name: index})
    shape, x, index = index.shape, jnp.atleast_1d(x), jnp.atleast_1d(index)
    sizes = [index.shape[a] if a != axis and size == 1 else size for a, size in enumerate(x.shape)]
    x = jnp.broadcast_to(x, sizes)
    return read_at(x, index_grid(name, x, index, axis, from_end)).reshape(shape)


def index_grid(name: str, x: Array, index: Array, axis: int, from_end: bool = True) -> list[Array]:
    """An index for each axis: `index` for `axis`, and an element's own position for the others."""
    if any(
        a != axis and n > size for a, (n, size) in enumerate(zip(index.shape, x.shape, strict=True))
    ):
        expected = f"a shape within {list(x.shape)} but for axis {axis}"
        raise ArgumentValueError(name, expected, list(index.shape))
    grid = [along_axis(jnp.arange(n), a, index.ndim) for a, n in enumerate(index.shape)]
    grid[axis] = checked_index(name, index, x.shape[axis], from_end=from_end)
    return grid


@op(takes=NUMERIC)
def multiplex(inputs: Operands, index: Index) -> Array:
    """`out[i] = inputs[index[i]][i]`: each row comes from the array that `index` names for it.

    Example:
        >>> px.multiplex([[[1, 2], [3, 4]], [[5, 6], [7, 8]]], [[1], [0]])
        Array([[5, 6],
               [3, 4]], dtype=int32)
    """
    named = by_name({"inputs": inputs})
    check_min_rank(1, **named)
    check_shape(inputs[0].shape, **named)
    which = checked_index("index", index_vector(index), len(inputs), from_end=False)
    if which.size > (rows := inputs[0].shape[0]):
        raise ArgumentValueError("index", f"at most {rows} rows", which.size)
    return read_at(jnp.stack(inputs), [which, jnp.arange(which.size)])


@op(takes=NUMERIC)
def repeat_interleave(
    x: Operand, repeats: Int, axis: Int | None = None, output_size: Int = -1
) -> Array:
    """Repeats each slice along `axis`, or each element, `repeats` times in a row.

    An `output_size` other than -1 must be the length that results.

    Example:
        >>> px.repeat_interleave([1, 2], 2)
        Array([1, 1, 2, 2], dtype=int32)
    """
    check_at_least(0, repeats=repeats)
    x, axis = along(x, axis)
    _check_output_size(x.shape[axis] * repeats, output_size)
    return jnp.repeat(x, repeats, axis)


@host_op(data_dependent="output_size")
def repeat_interleave_with_tensor_index(
    x: Tensor,
    repeats: Index,
    axis: Int | None = None,
    output_size: Int = -1,
    *,
    size: int | None = None,
) -> Array:
    """Repeats slice `i` along `axis`, or element `i`, `repeats[i]` times in a row.

    Where `repeats` is traced, `output_size` or `size` gives the length of the result. Spare slots
    hold zeros, and too short a length keeps the first.

    Example:
        >>> px.repeat_interleave_with_tensor_index([1, 2, 3], [2, 0, 1])
        Array([1, 1, 3], dtype=int32)
    """
    repeats, output_size = read_index("repeats", repeats), read_int("output_size", output_size)
    if size is None and (output_size < 0 or concrete(repeats) is not None):
        size = max(int(values_for("size", "repeats", repeats).sum()), 0)
        _check_output_size(size, output_size)
    elif size is None:
        error = ErrorTemplate(ArgumentValueError, "repeats", f"a sum of output_size, {output_size}")
        report_fault(repeats.sum() != output_size, repeats.sum(), error)
    return _repeat(x, repeats, axis, output_size if size is None else size)


@op(takes=NUMERIC)
def _repeat(x: Operand, repeats: Index, axis: Int | None, size: Int) -> Array:
    error = ErrorTemplate(ArgumentValueError, "repeats", "0 or more")
    check_values(lambda counts: (counts < 0, counts), error)
    check_at_least(0, size=size)
    x, axis = along(x, axis)
    counts = index_vector(repeats)
    check_shape((x.shape[axis],), repeats=counts)
    ends = jnp.cumsum(jnp.maximum(counts, 0), dtype=int)
    return read_at(x, [jnp.cumsum(jnp.zeros(size, int).at[ends].add(1, mode="drop"))], axis, fill=0)


def _check_output_size(length: int, output_size: int) -> None:
    if output_size not in (-1, length):
        raise ArgumentValueError("output_size", f"{length} or -1", output_size)


@op
def shard_index(
    input: Operand, index_num: Int, nshards: Int, shard_id: Int, ignore_value: Scalar = -1
) -> Array:
    """Each index within shard `shard_id` of `range(index_num)`, and `ignore_value` for the others.

    A shard has `ceil(index_num / nshards)` indices.

    Example:
        >>> px.shard_index([[1], [6]], 8, 2, 1)
        Array([[-1],
               [ 2]], dtype=int32)
    """
    check_at_least(1, index_num=index_num, nshards=nshards)
    if not 0 <= shard_id < nshards:
        raise ArgumentValueError("shard_id", f"a number in [0, {nshards})", shard_id)
    index = checked_index("input", input, index_num, from_end=False)
    length = -(-index_num // nshards)
    is_here = (index // length == shard_id) & (index < index_num)
    return jnp.where(is_here, (index % length).astype(input.dtype), ignore_value)
