"""The dense elementwise ops, on stored values. What is not stored stays 0, also for `acos`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from phijax import ops
from phijax.core.conversion import NUMBER_TYPES, to_array
from phijax.core.errors import ArgumentValueError
from phijax.core.op import host_op
from phijax.core.shapes import broadcasts_to, check_shape
from phijax.ops.selected_rows.rows import sum_into_slots
from phijax.sparse.conversion import read_entries
from phijax.sparse.coordinates import group, known, namespace, picked
from phijax.sparse.entries import (
    S,
    as_coo,
    coordinates_of,
    distinct,
    index_arrays,
    make_coo,
    map_values,
    sparse_sizes,
    stored_like,
)
from phijax.sparse.tensors import SparseTensor, check_sparse

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "divide",
    "divide_scalar",
    "expm1",
    "full_like",
    "isnan",
    "leaky_relu",
    "log1p",
    "multiply",
    "pow",
    "relu",
    "relu6",
    "scale",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
]


def _on_values(x: S, dense_op: Callable[..., Array], *args: Any) -> S:
    check_sparse(x=x)
    return map_values(distinct(x), lambda values: dense_op(values, *args))


def _unary(dense_op: Callable[..., Array]) -> Callable[[S], S]:
    def function(x: S) -> S:
        return _on_values(x, dense_op)

    function.__name__ = function.__qualname__ = name = dense_op.__name__
    function.__doc__ = f"`phijax.{name}` of each stored value. The result has the shape of `x`."
    return host_op(function)


abs, acos, acosh = _unary(ops.abs), _unary(ops.acos), _unary(ops.acosh)
asin, asinh, atan = _unary(ops.asin), _unary(ops.asinh), _unary(ops.atan)
atanh, expm1, isnan = _unary(ops.atanh), _unary(ops.expm1), _unary(ops.isnan)
log1p, relu, relu6 = _unary(ops.log1p), _unary(ops.relu), _unary(ops.relu6)
sin, sinh, sqrt = _unary(ops.sin), _unary(ops.sinh), _unary(ops.sqrt)
square, tan, tanh = _unary(ops.square), _unary(ops.tan), _unary(ops.tanh)


@host_op
def leaky_relu(x: S, alpha: Any = 0.01) -> S:
    """Each stored value from 0 up, and `alpha` times it below."""
    return _on_values(x, ops.leaky_relu, alpha)


@host_op
def pow(x: S, factor: Any) -> S:
    """Each stored value to the power of the number `factor`."""
    return _on_values(x, ops.pow, factor)


@host_op
def scale(x: S, scale: Any = 1, bias: Any = 0, bias_after_scale: bool = True) -> S:
    """`scale * value + bias`, or `scale * (value + bias)`, for each stored value."""
    return _on_values(x, ops.scale, scale, bias, bias_after_scale)


@host_op
def divide_scalar(x: S, scalar: Any) -> S:
    """Each stored value divided by one number."""
    if np.size(scalar) != 1:
        raise ArgumentValueError("scalar", "one number", f"shape {list(np.shape(scalar))}")
    return _on_values(x, ops.divide, ops.reshape(scalar, []) if np.ndim(scalar) else scalar)


@host_op
def full_like(x: S, value: Any, dtype: Any = None) -> S:
    """The entries of `x`, each with the number `value`, and by default the dtype of `x`."""
    return _on_values(x, ops.full_like, value, dtype)


@host_op(data_dependent=True)
def add(x: S, y: Any, *, size: int | None = None) -> S:
    """`x + y`, at the entries that either has.

    Args:
        x: A sparse tensor, whose storage the result has.
        y: A sparse tensor of the same shape. Or a number, or an array that broadcasts to that
            shape, such as a bias: it then counts only at the entries of `x`.
        size: The number of entries of the result. Traced indices need it, unless they are the
            same arrays in both; `x.nnz + y.nnz` is enough.

    Example:
        >>> x, y = px.sparse.to_sparse_coo([1, 0, 0]), px.sparse.to_sparse_coo([2, 0, 5])
        >>> px.sparse.add(x, y).values
        Array([3, 5], dtype=int32)
    """
    return _binary(ops.add, x, y, size)


@host_op(data_dependent=True)
def subtract(x: S, y: Any, *, size: int | None = None) -> S:
    """`x - y`, with the arguments and entries of `add`."""
    return _binary(ops.subtract, x, y, size)


@host_op(data_dependent=True)
def multiply(x: S, y: Any, *, size: int | None = None) -> S:
    """`x * y`, with the arguments and entries of `add`."""
    return _binary(ops.multiply, x, y, size)


@host_op(data_dependent=True)
def divide(x: S, y: Any, *, size: int | None = None) -> S:
    """`x / y`, with the arguments and entries of `add`. Where neither has an entry, it is 0."""
    return _binary(ops.divide, x, y, size)


def _binary(dense_op: Callable[..., Array], x: S, y: Any, size: int | None) -> S:
    check_sparse(x=x)
    if not isinstance(y, SparseTensor):
        return _with_dense(dense_op, x, y)
    check_shape(x.shape, y=y)  # type: ignore[arg-type]
    if size is None and _have_same_entries(x, y):
        x, y = distinct(x), distinct(y)
        return map_values(x, dense_op, y.values)
    first, second = as_coo(x, y.sparse_dim), as_coo(y, x.sparse_dim)
    parts, sizes = (coordinates_of(first), coordinates_of(second)), sparse_sizes(first)
    joined = namespace(*parts).concatenate(parts, 1)
    firsts, slots = group(joined, sizes, size)
    left = sum_into_slots(slots[: first.nnz], first.values, len(firsts))
    right = sum_into_slots(slots[first.nnz :], second.values, len(firsts))
    union = make_coo(picked(joined, firsts, sizes), left, x.shape, x, is_coalesced=True)
    result: S = stored_like(x, map_values(union, dense_op, right))
    return result


def _have_same_entries(x: SparseTensor, y: SparseTensor) -> bool:
    def are_equal(a: Any, b: Any) -> bool:
        return a is b or (namespace(known(a), known(b)) is np and np.array_equal(a, b))

    return type(x) is type(y) and all(map(are_equal, index_arrays(x), index_arrays(y)))


def _with_dense(dense_op: Callable[..., Array], x: S, y: Any) -> S:
    if type(y) in NUMBER_TYPES:
        return _on_values(x, dense_op, y)
    if not broadcasts_to((y := to_array("y", y)).shape, x.shape):
        raise ArgumentValueError("y", f"a shape that broadcasts to {list(x.shape)}", list(y.shape))
    if y.ndim < x.values.ndim:
        return _on_values(x, dense_op, y)
    x = distinct(x)
    return map_values(x, dense_op, read_entries(y, coordinates_of(x), x.shape))
