"""Convolutions and their transposes. As everywhere in deep learning, the filter is not flipped."""

from __future__ import annotations

from jax import Array

from phijax.core.dtypes import FLOATING, promote
from phijax.core.op import op
from phijax.core.parameters import Int, Ints, Operand
from phijax.core.shapes import check_rank
from phijax.definitions.conv import (
    Geometry,
    check_channels,
    convolve,
    convolve_back,
    geometry_of,
    transposed,
)
from phijax.definitions.windows import DataFormat, PaddingAlgorithm, channel_axis

__all__ = [
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "depthwise_conv2d",
    "depthwise_conv2d_transpose",
]


@op(layout="data_format", untraced=True)
def conv2d(
    input: Operand,
    filter: Operand,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Ints = (1,),
    groups: Int = 1,
    data_format: DataFormat = "NCHW",
) -> Array:
    """Convolves a batch of images with a bank of filters, which are not flipped.

    `out[n, o, i, j] = sum(filter[o, c, u, v] * padded[n, c, i * s + u * d, j * s + v * d])` for
    image `n`, output channel `o`, stride `s` and dilation `d`. The sum is over the input channels
    `c` of the group of `o`, and the filter's rows `u` and columns `v`.

    Args:
        input: `[batch, in channels, height, width]`, or with the channels last for `"NHWC"`.
        filter: `[out channels, in channels / groups, rows, columns]`, in either layout.
        strides: One for both axes or one for each, as are `dilations`.
        paddings: Likewise, or `[top, bottom, left, right]`.
        padding_algorithm: `"VALID"` pads nothing. `"SAME"` pads for `ceil(size / stride)` results,
            and as in Phi sets the dilations to 1.
        groups: Splits the input and output channels into so many independent convolutions.

    Returns:
        `[batch, out channels, out height, out width]`, in the layout of `input`. For a filter of
        size `k`, an axis has `(padded size - d * (k - 1) - 1) // s + 1` results. A filter that
        is too large by less than a stride gives one, as if zeros followed the image.

    Example:
        >>> px.conv2d([[[[1.0, 2.0, 3.0]]]], [[[[1.0, 10.0]]]])
        Array([[[[21., 32.]]]], dtype=float32)
    """
    window = strides, paddings, padding_algorithm, dilations, groups, data_format
    return _forward(input, filter, geometry_of("input", input, filter, 2, *window))


@op(layout="data_format")
def depthwise_conv2d(
    input: Operand,
    filter: Operand,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    groups: Int | None = None,
    dilations: Ints = (1,),
    data_format: DataFormat = "NCHW",
) -> Array:
    """Convolves each channel with filters of its own: `conv2d` with a group for each channel.

    Args:
        input: `[batch, channels, height, width]`, or with the channels last for `"NHWC"`.
        filter: `[channels * m, 1, rows, columns]`, for `m` filters to a channel.
        groups: By default the number of channels. The other attributes are those of `conv2d`.

    Returns:
        `[batch, channels * m, out height, out width]`, in the layout of `input`.

    Example:
        >>> px.depthwise_conv2d(jnp.ones([1, 3, 5, 5]), jnp.ones([6, 1, 3, 3])).shape
        (1, 6, 3, 3)
    """
    check_rank(4, input=input)
    groups = input.shape[channel_axis(input, data_format)] if groups is None else groups
    return conv2d(
        input, filter, strides, paddings, padding_algorithm, dilations, groups, data_format
    )


@op
def conv3d(
    input: Operand,
    filter: Operand,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    groups: Int = 1,
    dilations: Ints = (1,),
    data_format: DataFormat = "NCDHW",
) -> Array:
    """Convolves a batch of volumes, as `conv2d` does images.

    Args:
        input: `[batch, in channels, depth, height, width]`, or with the channels last for
            `"NDHWC"`.
        filter: `[out channels, in channels / groups, planes, rows, columns]`.
        paddings: One for all axes, one for each, or before and after each in turn.

    Returns:
        `[batch, out channels, out depth, out height, out width]`, in the layout of `input`.

    Example:
        >>> px.conv3d(jnp.ones([1, 3, 4, 5, 5]), jnp.ones([6, 3, 2, 3, 3])).shape
        (1, 6, 3, 3, 3)
    """
    window = strides, paddings, padding_algorithm, dilations, groups, data_format
    return _forward(input, filter, geometry_of("input", input, filter, 3, *window))


