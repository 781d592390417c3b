"""Quantizers that find their own scale. Their results are floats, for use in training."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import FLOATING, INTEGER, check_dtype
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Int, Operand, Tensor
from phijax.core.shapes import check_at_least, check_shape
from phijax.ops.quantization.levels import (
    channel_axis,
    highest_for,
    moving_average,
    observed,
    per_channel,
    stored,
    to_levels,
    to_nearest_level,
)

__all__ = [
    "fake_channel_wise_quantize_abs_max",
    "fake_channel_wise_quantize_dequantize_abs_max",
    "fake_quantize_abs_max",
    "fake_quantize_dequantize_abs_max",
    "fake_quantize_dequantize_moving_average_abs_max",
    "fake_quantize_moving_average_abs_max",
    "fake_quantize_range_abs_max",
]


class Quantized(NamedTuple):
    out: Array
    out_scale: Array


class QuantizedByAverage(NamedTuple):
    out: Array
    out_scale: Array
    out_state: Array | None
    out_accum: Array | None


class QuantizedByRange(NamedTuple):
    out: Array
    out_scale: Array
    out_scales: Array | None


@op(takes=FLOATING)
def fake_quantize_abs_max(x: Operand, bit_length: Int = 8, round_type: Int = 1) -> Quantized:
    """The levels of `x`, and the scale `[max(abs(x))]`.

    `out = round(x / scale * (2 ** (bit_length - 1) - 1))`. A half goes away from zero, or with a
    `round_type` of 0 to the even level.

    Example:
        >>> px.fake_quantize_abs_max([0.5, -2.0, 1.2], bit_length=4)
        Quantized(out=Array([ 2., -7.,  4.], dtype=float32), out_scale=Array([2.], dtype=float32))
    """
    scale = observed(x)
    return Quantized(to_levels(x, scale, highest_for(bit_length), round_type), scale)


@op(takes=FLOATING)
def fake_quantize_dequantize_abs_max(
    x: Operand, bit_length: Int = 8, round_type: Int = 1
) -> Quantized:
    """`x` rounded to the levels of `fake_quantize_abs_max`, in its own units. The gradient is 1.

    Example:
        >>> px.fake_quantize_dequantize_abs_max([0.4, -3.0, 1.7], bit_length=3).out
        Array([ 0., -3.,  2.], dtype=float32)
    """
    scale = observed(x)
    return Quantized(to_nearest_level(x, scale, highest_for(bit_length), round_type), scale)


@op(takes=FLOATING)
def fake_channel_wise_quantize_abs_max(
    x: Operand,
    bit_length: Int = 8,
    round_type: Int = 1,
    quant_axis: Int = 0,
    is_test: Flag = False,
    *,
    scale: Operand | None = None,
) -> Quantized:
    """`fake_quantize_abs_max` with a scale for each index of `quant_axis`.

    Args:
        is_test: Whether to use `scale`. Phi reads that from the memory of its result.
        scale: `[channels]`, the `out_scale` of an earlier call.

    Example:
        >>> px.fake_channel_wise_quantize_abs_max([[1.0, -4.0], [0.1, 0.3]]).out
        Array([[  32., -127.],
               [  42.,  127.]], dtype=float32)
    """
    axis = channel_axis(x, quant_axis)
    scale = stored("scale", scale, x, axis) if is_test else observed(x, axis)
    if scale is None:
        raise ArgumentValueError("scale", "the stored scales, since is_test", None)
    return Quantized(to_levels(x, scale, highest_for(bit_length), round_type, axis), scale)


@op(takes=FLOATING)
def fake_channel_wise_quantize_dequantize_abs_max(
    x: Operand, bit_length: Int = 8, round_type: Int = 1, quant_axis: Int = 0
) -> Quantized:
    """`fake_quantize_dequantize_abs_max` with a scale for each index of `quant_axis`.

    The axis is that of the outputs: 0 for a convolution's filter, and 1 for a linear layer.

    Example:
        >>> px.fake_channel_wise_quantize_dequantize_abs_max([[1.0, 0.3], [4.0, 3.0]], 2).out
        Array([[1., 0.],
               [4., 4.]], dtype=float32)
    """
    axis = channel_axis(x, quant_axis)
    scale = observed(x, axis)
    return Quantized(to_nearest_level(x, scale, highest_for(bit_length), round_type, axis), scale)


@op(takes=FLOATING)
def fake_quantize_moving_average_abs_max(
    x: Operand,
    in_scale: Operand,
    in_accum: Operand | None = None,
    in_state: Operand | None = None,
    moving_rate: Factor = 0.9,
    bit_length: Int = 8,
    is_test: Flag = False,
    round_type: Int = 1,
) -> QuantizedByAverage:
    """The levels of `x`, by a scale that is a moving average of `max(abs(x))`.

    `accum = moving_rate * in_accum + max(abs(x))`, `state = moving_rate * in_state + 1` and
    `scale = accum / state`. What lies beyond the scale is clipped.

    Args:
        in_scale: One number, as are `in_accum` and `in_state`.
        is_test: Whether to use `in_scale`, and give the state back as it came.
        round_type: 1 takes a half away from zero, and 0 to the even level.

    Returns:
        The levels, and the scale, state and sum for the next call, each of shape `[1]`.

    Example:
        >>> px.fake_quantize_moving_average_abs_max([1.0, 5.0], [2.0], is_test=True).out
        Array([ 64., 127.], dtype=float32)
    """
    state = (in_scale, in_accum, in_state, moving_rate, is_test)
    return _by_average(to_levels, x, *state, highest_for(bit_length), round_type)


@op(takes=FLOATING)
def fake_quantize_dequantize_moving_average_abs_max(
    x: Operand,
    in_scale: Operand,
    in_accum: Operand | None = None,
    in_state: Operand | None = None,
    moving_rate: Factor = 0.9,
    bit_length: Int = 8,
    is_test: Flag = False,
    round_type: Int = 1,
) -> QuantizedByAverage:
    """`x` rounded to the levels of `fake_quantize_moving_average_abs_max`, in its own units.

    This is the quantizer of activations in training. Its gradient is 1, also where it clips.

    Example:
        >>> one = jnp.ones(1)
        >>> result = px.fake_quantize_dequantize_moving_average_abs_max([7.0], one, one, one, 0.5)
        >>> result.out, result.out_scale
        (Array([5.], dtype=float32), Array([5.], dtype=float32))
    """
    state = (in_scale, in_accum, in_state, moving_rate, is_test)
    return _by_average(to_nearest_level, x, *state, highest_for(bit_length), round_type)


def _by_average(
    quantize: Callable[[Array, Array, int, int], Array],
    x: Array,
    scale: Array,
    accum: Array | None,
    state: Array | None,
    rate: Array,
    is_test: bool,
    highest: int,
    round_type: int,
) -> QuantizedByAverage:
    scale = stop_gradient(per_channel("in_scale", scale, x, None))
    if is_test:
        state, accum = stored("in_state", state, x), stored("in_accum", accum, x)
    else:
        scale, state, accum = moving_average(x, accum, state, rate)
    return QuantizedByAverage(quantize(x, scale, highest, round_type), scale, state, accum)


@op(takes=FLOATING)
def fake_quantize_range_abs_max(
    x: Operand,
    in_scale: Operand,
    iter: Tensor | None = None,
    window_size: Int = 10000,
    bit_length: Int = 8,
    is_test: Flag = False,
    round_type: Int = 1,
    *,
    in_scales: Operand | None = None,
) -> QuantizedByRange:
    """The levels of `x`, by the largest `max(abs(x))` of the last `window_size` steps.

    Args:
        in_scale: One number, the `out_scale` of the step before.
        iter: The number of this step, from 0.
        is_test: Whether to use `in_scale`, and give the state back as it came.
        round_type: 1 takes a half away from zero, and 0 to the even level.
        in_scales: `[window_size]`, the `out_scales` of the step before, or zeros by default.
            Phi reads them from the memory of its result. Without them the scale never falls.

    Returns:
        The levels, the scale of shape `[1]`, and the window.

    Example:
        >>> result = px.fake_quantize_range_abs_max([1.0, -3.0], [2.0], 1, window_size=3)
        >>> result.out_scale, result.out_scales
        (Array([3.], dtype=float32), Array([0., 3., 0.], dtype=float32))
    """
    check_at_least(1, window_size=window_size)
    scale, window = stop_gradient((per_channel("in_scale", in_scale, x, None), in_scales))
    if window is not None:
        check_shape((window_size,), in_scales=window)
    if not is_test:
        if iter is None:
            raise ArgumentValueError("iter", "the number of the step, unless is_test", None)
        check_dtype(INTEGER, iter=iter)
        step = per_channel("iter", iter, x, None)[0].astype(int)
        window = jnp.zeros(window_size, x.dtype) if window is None else window
        scale, window = _slide(window, step % window_size, observed(x), scale)
    return QuantizedByRange(to_levels(x, scale, highest_for(bit_length), round_type), scale, window)


def _slide(window: Array, place: Array, newest: Array, scale: Array) -> tuple[Array, Array]:
    """The scale falls only when the step that set it leaves the window."""
    has_left = jnp.abs(window[place] - scale) < 1e-6
    window = window.at[place].set(newest[0])
    return jnp.maximum(newest, jnp.where(has_left, window.max(), scale)), window
