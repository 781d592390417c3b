"""Normalisations. Variances come from centred values, and statistics have at least float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from phijax.core.axes import Axes, merge_to_last, normal_axis
from phijax.core.compat import stop_gradient
from phijax.core.dtypes import FLOATING, REAL, NumpyDtype, check_dtype, widen_half, widened
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Checked, Factor, Flag, Int, Ints, Operand, Tensor, Text
from phijax.core.shapes import Shape, as_shape, check_at_least, check_min_rank, check_shape
from phijax.core.sharding import varying_axes
from phijax.definitions.norms import (
    Statistics,
    affine,
    channel_moments,
    layer_normalised,
    moments,
    rms_normalised,
    statistics_from,
)
from phijax.definitions.numerics import product
from phijax.definitions.windows import DataFormat, channel_axis
from phijax.grad.norms import (
    layer_norm_grad,
    moments_grad,
    rescale_grad,
    rms_norm_grad,
    statistics_grad,
)

__all__ = [
    "affine_channel",
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "rms_norm",
    "spectral_norm",
    "sync_batch_norm",
]


class BatchNorm(NamedTuple):
    out: Array
    mean_out: Array
    variance_out: Array
    saved_mean: Array | None = None
    saved_variance: Array | None = None
    reserve_space: None = None


class RMSNorm(NamedTuple):
    y: Array
    invvar: Array


class _Moments(NamedTuple):
    mean: Array
    variance: Array


@op(grad=moments_grad)
def _moments(x: Tensor, axes: Checked[Axes]) -> _Moments:
    return _Moments(*channel_moments(x, axes))


@op(grad=statistics_grad)
def _statistics(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    momentum: Tensor,
    epsilon: Tensor,
    axes: Checked[Axes],
) -> Statistics:
    return statistics_from(channel_moments(x, axes), (mean, variance), momentum, epsilon)


def batch_statistics(
    x: Array, running: Sequence[Array], rates: Sequence[Any], axes: Axes, devices: tuple[Any, ...]
) -> Statistics:
    """`rates` are the momentum and epsilon. `running` has the shape of the results."""
    momentum, epsilon = (jnp.asarray(rate, x.dtype) for rate in rates)
    if is_single(x, running[0], devices):
        return Statistics(jnp.zeros_like(running[0]), jnp.ones_like(running[1]), *running)
    if x.size and not devices:
        return _statistics(x, running[0], running[1], momentum, epsilon, axes)
    batch = moments(x, axes, devices) if x.size else running
    return statistics_from(batch, running, momentum, epsilon)


def is_single(x: Array, mean: Array, devices: tuple[Any, ...]) -> bool:
    """Whether a batch has one value for each channel. Phi then passes it on, and learns nothing."""
    return x.size == mean.size and all(lax.axis_size(name) == 1 for name in devices)


def spanned_devices(x: Array, mean: Array) -> tuple[Any, ...]:
    """The `shard_map` axes that a batch is spread over."""
    return tuple(sorted(varying_axes(x) - varying_axes(mean)))


@op(grad=rescale_grad, wrt=("x", "centre", "factor", "shift"))
def _rescale(x: Tensor, centre: Tensor, factor: Tensor, shift: Tensor) -> Array:
    return (x - centre) * factor + shift


@op(grad=layer_norm_grad, wrt=("x", "scale", "bias"))
def _layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: Tensor, axes: Checked[Axes]
) -> Array:
    return layer_normalised(x, axes, scale, bias, epsilon)


@op(grad=rms_norm_grad, wrt=("x", "scale"))
def _rms_norm(x: Tensor, scale: Tensor | None, epsilon: Tensor, axes: Checked[Axes]) -> RMSNorm:
    y, factor = rms_normalised(x, axes, scale, epsilon)
    return RMSNorm(y, factor.squeeze(axes))


def _normalised(
    x: Array, centre: Array, factor: Array, shape: Shape, scale: Array | None, bias: Array | None
) -> Array:
    """`(x - centre) * factor * scale + bias`, for a scale and a bias of this shape."""
    scale, bias = _parameters(shape, x.dtype, scale=scale, bias=bias)
    shift = jnp.full(shape, -0.0, x.dtype) if bias is None else bias
    return _rescale(x, *jnp.broadcast_arrays(centre, affine(factor, scale, None), shift))


def _parameters(shape: Shape, dtype: NumpyDtype, **given: Array | None) -> list[Array | None]:
    return [None if x is None else _parameter(name, x, shape, dtype) for name, x in given.items()]


def _parameter(name: str, values: Array, shape: Shape, dtype: NumpyDtype) -> Array:
    check_dtype(REAL, **{name: values})
    if values.size != math.prod(shape):
        raise ArgumentValueError(name, f"{math.prod(shape)} values", f"shape {list(values.shape)}")
    return values.reshape(shape).astype(dtype)


def _per_channel(x: Array, axis: int) -> Shape:
    return tuple(size if a == axis else 1 for a, size in enumerate(x.shape))


@op(layout="data_format", mistaken_for={"scale": "is_test"})
def batch_norm(
    x: Operand,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    is_test: Flag = True,
    momentum: Factor = 0.9,
    epsilon: Factor = 1e-5,
    data_format: DataFormat = "NCHW",
    use_global_stats: Flag = False,
    trainable_statistics: Flag = False,
) -> BatchNorm:
    """Standardises each channel, by running statistics or, in training, by the batch's.

    `out = scale * (x - m) / sqrt(v + epsilon) + bias`, where `m` and `v` are `mean` and `variance`,
    or in training the batch's mean and biased variance. Nothing is updated in place. In training,
    a batch with one value for each channel passes through, and the statistics stay as they are.

    Args:
        x: `[batch, channels, ...]`, or with the channels last for `"NHWC"`.
        mean: `[channels]`, as are `variance`, `scale` and `bias`.
        is_test: Training is `is_test=False` or `trainable_statistics`, unless `use_global_stats`.
        momentum: The share of the old running statistics in the new ones.

    Returns:
        `out`, of the shape and dtype of `x`, and the running `mean_out` and `variance_out`. In
        training those are `momentum * old + (1 - momentum) * batch's`, `saved_mean` is `m`, and
        `saved_variance` is `1 / sqrt(v + epsilon)`, all `[channels]`.

    Example:
        >>> px.batch_norm([[0.0], [4.0]], [0.0], [1.0], is_test=False, momentum=0.5).mean_out
        Array([1.], dtype=float32)
    """
    is_training = (trainable_statistics or not is_test) and not use_global_stats
    return _batch_norm(
        x, mean, variance, scale, bias, momentum, epsilon, data_format, is_training, ()
    )


@op(layout="data_format", mistaken_for={"scale": "is_test"})
def sync_batch_norm(
    x: Operand,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    is_test: Flag = True,
    momentum: Factor = 0.9,
    epsilon: Factor = 1e-5,
    data_format: DataFormat = "NCHW",
    use_global_stats: Flag = False,
    trainable_statistics: Flag = False,
    *,
    axis_name: Text | None = None,
) -> BatchNorm:
    """`batch_norm` with the statistics of the whole of a batch that is spread over devices.

    A sharded array under `jax.jit` needs nothing more. Under `shard_map` the batch spans the mesh
    axes along which `x` varies and `mean` does not.

    Args:
        x: `[batch, channels, ...]`, or with the channels last for `"NHWC"`.
        mean: `[channels]`, as are `variance`, `scale` and `bias`.
        axis_name: Names the axis that the batch spans instead, which may be a `vmap`'s.

    Returns:
        The results of `batch_norm`: `out` of the shape of `x`, and statistics of `[channels]`.

    Example:
        >>> px.sync_batch_norm([[0.0], [4.0]], [0.0], [1.0], is_test=False).saved_mean
        Array([2.], dtype=float32)
    """
    is_training = (trainable_statistics or not is_test) and not use_global_stats
    devices = (axis_name,) if axis_name else spanned_devices(x, mean)
    return _batch_norm(
        x, mean, variance, scale, bias, momentum, epsilon, data_format, is_training, devices
    )


def _batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    scale: Array | None,
    bias: Array | None,
    momentum: Array,
    epsilon: Array,
    layout: DataFormat,
    is_training: bool,
    devices: tuple[Any, ...],
) -> BatchNorm:
    check_dtype(FLOATING, x=x, mean=mean, variance=variance)
    check_min_rank(2, x=x)
    wide, axis = widen_half(x), channel_axis(x, layout)
    shape, axes = _per_channel(x, axis), tuple(a for a in range(x.ndim) if a != axis)
    old = (
        _parameter("mean", mean, shape, wide.dtype),
        _parameter("variance", variance, shape, wide.dtype),
    )
    if is_training:
        centre, factor, *updated = batch_statistics(wide, old, (momentum, epsilon), axes, devices)
    else:
        centre, factor = old[0], lax.rsqrt(old[1] + epsilon)
    out = _normalised(wide, centre, factor, shape, scale, bias).astype(x.dtype)
    if not is_training:
        return BatchNorm(out, mean, variance)
    if is_single(x, mean, devices):
        return BatchNorm(x, mean, variance, centre.ravel(), jnp.zeros_like(factor).ravel())
    mean_out, variance_out = (
        new.reshape(like.shape).astype(like.dtype)
        for new, like in zip(updated, (mean, variance), strict=True)
    )
    return BatchNorm(out, mean_out, variance_out, centre.ravel(), factor.ravel())


@op(takes=FLOATING, keeps_half=True, mistaken_for={"scale": "epsilon"}, untraced=True)
def layer_norm(
    x: Operand,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: Factor = 1e-5,
    begin_norm_axis: Int = -1,
) -> Array:
    """Standardises each sample over its last axes, then scales and shifts each element.

    `out = scale * (x - m) / sqrt(v + epsilon) + bias`, where `m` and `v` are the mean and the
    biased variance over those axes.

    Args:
        x: Any shape with at least one axis.
        scale: As many values as `x.shape[begin_norm_axis:]` has, in any shape. So has `bias`.
        begin_norm_axis: The first of the axes.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> px.layer_norm([[1.0, 3.0]], epsilon=0)
        Array([[-1.,  1.]], dtype=float32)
    """
    check_min_rank(1, x=x)
    first = normal_axis(begin_norm_axis, x.ndim, "begin_norm_axis")
    scale, bias = _parameters(x.shape[first:], widened(x.dtype), scale=scale, bias=bias)
    return _layer_norm(x, scale, bias, epsilon, tuple(range(first, x.ndim)))


@op(takes=FLOATING, layout="data_format", mistaken_for={"scale": "groups"})
def group_norm(
    x: Operand,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: Factor = 1e-5,
    groups: Int = 1,
    data_format: DataFormat = "NCHW",
) -> Array:
    """Standardises each of a sample's groups of channels, and scales and shifts each channel.

    `out = scale * (x - m) / sqrt(v + epsilon) + bias`, where `m` and `v` are the mean and the
    biased variance over the channels and pixels of one group of one sample.

    Args:
        x: `[batch, channels, ...]`, or with the channels last for `"NHWC"`.
        scale: `[channels]`, as is `bias`.
        groups: How many groups there are. It divides the number of channels.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> px.group_norm([[10000.0, 10002.0]], epsilon=0)
        Array([[-1.,  1.]], dtype=float32)
    """
    check_min_rank(2, x=x)
    axis = channel_axis(x, data_format)
    if groups < 1 or x.shape[axis] % groups:
        raise ArgumentValueError("groups", f"a divisor of the {x.shape[axis]} channels", groups)
    grouped = x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    mean, variance = _moments(grouped, tuple(a for a in range(1, grouped.ndim) if a != axis))
    centre, factor = (
        jnp.repeat(own.squeeze(axis + 1), x.shape[axis] // groups, axis)
        for own in (mean, lax.rsqrt(variance + epsilon))
    )
    return _normalised(x, centre, factor, _per_channel(x, axis), scale, bias)


@op(takes=FLOATING, mistaken_for={"scale": "epsilon"})
def instance_norm(
    x: Operand, scale: Tensor | None = None, bias: Tensor | None = None, epsilon: Factor = 1e-5
) -> Array:
    """Standardises each channel of each sample, and scales and shifts it.

    `out = scale * (x - m) / sqrt(v + epsilon) + bias`, where `m` and `v` are the mean and the
    biased variance over the axes after the channels.

    Args:
        x: `[batch, channels, ...]`.
        scale: `[channels]`, as is `bias`.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> px.instance_norm([[[1.0, 3.0]]], epsilon=0)
        Array([[[-1.,  1.]]], dtype=float32)
    """
    check_min_rank(2, x=x)
    mean, variance = _moments(x, tuple(range(2, x.ndim)))
    return _normalised(x, mean, lax.rsqrt(variance + epsilon), _per_channel(x, 1), scale, bias)


@op(mistaken_for={"scale": "epsilon"})
def rms_norm(
    x: Operand, scale: Tensor | None = None, normalized_shape: Ints = (), epsilon: Factor = 1e-5
) -> RMSNorm:
    """Divides by the root mean square over the last axes, and scales each element.

    `y = scale * x * invvar`, where `invvar = 1 / sqrt(mean(x²) + epsilon)`.

    Args:
        x: `[..., *normalized_shape]`.
        scale: As many values as `normalized_shape` has.
        normalized_shape: The sizes of the axes that the mean is over. By default it is over the
            last.

    Returns:
        `y`, of the shape and dtype of `x`, and `invvar`, without those axes and in at least
        float32.

    Example:
        >>> px.rms_norm([[2.0, -2.0]], epsilon=0).y
        Array([[ 1., -1.]], dtype=float32)
    """
    check_dtype(FLOATING, x=x)
    check_min_rank(1, x=x)
    shape = as_shape(normalized_shape) or x.shape[-1:]
    if x.shape[-len(shape) :] != shape:
        raise ArgumentValueError(
            "normalized_shape", f"the last sizes of {list(x.shape)}", list(shape)
        )
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    (scale,) = _parameters(shape, widened(x.dtype), scale=scale)
    return _rms_norm(x, scale, epsilon, axes)


@op(takes=FLOATING)
def affine_channel(
    x: Operand, scale: Tensor, bias: Tensor, data_layout: DataFormat = "NCHW"
) -> Array:
    """Scales and shifts each channel: `scale * x + bias`.

    Args:
        x: `[batch, channels, ...]`, or with the channels last for `"NHWC"`.
        scale: `[channels]`, as is `bias`.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> px.affine_channel([[1.0, 2.0]], [10.0, 100.0], [0.5, 0.0])
        Array([[ 10.5, 200. ]], dtype=float32)
    """
    check_min_rank(2, x=x)
    shape = _per_channel(x, channel_axis(x, data_layout))
    return affine(x, *_parameters(shape, x.dtype, scale=scale, bias=bias))


@op(takes=FLOATING)
def spectral_norm(
    weight: Operand, u: Operand, v: Operand, dim: Int = 0, power_iters: Int = 1, eps: Factor = 1e-12
) -> Array:
    """Divides a weight by an estimate of its largest singular value.

    `out = weight / (u @ W @ v)`, where `W` is the weight as a matrix with axis `dim` for its rows.

    Args:
        weight: Any shape with at least two axes.
        u: `[rows of W]`, an estimate of the leading left singular vector.
        v: `[columns of W]`, an estimate of the right one.
        power_iters: The steps of power iteration that `u` and `v` first take. As in Phi, no
            gradient flows through those.
        eps: Is added to the norms that those steps divide by.

    Returns:
        An array of the shape of `weight`.

    Example:
        >>> px.spectral_norm([[4.0, 0.0], [0.0, 1.0]], [1.0, 0.0], [1.0, 0.0])
        Array([[1.  , 0.  ],
               [0.  , 0.25]], dtype=float32)
    """
    check_min_rank(2, weight=weight)
    check_at_least(0, power_iters=power_iters)
    matrix = merge_to_last(
        weight, tuple(a for a in range(weight.ndim) if a != normal_axis(dim, weight.ndim, "dim"))
    )
    check_shape(matrix.shape[:1], u=u)
    check_shape(matrix.shape[1:], v=v)

    def step(_: Array, vectors: tuple[Array, Array]) -> tuple[Array, Array]:
        right = product(vectors[0], fixed)
        right /= jnp.linalg.norm(right) + eps
        left = product(fixed, right)
        return left / (jnp.linalg.norm(left) + eps), right

    fixed = stop_gradient(matrix)
    if power_iters:
        u, v = stop_gradient(lax.fori_loop(0, power_iters, step, (u, v)))
    return weight / product(u, product(matrix, v))
