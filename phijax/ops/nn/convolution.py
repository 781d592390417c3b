"""Convolutions and their transposes. As everywhere in deep learning, the filter is not flipped."""

from __future__ import annotations

from jax import Array

from phijax.core.dtypes import FLOATING, promote
from phijax.core.op import op
from phijax.core.parameters import Int, Ints, Operand
from phijax.core.shapes import check_rank
from phijax.kernels.conv import (
    Geometry,
    check_channels,
    convolve,
    convolve_back,
    geometry_of,
    transposed,
)
from phijax.kernels.windows import DataFormat, PaddingAlgorithm, channel_axis

__all__ = [
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "depthwise_conv2d",
    "depthwise_conv2d_transpose",
]


@op(layout="data_format")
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
    """`out[o, i, j] = sum(filter[o, c, u, v] * input[c, i * s + u * d, j * s + v * d])`.

    Args:
        input: A batch of images.
        filter: `[out channels, in channels / groups, height, width]`, in either layout.
        strides: One for both axes or one for each, as are `dilations`.
        paddings: Likewise, or `[top, bottom, left, right]`.
        padding_algorithm: `"VALID"` pads nothing. `"SAME"` pads for `ceil(size / stride)` results,
            and as in Phi sets the dilations to 1.

    Example:
        >>> px.conv2d([[[[1.0, 2.0, 3.0]]]], [[[[1.0, 10.0]]]])
        Array([[[[21., 32.]]]], dtype=float32)
    """
    geometry = geometry_of(
        "input",
        input,
        filter,
        2,
        strides,
        paddings,
        padding_algorithm,
        dilations,
        groups,
        data_format,
    )
    return _forward(input, filter, geometry)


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
    """`conv2d` with a group for each input channel, which may have several filters.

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
    """`conv2d` for volumes.

    Example:
        >>> px.conv3d(jnp.ones([1, 3, 4, 5, 5]), jnp.ones([6, 3, 2, 3, 3])).shape
        (1, 6, 3, 3, 3)
    """
    geometry = geometry_of(
        "input",
        input,
        filter,
        3,
        strides,
        paddings,
        padding_algorithm,
        dilations,
        groups,
        data_format,
    )
    return _forward(input, filter, geometry)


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

    The filter is `[in channels, out channels / groups, height, width]`. With a stride, several
    sizes are possible: `output_size` picks one, or `output_padding` adds to the smallest.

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
    """`conv2d_transpose` with a group for each input channel.

    Example:
        >>> px.depthwise_conv2d_transpose(jnp.ones([1, 3, 4, 4]), jnp.ones([3, 1, 2, 2]), 2).shape
        (1, 3, 8, 8)
    """
    check_rank(4, filter=filter)
    groups = len(filter) if groups is None else groups
    return conv2d_transpose(
        x,
        filter,
        strides,
        paddings,
        output_padding,
        output_size,
        padding_algorithm,
        groups,
        dilations,
        data_format,
    )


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
    """`conv2d_transpose` for volumes.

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
