"""Linear layers whose weights stay in 8 or 4 bits, as for large language models."""

from __future__ import annotations

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import FLOATING, check_dtype, widen_half, widened
from phijax.core.errors import ArgumentValueError, ErrorTemplate
from phijax.core.op import op
from phijax.core.parameters import Factor, Int, Operand, Tensor
from phijax.core.shapes import check_min_rank, check_rank, check_shape
from phijax.core.value_checks import check_values
from phijax.definitions.numerics import divide_exactly, divide_or_zero, straight_through
from phijax.definitions.quantization import dequantize, highest_level, round_away, round_to_dtype
from phijax.definitions.weight_only import (
    Packing,
    dequantized,
    for_each_row,
    in_groups,
    pack,
    packed_matmul,
)
from phijax.ops.quantization.levels import as_bytes

__all__ = [
    "apply_per_channel_scale",
    "llm_int8_linear",
    "weight_dequantize",
    "weight_only_linear",
    "weight_quantize",
]

Algorithm = Literal["weight_only_int8", "weight_only_int4", "llm.int8"]

_ARCHITECTURES = (70, 75, 80, 86, 89, 90, 92, 100)


class PackedWeight(NamedTuple):
    out: Array
    scale: Array


@op
def weight_quantize(
    x: Tensor,
    algo: Algorithm = "weight_only_int8",
    arch: Int = 80,
    group_size: Int = -1,
    *,
    importance: Tensor | None = None,
) -> PackedWeight:
    """Rounds the weights of a linear layer to int8 or int4, and packs them as Paddle does.

    `scale = max(abs(x)) / highest` over each column or group, and the integers are
    `round(x / scale)`, where `highest` is 127 or 7.

    Args:
        x: `[in, out]`, of any sizes.
        algo: The layer that is to read them: `weight_only_linear`, or `llm_int8_linear`.
        arch: The GPU generation whose layout to write. All but 70 share one. Any device reads both.
        group_size: How many rows share a scale: 32, 64, 128, or -1 for all.
        importance: `[in]`: the mean square of each input of the layer. With it, each scale is the
            one of several that leaves the least squared error, so weighted. It may be negative,
            and the integers may be -128 or -8.

    Returns:
        int8 of shape `[out, in]`, or `[out / 2, in]` for int4, and the scales, `[out]` or
        `[groups, out]`. They have the dtype of `x`, or for `"llm.int8"` at least float32. The bytes
        have more rows if they hold padding, which an `in` that is a multiple of 64 and an `out`
        that is one of 8 never need.

    Example:
        >>> weight, scale = px.weight_quantize(jnp.full([64, 4], 14.0), "weight_only_int4")
        >>> weight.shape, scale
        ((2, 64), Array([2., 2., 2., 2.], dtype=float32))
    """
    check_dtype(FLOATING, x=x)
    check_rank(2, x=x)
    packing, wide = _packing(algo, arch, group_size), widen_half(x)
    highest, dtype = highest_level(packing.bits), wide.dtype if algo == "llm.int8" else x.dtype
    groups = in_groups(wide, packing)
    scale = divide_exactly(jnp.abs(groups).max(1, initial=0), highest)
    if importance is not None:
        check_dtype(FLOATING, importance=importance)
        check_shape(x.shape[:1], importance=importance)
        error = ErrorTemplate(ArgumentValueError, "importance", "no negative values")
        check_values(lambda x: (x < 0, x), error)
        weights = in_groups(importance.astype(wide.dtype)[:, None], packing)
        scale = scale * stop_gradient(_best_factor(groups, scale, weights, highest))
    scale = scale.reshape(packing.scale_shape(*x.shape))
    if dtype != wide.dtype:
        scale = straight_through(round_to_dtype(stop_gradient(scale), dtype), scale)
    steps = for_each_row(jnp.where(scale == 0, 1, scale), len(x), packing)
    lowest = -highest if importance is None else -highest - 1
    levels = jnp.clip(round_away(divide_exactly(wide, steps)), lowest, highest)
    return PackedWeight(pack(levels.astype("int8"), packing), scale.astype(dtype))


@op(takes=FLOATING)
def weight_dequantize(
    x: Tensor,
    scale: Operand,
    algo: Algorithm = "weight_only_int8",
    group_size: Int = -1,
    *,
    arch: Int = 80,
) -> Array:
    """The weights `[in, out]` from the results of `weight_quantize`, in the dtype of `scale`.

    Example:
        >>> px.weight_dequantize(jnp.int8([[1, 2], [3, 4]]), [1.0, 10.0], "llm.int8")
        Array([[ 1., 30.],
               [ 2., 40.]], dtype=float32)
    """
    packing = _packing(algo, arch, group_size)
    x = as_bytes("x", x)
    _check_packed("x", x, "scale", scale, packing)
    return dequantized(x, scale, packing)


@op(takes=FLOATING, keeps_half=True)
def weight_only_linear(
    x: Operand,
    weight: Tensor,
    bias: Operand | None = None,
    weight_scale: Tensor | None = None,
    weight_dtype: Literal["int8", "int4"] = "int8",
    arch: Int = 80,
    group_size: Int = -1,
) -> Array:
    """A linear layer with packed weights: `x @ weight_dequantize(weight, weight_scale) + bias`.

    Args:
        x: `[..., in]`.
        weight: With `weight_scale`, the results of `weight_quantize` for this `weight_dtype`,
            `arch` and `group_size`. The bytes do not say how they were packed, so those for
            `"llm.int8"` or another `arch` are misread.
        bias: `[out]`.

    Returns:
        `[..., out]`, in the dtype of `x`. It is differentiable by `x`, `bias` and the scales.

    Example:
        >>> weight, scale = px.weight_quantize(jnp.full([64, 2], 127.0))
        >>> px.weight_only_linear(jnp.ones([1, 64]), weight, None, scale)
        Array([[8128., 8128.]], dtype=float32)
    """
    packing = _packing(f"weight_only_{weight_dtype}", arch, group_size)
    return _linear(x, weight, bias, weight_scale, packing)


