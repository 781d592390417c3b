"""The geometry of a convolution, and the three products of which all convolutions consist."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.errors import ArgumentValueError
from phijax.core.parameters import Ints
from phijax.core.shapes import Shape, check_at_least, check_rank
from phijax.core.sharding import vary_together
from phijax.core.splits import Split
from phijax.core.tuning import tuned
from phijax.definitions.numerics import matmul_precision
from phijax.definitions.windows import (
    DataFormat,
    Padding,
    PaddingAlgorithm,
    channel_axis,
    dilated,
    extended,
    has_channels_last,
    overhang_of,
    padding_for,
    per_axis,
    spatial_shape,
    windowed_shape,
)


class Geometry(NamedTuple):
    """A convolution from `sizes` to `out_shape`, with a filter `[out, in / groups, *kernel]`.

    `overhang` is the part of `padding` that was added to fit a filter larger than the image.
    """

    sizes: Shape
    kernel: Shape
    strides: Shape
    padding: Padding
    dilations: Shape
    groups: int
    layout: DataFormat
    overhang: Shape = ()

    @property
    def out_shape(self) -> Shape:
        return _out_shape(self)

    @property
    def spans(self) -> Shape:
        """The kernel's sizes, with the gaps of its dilations."""
        return dilated(self.kernel, self.dilations)

    @property
    def is_pointwise(self) -> bool:
        """Whether it is a matrix product of each pixel's channels."""
        return {*self.kernel, *self.strides, self.groups} == {1} and not any(map(any, self.padding))

    @property
    def back_padding(self) -> Padding:
        """For the convolution that leads back, over the result with gaps of `stride - 1`."""
        rows = zip(self.sizes, self.out_shape, self.strides, self.padding, self.spans, strict=True)
        return tuple(
            (span - 1 - before, size + before - 1 - (count - 1) * stride)
            for size, count, stride, (before, _), span in rows
        )

    def shape(self, batch: int, channels: int, spatial: Shape) -> Shape:
        is_last = has_channels_last(self.layout)
        return (batch, *spatial, channels) if is_last else (batch, channels, *spatial)


@functools.lru_cache(256)
def _out_shape(geometry: Geometry) -> Shape:
    sizes, _, strides, padding, *_ = geometry
    return windowed_shape("filter", sizes, geometry.spans, strides, padding)


def geometry_of(
    name: str,
    x: Array,
    filter: Array,
    rank: int,
    strides: Ints,
    paddings: Ints,
    algorithm: PaddingAlgorithm,
    dilations: Ints,
    groups: int,
    layout: DataFormat,
) -> Geometry:
    """Reads the attributes. As in Phi, `"SAME"` sets the dilations to 1."""
    check_rank(rank + 2, **{name: x}, filter=filter)
    sizes, kernel = spatial_shape(x, layout), filter.shape[2:]
    steps, gaps = _checked_steps(filter.shape, strides, algorithm, dilations, groups)
    padding = padding_for(paddings, algorithm, sizes, kernel, steps)
    if any(overhang := overhang_of(sizes, dilated(kernel, gaps), steps, padding)):
        padding = extended(padding, overhang)
        return Geometry(sizes, kernel, steps, padding, gaps, groups, layout, overhang)
    return Geometry(sizes, kernel, steps, padding, gaps, groups, layout)


@functools.lru_cache(256)
def _checked_steps(
    filter: Shape, strides: Ints, algorithm: PaddingAlgorithm, dilations: Ints, groups: int
) -> tuple[Shape, Shape]:
    """The strides and dilations of each axis."""
    check_at_least(1, groups=groups, filter=filter[2:])
    if filter[0] % groups:
        raise ArgumentValueError(
            "groups", f"a divisor of {filter[0]}, the filter's first size", groups
        )
    rank, dilations = len(filter) - 2, (1,) if algorithm == "SAME" else dilations
    return per_axis("strides", strides, rank), per_axis("dilations", dilations, rank)


def check_channels(name: str, x: Array, layout: DataFormat, channels: int) -> None:
    if x.shape[channel_axis(x, layout)] != channels:
        expected = f"{channels} channels for the filter ({layout})"
        raise ArgumentValueError(name, expected, f"shape {list(x.shape)}")


def transposed(given: Geometry, output_padding: Ints, output_size: Ints) -> Geometry:
    """The convolution that a transposed one undoes, whose input has the sizes of `given`."""
    if given.overhang:  # Those sizes are not the ones that the filter must fit.
        padding = extended(given.padding, [-n for n in given.overhang])
        given = given._replace(padding=padding, overhang=())
    rank = len(given.sizes)
    rows = zip(given.sizes, given.strides, given.padding, given.spans, strict=True)
    smallest = [(count - 1) * stride - sum(pair) + span for count, stride, pair, span in rows]
    if len(output_size):
        name, sizes = "output_size", per_axis("output_size", output_size, rank)
    else:
        extra = per_axis("output_padding", output_padding or (0,), rank, 0)
        name, sizes = "output_padding", tuple(map(operator.add, smallest, extra))
    ranges = zip(smallest, sizes, given.strides, strict=True)
    if any(not max(low, 1) <= size < low + stride for low, size, stride in ranges):
        expected = f"result sizes above 0, from {smallest} to less than a stride more"
        raise ArgumentValueError(name, expected, list(sizes))
    return given._replace(sizes=sizes)


