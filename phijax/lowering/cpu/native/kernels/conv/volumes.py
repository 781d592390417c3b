"""3-D convolutions as 2-D ones. The planes under the filter become the channels of one image."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.variants import require
from phijax.definitions.conv import Geometry, conv_filter_grad, convolve, convolve_back
from phijax.definitions.fused_layers import fused_concat, fused_copy
from phijax.definitions.windows import has_channels_last
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.copies import copy_along
from phijax.lowering.cpu.native.kernels.copy.strided import Axis, merged, strides_of

_MOST_COPIES = 8  # of each plane
Planner = Callable[..., nl.Tensor]


def for_volumes(by_images: Callable[..., Array]) -> Callable[[Planner], Planner]:
    """Lets the planner of a 2-D product take 3-D ones."""

    def decorate(planner: Planner) -> Planner:
        @functools.wraps(planner)
        def plan(result: Any, a: nl.Tensor, b: nl.Tensor, geometry: Geometry) -> nl.Tensor:
            if len(geometry.sizes) == 2:
                return planner(result, a, b, geometry)
            copies = geometry.kernel[0] * geometry.out_shape[0] / geometry.sizes[0]
            require(copies <= _MOST_COPIES, "the filter has too many planes")
            require(min(geometry.padding[0]) >= 0, "the padding is negative")
            return nl.in_xla(functools.partial(by_images, result, geometry), a, b, out=result)

        return plan

    return decorate


def convolve_volumes(result: Any, geometry: Geometry, x: Array, filter: Array) -> Array:
    y = convolve(_windows(geometry, _last(geometry, x)), _flat_filter(filter), _of_images(geometry))
    return _in_layout(geometry, y.reshape(len(x), -1, *y.shape[1:]))


def volumes_back(result: Any, geometry: Geometry, y: Array, filter: Array) -> Array:
    x = convolve_back(_planes(geometry, y), _flat_filter(filter), _of_images(geometry))
    return _in_layout(geometry, _added_up(geometry, x))


def volumes_filter_grad(result: Any, geometry: Geometry, x: Array, y: Array) -> Array:
    windows = _windows(geometry, _last(geometry, x))
    filter = conv_filter_grad(windows, _planes(geometry, y), _of_images(geometry))
    return filter.reshape(len(filter), geometry.kernel[0], -1, *filter.shape[2:]).swapaxes(1, 2)


def _of_images(geometry: Geometry) -> Geometry:
    sizes, kernel, strides, padding, dilations, groups, *_ = geometry
    return Geometry(sizes[1:], kernel[1:], strides[1:], padding[1:], dilations[1:], groups, "NHWC")


def _last(geometry: Geometry, x: Array) -> Array:
    """With the channels last."""
    return _reordered(geometry, x, (0, 2, 3, 4, 1))


def _in_layout(geometry: Geometry, x: Array) -> Array:
    return _reordered(geometry, x, (0, 4, 1, 2, 3))


def _reordered(geometry: Geometry, x: Array, axes: tuple[int, ...]) -> Array:
    return x if has_channels_last(geometry.layout) else fused_copy(x, (0,) * 5, x.shape, axes)


def _planes(geometry: Geometry, y: Array) -> Array:
    """`[batch * depth, height, width, channels]`."""
    return lax.collapse(_last(geometry, y), 0, 2)


def _windows(geometry: Geometry, x: Array) -> Array:
    """From NDHWC, an image for each plane of the result. A group has its planes in turn."""
    (images, _, *sizes, channels), taps, count = x.shape, geometry.kernel[0], geometry.out_shape[0]
    before, after = (jnp.zeros((images, n, *x.shape[2:]), x.dtype) for n in geometry.padding[0])
    padded = fused_concat([part for part in (before, x, after) if part.size], 1)
    (volume, plane, *_), run = strides_of(padded.shape), channels // geometry.groups
    shape = images, count, plane // run, taps, run
    reads = volume, geometry.strides[0] * plane, run, geometry.dilations[0] * plane, 1
    axes = merged([*map(Axis, shape, zip(reads, strides_of(shape), strict=True))])
    result = ShapeDtypeStruct((images * count, *sizes, taps * channels), x.dtype)
    windows: Array = nl.call_planner(copy_along, result, padded, axes)
    return windows


def _added_up(geometry: Geometry, windows: Array) -> Array:
    """The transpose of `_windows`."""
    (taps, *_), (count, *_), (stride, *_) = geometry.kernel, geometry.out_shape, geometry.strides
    run, zero = windows.shape[-1] // (taps * geometry.groups), jnp.zeros((), windows.dtype)
    x = windows.reshape(len(windows) // count, count, -1, taps, run)

    def spread(tap: int) -> Array:
        first = tap * geometry.dilations[0] - geometry.padding[0][0]
        widths = first, geometry.sizes[0] - first - (count - 1) * stride - 1, stride - 1
        return lax.pad(x[:, :, :, tap], zero, [(0, 0, 0), widths, (0, 0, 0), (0, 0, 0)])

    return functools.reduce(lax.add, map(spread, range(taps))).reshape(len(x), *geometry.sizes, -1)


def _flat_filter(filter: Array) -> Array:
    return lax.collapse(filter.swapaxes(1, 2), 1, 3)
