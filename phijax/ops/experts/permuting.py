"""Sorts tokens by the experts that were chosen for them, dropping none, and back again."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.dtypes import FLOATING, check_dtype, widen_half
from phijax.core.errors import ArgumentValueError, ErrorTemplate
from phijax.core.op import host_op, op
from phijax.core.parameters import Flag, Index, Int, Ints, Tensor, read_flag, read_int, read_ints
from phijax.core.shapes import check_at_least, check_rank, check_shape
from phijax.core.value_checks import check_values
from phijax.definitions.indexing import checked_index, read_at
from phijax.ops.experts.routing import copied_to, weighted_sum

__all__ = ["moe_permute", "moe_unpermute"]


class Permuted(NamedTuple):
    hidden_states_unzipped: Array
    zipped_expertwise_rowmap: Array
    token_prob_unzipped: Array
    scale_unzipped: Array
    expert_indices: Array


class Unpermuted(NamedTuple):
    hidden_states: Array
    expert_prob_topk: Array


@host_op
def moe_permute(
    hidden_states: Tensor,
    scale: Tensor | None,
    expert_routemap_topk: Index,
    expert_prob_topk: Tensor,
    num_experts: Int,
    tokens_per_expert: Ints,
    padding_alignment: Int,
    do_gather: Flag = True,
    using_ue8m0_scale: Flag = False,
    return_expert_indices: Flag = False,
    override_buffer_size: Int = -1,
) -> Permuted:
    """Copies each token to its experts' rows, which lie one after another, as `batched_gemm` needs.

    Args:
        hidden_states: `[tokens, width]`.
        scale: Must be None, and `using_ue8m0_scale` False: they are for FP8.
        expert_routemap_topk: `[tokens, k]`: each token's distinct experts, with -1 for none.
        expert_prob_topk: `[tokens, k]`: their weights.
        tokens_per_expert: `[num_experts]`: how often each was chosen. They decide the size.
        padding_alignment: Each expert's rows are padded with zeros to a multiple of this.
        do_gather: If False, the first result has no rows.
        override_buffer_size: Unless -1, the number of rows, so that `tokens_per_expert` is not
            read. Use it under jit: with an alignment of 1, `tokens * k` is enough.

    Returns:
        The tokens, `[rows, width]`; the row of each token at each expert or else -1,
        `[tokens, num_experts]`; each row's weight, `[rows]`; an empty array; and, empty unless
        `return_expert_indices`, each row's expert or else -1, `[rows]`.

    Example:
        >>> x, experts, weights = [[1.0], [2.0]], [[1, -1], [0, 1]], jnp.ones([2, 2])
        >>> px.moe_permute(x, None, experts, weights, 2, [1, 2], 2)[0].ravel()
        Array([2., 0., 1., 2.], dtype=float32)
    """
    if scale is not None or read_flag("using_ue8m0_scale", using_ue8m0_scale):
        expected = "None, and using_ue8m0_scale False"
        raise ArgumentValueError("scale", expected, "otherwise", "FP8 is left out")
    experts = read_int("num_experts", num_experts)
    alignment = read_int("padding_alignment", padding_alignment)
    check_at_least(1, num_experts=experts, padding_alignment=alignment)
    size, counts = read_int("override_buffer_size", override_buffer_size), None
    if size < 0:
        given = read_ints("tokens_per_expert", tokens_per_expert)
        check_at_least(0, tokens_per_expert=given)
        size, counts = sum(n + -n % alignment for n in given), np.array(given, np.int32)
    arrays = hidden_states, expert_routemap_topk, expert_prob_topk, counts
    return _permute(*arrays, experts, alignment, size, do_gather, return_expert_indices)


@op
def _permute(
    hidden_states: Tensor,
    expert_routemap_topk: Index,
    expert_prob_topk: Tensor,
    tokens_per_expert: Index | None,
    experts: Int,
    alignment: Int,
    size: Int,
    do_gather: Flag,
    return_expert_indices: Flag,
) -> Permuted:
    """The counts are traced, so that only a new size compiles."""
    check_dtype(FLOATING, hidden_states=hidden_states, expert_prob_topk=expert_prob_topk)
    check_rank(2, hidden_states=hidden_states)
    chosen = _read_choices(expert_routemap_topk, hidden_states.shape[0], experts)
    check_shape(chosen.shape, expert_prob_topk=expert_prob_topk)
    tokens = lax.broadcasted_iota(np.int32, chosen.shape, 0)
    is_chosen = jnp.zeros((chosen.shape[0], experts), np.int32)
    is_chosen = is_chosen.at[tokens, chosen].set(1, mode="drop")
    counts = is_chosen.sum(0, dtype=np.int32)
    padded = counts + -counts % alignment
    if tokens_per_expert is not None:
        check_shape((experts,), tokens_per_expert=tokens_per_expert)
    _check_counts(experts, alignment, size, tokens_per_expert is not None)
    rowmap = (jnp.cumsum(padded) - padded)[None] + jnp.cumsum(is_chosen, 0) - 1
    rowmap = jnp.where(is_chosen, rowmap, -1)
    rows = rowmap.at[tokens, chosen].get(mode="fill", fill_value=size)

    def by_row(values: Array, fill: int) -> Array:
        return jnp.full(size, fill, values.dtype).at[rows].set(values, mode="drop")

    return Permuted(
        copied_to(hidden_states, rows, size) if do_gather else hidden_states[:0],
        rowmap,
        by_row(widen_half(expert_prob_topk), 0),
        jnp.zeros(0, np.float32),
        by_row(chosen, -1) if return_expert_indices else jnp.zeros(0, np.int32),
    )


def _check_counts(experts: int, alignment: int, size: int, are_given: bool) -> None:
    name, numbers = "expert_routemap_topk", np.arange(experts)

    def repeats(x: Any) -> tuple[Any, Any]:
        return (x >= 0) & ((x[:, :, None] == x[:, None]).sum(2) > 1), x

    def counts(x: Any) -> Any:
        return (x.astype(int)[..., None] == numbers[None, None]).sum((0, 1))

    def overflows(x: Any) -> tuple[Any, Any]:
        return (-(-counts(x) // alignment)).sum() * alignment > size, np.asarray(size)

    check_values(repeats, ErrorTemplate(ArgumentValueError, name, "distinct experts in a row"))
    if are_given:
        error = ErrorTemplate(ArgumentValueError, "tokens_per_expert", "the counts of the choices")
        check_values(lambda x, given: (counts(x) != given, given), error, name, error.argument)
    else:
        error = ErrorTemplate(ArgumentValueError, "override_buffer_size", "room for all the rows")
        check_values(overflows, error, name)


def _read_choices(choices: Array, tokens: int, experts: int) -> Array:
    """With `experts` in place of -1."""
    name = "expert_routemap_topk"
    check_rank(2, **{name: choices})
    check_shape((tokens, choices.shape[1]), **{name: choices})
    return checked_index(name, choices, experts, from_end=False, besides=-1).astype(np.int32)


@op
def moe_unpermute(
    hidden_states_unzipped: Tensor,
    zipped_expertwise_rowmap: Index,
    expert_routemap_topk: Index,
    token_prob_unzipped: Tensor,
    total_zipped_tokens_num: Int,
    num_experts: Int,
    use_mix_precision: Flag = True,
    using_weighted_combine: Flag = False,
) -> Unpermuted:
    """Adds up the rows that `moe_permute` made of each token.

    Args:
        hidden_states_unzipped: `[rows, width]`: what the experts gave.
        zipped_expertwise_rowmap: `[total_zipped_tokens_num, num_experts]`, from `moe_permute`.
        expert_routemap_topk: `[total_zipped_tokens_num, k]`, as given to `moe_permute`.
        token_prob_unzipped: `[rows]` or `[rows, 1]`: each row's weight.
        use_mix_precision: Has no effect: half precision is always added in float32.
        using_weighted_combine: Whether the rows are multiplied by their weights.

    Returns:
        The sums, `[tokens, width]`, and the weights, `[tokens, k]`, with 0 for the expert -1.

    Example:
        >>> y, weights = [[1.0], [10.0]], [0.5, 0.25]
        >>> px.moe_unpermute(y, [[0, 1]], [[1, 0]], weights, 1, 2, using_weighted_combine=True)[0]
        Array([[3.]], dtype=float32)
    """
    x, weights, tokens = hidden_states_unzipped, token_prob_unzipped, total_zipped_tokens_num
    check_dtype(FLOATING, hidden_states_unzipped=x, token_prob_unzipped=weights)
    check_rank(2, hidden_states_unzipped=x)
    size = x.shape[0]
    check_shape((size, 1) if weights.ndim == 2 else (size,), token_prob_unzipped=weights)
    check_shape((tokens, num_experts), zipped_expertwise_rowmap=zipped_expertwise_rowmap)
    chosen = _read_choices(expert_routemap_topk, tokens, num_experts)
    rowmap = checked_index(
        "zipped_expertwise_rowmap", zipped_expertwise_rowmap, size, from_end=False, besides=-1
    )
    # A row that is past the end, as where the buffer was too small, gives NaN.
    is_used = jnp.take_along_axis(zipped_expertwise_rowmap >= 0, chosen, 1, "fill", False)
    rows = jnp.where(is_used, jnp.take_along_axis(rowmap, chosen, 1, "clip"), size)
    weights = jnp.where(is_used, widen_half(read_at(weights.ravel(), [rows])), 0)
    factors = weights if using_weighted_combine else is_used
    return Unpermuted(weighted_sum(x, rows, factors), weights)
