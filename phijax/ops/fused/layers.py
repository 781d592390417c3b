"""Dense layers, activations, softmax and dropout, each with what comes before or after it."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.dtypes import FLOATING, canonical
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Float, Int, Operand, Shaped, Tensor
from phijax.core.registry import record_of
from phijax.core.shapes import broadcast_into, check_min_rank, check_rank, check_shape
from phijax.core.width import PRODUCTS
from phijax.ops.activation.piecewise import relu
from phijax.ops.activation.smooth import gelu, silu
from phijax.ops.activation.softmax import softmax
from phijax.ops.fused.steps import ComputeDtype, Quantization, dequantized, plus, smoothed
from phijax.ops.nn.layers import DropoutMode, dropout, linear_v2

__all__ = [
    "fused_bias_act",
    "fused_dropout_add",
    "fused_softmax_mask",
    "fused_softmax_mask_upper_triangle",
    "gemm_epilogue",
    "linear",
]

_ACTIVATIONS = {"gelu": gelu, "relu": relu}
_GATES = {"geglu": gelu, "swiglu": silu}
_WEIGHT_PADDING = 4


@op(overflow=PRODUCTS, untraced=True)
def linear(x: Operand, weight: Operand, bias: Operand | None = None) -> Array:
    """`x @ weight + bias`, with a weight of `[in, out]`.

    Example:
        >>> px.linear([[1.0, 2.0]], [[1.0], [10.0]], [0.5])
        Array([[21.5]], dtype=float32)
    """
    return linear_v2(x, weight, bias)


@op(takes=FLOATING, mistaken_for={"bias": "in_num_col_dims"})
def gemm_epilogue(
    input: Operand,
    w: Operand,
    bias: Operand | None = None,
    in_num_col_dims: Int = 1,
    activation_type: Literal["", "identity", "relu", "gelu"] = "",
    padding_weights: Flag = False,
) -> Array:
    """A dense layer and its activation: `activation(input @ w + bias)`.

    Args:
        input: Its first `in_num_col_dims` axes are kept, and the others are merged.
        w: `[in, out]`, with 4 more rows and columns to ignore if `padding_weights`.
        bias: Broadcasts to the result.

    Example:
        >>> px.gemm_epilogue([[1.0, 2.0]], [[1.0, -1.0], [1.0, -1.0]], activation_type="relu")
        Array([[3., 0.]], dtype=float32)
    """
    check_rank(2, w=w)
    if not 0 < in_num_col_dims < input.ndim:
        expected = f"1 or more, and below the rank of shape {list(input.shape)}"
        raise ArgumentValueError("in_num_col_dims", expected, in_num_col_dims)
    padding, depth = _WEIGHT_PADDING * padding_weights, math.prod(input.shape[in_num_col_dims:])
    check_shape((depth + padding, max(w.shape[1], padding)), w=w)
    rows = jax.lax.collapse(input, in_num_col_dims)
    out = linear_v2(rows, w[:depth, : w.shape[1] - padding], bias)
    return _ACTIVATIONS[activation_type](out) if activation_type in _ACTIVATIONS else out


@op
def fused_bias_act(
    x: Tensor,
    bias: Tensor | None = None,
    dequant_scales: Tensor | None = None,
    shift: Tensor | None = None,
    smooth: Tensor | None = None,
    act_method: Literal["gelu", "relu", "geglu", "swiglu"] = "gelu",
    compute_dtype: ComputeDtype = "default",
    quant_scale: Float = -1.0,
    quant_round_type: Int = 0,
    quant_max_bound: Float = 0.0,
    quant_min_bound: Float = 0.0,
) -> Array:
    """A bias and an activation, between optional quantized layers.

    `out = (activation(x * dequant_scales + bias) + shift) * smooth`, along the last axis.

    Args:
        dequant_scales: Are for an int32 `x`. The result then has `compute_dtype`.
        act_method: `"geglu"` and `"swiglu"` multiply the second half of the last axis by the GELU
            or the SiLU of the first.
        quant_scale: If positive, the result is `out * quant_scale * quant_max_bound`, rounded and
            clipped to the bounds, as int8. With a `quant_max_bound` of 448 it is float8.
        quant_round_type: 0 rounds halves to even, and 1 away from zero.

    Example:
        >>> px.fused_bias_act([[1.0, -3.0]], [1.0, 1.0], act_method="relu")
        Array([[2., 0.]], dtype=float32)
    """
    x, dtype = dequantized(x, "dequant_scales", dequant_scales, compute_dtype)
    x = plus(x, "bias", bias)
    if act_method in _ACTIVATIONS:
        out = _ACTIVATIONS[act_method](x)
    elif x.shape[-1] % 2:
        raise ArgumentValueError("x", "a last axis of even size", f"shape {list(x.shape)}")
    else:
        gate, value = jnp.split(x, 2, -1)
        out = _GATES[act_method](gate) * value
    quantization = Quantization(quant_scale, quant_round_type, quant_max_bound, quant_min_bound)
    return quantization.or_cast(smoothed(out, "", shift, smooth), dtype)


@op(takes=FLOATING)
def fused_softmax_mask(x: Operand, mask: Operand) -> Array:
    """`softmax(x + mask)` along the last axis, with a `mask` that broadcasts to `x`.

    Example:
        >>> px.fused_softmax_mask([[1.0, 1.0, 5.0]], [0.0, 0.0, -1e4])
        Array([[0.5, 0.5, 0. ]], dtype=float32)
    """
    check_min_rank(1, x=x)
    return softmax(x + broadcast_into(x.shape, "mask", mask))


@op(takes=FLOATING)
def fused_softmax_mask_upper_triangle(X: Operand) -> Array:
    """The causal softmax of square matrices: in row `i`, that of the columns up to `i`.

    Example:
        >>> px.fused_softmax_mask_upper_triangle(jnp.ones([2, 2]))
        Array([[1. , 0. ],
               [0.5, 0.5]], dtype=float32)
    """
    check_min_rank(2, X=X)
    check_shape((*X.shape[:-1], X.shape[-2]), X=X)
    is_seen = jnp.tril(jnp.ones(X.shape, bool))
    return jnp.where(is_seen, softmax(jnp.where(is_seen, X, -np.inf)), 0)


class DropoutAdd(NamedTuple):
    out: Array
    seed_offset: Array


@op(takes=FLOATING, draws=record_of(dropout).draws, mistaken_for={"seed_tensor": "p"})
def fused_dropout_add(
    x: Operand,
    y: Operand,
    seed_tensor: Shaped | None = None,
    p: Factor = 0.5,
    is_test: Flag = False,
    mode: DropoutMode = "upscale_in_train",
    seed: Int = 0,
    fix_seed: Flag = False,
    *,
    key: Tensor | None = None,
) -> DropoutAdd:
    """`dropout(x) + y`. `seed_offset` is zeros: only Paddle's gradient kernel has a use for it.

    Example:
        >>> px.fused_dropout_add([1.0, 2.0], [10.0, 20.0], p=1.0).out
        Array([10., 20.], dtype=float32)
    """
    check_shape(x.shape, y=y)
    return DropoutAdd(dropped(x, p, is_test, mode, key) + y, jnp.zeros(2, canonical("int64")))


def dropped(x: Array, rate: Array, is_test: bool, mode: DropoutMode, key: Array | None) -> Array:
    """In training, there is no key only where the rate is 0."""
    return dropout(x, None, rate, is_test or key is None, mode, key=key)
