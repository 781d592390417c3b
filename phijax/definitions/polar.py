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
    amount, square = jnp.where(is_zero, 0, amount), re * re + im * im
    # Two divisions: XLA does not fuse one whose result is used twice.
    return Parts(-im * amount / square * scale, re * amount / square * scale)


def times_sign(x: Array, amount: Array) -> Array:
    """`along_radius` for a real number."""
    # A select rather than a product with 0, so that an infinite amount gives 0 too.
    return jnp.where(x == 0, 0, amount) * jnp.sign(x)


def real_angle(x: Array) -> Array:
    """Pi below zero, NaN for NaN, and otherwise 0."""
    return jnp.where(x < 0, jnp.pi, jnp.where(jnp.isnan(x), x, 0))


def rescale(z: Array | Parts) -> tuple[Parts, Array, Array]:
    """`z * scale`, whose squares neither overflow nor vanish; `scale`; and where `z` is zero.

    An infinity keeps its direction with a scale of 0, and zero gets the direction of 1.
    """
    largest = jnp.maximum(jnp.abs(z.real), jnp.abs(z.imag))
    scale, is_zero = _reciprocal_power_of_two(largest), largest == 0

    def shrink(part: Array) -> Array:
        return jnp.where(jnp.isinf(part), jnp.sign(part), part * scale)

    return Parts(jnp.where(is_zero, 1, shrink(z.real)), shrink(z.imag)), scale, is_zero


def _reciprocal_power_of_two(x: Array) -> Array:
    """About `1 / x`, from the exponent's bits: exact to scale by, and constant to autodiff."""
    info = jnp.finfo(x.dtype)
    one = 1 << info.nmant  # in the exponent's field
    highest = 2 * (info.maxexp - 1) * one
    exponent = lax.bitcast_convert_type(x, f"int{info.bits}") & (highest + one)
    mirrored = jnp.where(exponent > highest, 0, jnp.maximum(highest - exponent, one))
    return lax.bitcast_convert_type(mirrored, x.dtype)
