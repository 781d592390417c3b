"""Losses over classes. A concrete label out of range raises, and a traced one gives NaN."""

from __future__ import annotations

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from phijax.core.axes import normal_axis, reduced_shape
from phijax.core.dtypes import FLOATING, REAL, check_dtype
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Index, Int, Operand, Tensor
from phijax.core.shapes import (
    broadcast_into,
    check_at_least,
    check_min_rank,
    check_rank,
    check_shape,
)
from phijax.core.value_checks import outside
from phijax.definitions.indexing import checked_index, read_at, without_unit_column
from phijax.definitions.norms import log_normaliser
from phijax.definitions.numerics import divide_or_zero, nan_where, straight_through
from phijax.grad.losses import class_loss_grad
from phijax.ops.activation.smooth import logsigmoid
from phijax.ops.activation.softmax import log_softmax, softmax

__all__ = ["cross_entropy_with_softmax", "hsigmoid_loss", "margin_cross_entropy", "nll_loss"]

_LARGEST_LOGIT = 40


class CrossEntropy(NamedTuple):
    softmax: Array | None
    loss: Array


class WeightedLoss(NamedTuple):
    out: Array
    total_weight: Array


class HierarchicalLoss(NamedTuple):
    out: Array
    pre_out: Array
    w_out: None = None


def _classes(label: Array, count: int, ignore_index: int | None = None) -> tuple[Array, Array]:
    """The labels, with 0 for those that are ignored, and which ones those are."""
    classes = checked_index("label", label, count, from_end=False, besides=ignore_index)
    if ignore_index is None:
        return classes, jnp.zeros(label.shape, bool)
    is_ignored = ~outside(label, ignore_index, ignore_index)
    return jnp.where(is_ignored, 0, classes), is_ignored


def _picked(scores: Array, classes: Array, axis: int) -> Array:
    return jnp.take_along_axis(scores, classes, axis, mode="fill")


@op(takes=FLOATING)
def cross_entropy_with_softmax(
    input: Operand,
    label: Index,
    soft_label: Flag = False,
    use_softmax: Flag = True,
    numeric_stable_mode: Flag = True,
    ignore_index: Int = -100,
    axis: Int = -1,
) -> CrossEntropy:
    """The softmax of logits, and its cross entropy with the labels.

    `loss = -log(softmax[label])`, or `-sum(label * log(softmax))` with `soft_label`.

    Args:
        input: Logits with the classes along `axis`, or probabilities without `use_softmax`.
        label: Classes, in the shape of `input` with size 1 along `axis` or without that axis. With
            `soft_label`, probabilities in the shape of `input`.
        numeric_stable_mode: No effect: the loss is always computed in the stable way.
        ignore_index: A label whose loss is 0.

    Returns:
        `softmax`, of the shape of `input`, and `loss`, with size 1 along `axis`.

    Example:
        >>> px.cross_entropy_with_softmax([[0.0, -200.0]], [[1]]).loss
        Array([[200.]], dtype=float32)
    """
    check_min_rank(1, input=input)
    axis = normal_axis(axis, input.ndim)
    probabilities = softmax(input, axis) if use_softmax else input
    if soft_label:
        check_dtype(REAL, label=label)
        check_shape(input.shape, label=label)
        is_void = (label == 0) & (input == (-jnp.inf if use_softmax else 0))
        logs = log_softmax(input, axis) if use_softmax else jnp.log(jnp.where(is_void, 1, input))
        terms = label.astype(input.dtype) * jnp.where(is_void, 0, logs)
        return CrossEntropy(probabilities, -terms.sum(axis, keepdims=True))
    label = jnp.expand_dims(label, axis) if label.ndim == input.ndim - 1 else label
    check_shape(reduced_shape(input.shape, (axis,), True), label=label)
    classes, is_ignored = _classes(label, input.shape[axis], ignore_index)
    if use_softmax:
        loss = _class_loss(input, classes, is_ignored, axis)
    else:
        loss = 0 - jnp.log(jnp.where(is_ignored, 1, _picked(input, classes, axis)))
    return CrossEntropy(probabilities, nan_where(classes == input.shape[axis], loss))


