"""Pooling of boxes from feature maps. A box that `boxes_num` does not count gives zeros."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.axes import check_not_empty
from phijax.core.compat import stop_gradient
from phijax.core.dtypes import FLOATING
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Index, Int, Ints, Operand, Tensor
from phijax.core.shapes import as_shape, check_at_least, check_rank, check_shape
from phijax.definitions.bins import argmax_of_bins, mean_of_bins, mean_of_bins_grad
from phijax.definitions.boxes import extent
from phijax.definitions.indexing import read_at
from phijax.definitions.numerics import divide_exactly
from phijax.definitions.regions import mean_of_samples, mean_of_samples_grad
from phijax.ops.detection.boxes import check_boxes, image_of_each

__all__ = ["psroi_pool", "roi_align", "roi_pool"]


def _prepared(x: Array, boxes: Array, boxes_num: Array | None, height: int, width: int) -> Array:
    """Checks the arguments, and gives the image of each box."""
    check_rank(4, x=x)
    check_not_empty(x, (0, 2, 3))
    check_boxes(2, boxes=boxes)
    check_at_least(1, pooled_height=height, pooled_width=width)
    if (1 if boxes_num is None else boxes_num.size) != x.shape[0]:
        expected = f"a count for each of {x.shape[0]} images"
        raise ArgumentValueError(
            "boxes_num", expected, None if boxes_num is None else boxes_num.size
        )
    return image_of_each("boxes_num", boxes_num, len(boxes)).astype("int32")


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
    """Pools each box to a fixed grid of bins, by the mean of bilinear samples in each bin.

    Args:
        x: `[images, channels, height, width]`.
        boxes: `[n, 4]`, each `[x1, y1, x2, y2]`, image after image.
        boxes_num: `[images]`, how many boxes each has. None means one image.
        spatial_scale: Takes the boxes' coordinates to those of `x`.
        sampling_ratio: The samples along each side of a bin, or one a pixel if it is not above 0.
        aligned: Shifts the boxes by half a pixel, and lets them be smaller than one.

    Returns:
        `[n, channels, pooled_height, pooled_width]`.

    Example:
        >>> px.roi_align([[[[1.0, 3.0]]]], [[0.0, 0.0, 2.0, 1.0]])
        Array([[[[2.]]]], dtype=float32)
    """
    images = _prepared(x, boxes, boxes_num, pooled_height, pooled_width)
    corners = (boxes * spatial_scale - 0.5 * aligned)[:, np.array([1, 0, 3, 2])]
    sides = extent(corners, 0) if aligned else jnp.maximum(extent(corners, 0), 1)
    bins = sides / jnp.array([[pooled_height, pooled_width]], x.dtype)
    samples = jnp.ceil(stop_gradient(bins))
    samples = jnp.full_like(samples, sampling_ratio) if sampling_ratio > 0 else samples
    return _mean_of_samples(x, images, corners[:, :2], bins, samples, (pooled_height, pooled_width))


@op(grad=mean_of_samples_grad)
def _mean_of_samples(
    x: Tensor, images: Tensor, starts: Tensor, bins: Tensor, samples: Tensor, shape: Ints
) -> Array:
    return mean_of_samples(x, images, starts, bins, samples, as_shape(shape))


def _edges(x: Array, corners: Array, sides: Array, *shape: int) -> list[Array]:
    """The rows and the columns of the bins, as `definitions.bins` takes them."""
    spans = []
    for i, bins, size in zip((1, 0), shape, x.shape[2:], strict=True):
        steps = np.arange(bins + 1, dtype=x.dtype)[None]
        edges = corners[:, i, None] + steps * divide_exactly(sides[:, i, None], bins)
        ends = jnp.stack([jnp.floor(edges[:, :-1]), jnp.ceil(edges[:, 1:])], 1)
        spans.append(jnp.clip(ends.astype("int32"), 0, size))
    return spans


@op(takes=FLOATING)
def roi_pool(
    x: Operand,
    boxes: Operand,
    boxes_num: Index | None = None,
    pooled_height: Int = 1,
    pooled_width: Int = 1,
    spatial_scale: Factor = 1.0,
) -> Array:
    """Pools each box to a fixed grid of bins, by the maximum in each bin; 0 for an empty one.

    Args:
        x: `[images, channels, height, width]`.
        boxes: `[n, 4]`, each `[x1, y1, x2, y2]`, image after image.
        boxes_num: `[images]`, how many boxes each has. None means one image.
        spatial_scale: Takes the boxes' coordinates to those of `x`, where they are rounded to
            pixels.

    Returns:
        `[n, channels, pooled_height, pooled_width]`.

    Example:
        >>> px.roi_pool([[[[1.0, 3.0, 9.0]]]], [[0.0, 0.0, 1.0, 0.0]])
        Array([[[[3.]]]], dtype=float32)
    """
    images = _prepared(x, boxes, boxes_num, pooled_height, pooled_width)
    corners = lax.round(stop_gradient(boxes * spatial_scale))
    edges = _edges(x, corners, jnp.maximum(extent(corners, 1), 1), pooled_height, pooled_width)
    best, maps = argmax_of_bins(stop_gradient(x), images, *edges), lax.collapse(x, 2, 4)
    channels = np.arange(x.shape[1], dtype="int32")[:, None, None]
    places = jnp.where(best < 0, maps.shape[2], best)
    return read_at(maps, [images[:, None, None, None], jnp.asarray(channels), places], fill=0)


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
    """Pools each box by the mean in each bin, where each bin reads channels of its own (R-FCN).

    Args:
        x: `[images, output_channels * pooled_height * pooled_width, height, width]`, with the
            channels in that order.
        boxes: `[n, 4]`, each `[x1, y1, x2, y2]`, image after image.
        boxes_num: `[images]`, how many boxes each has. None means one image.
        spatial_scale: Takes the boxes' coordinates, once rounded, to those of `x`.

    Returns:
        `[n, output_channels, pooled_height, pooled_width]`.

    Example:
        >>> px.psroi_pool([[[[1.0, 3.0, 9.0]]]], [[0.0, 0.0, 1.0, 0.0]])
        Array([[[[2.]]]], dtype=float32)
    """
    images = _prepared(x, boxes, boxes_num, pooled_height, pooled_width)
    channels = (
        x.shape[1] // (pooled_height * pooled_width) if output_channels is None else output_channels
    )
    check_shape((x.shape[0], channels * pooled_height * pooled_width, *x.shape[2:]), x=x)
    far_pixel = np.array([[0, 0, 1, 1]], x.dtype)
    corners = stop_gradient((lax.round(boxes) + far_pixel) * spatial_scale)
    edges = _edges(x, corners, jnp.maximum(extent(corners, 0), 0.1), pooled_height, pooled_width)
    return _mean_of_bins(x, images, *edges)


@op(grad=mean_of_bins_grad)
def _mean_of_bins(x: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Array:
    return mean_of_bins(x, images, rows, columns)
