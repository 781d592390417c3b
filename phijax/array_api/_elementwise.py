"""Elementwise functions."""

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from phijax import ops
from phijax.array_api._from_jax import from_jax
from phijax.core.conversion import to_array
from phijax.core.dtypes import FLOATING, INEXACT, REAL_NUMBER
from phijax.core.errors import with_error_context
from phijax.core.op import op
from phijax.core.parameters import Operand, Tensor
from phijax.core.shapes import broadcast_shape
from phijax.ops import bitwise_not as bitwise_invert
from phijax.ops import greater_than as greater
from phijax.ops import less_than as less
from phijax.ops.elementwise.extrema import cast_bound

__all__ = [
    "bitwise_invert",
    "clip",
    "floor_divide",
    "greater",
    "hypot",
    "less",
    "logaddexp",
    "negative",
    "positive",
    "pow",
    "signbit",
]

hypot = from_jax(jnp.hypot)
logaddexp = from_jax(jnp.logaddexp)
negative = from_jax(jnp.negative)
positive = from_jax(jnp.positive)
signbit = from_jax(jnp.signbit)


@with_error_context
def clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    """`x` within bounds that broadcast with it, in its dtype. At a bound, its gradient is 1."""
    if min is not None:
        x = ops.clip(x, min) if isinstance(min, int | float) else _limit(x, min, "min")
    if max is not None:
        x = ops.clip(x, None, max) if isinstance(max, int | float) else _limit(x, max, "max")
    return ops.clip(x) if min is None and max is None else x


@op(takes=REAL_NUMBER)
def _limit(x: Operand, bound: Tensor, side: Literal["min", "max"]) -> Array:
    broadcast_shape(x=x, **{side: bound})
    bound = cast_bound(side, bound, x.dtype)
    return jnp.where((x >= bound if side == "min" else x <= bound) | jnp.isnan(x), x, bound)


@with_error_context
def floor_divide(x1: Any, x2: Any, /) -> Array:
    """The quotient, rounded down. `1 // -inf` is -0, where Python and Phi give -1."""
    quotient = ops.floor_divide(x1, x2)
    return _zero_by_infinity(quotient, x2) if quotient.dtype in FLOATING else quotient


@op
def _zero_by_infinity(quotient: Operand, divisor: Operand) -> Array:
    return jnp.where(jnp.isinf(divisor) & (quotient == -1), -0.0, quotient)


@with_error_context
def pow(x1: Any, x2: Any, /) -> Array:
    """`x1 ** x2`."""
    if type(x2) in (int, float) and (x1 := to_array("x1", x1)).dtype in INEXACT:
        return ops.pow(x1, x2)  # It is faster for the usual exponents.
    return ops.elementwise_pow(x1, x2)
