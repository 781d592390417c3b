"""Pooling for sizes that `jax.export` has made symbolic, which no table of windows can list."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from phijax.core.axes import Axes
from phijax.core.shapes import Shape
from phijax.kernels.windows import Padding, along_axis, with_padding


def has_symbols(sizes: Shape) -> bool:
    return any(map(jax.export.is_symbolic_dim, sizes))


def pool_any_size(
    x: Array,
    axes: Axes,
    kernel: Shape,
    strides: Shape | None,
    padding: Padding,
    pooling_type: str,
    exclusive: bool,
) -> Array:
    """Without `strides`, there is one window."""
    if strides is None:
        return (x.max if pooling_type == "max" else x.mean)(axes, keepdims=True)
    window, steps = (
        [dict(zip(axes, ns, strict=True)).get(a, 1) for a in range(x.ndim)]
        for ns in (kernel, strides)
    )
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
