"""What a pass makes of quantizers. All but `nearest_level` work on weights, also on NumPy's."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.op import host_op
from phijax.definitions import quantization
from phijax.definitions.quantization import TIES_AWAY
from phijax.model.ir.declarations import expect

_BELOW_HALF = np.nextafter(np.float32(0.5), np.float32(0))
_BELOW_SIXTH = np.float32(round(2**24 / 6 - 1) / 2**24)  # Three times it is exact.


@host_op(layout="pointwise")
def nearest_level(x: Array, lowest: int, highest: int, round_type: int) -> Array:
    x = jnp.clip(x, np.float32(lowest), np.float32(highest))
    if round_type != TIES_AWAY:
        return jnp.rint(x)
    return quantization.round_away(x) if lowest else jnp.floor(x + _BELOW_HALF)


@host_op
def abs_max(x: Any, axis: int | None) -> Any:
    return quantization.abs_max(x, axis)


@host_op
def quantize_constant(x: Any, scale: Any, axis: int | None, highest: int, round_type: int) -> Any:
    return quantization.quantize(x, _against(scale, x, axis), highest, round_type)


@host_op
def dequantize_constant(x: Any, scale: Any, axis: int | None, highest: float) -> Any:
    return quantization.dequantize(x.astype(scale.dtype), _against(scale, x, axis), highest)


@host_op
def levels_per_unit(scale: Any, highest: int, round_type: int) -> Any:
    """With ties away from zero, the input is first clipped to the scale, which may be 0."""
    scale = _sized(scale, 1)
    gain = quantization.levels_per_unit(scale, highest)
    return gain * (scale > 1e-30).astype(gain.dtype) if round_type == TIES_AWAY else gain


@host_op
def units_per_level(scales: Sequence[Any], highest: float, shape: tuple[int, ...]) -> Any:
    """The first of the scales has a number for each channel, along the first axis of `shape`."""
    vectors = [_sized(scales[0], shape[0]), *(_sized(scale, 1) for scale in scales[1:])]
    return (functools.reduce(operator.mul, vectors) / highest).reshape(shape)


@host_op
def order_flips(factors: Sequence[Any], channels: int, dtype: str) -> Any:
    """All bits for each channel whose order the factors reverse, and none for the others."""
    is_reversed = functools.reduce(operator.xor, (x.reshape(-1) < 0 for x in factors))
    return (is_reversed * np.full(channels, -1, "int8")).astype(dtype)


@host_op
def some_channels(x: Any, start: int, stop: int, channels: int) -> Any:
    """Of a constant that broadcasts along the last axis."""
    return (x.reshape(1).repeat(channels) if x.size == 1 else _sized(x, channels))[start:stop]


@host_op
def add_multiple(x: Any, y: Any, factor: int) -> Any:
    return x + np.float32(factor) * y


@host_op
def weight_sums(x: Any, axis: int) -> Any:
    """For each output, which lie along `axis`."""
    return x.sum(tuple(i for i in range(x.ndim) if i != axis), "float64").astype(x.dtype)


def rough_relu(x: Array) -> Array:
    """These take fewer instructions, and differ from the ops by less than 16 bits can show."""
    return jnp.maximum(0, x)


def rough_relu6(x: Array) -> Array:
    return jnp.minimum(6, jnp.maximum(0, x))


def rough_hardswish(x: Array) -> Array:
    x = jnp.maximum(-3, x)
    return x * jnp.minimum(1, x * _BELOW_SIXTH + 3 * _BELOW_SIXTH)


def _against(scale: Any, x: Any, axis: int | None) -> Any:
    return quantization.against(_sized(scale, 1 if axis is None else x.shape[axis]), x, axis)


def _sized(scale: Any, size: int) -> Any:
    expect(scale.size == size)
    return scale.reshape(size)
