"""Layouts of images, and the attributes of windows that slide over them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.axes import Axes
from phijax.core.errors import ArgumentValueError
from phijax.core.parameters import Ints
from phijax.core.shapes import Shape, as_shape, check_at_least
from phijax.core.symbols import is_symbol

DataFormat = Literal[
    "NCHW", "NHWC", "NCDHW", "NDHWC", "NCL", "NLC", "NCW", "NWC", "NC", "AnyLayout"
]
PaddingAlgorithm = Literal["EXPLICIT", "SAME", "VALID"]
Padding = tuple[tuple[int, int], ...]


def has_channels_last(layout: DataFormat) -> bool:
    return layout.endswith("C")


def channel_axis(x: Array, layout: DataFormat) -> int:
    return x.ndim - 1 if has_channels_last(layout) else 1


def spatial_axes(x: Array, layout: DataFormat) -> Axes:
    return tuple(axis for axis in range(1, x.ndim) if axis != channel_axis(x, layout))


def spatial_shape(x: Array, layout: DataFormat) -> Shape:
    return x.shape[1:-1] if has_channels_last(layout) else x.shape[2:]


def resized(x: Array, axes: Axes, sizes: Sequence[int]) -> ShapeDtypeStruct:
    """The type of `x`, with other sizes along `axes`."""
    changed = dict(zip(axes, sizes, strict=True))
    return ShapeDtypeStruct([changed.get(a, size) for a, size in enumerate(x.shape)], x.dtype)


def along_axis(vector: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis."""
    return vector.reshape([-1 if a == axis else 1 for a in range(rank)])


def per_axis(name: str, values: Ints, count: int, lowest: int = 1) -> Shape:
    """One integer for each of `count` axes. A single one serves for all."""
    numbers = as_shape(values) * (count if len(values) == 1 else 1)
    if len(numbers) != count:
        raise ArgumentValueError(name, f"1 or {count} integers", list(values))
    check_at_least(lowest, **{name: numbers})
    return numbers


def padding_for(
    paddings: Ints, algorithm: PaddingAlgorithm, sizes: Shape, kernel: Shape, strides: Shape
) -> Padding:
    """The padding before and after each axis. `paddings` has one width for each axis, or two."""
    if algorithm == "SAME":
        totals = [
            max(-size % stride + k - stride, 0)
            for size, k, stride in zip(sizes, kernel, strides, strict=True)
        ]
        return tuple((total // 2, total - total // 2) for total in totals)
    if algorithm == "VALID":
        return ((0, 0),) * len(sizes)
    if len(paddings) == 2 * len(sizes):
        widths = per_axis("paddings", paddings, len(paddings), 0)
        return tuple(zip(widths[::2], widths[1::2], strict=True))
    return tuple((width, width) for width in per_axis("paddings", paddings, len(sizes), 0))


def overhang_of(sizes: Shape, spans: Shape, strides: Shape, padding: Padding) -> Shape:
    """How far the only window reaches beyond each padded axis, if by less than a stride.

    Phi counts windows with C's division, which rounds toward zero, and so it keeps that one.
    """
    rows = zip(sizes, spans, strides, padding, strict=True)
    excess = [(span - size - sum(pair), size, stride) for size, span, stride, pair in rows]
    return tuple(n if not is_symbol(n) and size and 0 < n < step else 0 for n, size, step in excess)


def extended(padding: Padding, widths: Iterable[int]) -> Padding:
    """With more after each axis."""
    return tuple((before, after + n) for (before, after), n in zip(padding, widths, strict=True))


def windowed_shape(
    name: str, sizes: Shape, spans: Shape, strides: Shape, padding: Padding
) -> Shape:
    """How many windows of these spans fit along each padded axis."""
    padded = [size + sum(pair) for size, pair in zip(sizes, padding, strict=True)]
    if any(span > size for span, size in zip(spans, padded, strict=True)):
        raise ArgumentValueError(name, f"a window within the padded size {padded}", list(spans))
    return tuple(
        (n - span) // stride + 1 for n, span, stride in zip(padded, spans, strides, strict=True)
    )


def dilated(kernel: Shape, dilations: Shape) -> Shape:
    return tuple(
        (size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)
    )


def shifted_slices(
    padded: Array, axes: Axes, kernel: Shape, strides: Shape, dilations: Shape
) -> Iterator[Array]:
    """For each position within the window, in row-major order, that element of every window."""
    spans = dilated(kernel, dilations)
    for position in itertools.product(*map(range, kernel)):
        part = padded
        rows = zip(axes, position, spans, strides, dilations, strict=True)
        for axis, at, span, stride, dilation in rows:
            start, length = at * dilation, padded.shape[axis] - span + 1
            part = lax.slice_in_dim(part, start, start + length, stride, axis)
        yield part


def spread(values: Sequence[int], axes: Axes, rank: int) -> list[int]:
    """A number for every axis: these along `axes`, and 1 along the others."""
    own = dict(zip(axes, values, strict=True))
    return [own.get(axis, 1) for axis in range(rank)]


def with_padding(x: Array, axes: Axes, padding: Padding, value: Any = 0, gaps: Shape = ()) -> Array:
    """Pads or crops `axes`, and puts `gaps` between their elements."""
    widths = [(0, 0, 0)] * x.ndim
    for axis, pair, gap in zip(axes, padding, gaps or (0,) * len(axes), strict=True):
        widths[axis] = (*pair, gap)
    return lax.pad(x, jnp.asarray(value, x.dtype), widths)
