"""Chooses the levels of an activation and of the weights that it meets.

Each channel gets a step of its own. A small step keeps more of the activation, but shrinks the
weights that multiply it, which share a scale with the other channels'. So several compromises are
tried, as in SmoothQuant, and the one with the least noise in the products wins.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from phijax.core.dtypes import HostArray

_POWERS = (0, 0), (0.25, 0), (0.5, 0), (0.75, 0), (0.25, 0.25), (0.5, 0.5), (0.75, 0.25)
"""A channel's step goes with the first power of its range, and against the second of its weights."""
_QUIETEST = 1 / 64  # A channel that the samples hardly woke may be louder on other inputs.


class Statistics:
    """Of each channel of an activation, over the samples so far."""

    def __init__(self) -> None:
        self.count = 0
        self.low = self.high = self._sum = self._squares = np.zeros(1)

    def add(self, rows: HostArray) -> None:
        self.count += len(rows)
        self.low = np.minimum(self.low, rows.min(0, initial=0))
        self.high = np.maximum(self.high, rows.max(0, initial=0))
        self._sum = self._sum + rows.sum(0, "float64")
        self._squares = self._squares + np.einsum("ij,ij->j", rows, rows, dtype="float64")

    @property
    def is_usable(self) -> bool:
        return bool(0 < (self.high - self.low).max() < 1e30)

    @property
    def mean(self) -> HostArray:
        return self._sum / self.count

    @property
    def variance(self) -> HostArray:
        return np.maximum(self._squares / self.count - self.mean**2, 0)


class Grid(NamedTuple):
    """The level of `x` is `x / step + zero`, rounded and clipped. Both have one for each channel."""

    step: HostArray
    zero: HostArray
    lowest: int
    highest: int


class Rounded(NamedTuple):
    """Weights for the levels of a grid, as `[groups, outputs, inputs, taps]`.

    Attributes:
        scale: For each output, the size of its weights' step, per level of the grid.
        correction: For each output, what restores its mean.
    """

    levels: HostArray
    scale: HostArray
    correction: HostArray

    def per_unit(self, grid: Grid) -> HostArray:
        """The real weights that they stand for."""
        return self.levels * self.scale / _by_input(grid.step, self.levels)


def choose_grid(seen: Statistics, weights: Sequence[HostArray], may_shift: bool) -> Grid:
    """Zeros that pad an image must stay at the level 0, so only what is not padded `may_shift`."""
    grids = _grids(seen, weights, may_shift)
    return min(grids, key=lambda grid: sum(_noise(seen, grid, w) for w in weights))


def _grids(seen: Statistics, weights: Sequence[HostArray], may_shift: bool) -> Iterator[Grid]:
    is_signed = bool(seen.low.any()) and not may_shift
    reach = np.maximum(seen.high, -seen.low) if is_signed else seen.high - seen.low
    below = np.zeros_like(reach) if is_signed else -seen.low / np.maximum(reach, 1e-30)
    sizes = [(abs(w) / _largest(w)).max((1, 3)).ravel() for w in weights]
    reach, size = (np.maximum(x, x.max() * _QUIETEST + 1e-30) for x in (reach, np.max(sizes, 0)))
    lowest, highest = (-128, 127) if is_signed else (0, 255)
    for a, b in _POWERS:
        span = reach**a / size**b
        yield Grid(span * (reach / span).max() / highest, np.rint(below * highest), lowest, highest)


def _noise(seen: Statistics, grid: Grid, weights: HostArray) -> float:
    """The variance that rounding adds to each output, as a share of its own. Errors are uniform."""
    squares, taps = np.einsum("goit,goit->goi", weights, weights), weights.shape[3]
    step, variance = (x.reshape(len(weights), -1, 1) for x in (grid.step, seen.variance))
    scale = (abs(weights).max(3) * step.mT).max(2, keepdims=True) / 127
    noise = squares @ step**2 + scale**2 * taps * (variance / step**2).sum(1, keepdims=True)
    signal = squares @ variance
    return float((noise / (signal + 1e-3 * signal.mean() + 1e-30)).mean())


def round_weights(seen: Statistics, grid: Grid, weights: HostArray) -> Rounded:
    per_level = weights * _by_input(grid.step, weights)
    scale = _largest(per_level) / 127
    rounded = Rounded(np.rint(per_level / scale), scale, np.zeros(()))
    lost = (weights - rounded.per_unit(grid)) * _by_input(seen.mean, weights)
    return rounded._replace(correction=lost.sum((2, 3)).ravel())


def _by_input(x: HostArray, weights: HostArray) -> HostArray:
    return x.reshape(len(weights), 1, -1, 1)


def _largest(weights: HostArray) -> HostArray:
    """For each output. It is 1 where all are 0."""
    largest: HostArray = abs(weights).max((2, 3), keepdims=True)
    return np.where(largest > 0, largest, 1)
