"""Products whose right operand arrives unpacked, as parts of kernels, on the shared microkernel.

A task packs that operand into its scratch, unless there are too few rows to pay for that.
Results go to scratch too, in rows that are padded to whole panels.
"""

from typing import NamedTuple

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.gemm.epilogue import IDENTITY
from phijax.lowering.cpu.native.kernels.gemm.microkernel import (
    Output,
    Rows,
    Tile,
    multiply,
    partial_size,
)
from phijax.lowering.cpu.native.kernels.gemm.narrow import per_word
from phijax.lowering.cpu.native.kernels.gemm.panels import Columns, Panels

BLOCK_ROWS = 48
"""The most rows that a product may have."""
_LINES_AT_ONCE = 4  # of a transposed matrix, each with a sum for each row
_MIXED_LINES = 16  # that are summed in registers
AHEAD = 3072
"""The words of a matrix that are fetched before their turn, when it is read only once."""


def panel_width() -> int:
    """One width for all sizes, so that no new shape needs new code."""
    return nl.width() * nl.current_target().registers // 8


def padded(size: nl.N) -> nl.N:
    return nl.round_up(size, panel_width())


def is_worth_packing(rows: int, *sizes: int) -> bool:
    return rows > 2 or min(sizes) < nl.width()


class Matrix(NamedTuple):
    """`[depth, size]` in lines that are `stride` apart, or its transpose."""

    start: nl.Pointer
    stride: nl.IntLike
    depth: nl.Int
    size: nl.Int


def room_for(depth: nl.N, size: nl.N) -> nl.N:
    """The floats of scratch that a `Right` needs."""
    return (depth + nl.width()) * padded(size) + partial_size(BLOCK_ROWS)


class Right:
    """A right operand that is ready for any number of products."""

    def __init__(
        self, matrix: Matrix, scratch: nl.Pointer, *, transposed: bool, packs: bool
    ) -> None:
        self._matrix, self._transposed, self._packs = matrix, transposed, packs
        self._partial, self._panels = scratch, scratch + partial_size(BLOCK_ROWS)
        if packs:
            (pack_transposed if transposed else pack)(matrix, self._panels)

    def multiply(
        self, left: nl.Pointer, stride: nl.IntLike, rows: nl.IntLike, y: nl.Pointer
    ) -> None:
        """The rows of `y` are `padded(size)` apart. Their padding gets anything."""
        matrix = self._matrix
        if self._packs:
            operand = Rows(left, stride, matrix.depth)
            _multiply_packed(operand, rows, self._panels, padded(matrix.size), y, self._partial)
            return
        product = dot_lines if self._transposed else mix_lines
        product(left, stride, nl.as_int(rows), matrix, y, padded(matrix.size), height=1)


@nl.routine
def _multiply_packed(
    left: Rows,
    rows: nl.IntLike,
    panels: nl.Pointer,
    size: nl.Int,
    y: nl.Pointer,
    partial: nl.Pointer,
) -> None:
    count, kind = size // panel_width(), Panels(panel_width() // nl.width(), False, False)
    output, columns = Output(y, size, size, IDENTITY), Columns(size, count, count)
    multiply(left, rows, panels, output, columns, kind, (0, count), partial)


@nl.routine
def pack(matrix: Matrix, panels: nl.Pointer) -> None:
    x, stride, depth, size = matrix
    step = panel_width()
    for column in nl.loop(0, size, step):
        for is_whole in nl.branch(column + step <= size):
            for k in nl.loop(depth):
                for j in range(0, step, nl.width()):
                    value = x.load(k * stride + column + j, None if is_whole else size - column - j)
                    panels[column * depth + k * step + j] = value


def _lines(matrix: Matrix, first: nl.Int, count: int) -> list[nl.Pointer]:
    """The last line stands in for those past the end."""
    numbers = [nl.minimum(first + i, matrix.size - 1) for i in range(count)]
    return [matrix.start + number * matrix.stride for number in numbers]


