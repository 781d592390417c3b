"""The parts, the modulus and the argument of complex numbers."""

import jax.numpy as jnp
from jax import Array, lax

from phijax.core.dtypes import COMPLEX, REAL, check_dtype, make_complex, to_inexact
from phijax.core.errors import ArgumentValueError
from phijax.core.sharding import gather_axes
from phijax.core.tuning import tuned
from phijax.definitions.polar import along_circle, along_radius, real_angle, times_sign


def join_pairs(name: str, pairs: Array) -> Array:
    check_dtype(REAL, **{name: pairs})
    if pairs.shape[-1:] != (2,):
        raise ArgumentValueError(name, "a last axis of size 2", f"shape {list(pairs.shape)}")
    pairs = gather_axes(pairs, [pairs.ndim - 1])
    return make_complex(pairs[..., 0], pairs[..., 1])


@tuned
def as_real(x: Array) -> Array:
    return jnp.stack([x.real, x.imag], axis=-1)


@tuned
def abs(x: Array) -> Array:
    if x.dtype in COMPLEX:  # JAX 0.10 gives NaN for inf + NaN j.
        return jnp.where(jnp.isinf(x), jnp.inf, jnp.abs(x))
    return jnp.abs(x)


@tuned
def angle(x: Array) -> Array:
    return lax.atan2(x.imag, x.real) if x.dtype in COMPLEX else real_angle(to_inexact(x))


@tuned
def abs_grad(x: Array, out_grad: Array) -> Array:
    if x.dtype in COMPLEX:
        return lax.complex(*along_radius(x, out_grad))
    return times_sign(x, out_grad)


@tuned
def angle_grad(x: Array, out_grad: Array) -> Array:
    return lax.complex(*along_circle(x, out_grad)) if x.dtype in COMPLEX else jnp.zeros_like(x)
