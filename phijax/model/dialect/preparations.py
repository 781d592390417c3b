"""Work on weights alone. It runs on NumPy's arrays, which compiles nothing, and on tracers."""

from typing import Any, NamedTuple

import numpy as np

from phijax.core.op import host_op
from phijax.definitions.windows import along_axis, per_axis
from phijax.lowering.backends import backend_for
from phijax.model.ir.declarations import expect


class Affine(NamedTuple):
    scale: Any
    shift: Any


@host_op
def append_axes(x: Any, count: int) -> Any:
    return x.reshape(x.shape + (1,) * count)


@host_op
def reshape_constant(x: Any, shape: tuple[int, ...]) -> Any:
    return x.reshape(shape)


@host_op
def cast_constant(x: Any, dtype: Any) -> Any:
    return x.astype(dtype)


@host_op
def transpose_matrix(x: Any) -> Any:
    return x.T


@host_op
def filter_inputs(filter: Any, channels: list[int]) -> Any:
    return filter[:, np.array(channels)]


@host_op
def as_channels_last(x: Any) -> Any:
    """An operand that broadcasts against NCHW, as one that does against NHWC."""
    expect(x.ndim <= 4)
    return x if x.size == 1 else x.reshape((1,) * (4 - x.ndim) + x.shape).transpose(0, 2, 3, 1)


@host_op
def batch_norm_as_affine(mean: Any, variance: Any, scale: Any, bias: Any, epsilon: Any) -> Affine:
    expect(all(x is None or x.shape == (mean.size,) for x in (mean, variance, scale, bias)))
    factor = (1 if scale is None else scale) / (variance + np.float32(epsilon)) ** 0.5
    return Affine(factor, (0 if bias is None else bias) - mean * factor)


@host_op
def scale_axis(x: Any, scale: Any, axis: int) -> Any:
    return x * along_axis(_per_channel(scale, x.shape[axis]), axis, x.ndim)


@host_op
def fold_bias(bias: Any, scale: Any, shift: Any, channels: int) -> Any:
    """`bias * scale + shift` for each channel. None stands for what changes nothing."""
    total: Any = np.zeros(channels, "float32")
    if bias is not None:
        total = total + _per_channel(bias, channels) * _per_channel(scale, channels)
    return total if shift is None else total + _per_channel(shift, channels)


def _per_channel(x: Any, channels: int) -> Any:
    if x is None or isinstance(x, int | float):
        return np.full(1, 1 if x is None else x, "float32")
    expect(x.size == 1 or (x.size, x.shape[-1]) == (channels, channels))
    return x.reshape(-1)


@host_op
def pack_filter(
    weights: Any, strides: Any, dilations: Any, groups: int, is_transposed: bool, levels: Any = None
) -> Any:
    """None for what is not on the host: a kernel packs that itself, and other devices need none."""
    if not isinstance(weights, np.ndarray) or groups < 1 or len(weights) % groups:
        return None
    if is_transposed:
        return backend_for("cpu").pack_transposed_filter(weights, groups, levels)
    steps = per_axis("strides", strides, 2), per_axis("dilations", dilations, 2)
    return backend_for("cpu").pack_filter(weights, *steps, groups, levels)


@host_op
def pack_matrix(weights: Any, levels: Any = None) -> Any:
    return (
        backend_for("cpu").pack_matrix(weights, levels) if isinstance(weights, np.ndarray) else None
    )