@op(takes=FLOATING)
def llm_int8_linear(
    x: Operand,
    weight: Tensor,
    bias: Operand | None = None,
    weight_scale: Tensor | None = None,
    threshold: Factor = 6.0,
) -> Array:
    """The linear layer of LLM.int8(), which rounds its input to int8 too, but for the outliers.

    A feature is an outlier if its magnitude exceeds `threshold` in any row. The others are rounded
    with a scale for each row: its largest magnitude up to `threshold`. The gradient passes
    straight through.

    Args:
        x: `[..., in]`.
        weight: With `weight_scale`, the results of `weight_quantize` for `"llm.int8"`.
        bias: `[out]`.

    Returns:
        `[..., out]`, in the dtype of `x`.

    Example:
        >>> px.llm_int8_linear([[100.0, 1.0, 0.001]], jnp.int8([[1, 1, 1]]), None, [2.0])
        Array([[202.]], dtype=float32)
    """
    check_min_rank(1, x=x)
    fixed, highest = stop_gradient(x), highest_level(8)
    is_large = jnp.abs(fixed) > threshold
    ranges = jnp.where(is_large, 0, jnp.abs(fixed)).max(-1, keepdims=True, initial=0)
    levels = round_away(divide_exactly(fixed, jnp.where(ranges == 0, 1, ranges)) * highest)
    is_outlier = is_large.any(tuple(range(x.ndim - 1)), keepdims=True)
    rounded = straight_through(jnp.where(is_outlier, fixed, dequantize(levels, ranges, highest)), x)
    return _linear(rounded, weight, bias, weight_scale, Packing(8, "transposed", -1))


@op(takes=FLOATING)
def apply_per_channel_scale(x: Operand, scales: Operand) -> Array:
    """`x * scales` along the last axis, which evens out activations before they are quantized.

    Example:
        >>> px.apply_per_channel_scale([[1.0, 2.0]], [10.0, 0.5])
        Array([[10.,  1.]], dtype=float32)
    """
    check_min_rank(1, x=x)
    check_shape(x.shape[-1:], scales=scales)
    return x * jnp.broadcast_to(scales, x.shape)


def _best_factor(groups: Array, scale: Array, weights: Array, highest: int) -> Array:
    """For each group's scale. Each trial rounds the group, and fits a factor by least squares."""
    x = groups / jnp.where(scale == 0, 1, scale)[:, None]
    # The lowest level has no opposite, so it goes to the side of the largest magnitude.
    sign = jnp.where(x.max(1, initial=0) > -x.min(1, initial=0), -1, 1).astype(x.dtype)
    best, factor = jnp.zeros_like(scale), jnp.ones_like(scale)
    for stretch in (-1, *(1 + extra / highest for extra in (0, 0.5, 1, 1.5, 2))):
        levels = jnp.clip(jnp.rint(x * (sign * stretch)[:, None]), -highest - 1, highest)
        product, norm = ((weights * levels * y).sum(1) for y in (x, levels))
        fitted = divide_or_zero(product, norm)
        factor = jnp.where(fitted * product > best, fitted, factor)
        best = jnp.maximum(fitted * product, best)
    return factor


def _linear(
    x: Array, weight: Array, bias: Array | None, scale: Array | None, packing: Packing
) -> Array:
    if scale is None:
        raise ArgumentValueError("weight_scale", "the scales that weight_quantize gave", None)
    check_dtype(FLOATING, weight_scale=scale)
    weight = as_bytes("weight", weight)
    depth, columns = _check_packed("weight", weight, "weight_scale", scale, packing)
    check_shape((*x.shape[:-1], depth), x=x)
    scale = scale if widened(scale.dtype) == widened(x.dtype) else scale.astype(widened(x.dtype))
    out = packed_matmul(x, weight, scale, packing, False)
    if bias is not None:
        check_shape((columns,), bias=bias)
        out += jnp.broadcast_to(widen_half(bias), out.shape)
    return out.astype(x.dtype)


def _packing(algo: str, arch: int, group_size: int) -> Packing:
    if arch not in _ARCHITECTURES:
        raise ArgumentValueError("arch", f"one of {list(_ARCHITECTURES)}", arch)
    if group_size not in (-1, 32, 64, 128):
        raise ArgumentValueError("group_size", "-1, 32, 64 or 128", group_size)
    if algo == "llm.int8":
        return Packing(8, "transposed", group_size)
    return Packing(4 if algo.endswith("4") else 8, "rows" if arch == 70 else "tiles", group_size)


def _check_packed(
    name: str, packed: Array, scale_name: str, scale: Array, packing: Packing
) -> tuple[int, int]:
    """Gives the shape of the matrix."""
    check_rank(2, **{name: packed})
    check_min_rank(1, **{scale_name: scale})
    depth, columns = packed.shape[1], scale.shape[-1]
    if packed.shape != packing.packed_shape(depth, columns):
        rows = packing.packed_shape(depth, columns)[0]
        expected = f"{rows} rows, for {packing.bits} bits and the {columns} outputs of {scale_name}"
        raise ArgumentValueError(name, expected, f"shape {list(packed.shape)}")
    check_shape(packing.scale_shape(depth, columns), **{scale_name: scale})
    return depth, columns
