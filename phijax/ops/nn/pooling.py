"""Pooling, and its inverse for maxima."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from phijax.core.axes import Axes, check_not_empty
from phijax.core.dtypes import NUMERIC, REAL, widen_half
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Checked, Flag, Float, Index, Ints, Operand, Tensor, Text
from phijax.core.shapes import Shape, as_shape, check_rank, check_shape
from phijax.core.symbols import has_symbols
from phijax.definitions.indexing import checked_index, write_at
from phijax.definitions.pool import pool_grad
from phijax.definitions.spans import Spans, pool, window_maxima, window_sums
from phijax.definitions.symbolic import pool_any_size
from phijax.definitions.windows import (
    DataFormat,
    Padding,
    PaddingAlgorithm,
    along_axis,
    extended,
    overhang_of,
    padding_for,
    per_axis,
    spatial_axes,
    spatial_shape,
    windowed_shape,
)

__all__ = [
    "lp_pool2d",
    "max_pool2d_with_index",
    "max_pool3d_with_index",
    "pool2d",
    "pool3d",
    "unpool",
    "unpool3d",
]


class Pooled(NamedTuple):
    out: Array
    mask: Array


class _Windows(NamedTuple):
    """Without `strides` they are adaptive, and `kernel` says how many there are."""

    axes: Axes
    sizes: Shape
    kernel: Shape
    strides: Shape | None = None
    padding: Padding = ()

    def spans(self) -> list[Spans]:
        if self.strides is None:
            return list(map(Spans.adaptive, self.sizes, self.kernel))
        out_shape = windowed_shape(
            "kernel_size", self.sizes, self.kernel, self.strides, self.padding
        )
        befores = [before for before, _ in self.padding]
        return list(map(Spans.sliding, self.sizes, self.kernel, self.strides, befores, out_shape))

    def pool(self, x: Array, pooling_type: str, exclusive: bool) -> Array:
        if has_symbols(self.sizes):
            out = pool_any_size(widen_half(x), self.axes, *self[2:], pooling_type, exclusive)
            return out.astype(x.dtype)
        return _pool(x, self.axes, tuple(self.spans()), pooling_type, exclusive)

    def maxima(self, x: Array) -> Pooled:
        return Pooled(*window_maxima(x, self.axes, self.spans()))


def windows_for(
    x: Array,
    rank: int,
    kernel_size: Ints,
    strides: Ints | None,
    paddings: Ints,
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
    layout: DataFormat = "NCHW",
    algorithm: PaddingAlgorithm = "EXPLICIT",
) -> _Windows:
    check_rank(rank + 2, x=x)
    axes, sizes = spatial_axes(x, layout), spatial_shape(x, layout)
    check_not_empty(x, axes)
    if global_pooling:  # Phi sets `kernel_size` to the image's, and then reads `adaptive`.
        kernel = sizes if adaptive else (1,) * rank
    else:
        kernel = per_axis("kernel_size", kernel_size, rank)
    if adaptive or global_pooling:
        return _Windows(axes, sizes, kernel)
    steps = kernel if strides is None else per_axis("strides", strides, rank)
    padding = padding_for(paddings, algorithm, sizes, kernel, steps)
    if ceil_mode:
        padding = extended(padding, [step - 1 for step in steps])
    padding = extended(padding, overhang_of(sizes, kernel, steps, padding))
    return _Windows(axes, sizes, kernel, steps, padding)


@op(grad=pool_grad)
def _pool(
    x: Tensor,
    axes: Checked[Axes],
    spans: Checked[tuple[Spans, ...]],
    pooling_type: Text,
    exclusive: Flag,
) -> Array:
    return pool(x, axes, spans, pooling_type, exclusive)


@op(takes=REAL, to_float=True, keeps_half=True, layout="data_format", untraced=True)
def pool2d(
    x: Operand,
    kernel_size: Ints,
    strides: Ints | None = None,
    paddings: Ints = (0,),
    ceil_mode: Flag = False,
    exclusive: Flag = True,
    data_format: DataFormat = "NCHW",
    pooling_type: Literal["max", "avg"] = "max",
    global_pooling: Flag = False,
    adaptive: Flag = False,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
) -> Array:
    """The maximum or the mean of each window. A NaN wins, and the first maximum gets the gradient.

    Args:
        x: `[batch, channels, height, width]`, or with the channels last for `"NHWC"`.
        kernel_size: The window, or if `adaptive` the size of the result.
        strides: By default the window's size. `paddings` are as for `conv2d`.
        ceil_mode: Keeps a last window that reaches beyond the padding. One that has no element at
            all gives -inf or 0.
        exclusive: Leaves the padding out of the count of a mean.
        global_pooling: Sets `kernel_size` to the image's size. That makes one window, or as in Phi
            one for each pixel if `adaptive`.

    Returns:
        `[batch, channels, out height, out width]`, in the layout of `x`. An axis has
        `(padded size - kernel_size) / stride + 1` windows, rounded down, or up if `ceil_mode`.
        A window that is too large by less than a stride still counts, and is cut to the image.

    Example:
        >>> px.pool2d([[[[1.0, 2.0, 4.0, 3.0]]]], [1, 2])
        Array([[[[2., 4.]]]], dtype=float32)
    """
    window = kernel_size, strides, paddings, ceil_mode, global_pooling, adaptive
    windows = windows_for(x, 2, *window, data_format, padding_algorithm)
    return windows.pool(x, pooling_type, exclusive)


@op(takes=REAL, to_float=True)
def pool3d(
    x: Operand,
    kernel_size: Ints,
    strides: Ints | None = None,
    paddings: Ints = (0,),
    ceil_mode: Flag = False,
    exclusive: Flag = True,
    data_format: DataFormat = "NCDHW",
    pooling_type: Literal["max", "avg"] = "max",
    global_pooling: Flag = False,
    adaptive: Flag = False,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
) -> Array:
    """The maximum or the mean of each window of a volume, with the attributes of `pool2d`.

    Args:
        x: `[batch, channels, depth, height, width]`, or with the channels last for `"NDHWC"`.
        kernel_size: One for all axes or one for each.

    Returns:
        `[batch, channels, out depth, out height, out width]`, in the layout of `x`.

    Example:
        >>> px.pool3d(jnp.ones([1, 1, 4, 4, 4]), 2).shape
        (1, 1, 2, 2, 2)
    """
    window = kernel_size, strides, paddings, ceil_mode, global_pooling, adaptive
    windows = windows_for(x, 3, *window, data_format, padding_algorithm)
    return windows.pool(x, pooling_type, exclusive)


@op(takes=REAL, to_float=True, layout="data_format")
def lp_pool2d(
    x: Operand,
    kernel_size: Ints,
    strides: Ints | None = None,
    paddings: Ints = (0,),
    ceil_mode: Flag = False,
    exclusive: Flag = True,
    data_format: DataFormat = "NCHW",
    pooling_type: Text = "lp",
    global_pooling: Flag = False,
    adaptive: Flag = False,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    norm_type: Float = 2.0,
) -> Array:
    """The p-norm of each window of `pool2d`, but with no absolute values taken.

    `out = sum(x ** p) ** (1 / p)` over the window. Where the sum is 0, so is the gradient.

    Args:
        x: `[batch, channels, height, width]`, or with the channels last for `"NHWC"`.
        exclusive: No effect, nor has `pooling_type`.
        norm_type: `p`, which is not 0. Infinity gives the maximum.

    Returns:
        `[batch, channels, out height, out width]`, in the layout of `x`.

    Example:
        >>> px.lp_pool2d([[[[3.0, 4.0]]]], [1, 2])
        Array([[[[5.]]]], dtype=float32)
    """
    window = kernel_size, strides, paddings, ceil_mode, global_pooling, adaptive
    windows = windows_for(x, 2, *window, data_format, padding_algorithm)
    axes, spans = windows.axes, windows.spans()
    if norm_type == 0:
        raise ArgumentValueError("norm_type", "a number other than 0", 0)
    if norm_type == math.inf:
        return windows.maxima(x).out
    for axis, span in zip(axes, spans, strict=True):
        if not (is_covered := span.covers()).all():  # The derivative of a NaN's power is NaN.
            x = jnp.where(along_axis(is_covered, axis, x.ndim), x, 1)
    total = window_sums(x**norm_type, axes, spans)
    if norm_type == 1:
        return total
    return jnp.where(total == 0, 0, jnp.where(total == 0, 1, total) ** (1 / norm_type))


@op(takes=REAL, to_float=True)
def max_pool2d_with_index(
    x: Operand,
    kernel_size: Ints,
    strides: Ints | None = None,
    paddings: Ints = (0,),
    global_pooling: Flag = False,
    adaptive: Flag = False,
    ceil_mode: Flag = False,
) -> Pooled:
    """The maximum of each window of `pool2d`, and where it is.

    Args:
        x: `[batch, channels, height, width]`.
        kernel_size: The window, or if `adaptive` the size of the result.

    Returns:
        The maxima `out`, and as `mask` their positions `row * width + column`, both
        `[batch, channels, out height, out width]`.

    Example:
        >>> px.max_pool2d_with_index([[[[1.0, 2.0, 4.0, 3.0]]]], [1, 2]).mask
        Array([[[[1, 2]]]], dtype=int32)
    """
    windows = windows_for(x, 2, kernel_size, strides, paddings, ceil_mode, global_pooling, adaptive)
    return windows.maxima(x)


@op(takes=REAL, to_float=True)
def max_pool3d_with_index(
    x: Operand,
    kernel_size: Ints,
    strides: Ints | None = None,
    paddings: Ints = (0,),
    global_pooling: Flag = False,
    adaptive: Flag = False,
    ceil_mode: Flag = False,
) -> Pooled:
    """The maximum of each window of `pool3d`, and where it is.

    Args:
        x: `[batch, channels, depth, height, width]`.
        kernel_size: The window, or if `adaptive` the size of the result.

    Returns:
        The maxima `out`, and as `mask` their positions in the flattened volume, both
        `[batch, channels, out depth, out height, out width]`.

    Example:
        >>> px.max_pool3d_with_index(jnp.ones([1, 1, 4, 2, 2]), 2).mask.ravel()
        Array([0, 8], dtype=int32)
    """
    windows = windows_for(x, 3, kernel_size, strides, paddings, ceil_mode, global_pooling, adaptive)
    return windows.maxima(x)


@op(takes=NUMERIC)
def unpool(
    x: Operand,
    indices: Index,
    ksize: Ints,
    strides: Ints | None = None,
    padding: Ints = (0,),
    output_size: Ints = (),
    data_format: Literal["NCHW"] = "NCHW",
) -> Array:
    """Puts maxima back where `max_pool2d_with_index` found them, in images of zeros.

    Args:
        x: `[batch, channels, height, width]`.
        indices: The pooling's `mask`, of the same shape.
        ksize: The pooling's window. `strides` and `padding` are the pooling's too.
        output_size: By default that of the smallest image that pools to the size of `x`.

    Returns:
        `[batch, channels, out height, out width]`.

    Example:
        >>> px.unpool([[[[2.0, 4.0]]]], [[[[1, 2]]]], [1, 2])
        Array([[[[0., 2., 4., 0.]]]], dtype=float32)
    """
    return _unpool(x, indices, 2, ksize, strides, padding, output_size)


@op(takes=NUMERIC)
def unpool3d(
    x: Operand,
    indices: Index,
    ksize: Ints,
    strides: Ints | None = None,
    paddings: Ints = (0,),
    output_size: Ints = (),
    data_format: Literal["NCDHW"] = "NCDHW",
) -> Array:
    """Puts maxima back where `max_pool3d_with_index` found them, with the attributes of `unpool`.

    Args:
        x: `[batch, channels, depth, height, width]`.
        indices: The pooling's `mask`, of the same shape.

    Returns:
        `[batch, channels, out depth, out height, out width]`.

    Example:
        >>> px.unpool3d([[[[[2.0]]]]], [[[[[1]]]]], [1, 1, 2])
        Array([[[[[0., 2.]]]]], dtype=float32)
    """
    return _unpool(x, indices, 3, ksize, strides, paddings, output_size)


def _unpool(
    x: Array,
    indices: Array,
    rank: int,
    ksize: Ints,
    strides: Ints | None,
    paddings: Ints,
    output_size: Ints,
) -> Array:
    check_rank(rank + 2, x=x)
    check_shape(x.shape, indices=indices)
    kernel = per_axis("ksize", ksize, rank)
    steps = kernel if strides is None else per_axis("strides", strides, rank)
    rows = zip(x.shape[2:], kernel, steps, per_axis("paddings", paddings, rank, 0), strict=True)
    smallest = tuple((count - 1) * step - 2 * width + size for count, size, step, width in rows)
    sizes = per_axis("output_size", as_shape(output_size)[-rank:] or smallest, rank)
    planes, length = x.shape[0] * x.shape[1], math.prod(x.shape[2:])
    at = checked_index("indices", indices, math.prod(sizes), from_end=False).reshape(planes, length)
    zeros = jnp.zeros((planes, math.prod(sizes)), x.dtype)
    out = write_at(zeros, [jnp.arange(planes)[:, None], at], x.reshape(at.shape), "set")
    return out.reshape(*x.shape[:2], *sizes)
