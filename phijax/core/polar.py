"""Formulas around the modulus and the argument of a number, in real arithmetic.

Pallas has no complex dtype, so definitions and kernels share these formulas on the two parts.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class Parts(NamedTuple):
    real: Array
    imag: Array


def along_radius(z: Array | Parts, amount: Array) -> Parts:
    """`amount * z / |z|`, and 0 at 0."""
    (re, im), _, is_zero = rescale(z)
    factor = jnp.where(is_zero, 0, amount) * lax.rsqrt(re * re + im * im)
    return Parts(re * factor, im * factor)


def along_circle(z: Array | Parts, amount: Array) -> Parts:
    """`amount * 1j * z / |z|**2`, and 0 at 0."""
    (re, im), scale, is_zero = rescale(z)
    factor = jnp.where(is_zero, 0, amount) / (re * re + im * im)
    return Parts(-im * factor / scale, re * factor / scale)


def times_sign(x: Array, amount: Array) -> Array:
    """`along_radius` for a real number."""
    # A select rather than a product with 0, so that an infinite amount gives 0 too.
    return jnp.where(x == 0, 0, amount) * jnp.sign(x)


def real_angle(x: Array) -> Array:
    """Pi below zero, NaN for NaN, and otherwise 0."""
    return jnp.where(x < 0, jnp.pi, jnp.where(jnp.isnan(x), x, 0))


def rescale(z: Array | Parts) -> tuple[Parts, Array, Array]:
    """Writes `z` as `scale * parts`, where the larger part is 1 or -1, and says where it is zero.

    The squares of the parts neither overflow nor vanish. Zero gets the direction of 1.
    """
    largest = _constant(jnp.maximum(jnp.abs(z.real), jnp.abs(z.imag)))
    is_zero = largest == 0
    scale = jnp.where(is_zero, 1, largest)

    def shrink(part: Array) -> Array:
        return jnp.where(jnp.isinf(part), jnp.sign(part), part / scale)

    return Parts(jnp.where(is_zero, 1, shrink(z.real)), shrink(z.imag)), scale, is_zero


def _constant(x: Array) -> Array:
    """What `lax.stop_gradient` does, in a form that Mosaic GPU can lower."""
    return x.view(f"int{8 * x.dtype.itemsize}").view(x.dtype)
