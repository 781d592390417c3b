"""A vector of an image's channels at each pixel, for boxes that read or write all of them alike."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from phijax.core.variants import require
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.lines import Lines, Places, from_lines


def boxes_before(images: nl.Buffer, image: nl.Int) -> nl.Int:
    """How many boxes belong to earlier images. `images` has that of each box, in order."""
    return nl.bisect(images.size, lambda box: images.read(box) < image)


def count_parts(shape: tuple[int, ...]) -> int:
    return shape[0] * nl.ceil_div(shape[1], nl.width())


def scratch_for(shape: tuple[int, ...], bins: int) -> int:
    """What `each_part` takes of the scratch."""
    _, channels, rows, columns = shape
    line = nl.round_up(columns, nl.width()) * min(channels, nl.width()) + nl.width()
    require(rows * line <= max(2 * math.prod(shape), 2**19), "its scratch would outgrow the arrays")
    return rows * (line + 1) + nl.round_up(bins, nl.width()) * nl.width()


class Part(NamedTuple):
    """Up to a vector of channels of one image, and the boxes on it.

    Attributes:
        pixels: In scratch, `pitch` apart within a row, and rows `line` apart.
        bins: In scratch, a vector for each bin of a box.
        rest: The scratch that is left.
    """

    maps: nl.Buffer
    pooled: nl.Buffer
    image: nl.Int
    first: nl.Int
    channels: nl.Int
    pixels: nl.Pointer
    pitch: nl.Int
    line: nl.Int
    bins: nl.Pointer
    is_loaded: nl.Pointer
    rest: nl.Pointer

    def boxes(self, images: nl.Buffer) -> Iterator[nl.Int]:
        return nl.loop(boxes_before(images, self.image), boxes_before(images, self.image + 1))

    def load_row(self, row: nl.Int) -> None:
        """Only the rows that a box touches are loaded, and each once."""
        with nl.when(self.is_loaded.broadcast(row).equals(0.0).any()):
            self.is_loaded.store_first(row, 1.0)
            from_lines(*self.of_row(row))

    def of_row(self, row: nl.Int) -> tuple[Lines, Places]:
        """A row of the maps, and its pixels."""
        _, channels, rows, columns = self.maps.shape
        start = self.maps + ((self.image * channels + self.first) * rows + row) * columns
        pixels = Places(self.pixels + row * self.line, columns, self.pitch, 0)
        return Lines(start, rows * columns, self.channels, columns), pixels

    def of_box(self, box: nl.Int) -> tuple[Lines, Places]:
        """Likewise for the bins of a box."""
        _, channels, rows, columns = self.pooled.shape
        size = rows * columns
        start = self.pooled + (box * channels + self.first) * size
        return Lines(start, size, self.channels, size), Places(self.bins, size, nl.width(), 0)


def each_part(task: nl.Task, maps: nl.Buffer, pooled: nl.Buffer) -> Iterator[Part]:
    count, channels, rows, columns = maps.shape
    blocks, pitch = nl.ceil_div(channels, nl.width()), nl.minimum(channels, nl.width())
    line = nl.round_up(columns, nl.width()) * pitch + nl.width()
    bins = task.scratch + rows * line
    is_loaded = bins + nl.round_up(pooled.shape[2] * pooled.shape[3], nl.width()) * nl.width()
    for number in nl.loop(*task.share(count * blocks)):
        nl.fill(is_loaded, rows)
        first = number % blocks * nl.width()
        where = number // blocks, first, nl.minimum(channels - first, nl.width())
        yield Part(
            maps, pooled, *where, task.scratch, pitch, line, bins, is_loaded, is_loaded + rows
        )


def fill_spare_boxes(
    task: nl.Task, pooled: nl.Buffer, images: nl.Buffer, count: nl.Int, value: float
) -> None:
    """Those that none of `count` images has."""
    size = pooled.size // pooled.shape[0]
    with nl.when(task.number.equals(0)):
        start = boxes_before(images, count) * size
        nl.fill(pooled + start, pooled.size - start, value)
