"""Blocks: some rows of a vector of channels, in scratch. Kernels on them serve both layouts."""

from collections.abc import Iterator
from typing import Generic, NamedTuple

from phijax.lowering.cpu.native.language import (
    CACHE_LINE,
    Int,
    IntLike,
    Pointer,
    branch,
    ceil_div,
    clamp,
    loop,
    minimum,
    routine,
    width,
)
from phijax.lowering.cpu.native.ops.lines import Lines, Places, from_lines, to_lines
from phijax.lowering.cpu.native.products.direct import clear
from phijax.lowering.cpu.native.products.panels import N, vector_start

BLOCK_FLOATS = 2**14
"""What the blocks of one step should take together."""


class Image(NamedTuple, Generic[N]):
    """Channel `g * members + m` is in lane `g` of plane `m`. With several members it is NCHW."""

    height: N
    width: N
    groups: N
    members: N
    is_planar: N


class Block(NamedTuple, Generic[N]):
    """`[members, rows, length, lanes]`, with each row of the image from `left` on."""

    rows: N
    length: N
    left: N

    @property
    def plane(self) -> N:
        return self.rows * self.length * width()


def band_height(rows: int, floats_per_row: int, overlap: int = 0) -> int:
    """Even bands that stay in the cache, unless they would mostly be rows that others load too."""
    most = max(BLOCK_FLOATS // floats_per_row, 4 * overlap, 1)
    return ceil_div(rows, ceil_div(rows, most))


def each_block(
    start: Int, stop: Int, bands: Int, vectors: tuple[IntLike, IntLike]
) -> Iterator[tuple[Int, Int, Int]]:
    """The image, band and vector of channels of each block, for a range of all the bands."""
    for number in loop(start, stop):
        for vector in loop(*vectors):
            yield number // bands, number % bands, vector


@routine
def move_block(
    array: Pointer,
    image: Image[Int],
    scratch: Pointer,
    block: Block[Int],
    place: tuple[Int, Int, Int],
    *,
    loads: bool,
) -> None:
    """Copies the block at an image, a top row and a vector of channels. Rows outside load as 0."""
    (height, across, groups, members, is_planar), (number, top, vector) = image, place
    first = clamp(-top, 0, block.rows)
    stop, line = clamp(height - top, first, block.rows), block.length * width()
    group, lanes = vector_start(vector * width(), groups), minimum(groups, width())
    array += number * height * across * groups * members
    for member in loop(members):
        plane = scratch + member * block.plane
        if loads:
            clear(plane, first * line)
            clear(plane + stop * line, (block.rows - stop) * line)
        inside = plane + (first * line + block.left * width())
        for has_planes in branch(is_planar > 0):
            if has_planes:
                start = array + ((group * members + member) * height + top + first) * across
                lines = Lines(start, members * height * across, lanes, (stop - first) * across)
                (from_lines if loads else to_lines)(lines, Places(inside, across, width(), line))
            else:
                start = array + ((top + first) * across * groups + group)
                _move_pixels(start, groups, inside, line, (stop - first, across), loads)


def _move_pixels(
    x: Pointer, channels: Int, block: Pointer, line: Int, shape: tuple[Int, Int], loads: bool
) -> None:
    for is_masked in branch(channels < width()):
        count = channels if is_masked else None
        for i in loop(shape[0]):
            for j in loop(shape[1]):
                pixel, own = x + (i * shape[1] + j) * channels, block + (i * line + j * width())
                if loads:
                    pixel.prefetch(2 * CACHE_LINE)  # for a later vector of channels
                    own[0] = pixel.load(0, count)
                else:
                    pixel.store(0, own[0], count)
