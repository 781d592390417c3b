"""Pooling of boxes from feature maps. A box that `boxes_num` does not count gives zeros."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.lax import stop_gradient

from phijax.core.axes import check_not_empty
from phijax.core.dtypes import FLOATING
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Index, Int, Operand
from phijax.core.shapes import check_at_least, check_rank, check_shape
from phijax.kernels.boxes import extent
from phijax.kernels.numerics import divide_exactly
from phijax.kernels.regions import mean_of_bins, mean_of_samples
from phijax.ops.detection.boxes import check_boxes, image_of_each

__all__ = ["psroi_pool", "roi_align", "roi_pool"]


def _prepared(x: Array, boxes: Array, boxes_num: Array | None, height: int, width: int) -> Array:
    """Checks the arguments, and gives the image of each box."""
    check_rank(4, x=x)
    check_not_empty(x, (0, 2, 3))
    check_boxes(2, boxes=boxes)
    check_at_least(1, pooled_height=height, pooled_width=width)
    if (1 if boxes_num is None else boxes_num.size) != x.shape[0]:
        raise ArgumentValueError(
            "boxes_num",
            f"a count for each of {x.shape[0]} images",
            boxes_num if boxes_num is None else boxes_num.size,
        )
    return image_of_each("boxes_num", boxes_num, len(boxes))


@op(takes=FLOATING)
def roi_align(
    x: Operand,
    boxes: Operand,
    boxes_num: Index | None = None,
    pooled_height: Int = 1,
    pooled_width: Int = 1,
    spatial_scale: Factor = 1.0,
    sampling_ratio: Int = -1,
    aligned: Flag = True,
) -> Array:
    """The mean of bilinear samples in each bin of each box, as `[boxes, channels, height, width]`.

    A bin has `sampling_ratio` samples along each side, or one a pixel if that is not above 0.
    `aligned` shifts the boxes by half a pixel, and lets them be smaller than one.

    Example:
        >>> px.roi_align([[[[1.0, 3.0]]]], [[0.0, 0.0, 2.0, 1.0]])
        Array([[[[2.]]]], dtype=float32)
    """
    images = _prepared(x, boxes, boxes_num, pooled_height, pooled_width)
    corners = (boxes * spatial_scale - 0.5 * aligned)[:, np.array([1, 0, 3, 2])]
    sides = extent(corners, 0) if aligned else jnp.maximum(extent(corners, 0), 1)
    bins = sides / jnp.array([pooled_height, pooled_width], x.dtype)
    samples = (
        jnp.full(bins.shape, sampling_ratio, x.dtype)
        if sampling_ratio > 0
        else jnp.ceil(stop_gradient(bins))
    )
    return mean_of_samples(x, images, corners[:, :2], bins, samples, (pooled_height, pooled_width))


def _edges(start: Array, side: Array, bins: int, size: int) -> tuple[Array, Array]:
    """The first pixel of each bin and the one after its last, along a new last axis."""
    edges = start[..., None] + jnp.arange(bins + 1) * divide_exactly(side, bins)[..., None]
    low, high = jnp.floor(edges[..., :-1]), jnp.ceil(edges[..., 1:])
    return jnp.clip(low, 0, size).astype(int), jnp.clip(high, 0, size).astype(int)


@op(takes=FLOATING)
def roi_pool(
    x: Operand,
    boxes: Operand,
    boxes_num: Index | None = None,
    pooled_height: Int = 1,
    pooled_width: Int = 1,
    spatial_scale: Factor = 1.0,
) -> Array:
    """The maximum in each bin of each box, whose corners are rounded to pixels; 0 for an empty bin.

    Example:
        >>> px.roi_pool([[[[1.0, 3.0, 9.0]]]], [[0.0, 0.0, 1.0, 0.0]])
        Array([[[[3.]]]], dtype=float32)
    """
    images = _prepared(x, boxes, boxes_num, pooled_height, pooled_width)[:, None, None]
    corners = lax.round(stop_gradient(boxes * spatial_scale))
    sides, (height, width) = jnp.maximum(extent(corners, 1), 1), x.shape[2:]
    top, bottom = (e[:, :, None] for e in _edges(corners[:, 1], sides[:, 1], pooled_height, height))
    left, right = (e[:, None, :] for e in _edges(corners[:, 0], sides[:, 0], pooled_width, width))
    pixels = lax.collapse(jnp.moveaxis(x, 1, -1), 0, 3)
    fixed, widest = stop_gradient(pixels), (right - left).max(initial=1)

    def place(step: Any) -> Array:
        row, column = (
            jnp.minimum(top + step // widest, bottom - 1),
            jnp.minimum(left + step % widest, right - 1),
        )
        return jnp.broadcast_to((images * height + row) * width + column, is_empty.shape)

    def compare(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        value = fixed[place(step)]
        wins = ~(value <= state[0]) & ~jnp.isnan(state[0])
        return jnp.where(wins, value, state[0]), jnp.where(wins, place(step)[..., None], state[1])

    is_empty = (bottom <= top) | (right <= left) | (images >= x.shape[0])
    first = fixed[place(0)]
    start = first, jnp.broadcast_to(place(0)[..., None], first.shape)
    _, best = lax.fori_loop(1, (bottom - top).max(initial=1) * widest, compare, start)
    return jnp.moveaxis(
        jnp.where(is_empty[..., None], 0, pixels[best, jnp.arange(x.shape[1])]), -1, 1
    )


@op(takes=FLOATING)
def psroi_pool(
    x: Operand,
    boxes: Operand,
    boxes_num: Index | None = None,
    pooled_height: Int = 1,
    pooled_width: Int = 1,
    output_channels: Int | None = None,
    spatial_scale: Factor = 1.0,
) -> Array:
    """The mean in each bin of each box, where each bin reads channels of its own.

    `x` has `output_channels * pooled_height * pooled_width` channels, in that order.

    Example:
        >>> px.psroi_pool([[[[1.0, 3.0, 9.0]]]], [[0.0, 0.0, 1.0, 0.0]])
        Array([[[[2.]]]], dtype=float32)
    """
    images = _prepared(x, boxes, boxes_num, pooled_height, pooled_width)
    channels = (
        x.shape[1] // (pooled_height * pooled_width) if output_channels is None else output_channels
    )
    check_shape((x.shape[0], channels * pooled_height * pooled_width, *x.shape[2:]), x=x)
    maps = x.reshape(x.shape[0], channels, pooled_height, pooled_width, *x.shape[2:])
    corners = stop_gradient((lax.round(boxes) + jnp.array([0, 0, 1, 1], x.dtype)) * spatial_scale)
    sides = jnp.maximum(extent(corners, 0), 0.1)
    rows = _edges(corners[:, 1], sides[:, 1], pooled_height, x.shape[2])
    columns = _edges(corners[:, 0], sides[:, 0], pooled_width, x.shape[3])
    low, high = (
        jnp.stack(jnp.broadcast_arrays(row[:, :, None], column[:, None]), 1)
        for row, column in zip(rows, columns, strict=True)
    )
    return mean_of_bins(maps, images, low, high)
