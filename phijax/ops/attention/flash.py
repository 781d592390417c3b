"""Attention over a batch of sequences of one length."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import FLOATING, INTEGER, INTEGRAL, check_dtype
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Float, Index, Int, Operand, Tensor, Text
from phijax.core.shapes import check_rank, check_shape
from phijax.definitions.attention import attend, weights_of
from phijax.definitions.attention_scores import MASK_BLOCK, Masks, Options, Scoring
from phijax.ops.attention.arguments import (
    Randomness,
    causal_window,
    descaled,
    draws_for,
    read_bias,
    read_heads,
    read_randomness,
    scores_shape,
    unpack,
    v3_options,
    v3_result,
    with_value_queries,
)

__all__ = [
    "calc_reduced_attn_scores",
    "flash_attn",
    "flash_attn_qkvpacked",
    "flash_attn_v3",
    "flashmask_attention",
    "flashmask_attention_v2",
]


class FlashAttn(NamedTuple):
    out: Array
    softmax: Array | None
    softmax_lse: Array
    seed_offset: Array


class FlashAttnV3(NamedTuple):
    out: Array
    softmax_lse: Array


@op(draws=draws_for("dropout"), mistaken_for={"fixed_seed_offset": "dropout"})
def flash_attn(
    q: Operand,
    k: Operand,
    v: Operand,
    fixed_seed_offset: Index | None = None,
    attn_mask: Tensor | None = None,
    dropout: Factor = 0.0,
    causal: Flag = False,
    return_softmax: Flag = False,
    is_test: Flag = False,
    rng_name: Text = "",
    *,
    key: Tensor | None = None,
) -> FlashAttn:
    """Scaled dot-product attention, with grouped heads.

    `out = dropout(softmax(q @ k.T / sqrt(depth) + attn_mask)) @ v` for each head. A query that
    sees no key gives zeros.

    Args:
        q: `[batch, queries, heads, depth]`.
        k: `[batch, keys, groups, depth]`. Neighbouring heads of `q` share a group.
        v: `[batch, keys, groups, size]`.
        fixed_seed_offset: Two integers that decide the dropout, in place of `key`.
        attn_mask: Broadcasts to `[batch, heads, queries, keys]`. Bools are True for what is seen.
        causal: Whether query `i` sees only the keys up to `i + keys - queries`.
        is_test: Turns dropout off.
        rng_name: Has no effect: `key` stands for Paddle's generators.

    Returns:
        `out` of `[batch, queries, heads, size]`; with `return_softmax`, the weights after dropout,
        `[batch, heads, queries, keys]`; each query's log-sum-exp, `[batch, heads, queries]`, which
        is `inf` if it sees no key; and the `fixed_seed_offset` that repeats this dropout.

    Example:
        >>> x = jnp.array([1.0, 3.0]).reshape(1, 2, 1, 1)
        >>> px.flash_attn(0 * x, x, x, causal=True).out.ravel()
        Array([1., 2.], dtype=float32)
    """
    q, k, v = read_heads(4, q=q, k=k, v=v)
    masks = Masks(read_bias("attn_mask", attn_mask, scores_shape(q, k)))
    randomness = read_randomness("dropout", dropout, is_test, fixed_seed_offset, key)
    return _flash(q, k, v, masks, randomness, causal, return_softmax)


@op(draws=draws_for("dropout"), mistaken_for={"fixed_seed_offset": "dropout"})
def flash_attn_qkvpacked(
    qkv: Operand,
    fixed_seed_offset: Index | None = None,
    attn_mask: Tensor | None = None,
    dropout: Factor = 0.0,
    causal: Flag = False,
    return_softmax: Flag = False,
    is_test: Flag = False,
    rng_name: Text = "",
    *,
    key: Tensor | None = None,
) -> FlashAttn:
    """`flash_attn` of queries, keys and values that are packed in one array.

    Args:
        qkv: `[batch, length, heads / groups + 2, groups, depth]`. Along its third axis come the
            queries, then the keys, and last the values.

    Returns:
        The results of `flash_attn`, with an `out` of `[batch, length, heads, depth]`.

    Example:
        >>> px.flash_attn_qkvpacked(jnp.ones([2, 5, 4, 3, 8])).out.shape
        (2, 5, 6, 8)
    """
    q, k, v = unpack(5, qkv)
    masks = Masks(read_bias("attn_mask", attn_mask, scores_shape(q, k)))
    randomness = read_randomness("dropout", dropout, is_test, fixed_seed_offset, key)
    return _flash(q, k, v, masks, randomness, causal, return_softmax)


def _flash(
    q: Array,
    k: Array,
    v: Array,
    masks: Masks,
    randomness: Randomness,
    causal: bool,
    return_softmax: bool,
) -> FlashAttn:
    scoring = Scoring(None, masks, randomness.dropout(q, k))
    options = Options(causal_window(causal))
    done = attend(q, k, v, scoring, options)
    weights = weights_of(q, k, scoring, options, done).astype(q.dtype) if return_softmax else None
    out = done.out.astype(q.dtype)
    return FlashAttn(out, weights, done.log_sum_exp(np.inf), randomness.seed_offset)


@op
def flash_attn_v3(
    q: Operand,
    k: Operand,
    v: Operand,
    q_v_: Tensor | None = None,
    q_descale_: Tensor | None = None,
    k_descale_: Tensor | None = None,
    v_descale_: Tensor | None = None,
    softmax_scale: Factor | None = None,
    is_causal: Flag = False,
    window_size_left: Int = -1,
    window_size_right: Int = -1,
    softcap: Float = 0.0,
    num_splits: Int = 1,
    manual_set_pack_gqa: Flag = False,
    pack_gqa_: Flag = False,
    sm_margin: Int = 0,
) -> FlashAttnV3:
    """`flash_attn` with a scale, a sliding window and capped scores, and with no dropout.

    The scores are `s = softmax_scale * (q @ k.T + q_v_ @ v.T)`, or `softcap * tanh(s / softcap)`
    unless `softcap` is 0. The last four attributes tune Paddle's kernel, and have no effect.

    Args:
        q_v_: `[batch, queries, heads, size]`.
        q_descale_: `[batch, groups]`, by which `q` is first multiplied. Likewise for `k` and `v`.
        softmax_scale: By default 1 over the square root of the depth, with that of `q_v_`.
        window_size_left: How many keys before its own a query sees, or -1 for all.
        window_size_right: How many after it.

    Returns:
        `out`, which is bfloat16 for 8-bit floats, and the log-sum-exp, `-inf` where no key is seen.

    Example:
        >>> x = jnp.array([1.0, 3.0, 7.0]).reshape(1, 3, 1, 1)
        >>> px.flash_attn_v3(0 * x, x, x, is_causal=True, window_size_left=1).out.ravel()
        Array([1., 2., 5.], dtype=float32)
    """
    q, k, v = given = read_heads(4, q=q, k=k, v=v)
    shape, owners = (k.shape[0], k.shape[2]), jnp.arange(k.shape[0])[:, None]
    q = descaled(q, "q_descale_", q_descale_, shape, owners)
    k = descaled(k, "k_descale_", k_descale_, shape, owners)
    v = descaled(v, "v_descale_", v_descale_, shape, owners)
    q, k = with_value_queries("q_v_", q, k, v, q_v_)
    options = v3_options(is_causal, window_size_left, window_size_right, softcap)
    done = attend(q, k, v, Scoring(softmax_scale), options)
    return FlashAttnV3(v3_result(done.out, given[0]), done.log_sum_exp(-np.inf))


@op(draws=draws_for("dropout"), mistaken_for={"fixed_seed_offset": "dropout"})
def flashmask_attention(
    q: Operand,
    k: Operand,
    v: Operand,
    startend_row_indices: Index,
    fixed_seed_offset: Index | None = None,
    dropout: Factor = 0.0,
    causal: Flag = False,
    return_softmax: Flag = False,
    is_test: Flag = False,
    rng_name: Text = "",
    *,
    key: Tensor | None = None,
) -> FlashAttn:
    """`flash_attn` with a mask that names, for each key, the queries from which it is hidden.

    Args:
        q: `[batch, queries, heads, depth]`, and `k` and `v` are `[batch, keys, groups, depth]`.
        startend_row_indices: `[batch, 1 or groups or heads, keys, n]`. If `causal`, `[a]` hides the
            key from the queries `a:`, and `[a, b]` from `a:b`. If not, `[a, b]` hides it from `a:`
            and `:b`, and `[a, b, c, d]` from `a:b` and `c:d`.

    Returns:
        The results of `flash_attn`, with an `out` of `[batch, queries, heads, depth]`.

    Example:
        >>> x = jnp.array([1.0, 3.0, 7.0]).reshape(1, 3, 1, 1)
        >>> document_ends = jnp.array([2, 2, 3]).reshape(1, 1, 3, 1)
        >>> px.flashmask_attention(0 * x, x, x, document_ends, causal=True).out.ravel()
        Array([1., 2., 7.], dtype=float32)
    """
    q, k, v = read_heads(4, q=q, k=k, v=v)
    masks = Masks(stripes=_stripes(startend_row_indices, q, k, causal))
    randomness = read_randomness("dropout", dropout, is_test, fixed_seed_offset, key)
    return _flash(q, k, v, masks, randomness, causal, return_softmax)


@op
def flashmask_attention_v2(
    q: Operand,
    k: Operand,
    v: Operand,
    startend_row_indices: Index,
    block_mask: Index | None = None,
    softmax_scale: Factor | None = None,
    is_causal: Flag = False,
) -> FlashAttnV3:
    """`flashmask_attention` with a scale and a mask of blocks.

    Args:
        block_mask: `[batch, 1 or groups or heads, queries / 128, keys / 128]`, rounded up. A block
            of 128 queries by 128 keys is hidden where it is 0.

    Returns:
        The results of `flash_attn_v3`, with an `out` of `[batch, queries, heads, depth]`.

    Example:
        >>> x = jnp.array([1.0, 3.0]).reshape(1, 2, 1, 1)
        >>> ends = jnp.array([1, 2]).reshape(1, 1, 2, 1)
        >>> px.flashmask_attention_v2(0 * x, x, x, ends, is_causal=True).out.ravel()
        Array([1., 3.], dtype=float32)
    """
    q, k, v = read_heads(4, q=q, k=k, v=v)
    if block_mask is not None:
        check_dtype(INTEGRAL, block_mask=block_mask)
        counts = [-(-x.shape[1] // MASK_BLOCK) for x in (q, k)]
        _check_by_head("block_mask", block_mask, q, k, *counts)
        block_mask = block_mask.astype(bool).astype(np.int32)
    masks = Masks(stripes=_stripes(startend_row_indices, q, k, is_causal), blocks=block_mask)
    done = attend(q, k, v, Scoring(softmax_scale, masks), Options(causal_window(is_causal)))
    return FlashAttnV3(done.out.astype(q.dtype), done.log_sum_exp(-np.inf))


def _check_by_head(name: str, x: Array, q: Array, k: Array, *last: int) -> None:
    check_rank(4, **{name: x})
    batch = 1 if x.shape[0] == 1 else q.shape[0]
    heads = x.shape[1] if x.shape[1] in (1, k.shape[2]) else q.shape[2]
    check_shape((batch, heads, *last), **{name: x})


def _stripes(indices: Array, q: Array, k: Array, causal: bool) -> Array:
    check_dtype(INTEGER, startend_row_indices=indices)
    _check_by_head("startend_row_indices", indices, q, k, k.shape[1], *indices.shape[-1:])
    counts = (1, 2) if causal else (2, 4)
    if indices.shape[3] not in counts:
        expected = f"a last axis of size {counts[0]} or {counts[1]} where causal is {causal}"
        raise ArgumentValueError("startend_row_indices", expected, f"shape {list(indices.shape)}")
    a, *rest = jnp.unstack(indices.astype(int).clip(0, q.shape[1]).astype(np.int32), axis=3)
    none, end = jnp.zeros_like(a), jnp.full_like(a, q.shape[1])
    if causal:
        return jnp.stack([a, *(rest or [end]), none, none], 2)
    return jnp.stack([a, end, none, *rest] if len(rest) == 1 else [a, *rest], 2)


@op
def calc_reduced_attn_scores(q: Operand, k: Operand, softmax_lse: Tensor) -> Array:
    """How much attention each key gets: `exp(q @ k.T / sqrt(depth) - softmax_lse)`, summed.

    Args:
        softmax_lse: `[batch, heads, queries]`, from `flash_attn`. It may be padded at the end.

    Returns:
        `[batch, heads, 1, keys]`, with float32 for half precision. As in Phi, it has no gradient.

    Example:
        >>> q, k = jnp.zeros([1, 4, 1, 1]), jnp.ones([1, 2, 1, 1])
        >>> px.calc_reduced_attn_scores(q, k, px.flash_attn(q, k, k).softmax_lse).ravel()
        Array([2., 2.], dtype=float32)
    """
    q, k = stop_gradient(read_heads(4, q=q, k=k))
    check_dtype(FLOATING, softmax_lse=softmax_lse)
    check_rank(3, softmax_lse=softmax_lse)
    batch, heads, queries, _ = scores_shape(q, k)
    check_shape((batch, heads, max(queries, softmax_lse.shape[2])), softmax_lse=softmax_lse)
    # These sums are the denominators of an attention from the keys to the queries.
    masks = Masks(-stop_gradient(softmax_lse)[:, :, None, :queries])
    keys = jnp.repeat(k, heads // k.shape[2], 2)
    done = attend(keys, q, q[..., :1], Scoring(None, masks), Options())
    sums: Array = jnp.exp(done.peak) * done.total
    return sums.mT