@nl.routine
def pack_transposed(matrix: Matrix, panels: nl.Pointer) -> None:
    """What it writes past the end of a panel, the next one overwrites."""
    step = panel_width()
    for column in nl.loop(0, padded(matrix.size), nl.width()):
        lines, within = _lines(matrix, column, nl.width()), column % step
        target = panels + ((column - within) * matrix.depth + within)
        for k, count in nl.vectors(matrix.depth):
            for i, vector in enumerate(nl.transpose([line.load(k, count) for line in lines])):
                target[(k + i) * step] = vector


def even_height(rows: int, most: int = 4) -> int:
    """How many of a few rows share each load of a matrix."""
    return nl.ceil_div(rows, nl.ceil_div(rows, most))


def add_neighbours(a: nl.Vector, b: nl.Vector) -> nl.Vector:
    """The sums of each two lanes of `a`, and then of `b`."""
    even, odd = (nl.shuffle(a, b, range(i, 2 * nl.width(), 2)) for i in (0, 1))
    return even + odd


@nl.routine
def dot_lines(
    x: nl.Pointer,
    x_stride: nl.IntLike,
    rows: nl.Int,
    matrix: Matrix,
    y: nl.Pointer,
    y_stride: nl.IntLike,
    *,
    height: int,
) -> None:
    """At least `height` rows times a transposed matrix. It writes whole vectors."""
    at_once = _LINES_AT_ONCE if 1 < height <= nl.current_target().registers // 8 else 2

    def sums(left: list[nl.Pointer], first: nl.Int, count: int) -> list[nl.Vector]:
        """For each row, a vector in which each of `count` lines has an equal share of the lanes."""
        if count > at_once:
            halves = (sums(left, first + i, count // 2) for i in (0, count // 2))
            return [*map(add_neighbours, *halves)]
        lines, tile = _lines(matrix, first, count), Tile(height, count)
        ahead = matrix.start + (first * matrix.stride + AHEAD * per_word(matrix.start))
        for k, lanes in nl.vectors(matrix.depth):
            ahead.prefetch(k * count, count * nl.width())
            right = [line.load(k, lanes) for line in lines]
            for row, totals in zip(left, tile.sums, strict=True):
                own = row.load(k, lanes)
                for total, vector in zip(totals, right, strict=True):
                    total.value = nl.fma(own, vector, total.value)
        return [nl.add_pairwise([x.value for x in totals], add_neighbours) for totals in tile.sums]

    for column in nl.loop(0, matrix.size, nl.width()):
        for row in nl.overlapping(rows, height):
            left = [x + (row + i) * x_stride for i in range(height)]
            for i, total in enumerate(sums(left, column, nl.width())):
                y[(row + i) * y_stride + column] = total


@nl.routine
def mix_lines(
    x: nl.Pointer,
    x_stride: nl.IntLike,
    rows: nl.Int,
    matrix: Matrix,
    y: nl.Pointer,
    y_stride: nl.IntLike,
    *,
    height: int,
) -> None:
    """At least `height` rows times a matrix. It writes whole panels."""
    step, starts = panel_width(), range(0, panel_width(), nl.width())
    ahead = nl.maximum(_MIXED_LINES * matrix.stride, AHEAD * per_word(matrix.start))
    for row in nl.loop(rows):
        nl.fill(y + row * y_stride, padded(matrix.size))
    for first in nl.loop(0, matrix.depth, _MIXED_LINES):
        for column in nl.loop(0, matrix.size, step):
            for place in nl.loop(0, rows, height):
                row, tile = nl.minimum(place, rows - height), Tile(height, len(starts))
                left, rest = [x + (row + i) * x_stride for i in range(height)], matrix.size - column
                for is_whole in nl.branch(rest >= step):
                    for k in nl.loop(first, nl.minimum(first + _MIXED_LINES, matrix.depth)):
                        line = matrix.start + (k * matrix.stride + column)
                        line.prefetch(ahead, step)
                        right = [line.load(j, None if is_whole else rest - j) for j in starts]
                        tile.add_outer_product(left, k, right)
                for i, totals in enumerate(tile.sums):
                    with nl.when(row + i >= place):  # The last rows overlap those before.
                        for j, total in zip(starts, totals, strict=True):
                            y[(row + i) * y_stride + column + j] += total.value
