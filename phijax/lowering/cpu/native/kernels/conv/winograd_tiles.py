"""How a convolution of any size, stride and dilation is cut into Winograd's 3 x 3 ones.

A filter is a sum of *parts* of three taps along each axis, filled up with zeros, and a *tile* has
four results. Both take every nth, so that a part's taps and a tile's results are equally far apart
in the input. A part with fewer taps is zero at some of the six points, and those products
are left out.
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
Place = tuple[nl.Int, nl.Int]


def _cover(size: int, step: int, length: int) -> Cover[int]:
    whole, rest = divmod(size, length * step)
    return Cover(size, step, whole * step + min(rest, step))


class Points(NamedTuple, Generic[nl.N]):
    """Along one axis, how many parts are not zero at each point. They are always the first ones.

    A part of two taps is zero at infinity. A lone tap is put in the middle, which is zero at 0 too.
    """

    at_zero: nl.N
    between: nl.N
    at_infinity: nl.N

    @property
    def total(self) -> nl.N:
        return self.at_zero + 4 * self.between + self.at_infinity

    def at(self, point: nl.IntLike) -> nl.Int:  # type: ignore[misc]  # as for `Axis.reach`
        later = nl.select(nl.as_int(point) < 5, self.between, self.at_infinity)
        return nl.select(nl.as_int(point) > 0, later, self.at_zero)

    def before(self, point: nl.IntLike) -> nl.Int:  # type: ignore[misc]
        return nl.select(nl.as_int(point) > 0, self.at_zero + (point - 1) * self.between, 0)


class Parts(NamedTuple, Generic[nl.N]):
    """A filter's parts. At each of the 36 points, those that are not zero make one matrix."""

    taps: Grid[nl.N]
    down: Points[nl.N]
    across: Points[nl.N]

    @property
    def products(self) -> nl.N:
        """For a tile and a pair of channels."""
        return self.down.total * self.across.total


def parts_of(kernel: Shape, strides: Shape, dilations: Shape) -> Parts[int]:
    steps = [s // math.gcd(s, d) for s, d in zip(strides, dilations, strict=True)]
    down, across = (_cover(size, step, 3) for size, step in zip(kernel, steps, strict=True))
    return Parts((down, across), _points(down), _points(across))


def _points(taps: Cover[int]) -> Points[int]:
    whole, rest = divmod(taps.size, 3 * taps.step)
    two, three = (whole * taps.step + min(max(rest - n * taps.step, 0), taps.step) for n in (1, 2))
    return Points(two, taps.groups, three)


def each_part(parts: Parts[nl.Int]) -> Iterator[tuple[Place, Place]]:
    """Its row and column among the parts, and where it starts in the filter."""

    def first_tap(number: nl.Int, taps: Cover[nl.Int], points: Points[nl.Int]) -> nl.Int:
        return _first(taps, number, 3) - nl.select(number < points.at_zero, 0, taps.step)

    for row in nl.loop(parts.down.between):
        top = first_tap(row, parts.taps[0], parts.down)
        for column in nl.loop(parts.across.between):
            yield (row, column), (top, first_tap(column, parts.taps[1], parts.across))


def count_of(grid: Grid[nl.N]) -> nl.N:
    return grid[0].groups * grid[1].groups


def _first(cover: Cover[nl.Int], group: nl.Int, length: int) -> nl.Int:
    return group % cover.step + group // cover.step * (length * cover.step)


class Tiling(NamedTuple, Generic[nl.N]):
    window: Window[nl.N]
    tiles: Grid[nl.N]
    parts: Parts[nl.N]


def tiling_of(window: Window[int]) -> Tiling[int]:
    axes = window.rows, window.columns
    down, across = (_cover(a.out, a.dilation // math.gcd(a.stride, a.dilation), 4) for a in axes)
    attributes = zip(*((a.kernel, a.stride, a.dilation) for a in axes), strict=True)
    return Tiling(window, (down, across), parts_of(*attributes))


class Patch(NamedTuple):
    """Evenly spaced pixels of an image with channels last. They may reach into the padding."""

    image: nl.Pointer
    shape: tuple[nl.Int, nl.Int, nl.Int]
    corner: Place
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
        (down, across), row = tiling.tiles, number // tiling.tiles[1].groups
        top, left = _first(down, row % down.groups, 4), _first(across, number % across.groups, 4)
        return cls(tiling, row // down.groups, top, left)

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
