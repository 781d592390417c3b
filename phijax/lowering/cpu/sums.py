"""The CPU variant of summing over axes."""

import math

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.compat import HAS_FAST_COLUMN_SUMS, HAS_FAST_ROW_SUMS
from phijax.core.variants.registry import require, variant
from phijax.kernels.reduce import channel_sums, sum_axes

_MIN_COLUMNS, _MIN_ROW, _MIN_SIZE = 2048, 64, 2**16
_GROUP = 128  # A product adds row after row, so a longer one would lose digits.


# Opaque, because XLA would gather a sharded array whose groups of rows straddle its shards.
@variant("cpu", sum_axes, opaque=True)
def _sum_axes(result: ShapeDtypeStruct, x: Array, axes: tuple[int, ...]) -> Array:
    if x.dtype == jnp.float16:
        return _sum_float16(x, axes)
    if x.ndim - 1 not in axes:
        return _sum_long_rows(x, axes)
    require(not HAS_FAST_ROW_SUMS, "the reduction is as fast on this JAX")
    is_large = x.size >= _MIN_SIZE and x.shape[-1] >= _MIN_ROW
    require(x.dtype == jnp.float32 and is_large, "it is for long rows of float32")
    return channel_sums([jnp.positive], [x], [], axes)[0].reshape(result.shape)


def _sum_float16(x: Array, axes: tuple[int, ...]) -> Array:
    """XLA would copy all of `x` to float32. Adding fours first leaves a quarter of that."""
    axis = max(axes, key=x.shape.__getitem__)
    spare = [(0, -size % 4 if i == axis else 0) for i, size in enumerate(x.shape)]
    fours = jnp.pad(x, spare).reshape(*x.shape[:axis], -1, 4, *x.shape[axis + 1 :])
    a, b, c, d = (lax.index_in_dim(fours, i, axis + 1, False).astype(jnp.float32) for i in range(4))
    # This rounds nothing. It keeps the additions in the loop that widens, out of the reduction.
    partial = lax.reduce_precision((a + b) + (c + d), exponent_bits=7, mantissa_bits=23)
    return partial.sum(axes).astype(x.dtype)


def _sum_long_rows(x: Array, axes: tuple[int, ...]) -> Array:
    """A product with ones reads the rows in order, where a reduction strides across them."""
    require(not HAS_FAST_COLUMN_SUMS, "the reduction is as fast on this JAX")
    require(x.dtype == jnp.float32 and axes == (0,), "it is for the first axis of float32")
    require(math.prod(x.shape[1:]) >= _MIN_COLUMNS, "it is for long rows")
    require(len(x) % _GROUP == 0, f"it is for groups of {_GROUP} rows")
    groups = x.reshape(len(x) // _GROUP, _GROUP, -1)
    return (jnp.ones((len(groups), 1, _GROUP), x.dtype) @ groups).sum((0, 1)).reshape(x.shape[1:])