@op(grad=class_loss_grad)
def _class_loss(x: Tensor, classes: Index, is_ignored: Tensor, axis: Int) -> Array:
    peak, rest = log_normaliser(x, (axis,))
    return jnp.where(is_ignored, 0, rest - (_picked(x, classes, axis) - peak))


@op(takes=FLOATING, mistaken_for={"weight": "ignore_index"})
def nll_loss(
    input: Operand,
    label: Index,
    weight: Operand | None = None,
    ignore_index: Int = -100,
    reduction: Literal["none", "mean", "sum"] = "mean",
) -> WeightedLoss:
    """The negative log likelihood of the labels: `-weight[label] * input[label]` for each.

    Args:
        input: Log probabilities, `[batch, classes, ...]`.
        label: `[batch, ...]`.
        weight: `[classes]`, by default ones.
        ignore_index: A label whose loss and weight are 0.
        reduction: `"mean"` divides the sum by `total_weight`.

    Returns:
        `out`, a scalar, or of the shape of `label` for `"none"`; and the scalar `total_weight`, the
        sum of the labels' weights, which is 0 for `"none"`.

    Example:
        >>> px.nll_loss([[-1.0, -3.0], [-5.0, -7.0]], [1, 0]).out
        Array(4., dtype=float32)
    """
    check_min_rank(2, input=input)
    check_shape(input.shape[:1] + input.shape[2:], label=label)
    classes, is_ignored = _classes(label, input.shape[1], ignore_index)
    weight = jnp.ones(input.shape[1], input.dtype) if weight is None else weight
    check_shape(input.shape[1:2], weight=weight)
    weights = jnp.where(is_ignored, 0, read_at(weight, [classes]))
    loss = weights * jnp.where(is_ignored, 0, -_picked(input, classes[:, None], 1)[:, 0])
    if reduction == "none":
        return WeightedLoss(loss, jnp.zeros((), input.dtype))
    total = weights.sum()
    out = divide_or_zero(loss.sum(), total) if reduction == "mean" else loss.sum()
    return WeightedLoss(out, total)


@op(takes=FLOATING)
def margin_cross_entropy(
    logits: Operand,
    label: Index,
    return_softmax: Flag = False,
    ring_id: Int = 0,
    rank: Int = 0,
    nranks: Int = 1,
    margin1: Factor = 1.0,
    margin2: Factor = 0.5,
    margin3: Factor = 0.0,
    scale: Factor = 64.0,
) -> CrossEntropy:
    """Cross entropy with a margin on the angle to the true class, as in ArcFace.

    The softmax is of `scale * cos(θ)`, where the label's own cosine is replaced by
    `cos(margin1 * θ + margin2) - margin3`.

    Args:
        logits: `[batch, classes]`, the cosines of the angles `θ` between samples and classes.
        label: `[batch]` or `[batch, 1]`.
        nranks: Must be 1, and `rank` 0. To spread the classes over devices, shard `logits`.

    Returns:
        `softmax`, `[batch, classes]` if `return_softmax` and otherwise None, and `loss`,
        `[batch, 1]`.

    Example:
        >>> px.margin_cross_entropy([[1.0, -1.0]], [1], margin2=0, scale=50).loss
        Array([[100.]], dtype=float32)
    """
    check_one_rank(rank, nranks)
    check_rank(2, logits=logits)
    label = without_unit_column(label)
    check_shape(logits.shape[:1], label=label)
    classes = _classes(label, logits.shape[1])[0][:, None]
    cosine = _picked(logits, classes, 1)
    # At -1 and 1 the angle has an infinite derivative, so there it has none.
    is_extreme = jnp.abs(cosine) >= 1
    angle = jnp.arccos(jnp.where(is_extreme, 0, cosine))
    angle = jnp.where(is_extreme, jnp.pi * (cosine < 0), angle)
    is_label = jnp.arange(logits.shape[1]) == classes
    moved = jnp.where(is_label, jnp.cos(margin1 * angle + margin2) - margin3, logits)
    logs = log_softmax(nan_where(classes == logits.shape[1], scale * moved))
    return CrossEntropy(jnp.exp(logs) if return_softmax else None, -_picked(logs, classes, 1))


