"""Chooses each token's experts, up to a capacity, and joins what they give."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import FLOATING, INTEGER, REAL, canonical, check_dtype, widen_half
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Index, Int, Operand, Tensor
from phijax.core.shapes import check_at_least, check_rank, check_shape
from phijax.definitions.indexing import checked_index, read_at
from phijax.definitions.loops import loop_sum
from phijax.definitions.numerics import straight_through
from phijax.definitions.sort import top_indices
from phijax.ops.fused.steps import plus
from phijax.ops.reduction.counting import int_bincount

__all__ = ["cal_aux_loss", "expand_modality_expert_id", "moe_combine", "moe_gate_dispatch"]


class GateDispatch(NamedTuple):
    y: Array
    combine_weights: Array
    scatter_index: Array
    expert_offset: Array
    expert_id: Array


class AuxLoss(NamedTuple):
    l_aux_loss: Array
    seqlen_float: Array
    ce: Array


@op(mistaken_for={"corr_bias": "k"})
def moe_gate_dispatch(
    x: Tensor, gate_logits: Tensor, corr_bias: Tensor | None, k: Int, capacity: Int, use_pad: Flag
) -> GateDispatch:
    """Copies each token to the `k` experts with its highest gates, as long as they have room.

    Args:
        x: `[tokens, width]`.
        gate_logits: `[tokens, experts]`. Despite the name they are used as they are, so apply the
            softmax first. Of equal ones, the first wins.
        corr_bias: `[experts]`, which is added to the gates for the choice alone.
        capacity: How many tokens an expert takes. It drops the others.
        use_pad: Whether each expert has `capacity` rows, which it fills with first choices, then
            with second ones, and so on. If not, each token that chose it has a row, in order.

    Returns:
        `y`, of `[experts * capacity, width]` or else `[tokens * k, width]`, with zeros in unused
        rows; `combine_weights`, `[tokens, k]`, the chosen gates; `scatter_index`, `[k, tokens]`,
        their rows in `y`; `expert_offset`, `[experts]`, the running total of choices; and
        `expert_id`, `[tokens, k]`. A choice that was dropped has the weight 0 and the row 0.

    Example:
        >>> gates = [[0.25, 0.75], [0.875, 0.125]]
        >>> px.moe_gate_dispatch([[1.0], [2.0]], gates, None, 1, 2, True).y.ravel()
        Array([2., 0., 1., 0.], dtype=float32)
    """
    check_dtype(FLOATING, x=x, gate_logits=gate_logits)
    check_rank(2, x=x, gate_logits=gate_logits)
    tokens, experts = x.shape[0], gate_logits.shape[1]
    check_shape((tokens, experts), gate_logits=gate_logits)
    check_at_least(0, capacity=capacity)
    if not 0 < k <= experts:
        raise ArgumentValueError("k", f"1 to {experts}, the number of experts", k)
    gates = widen_half(gate_logits)
    scores = plus(gates, "corr_bias", corr_bias)
    chosen = top_indices(stop_gradient(scores), k, True).astype(np.int32)
    counts = int_bincount(chosen, 0, experts, "int32")
    offsets = jnp.cumsum(counts)
    rows = _sorted_places(chosen.T).T if use_pad else _sorted_places(chosen)
    places = rows - (offsets - counts)[chosen]
    rows, size = (chosen * capacity + places, experts * capacity) if use_pad else (rows, tokens * k)
    is_kept = places < min(capacity, np.iinfo(np.int32).max)
    return GateDispatch(
        copied_to(x, jnp.where(is_kept, rows, size), size),
        jnp.where(is_kept, jnp.take_along_axis(gates, chosen, 1), 0),
        jnp.where(is_kept, rows, 0).T,
        offsets.astype(canonical("int64")),
        chosen,
    )


def _sorted_places(keys: Array) -> Array:
    """Where a stable sort puts each element."""
    order = jnp.argsort(keys.ravel(), stable=True)
    places = jnp.arange(keys.size, dtype=np.int32)
    return jnp.zeros_like(places).at[order].set(places, unique_indices=True).reshape(keys.shape)


def copied_to(x: Array, rows: Array, size: int) -> Array:
    """`size` rows, with `x[i]` in each of `rows[i]` that is below that, and zeros in the others."""
    tokens = lax.broadcasted_iota(np.int32, rows.shape, 0)
    sources = jnp.full(size, x.shape[0], np.int32).at[rows].set(tokens, mode="drop")
    return read_at(x, [sources], fill=0)


@op(takes=FLOATING, keeps_half=True)
def moe_combine(x: Operand, combine_weights: Tensor, scatter_index: Index) -> Array:
    """Each token's weighted sum of what its experts gave.

    `y[t] = sum(combine_weights[t, j] * x[scatter_index[t, j]])` over its choices `j`. A row with
    the weight 0 may hold anything.

    Args:
        x: `[rows, width]`.
        combine_weights: `[tokens, k]`.
        scatter_index: `[tokens, k]`, the transpose of what `moe_gate_dispatch` gives.

    Returns:
        `[tokens, width]`, in the dtype of `x`.

    Example:
        >>> px.moe_combine([[1.0], [10.0]], [[0.5, 0.25]], [[1, 0]])
        Array([[5.25]], dtype=float32)
    """
    check_dtype(FLOATING, combine_weights=combine_weights)
    check_rank(2, x=x, combine_weights=combine_weights)
    check_shape(combine_weights.shape, scatter_index=scatter_index)
    rows = checked_index("scatter_index", scatter_index, x.shape[0], from_end=False)
    return weighted_sum(x, rows, combine_weights)


def weighted_sum(x: Array, rows: Array, weights: Array) -> Array:
    """Of `x[rows[i]]` for each `i`, a choice at a time. One with the weight 0 may hold NaN."""

    def term(j: Array, x: Array, rows: Array, weights: Array) -> Array:
        own, weight = read_at(x, [rows[j]]), weights[j][:, None]
        return weight * jnp.where((weight == 0) & ~jnp.isfinite(own), 0, own)

    if not rows.size:
        return jnp.zeros((rows.shape[0], x.shape[1]), x.dtype)
    wide, count = widen_half(x), jnp.asarray(rows.shape[1], np.int32)
    return loop_sum(term, count, wide, rows.T, weights.T.astype(wide.dtype)).astype(x.dtype)


@op
def expand_modality_expert_id(
    expert_id: Tensor,
    num_expert_per_modality: Int,
    group_size: Int,
    modality_offset: Int,
    is_group_expert: Flag,
) -> Array:
    """Renumbers the experts of one of two modalities, such as text and images, among those of both.

    Each device has `n = num_expert_per_modality` experts of the first modality, and then as many of
    the second. So `e` becomes `e // n * 2 * n + modality_offset * n + e % n`, unless `n` is 0.

    Args:
        expert_id: `[tokens, k]`, as is the result.
        modality_offset: 0 for the first modality, and 1 for the second.
        is_group_expert: Whether choice `j` counts within group `j`, so that `j * group_size` is
            added to it first.

    Example:
        >>> px.expand_modality_expert_id([[0, 1, 2]], 2, 0, 1, False)
        Array([[2, 3, 6]], dtype=int32)
    """
    check_dtype(INTEGER, expert_id=expert_id)
    check_rank(2, expert_id=expert_id)
    ids, n = expert_id, num_expert_per_modality
    if is_group_expert:
        ids += lax.broadcasted_iota(ids.dtype, ids.shape, 1) * group_size
    if n <= 0:
        return ids
    return ids + (lax.div(ids, jnp.full_like(ids, n)) + modality_offset) * n


@op(takes=FLOATING)
def cal_aux_loss(
    gate_prob: Operand,
    dispatch_mask: Tensor,
    tokens_mask: Tensor | None,
    dispatch_tokens_mask: Tensor | None,
    num_experts: Int,
    use_group: Flag,
    moe_k: Int,
    clip_min: Factor,
) -> AuxLoss:
    """The loss that spreads tokens evenly over the experts, as in GShard.

    `loss = num_experts * sum(ce * gate_prob.sum(0) / n)`, where `ce = dispatch_mask.sum(0) / n`.
    Only `gate_prob` has a gradient.

    Args:
        gate_prob: `[tokens, experts]`.
        dispatch_mask: `[tokens, experts]`, with 1 for each choice, or its sums, `[experts]`.
        tokens_mask: `[tokens]`, whose sum is `n`. By default `n` is `gate_prob.size / num_experts`.
        dispatch_tokens_mask: The same for the tokens of all devices, which takes its place. If it
            has another length, the loss is multiplied by the ratio of their sums. As in Paddle,
            the gradient is not.
        use_group: Whether the loss is divided by `moe_k`.
        clip_min: The least that a sum of a mask counts as.

    Returns:
        The loss; `n`, under the name `seqlen_float`; and `ce`, of `[experts]`.

    Example:
        >>> px.cal_aux_loss([[0.75, 0.25]], [1, 0], None, None, 2, False, 1, 1e-6).l_aux_loss
        Array(1.5, dtype=float32)
    """
    check_rank(2, gate_prob=gate_prob)
    check_at_least(1, num_experts=num_experts, moe_k=moe_k if use_group else 1)
    check_rank((1, 2), dispatch_mask=dispatch_mask)
    check_shape((*dispatch_mask.shape[:-1], gate_prob.shape[1]), dispatch_mask=dispatch_mask)

    def total(name: str, mask: Array) -> Array:
        check_dtype(REAL, **{name: mask})
        return stop_gradient(mask).astype(gate_prob.dtype).sum(0)

    count, ratio = jnp.asarray(gate_prob.size, gate_prob.dtype) / num_experts, None
    if tokens_mask is not None:
        check_shape(gate_prob.shape[:1], tokens_mask=tokens_mask)
        count = total("tokens_mask", tokens_mask)
    if dispatch_tokens_mask is not None:
        check_rank(1, dispatch_tokens_mask=dispatch_tokens_mask)
        own, count = count, total("dispatch_tokens_mask", dispatch_tokens_mask)
        if tokens_mask is not None and tokens_mask.shape != dispatch_tokens_mask.shape:
            ratio = count / jnp.maximum(own, clip_min)
    count = jnp.maximum(count, clip_min)
    shares = total("dispatch_mask", jnp.atleast_2d(dispatch_mask)) / count
    loss = (shares * gate_prob.sum(0)).sum() / count * (num_experts / (moe_k if use_group else 1))
    return AuxLoss(loss if ratio is None else straight_through(loss * ratio, loss), count, shares)
