"""Decoding against a cache of fixed size: a step, or a whole prompt."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.dtypes import FLOATING, INTEGER, check_dtype
from phijax.core.errors import ArgumentIndexError, ArgumentValueError, ErrorTemplate
from phijax.core.op import op
from phijax.core.parameters import Flag, Float, Index, Int, Tensor
from phijax.core.shapes import check_rank, check_shape
from phijax.core.value_checks import check_values, outside
from phijax.definitions.attention_scores import Masks, Scoring
from phijax.definitions.cache import attend_to_cache, write_cache
from phijax.definitions.indexing import checked_index
from phijax.ops.attention.arguments import by_head, read_bias
from phijax.ops.fused.rotary import rotated
from phijax.ops.fused.steps import ComputeDtype, Quantization, dequantized, plus, smoothed

__all__ = ["masked_multihead_attention"]


class MaskedMultiheadAttention(NamedTuple):
    out: Array
    cache_kv_out: Array
    beam_cache_offset_out: Array | None


@op
def masked_multihead_attention(
    x: Tensor,
    cache_kv: Tensor,
    bias: Tensor | None = None,
    src_mask: Tensor | None = None,
    cum_offsets: Index | None = None,
    sequence_lengths: Index | None = None,
    rotary_tensor: Tensor | None = None,
    beam_cache_offset: Index | None = None,
    qkv_out_scale: Tensor | None = None,
    out_shift: Tensor | None = None,
    out_smooth: Tensor | None = None,
    seq_len: Int = 1,
    rotary_emb_dims: Int = 0,
    use_neox_rotary_style: Flag = False,
    compute_dtype: ComputeDtype = "default",
    out_scale: Float = -1.0,
    quant_round_type: Int = 1,
    quant_max_bound: Float = 127.0,
    quant_min_bound: Float = -127.0,
) -> MaskedMultiheadAttention:
    """Adds one token's key and value to a cache, and attends from its query to all so far.

    The step may be traced, so that a whole generation compiles once. Unlike Paddle's, it also takes
    several tokens, such as a prompt, and gives what a call for each in turn would.

    Args:
        x: `[batch, (heads + 2 * groups) * depth]`: the query, the key and the value. For
            several tokens it is `[batch, tokens, ...]`.
        cache_kv: `[2, batch, groups, capacity, depth]`: the keys, and the values.
        bias: Is added to `x`, after `qkv_out_scale` has multiplied an int32 `x`.
        src_mask: `[batch, 1 or heads, 1 or tokens, step + tokens]`, which is added to the scores.
        cum_offsets: Must be None, as in Paddle. `seq_len` has no effect.
        sequence_lengths: `[batch]`: each example's step, which is how many tokens are cached. One
            that is negative has ended, and gives zeros. By default `src_mask` tells the step.
        rotary_tensor: `[2, batch, tokens, 1, depth]`: the cosines of these tokens, and their sines.
            They rotate the query and the key, unless `rotary_emb_dims` is 0.
        use_neox_rotary_style: Whether the halves of each of `rotary_emb_dims` parts of a head are
            paired, rather than neighbours: the opposite of `fused_rotary_position_embedding`.
        beam_cache_offset: `[batch / beams, beams, capacity]`: the beam whose cache has each earlier
            token. As in Paddle, 0 stands for a beam's own. The cache is then gathered in each call.
        out_scale: If positive, `(out + out_shift) * out_smooth` is quantized, as by
            `fused_bias_act`.

    Returns:
        `out`, like `x` with a last size of `heads * depth`, the new cache, and
        `beam_cache_offset` unchanged.

    Example:
        >>> cache = jnp.zeros([2, 1, 1, 4, 1])
        >>> for step, x in enumerate([[[0.0, 0.0, 1.0]], [[0.0, 0.0, 3.0]]]):
        ...     out, cache, _ = px.masked_multihead_attention(x, cache, sequence_lengths=[step])
        >>> out
        Array([[2.]], dtype=float32)
    """
    x, dtype = dequantized(x, "qkv_out_scale", qkv_out_scale, compute_dtype)
    check_dtype(FLOATING, cache_kv=cache_kv)
    check_rank((2, 3), x=x)
    check_rank(5, cache_kv=cache_kv)
    check_shape((2, x.shape[0], *cache_kv.shape[2:]), cache_kv=cache_kv)
    if cum_offsets is not None:
        raise ArgumentValueError("cum_offsets", "None, as in Paddle", "an array")
    _, batch, groups, capacity, depth = cache_kv.shape
    qkv = by_head("x", plus(x, "bias", bias), groups, depth)
    qkv = qkv[:, None] if x.ndim == 2 else qkv
    tokens, heads = qkv.shape[1], qkv.shape[2] - 2 * groups
    qk, v = jnp.split(qkv, [heads + groups], 2)
    qk = rotate_by_table(qk, rotary_tensor, rotary_emb_dims, use_neox_rotary_style)

    steps = _steps(sequence_lengths, src_mask, batch, tokens, capacity)
    cache = write_cache(cache_kv, jnp.stack([qk[:, :, heads:], v], 2), steps)
    seen = cache if beam_cache_offset is None else _of_beams(cache, beam_cache_offset, steps)
    lengths = steps[:, None] + np.arange(1, tokens + 1, dtype=np.int32)[None]
    lengths = jnp.where(steps[:, None] < 0, 0, lengths)
    out = _attend(qk[:, :, :heads], seen, lengths, src_mask).astype(x.dtype)
    out = jnp.where(lengths[..., None] <= capacity, out, np.nan)
    out = smoothed(out[:, 0] if x.ndim == 2 else out, "out_", out_shift, out_smooth)
    quantization = Quantization(out_scale, quant_round_type, quant_max_bound, quant_min_bound)
    return MaskedMultiheadAttention(quantization.or_cast(out, dtype), cache, beam_cache_offset)


def rotate_by_table(x: Array, table: Array | None, parts: int, pairs_halves: bool) -> Array:
    if not parts:
        return x
    batch, tokens, _, depth = x.shape
    is_shared = table is None or table.shape[:2] == (2, 1) or table.size == 2 * tokens * depth
    examples = 1 if is_shared else batch
    if table is None or table.size != 2 * examples * tokens * depth:
        received = None if table is None else list(table.shape)
        raise ArgumentValueError("rotary_tensor", f"shape {[2, batch, tokens, 1, depth]}", received)
    check_dtype(FLOATING, rotary_tensor=table)
    if parts < 0 or depth % (2 * parts if pairs_halves else 2):
        expected = f"a number of even parts of the depth, {depth}"
        raise ArgumentValueError("rotary_emb_dims", expected, parts)
    cos, sin = table.astype(x.dtype).reshape(2, examples, tokens, 1, depth)
    return rotated(x, sin, cos, depth // (2 * parts) if pairs_halves else 1)


def _steps(
    lengths: Array | None, mask: Array | None, batch: int, tokens: int, capacity: int
) -> Array:
    if mask is not None:
        check_rank(4, src_mask=mask)
    if lengths is None:
        if mask is None or not tokens <= mask.shape[3] <= capacity:
            expected = f"one whose last size is {tokens} to {capacity}, or else sequence_lengths"
            received = None if mask is None else list(mask.shape)
            raise ArgumentValueError("src_mask", expected, received)
        return jnp.full(batch, mask.shape[3] - tokens, np.int32)
    check_dtype(INTEGER, sequence_lengths=lengths)
    check_shape((batch, 1) if lengths.ndim == 2 else (batch,), sequence_lengths=lengths)
    expected = f"a step below {capacity}, the capacity of the cache"
    if tokens != 1:
        expected = f"a step that leaves room for {tokens} tokens in a cache of {capacity}"
    error = ErrorTemplate(ArgumentIndexError, "sequence_lengths", expected)
    check_values(lambda x: (outside(x, -np.inf, max(capacity - tokens, -1)), x), error)
    return lengths.ravel().astype(int).clip(-1, capacity).astype(np.int32)


def _of_beams(cache: Array, offsets: Array, steps: Array) -> Array:
    """The cache as each beam sees it."""
    _, batch, _, capacity, _ = cache.shape
    check_rank(3, beam_cache_offset=offsets)
    beams = max(offsets.shape[1], 1)
    check_shape((-(-batch // beams), beams, capacity), beam_cache_offset=offsets)
    if batch % beams:
        raise ArgumentValueError("beam_cache_offset", f"beams that divide {batch}", beams)
    offsets = checked_index("beam_cache_offset", offsets, beams, from_end=False).astype(np.int32)
    offsets = offsets.reshape(batch, capacity)
    own, time = jnp.indices((batch, capacity), np.int32)
    sources = jnp.where(offsets < beams, own - own % beams + offsets, batch)
    sources = jnp.where((offsets != 0) & (time < steps[:, None]), sources, own)
    return jnp.take_along_axis(cache, sources[None, :, None, :, None], 1, mode="fill")


def _attend(q: Array, cache: Array, lengths: Array, mask: Array | None) -> Array:
    """Each group is an example, whose heads are more queries. So the cache is not transposed."""
    (batch, tokens, heads, depth), (_, _, groups, capacity, _) = q.shape, cache.shape
    examples, sharing = batch * groups, heads // groups

    def by_group(x: Array) -> Array:
        """`[examples, queries, size]` from what broadcasts to `[batch, tokens, heads, size]`."""
        x = jnp.broadcast_to(x, (batch, tokens, heads, size := x.shape[3]))
        x = x.reshape(batch, tokens, groups, sharing, size).swapaxes(1, 2)
        return x.reshape(examples, tokens * sharing, size)

    if mask is not None:
        mask = read_bias("src_mask", mask, (batch, heads, tokens, mask.shape[3]))
    if mask is not None:
        mask = jnp.pad(mask[..., :capacity], [(0, 0)] * 3 + [(0, max(capacity - mask.shape[3], 0))])
        mask = by_group(mask.swapaxes(1, 2))[:, None]
    spans = by_group(jnp.stack([0 * lengths, lengths], 2)[:, :, None])[:, None]
    scoring = Scoring(None, Masks(mask, spans))
    out: Array = attend_to_cache(by_group(q)[:, :, None], cache, scoring).out
    out = out.reshape(batch, groups, tokens, sharing * depth).swapaxes(1, 2)
    return out.reshape(batch, tokens, heads * depth)
