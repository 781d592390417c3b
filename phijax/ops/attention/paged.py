"""Prompts and steps of decoding in one batch, against a paged cache."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.dtypes import FLOATING, INTEGER, check_dtype
from phijax.core.errors import ArgumentIndexError, ArgumentValueError, ErrorTemplate
from phijax.core.op import op
from phijax.core.parameters import Flag, Float, Index, Int, Shaped, Tensor
from phijax.core.shapes import check_rank, check_shape
from phijax.core.value_checks import already_checked, outside, report_fault
from phijax.definitions.attention_scores import Options
from phijax.ops.attention.arguments import by_head, causal_window, read_bias, scores_shape
from phijax.ops.attention.padded import attend_padded, read_corner, read_lengths
from phijax.ops.attention.pages import attend_to_pages, read_pages
from phijax.ops.attention.sequences import Sequences, Within
from phijax.ops.fused.rotary import angles_at, rotated
from phijax.ops.fused.steps import ComputeDtype, Quantization, dequantized, plus, smoothed

__all__ = ["block_multihead_attention"]


class BlockMultiheadAttention(NamedTuple):
    fmha_out: Array
    qkv_out: Array
    key_cache_out: Array
    value_cache_out: Array


@op
def block_multihead_attention(
    qkv: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    seq_lens_encoder: Index,
    seq_lens_decoder: Index,
    seq_lens_this_time: Shaped | None,
    padding_offsets: Shaped | None,
    cum_offsets: Shaped | None,
    cu_seqlens_q: Index,
    cu_seqlens_k: Shaped | None,
    block_tables: Index,
    pre_key_cache: Tensor | None = None,
    pre_value_cache: Tensor | None = None,
    rope_emb: Tensor | None = None,
    mask: Tensor | None = None,
    tgt_mask: Tensor | None = None,
    cache_k_quant_scales: Tensor | None = None,
    cache_v_quant_scales: Tensor | None = None,
    cache_k_dequant_scales: Tensor | None = None,
    cache_v_dequant_scales: Tensor | None = None,
    qkv_out_scale: Tensor | None = None,
    qkv_bias: Tensor | None = None,
    out_shift: Tensor | None = None,
    out_smooth: Tensor | None = None,
    max_enc_len_this_time: Shaped | None = None,
    max_dec_len_this_time: Shaped | None = None,
    max_seq_len: Int = -1,
    block_size: Int = 64,
    use_neox_style: Flag = False,
    dynamic_cachekv_quant: Flag = False,
    quant_round_type: Int = 1,
    quant_max_bound: Float = 127.0,
    quant_min_bound: Float = -127.0,
    out_scale: Float = -1.0,
    compute_dtype: ComputeDtype = "default",
    rope_theta: Float = 10000.0,
) -> BlockMultiheadAttention:
    """Attention with a paged cache, for sequences that each bring a prompt, one token or nothing.

    The new keys and values are written to the cache. All lengths and tables may be traced.

    Args:
        qkv: `[tokens, (heads + 2 * groups) * depth]`, one sequence after another.
        key_cache: `[blocks, groups, block_size, depth]`, as is `value_cache`.
        seq_lens_encoder: `[batch]` or `[batch, 1]`: the length of each prompt, or else 0.
        seq_lens_decoder: Likewise, the tokens so far of each sequence that takes a step, or else 0.
        seq_lens_this_time: Follows from the other lengths, and is not read. Nor are
            `padding_offsets`, `cum_offsets`, `cu_seqlens_k` and the three that start with `max_`.
        cu_seqlens_q: `[batch + 1]`: where each sequence starts in `qkv`, and the last one ends.
        block_tables: `[batch, most blocks]`: each one's blocks. Unused entries may hold anything.
        pre_key_cache: `[batch, groups, prefix, depth]`, as is `pre_value_cache`. A prompt sees
            them first, and they are cached before it. The lengths do not count them.
        rope_emb: `[2, 1 or batch, positions, 1, depth / 2]`: the cosines and the sines that rotate
            neighbouring channels. As in Paddle, a step gets its angles from `rope_theta` instead.
        use_neox_style: Pairs the halves of a head. `rope_emb` then serves steps too, and may have
            its last axis twice over.
        mask: `[batch, 1 or heads, length, prefix + length]`, or larger. It is added to the scores
            of prompts, which without it are causal.
        tgt_mask: `[batch, 1 or heads, 1, keys]`, which is added to the scores of steps.
        cache_k_quant_scales: `[groups]`, as are the next three. A uint8 cache holds
            `round(x * quant_scales) + 128`. `dynamic_cachekv_quant` must be False.
        qkv_out_scale: Is as for `masked_multihead_attention`, like the bias and `out_scale`.

    Returns:
        `fmha_out` of `[tokens, heads * depth]`, `qkv` as it came, and the two new caches.

    Example:
        >>> def call(qkv, caches, prompt, cached):
        ...     lengths = [prompt], [cached], None, None, None, [0, len(qkv)], None
        ...     return px.block_multihead_attention(qkv, *caches, *lengths, [[1, 0]], block_size=2)
        >>> caches = call([[0.0, 0, 1], [0, 0, 2]], [jnp.zeros([2, 1, 2, 1])] * 2, 2, 0)[2:]
        >>> call([[0.0, 0, 6]], caches, 0, 2).fmha_out
        Array([[3.]], dtype=float32)
    """
    if dynamic_cachekv_quant:
        hint = "Paddle then writes over the scales that it is given"
        raise ArgumentValueError("dynamic_cachekv_quant", "False", True, hint)
    x, dtype = dequantized(qkv, "qkv_out_scale", qkv_out_scale, compute_dtype)
    check_rank(2, qkv=x, block_tables=block_tables)
    check_rank(4, key_cache=key_cache)
    for name, array in {"key_cache": key_cache, "block_tables": block_tables}.items():
        if not array.size:
            raise ArgumentValueError(name, "no size of 0", f"shape {list(array.shape)}")
    blocks, groups, _, depth = key_cache.shape
    x = by_head("qkv", plus(x, "qkv_bias", qkv_bias), groups, depth)
    check_shape((blocks, groups, block_size, depth), key_cache=key_cache, value_cache=value_cache)
    keys = read_pages("key_cache", key_cache, cache_k_quant_scales, cache_k_dequant_scales)
    values = read_pages("value_cache", value_cache, cache_v_quant_scales, cache_v_dequant_scales)
    prefixes = _read_prefixes(pre_key_cache, pre_value_cache, block_tables.shape[0], groups, x)
    prefix = prefixes[0].shape[1] if prefixes else 0
    lengths = seq_lens_encoder, seq_lens_decoder, cu_seqlens_q
    batch = _read_batch(*lengths, block_tables, x.shape[0], key_cache.shape, prefix)

    owners, positions = batch.new.places()
    is_new, is_step = positions < batch.new.lengths[owners], batch.cached[owners] > 0
    positions += batch.cached[owners]
    qk, v = jnp.split(x, [x.shape[1] - groups], 1)
    if rope_emb is not None:
        rows = jnp.where(is_new, positions, 0)
        table = _look_up(rope_emb, use_neox_style, batch, owners, rows, x)
        qk = _rotate(qk, table, positions, None if use_neox_style else is_step, rope_theta)
    q, k = jnp.split(qk, [qk.shape[1] - groups], 1)

    quantization = Quantization(out_scale, quant_round_type, quant_max_bound, quant_min_bound)
    writes = [([k, v], owners, positions + prefix, is_new)]
    if prefixes:
        examples, places = jnp.indices(prefixes[0].shape[:2], np.int32)
        writes.append((prefixes, examples, places, batch.prompts.lengths[examples] > 0))
    for arrays, examples, places, is_written in writes:
        block = jnp.where(is_written, batch.tables[examples, places // block_size], blocks)
        place = block, places % block_size, quantization
        keys, values = keys.written(arrays[0], *place), values.written(arrays[1], *place)

    out = _of_prompts(q, k, v, batch.prompts, prefixes, mask)
    seen = jnp.where(batch.cached > 0, prefix + batch.cached + 1, 0)
    bias = _step_bias(tgt_mask, len(seen), q.shape[1], block_tables.shape[1] * block_size)
    with already_checked():
        firsts = q.at[batch.new.starts].get(mode="fill", fill_value=0)
        steps = attend_to_pages(firsts, keys, values, batch.tables, seen, bias)
    out = jnp.where((is_new & is_step)[:, None, None], steps[owners], out)
    out = lax.collapse(jnp.where(batch.is_bad[owners][:, None, None], np.nan, out), 1)
    out = smoothed(out, "out_", out_shift, out_smooth) if out_scale > 0 else out
    out = quantization.or_cast(out, dtype)
    return BlockMultiheadAttention(out, qkv, keys.blocks, values.blocks)


def _read_prefixes(keys: Any, values: Any, batch: int, groups: int, like: Array) -> list[Array]:
    """None, or two of `[batch, prefix, groups, depth]`."""
    if keys is None and values is None:
        return []
    if keys is None or values is None:
        raise ArgumentValueError("pre_key_cache and pre_value_cache", "both or neither", "one")
    given = {"pre_key_cache": keys, "pre_value_cache": values}
    check_dtype(FLOATING, **given)
    check_rank(4, **given)
    check_shape((batch, groups, keys.shape[2], like.shape[2]), **given)
    return [x.swapaxes(1, 2).astype(like.dtype) for x in given.values()]


class _Batch(NamedTuple):
    """A sequence that `is_bad` would be refused if it were concrete. It gets no tokens."""

    new: Sequences
    prompts: Sequences
    cached: Array
    tables: Array
    is_bad: Array


def _read_batch(
    prompts: Array,
    cached: Array,
    offsets: Array,
    tables: Array,
    tokens: int,
    cache: tuple[int, ...],
    prefix: int,
) -> _Batch:
    (batch, most), (blocks, _, size, _) = tables.shape, cache
    check_dtype(INTEGER, block_tables=tables)
    offsets = read_lengths("cu_seqlens_q", offsets, batch + 1, tokens)
    prompts = read_lengths("seq_lens_encoder", prompts, batch, tokens)
    cached = read_lengths("seq_lens_decoder", cached, batch, most * size)
    counts = jnp.where(cached > 0, 1, prompts)
    ends = jnp.where(counts > 0, prefix + cached + counts, 0)
    is_used = np.arange(most, dtype=np.int32)[None] * size < ends[:, None]

    def refused(is_wrong: Array, values: Array, kind: Any, name: str, expected: str) -> Array:
        error = ErrorTemplate(kind, name, expected)
        report_fault(is_wrong.any(), values.ravel()[is_wrong.argmax()], error)
        return is_wrong.reshape(batch, -1).any(1)

    is_both, is_cramped = (prompts > 0) & (cached > 0), jnp.diff(offsets) < counts
    is_long, is_missing = ends > most * size, is_used & outside(tables, 0, blocks - 1)
    is_bad = (
        refused(is_both, cached, ArgumentValueError, "seq_lens_decoder", "0 for a prompt")
        | refused(is_cramped, offsets[1:], ArgumentValueError, "cu_seqlens_q", "room for each")
        | refused(is_long, ends, ArgumentIndexError, "block_tables", "room for every token")
        | refused(is_missing, tables, ArgumentIndexError, "block_tables", f"blocks below {blocks}")
    )
    counts, prompts, cached = (jnp.where(is_bad, 0, x) for x in (counts, prompts, cached))
    new = Sequences(offsets[:-1], counts, tokens, tokens)
    tables = tables.astype(int).clip(0, blocks - 1).astype(np.int32)
    return _Batch(new, new._replace(lengths=prompts), cached, tables, is_bad)


def _look_up(
    table: Array, may_repeat: bool, batch: _Batch, owners: Array, positions: Array, like: Array
) -> Array:
    """`[2, tokens, 1, depth / 2]`."""
    check_dtype(FLOATING, rope_emb=table)
    check_rank(5, rope_emb=table)
    _, examples, rows, _, width = table.shape
    if (depth := like.shape[2]) % 2:
        raise ArgumentValueError("key_cache", "an even depth beside rope_emb", depth)
    width = depth if may_repeat and width == depth else depth // 2
    check_shape((2, 1 if examples == 1 else len(batch.cached), rows, 1, width), rope_emb=table)
    needed = batch.prompts.lengths + (batch.cached + (batch.cached > 0) if may_repeat else 0)
    error = ErrorTemplate(ArgumentIndexError, "rope_emb", f"sequences of at most {rows} positions")
    report_fault(needed.max() > rows, needed.max(), error)
    table = table[..., : depth // 2].astype(like.dtype)
    return table.at[:, owners * (examples > 1), positions].get(mode="fill")


def _rotate(x: Array, table: Array, positions: Array, is_step: Array | None, base: float) -> Array:
    """With `is_step`, neighbours are paired, and steps have angles of their own."""
    if is_step is None:
        cos, sin = jnp.tile(table, 2)
        return rotated(x, sin, cos, x.shape[2] // 2)
    angles = angles_at(positions[:, None], x.shape[2], 1, "rope_theta", base, x)[..., ::2]
    own = jnp.stack([jnp.cos(angles), jnp.sin(angles)])
    cos, sin = jnp.repeat(jnp.where(is_step[None, :, None, None], own, table), 2, 3)
    return rotated(x, sin, cos, 1)


def _of_prompts(
    q: Array, k: Array, v: Array, prompts: Sequences, prefixes: list[Array], mask: Array | None
) -> Array:
    """`[tokens, heads, depth]`, with zeros for the tokens of no prompt."""
    if mask is None and not prefixes:
        out: Array = Within(prompts, prompts, Options(causal_window(True))).packed(q, k, v).out[0]
        return out
    prefix = prefixes[0].shape[1] if prefixes else 0
    if mask is not None:
        check_rank(4, mask=mask)
        longest = min(prompts.total, mask.shape[3] - prefix)
        error = ErrorTemplate(ArgumentValueError, "mask", f"prompts of at most {longest} tokens")
        report_fault(prompts.lengths.max() > longest, prompts.lengths.max(), error)
        prompts = prompts._replace(longest=longest)
    q, k, v = map(prompts.pad, (q, k, v))
    if prefixes:
        k, v = (jnp.concatenate(pair, 1) for pair in zip(prefixes, (k, v), strict=True))
    bias, lengths = read_corner("mask", mask, scores_shape(q, k)), prompts.lengths
    diagonal = prefix if mask is None else None
    out = attend_padded(q, k, v, (lengths, prefix + lengths), diagonal, bias)
    return prompts.unpad(jnp.where((lengths > prompts.longest)[:, None, None, None], np.nan, out))


def _step_bias(mask: Array | None, batch: int, heads: int, capacity: int) -> Array | None:
    """`[batch, heads, at most capacity]`."""
    if mask is None:
        return None
    check_rank(4, tgt_mask=mask)
    shape = (batch, heads, 1, min(mask.shape[3], capacity))
    bias = read_bias("tgt_mask", mask[..., :capacity], shape)
    assert bias is not None
    return jnp.broadcast_to(bias, shape)[:, :, 0]
