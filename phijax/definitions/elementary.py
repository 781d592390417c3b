"""Sines, powers and arithmetic progressions."""

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.dtypes import NumpyDtype, widen_half
from phijax.core.tuning import tuned
from phijax.definitions import complex_math


@tuned(result=lambda x, quarter_turns: x, batched=("x",))
def sine(x: Array, quarter_turns: int) -> Array:
    """The sine, or with one quarter turn the cosine."""
    function = complex_math.cos if quarter_turns else complex_math.sin
    return function(widen_half(x)).astype(x.dtype)


@tuned
def power_of(x: Array, y: Array) -> Array:
    """`power` for one exponent."""
    return power(x, y)


@tuned(result=lambda x, y: x, batched=("x",))
def any_power_of(x: Array, y: Array) -> Array:
    """`power_of` where the exponent is none of the usual ones."""
    return jnp.power(x, y)


@tuned(result=lambda start, step, count, dtype: ShapeDtypeStruct((count,), dtype))
def progression(start: Array, step: Array, count: int, dtype: NumpyDtype) -> Array:
    return (start + step * lax.iota(start.dtype, count)).astype(dtype)


def power(x: Array, y: Array) -> Array:
    """`x ** y` for inexact arrays, with a derivative of 0 at `0 ** 0`."""
    return jnp.power(away_from_zero(x, y), y)


def away_from_zero(x: Array, y: Array) -> Array:
    return jnp.where((x == 0) & (y == 0), 1, x)
