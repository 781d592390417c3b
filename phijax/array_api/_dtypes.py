"""The functions that cast and describe dtypes."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from phijax import ops
from phijax.core.errors import with_error_context
from phijax.interop.exchange import asarray

__all__ = ["astype", "finfo"]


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
def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """`x` in another dtype. Without `copy`, it is `x` itself if that has the dtype."""
    if isinstance(x, Array) and x.dtype == dtype:
        return asarray(x, dtype=dtype, device=device, copy=copy or None)
    return asarray(ops.cast(x, dtype), device=device)
