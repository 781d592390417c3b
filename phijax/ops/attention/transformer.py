"""All the layers of a decoder as one op, for a prompt or for one step of generation."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.dtypes import FLOATING, check_dtype, widen_half
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Float, Index, Int, Operand, Operands, Tensor
from phijax.core.promotion import by_name
from phijax.core.shapes import check_rank, check_shape
from phijax.core.value_checks import already_checked, check_within
from phijax.definitions.attention import attend
from phijax.definitions.attention_scores import Masks, Options, Scoring
from phijax.ops.attention.arguments import causal_window, scores_shape
from phijax.ops.attention.decoding import masked_multihead_attention, rotate_by_table
from phijax.ops.attention.padded import read_corner, read_lengths
from phijax.ops.attention.self_attention import to_heads
from phijax.ops.fused.layers import fused_bias_act
from phijax.ops.fused.norms import fused_rms_norm_quant
from phijax.ops.fused.residual import check_one_device, normalised, projected
from phijax.ops.fused.steps import each_along_last
from phijax.ops.nn.layers import DropoutMode

__all__ = ["fused_multi_transformer"]

Named = dict[str, Any]


class MultiTransformer(NamedTuple):
    cache_kv_outs: list[Array] | None
    out: Array


@op
def fused_multi_transformer(
    x: Operand,
    ln_scales: Operands,
    ln_biases: Operands | None,
    qkv_weights: Operands,
    qkv_biases: Operands | None,
    cache_kvs: Operands | None,
    pre_caches: Operands | None,
    rotary_tensor: Tensor | None,
    beam_offset: Index | None,
    time_step: Index | None,
    seq_lengths: Index | None,
    src_mask: Tensor | None,
    out_linear_weights: Operands,
    out_linear_biases: Operands | None,
    ffn_ln_scales: Operands,
    ffn_ln_biases: Operands | None,
    ffn1_weights: Operands,
    ffn1_biases: Operands | None,
    ffn2_weights: Operands,
    ffn2_biases: Operands | None = None,
    pre_layer_norm: Flag = True,
    epsilon: Factor = 1e-5,
    residual_alpha: Float = 1.0,
    dropout_rate: Float = 0.0,
    rotary_emb_dims: Int = 0,
    is_test: Flag = True,
    dropout_implementation: DropoutMode = "upscale_in_train",
    act_method: Literal["gelu", "relu", "geglu", "swiglu"] = "gelu",
    trans_qkvw: Flag = True,
    ring_id: Int = -1,
    norm_type: Literal["layernorm", "rmsnorm"] = "layernorm",
    use_neox_rotary_style: Flag = False,
    gqa_group_size: Int = -1,
) -> MultiTransformer:
    """Layers of causal self-attention and feed-forward blocks. Each list has an item for each.

    With no `time_step` it reads a prompt, and writes the start of the caches if there are any.
    With one, it takes one token, as `masked_multihead_attention` does.

    Args:
        x: `[batch, length, width]`, with a length of 1 for a step.
        ln_scales: `[width]`, as are `ffn_ln_scales` and their biases. They normalise the input of
            their block if `pre_layer_norm`, and else its sum with the residual.
        qkv_weights: `[3, heads, depth, width]`, or `[heads + 2 * groups, depth, width]` for a
            positive `gqa_group_size`, which counts the groups. The width is first unless
            `trans_qkvw`. `qkv_biases` lack that axis.
        cache_kvs: `[2, batch, groups, capacity, depth]`.
        pre_caches: Must be None, `residual_alpha` 1, and `dropout_rate` 0 in training: Paddle's
            kernel ignores them. `ring_id` must be -1.
        rotary_tensor: `[2, batch, 1, length, depth]`: the cosines and the sines. They,
            `rotary_emb_dims`, `use_neox_rotary_style` and `beam_offset` are as for
            `masked_multihead_attention`.
        time_step: `[1]`: how many tokens are cached. It may be traced.
        seq_lengths: `[batch]`. For a prompt, its length, after which the result is zeros. For a
            step, each example's own `time_step`, with 0 for one that has ended.
        src_mask: Is added to the scores: `[batch, 1 or heads, length, keys]`.
        out_linear_weights: `[heads * depth, width]`.
        ffn1_weights: `[width, hidden]`, and `ffn2_weights` are `[hidden, width]`. A gated
            `act_method` of `fused_bias_act` halves `hidden` between them.

    Returns:
        The new caches or None, and `out`, of the shape of `x`.

    Example:
        >>> x, ones, w = jnp.ones([1, 5, 4]), [jnp.ones(4)], [jnp.eye(4)]
        >>> attention = ones, None, [jnp.ones([3, 2, 2, 4])], *[None] * 8, w, None
        >>> px.fused_multi_transformer(x, *attention, ones, None, w, None, w).out.shape
        (1, 5, 4)
    """
    check_one_device(ring_id)
    _refuse_ignored(pre_caches, residual_alpha, 0 if is_test else dropout_rate)
    check_dtype(FLOATING, x=x)
    check_rank(3, x=x)
    rotary = _Rotary(rotary_tensor, rotary_emb_dims, use_neox_rotary_style)
    if time_step is None:
        is_token = _is_token(x, seq_lengths)
        attention = functools.partial(_of_prompt, is_token, rotary, src_mask)
    else:
        is_token, steps = jnp.ones((1, 1, 1), bool), _steps(x, time_step, seq_lengths, cache_kvs)
        attention = functools.partial(_of_step, steps, beam_offset, rotary, src_mask)

    def before(y: Array, norm: Named) -> Array:
        return (_norm(y, norm, epsilon, norm_type) if pre_layer_norm else y).astype(x.dtype)

    def after(y: Array, norm: Named, hidden: Array, linear: Named) -> Array:
        y += projected(hidden.astype(x.dtype), x.shape[2], **linear).astype(y.dtype)
        return y if pre_layer_norm else _norm(y, norm, epsilon, norm_type)

    layers = functools.partial(_by_layer, len(qkv_weights))
    y, new_caches = jnp.where(is_token, widen_half(x), 0), []
    for norm, qkv, cache, linear, ffn_norm, first, second in zip(
        layers(ln_scales=ln_scales, ln_biases=ln_biases),
        layers(qkv_weights=qkv_weights, qkv_biases=qkv_biases),
        layers(cache_kvs=cache_kvs),
        layers(out_linear_weights=out_linear_weights, out_linear_biases=out_linear_biases),
        layers(ffn_ln_scales=ffn_ln_scales, ffn_ln_biases=ffn_ln_biases),
        layers(ffn1_weights=ffn1_weights, ffn1_biases=ffn1_biases),
        layers(ffn2_weights=ffn2_weights, ffn2_biases=ffn2_biases),
        strict=True,
    ):
        hidden, new = attention(*to_heads(before(y, norm), qkv, trans_qkvw, gqa_group_size), cache)
        y = after(y, norm, hidden, linear)
        hidden = projected(before(y, ffn_norm), None, **first)
        y = after(y, ffn_norm, fused_bias_act(hidden, act_method=act_method), second)
        new_caches.append(new)
    out = jnp.where(is_token, y, 0).astype(x.dtype)
    return MultiTransformer(None if cache_kvs is None else new_caches, out)


def _refuse_ignored(pre_caches: Any, residual_alpha: float, dropout_rate: float) -> None:
    hint = "Paddle's kernel ignores it"
    if pre_caches is not None:
        raise ArgumentValueError("pre_caches", "None", "a list", hint)
    if residual_alpha != 1:
        raise ArgumentValueError("residual_alpha", "1", residual_alpha, hint)
    if dropout_rate:
        raise ArgumentValueError("dropout_rate", "0 unless is_test", dropout_rate, hint)


def _by_layer(count: int, **lists: Sequence[Array] | None) -> list[Named]:
    """Each layer's items, under names such as `ln_scales[3]`."""
    check_dtype(FLOATING, **by_name(lists))
    for name, items in lists.items():
        if items is not None and len(items) != count:
            raise ArgumentValueError(name, f"{count} items, one for each layer", len(items))
    return [
        {f"{name}[{i}]": None if items is None else items[i] for name, items in lists.items()}
        for i in range(count)
    ]


