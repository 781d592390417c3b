"""Attention in a padded batch, with the heads first."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.dtypes import INTEGER, check_dtype
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Index, Int, Operand, Tensor
from phijax.core.shapes import check_at_least, check_rank, check_shape
from phijax.core.value_checks import check_within
from phijax.definitions.attention import attend
from phijax.definitions.attention_scores import Masks, Options, Scoring
from phijax.ops.attention.arguments import causal_window, read_bias, read_heads, scores_shape
from phijax.ops.attention.sequences import spans_around

__all__ = ["variable_length_memory_efficient_attention"]


@op(mistaken_for={"mask": "scale"})
def variable_length_memory_efficient_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    seq_lens: Index,
    kv_seq_lens: Index,
    mask: Tensor | None = None,
    scale: Factor | None = None,
    causal: Flag = False,
    pre_cache_length: Int = 0,
) -> Array:
    """Attention from the first queries of each example to its first keys.

    Args:
        query: `[batch, heads, queries, depth]`.
        key: `[batch, groups, keys, depth]`, and `value` is `[batch, groups, keys, size]`.
        seq_lens: `[batch]` or `[batch, 1]`: how many queries count. The others give zeros.
        kv_seq_lens: Likewise for the keys, beyond the first `pre_cache_length`.
        mask: Is added to the scores, `[batch, heads, queries, keys]`. Its last two sizes may be
            larger.
        scale: By default `1 / sqrt(depth)`.
        causal: Whether query `i` sees only the keys up to `i`, counted from the very first.

    Returns:
        `[batch, heads, queries, size]`.

    Example:
        >>> q, x = jnp.zeros([1, 1, 2, 1]), jnp.array([1.0, 3.0, 7.0]).reshape(1, 1, 3, 1)
        >>> px.variable_length_memory_efficient_attention(q, x, x, [1], [2]).ravel()
        Array([2., 0.], dtype=float32)
    """
    given = {"query": query, "key": key, "value": value}
    check_rank(4, **given)
    check_at_least(0, pre_cache_length=pre_cache_length)
    q, k, v = read_heads(4, **{name: x.swapaxes(1, 2) for name, x in given.items()})
    queries = read_lengths("seq_lens", seq_lens, q.shape[0], q.shape[1])
    keys = read_lengths("kv_seq_lens", kv_seq_lens, q.shape[0], k.shape[1] - pre_cache_length)
    bias = read_corner("mask", mask, scores_shape(q, k))
    diagonal = 0 if causal else None
    out = attend_padded(q, k, v, (queries, keys + pre_cache_length), diagonal, bias, scale)
    return out.swapaxes(1, 2).astype(q.dtype)


def read_lengths(name: str, lengths: Array, batch: int, most: int) -> Array:
    """`[batch]` of int32."""
    check_dtype(INTEGER, **{name: lengths})
    check_shape((batch, 1) if lengths.ndim == 2 else (batch,), **{name: lengths})
    check_within(name, 0, most)
    return lengths.ravel().astype(int).clip(0, most).astype(np.int32)


def read_corner(name: str, mask: Array | None, shape: tuple[int, ...]) -> Array | None:
    """`read_bias` for a mask that may have been made for longer sequences."""
    if mask is not None and mask.ndim > 1:
        mask = mask[..., : shape[2], : shape[3]]
    return read_bias(name, mask, shape)


def attend_padded(
    q: Array,
    k: Array,
    v: Array,
    lengths: tuple[Array, Array],
    diagonal: int | None,
    bias: Array | None,
    scale: Array | None = None,
) -> Array:
    """`lengths` count each example's queries and keys. Query `i` sees keys up to `i + diagonal`."""
    positions = jnp.arange(q.shape[1], dtype=np.int32)[None]
    is_used, keys = positions < lengths[0][:, None], lengths[1][:, None]
    spans = spans_around(positions + (diagonal or 0), keys, causal_window(diagonal is not None))
    spans = jnp.where(is_used[..., None], spans, keys[..., None])  # They must never decrease.
    q = jnp.where(is_used[..., None, None], q, 0)
    out: Array = attend(q, k, v, Scoring(scale, Masks(bias, spans[:, None])), Options()).out
    return out
