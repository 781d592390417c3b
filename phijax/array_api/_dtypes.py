"""Dtypes, and the functions that cast and describe them."""

import builtins
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.numpy import (
    bool,
    can_cast,
    complex64,
    complex128,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    isdtype,
    result_type,
    uint8,
    uint16,
    uint32,
    uint64,
)

from phijax import ops
from phijax.core.errors import with_error_context
from phijax.interop.exchange import asarray

__all__ = [
    "astype",
    "bool",
    "can_cast",
    "complex64",
    "complex128",
    "finfo",
    "float32",
    "float64",
    "iinfo",
    "int8",
    "int16",
    "int32",
    "int64",
    "isdtype",
    "result_type",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: Any


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype, or of the parts of a complex one, as Python's numbers."""
    info = jnp.finfo(type.dtype if isinstance(type, Array) else type)
    limits = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo._make((info.bits, *limits, info.dtype))


@with_error_context
def astype(x: Array, dtype: Any, /, *, copy: builtins.bool = True, device: Any = None) -> Array:
    """`x` in another dtype. Without `copy`, it is `x` itself if that has the dtype."""
    if isinstance(x, Array) and x.dtype == dtype:
        return asarray(x, dtype=dtype, device=device, copy=copy or None)
    return asarray(ops.cast(x, dtype), device=device)
