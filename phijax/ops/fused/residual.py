"""The residual blocks of a transformer, with their dropout and layer norm."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import jax
from jax import Array

from phijax.core.dtypes import FLOATING, widen_half
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Int, Operand, Shaped, Tensor, read_flag
from phijax.core.randomness import Arguments, Draws
from phijax.core.shapes import check_min_rank, check_rank, check_shape
from phijax.ops.fused.layers import dropped, fused_bias_act
from phijax.ops.fused.steps import each_along_last, plus
from phijax.ops.nn.layers import DropoutMode, has_dropout, linear_v2
from phijax.ops.nn.normalisation import layer_norm

__all__ = ["fused_bias_dropout_residual_layer_norm", "fused_feedforward"]


class FeedForward(NamedTuple):
    out: Array
    dropout1_mask: None = None
    dropout2_mask: None = None
    ln1_mean: None = None
    ln1_variance: None = None
    ln2_mean: None = None
    ln2_variance: None = None
    linear1_out: None = None
    ln1_out: None = None
    dropout1_out: None = None
    dropout2_out: None = None


def draws_of(*dropouts: str, rate: str = "rate", seed: str = "seed") -> Draws:
    """For the attributes `<dropout>_<rate>` and `<dropout>_<seed>`. The first seed serves all."""

    def seed_of(arguments: Arguments) -> Any:
        for name in dropouts:
            if seed != "seed" and (tensor := arguments[f"{name}_seed"]) is not None:
                return tensor
            if read_flag(f"{name}_fix_seed", arguments[f"{name}_fix_seed"]):
                return arguments[f"{name}_{seed}"]
        return None

    return Draws(lambda given: has_dropout(given, *(f"{x}_{rate}" for x in dropouts)), seed_of)


def two_keys(key: Array | None) -> list[Any]:
    return [None, None] if key is None else list(jax.random.split(key))


def projected(x: Array, width: int | None, **parameters: Array | None) -> Array:
    """A dense layer, of a weight and a bias under the caller's names."""
    (name, weight), (bias_name, bias) = parameters.items()
    assert weight is not None
    check_rank(2, **{name: weight})
    check_shape((x.shape[-1], weight.shape[1] if width is None else width), **{name: weight})
    if bias is not None:
        check_shape(weight.shape[1:], **{bias_name: bias})
        bias = widen_half(bias)  # So that half precision is not rounded once more.
    return linear_v2(x, weight, bias)


def normalised(x: Array, epsilon: Array, **parameters: Array | None) -> Array:
    """`layer_norm`, of a scale and a bias under the caller's names."""
    scale, bias = each_along_last(x, **parameters)
    return layer_norm(x, scale, bias, epsilon)


def check_one_device(ring_id: int) -> None:
    if ring_id != -1:
        hint = "Collectives are left out: shard the weights with jax.sharding instead"
        raise ArgumentValueError("ring_id", "-1", ring_id, hint)


@op(takes=FLOATING, draws=draws_of("dropout"), mistaken_for={"bias": "dropout_rate"})
def fused_bias_dropout_residual_layer_norm(
    x: Operand,
    residual: Operand,
    bias: Tensor | None = None,
    ln_scale: Tensor | None = None,
    ln_bias: Tensor | None = None,
    dropout_rate: Factor = 0.5,
    is_test: Flag = False,
    dropout_fix_seed: Flag = False,
    dropout_seed: Int = 0,
    dropout_implementation: DropoutMode = "upscale_in_train",
    ln_epsilon: Factor = 1e-5,
    *,
    key: Tensor | None = None,
) -> Array:
    """`layer_norm(residual + dropout(x + bias))`, along the last axis.

    Args:
        x: `[..., width]`, as are `residual` and the result.
        bias: `[width]`, as are `ln_scale` and `ln_bias`.
        dropout_implementation: The `mode` of `dropout`.

    Example:
        >>> x = jnp.array([[0.0, 1.0]])
        >>> px.fused_bias_dropout_residual_layer_norm(x, x, is_test=True, ln_epsilon=0)
        Array([[-1.,  1.]], dtype=float32)
    """
    check_min_rank(1, x=x)
    check_shape(x.shape, residual=residual)
    x = plus(x, "bias", bias)
    total = residual + dropped(x, dropout_rate, is_test, dropout_implementation, key)
    return normalised(total, ln_epsilon, ln_scale=ln_scale, ln_bias=ln_bias)


@op(takes=FLOATING, draws=draws_of("dropout1", "dropout2", rate="prob", seed="seed_val"))
def fused_feedforward(
    x: Operand,
    dropout1_seed: Shaped | None,
    dropout2_seed: Shaped | None,
    linear1_weight: Operand,
    linear1_bias: Operand | None,
    linear2_weight: Operand,
    linear2_bias: Operand | None = None,
    ln1_scale: Tensor | None = None,
    ln1_bias: Tensor | None = None,
    ln2_scale: Tensor | None = None,
    ln2_bias: Tensor | None = None,
    pre_layer_norm: Flag = False,
    ln1_epsilon: Factor = 1e-5,
    ln2_epsilon: Factor = 1e-5,
    act_method: Literal["relu", "gelu"] = "relu",
    dropout1_prob: Factor = 0.5,
    dropout2_prob: Factor = 0.5,
    dropout1_implementation: DropoutMode = "upscale_in_train",
    dropout2_implementation: DropoutMode = "upscale_in_train",
    is_test: Flag = False,
    dropout1_fix_seed: Flag = False,
    dropout2_fix_seed: Flag = False,
    dropout1_seed_val: Int = 0,
    dropout2_seed_val: Int = 0,
    add_residual: Flag = True,
    ring_id: Int = -1,
    *,
    key: Tensor | None = None,
) -> FeedForward:
    """A transformer's feed-forward block: `x + dropout2(linear2(dropout1(act(linear1(x)))))`.

    Args:
        x: `[..., width]`.
        dropout1_seed: A tensor that seeds an eager call with no `key`, or None. So is the next.
        linear1_weight: `[width, hidden]`, and `linear2_weight` is `[hidden, width]`.
        pre_layer_norm: Whether the input of `linear1` is normalised, by `ln1_scale` and `ln1_bias`.
            If not, the result is, by `ln2_scale` and `ln2_bias`. All are `[width]`.
        add_residual: Whether `x` is added.
        ring_id: Must be -1.

    Returns:
        `out`, of the shape of `x`. The other fields, which Paddle keeps for its gradient, are None.

    Example:
        >>> x, w = jnp.array([[0.0, 1.0]]), jnp.eye(2)
        >>> px.fused_feedforward(x, None, None, w, None, w, ln2_epsilon=0, is_test=True).out
        Array([[-1.,  1.]], dtype=float32)
    """
    check_one_device(ring_id)
    check_min_rank(1, x=x)
    keys = two_keys(key)
    y = normalised(x, ln1_epsilon, ln1_scale=ln1_scale, ln1_bias=ln1_bias) if pre_layer_norm else x
    y = projected(y, None, linear1_weight=linear1_weight, linear1_bias=linear1_bias)
    y = fused_bias_act(y, act_method=act_method)
    y = dropped(y, dropout1_prob, is_test, dropout1_implementation, keys[0])
    y = projected(y, x.shape[-1], linear2_weight=linear2_weight, linear2_bias=linear2_bias)
    y = dropped(y, dropout2_prob, is_test, dropout2_implementation, keys[1])
    y = x + y if add_residual else y
    if not pre_layer_norm:
        y = normalised(y, ln2_epsilon, ln2_scale=ln2_scale, ln2_bias=ln2_bias)
    return FeedForward(y)
