"""Gradients of elementwise arithmetic, where the derived ones overflow or differ from Phi's."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import COMPLEX, FLOATING, INEXACT, make_complex
from phijax.core.numerics import floor_quotient, nearest_quotient, power
from phijax.core.op import elementwise
from phijax.core.parameters import Operand, Scalar
from phijax.core.shapes import broadcast_shape
from phijax.grad.complex import angle_grad
from phijax.grad.expand import unbroadcast


@elementwise(INEXACT)
def divide_grad(x: Operand, y: Operand, out: Operand, out_grad: Operand) -> tuple[Array, Array]:
    """`out_grad / y` and `-out_grad * out / y`, which do not overflow as `y * y` would.

    Example:
        >>> px.grad.divide_grad(3.0, 2.0, 1.5, 1.0)
        (Array(0.5, dtype=float32), Array(-0.75, dtype=float32))
    """
    x_grad = out_grad / y.conj()
    return unbroadcast(x_grad, x.shape), unbroadcast(-out_grad * (out / y).conj(), y.shape)


@elementwise(INEXACT)
def remainder_grad(x: Operand, y: Operand, out_grad: Operand) -> tuple[Array, Array]:
    """`out_grad` and `-out_grad * (x // y)`.

    Example:
        >>> px.grad.remainder_grad(7.0, 2.0, 1.0)
        (Array(1., dtype=float32), Array(-3., dtype=float32))
    """
    quotient = nearest_quotient(x, y).conj() if x.dtype in COMPLEX else floor_quotient(x, y)
    return unbroadcast(out_grad, x.shape), unbroadcast(-out_grad * quotient, y.shape)


@elementwise(INEXACT)
def elementwise_pow_grad(x: Operand, y: Operand, out_grad: Operand) -> tuple[Array, Array]:
    """`out_grad` times `y * x ** (y - 1)` and times `x ** y * log(x)`; 0 where a factor is 0.

    Example:
        >>> px.grad.elementwise_pow_grad([0.0, 1.0], [0.0, 3.0], [1.0, 1.0])
        (Array([0., 3.], dtype=float32), Array([0., 0.], dtype=float32))
    """
    base = jnp.where((x == 0) & (y.real >= 0), 1, x)
    by_y = power(base, y) * jnp.log(base)
    return unbroadcast(out_grad * _power_slope(x, y), x.shape), unbroadcast(
        out_grad * by_y.conj(), y.shape
    )


@elementwise(INEXACT)
def pow_grad(x: Operand, out_grad: Operand, y: Scalar = 1) -> Array:
    """`out_grad * y * x ** (y - 1)`, which is 0 for a `y` of 0.

    Example:
        >>> px.grad.pow_grad([0.0, 3.0], [1.0, 1.0], 2)
        Array([0., 6.], dtype=float32)
    """
    return out_grad * _power_slope(x, y)


def _power_slope(x: Array, y: Array) -> Array:
    return (y * power(jnp.where((x == 0) & (y == 0), 1, x), y - 1)).conj()


@elementwise(FLOATING)
def atan2_grad(x: Operand, y: Operand, out_grad: Operand) -> tuple[Array, Array]:
    """`out_grad` times `y / (x² + y²)` and `-x / (x² + y²)`, without overflow; 0 at the origin.

    Example:
        >>> px.grad.atan2_grad(1.0, 1.0, 1.0)
        (Array(0.5, dtype=float32), Array(-0.5, dtype=float32))
    """
    slope = angle_grad(make_complex(y, x), jnp.broadcast_to(out_grad, broadcast_shape(x=x, y=y)))
    return unbroadcast(slope.imag, x.shape), unbroadcast(slope.real, y.shape)
