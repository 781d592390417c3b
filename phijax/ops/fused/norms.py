"""Norms of a residual sum, and those that Paddle has under further names."""

from __future__ import annotations

from typing import NamedTuple

from jax import Array, lax

from phijax.core.axes import normal_axis
from phijax.core.dtypes import FLOATING, check_dtype, promote, widen_half
from phijax.core.op import op
from phijax.core.parameters import Factor, Float, Int, Tensor
from phijax.core.shapes import check_min_rank, check_shape
from phijax.definitions.norms import moments
from phijax.ops.fused.steps import Quantization, each_along_last, plus
from phijax.ops.nn.normalisation import RMSNorm, layer_norm, rms_norm

__all__ = [
    "fast_ln",
    "fast_rms_norm",
    "fused_bias_residual_layernorm",
    "fused_rms_norm_ext",
    "fused_rms_norm_quant",
]


class FastLayerNorm(NamedTuple):
    y: Array
    mean: Array
    invvar: Array


class BiasResidualLayerNorm(NamedTuple):
    out: Array
    residual_out: Array | None
    mean: Array
    variance: Array


class RMSNormQuant(NamedTuple):
    out: Array
    residual_out: Array | None


@op
def fused_bias_residual_layernorm(
    x: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_bias: Tensor | None = None,
    epsilon: Factor = 1e-5,
    residual_alpha: Factor = 1.0,
    begin_norm_axis: Int = 1,
    quant_scale: Float = -1.0,
    quant_round_type: Int = 0,
    quant_max_bound: Float = 0.0,
    quant_min_bound: Float = 0.0,
) -> BiasResidualLayerNorm:
    """The `layer_norm` of `x + bias + residual_alpha * residual`.

    As in Paddle, with neither `norm_weight` nor `norm_bias` the result is that sum, with no norm.

    Args:
        bias: Has an element for each of the axes from `begin_norm_axis` on, as do the norm's two.
        quant_scale: If positive, `out` is quantized as by `fused_bias_act`.

    Returns:
        `out`; the sum, if there is a `residual`; and two flat arrays with each row's `mean` and,
        under Paddle's name of `variance`, its `1 / sqrt(variance + epsilon)`.

    Example:
        >>> px.fused_bias_residual_layernorm([[1.0, 3.0]], norm_weight=[2.0, 2.0], epsilon=0).out
        Array([[-2.,  2.]], dtype=float32)
    """
    out = total = _rows_of_sum(x, bias, residual, residual_alpha, begin_norm_axis)
    if norm_weight is not None or norm_bias is not None:
        weight, shift = each_along_last(total, norm_weight=norm_weight, norm_bias=norm_bias)
        out = layer_norm(total, weight, shift, epsilon)
    quantization = Quantization(quant_scale, quant_round_type, quant_max_bound, quant_min_bound)
    mean, variance = moments(total, (total.ndim - 1,))
    return BiasResidualLayerNorm(
        quantization.or_cast(out, x.dtype).reshape(x.shape),
        None if residual is None else total.astype(x.dtype).reshape(x.shape),
        mean.ravel(),
        lax.rsqrt(variance + epsilon).ravel(),
    )


@op
def fused_rms_norm_quant(
    x: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_bias: Tensor | None = None,
    epsilon: Factor = 1e-5,
    begin_norm_axis: Int = 1,
    quant_scale: Float = -1.0,
    quant_round_type: Int = 0,
    quant_max_bound: Float = 0.0,
    quant_min_bound: Float = 0.0,
) -> RMSNormQuant:
    """The `rms_norm` of `x + bias + residual`, plus `norm_bias`.

    Its arguments are those of `fused_bias_residual_layernorm`, as are its two results.

    Example:
        >>> px.fused_rms_norm_quant([[1.0, -1.0]], residual=[[1.0, -1.0]], epsilon=0).out
        Array([[ 1., -1.]], dtype=float32)
    """
    total = _rows_of_sum(x, bias, residual, 1, begin_norm_axis)
    (weight,) = each_along_last(total, norm_weight=norm_weight)
    out = plus(rms_norm(total, weight, epsilon=epsilon).y, "norm_bias", norm_bias)
    quantization = Quantization(quant_scale, quant_round_type, quant_max_bound, quant_min_bound)
    return RMSNormQuant(
        quantization.or_cast(out, x.dtype).reshape(x.shape),
        None if residual is None else total.astype(x.dtype).reshape(x.shape),
    )


@op
def fast_ln(x: Tensor, scale: Tensor, bias: Tensor, epsilon: Factor = 1e-5) -> FastLayerNorm:
    """`layer_norm` over the last axis, with its statistics.

    Returns:
        `y`, of the shape of `x` and the dtype of `scale`; and, without the last axis, the `mean`
        and `invvar = 1 / sqrt(variance + epsilon)`, in at least float32.

    Example:
        >>> px.fast_ln([[1.0, 3.0]], [2.0, 2.0], [0.0, 1.0], epsilon=0).y
        Array([[-2.,  3.]], dtype=float32)
    """
    wide, _ = promote(FLOATING, x=x, scale=scale)
    y = layer_norm(wide, scale, bias, epsilon).astype(scale.dtype)
    mean, variance = moments(widen_half(x), (x.ndim - 1,))
    return FastLayerNorm(y, mean[..., 0], lax.rsqrt(variance + epsilon)[..., 0])


@op
def fast_rms_norm(x: Tensor, scale: Tensor, epsilon: Factor = 1e-5) -> RMSNorm:
    """`rms_norm` over the last axis, whose `y` has the dtype of `scale`.

    Example:
        >>> px.fast_rms_norm([[2.0, -2.0]], [1.0, 3.0], epsilon=0).y
        Array([[ 1., -3.]], dtype=float32)
    """
    wide, _ = promote(FLOATING, x=x, scale=scale)
    y, invvar = rms_norm(wide, scale, epsilon=epsilon)
    return RMSNorm(y.astype(scale.dtype), invvar)


@op
def fused_rms_norm_ext(x: Tensor, scale: Tensor, epsilon: Factor = 1e-5) -> RMSNorm:
    """`fast_rms_norm`, with a flat `invvar`.

    Example:
        >>> px.fused_rms_norm_ext([[[2.0, -2.0]]], [1.0, 3.0], epsilon=0).invvar
        Array([0.5], dtype=float32)
    """
    y, invvar = fast_rms_norm(x, scale, epsilon)
    return RMSNorm(y, invvar.ravel())


def _rows_of_sum(
    x: Array, bias: Array | None, residual: Array | None, alpha: Array | int, first_axis: int
) -> Array:
    """With the axes of the norm merged into one, and with float32 for half precision."""
    check_dtype(FLOATING, x=x)
    check_min_rank(1, x=x)
    total = widen_half(x)
    if residual is not None:
        check_dtype(FLOATING, residual=residual)
        check_shape(x.shape, residual=residual)
        total += alpha * residual.astype(total.dtype)
    total = lax.collapse(total, normal_axis(first_axis, x.ndim, "begin_norm_axis"))
    return plus(total, "bias", bias)
