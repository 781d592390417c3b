"""Losses that compare element with element."""

from __future__ import annotations

import math
from typing import Literal

import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import FLOATING, INEXACT, REAL
from phijax.core.errors import ArgumentValueError
from phijax.core.op import elementwise, op
from phijax.core.parameters import Factor, Flag, Int, Operand
from phijax.core.shapes import broadcast_into, check_min_rank, check_shape
from phijax.core.value_checks import check_within
from phijax.definitions.numerics import divide_exactly, log_one_plus
from phijax.grad.losses import bce_loss_grad
from phijax.ops.activation.piecewise import relu
from phijax.ops.activation.smooth import logsigmoid

__all__ = [
    "bce_loss",
    "hinge_loss",
    "huber_loss",
    "identity_loss",
    "kldiv_loss",
    "label_smooth",
    "log_loss",
    "sigmoid_cross_entropy_with_logits",
]

_LOWEST_LOG = -100


@elementwise(FLOATING, grad=bce_loss_grad, wrt=("input",), recomputes=True)
def bce_loss(input: Operand, label: Operand) -> Array:
    """The binary cross entropy of probabilities.

    `out = -label * log(input) - (1 - label) * log(1 - input)`, with no logarithm below -100.

    Args:
        input: Probabilities in [0, 1], of any shape.
        label: Targets of the same shape.

    Returns:
        The loss of each element.

    Example:
        >>> px.bce_loss([0.0, 1.0], [1.0, 1.0])
        Array([100.,  -0.], dtype=float32)
    """
    check_within("input", 0, 1)
    check_shape(input.shape, label=label)
    logs = [
        jnp.where(x < _LOWEST_LOG, _LOWEST_LOG, x) for x in (jnp.log(input), log_one_plus(-input))
    ]
    return (label - 1) * logs[1] - label * logs[0]


@elementwise(REAL, to_float=True, mistaken_for={"pos_weight": "normalize"}, recomputes=True)
def sigmoid_cross_entropy_with_logits(
    x: Operand,
    label: Operand,
    pos_weight: Operand | None = None,
    normalize: Flag = False,
    ignore_index: Int = -100,
) -> Array:
    """The binary cross entropy of logits.

    `out = (1 - label) * x - pos_weight * log(sigmoid(x))`.

    Args:
        x: Logits of any shape.
        label: Targets of the same shape.
        pos_weight: By default 1. For a weight `w` on positives, pass `1 + (w - 1) * label`.
        normalize: Divides by the number of labels that are not ignored.
        ignore_index: A label whose loss is 0.

    Returns:
        The loss of each element.

    Example:
        >>> px.sigmoid_cross_entropy_with_logits([-200.0, 5.0], [1.0, -100.0])
        Array([200.,   0.], dtype=float32)
    """
    check_shape(x.shape, label=label)
    counts = label != ignore_index
    x = jnp.where(counts, x, 0)
    weight = label if pos_weight is None else pos_weight - 1 + label
    loss = jnp.where(
        counts, _weighted(label - 1, logsigmoid(-x)) - _weighted(weight, logsigmoid(x)), 0
    )
    return loss / jnp.maximum(counts.sum(dtype=int), 1).astype(x.dtype) if normalize else loss


def _weighted(weight: Array, log: Array) -> Array:
    """A weight of 0 masks a logarithm of -inf."""
    return weight * jnp.where((weight == 0) & jnp.isinf(log), 0, log)


@elementwise(REAL, to_float=True, recomputes=True)
def log_loss(input: Operand, label: Operand, epsilon: Factor = 1e-4) -> Array:
    """The binary cross entropy of probabilities, kept finite by `epsilon`.

    `out = -label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)`.

    Args:
        input: Probabilities of any shape.
        label: Targets of the same shape.

    Returns:
        The loss of each element.

    Example:
        >>> px.log_loss([[1.0]], [[1.0]], 0)
        Array([[0.]], dtype=float32)
    """
    check_shape(input.shape, label=label)

    def term(weight: Array, probability: Array) -> Array:
        return weight * jnp.log(jnp.where((weight == 0) & (probability == 0), 1, probability))

    return term(label - 1, 1 - input + epsilon) - term(label, input + epsilon)


