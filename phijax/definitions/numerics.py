"""Arithmetic that XLA or its derivatives would get slightly wrong."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import widened
from phijax.core.strict_modes import without_strict_modes


def divide_exactly(x: Array, y: ArrayLike) -> Array:
    """`x / y`. XLA would multiply by the reciprocal of a shared `y`, so that 41 / 41 is below 1."""
    y = jnp.asarray(y, x.dtype)
    # A divisor that depends on `x` is not shared. It stays near `y`, since the gradient uses it.
    return x / jnp.where(jnp.isnan(x), y * (1 + float(jnp.finfo(x.dtype).eps)), y)


def divide_or_zero(x: Array, y: Array) -> Array:
    """`x / y`, and 0 with no NaN in any derivative where `y` is 0."""
    return jnp.where(y == 0, 0, x / jnp.where(y == 0, 1, y))


def flat_at_zero_sqrt(x: Array) -> Array:
    """The square root, with a derivative of 0 at 0."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def magnitude(x: Array) -> Array:
    """`|x|`, with a derivative of 0 at 0."""
    return jnp.where(x == 0, 0, jnp.abs(x))


def floor_quotient(x: Array, y: Array) -> Array:
    """Python's `x // y` for floats: 1 // 0.1 is 9, since 0.1 is stored as a little more."""
    x, y = stop_gradient(jnp.broadcast_arrays(x, y))
    ratio, whole = x / y, jnp.floor_divide(x, y)
    whole = jnp.where(whole == 0, jnp.copysign(0, ratio).astype(x.dtype), whole)
    return jnp.where(jnp.isfinite(ratio), whole, ratio)


def nearest_quotient(x: Array, y: Array) -> Array:
    """`x / y` for complex numbers, with each part rounded to a whole number."""
    return jnp.rint(stop_gradient(x / y))


def log_one_plus(x: Array) -> Array:
    """`log(1 + x)`. JAX 0.10's `log1p` loses two digits of float64 around -0.4."""
    if x.dtype != "float64":
        return jnp.log1p(x)
    return jnp.where(x < -0.25, jnp.log(1 + x), jnp.log1p(x))


def log_or_minus_inf(x: Array) -> Array:
    """The logarithm, with a derivative of 0 at 0."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


@jax.custom_jvp
def straight_through(value: Array, surrogate: Array) -> Array:
    """`value`, with the derivatives of `surrogate`, whose rounding it mends."""
    return value


straight_through.defjvp(lambda primals, tangents: (straight_through(*primals), tangents[1]))


def nan_where(is_invalid: Array, loss: Array) -> Array:
    """A product, since `where` alone would leave a plausible gradient beside the NaN."""
    return loss * jnp.where(is_invalid, jnp.nan, 1).astype(loss.dtype)


@jax.custom_jvp
def weighted(x: Array, weights: list[Array]) -> Array:
    """`x` times all `weights`. Where one is 0, no infinity or NaN passes, forward or backward."""
    if not weights:
        return x
    weight = functools.reduce(jnp.multiply, weights)
    return jnp.where(weight == 0, 0, x) * weight


@without_strict_modes
def _weighted_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The derivative by a weight of 0 is still `x`, which a plain `where` would hide."""
    (x, weights), (x_tangent, weight_tangents) = primals, tangents
    terms = [] if isinstance(x_tangent, SymbolicZero) else [weighted(x_tangent, weights)]
    for i, tangent in enumerate(weight_tangents):
        if not isinstance(tangent, SymbolicZero):
            terms.append(tangent * weighted(x, weights[:i] + weights[i + 1 :]))
    return weighted(x, weights), functools.reduce(jnp.add, terms)


weighted.defjvp(_weighted_jvp, symbolic_zeros=True)


def matmul_precision() -> lax.Precision | None:
    """Full float32, where a GPU would round to 10 bits, unless the user has set JAX's default."""
    is_chosen = jax.config.values["jax_default_matmul_precision"] is not None
    return None if is_chosen else lax.Precision.HIGHEST


def product(x: Array, y: Array) -> Array:
    """`x @ y`. Half precision is multiplied as it is, and accumulated in float32."""
    out = jnp.matmul(x, y, precision=matmul_precision(), preferred_element_type=widened(x.dtype))
    return out.astype(x.dtype)


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """By Horner's rule, from the highest power down."""
    total = jnp.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total
