"""The CPU variant of summing over axes."""

import math

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.lowering.variants import require, variant

_MIN_COLUMNS = 2048
_MAX_ROWS = 2048  # A product adds row after row, so more would lose digits.


@variant("cpu", "sum_axes")
def _sum_rows(result: ShapeDtypeStruct, x: Array, axes: tuple[int, ...]) -> Array:
    """A product with ones reads long rows in order, where a reduction strides across them."""
    require(x.dtype == jnp.float32 and axes == (0,), "it is for the first axis of float32")
    is_wide = x.shape[0] <= _MAX_ROWS and math.prod(result.shape) >= _MIN_COLUMNS
    require(is_wide, "it is for a few long rows")
    return lax.dot(jnp.ones(x.shape[0], x.dtype), x, dimension_numbers=(((0,), (0,)), ((), ())))
