"""Chooses the levels of an activation and of the weights that it meets.

Each channel gets a step of its own. A small step keeps more of the activation, but shrinks the
weights that multiply it, which share a scale with the other channels'. So several compromises are
tried, as in SmoothQuant, and the one with the least noise in the products wins. That includes
what it would clip on new inputs, as cross-validation shows.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from phijax.core.dtypes import HostArray
from phijax.model.calibration.sites import Site
from phijax.model.calibration.statistics import Extremes, Moments, Range

LOWEST, HIGHEST = -128, 127
_POWERS = (0, 0), (0.25, 0), (0.5, 0), (0.75, 0), (0.25, 0.25), (0.5, 0.5), (0.75, 0.25)
"""A channel's step is its range to the first power, over its weights' size to the second."""
_MARGINS = 1, 1.25, 1.6, 2.2, 3
_QUIETEST = 1 / 64  # A channel that the samples hardly woke may be louder on other inputs.


class Grid(NamedTuple):
    """The level of `x` is `x / step + zero`, rounded and clipped. Both are by channel."""

    step: HostArray
    zero: HostArray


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
        return np.asarray(self.levels * self.scale / _by_input(grid.step, self.levels))


class Choice(NamedTuple):
    """How a site would be quantized. It has `weights` for each layer."""

    site: Site
    grid: Grid
    weights: list[Rounded]

    def by_channel(self, x: HostArray) -> HostArray:
        return x.astype("float32").reshape((1, -1, 1, 1) if self.site.trailing else -1)


def choose_grid(
    seen: Extremes, layers: Sequence[tuple[HostArray, Moments]], may_shift: bool
) -> Grid:
    """Zeros that pad an image must stay at the level 0, so only what is not padded `may_shift`."""
    sizes = np.max([(abs(w) / _largest(w)).max((1, 3)).ravel() for w, _ in layers], 0)
    grids = list(_grids(seen.range(), sizes, may_shift))
    clipped, count = np.zeros((len(grids), len(sizes))), 0
    for known, rows in seen.held_out():
        places, channels = np.nonzero((rows < known.low) | (rows > known.high))
        x, count = rows[places, channels], count + len(rows)
        for total, (step, zero) in zip(clipped, _grids(known, sizes, may_shift), strict=True):
            lost = x - x.clip(*((n - zero[channels]) * step[channels] for n in (LOWEST, HIGHEST)))
            total += np.bincount(channels, lost**2, len(sizes))
    noises = [_noises(grids, clipped / count, *layer) for layer in layers]
    return grids[np.sum(noises, 0).argmin()]


def _grids(seen: Range, sizes: HostArray, may_shift: bool) -> Iterator[Grid]:
    reach = seen.high - seen.low if may_shift else np.maximum(seen.high, -seen.low)
    below = seen.low.min() / (seen.low.min() - seen.high.max() - 1e-30)
    least, sizes = (np.maximum(x, x.max() * _QUIETEST + 1e-30) for x in (reach, sizes))
    for (a, b), margin in itertools.product(_POWERS, _MARGINS):
        span = least**a / sizes**b
        span *= (least / span).max() * margin
        if may_shift:
            step = span / (HIGHEST - LOWEST)
            yield Grid(step, np.rint(((span - reach) * below - seen.low) / step) + LOWEST)
        else:
            yield Grid(span / HIGHEST, np.zeros_like(span))


def _noises(
    grids: Sequence[Grid], clipped: HostArray, weights: HostArray, seen: Moments
) -> list[float]:
    """The variance that each grid adds to the outputs, as a share of their own.

    Args:
        clipped: For each grid, the mean square of what it cuts off each channel.
    """
    flat, groups = weights.reshape(*weights.shape[:2], -1), len(weights)
    pairs = zip(seen.blocks, seen.covariances, strict=True)
    signal = np.sum([(flat[..., i] @ own * flat[..., i]).sum(2) for i, own in pairs], 0)[..., None]
    # What of each input's variance the later inputs cannot make up for.
    unexplained = np.concatenate([np.diagonal(x, axis1=1, axis2=2) ** -2 for x in seen.factors], 1)
    unexplained = unexplained.reshape(groups, -1, weights.shape[3]).sum(2, keepdims=True)
    squares, peaks, found = (weights**2).sum(3), abs(weights).max(3), []
    for grid, own in zip(grids, clipped, strict=True):
        step, lost = (x.reshape(groups, -1, 1) for x in (grid.step, own))
        scale = (peaks * step.mT).max(2, keepdims=True) / 127
        noise = squares @ (step**2 + 12 * lost) + scale**2 * (unexplained / step**2).sum(
            1, keepdims=True
        )
        found.append(float((noise / (signal + 1e-3 * signal.mean() + 1e-30)).mean()))
    return found


def round_weights(grid: Grid, weights: HostArray, seen: Moments, patch: int) -> Rounded:
    """One input at a time, and the later ones make up for its error, as in GPTQ.

    Each `patch` of outputs is one channel of a transposed convolution, with one scale and no bias.
    """
    step = np.broadcast_to(_by_input(grid.step, weights), weights.shape)
    scale = _largest((weights * step).reshape(len(weights), -1, patch, weights[0, 0].size)) / 127
    scale = scale.repeat(patch, 1)
    units, exact = (x.reshape(*x.shape[:2], -1).mT for x in (scale / step, weights))
    rest, levels = exact.astype("float64", order="C"), np.empty(exact.shape, "float32")
    for block, factor in zip(seen.blocks, seen.factors, strict=True):
        errors = np.empty_like(rest[:, block])
        for i, k in enumerate(range(block.start, block.stop)):
            wanted = rest[:, k] - (factor[:, None, :i, i] @ errors[:, :i])[:, 0]
            levels[:, k] = np.rint(wanted / units[:, k]).clip(-127, 127)
            errors[:, i] = (wanted - levels[:, k] * units[:, k]) / factor[:, i, i, None]
    correction = seen.mean[:, None] @ (exact - levels * units)
    return Rounded(
        levels.mT.reshape(weights.shape), scale, correction.ravel()[::patch] * (patch == 1)
    )


def _by_input(x: HostArray, weights: HostArray) -> HostArray:
    return x.reshape(len(weights), 1, -1, 1)


def _largest(weights: HostArray) -> HostArray:
    """For each output. It is 1 where all are 0."""
    largest: HostArray = abs(weights).max((2, 3), keepdims=True)
    return np.where(largest > 0, largest, 1)
