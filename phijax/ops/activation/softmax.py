"""Softmax and its logarithm."""

from __future__ import annotations

from jax import Array

from phijax.core.axes import normal_axes
from phijax.core.dtypes import REAL
from phijax.core.op import op
from phijax.core.parameters import Int, Operand
from phijax.definitions.norms import log_normaliser, softmax_axes
from phijax.grad.activation import log_softmax_grad, rounded_softmax_grad

__all__ = ["log_softmax", "softmax"]


@op(
    takes=REAL,
    to_float=True,
    keeps_half=True,
    grad=rounded_softmax_grad,
    layout="axis",
    untraced=True,
)
def softmax(x: Operand, axis: Int = -1) -> Array:
    """`exp(x) / sum(exp(x))` along `axis`, which does not overflow. A -inf masks its element.

    Example:
        >>> px.softmax([1000.0, 1000.0, -jnp.inf])
        Array([0.5, 0.5, 0. ], dtype=float32)
    """
    return softmax_axes(x, normal_axes((axis,), x.ndim))


@op(takes=REAL, to_float=True, grad=log_softmax_grad, layout="axis")
def log_softmax(x: Operand, axis: Int = -1) -> Array:
    """`x - log(sum(exp(x)))` along `axis`, with no lower limit.

    Example:
        >>> px.log_softmax([0.0, -100.0, -jnp.inf])
        Array([   0., -100.,  -inf], dtype=float32)
    """
    peak, rest = log_normaliser(x, normal_axes((axis,), x.ndim))
    return (x - peak) - rest
