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
NAN_IN_BYTES = "a quantized activation is NaN, which 8 bits cannot hold"
"""A part of the error with which a kernel then fails."""


def is_nan_in_bytes(error: Exception) -> bool:
    """Only its text tells: JAX drops the status code wherever it raises a plain `ValueError`."""
    return NAN_IN_BYTES in str(error)


def computed_dtype(dtype: Any) -> Any:
    return np.dtype("float32") if dtype in NARROW else dtype


def loaded(x: Array) -> Array:
    return x.astype(computed_dtype(x.dtype))


def stored(x: Array, dtype: Any) -> Array:
    """In bytes it is the nearest level, and of two the even one. NaN gives the lowest.

    A kernel fails on that instead, so it is left only where no error can be raised, in an export.
    """
    if dtype in BYTES:
        limits = np.iinfo(dtype)
        x = jnp.rint(jnp.where(x > limits.min, jnp.minimum(x, limits.max), limits.min))
    return x.astype(dtype)
