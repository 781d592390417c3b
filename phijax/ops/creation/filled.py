"""Arrays of one value, or of given values."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.axes import normal_axis
from phijax.core.conversion import read_place, unwrapped
from phijax.core.dtypes import HostArray, NumpyDtype, canonical, read_dtype
from phijax.core.errors import (
    ArgumentOverflowError,
    ArgumentValueError,
)
from phijax.core.op import host_op, op
from phijax.core.parameters import Dtype, Int, Ints, Place, Scalar, Shaped, Tensor, read_ints
from phijax.core.selected_rows import ON_STORED_ROWS
from phijax.core.shapes import as_shape, check_at_least, check_min_rank
from phijax.core.sharding import shard_like
from phijax.core.size_arithmetic import moving
from phijax.core.symbols import has_symbols, is_sizes, sizes_array
from phijax.core.width import converted, narrow
from phijax.ops.manipulation.expand import expand

__all__ = [
    "assign",
    "assign_value",
    "empty",
    "empty_like",
    "fill",
    "full",
    "full_batch_size_like",
    "full_int_array",
    "full_like",
    "full_with_tensor",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]


@host_op
def full(
    shape: Ints, value: Scalar, dtype: Dtype | None = None, place: Place | None = None
) -> Array:
    """An array of one value. The default dtype is float32, or bool or complex64 for such a value.

    Example:
        >>> px.full([2], 7, "int32")
        Array([7, 7], dtype=int32)
    """
    if dtype is None:
        value = unwrapped("value", value)
        kind = "i" if is_sizes(value) else jnp.result_type(value).kind
        dtype = {"b": "bool", "c": "complex64"}.get(kind, "float32")
    return _full(shape, value, dtype, place)


@op(on_sizes=moving("value"), expands_to="shape")
def _full(shape: Ints, value: Scalar, dtype: Dtype, place: Place | None) -> Array:
    check_at_least(0, shape=shape)
    return expand(value, shape)


@host_op
def full_with_tensor(value: Scalar, shape: Ints, dtype: Dtype | None = None) -> Array:
    """`full`, with its value first, as Paddle's graphs have it for a value that is computed.

    Example:
        >>> px.full_with_tensor(jnp.array([2.5]), [2])
        Array([2.5, 2.5], dtype=float32)
    """
    return full(shape, value, dtype)


@op(layout="pointwise")
def full_like(
    x: Tensor, value: Scalar, dtype: Dtype | None = None, place: Place | None = None
) -> Array:
    """An array of one value with the shape of `x`, and by default its dtype.

    Example:
        >>> px.full_like([1, 2], 7)
        Array([7, 7], dtype=int32)
    """
    return shard_like(expand(value, x.shape), x)


@op(layout="pointwise")
def fill(x: Tensor, value: Scalar = 0) -> Array:
    """An array like `x` with `value` everywhere.

    Example:
        >>> px.fill([1.0, 2.0], 7)
        Array([7., 7.], dtype=float32)
    """
    return full_like(x, value)


@op
def full_batch_size_like(
    input: Shaped,
    shape: Ints,
    dtype: Dtype,
    value: Scalar,
    input_dim_idx: Int = 0,
    output_dim_idx: Int = 0,
    place: Place | None = None,
) -> Array:
    """`full`, with the size of axis `output_dim_idx` taken from axis `input_dim_idx` of `input`.

    Example:
        >>> px.full_batch_size_like(jnp.zeros([3, 5]), [-1, 2], "int32", 7).shape
        (3, 2)
    """
    check_min_rank(1, input=input)
    if not len(shape):
        raise ArgumentValueError("shape", "at least one size", [])
    sizes = list(as_shape(shape))
    batch = input.shape[normal_axis(input_dim_idx, input.ndim, "input_dim_idx")]
    sizes[normal_axis(output_dim_idx, len(sizes), "output_dim_idx")] = batch
    return _full(sizes, value, dtype, None)


@op
def zeros(shape: Ints, dtype: Dtype | None = None, place: Place | None = None) -> Array:
    """An array of zeros, by default float32.

    Example:
        >>> px.zeros([2])
        Array([0., 0.], dtype=float32)
    """
    return _constant(shape, 0, dtype)


@op
def ones(shape: Ints, dtype: Dtype | None = None, place: Place | None = None) -> Array:
    """An array of ones, by default float32.

    Example:
        >>> px.ones([2], "int32")
        Array([1, 1], dtype=int32)
    """
    return _constant(shape, 1, dtype)


@op
def empty(shape: Ints, dtype: Dtype | None = None, place: Place | None = None) -> Array:
    """The same as `zeros`: JAX has no uninitialised arrays.

    Example:
        >>> px.empty([2, 3]).shape
        (2, 3)
    """
    return _constant(shape, 0, dtype)


def _constant(shape: Ints, value: int, dtype: NumpyDtype | None) -> Array:
    check_at_least(0, shape=shape)
    return jnp.full(as_shape(shape), value, float32_unless(dtype))


def float32_unless(dtype: NumpyDtype | None) -> NumpyDtype:
    return canonical("float32" if dtype is None else dtype)


@op(layout="pointwise")
def zeros_like(x: Tensor, dtype: Dtype | None = None, place: Place | None = None) -> Array:
    """Zeros with the shape of `x`, and by default its dtype.

    Example:
        >>> px.zeros_like([1, 2])
        Array([0, 0], dtype=int32)
    """
    return jnp.zeros_like(x, canonical(x.dtype if dtype is None else dtype))


@op(layout="pointwise")
def ones_like(x: Tensor, dtype: Dtype | None = None, place: Place | None = None) -> Array:
    """Ones with the shape of `x`, and by default its dtype.

    Example:
        >>> px.ones_like([1, 2], "float32")
        Array([1., 1.], dtype=float32)
    """
    return jnp.ones_like(x, canonical(x.dtype if dtype is None else dtype))


@op(layout="pointwise")
def empty_like(x: Tensor, dtype: Dtype | None = None, place: Place | None = None) -> Array:
    """The same as `zeros_like`: JAX has no uninitialised arrays.

    Example:
        >>> px.empty_like([1, 2]).shape
        (2,)
    """
    return zeros_like(x, dtype)


@op(overloads=ON_STORED_ROWS, layout="pointwise", on_sizes=moving("x"))
def assign(x: Tensor) -> Array:
    """A copy of `x`, which may be a `SelectedRows`.

    Example:
        >>> px.assign([1, 2])
        Array([1, 2], dtype=int32)
    """
    return x


@op(on_sizes=moving("values"))
def assign_value(
    output: Shaped | None, shape: Ints, dtype: Dtype, values: Tensor, place: Place | None = None
) -> Array:
    """An array of `shape` from a flat list of `values`. `output`, which Phi overwrites, is unused.

    Example:
        >>> px.assign_value(None, [2, 1], "float32", [1, 2])
        Array([[1.],
               [2.]], dtype=float32)
    """
    check_at_least(0, shape=shape)
    if values.size != math.prod(as_shape(shape)):
        raise ArgumentValueError("values", f"as many as shape {list(shape)} has", values.size)
    return converted("values", values, dtype).reshape(as_shape(shape))


@host_op
def full_int_array(
    value: Ints, dtype: Dtype = "int64", place: Place | None = None
) -> HostArray | Array:
    """A vector of integers, for use as a shape or as bounds.

    Like `shape64` it is a NumPy array with all 64 bits, unless it is given a `place`.

    Example:
        >>> px.full_int_array([2, 2**63 - 1])
        array([                  2, 9223372036854775807])
    """
    dtype, numbers = read_dtype("dtype", dtype), read_ints("value", value)
    try:
        vector = sizes_array(numbers, dtype) if has_symbols(numbers) else np.array(numbers, dtype)
    except OverflowError:
        raise ArgumentOverflowError("value", f"integers that fit {dtype}", list(numbers)) from None
    return (
        vector
        if place is None
        else jax.device_put(narrow("value", vector), read_place("place", place))
    )
