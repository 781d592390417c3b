"""Depthwise convolutions with their bias."""

from __future__ import annotations

from jax import Array

from phijax.core.dtypes import FLOATING
from phijax.core.op import op
from phijax.core.parameters import Int, Ints, Operand
from phijax.core.shapes import check_rank, check_shape
from phijax.definitions.windows import DataFormat, PaddingAlgorithm, channel_axis
from phijax.ops.elementwise.arithmetic import add
from phijax.ops.nn.convolution import conv3d, depthwise_conv2d

__all__ = ["depthwise_conv2d_bias", "depthwise_conv3d_bias"]


@op(takes=FLOATING, layout="data_format", mistaken_for={"bias": "strides"})
def depthwise_conv2d_bias(
    input: Operand,
    filter: Operand,
    bias: Operand | None = None,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    groups: Int | None = None,
    dilations: Ints = (1,),
    data_format: DataFormat = "NCHW",
) -> Array:
    """`depthwise_conv2d`, plus a `bias` of `[out channels]`.

    Example:
        >>> px.depthwise_conv2d_bias([[[[1.0, 2.0, 3.0]]]], [[[[1.0, 10.0]]]], [0.5])
        Array([[[[21.5, 32.5]]]], dtype=float32)
    """
    window = strides, paddings, padding_algorithm, groups, dilations, data_format
    return _with_bias(depthwise_conv2d(input, filter, *window), bias, data_format)


@op(takes=FLOATING, mistaken_for={"bias": "strides"})
def depthwise_conv3d_bias(
    input: Operand,
    filter: Operand,
    bias: Operand | None = None,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    groups: Int | None = None,
    dilations: Ints = (1,),
    data_format: DataFormat = "NCDHW",
) -> Array:
    """`conv3d` with a group for each channel, plus a `bias`.

    Args:
        input: `[batch, channels, depth, height, width]`, or with the channels last for `"NDHWC"`.
        filter: `[channels * m, 1, planes, rows, columns]`, for `m` filters to a channel.
        bias: `[channels * m]`.
        groups: By default the number of channels.

    Returns:
        `[batch, channels * m, out depth, out height, out width]`, in the layout of `input`.

    Example:
        >>> px.depthwise_conv3d_bias(jnp.ones([1, 3, 4, 5, 5]), jnp.ones([6, 1, 2, 3, 3])).shape
        (1, 6, 3, 3, 3)
    """
    check_rank(5, input=input)
    groups = input.shape[channel_axis(input, data_format)] if groups is None else groups
    window = strides, paddings, padding_algorithm, groups, dilations, data_format
    return _with_bias(conv3d(input, filter, *window), bias, data_format)


def _with_bias(out: Array, bias: Array | None, layout: DataFormat) -> Array:
    if bias is None:
        return out
    axis = channel_axis(out, layout)
    check_shape((out.shape[axis],), bias=bias)
    return add(out, bias.reshape(bias.shape + (1,) * (out.ndim - 1 - axis)))
