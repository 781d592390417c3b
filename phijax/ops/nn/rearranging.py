"""Moving elements between the axes of images."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.dtypes import INEXACT, NUMERIC
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Float, Int, Ints, Operand, Tensor
from phijax.core.shapes import as_shape, check_rank, check_shape
from phijax.core.sharding import vary_together
from phijax.definitions.windows import (
    DataFormat,
    channel_axis,
    dilated,
    extended,
    overhang_of,
    per_axis,
    windowed_shape,
    with_padding,
)

__all__ = [
    "channel_shuffle",
    "fold",
    "pixel_shuffle",
    "pixel_unshuffle",
    "shuffle_channel",
    "temporal_shift",
    "unfold",
]


def _images(x: Array, layout: DataFormat, multiple: int, name: str) -> Array:
    """`x` as NCHW, with a number of channels that `multiple` divides."""
    check_rank(4, x=x)
    x = jnp.moveaxis(x, channel_axis(x, layout), 1)
    if multiple < 1 or x.shape[1] % multiple:
        raise ArgumentValueError(
            name, f"a number that fits the {x.shape[1]} channels", f"groups of {multiple}"
        )
    return x


def _in_layout(x: Array, layout: DataFormat) -> Array:
    return jnp.moveaxis(x, 1, channel_axis(x, layout))


@op(layout="data_format")
def pixel_shuffle(x: Tensor, upscale_factor: Int, data_format: DataFormat = "NCHW") -> Array:
    """Enlarges images by turning each `r * r` channels into `r` by `r` blocks of one channel.

    `out[n, c, i * r + u, j * r + v] = x[n, (c * r + u) * r + v, i, j]` for `u` and `v` below `r`.

    Args:
        x: `[batch, channels * r * r, height, width]`, or with the channels last for `"NHWC"`.
        upscale_factor: `r`.

    Returns:
        `[batch, channels, height * r, width * r]`, in the layout of `x`.

    Example:
        >>> px.pixel_shuffle(jnp.arange(4).reshape(1, 4, 1, 1), 2)[0, 0]
        Array([[0, 1],
               [2, 3]], dtype=int32)
    """
    r = upscale_factor
    x = _images(x, data_format, r * abs(r), "upscale_factor")
    n, c, h, w = x.shape
    blocks = x.reshape(n, c // r**2, r, r, h, w).transpose(0, 1, 4, 2, 5, 3)
    return _in_layout(blocks.reshape(n, c // r**2, h * r, w * r), data_format)


@op(layout="data_format")
def pixel_unshuffle(x: Tensor, downscale_factor: Int, data_format: DataFormat = "NCHW") -> Array:
    """Turns each `r` by `r` block of pixels into channels: the inverse of `pixel_shuffle`.

    Args:
        x: `[batch, channels, height * r, width * r]`, or with the channels last for `"NHWC"`.
        downscale_factor: `r`.

    Returns:
        `[batch, channels * r * r, height, width]`, in the layout of `x`.

    Example:
        >>> px.pixel_unshuffle([[[[0, 1], [2, 3]]]], 2).shape
        (1, 4, 1, 1)
    """
    r, x = downscale_factor, _images(x, data_format, 1, "")
    n, c, h, w = x.shape
    if r < 1 or h % r or w % r:
        raise ArgumentValueError("downscale_factor", f"a divisor of {h} and {w}", r)
    blocks = x.reshape(n, c, h // r, r, w // r, r).transpose(0, 1, 3, 5, 2, 4)
    return _in_layout(blocks.reshape(n, c * r * r, h // r, w // r), data_format)


@op(layout="data_format")
def channel_shuffle(x: Tensor, groups: Int, data_format: DataFormat = "NCHW") -> Array:
    """Interleaves groups of channels: the first of each group, then the second, and so on.

    Args:
        x: `[batch, channels, height, width]`, or with the channels last for `"NHWC"`.
        groups: How many groups there are. It divides the number of channels.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> px.channel_shuffle(jnp.arange(6).reshape(1, 6, 1, 1), 2).ravel()
        Array([0, 3, 1, 4, 2, 5], dtype=int32)
    """
    x = _images(x, data_format, groups, "groups")
    grouped = x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    return _in_layout(grouped.swapaxes(1, 2).reshape(x.shape), data_format)


@op
def shuffle_channel(x: Tensor, group: Int = 1) -> Array:
    """Interleaves groups of channels, as `channel_shuffle` does for NCHW.

    Args:
        x: `[batch, channels, height, width]`.
        group: How many groups there are.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> px.shuffle_channel(jnp.arange(4).reshape(1, 4, 1, 1), 2).ravel()
        Array([0, 2, 1, 3], dtype=int32)
    """
    return channel_shuffle(x, group)


@op(layout="data_format")
def temporal_shift(
    x: Tensor, seg_num: Int, shift_ratio: Float = 0.25, data_format: DataFormat = "NCHW"
) -> Array:
    """Delays a share of a video's channels by one frame, and advances as many.

    Args:
        x: `[clips * seg_num, channels, height, width]`, or with the channels last for `"NHWC"`.
        seg_num: The frames in a clip. Zeros are shifted in at its ends.
        shift_ratio: The share, at most 0.5. The first channels are delayed, and the next advanced.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> px.temporal_shift(jnp.arange(1, 9).reshape(2, 4, 1, 1), 2).ravel()
        Array([0, 6, 3, 4, 1, 0, 7, 8], dtype=int32)
    """
    x = _images(x, data_format, 1, "")
    if seg_num < 1 or x.shape[0] % seg_num:
        raise ArgumentValueError("seg_num", f"a divisor of the {x.shape[0]} frames", seg_num)
    if not 0 <= shift_ratio <= 0.5:
        raise ArgumentValueError("shift_ratio", "a share in [0, 0.5]", shift_ratio)
    clips = x.reshape(x.shape[0] // seg_num, seg_num, *x.shape[1:])
    cuts = [int(np.float32(x.shape[1] * k) * np.float32(shift_ratio)) for k in (1, 2)]
    parts = [
        with_padding(part, (1,), ((by, -by),))
        for part, by in zip(jnp.split(clips, cuts, 2), (1, -1, 0), strict=True)
    ]
    return _in_layout(jnp.concatenate(parts, 2).reshape(x.shape), data_format)


@op(takes=NUMERIC)
def unfold(
    x: Operand,
    kernel_sizes: Ints,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    dilations: Ints = (1,),
) -> Array:
    """Copies each sliding window of a batch of images into a column (im2col).

    Args:
        x: `[batch, channels, height, width]`.
        kernel_sizes: One for both axes or one for each, as are `strides` and `dilations`.
        paddings: Likewise, or `[top, left, bottom, right]`.

    Returns:
        `[batch, channels * kernel elements, windows]`, with the windows row by row.

    Example:
        >>> px.unfold([[[[1, 2, 3]]]], [1, 2])
        Array([[[1, 2],
                [2, 3]]], dtype=int32)
    """
    check_rank(4, x=x)
    kernel, steps = per_axis("kernel_sizes", kernel_sizes, 2), per_axis("strides", strides, 2)
    gaps = per_axis("dilations", dilations, 2)
    widths = per_axis("paddings", as_shape(paddings) * (2 if len(paddings) == 2 else 1), 4, 0)
    padding = tuple(zip(widths[:2], widths[2:], strict=True))
    padding = extended(padding, overhang_of(x.shape[2:], dilated(kernel, gaps), steps, padding))
    out_shape = windowed_shape("kernel_sizes", x.shape[2:], dilated(kernel, gaps), steps, padding)
    rows, columns = (
        np.arange(k)[:, None] * gap + np.arange(n) * step
        for k, gap, n, step in zip(kernel, gaps, out_shape, steps, strict=True)
    )
    windows = with_padding(x, (2, 3), padding)[:, :, rows][..., columns].swapaxes(3, 4)
    return windows.reshape(x.shape[0], x.shape[1] * math.prod(kernel), math.prod(out_shape))


@op(takes=INEXACT)
def fold(
    x: Operand,
    output_sizes: Ints,
    kernel_sizes: Ints,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    dilations: Ints = (1,),
) -> Array:
    """Adds each column onto its window of an image (col2im): the transpose of `unfold`.

    Args:
        x: `[batch, channels * kernel elements, windows]`.
        output_sizes: The images' height and width. The other attributes are those of `unfold`.

    Returns:
        `[batch, channels, *output_sizes]`.

    Example:
        >>> px.fold([[[1.0, 2.0], [2.0, 3.0]]], [1, 3], [1, 2])
        Array([[[[1., 4., 3.]]]], dtype=float32)
    """
    check_rank(3, x=x)
    channels = x.shape[1] // math.prod(per_axis("kernel_sizes", kernel_sizes, 2))
    images, _ = vary_together(
        [jnp.zeros((x.shape[0], channels, *per_axis("output_sizes", output_sizes, 2)), x.dtype), x]
    )
    columns, back = jax.vjp(
        lambda images: unfold(images, kernel_sizes, strides, paddings, dilations), images
    )
    check_shape(columns.shape, x=x)
    out: Array = back(x)[0]
    return out
