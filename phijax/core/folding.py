"""The transpose of padding: cropping, and adding margins to the elements that they copy."""

import jax.numpy as jnp
from jax import Array, lax

from phijax.core.dtypes import widen_half
from phijax.core.padding import PadMode, Widths, source_index


def crop(x: Array, widths: Widths, axes: list[int]) -> Array:
    config = [(-lo, -hi, 0) if axis in axes else (0, 0, 0) for axis, (lo, hi) in enumerate(widths)]
    return lax.pad(x, jnp.zeros((), x.dtype), config)


def fold(x: Array, widths: Widths, axes: list[int], mode: PadMode) -> Array:
    """Crops `axes` in one pass, then adds the thin margins back in place.

    A margin of one axis spans the interior of the axes before it and the whole of those after it,
    so each corner is counted once.
    """
    total = crop(x, widths, axes)
    for done, axis in enumerate(axes):
        size, before = total.shape[axis], widths[axis][0]
        end = x.shape[axis] - before
        for start, stop in ((-before, min(0, end)), (max(size, -before), end)):
            if start >= stop:
                continue
            margin = lax.slice_in_dim(x, start + before, stop + before, axis=axis)
            margin = widen_half(crop(margin, widths, axes[:done]))
            margin = _sum_periods(margin, axis, 1 if mode == "replicate" else size)
            margin = fold(margin, widths, axes[done + 1 :], mode).astype(total.dtype)
            sources = source_index(start, start + margin.shape[axis], size, mode)
            total = total.at[(slice(None),) * axis + (sources,)].add(
                margin, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False
            )
    return total


def _sum_periods(x: Array, axis: int, period: int) -> Array:
    """Sums the positions that share a source: a reduction loses fewer digits than a scatter."""
    length = x.shape[axis]
    if length <= period:
        return x
    config = [(0, -length % period if i == axis else 0, 0) for i in range(x.ndim)]
    whole = lax.pad(x, jnp.zeros((), x.dtype), config)
    periods = whole.shape[axis] // period
    stacked = whole.reshape(*x.shape[:axis], periods, period, *x.shape[axis + 1 :])
    return stacked.sum(axis, dtype=x.dtype)
