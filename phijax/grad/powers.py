"""Gradients of powers, with no NaN where the base is 0."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import INEXACT
from phijax.core.op import elementwise
from phijax.core.parameters import Operand, Scalar
from phijax.grad.expand import unbroadcast
from phijax.lowering import tuned


@elementwise(INEXACT)
def elementwise_pow_grad(x: Operand, y: Operand, out_grad: Operand) -> tuple[Array, Array]:
    """`out_grad` times `y * x ** (y - 1)` and times `x ** y * log(x)`; 0 where a factor is 0.

    Example:
        >>> px.grad.elementwise_pow_grad([0.0, 1.0], [0.0, 3.0], [1.0, 1.0])
        (Array([0., 3.], dtype=float32), Array([0., 0.], dtype=float32))
    """
    base = jnp.where((x == 0) & (y.real >= 0), 1, x)
    by_x = y * power(_away_from_zero(x, y), y - 1)
    by_y = power(base, y) * jnp.log(base)
    return unbroadcast(out_grad * by_x.conj(), x.shape), unbroadcast(
        out_grad * by_y.conj(), y.shape
    )


@elementwise(INEXACT)
def pow_grad(x: Operand, out_grad: Operand, y: Scalar = 1) -> Array:
    """`out_grad * y * x ** (y - 1)`, which is 0 for a `y` of 0.

    Example:
        >>> px.grad.pow_grad([0.0, 3.0], [1.0, 1.0], 2)
        Array([0., 6.], dtype=float32)
    """
    return out_grad * (y * power_of(_away_from_zero(x, y), y - 1)).conj()


@tuned
def power_of(x: Array, y: Array) -> Array:
    """`power` for one exponent."""
    return power(x, y)


def power(x: Array, y: Array) -> Array:
    """`x ** y` for inexact arrays, with a derivative of 0 at `0 ** 0`."""
    return jnp.power(_away_from_zero(x, y), y)


def _away_from_zero(x: Array, y: Array) -> Array:
    return jnp.where((x == 0) & (y == 0), 1, x)