@elementwise(REAL, to_float=True, recomputes=True)
def huber_loss(input: Operand, label: Operand, delta: Factor = 1.0) -> Array:
    """A loss that is quadratic for small errors and linear for large ones.

    With `r = |label - input|`, it is `r² / 2` up to `r = delta`, and then
    `delta * (r - delta / 2)`.

    Args:
        input: Predictions of any shape.
        label: Targets of the same shape.

    Returns:
        The loss of each element.

    Example:
        >>> px.huber_loss([0.5, 3.0], [0.0, 0.0])
        Array([0.125, 2.5  ], dtype=float32)
    """
    check_shape(input.shape, label=label)
    gap = label - input
    inner = jnp.where(jnp.abs(gap) <= delta, gap, jnp.sign(gap) * delta)
    return jnp.where(jnp.abs(gap) <= delta, inner * inner / 2, delta * (jnp.abs(gap) - delta / 2))


@elementwise(REAL, to_float=True, recomputes=True)
def hinge_loss(logits: Operand, labels: Operand) -> Array:
    """The loss of a support vector machine: `max(1 - logits * (2 * labels - 1), 0)`.

    Args:
        logits: Scores of any shape.
        labels: 0 or 1, in the same shape.

    Returns:
        The loss of each element.

    Example:
        >>> px.hinge_loss([[0.25], [2.0]], [[1.0], [1.0]])
        Array([[0.75],
               [0.  ]], dtype=float32)
    """
    check_shape(logits.shape, labels=labels)
    return relu(1 - logits * (2 * labels - 1))


@elementwise(REAL, to_float=True, layout=None)
def kldiv_loss(
    x: Operand,
    label: Operand,
    reduction: Literal["none", "mean", "batchmean", "sum"] = "mean",
    log_target: Flag = False,
) -> Array:
    """The Kullback-Leibler divergence of a prediction from a target distribution.

    Each element gives `label * (log(label) - x)`, or 0 where `label` is not above 0.

    Args:
        x: Log probabilities of any shape.
        label: Probabilities of the same shape, or their logarithms if `log_target`.
        reduction: `"mean"` divides the sum by the number of elements, and `"batchmean"` by the size
            of the first axis.

    Returns:
        A scalar, or the loss of each element for `"none"`.

    Example:
        >>> px.kldiv_loss([-2.0, -jnp.inf], [1.0, 0.0], "none")
        Array([2., 0.], dtype=float32)
    """
    check_shape(x.shape, label=label)
    is_void = label == -jnp.inf if log_target else label <= 0
    x, label = jnp.where(is_void, 0, x), jnp.where(is_void, 0 if log_target else 1, label)
    loss = jnp.where(
        is_void, 0, jnp.exp(label) * (label - x) if log_target else label * (jnp.log(label) - x)
    )
    divisor = {"mean": x.size, "batchmean": math.prod(x.shape[:1])}.get(reduction, 1)
    return loss if reduction == "none" else divide_exactly(loss.sum(), divisor)


@op(takes=INEXACT)
def identity_loss(x: Operand, reduction: Int = 1) -> Array:
    """Takes an array as the loss, and reduces it.

    Args:
        x: Any shape.
        reduction: 0 for the sum, 1 for the mean, and 2 for `x` itself.

    Returns:
        A scalar, or `x`.

    Example:
        >>> px.identity_loss([1.0, 3.0])
        Array(2., dtype=float32)
    """
    if reduction not in (0, 1, 2):
        raise ArgumentValueError("reduction", "0, 1 or 2", reduction)
    return x if reduction == 2 else divide_exactly(x.sum(), x.size if reduction else 1)


@elementwise(REAL, to_float=True, layout=None, mistaken_for={"prior_dist": "epsilon"})
def label_smooth(label: Operand, prior_dist: Operand | None = None, epsilon: Factor = 0.1) -> Array:
    """Softens one-hot labels: `(1 - epsilon) * label + epsilon * prior_dist`.

    Args:
        label: `[..., classes]`.
        prior_dist: `[classes]`, or any shape that broadcasts to the labels'. By default uniform.

    Returns:
        An array of the shape of `label`.

    Example:
        >>> px.label_smooth([[1.0, 0.0]], epsilon=0.5)
        Array([[0.75, 0.25]], dtype=float32)
    """
    check_min_rank(1, label=label)
    if prior_dist is None:
        return (1 - epsilon) * label + epsilon * (1 / max(label.shape[-1], 1))
    return (1 - epsilon) * label + epsilon * broadcast_into(label.shape, "prior_dist", prior_dist)
