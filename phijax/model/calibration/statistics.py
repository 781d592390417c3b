"""What the samples show of an activation: its ranges, and how its channels vary together."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from phijax.core.dtypes import HostArray
from phijax.model.calibration.sites import Layer

_MOST_WINDOWS = 4096  # of one sample
_BLOCK = 384  # inputs, between which correlations are kept
_DAMPING = 0.003
_FOLDS, _MOST_NUMBERS = 4, 2**21
LEAST_ROW_SCALE = np.full(1, 1e-20, "float32")


def row_scales(x: HostArray) -> HostArray:
    scales: HostArray = abs(x).max(-1, keepdims=True) + LEAST_ROW_SCALE
    return scales


class Range(NamedTuple):
    """Of each channel, with 0 within it."""

    low: HostArray
    high: HostArray


class Extremes:
    """The ranges of some folds of the samples, with a selection of their pixels."""

    def __init__(self, samples: int) -> None:
        self._samples, self._done, self._rng = samples, 0, np.random.default_rng(0)
        self._ranges: list[tuple[int, HostArray, HostArray]] = []
        self._rows: list[list[HostArray]] = [[] for _ in range(_FOLDS)]

    def add(self, x: HostArray) -> None:
        """It has its channels last. A fold may be a part of one sample."""
        for i, rows in enumerate(np.array_split(x.reshape(-1, x.shape[-1]), _FOLDS)):
            fold = (self._done * _FOLDS + i) // self._samples
            self._ranges.append((fold, rows.min(0, initial=0), rows.max(0, initial=0)))
            count = min(_MOST_NUMBERS // (_FOLDS * self._samples * x.shape[-1]) + 1, len(rows))
            self._rows[fold].append(rows[self._rng.choice(len(rows), count, replace=False)])
        self._done += 1

    def range(self, without: int | None = None) -> Range:
        _, lows, highs = zip(*(own for own in self._ranges if own[0] != without), strict=True)
        return Range(np.min(lows, 0).astype("float64"), np.max(highs, 0).astype("float64"))

    def held_out(self) -> Iterator[tuple[Range, HostArray]]:
        """The pixels of each fold, with the range of the others."""
        return ((self.range(i), np.concatenate(rows)) for i, rows in enumerate(self._rows))


class Moments:
    """Of the inputs of each group of a layer, in the order of its weights: channels, then taps."""

    def __init__(self, layer: Layer) -> None:
        self._layer, self._count, self._rng = layer, 0, np.random.default_rng(0)
        depth = math.prod(layer.grouped_shape[2:])
        self._sum = np.zeros((layer.groups, depth))
        self.blocks = [slice(i, min(i + _BLOCK, depth)) for i in range(0, depth, _BLOCK)]
        self._products = [np.zeros(1) for _ in self.blocks]

    def add(self, x: HostArray) -> None:
        """It has its channels last."""
        if not x.size:
            return
        rows = self._windows(x).astype("float64")
        self._count += len(rows)
        rows = rows.reshape(len(rows), self._layer.groups, -1).swapaxes(0, 1)
        self._sum += rows.sum(1)
        for i, block in enumerate(self.blocks):
            self._products[i] = self._products[i] + rows[..., block].mT @ rows[..., block]

    def _windows(self, x: HostArray) -> HostArray:
        kernel, (down, across) = self._layer.kernel, self._layer.dilations
        if kernel:
            spans = [((k or 1) - 1) * d + 1 for k, d in zip(kernel, (down, across), strict=True)]
            x = np.pad(x, [(0, 0), *((span // 2, span // 2) for span in spans), (0, 0)])
            x = sliding_window_view(x, spans, (1, 2))[..., ::down, ::across]
        places = x.shape[: -1 - len(kernel)]
        count = math.prod(places)
        chosen = self._rng.choice(count, min(count, _MOST_WINDOWS), replace=False)
        return x[np.unravel_index(chosen, places)]

    @functools.cached_property
    def mean(self) -> HostArray:
        return self._sum / max(self._count, 1)

    @functools.cached_property
    def covariances(self) -> list[HostArray]:
        """For each block. With few samples, they go toward those of independent inputs."""
        found = []
        for block, products in zip(self.blocks, self._products, strict=True):
            mean, size = self.mean[:, block, None], block.stop - block.start
            own = products / max(self._count, 1) - mean * mean.mT
            variance = np.diagonal(own, axis1=1, axis2=2).clip(0)[..., None]
            floor = 1e-4 * (variance.mean() + 1e-3 * (mean**2).mean()) + 1e-30
            damping = (_DAMPING + size / max(self._count, 1)) * variance + floor
            found.append(own + damping * np.eye(size))
        return found

    @functools.cached_property
    def factors(self) -> list[HostArray]:
        """The upper Cholesky factors of their inverses."""
        return [np.linalg.cholesky(np.linalg.inv(x), upper=True) for x in self.covariances]
