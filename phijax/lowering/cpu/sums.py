"""The CPU variant of summing over axes."""

import math

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from phijax.core.sharding import sharding_of
from phijax.lowering.variants import require, variant

_MIN_COLUMNS = 2048
_GROUP = 128  # A product adds row after row, so a longer one would lose digits.


@variant("cpu", "sum_axes")
def _sum_rows(result: ShapeDtypeStruct, x: Array, axes: tuple[int, ...]) -> Array:
    """A product with ones reads long rows in order, where a reduction strides across them."""
    require(jax.__version_info__ < (0, 11), "the reduction is as fast on this JAX")
    require(x.dtype == jnp.float32 and axes == (0,), "it is for the first axis of float32")
    require(math.prod(result.shape) >= _MIN_COLUMNS, "it is for long rows")
    require(len(x) % _GROUP == 0, f"it is for groups of {_GROUP} rows")
    require(not any(sharding_of(x).spec), "the array is sharded")
    groups = x.reshape(len(x) // _GROUP, _GROUP, -1)
    return (jnp.ones((len(groups), 1, _GROUP), x.dtype) @ groups).sum((0, 1)).reshape(result.shape)
