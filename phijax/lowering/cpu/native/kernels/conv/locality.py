"""Whether Winograd's rounding is harmless. It spreads that of a tile's largest input over the tile.

That is a few epsilons of each result's own terms only where the inputs are of like size. Beside a
huge value or a hole of zeros, the sums must be direct.
"""

import math

from jax import Array

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv.winograd_tiles import Patch, TileOfImage

_MOST_CONTRAST = 8.0
"""By how much the magnitudes in a tile may differ. In trained networks 1.5 is usual."""
_SMALLEST_ENERGY = 1e-25  # below which squares may have underflowed


def has_faint_window(
    tile: TileOfImage, x: nl.Pointer, gains: nl.Pointer, peak: nl.Vector
) -> nl.Bool:
    """Whether the terms of one of a tile's results are all far below the tile's `peak`.

    A term counts as its input times its channel's gain, which is the largest weight that reads it.
    """

    def is_faint(patch: Patch) -> nl.Bool:
        largest = nl.Var(0.0)
        for pixel in patch.pixels():
            for c, count in nl.vectors(patch.shape[2]):
                term = abs(pixel.load(c, count)) * gains.load(c, count)
                largest.value = nl.greater(largest.value, term)
        return ~(largest.value * _MOST_CONTRAST >= peak).any()

    (rows, columns), found = tile.results(x, nl.as_int(0)).sizes, nl.Var(nl.Bool("false"))
    top, left = ((taps.size - 1 - taps.step) // 2 for taps in tile.tiling.parts.taps)
    for i in nl.loop(0, rows, 2):
        for j in nl.loop(0, columns, 2):
            # Four windows share this pixel, which nearly always settles them.
            last = tile.window(x, i + 1, j + 1)
            corner = last.corner[0] + top * last.steps[0], last.corner[1] + left * last.steps[1]
            with nl.when(is_faint(last._replace(corner=corner, sizes=(1, 1)))):
                for row in nl.loop(i, nl.minimum(i + 2, rows)):
                    for column in nl.loop(j, nl.minimum(j + 2, columns)):
                        found.value |= is_faint(tile.window(x, row, column))
    return found.value


class Contrast:
    """For the filter's gradient, which sums over all tiles: their rounding beside their terms."""

    def __init__(self) -> None:
        self.rounding, self.terms = nl.Var(0.0), nl.Var(0.0)

    def add(self, inputs: Patch, cotangents: Patch) -> None:
        (x_mean, x_least), (y_mean, y_least) = _energies(inputs, 6), _energies(cotangents, 4)
        self.rounding.value += x_mean * y_mean
        self.terms.value += x_least * y_least

    def store(self, y: nl.Pointer) -> None:
        y.store_first(0, self.rounding.value)
        y.store_first(1, self.terms.value)

    @staticmethod
    def is_low(stored: Array) -> Array:
        """From `[tasks, 2]`. It is not for an infinity or a NaN."""
        rounding, terms = stored.sum(0)
        is_in_range = (terms > _SMALLEST_ENERGY) & (rounding < math.inf)
        return is_in_range & (rounding <= _MOST_CONTRAST**2 * terms)


def _energies(patch: Patch, size: int) -> tuple[nl.Vector, nl.Vector]:
    """Of a pixel's sum of squares: the mean, with the padding, and the least."""
    total, least = nl.Var(0.0), nl.Var(math.inf)
    for pixel in patch.pixels():
        squares = nl.Var(0.0)
        for c, count in nl.vectors(patch.shape[2]):
            value = pixel.load(c, count)
            squares.value = nl.fma(value, value, squares.value)
        own = squares.value.sum()
        total.value += own
        least.value = nl.select(own < least.value, own, least.value)
    return total.value * size**-2, nl.select(least.value.is_finite(), least.value, 0.0)
