"""A transformer's whole block of self-attention."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from phijax.core.dtypes import FLOATING, widen_half
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Int, Operand, Tensor
from phijax.core.shapes import check_rank, check_shape
from phijax.definitions.attention import attend
from phijax.definitions.attention_scores import Masks, Options, Scoring
from phijax.ops.attention.arguments import read_bias, read_randomness, scores_shape
from phijax.ops.fused.layers import dropped
from phijax.ops.fused.residual import check_one_device, draws_of, normalised, projected, two_keys
from phijax.ops.fused.steps import plus
from phijax.ops.nn.layers import DropoutMode, linear_v2

__all__ = ["fused_attention"]


class FusedAttention(NamedTuple):
    ln_mean: None
    ln_var: None
    ln_out: None
    qkv_out: None
    qkv_bias_out: None
    transpose_out_2: None
    qk_out: None
    qktv_out: None
    softmax_out: None
    attn_dropout_mask_out: None
    attn_dropout_out: None
    src_mask_out: None
    fmha_out: None
    out_linear_out: None
    dropout_mask_out: None
    ln_mean_2: None
    ln_var_2: None
    bias_dropout_residual_out: None
    cache_kv_out: Array | None
    out: Array


@op(takes=FLOATING, draws=draws_of("attn_dropout", "dropout"))
def fused_attention(
    x: Operand,
    ln_scale: Tensor | None,
    ln_bias: Tensor | None,
    qkv_weight: Operand,
    qkv_bias: Operand | None,
    cache_kv: Operand | None,
    src_mask: Tensor | None,
    out_linear_weight: Operand,
    out_linear_bias: Operand | None = None,
    ln_scale_2: Tensor | None = None,
    ln_bias_2: Tensor | None = None,
    num_heads: Int = -1,
    transpose_qkv_wb: Flag = False,
    pre_layer_norm: Flag = False,
    epsilon: Factor = 1e-5,
    attn_dropout_rate: Factor = 0.5,
    is_test: Flag = False,
    attn_dropout_fix_seed: Flag = False,
    attn_dropout_seed: Int = 0,
    attn_dropout_implementation: DropoutMode = "upscale_in_train",
    dropout_rate: Factor = 0.5,
    dropout_fix_seed: Flag = False,
    dropout_seed: Int = 0,
    dropout_implementation: DropoutMode = "upscale_in_train",
    ln_epsilon: Factor = 1e-5,
    add_residual: Flag = True,
    ring_id: Int = -1,
    *,
    key: Tensor | None = None,
) -> FusedAttention:
    """A block of self-attention: `x + dropout(out_linear(attention(qkv_linear(x))))`.

    Args:
        x: `[batch, length, width]`.
        qkv_weight: `[3, heads, depth, width]`, and `qkv_bias` is `[3, heads, depth]`. If
            `transpose_qkv_wb`, they are `[width, 3 * num_heads * depth]` and flat.
        cache_kv: `[2, batch, heads, earlier, depth]`: the keys and values before the new ones.
        src_mask: Is added to the scores, `[batch, heads, length, earlier + length]`.
        out_linear_weight: `[heads * depth, width]`.
        pre_layer_norm: Whether the input of the first layer is normalised, by `ln_scale`, `ln_bias`
            and `epsilon`. If not, the result is, by `ln_scale_2`, `ln_bias_2` and `ln_epsilon`.
        attn_dropout_rate: For the weights of attention.
        add_residual: Whether `x` is added.
        ring_id: Must be -1.

    Returns:
        As the last two fields, `cache_kv_out`, which has grown by `length`, and `out`, of the shape
        of `x`. The others, which Paddle keeps for its gradient, are None.

    Example:
        >>> x, w = jnp.ones([1, 5, 4]), jnp.ones([3, 2, 2, 4])
        >>> px.fused_attention(x, None, None, w, None, None, None, jnp.eye(4)).out.shape
        (1, 5, 4)
    """
    check_one_device(ring_id)
    check_rank(3, x=x)
    keys = two_keys(key)
    y = normalised(x, epsilon, ln_scale=ln_scale, ln_bias=ln_bias) if pre_layer_norm else x
    weight = _unflattened(qkv_weight, x.shape[2], num_heads) if transpose_qkv_wb else qkv_weight
    qkv, _ = to_heads(y, {"qkv_weight": weight, "qkv_bias": qkv_bias}, not transpose_qkv_wb, -1)
    q, k, v = jnp.split(qkv, 3, 2)
    if cache_kv is not None:
        check_rank(5, cache_kv=cache_kv)
        check_shape((2, k.shape[0], k.shape[2], cache_kv.shape[3], k.shape[3]), cache_kv=cache_kv)
        cache_kv = jnp.concatenate([cache_kv, jnp.stack([k, v]).swapaxes(2, 3)], 3)
        k, v = cache_kv.swapaxes(2, 3)
    randomness = read_randomness("attn_dropout_rate", attn_dropout_rate, is_test, None, keys[0])
    masks = Masks(read_bias("src_mask", src_mask, scores_shape(q, k)))
    y = attend(q, k, v, Scoring(None, masks, randomness.dropout(q, k)), Options()).out
    y = y if attn_dropout_implementation == "upscale_in_train" else y * (1 - attn_dropout_rate)
    layer = {"out_linear_weight": out_linear_weight, "out_linear_bias": out_linear_bias}
    y = projected(lax.collapse(y, 2), x.shape[2], **layer)
    y = dropped(y, dropout_rate, is_test, dropout_implementation, keys[1])
    y = x + y if add_residual else y
    if not pre_layer_norm:
        y = normalised(y, ln_epsilon, ln_scale_2=ln_scale_2, ln_bias_2=ln_bias_2)
    return FusedAttention._make([*[None] * 18, cache_kv, y])


def _unflattened(weight: Array, width: int, heads: int) -> Array:
    check_rank(2, qkv_weight=weight)
    check_shape((width, weight.shape[1]), qkv_weight=weight)
    if heads < 1 or weight.shape[1] % (3 * heads):
        raise ArgumentValueError("num_heads", f"a divisor of {weight.shape[1]} / 3", heads)
    return weight.reshape(width, 3, heads, weight.shape[1] // (3 * heads))


def to_heads(
    x: Array, parameters: dict[str, Any], is_width_last: bool, groups: int
) -> tuple[Array, int]:
    """`[batch, length, heads + 2 * groups, depth]`, and the number of groups."""
    (name, weight), (bias_name, bias) = parameters.items()
    check_rank(3 if groups > 0 else 4, **{name: weight})
    shape = weight.shape[:-1] if is_width_last else weight.shape[1:]
    shape = shape if groups > 0 else (3, *shape[1:])
    check_shape((*shape, x.shape[2]) if is_width_last else (x.shape[2], *shape), **{name: weight})
    total, groups = (shape[0], groups) if groups > 0 else (3 * shape[1], shape[1])
    if total < 3 * groups or not groups or total % groups:
        raise ArgumentValueError(name, f"heads + 2 * {groups}, for whole groups of heads", total)
    matrix = lax.collapse(weight, 0, weight.ndim - 1) if is_width_last else lax.collapse(weight, 1)
    qkv = widen_half(linear_v2(x, matrix, None, is_width_last))
    return plus(qkv, bias_name, bias).reshape(*x.shape[:2], total, shape[-1]), groups
