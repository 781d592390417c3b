"""Pooling and resizing for sizes that `jax.export` has made symbolic, which no table can list."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from phijax.core.axes import Axes
from phijax.core.shapes import Shape
from phijax.core.symbols import SymbolicSizeError
from phijax.definitions.indexing import read_at
from phijax.definitions.numerics import divide_exactly
from phijax.definitions.resampling import Method, mix, taps_at
from phijax.definitions.windows import Padding, along_axis, spread, with_padding


def pool_any_size(
    x: Array,
    axes: Axes,
    kernel: Shape,
    strides: Shape | None,
    padding: Padding,
    pooling_type: str,
    exclusive: bool,
) -> Array:
    """Without `strides` the windows are adaptive, and `kernel` says how many there are."""
    if strides is None:
        for axis, count in zip(axes, kernel, strict=True):
            x = _pool_adaptively(x, axis, count, pooling_type == "max")
        return x
    window, steps = spread(kernel, axes, x.ndim), spread(strides, axes, x.ndim)
    start, combine = (-jnp.inf, lax.max) if pooling_type == "max" else (0.0, lax.add)
    padded = with_padding(x, axes, padding, start)
    out: Array = lax.reduce_window(padded, start, combine, window, steps, "VALID")
    if pooling_type == "max":
        return out
    for axis, size, stride, (before, _) in zip(axes, kernel, strides, padding, strict=True):
        # As for `Spans.divisors`, the padding after an axis counts as wide as that before it.
        starts, margin = jnp.arange(out.shape[axis]) * stride - before, 0 if exclusive else before
        counts = jnp.minimum(starts + size, x.shape[axis] + margin) - jnp.maximum(starts, -margin)
        out /= along_axis(jnp.maximum(counts, 1).astype(x.dtype), axis, x.ndim)
    return out


def _pool_adaptively(x: Array, axis: int, count: int, takes_max: bool) -> Array:
    """Each window reduces the whole axis under a mask, since its length is not known."""
    size = x.shape[axis]
    if count == size:
        return x
    edges, positions = jnp.arange(count + 1)[:, None] * jnp.asarray(size), jnp.arange(size)
    is_inside = (positions >= edges[:-1] // count) & (positions < -(-edges[1:] // count))
    mask = is_inside.reshape(is_inside.shape + (1,) * (x.ndim - axis - 1))
    windows = jnp.where(mask, jnp.expand_dims(x, axis), -jnp.inf if takes_max else 0)
    if takes_max:
        return windows.max(axis + 1)
    return divide_exactly(windows.sum(axis + 1), mask.sum(1))


def scaled_size(size: Any, factor: float) -> Any:
    """A symbolic size times `factor`, rounded down. The product must be exact in floats."""
    numerator, denominator = float(factor).as_integer_ratio()
    if denominator > 256:
        expected = "a multiple of 1/256 for a symbolic size"
        raise SymbolicSizeError("scale", expected, factor, "Pass the new size in its place")
    return size * numerator // denominator


def resize_any_size(
    x: Array,
    axis: int,
    count: Any,
    scale: float | None,
    method: Method,
    align_corners: bool,
    align_mode: int,
) -> Array:
    """Resamples one axis, with weights that the program computes."""
    size, results = (jnp.asarray(n, float) for n in (x.shape[axis], count))
    if align_corners:
        step = jnp.where(results > 1, divide_exactly(size - 1, jnp.maximum(results - 1, 1)), 0)
    else:
        step = jnp.asarray(1 / scale) if scale else divide_exactly(size, results)
    positions, weights = taps_at(jnp.arange(count), size, step, method, align_corners, align_mode)
    if method == "nearest":
        return read_at(x, [positions[:, 0]], axis)
    return mix(x, jnp.where(weights == 0, x.shape[axis], positions), weights.astype(x.dtype), axis)
