"""Blocks: some rows of a vector of channels, in scratch. Kernels on them serve both layouts."""

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.lines import Lines, Places, from_lines, to_lines

BLOCK_FLOATS = 2**14
"""What the blocks of one step should take together."""
_PER_TURN = 4


class Image(NamedTuple, Generic[nl.N]):
    """Channel `g * members + m` is in lane `g` of plane `m`. With several members it is NCHW."""

    height: nl.N
    width: nl.N
    groups: nl.N
    members: nl.N
    is_planar: nl.N


class Block(NamedTuple, Generic[nl.N]):
    """`[members, rows, length, lanes]`, with each row of the image from `left` on."""

    rows: nl.N
    length: nl.N
    left: nl.N

    @property
    def plane(self) -> nl.N:
        return self.rows * self.length * nl.width()


def band_height(rows: int, floats_per_row: int, overlap: int = 0) -> int:
    """Even bands that stay in the cache, unless they would mostly be rows that others load too."""
    most = max(BLOCK_FLOATS // floats_per_row, 4 * overlap, 1)
    return nl.ceil_div(rows, nl.ceil_div(rows, most))


def each_block(
    start: nl.Int, stop: nl.Int, bands: nl.Int, vectors: tuple[nl.IntLike, nl.IntLike]
) -> Iterator[tuple[nl.Int, nl.Int, nl.Int]]:
    """The image, band and vector of channels of each block, for a range of all the bands."""
    for number in nl.loop(start, stop):
        for vector in nl.loop(*vectors):
            yield number // bands, number % bands, vector


@nl.routine
def move_block(
    array: nl.Pointer,
    image: Image[nl.Int],
    scratch: nl.Pointer,
    block: Block[nl.Int],
    place: tuple[nl.Int, nl.Int, nl.Int],
    *,
    loads: bool,
) -> None:
    """Copies the block at an image, a top row and a vector of channels. Rows outside load as 0."""
    (height, across, groups, members, is_planar), (number, top, vector) = image, place
    first = nl.clamp(-top, 0, block.rows)
    stop, line = nl.clamp(height - top, first, block.rows), block.length * nl.width()
    group, lanes = nl.vector_start(vector * nl.width(), groups), nl.minimum(groups, nl.width())
    array += number * height * across * groups * members
    for member in nl.loop(members):
        plane = scratch + member * block.plane
        if loads:
            nl.fill(plane, first * line)
            nl.fill(plane + stop * line, (block.rows - stop) * line)
        inside = plane + (first * line + block.left * nl.width())
        for has_planes in nl.branch(is_planar > 0):
            if has_planes:
                start = array + ((group * members + member) * height + top + first) * across
                lines = Lines(start, members * height * across, lanes, (stop - first) * across)
                (from_lines if loads else to_lines)(lines, Places(inside, across, nl.width(), line))
            else:
                start = array + ((top + first) * across * groups + group)
                _move_pixels(start, groups, inside, line, (stop - first, across), loads)


def prefetcher(
    array: nl.Pointer, image: Image[nl.Int], place: tuple[nl.Int, nl.Int, nl.Int], rows: nl.Int
) -> Callable[[nl.Int], None]:
    """Asks for a few vectors of a block at each turn, so that they come during other work."""
    (height, across, groups, _, is_planar), (number, top, vector) = image, place
    channel = nl.select(is_planar > 0, height * across, 1)
    pixel = nl.select(is_planar > 0, 1, groups)
    array += (
        number * height * across * groups + top * across * pixel + vector * nl.width() * channel
    )

    def prefetch(turn: nl.Int) -> None:
        first, step = nl.minimum(turn * _PER_TURN, rows * across), channel * pixel
        lane = first % nl.width()
        for i in range(_PER_TURN):
            array.prefetch((first - lane) * pixel + (lane + i) * step)

    return prefetch


def _move_pixels(
    x: nl.Pointer,
    channels: nl.Int,
    block: nl.Pointer,
    line: nl.Int,
    shape: tuple[nl.Int, nl.Int],
    loads: bool,
) -> None:
    for is_masked in nl.branch(channels < nl.width()):
        count = channels if is_masked else None
        for i in nl.loop(shape[0]):
            for j in nl.loop(shape[1]):
                pixel, own = x + (i * shape[1] + j) * channels, block + (i * line + j * nl.width())
                if loads:
                    pixel.prefetch(2 * nl.CACHE_LINE)  # for a later vector of channels
                    own[0] = pixel.load(0, count)
                else:
                    pixel.store(0, own[0], count)
