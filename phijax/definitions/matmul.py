"""Matrix products, in the three forms that are each other's gradients."""

from typing import Any

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from phijax.core.dtypes import widened
from phijax.core.splits import Split, along
from phijax.core.tuned_call import is_abstract
from phijax.core.tuning import tuned
from phijax.core.variants import require
from phijax.definitions.numerics import matmul_precision, product


def _dense_result(x: Array, w: Array, transpose_w: bool) -> ShapeDtypeStruct:
    return ShapeDtypeStruct((*x.shape[:-1], w.shape[0 if transpose_w else 1]), x.dtype)


def _dense_transpose(y: Array, x: Any, w: Any, transpose_w: bool) -> Array:
    if isinstance(x, ShapeDtypeStruct):
        return dense(y, w, not transpose_w)
    return outer_sum(y, x) if transpose_w else outer_sum(x, y)


@tuned(
    result=_dense_result,
    batched=("x",),
    splits=lambda x, *_: along(range(x.ndim - 1), "x"),
    transpose=_dense_transpose,
)
def dense(x: Array, w: Array, transpose_w: bool) -> Array:
    """`[..., k]` times one matrix."""
    return product(x, w.T if transpose_w else w)


def _outer_sum_transpose(w: Array, x: Any, y: Any) -> Array:
    return dense(y, w, True) if isinstance(x, ShapeDtypeStruct) else dense(x, w, False)


@tuned(
    result=lambda x, y: ShapeDtypeStruct((x.shape[-1], y.shape[-1]), x.dtype),
    splits=lambda x, y: [Split({"x": i, "y": i}, None) for i in range(x.ndim - 1)],
    transpose=_outer_sum_transpose,
)
def outer_sum(x: Array, y: Array) -> Array:
    """`[m, n]` from `[..., m]` and `[..., n]`: the gradient of the matrix of `dense`."""
    axes, working = [tuple(range(x.ndim - 1))] * 2, widened(x.dtype)
    total = jnp.tensordot(x, y, axes, precision=matmul_precision(), preferred_element_type=working)
    return total.astype(x.dtype)


def _stacked_result(x: Array, y: Array, transpose_x: bool, transpose_y: bool) -> ShapeDtypeStruct:
    sizes = x.shape[-1 if transpose_x else -2], y.shape[-2 if transpose_y else -1]
    return ShapeDtypeStruct((*x.shape[:-2], *sizes), x.dtype)


def _stacked_transpose(z: Array, x: Any, y: Any, transpose_x: bool, transpose_y: bool) -> Array:
    if isinstance(x, ShapeDtypeStruct):
        if transpose_x:
            return stacked_product(y, z, transpose_y, True)
        return stacked_product(z, y, False, not transpose_y)
    if transpose_y:
        return stacked_product(z, x, True, transpose_x)
    return stacked_product(x, z, not transpose_x, False)


@tuned(
    result=_stacked_result,
    batched=("x", "y"),
    splits=lambda x, *_: along(range(x.ndim - 2), "x", "y"),
    transpose=_stacked_transpose,
)
def stacked_product(x: Array, y: Array, transpose_x: bool, transpose_y: bool) -> Array:
    """The products of two stacks of matrices, with the same leading axes."""
    return product(x.mT if transpose_x else x, y.mT if transpose_y else y)


def matrix_product(x: Array, y: Array, transpose_x: bool, transpose_y: bool) -> Array:
    """`x @ y` in one dtype, as whichever form fits. A vector is never transposed."""
    transpose_x, transpose_y = transpose_x and x.ndim > 1, transpose_y and y.ndim > 1
    if jnp.issubdtype(x.dtype, jnp.floating) and x.ndim > 1:
        if x.ndim == y.ndim == 2 and transpose_x and not transpose_y:
            return outer_sum(x, y)
        if y.ndim == 2:
            return dense(x.mT if transpose_x else x, y, transpose_y)
        if y.ndim > 2 and x.shape[:-2] == y.shape[:-2]:
            return stacked_product(x, y, transpose_x, transpose_y)
    require(not is_abstract((x, y)), "it needs JAX")
    return product(x.mT if transpose_x else x, y.mT if transpose_y else y)
