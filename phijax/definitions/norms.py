"""Softmax, and norms whose variances come from centred values."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.axes import Axes, count_along
from phijax.core.compat import stop_gradient
from phijax.core.dtypes import widened
from phijax.core.splits import Split, along
from phijax.core.tuning import tuned
from phijax.definitions.fused_layers import fused_elementwise
from phijax.definitions.numerics import divide_exactly
from phijax.definitions.optimizers import moving_average
from phijax.definitions.reduce import channel_sums, unless_first
from phijax.definitions.windows import resized


def _other_axes(x: Array, axes: Axes, *_: Any) -> list[Split]:
    return along([axis for axis in range(x.ndim) if axis not in axes], "x", "out", "out_grad")


def below_peak(x: Array, axes: Axes) -> Array:
    return x - stop_gradient(x).max(axes, keepdims=True, initial=-jnp.inf)


@tuned(result=lambda x, axes: x, batched=unless_first, splits=_other_axes, widens=True)
def softmax_axes(x: Array, axes: Axes) -> Array:
    weights = jnp.exp(below_peak(x, axes))
    return weights / weights.sum(axes, keepdims=True)


@tuned(
    result=lambda x, axes: [resized(x, axes, [1] * len(axes))] * 2,
    batched=unless_first,
    splits=_other_axes,
)
def log_normaliser(x: Array, axes: Axes) -> list[Array]:
    """The peak, and `log(sum(exp(x - peak)))`. Adding them would round the small results."""
    peak = stop_gradient(x).max(axes, keepdims=True, initial=-jnp.inf)
    return [peak, jnp.log(jnp.exp(x - peak).sum(axes, keepdims=True))]


@tuned(
    result=lambda out, *_: out,
    batched=lambda out, out_grad, axes, _: () if 0 in axes else ("out", "out_grad"),
    splits=lambda out, out_grad, axes, _: _other_axes(out, axes),
    widens=True,
)
def softmax_axes_grad(out: Array, out_grad: Array, axes: Axes, rescales: bool) -> Array:
    """If it `rescales`, the mean of `out_grad` does not count on `out` to add up to 1."""
    mean = jnp.sum(out * out_grad, axes, keepdims=True)
    return out * (out_grad - (mean / out.sum(axes, keepdims=True) if rescales else mean))


def moments(x: Array, axes: Axes, devices: tuple[Any, ...] = ()) -> tuple[Array, Array]:
    """The mean and the biased variance, also over the `shard_map` axes in `devices`."""
    count = count_along(x, axes) * math.prod(map(lax.axis_size, devices))
    mean = divide_exactly(lax.psum(x.sum(axes, keepdims=True), devices), count)
    return mean, lax.psum(jnp.square(x - mean).sum(axes, keepdims=True), devices) / count


def _squared_distance(x: Array, centre: Array) -> Array:
    return jnp.square(x - centre)


def channel_moments(x: Array, axes: Axes) -> tuple[Array, Array]:
    """`moments`, for axes around those of the channels.

    Even the small steps are kernels here and below, since XLA would compile each for each layer.
    """
    count = jnp.asarray(count_along(x, axes), x.dtype)

    def mean_of(term: Callable[..., Array], *centres: Array) -> Array:
        (total,) = channel_sums([term], [x], centres, axes)
        return fused_elementwise(divide_exactly, (total, count))

    mean = mean_of(jnp.positive)
    return mean, mean_of(_squared_distance, mean)


class Statistics(NamedTuple):
    """A batch is normalised as `(x - centre) * factor`. The others are the running statistics."""

    centre: Array
    factor: Array
    mean_out: Array
    variance_out: Array


def statistics_from(
    batch: Sequence[Array], running: Sequence[Array], momentum: Array, epsilon: Array
) -> Statistics:
    """From the mean and the variance of a batch, and the running ones."""
    pairs = zip(running, batch, strict=True)
    updated = [fused_elementwise(moving_average, (*pair, momentum)) for pair in pairs]
    return Statistics(batch[0], fused_elementwise(_factor, (batch[1], epsilon)), *updated)


def _factor(variance: Array, epsilon: Array) -> Array:
    return lax.rsqrt(variance + epsilon)


def normalised(x: Array, axes: Axes, epsilon: Array) -> Array:
    mean, variance = moments(x, axes)
    return (x - mean) * lax.rsqrt(variance + epsilon)


def affine(y: Array, scale: Array | None, bias: Array | None) -> Array:
    y = y if scale is None else y * scale
    return y if bias is None else y + bias


@tuned(result=lambda x, *_: x, batched=unless_first, splits=_other_axes, widens=True)
def layer_normalised(
    x: Array, axes: Axes, scale: Array | None, bias: Array | None, epsilon: Array
) -> Array:
    """`axes` are the last ones, and `scale` and `bias` have their shape."""
    return affine(normalised(x, axes, epsilon), scale, bias)


def _rms_result(x: Array, axes: Axes, *_: Any) -> tuple[Array, ShapeDtypeStruct]:
    return x, ShapeDtypeStruct(resized(x, axes, [1] * len(axes)).shape, widened(x.dtype))


@tuned(result=_rms_result, batched=unless_first, splits=_other_axes, widens=True)
def rms_normalised(
    x: Array, axes: Axes, scale: Array | None, epsilon: Array
) -> tuple[Array, Array]:
    """As `layer_normalised`, with no centring. It also gives the factor of each row."""
    factor = lax.rsqrt(jnp.square(x).mean(axes, keepdims=True) + epsilon)
    return affine(x * factor, scale, None), factor


def _row_norm_grad_result(x: Array, axes: Axes, *_: Any) -> list[Any]:
    return [x, *[ShapeDtypeStruct(x.shape[axes[0] :], widened(x.dtype))] * 2]


def _row_norm_grad_splits(x: Array, axes: Axes, *_: Any) -> list[Split]:
    return [Split({"x": i, "out_grad": i}, (i, None, None)) for i in range(axes[0])]


@tuned(result=_row_norm_grad_result, splits=_row_norm_grad_splits, widens=True)
def row_norm_grad(
    x: Array, axes: Axes, scale: Array | None, epsilon: Array, out_grad: Array, centres: bool
) -> list[Array]:
    """The gradients of `x`, the scale and the bias: of layer norm if it `centres`, else of RMS."""
    centred = x - moments(x, axes)[0] if centres else x
    factor = lax.rsqrt(jnp.square(centred).mean(axes, keepdims=True) + epsilon)
    unit, scaled, rows = centred * factor, affine(out_grad, scale, None), tuple(range(axes[0]))
    radial = (scaled * unit).mean(axes, keepdims=True)
    scaled = scaled - scaled.mean(axes, keepdims=True) if centres else scaled
    return [(scaled - unit * radial) * factor, (out_grad * unit).sum(rows), out_grad.sum(rows)]
