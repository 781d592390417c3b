"""Pooling windows along one axis, and their sums and maxima. Windows are separable by axis."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.axes import Axes
from phijax.core.compat import stop_gradient
from phijax.core.dtypes import HostArray
from phijax.core.sharding import vary_together
from phijax.core.tuning import tuned
from phijax.definitions.indexing import read_at
from phijax.definitions.numerics import divide_exactly
from phijax.definitions.windows import (
    Padding,
    along_axis,
    resized,
    shifted_slices,
    spread,
    with_padding,
)

_MOST_UNROLLED = 8


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Spans:
    """Window `i` covers `[starts[i], ends[i])`, which may reach beyond the axis."""

    starts: HostArray
    ends: HostArray
    size: int

    def __repr__(self) -> str:
        return f"{len(self.starts)} windows of {self.longest}"

    @classmethod
    def sliding(cls, size: int, kernel: int, stride: int, before: int, count: int) -> "Spans":
        starts = np.arange(count) * stride - before
        return cls(starts, starts + kernel, size)

    @classmethod
    def adaptive(cls, size: int, count: int) -> "Spans":
        edges = np.arange(count + 1) * size
        return cls(edges[:-1] // count, -(-edges[1:] // count), size)

    @property
    def longest(self) -> int:
        return int((self.ends - self.starts).max())

    @property
    def stride(self) -> int | None:
        """None unless the windows are equally long and evenly spaced."""
        steps = set(np.diff(self.starts).tolist()) or {self.longest}
        is_regular = len(steps) == 1 and 0 not in steps and np.ptp(self.ends - self.starts) == 0
        return steps.pop() if is_regular else None

    @property
    def padding(self) -> Padding:
        return ((-int(self.starts[0]), int(self.ends[-1]) - self.size),)

    def within_padding(self) -> "Spans":
        """The same windows of the padded axis."""
        ends = self.ends - self.starts[0]
        return Spans(self.starts - self.starts[0], ends, int(ends[-1]))

    def lengths(self) -> HostArray:
        """How many elements of the axis each window has."""
        lengths: HostArray = np.clip(self.ends, 0, self.size) - np.clip(self.starts, 0, self.size)
        return lengths

    def covers(self) -> HostArray:
        """Whether each element of the axis is in some window."""
        places = np.arange(self.size)
        opened, closed = (np.searchsorted(x, places, "right") for x in (self.starts, self.ends))
        is_covered: HostArray = opened > closed
        return is_covered

    def divisors(self, exclusive: bool) -> HostArray:
        """The count for each window's mean, without the padding if `exclusive`."""
        # Phi takes the padding after an axis to be as wide as that before it.
        padded = np.minimum(self.ends, self.size - self.starts[0]) - self.starts
        divisors: HostArray = np.maximum(self.lengths() if exclusive else padded, 1)
        return divisors


def _pool_result(x: Array, axes: Axes, spans: Sequence[Spans], *_: Any) -> ShapeDtypeStruct:
    return resized(x, axes, [len(span.starts) for span in spans])


@tuned(result=_pool_result, batched=("x",), widens=True)
def pool(x: Array, axes: Axes, spans: Sequence[Spans], pooling_type: str, exclusive: bool) -> Array:
    """The maximum or the mean of each window."""
    if pooling_type == "max":
        return window_maxima(x, axes, spans)[0]
    return divide_exactly(window_sums(x, axes, spans), window_counts(x, axes, spans, exclusive))


def window_counts(x: Array, axes: Axes, spans: Sequence[Spans], exclusive: bool) -> Array:
    """What each mean divides by."""
    count = jnp.ones((), x.dtype)
    for axis, span in zip(axes, spans, strict=True):
        count *= along_axis(span.divisors(exclusive).astype(x.dtype), axis, x.ndim)
    return count


def _stacked(x: Array, axis: int, spans: Spans, fill: Any) -> Array:
    """The windows along `axis`, each along a new axis after it."""
    count = len(spans.starts)
    if spans.stride == spans.longest:
        padded = with_padding(x, (axis,), spans.padding, fill)
        return padded.reshape(*x.shape[:axis], count, spans.longest, *x.shape[axis + 1 :])
    positions = spans.starts[:, None] + np.arange(spans.longest)
    positions = np.where(
        (positions >= 0) & (positions < spans.ends[:, None]), positions, spans.size
    )
    return read_at(x, [jnp.asarray(positions)], axis, fill)


def _taps(x: Array, axis: int, spans: Spans, fill: Any) -> list[Array]:
    """The first element of every window, then the second, and so on."""
    if spans.stride is None:
        return list(jnp.unstack(_stacked(x, axis, spans, fill), axis=axis + 1))
    padded = with_padding(x, (axis,), spans.padding, fill)
    return list(shifted_slices(padded, (axis,), (spans.longest,), (spans.stride,), (1,)))