def _forward(x: Array, filter: Array, geometry: Geometry) -> Array:
    check_channels("input", x, geometry.layout, filter.shape[1] * geometry.groups)
    _ = geometry.out_shape  # It refuses a filter that does not fit.
    x, filter = promote(FLOATING, input=x, filter=filter)
    return convolve(x, filter, geometry)


@op(layout="data_format")
def conv2d_transpose(
    x: Operand,
    filter: Operand,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    output_padding: Ints = (),
    output_size: Ints = (),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    groups: Int = 1,
    dilations: Ints = (1,),
    data_format: DataFormat = "NCHW",
) -> Array:
    """The transpose of `conv2d`: each element adds a copy of the filter to the result.

    `x[n, c, i, j] * filter[c, o, u, v]` is added at `[n, o, i * s + u * d, j * s + v * d]`, for
    image `n`, channels `c` and `o`, stride `s` and dilation `d`. The padding is then cut off.

    Args:
        x: `[batch, in channels, height, width]`, or with the channels last for `"NHWC"`.
        filter: `[in channels, out channels / groups, rows, columns]`.
        output_padding: With a stride, several sizes are possible. This adds to the smallest.
        output_size: Picks one of those sizes instead. The other attributes are those of `conv2d`.

    Returns:
        `[batch, out channels, out height, out width]`, in the layout of `x`. For a filter of size
        `k`, the smallest size is `(size - 1) * s + d * (k - 1) + 1`, less the padding of both
        sides.

    Example:
        >>> px.conv2d_transpose([[[[1.0, 0.0]]]], [[[[1.0, 2.0]]]])
        Array([[[[1., 2., 0.]]]], dtype=float32)
    """
    given = geometry_of(
        "x", x, filter, 2, strides, paddings, padding_algorithm, dilations, groups, data_format
    )
    return _backward(x, filter, transposed(given, output_padding, output_size))


@op(layout="data_format")
def depthwise_conv2d_transpose(
    x: Operand,
    filter: Operand,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    output_padding: Ints = (),
    output_size: Ints = (),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    groups: Int | None = None,
    dilations: Ints = (1,),
    data_format: DataFormat = "NCHW",
) -> Array:
    """Upsamples each channel by itself: `conv2d_transpose` with a group for each channel.

    Args:
        x: `[batch, channels, height, width]`, or with the channels last for `"NHWC"`.
        filter: `[channels, m, rows, columns]`, for `m` filters to a channel.
        groups: By default the number of channels.

    Returns:
        `[batch, channels * m, out height, out width]`, in the layout of `x`.

    Example:
        >>> px.depthwise_conv2d_transpose(jnp.ones([1, 3, 4, 4]), jnp.ones([3, 1, 2, 2]), 2).shape
        (1, 3, 8, 8)
    """
    check_rank(4, filter=filter)
    groups = len(filter) if groups is None else groups
    window = strides, paddings, output_padding, output_size, padding_algorithm
    return conv2d_transpose(x, filter, *window, groups, dilations, data_format)


@op
def conv3d_transpose(
    x: Operand,
    filter: Operand,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    output_padding: Ints = (),
    output_size: Ints = (),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    groups: Int = 1,
    dilations: Ints = (1,),
    data_format: DataFormat = "NCDHW",
) -> Array:
    """The transpose of `conv3d`, with the attributes of `conv2d_transpose`.

    Args:
        x: `[batch, in channels, depth, height, width]`, or with the channels last for `"NDHWC"`.
        filter: `[in channels, out channels / groups, planes, rows, columns]`.

    Returns:
        `[batch, out channels, out depth, out height, out width]`, in the layout of `x`.

    Example:
        >>> px.conv3d_transpose(jnp.ones([1, 3, 2, 2, 2]), jnp.ones([3, 5, 2, 2, 2]), 2).shape
        (1, 5, 4, 4, 4)
    """
    given = geometry_of(
        "x", x, filter, 3, strides, paddings, padding_algorithm, dilations, groups, data_format
    )
    return _backward(x, filter, transposed(given, output_padding, output_size))


def _backward(x: Array, filter: Array, geometry: Geometry) -> Array:
    check_channels("x", x, geometry.layout, len(filter))
    x, filter = promote(FLOATING, x=x, filter=filter)
    return convolve_back(x, filter, geometry)
