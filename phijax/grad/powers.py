"""Gradients of powers, with no NaN where the base is 0."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import INEXACT
from phijax.core.op import elementwise
from phijax.core.parameters import Operand, Scalar
from phijax.definitions.elementary import away_from_zero, power, power_of
from phijax.definitions.reduce import unbroadcast


@elementwise(INEXACT, layout=None)
def elementwise_pow_grad(x: Operand, y: Operand, out_grad: Operand) -> tuple[Array, Array]:
    """`out_grad` times `y * x ** (y - 1)` and times `x ** y * log(x)`; 0 where a factor is 0.

    Example:
        >>> px.grad.elementwise_pow_grad([0.0, 1.0], [0.0, 3.0], [1.0, 1.0])
        (Array([0., 3.], dtype=float32), Array([0., 0.], dtype=float32))
    """
    base = jnp.where((x == 0) & (y.real >= 0), 1, x)
    x_grad = out_grad * (y * power(away_from_zero(x, y), y - 1)).conj()
    y_grad = out_grad * (power(base, y) * jnp.log(base)).conj()
    return unbroadcast(x_grad, x.shape), unbroadcast(y_grad, y.shape)


@elementwise(INEXACT)
def pow_grad(x: Operand, out_grad: Operand, y: Scalar = 1) -> Array:
    """`out_grad * y * x ** (y - 1)`, which is 0 for a `y` of 0.

    Example:
        >>> px.grad.pow_grad([0.0, 3.0], [1.0, 1.0], 2)
        Array([0., 6.], dtype=float32)
    """
    return out_grad * (y * power_of(away_from_zero(x, y), y - 1)).conj()
