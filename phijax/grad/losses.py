"""Gradients of losses."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from phijax.core.dtypes import FLOATING
from phijax.core.op import elementwise
from phijax.core.parameters import Operand
from phijax.definitions.norms import softmax_axes


@elementwise(FLOATING)
def bce_loss_grad(input: Operand, label: Operand, out_grad: Operand) -> Array:
    """`out_grad * (input - label) / max(input * (1 - input), 1e-12)`, which is finite at 0 and 1.

    Example:
        >>> px.grad.bce_loss_grad(0.5, 1.0, 1.0)
        Array(-2., dtype=float32)
    """
    return out_grad * (input - label) / jnp.maximum(input * (1 - input), 1e-12)


def class_loss_grad(
    x: Array, classes: Array, is_ignored: Array, out_grad: Array, axis: int
) -> Array:
    """The softmax less the one-hot label. An ignored row may hold anything, such as only -inf."""
    is_label = lax.broadcasted_iota(classes.dtype, x.shape, axis) == classes
    derivative = jnp.where(is_ignored, 0, softmax_axes(x, (axis,)) - is_label)
    return jnp.where(is_ignored, 0, out_grad) * derivative
