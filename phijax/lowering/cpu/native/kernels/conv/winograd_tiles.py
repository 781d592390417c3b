"""How a convolution of any size, stride and dilation is cut into Winograd's 3 x 3 ones.

A filter is a sum of *parts* of three taps along each axis, filled up with zeros, and a *tile* has
four results. Both take every nth, so that a part's taps and a tile's results are equally far apart
in the input.
"""

import math
from collections.abc import Iterator
from typing import Generic, NamedTuple

from phijax.core.shapes import Shape
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv.window import Window


class Cover(NamedTuple, Generic[nl.N]):
    """So many `groups` cover `size` places. A group's places are `step` apart."""

    size: nl.N
    step: nl.N
    groups: nl.N


Grid = tuple[Cover[nl.N], Cover[nl.N]]
"""Down and across."""


def _cover(size: int, step: int, length: int) -> Cover[int]:
    whole, rest = divmod(size, length * step)
    return Cover(size, step, whole * step + min(rest, step))


def parts_of(kernel: Shape, strides: Shape, dilations: Shape) -> Grid[int]:
    rows = zip(kernel, strides, dilations, strict=True)
    down, across = (_cover(size, s // math.gcd(s, d), 3) for size, s, d in rows)
    return down, across


def count_of(grid: Grid[nl.N]) -> nl.N:
    return grid[0].groups * grid[1].groups


def first_place(grid: Grid[nl.Int], number: nl.Int, length: int) -> tuple[nl.Int, nl.Int]:
    """The row and column at which a group of `length` x `length` starts."""
    numbers = number // grid[1].groups, number % grid[1].groups
    row, column = (
        n % own.step + n // own.step * (length * own.step)
        for n, own in zip(numbers, grid, strict=True)
    )
    return row, column


class Tiling(NamedTuple, Generic[nl.N]):
    window: Window[nl.N]
    tiles: Grid[nl.N]
    parts: Grid[nl.N]


def tiling_of(window: Window[int]) -> Tiling[int]:
    axes = window.rows, window.columns
    down, across = (_cover(a.out, a.dilation // math.gcd(a.stride, a.dilation), 4) for a in axes)
    attributes = zip(*((a.kernel, a.stride, a.dilation) for a in axes), strict=True)
    return Tiling(window, (down, across), parts_of(*attributes))


class Patch(NamedTuple):
    """Evenly spaced pixels of an image with channels last. They may reach into the padding."""

    image: nl.Pointer
    shape: tuple[nl.Int, nl.Int, nl.Int]
    corner: tuple[nl.Int, nl.Int]
    steps: tuple[nl.IntLike, nl.IntLike]
    sizes: tuple[nl.IntLike, nl.IntLike]

    def pixel(self, i: nl.IntLike, j: nl.IntLike) -> tuple[nl.Pointer, nl.Bool]:
        """Its place, and whether it is within the image."""
        (rows, columns, channels), (top, left) = self.shape, self.corner
        row, column = top + i * self.steps[0], left + j * self.steps[1]
        is_inside = row.is_index_of(rows) & column.is_index_of(columns)
        return self.image + (row * columns + column) * channels, is_inside

    def pixels(self) -> Iterator[nl.Pointer]:
        for i in nl.loop(self.sizes[0]):
            for j in nl.loop(self.sizes[1]):
                place, is_inside = self.pixel(i, j)
                with nl.when(is_inside):
                    yield place


class TileOfImage(NamedTuple):
    tiling: Tiling[nl.Int]
    image: nl.Int
    top: nl.Int
    left: nl.Int
    """Those of its first result."""

    @classmethod
    def numbered(cls, tiling: Tiling[nl.Int], number: nl.Int) -> "TileOfImage":
        each = count_of(tiling.tiles)
        return cls(tiling, number // each, *first_place(tiling.tiles, number % each, 4))

    def results(self, y: nl.Pointer, channels: nl.Int) -> Patch:
        """Without those that lie beyond the image."""
        down, across = self.tiling.tiles
        rows, columns = (
            nl.minimum(nl.ceil_div(own.size - first, own.step), 4)
            for own, first in ((down, self.top), (across, self.left))
        )
        start, shape = y + self.image * down.size * across.size * channels, (down.size, across.size)
        steps = down.step, across.step
        return Patch(start, (*shape, channels), (self.top, self.left), steps, (rows, columns))

    def inputs(self, x: nl.Pointer, tap: tuple[nl.IntLike, nl.IntLike]) -> Patch:
        """What the part reads that starts at that tap. The first 4 x 4 are what that tap reads."""
        (rows, across, channels), tiles, _ = self.tiling
        start = x + self.image * rows.size * across.size * channels
        top = self.top * rows.stride + tap[0] * rows.dilation - rows.before
        left = self.left * across.stride + tap[1] * across.dilation - across.before
        steps = tiles[0].step * rows.stride, tiles[1].step * across.stride
        return Patch(start, (rows.size, across.size, channels), (top, left), steps, (6, 6))

    def window(self, x: nl.Pointer, i: nl.Int, j: nl.Int) -> Patch:
        """What one of its results reads."""
        (rows, across, _), first = self.tiling.window, self.inputs(x, (0, 0))
        return first._replace(
            corner=(first.corner[0] + i * first.steps[0], first.corner[1] + j * first.steps[1]),
            steps=(rows.dilation, across.dilation),
            sizes=(rows.kernel, across.kernel),
        )