def check_one_rank(rank: int, nranks: int) -> None:
    if (rank, nranks) != (0, 1):
        hint = "Pass the whole array, sharded with jax.sharding"
        raise ArgumentValueError("rank and nranks", "0 and 1", [rank, nranks], hint)


@op(
    takes=FLOATING,
    mistaken_for={"bias": "num_classes", "path": "num_classes", "code": "num_classes"},
)
def hsigmoid_loss(
    x: Operand,
    label: Index,
    w: Operand,
    bias: Operand | None = None,
    path: Index | None = None,
    code: Index | None = None,
    num_classes: Int = 2,
    is_sparse: Flag = False,
) -> HierarchicalLoss:
    """The hierarchical sigmoid loss, of the binary choices on the way to a label in a tree.

    It is the sum of `softplus(z) - bit * z` over the nodes of the path, where `bit` is the branch
    taken and `z = w[node] @ x + bias[node]`. As in Phi, `z` is clipped to ±40, and each step that a
    shorter path lacks adds log 2.

    Args:
        x: `[batch, features]`.
        label: `[batch]` or `[batch, 1]`: leaves of a complete binary tree with `num_classes` of
            them.
        w: `[nodes, features]`, and `bias` is `[nodes]`. That tree has `num_classes - 1` nodes.
        path: `[batch, depth]`, for another tree: each sample's nodes, ended by a negative one.
        code: `[batch, depth]`, the bits that go with `path`.
        is_sparse: No effect: the gradient is dense.

    Returns:
        The loss `out`, `[batch, 1]`, and the softplus terms `pre_out`, `[batch, depth]`. `w_out` is
        None.

    Example:
        >>> px.hsigmoid_loss([[30.0]], [[0]], [[1.0]]).out
        Array([[30.]], dtype=float32)
    """
    check_rank(2, x=x, w=w)
    check_shape((len(w), x.shape[1]), w=w)
    if (path is None) != (code is None):
        raise ArgumentValueError("path and code", "both or neither", "only one")
    if path is None or code is None:
        label = without_unit_column(label)
        check_shape(x.shape[:1], label=label)
        check_at_least(2, num_classes=num_classes)
        check_shape((max(len(w), num_classes - 1), x.shape[1]), w=w)
        classes = _classes(label, num_classes)[0][:, None]
        ancestors = (classes + num_classes) >> jnp.arange((num_classes - 1).bit_length())
        nodes, bits = jnp.where(classes < num_classes, (ancestors >> 1) - 1, len(w)), ancestors & 1
    else:
        check_shape((x.shape[0], path.shape[-1]), path=path, code=code)
        nodes, bits = jnp.where(path < 0, -1, checked_index("path", path, len(w))), code != 0
    is_on_path = jnp.cumsum(nodes < 0, 1) == 0
    nodes = jnp.where(is_on_path, nodes, 0)
    z = (read_at(w, [nodes]) * x[:, None]).sum(-1)
    if bias is not None:
        z += read_at(broadcast_into((len(w),), "bias", bias.ravel()), [nodes])
    z = jnp.where(is_on_path, straight_through(jnp.clip(z, -_LARGEST_LOGIT, _LARGEST_LOGIT), z), 0)
    terms = -logsigmoid(-z)
    return HierarchicalLoss((terms - bits * z).sum(1, keepdims=True), terms)