def window_sums(x: Array, axes: Axes, spans: Sequence[Spans]) -> Array:
    for axis, span in zip(axes[::-1], spans[::-1], strict=True):
        if span.longest <= _MOST_UNROLLED and span.stride and len(span.starts) > 1:
            x = functools.reduce(jnp.add, _taps(x, axis, span, 0))
        elif span.stride is None or span.stride == span.longest:
            x = _stacked(x, axis, span, 0).sum(axis + 1)
        else:
            window, strides = (spread([n], (axis,), x.ndim) for n in (span.longest, span.stride))
            x = with_padding(x, (axis,), span.padding)
            x = lax.reduce_window(x, 0.0, lax.add, window, strides, "VALID")
    return x


def window_maxima(x: Array, axes: Axes, spans: Sequence[Spans]) -> tuple[Array, Array]:
    """The first NaN or else the first maximum of each window, and its position in the flat image.

    A window with no element gives -inf at -1.
    """
    if all(span.longest <= _MOST_UNROLLED for span in spans):
        return _maxima_by_axis(x, axes, spans)
    at = window_argmax(stop_gradient(x), axes, spans)
    return read_flat(x, axes, at), at


def flat_positions(x: Array, axes: Axes) -> Array:
    """Where in its flat image each element lies."""
    shape = spread([x.shape[axis] for axis in axes], axes, x.ndim)
    return jnp.broadcast_to(jnp.arange(math.prod(shape), dtype="int32").reshape(shape), x.shape)


def read_flat(x: Array, axes: Axes, at: Array) -> Array:
    """The elements at positions in the flat image, and -inf at -1."""
    flat, places = (lax.collapse(array, axes[0], axes[-1] + 1) for array in (x, at))
    places = jnp.where(places < 0, flat.shape[axes[0]], places)
    values = jnp.take_along_axis(flat, places, axes[0], mode="fill", fill_value=-np.inf)
    return values.reshape(at.shape)


@tuned(result=lambda *args: ShapeDtypeStruct(_pool_result(*args).shape, "int32"), batched=("x",))
def window_argmax(x: Array, axes: Axes, spans: Sequence[Spans]) -> Array:
    return _maxima_by_axis(x, axes, spans)[1]


def sliding_maxima(x: Array, at: Array, axis: int, length: int) -> list[Array]:
    """The maxima of the windows that start at each element, and their places in `at`.

    Each step doubles the windows. The last `length - 1` results mean nothing.
    """

    def widen(state: list[Array], shift: Any) -> tuple[list[Array], None]:
        (x, at), (value, place) = state, (jnp.roll(array, -shift, axis) for array in state)
        wins = (~(value <= x) & ~jnp.isnan(x)) | (at < 0)
        return [jnp.where(wins, value, x), jnp.where(wins, place, at)], None

    lengths = np.minimum(2 ** np.arange((length - 1).bit_length() + 1), length)
    return lax.scan(widen, vary_together([x, at]), np.diff(lengths).astype("int32"))[0]


def _maxima_by_axis(x: Array, axes: Axes, spans: Sequence[Spans]) -> tuple[Array, Array]:
    at = flat_positions(x, axes)
    # So that an element of -inf is not lost to the padding before it.
    firsts = [
        along_axis(np.maximum(-s.starts, 0), a, x.ndim) for a, s in zip(axes, spans, strict=True)
    ]
    if axes[-1] < x.ndim - 1:  # XLA would fuse the second padding with maxima, and not vectorise.
        padding = tuple(span.padding[0] for span in spans)
        x, at = with_padding(x, axes, padding, -np.inf), with_padding(at, axes, padding, -1)
        spans = [span.within_padding() for span in spans]
    for axis, span, first in zip(axes[::-1], spans[::-1], firsts[::-1], strict=True):
        if span.longest > max(_MOST_UNROLLED, 2 * (span.stride or span.longest)):
            x = with_padding(x, (axis,), span.padding, -np.inf)
            at = with_padding(at, (axis,), span.padding, -1)
            stop = int(span.starts[-1] - span.starts[0]) + 1
            x, at = (
                lax.slice_in_dim(a, 0, stop, span.stride or 1, axis)
                for a in sliding_maxima(x, at, axis, span.longest)
            )
            continue
        if span.longest > _MOST_UNROLLED:
            values, places = _stacked(x, axis, span, -np.inf), _stacked(at, axis, span, -1)
            best = jnp.expand_dims(
                jnp.maximum(values.argmax(axis + 1), np.minimum(first, span.longest - 1)), axis + 1
            )
            x, at = (
                jnp.take_along_axis(a, best, axis + 1).squeeze(axis + 1) for a in (values, places)
            )
            continue
        taps = _taps(x, axis, span, -np.inf), _taps(at, axis, span, -1)
        (x, at), *others = zip(*taps, strict=True)
        for turn, (value, place) in enumerate(others, 1):
            wins = (~(value <= x) & ~jnp.isnan(x)) | (first == turn)
            x, at = jnp.where(wins, value, x), jnp.where(wins, place, at)
    return x, at