def _norm(x: Array, parameters: Named, epsilon: Array, kind: str) -> Array:
    if kind == "layernorm":
        return normalised(x, epsilon, **parameters)
    scale, bias = each_along_last(x, **parameters)
    return fused_rms_norm_quant(x, None, None, scale, bias, epsilon, 2).out


class _Rotary(NamedTuple):
    table: Array | None
    parts: int
    pairs_halves: bool

    def of_prompt(self, x: Array) -> Array:
        (batch, length, _, depth), table = x.shape, self.table
        if self.parts and table is not None:
            check_rank(5, rotary_tensor=table)
            table, examples = table[:, :, :, :length], 1 if table.shape[1] == 1 else batch
            check_shape((2, examples, 1, length, depth), rotary_tensor=table)
        return rotate_by_table(x, table, self.parts, self.pairs_halves)


def _is_token(x: Array, lengths: Array | None) -> Array:
    """It broadcasts to `[batch, length, 1]`."""
    if lengths is None:
        return jnp.ones((1, 1, 1), bool)
    lengths = read_lengths("seq_lengths", lengths, *x.shape[:2])
    return jnp.arange(x.shape[1], dtype=np.int32)[None, :, None] < lengths[:, None, None]


def _of_prompt(
    is_token: Array, rotary: _Rotary, mask: Array | None, qkv: Array, groups: int, cache: Named
) -> tuple[Array, Any]:
    qk, v = jnp.split(qkv, [qkv.shape[2] - groups], 2)
    q, k = jnp.split(rotary.of_prompt(qk), [qk.shape[2] - groups], 2)
    scoring = Scoring(None, Masks(read_corner("src_mask", mask, scores_shape(q, k))))
    out = lax.collapse(attend(q, k, v, scoring, Options(causal_window(True))).out, 2)
    (old,), (batch, length, _, depth) = cache.values(), k.shape
    if old is None:
        return out, None
    check_rank(5, **cache)
    check_shape((2, batch, groups, max(old.shape[3], length), depth), **cache)
    new = jnp.stack([k, v]).swapaxes(2, 3).astype(old.dtype)
    new = jnp.where(is_token[None, :, None], new, old[:, :, :, :length])
    return out, old.at[:, :, :, :length].set(new)


