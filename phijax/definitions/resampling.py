"""The weights with which resizing mixes the elements of one axis. They are known on the host."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from phijax.core.axes import Axes
from phijax.core.dtypes import INEXACT, HostArray
from phijax.core.op import op
from phijax.core.parameters import Index, Int, Tensor
from phijax.core.tuning import tuned
from phijax.definitions.indexing import read_at
from phijax.definitions.windows import along_axis, resized

Method = Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"]

_MOST_UNROLLED = 8


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Taps:
    """Result `i` is the sum over `j` of `weights[i, j] * x[positions[i, j]]`."""

    positions: HostArray
    weights: HostArray

    def __repr__(self) -> str:
        return "{} results of {} taps".format(*self.positions.shape)


def step_between(size: int, count: int, scale: float | None, align_corners: bool) -> float:
    """How far apart neighbouring results lie in the input."""
    if align_corners:
        return (size - 1) / (count - 1) if count > 1 else 0.0
    return 1 / scale if scale else size / count


def interpolation(
    size: int, count: int, step: float, method: Method, align_corners: bool, align_mode: int
) -> Taps:
    return Taps(*taps_at(np.arange(count), size, step, method, align_corners, align_mode))


def taps_at(
    turns: Any, size: Any, step: Any, method: Method, align_corners: bool, align_mode: int
) -> tuple[Any, Any]:
    """The positions and weights of the results `turns`, which NumPy or JAX may compute."""
    xp = turns.__array_namespace__()
    if method == "nearest":  # Phi's float32 decides which way a position on an edge falls.
        nearest = xp.asarray(step, "float32") * turns.astype("float32") + 0.5 * align_corners
        positions = xp.minimum(nearest.astype(int), size - 1).astype(int)
        return positions[:, None], xp.ones((turns.size, 1))
    if method in ("bilinear", "bicubic"):  # Phi takes the corner for one result of these alone.
        step = xp.where(turns[-1] == 0, 0, step)
    is_centred = not align_corners and (align_mode == 0 or method == "bicubic")
    sources = step * (turns + 0.5) - 0.5 if is_centred else step * turns
    if method == "bicubic":
        positions = xp.floor(sources)[:, None] + np.arange(-1, 3)
        weights = _cubic(positions - sources[:, None], -0.75)
    else:
        sources = xp.clip(sources, 0, size - 1)
        positions = xp.floor(sources)[:, None] + np.arange(2)
        weights = _triangle(positions - sources[:, None])
    return xp.clip(positions, 0, size - 1).astype(int), weights


def antialiasing(size: int, count: int, step: float, method: Method) -> Taps:
    """The filter is stretched by the step, cut off at the edges, and scaled to a sum of 1."""
    stretch = max(step, 1)
    reach = stretch * (2 if method == "bicubic" else 1)
    centres = step * (np.arange(count)[:, None] + 0.5)
    positions = np.maximum(centres - reach + 0.5, 0).astype(int) + np.arange(math.ceil(2 * reach))
    distances = (positions + 0.5 - centres) / stretch
    weights = _cubic(distances, -0.5) if method == "bicubic" else _triangle(distances)
    weights *= positions < size
    totals = weights.sum(1, keepdims=True)
    return Taps(np.minimum(positions, size - 1), weights / np.where(totals == 0, 1, totals))


def _triangle(distance: Any) -> Any:
    return (1 - abs(distance)).clip(0)


def _cubic(distance: Any, slope: float) -> Any:
    """Keys' kernel, with the given slope at a distance of 1."""
    d, xp = abs(distance), distance.__array_namespace__()
    near, far = ((slope + 2) * d - (slope + 3)) * d * d + 1, slope * (d - 1) * (d - 2) ** 2
    return xp.where(d <= 1, near, xp.where(d < 2, far, 0))


def _transposed(taps: Taps, size: int) -> Taps:
    """For each element, the results that it went into. Spare slots lie past the end."""
    results, slots = np.nonzero(taps.weights)
    order = np.argsort(taps.positions[results, slots], stable=True)
    results, slots = results[order], slots[order]
    sources = taps.positions[results, slots]
    turns = np.arange(len(sources)) - np.searchsorted(sources, sources)
    shape = size, turns.max(initial=0) + 1
    back = Taps(np.full(shape, len(taps.positions)), np.zeros(shape))
    back.positions[sources, turns] = results
    back.weights[sources, turns] = taps.weights[results, slots]
    return back


def _resize_result(x: Array, axes: Axes, taps: Sequence[Taps]) -> ShapeDtypeStruct:
    return resized(x, axes, [len(own.positions) for own in taps])


def _resize_transpose(y: Array, x: ShapeDtypeStruct, axes: Axes, taps: Sequence[Taps]) -> Array:
    back = [_transposed(own, x.shape[axis]) for axis, own in zip(axes, taps, strict=True)]
    return resample_axes(y, axes, back)


@tuned(result=_resize_result, batched=("x",), transpose=_resize_transpose)
def resample_axes(x: Array, axes: Axes, taps: Sequence[Taps]) -> Array:
    """Resamples one axis after another."""
    for axis, own in zip(axes, taps, strict=True):
        x = _resample_axis(x, axis, own)
    return x


def _resample_axis(x: Array, axis: int, taps: Taps) -> Array:
    if x.dtype not in INEXACT:
        return jnp.take(x, taps.positions[:, 0], axis, mode="clip")
    # A weight of 0 reads no element, so that an infinity there stays where it is.
    positions = np.where(taps.weights == 0, x.shape[axis], taps.positions)
    back = _transposed(taps, x.shape[axis])
    weights, back_weights = taps.weights.astype(x.dtype), back.weights.astype(x.dtype)
    return _resample(x, positions, weights, back.positions, back_weights, axis)


def _resample_grad(out_grad: Array, back_positions: Array, back_weights: Array, axis: int) -> Array:
    """A gather, not a scatter, also where a symbolic size leaves out `_resize_transpose`."""
    return mix(out_grad, back_positions, back_weights, axis)


@op(grad=_resample_grad)
def _resample(
    x: Tensor,
    positions: Index,
    weights: Tensor,
    back_positions: Index,
    back_weights: Tensor,
    axis: Int,
) -> Array:
    return mix(x, positions, weights, axis)


def mix(x: Array, positions: Array, weights: Array, axis: int) -> Array:
    """Applies the arrays of `Taps`. A position past the end reads 0."""
    if positions.shape[1] > _MOST_UNROLLED:
        windows = read_at(x, [positions], axis, fill=0)
        return (windows * weights.reshape(weights.shape + (1,) * (x.ndim - axis - 1))).sum(axis + 1)
    terms: Iterator[Array] = (
        read_at(x, [at], axis, fill=0) * along_axis(weight, axis, x.ndim)
        for at, weight in zip(positions.T, weights.T, strict=True)
    )
    return functools.reduce(jnp.add, terms)
