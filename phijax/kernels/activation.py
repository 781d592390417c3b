"""The tail of the normal distribution, which `gelu` and its gradient share."""

import math

import jax.numpy as jnp
from jax import Array, lax

from phijax.core.variants.dispatch import tuned

_TAIL_END = 40


GELU_CUBIC = 0.044715


GELU_GAIN = 2 * math.sqrt(2 / math.pi)


def gelu_distance(x: Array) -> Array:
    """`|x|`, limited to where the tail has become 0, so that no `0 * inf` arises."""
    z = jnp.where(x < 0, -x, x)
    return jnp.where(z > _TAIL_END, _TAIL_END, z)


def gelu_tail(z: Array, approximate: bool) -> Array:
    """Φ(-z), in forms that keep their digits for a large `z`, unlike `1 - erf` and `1 - tanh`."""
    return (
        lax.logistic(-GELU_GAIN * (z + GELU_CUBIC * z * z * z)) if approximate else normal_tail(z)
    )


@tuned
def normal_tail(z: Array) -> Array:
    return 0.5 * lax.erfc(math.sqrt(0.5) * z)
