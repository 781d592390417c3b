"""Attention with the conventions of xFormers' kernel."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.dtypes import INTEGER, check_dtype
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Index, Int, Operand, Tensor
from phijax.core.shapes import check_shape
from phijax.core.value_checks import check_within
from phijax.definitions.attention import attend
from phijax.definitions.attention_scores import Masks, Options, Scoring
from phijax.ops.attention.arguments import (
    causal_window,
    draws_for,
    read_bias,
    read_heads,
    read_randomness,
    scores_shape,
)
from phijax.ops.attention.sequences import Within, read_pairs, spans_around

__all__ = ["memory_efficient_attention"]

_LSE_MULTIPLE = 32


class MemoryEfficientAttention(NamedTuple):
    output: Array
    logsumexp: Array
    seed_and_offset: Array


@op(draws=draws_for("dropout_p", key="dropout_key"), mistaken_for={"bias": "dropout_p"})
def memory_efficient_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    bias: Tensor | None = None,
    cu_seqlens_q: Index | None = None,
    cu_seqlens_k: Index | None = None,
    causal_diagonal: Index | None = None,
    seqlen_k: Index | None = None,
    max_seqlen_q: Int = -1,
    max_seqlen_k: Int = -1,
    causal: Flag = False,
    dropout_p: Factor = 0.0,
    scale: Factor = -1.0,
    is_test: Flag = False,
    *,
    dropout_key: Tensor | None = None,
) -> MemoryEfficientAttention:
    """`flash_attn`, whose causal mask starts at the first key, and with optional lengths.

    Args:
        query: `[batch, queries, heads, depth]`, and `key` and `value` as for `flash_attn`.
        bias: Is added to the scores, as `attn_mask` is.
        cu_seqlens_q: With `cu_seqlens_k`, makes sequences of a batch of 1, as for
            `flash_attn_unpadded`. A negative `max_seqlen_q` or `max_seqlen_k` sets no limit.
        causal_diagonal: `[sequences]`. If `causal`, query `i` sees the keys up to `i` plus this.
        seqlen_k: `[sequences]`: how many of its keys each uses.
        scale: A negative one stands for `1 / sqrt(depth)`.
        dropout_key: What other random ops call `key`.

    Returns:
        `output`; the log-sum-exp, `[sequences, heads, queries]`, padded with `inf` to a multiple of
        32 queries, of which it has none if `is_test`; and the two integers that decided dropout.

    Example:
        >>> q, x = jnp.zeros([1, 2, 1, 1]), jnp.array([1.0, 3.0, 7.0]).reshape(1, 3, 1, 1)
        >>> px.memory_efficient_attention(q, x, x, causal=True).output.ravel()
        Array([1., 2.], dtype=float32)
    """
    q, k, v = read_heads(4, query=query, key=key, value=value)
    scale = jnp.where(scale < 0, max(q.shape[3], 1) ** -0.5, scale)
    randomness = read_randomness("dropout_p", dropout_p, is_test, None, dropout_key)
    if cu_seqlens_q is None and cu_seqlens_k is None:
        spans = _spans(q, k, causal, causal_diagonal, seqlen_k)
        masks = Masks(read_bias("bias", bias, scores_shape(q, k)), spans)
        window = (None, q.shape[1] - k.shape[1] if causal and spans is None else None)
        done = attend(q, k, v, Scoring(scale, masks, randomness.dropout(q, k)), Options(window))
        out, lse = done.out, done.log_sum_exp(np.inf)
    else:
        if cu_seqlens_q is None or cu_seqlens_k is None:
            raise ArgumentValueError("cu_seqlens_q and cu_seqlens_k", "both or neither", "one")
        check_shape((1, *q.shape[1:]), query=q)
        longest = [None if n < 0 else n for n in (max_seqlen_q, max_seqlen_k)]
        queries, keys = read_pairs((cu_seqlens_q, cu_seqlens_k), (q.shape[1], k.shape[1]), longest)
        keys = keys.using("seqlen_k", seqlen_k, "cu_seqlens_k")
        diagonals = _for_each("causal_diagonal", causal_diagonal, len(keys.starts), 0)
        within = Within(queries, keys, Options(causal_window(causal)), scale, randomness, diagonals)
        out, lse = _in_sequences(within, q[0], k[0], v[0], bias)
    lse = jnp.pad(lse, [(0, 0), (0, 0), (0, -lse.shape[2] % _LSE_MULTIPLE)], constant_values=np.inf)
    lse = lse[..., :0] if is_test else lse
    return MemoryEfficientAttention(out.astype(q.dtype), lse, randomness.seed_offset)


def _for_each(name: str, x: Array | None, count: int, default: int) -> Array:
    if x is None:
        return jnp.full(count, default, np.int32)
    check_dtype(INTEGER, **{name: x})
    check_shape((count,), **{name: x})
    return x.astype(np.int32)


def _spans(
    q: Array, k: Array, causal: bool, diagonals: Array | None, lengths: Array | None
) -> Array | None:
    if diagonals is None and lengths is None:
        return None
    if lengths is not None:
        check_within("seqlen_k", 0, k.shape[1])
    first = _for_each("causal_diagonal", diagonals, q.shape[0], 0)[:, None, None]
    used = _for_each("seqlen_k", lengths, q.shape[0], k.shape[1])[:, None, None]
    own_keys = first + jnp.arange(q.shape[1], dtype=np.int32)[None, None]
    return spans_around(own_keys, used, causal_window(causal))


def _in_sequences(
    within: Within, q: Array, k: Array, v: Array, bias: Array | None
) -> tuple[Array, Array]:
    if bias is None:
        done = within.packed(q, k, v)
        return done.out, within.queries.pad(done.log_sum_exp(np.inf)[0].T, np.inf).mT
    bias = read_bias("bias", bias, within.padded_shape(q.shape[1]))
    done, _ = within.padded(q, k, v, bias, False)
    return within.queries.unpad(done.out)[None], done.log_sum_exp(np.inf)