def plain_convolution(x: Array, filter: Array, geometry: Geometry, **changes: Any) -> Array:
    spatial = "DHW"[-len(geometry.sizes) :]
    image, kernel = f"NC{spatial}", f"OI{spatial}"
    if has_channels_last(geometry.layout):
        # Within a branch or a loop, XLA has a fast convolution on the CPU for these layouts alone.
        image, kernel = f"N{spatial}C", f"{spatial}IO"
        filter = jnp.moveaxis(filter, (0, 1), (-1, -2))
    options: dict[str, Any] = {"window_strides": geometry.strides, "padding": geometry.padding}
    return lax.conv_general_dilated(
        x,
        filter,
        rhs_dilation=geometry.dilations,
        dimension_numbers=(image, kernel, image),
        feature_group_count=geometry.groups,
        precision=matmul_precision(),
        **options | changes,
    )


def flip_filter(filter: Array, groups: int) -> Array:
    """The filter of the convolution that leads back: flipped, with inputs and outputs swapped."""
    outputs, inputs, *kernel = filter.shape
    swapped = filter.reshape(groups, outputs // groups, inputs, *kernel).swapaxes(1, 2)
    return jnp.flip(
        swapped.reshape(groups * inputs, outputs // groups, *kernel), range(2, filter.ndim)
    )


def _result(x: Array, filter: Array, geometry: Geometry) -> ShapeDtypeStruct:
    shape = geometry.shape(x.shape[0], filter.shape[0], geometry.out_shape)
    return ShapeDtypeStruct(shape, x.dtype)


def _back_result(y: Array, filter: Array, geometry: Geometry) -> ShapeDtypeStruct:
    channels = filter.shape[1] * geometry.groups
    return ShapeDtypeStruct(geometry.shape(y.shape[0], channels, geometry.sizes), y.dtype)


def _filter_result(x: Array, y: Array, geometry: Geometry) -> ShapeDtypeStruct:
    axis = channel_axis(x, geometry.layout)
    shape = (y.shape[axis], x.shape[axis] // geometry.groups, *geometry.kernel)
    return ShapeDtypeStruct(shape, x.dtype)


def _missing(x: Any, filter: Any, y: Any, geometry: Geometry) -> Array:
    """The gradient of `sum(convolve(x, filter) * y)` in whichever of the three is a mere type."""
    if isinstance(x, ShapeDtypeStruct):
        return convolve_back(y, filter, geometry)
    if isinstance(y, ShapeDtypeStruct):
        return convolve(x, filter, geometry)
    return conv_filter_grad(x, y, geometry)


@tuned(result=_result, batched=("x",), transpose=lambda y, x, w, g: _missing(x, w, y, g))
def convolve(x: Array, filter: Array, geometry: Geometry) -> Array:
    return plain_convolution(x, filter, geometry)


@tuned(result=_back_result, batched=("y",), transpose=lambda x, y, w, g: _missing(x, w, y, g))
def convolve_back(y: Array, filter: Array, geometry: Geometry) -> Array:
    """The transpose of `convolve` in its first array."""
    return plain_convolution(
        y,
        flip_filter(filter, geometry.groups),
        geometry,
        window_strides=(1,) * len(geometry.sizes),
        padding=geometry.back_padding,
        lhs_dilation=geometry.strides,
    )


@tuned(
    result=_filter_result,
    splits=lambda *_: [Split({"x": 0, "y": 0}, None)],
    transpose=lambda w, x, y, g: _missing(x, w, y, g),
)
def conv_filter_grad(x: Array, y: Array, geometry: Geometry) -> Array:
    """The transpose of `convolve` in its filter."""
    shape = _filter_result(x, y, geometry).shape
    if 1 < geometry.groups < shape[0]:
        return _grouped_filter_grad(x, y, geometry)
    filter, _ = vary_together([jnp.zeros(shape, x.dtype), x])
    transpose = jax.linear_transpose(lambda w: plain_convolution(x, w, geometry), filter)
    gradient: Array = transpose(y)[0]
    return gradient


def _grouped_filter_grad(x: Array, y: Array, geometry: Geometry) -> Array:
    """As a convolution in groups. XLA's own would let one group's NaN into the others."""
    axis, groups = channel_axis(x, geometry.layout), geometry.groups
    x, y = (jnp.moveaxis(array, axis, 0) for array in (x, y))
    x = lax.collapse(x.reshape(groups, len(x) // groups, *x.shape[1:]).swapaxes(0, 1), 1, 3)
    swapped = geometry._replace(strides=geometry.dilations, dilations=geometry.strides)
    taps = plain_convolution(x, y, swapped._replace(layout="NCHW")).swapaxes(0, 1)
    return lax.slice(taps, (0,) * x.ndim, (*taps.shape[:2], *geometry.kernel))
