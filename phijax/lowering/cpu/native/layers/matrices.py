"""Products whose right operand arrives unpacked, as parts of kernels, on the shared microkernel.

A task packs that operand into its scratch, unless there are too few rows to pay for that.
Results go to scratch too, in rows that are padded to whole panels.
"""

from typing import NamedTuple, TypeVar

from phijax.lowering.cpu.native.language import (
    Int,
    IntLike,
    Pointer,
    Var,
    branch,
    fma,
    loop,
    minimum,
    round_up,
    routine,
    transpose,
    vectors,
    width,
)
from phijax.lowering.cpu.native.layers.rows import add_pairwise
from phijax.lowering.cpu.native.products.epilogue import IDENTITY
from phijax.lowering.cpu.native.products.microkernel import (
    Output,
    Rows,
    Tile,
    multiply,
    partial_size,
)
from phijax.lowering.cpu.native.products.panels import Columns, Panels
from phijax.lowering.cpu.native.target import current_target

N = TypeVar("N", int, Int)

BLOCK_ROWS = 48
"""The most rows that a product may have."""
_UNPACKED_VECTORS = 4


def panel_width() -> int:
    """One width for all sizes, so that no new shape needs new code."""
    return width() * current_target().registers // 8


def padded(size: N) -> N:
    return round_up(size, panel_width())


def is_worth_packing(rows: int, *sizes: int) -> bool:
    return rows > 2 or min(sizes) < width()


class Matrix(NamedTuple):
    """`[depth, size]` in lines that are `stride` apart, or its transpose."""

    start: Pointer
    stride: IntLike
    depth: Int
    size: Int


def room_for(depth: N, size: N) -> N:
    """The floats of scratch that a `Right` needs."""
    return (depth + width()) * padded(size) + partial_size(BLOCK_ROWS)


class Right:
    """A right operand that is ready for any number of products."""

    def __init__(self, matrix: Matrix, scratch: Pointer, *, transposed: bool, packs: bool) -> None:
        self._matrix, self._transposed, self._packs = matrix, transposed, packs
        self._partial, self._panels = scratch, scratch + partial_size(BLOCK_ROWS)
        if packs:
            (pack_transposed if transposed else pack)(matrix, self._panels)

    def multiply(self, left: Pointer, stride: IntLike, rows: IntLike, y: Pointer) -> None:
        """The rows of `y` are `padded(size)` apart. Their padding gets anything."""
        matrix = self._matrix
        if self._packs:
            operand = Rows(left, stride, matrix.depth)
            _multiply_packed(operand, rows, self._panels, padded(matrix.size), y, self._partial)
            return
        for row in loop(rows):
            product = dot_lines if self._transposed else mix_lines
            product(left + row * stride, matrix, y + row * padded(matrix.size))


@routine
def _multiply_packed(
    left: Rows, rows: IntLike, panels: Pointer, size: Int, y: Pointer, partial: Pointer
) -> None:
    count, kind = size // panel_width(), Panels(panel_width() // width(), False, False)
    output, columns = Output(y, size, size, IDENTITY), Columns(size, count, count)
    multiply(left, rows, panels, output, columns, kind, (0, count), partial)


@routine
def pack(matrix: Matrix, panels: Pointer) -> None:
    x, stride, depth, size = matrix
    step = panel_width()
    for column in loop(0, size, step):
        for is_whole in branch(column + step <= size):
            for k in loop(depth):
                for j in range(0, step, width()):
                    value = x.load(k * stride + column + j, None if is_whole else size - column - j)
                    panels[column * depth + k * step + j] = value


def _lines(matrix: Matrix, first: Int) -> list[Pointer]:
    """A line for each lane. The last stands in for those past the end."""
    numbers = [minimum(first + i, matrix.size - 1) for i in range(width())]
    return [matrix.start + number * matrix.stride for number in numbers]


@routine
def pack_transposed(matrix: Matrix, panels: Pointer) -> None:
    """What it writes past the end of a panel, the next one overwrites."""
    step = panel_width()
    for column in loop(0, padded(matrix.size), width()):
        lines, within = _lines(matrix, column), column % step
        target = panels + ((column - within) * matrix.depth + within)
        for k, count in vectors(matrix.depth):
            for i, vector in enumerate(transpose([line.load(k, count) for line in lines])):
                target[(k + i) * step] = vector


@routine
def dot_lines(x: Pointer, matrix: Matrix, y: Pointer) -> None:
    for column in loop(0, matrix.size, width()):
        lines, totals = _lines(matrix, column), [Var(0.0) for _ in range(width())]
        for k, count in vectors(matrix.depth):
            left = x.load(k, count)
            for line, total in zip(lines, totals, strict=True):
                total.value = fma(left, line.load(k, count), total.value)
        y[column] = add_pairwise(transpose([total.value for total in totals]))


@routine
def mix_lines(x: Pointer, matrix: Matrix, y: Pointer) -> None:
    last = matrix.size - width()
    for column in loop(0, matrix.size, _UNPACKED_VECTORS * width()):
        offsets = [minimum(column + j * width(), last) for j in range(_UNPACKED_VECTORS)]
        tile = Tile(1, _UNPACKED_VECTORS)
        for k in loop(matrix.depth):
            line = matrix.start + k * matrix.stride
            tile.add_outer_product([x], k, [line[offset] for offset in offsets])
        for offset, total in zip(offsets, tile.sums[0], strict=True):
            y[offset] = total.value