def _of_step(
    steps: Array,
    beams: Array | None,
    rotary: _Rotary,
    mask: Array | None,
    qkv: Array,
    groups: int,
    cache: Named,
) -> tuple[Array, Any]:
    (old,) = cache.values()
    check_shape((2, qkv.shape[0], groups, old.shape[3], qkv.shape[3]), **cache)
    tensors = lax.collapse(qkv, 1), old, None, mask, None, steps, rotary.table, beams
    out, new, _ = masked_multihead_attention(
        *tensors, rotary_emb_dims=rotary.parts, use_neox_rotary_style=rotary.pairs_halves
    )
    return out[:, None], new


def _steps(x: Array, step: Array, lengths: Array | None, caches: Sequence[Array] | None) -> Array:
    """`[batch]`, with -1 for an example that has ended."""
    if caches is None:
        raise ArgumentValueError("cache_kvs", "a list beside time_step", None)
    check_rank(5, **by_name({"cache_kvs": caches}))
    check_shape((x.shape[0], 1, x.shape[2]), x=x)
    capacity = caches[0].shape[3]
    name, steps = ("time_step", step.ravel()) if lengths is None else ("seq_lengths", lengths)
    check_within(name, 0, capacity - 1)
    with already_checked():  # A traced step past the capacity stays past it.
        steps = read_lengths(name, steps, 1 if lengths is None else x.shape[0], capacity)
    return jnp.repeat(steps, x.shape[0]) if lengths is None else jnp.where(steps == 0, -1, steps)
