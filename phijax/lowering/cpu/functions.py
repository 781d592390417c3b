"""CPU variants of functions for which XLA calls the C library once for each element."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.compat import VECTORISES_SINE
from phijax.core.dtypes import FLOATING
from phijax.core.variants.registry import require, variant
from phijax.kernels.activation import normal_tail
from phijax.kernels.elementary import any_power_of, power_of, sine

_MIN_SIZE = 4096  # Below it, a branch costs more than it saves.

# The minimax fit of Φ(-z) = exp(-z² / 2) * P(z) / Q(z) on [0, 14.5], with a relative error of 6e-9.
_TAIL_P = (0.00408548793, 0.0404410329, 0.182687808, 0.437591789, 0.5)
_TAIL_Q = (0.010240677, 0.101377216, 0.468018809, 1.20028716, 1.67306842, 1.0)

_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in (4, 3, 2, 1))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in (5, 4, 3, 2, 1))
_LARGEST_ANGLE = 8192

_SIMPLE_POWERS: dict[float, Callable[[Array], Array]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: 1 / x,
    0.5: lambda x: jnp.where(jnp.isinf(x), jnp.inf, jnp.abs(jnp.sqrt(x))),
    -0.5: lambda x: jnp.where(jnp.isinf(x), 0, jnp.abs(lax.rsqrt(x))),
}


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """By Horner's rule, from the highest power down."""
    total = jnp.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@variant("cpu", normal_tail)
def _normal_tail(result: ShapeDtypeStruct, z: Array) -> Array:
    """One formula for all `z`, where `erfc` evaluates three and selects."""
    require(z.dtype == jnp.float32, "the fit is for float32")
    return jnp.exp(-0.5 * z * z) * polynomial(_TAIL_P, z) / polynomial(_TAIL_Q, z)


@variant("cpu", sine, opaque=True)
def _sine(result: ShapeDtypeStruct, x: Array, quarter_turns: int) -> Array:
    """Taylor series around the nearest multiple of pi / 2."""
    require(not VECTORISES_SINE, "the sine is vectorised on this JAX")
    require(x.dtype == jnp.float32 and x.size >= _MIN_SIZE, "it is for large float32 arrays")

    def by_series(x: Array) -> Array:
        turns = jnp.rint(x * (2 / math.pi))
        rest = x
        for part in _parts_of_half_pi():
            rest -= turns * part
        square, quadrant = rest * rest, turns.astype("int32") + quarter_turns
        sine = jnp.where(x == 0, x, rest + rest * square * polynomial(_SINE, square))
        value = jnp.where(quadrant & 1, 1 + square * polynomial(_COSINE, square), sine)
        return jnp.where(quadrant & 2, -value, value)

    plain = jnp.cos if quarter_turns else jnp.sin
    out: Array = lax.cond(jnp.abs(x).max() <= _LARGEST_ANGLE, by_series, plain, x)
    return out


def _parts_of_half_pi() -> list[float]:
    """All but the last have 11 bits, so that their products with a count of turns are exact."""
    parts: list[float] = []
    for bits in (10, 21, 32):
        parts.append(round((math.pi / 2 - sum(parts)) * 2**bits) / 2**bits)
    return [*parts, math.pi / 2 - sum(parts) + math.cos(math.pi / 2)]  # what a double lacks of it


@variant("cpu", power_of, opaque=True)
def _power_of(result: ShapeDtypeStruct, x: Array, y: Array) -> Array:
    """The usual exponents by arithmetic, as XLA does only for a constant."""
    require(x.dtype in FLOATING and x.size >= _MIN_SIZE, "it is for large real arrays")
    branch = sum((y == exponent) * (i + 1) for i, exponent in enumerate(_SIMPLE_POWERS))
    out: Array = lax.switch(branch, [lambda x: any_power_of(x, y), *_SIMPLE_POWERS.values()], x)
    return out
