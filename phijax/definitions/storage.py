"""The narrow dtypes in which a model keeps activations between its fused ops.

They are computed with as float32. Bytes hold the levels of a quantizer.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

BYTES = ("int8", "uint8")
HALVES = ("bfloat16", "float16")
NARROW = (*BYTES, *HALVES)


def computed_dtype(dtype: Any) -> Any:
    return np.dtype("float32") if dtype in NARROW else dtype


def loaded(x: Array) -> Array:
    return x.astype(computed_dtype(x.dtype))


def stored(x: Array, dtype: Any) -> Array:
    """In bytes it is the nearest level, and of two the even one. NaN gives the lowest."""
    if dtype in BYTES:
        limits = np.iinfo(dtype)
        x = jnp.rint(jnp.where(x > limits.min, jnp.minimum(x, limits.max), limits.min))
    return x.astype(dtype)
