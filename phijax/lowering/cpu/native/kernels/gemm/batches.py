"""Products of two activations, with a batch of both."""

import math
from collections.abc import Iterator

from jax import ShapeDtypeStruct

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.gemm.matrices import (
    BLOCK_ROWS,
    Matrix,
    Right,
    is_worth_packing,
    padded,
    panel_width,
    room_for,
)

_PACKED_FLOATS = 2**16  # what stays in the cache while the rows pass


def row_parts(units: int, rows: int) -> int:
    """Each part packs the same operand anew, so rows are split only to keep all threads busy."""
    if units % nl.threads() == 0 or units > 6 * nl.threads():
        return 1
    return max(min(nl.threads() // math.gcd(units, nl.threads()), rows // 24), 1)


def row_blocks(
    rows: nl.Int, part: nl.IntLike = 0, parts: nl.IntLike = 1
) -> Iterator[tuple[nl.Int, nl.Int]]:
    stop = (part + 1) * rows // parts
    for first in nl.loop(part * rows // parts, stop, BLOCK_ROWS):
        yield first, nl.minimum(stop - first, BLOCK_ROWS)


def multiply_rows(
    x: nl.Pointer,
    x_stride: nl.Int,
    blocks: Iterator[tuple[nl.Int, nl.Int]],
    right: Right,
    y: nl.Pointer,
    y_stride: nl.Int,
    columns: nl.Int,
    sums: nl.Pointer,
) -> None:
    """These `blocks` of the rows of `y`, each by way of `sums`."""
    for first, rows in blocks:
        right.multiply(x + first * x_stride, x_stride, rows, sums)
        for line in nl.loop(rows):
            for i, count in nl.covering_vectors(columns):
                y.store((first + line) * y_stride + i, sums[line * padded(columns) + i], count)


@nl.kernel
def _batched_matmul(
    task: nl.Task,
    x: nl.Pointer,
    w: nl.Pointer,
    y: nl.Pointer,
    *,
    shape: tuple[nl.Int, nl.Int, nl.Int, nl.Int],
    block: nl.Int,
    parts: nl.Int,
    transposed: bool,
    packs: bool,
) -> None:
    """A task packs a `block` of columns at a time."""
    (batch, height, depth, size), sums = shape, task.scratch
    blocks = nl.ceil_div(size, block)
    for _, unit, part in nl.each_pair(*task.share(batch * blocks * parts), parts):
        example, column = unit // blocks, unit % blocks * block
        columns = nl.minimum(size - column, block)
        start = w + (example * depth * size + (column * depth if transposed else column))
        matrix = Matrix(start, depth if transposed else size, depth, columns)
        right = Right(matrix, sums + BLOCK_ROWS * block, transposed=transposed, packs=packs)
        left, out = x + example * height * depth, y + (example * height * size + column)
        multiply_rows(left, depth, row_blocks(height, part, parts), right, out, size, columns, sums)


def block_width(batch: int, height: int, depth: int, size: int) -> int:
    """How many columns are packed at a time."""
    blocks = nl.ceil_div(size, max(_PACKED_FLOATS // depth, 4 * panel_width()))
    if batch < nl.threads() and (blocks > 1 or height < size):
        blocks = nl.round_up(blocks, nl.threads())
    return padded(nl.ceil_div(size, blocks))


def multiply_batches(
    result: ShapeDtypeStruct, x: nl.Tensor, y: nl.Tensor, transposed: bool
) -> nl.Tensor:
    """If `y` is a matrix, all of `x` is its rows."""
    batch, depth, size = math.prod(y.shape[:-2]), x.shape[-1], result.shape[-1]
    height = x.size // (batch * depth)
    block = block_width(batch, height, depth, size)
    units = batch * nl.ceil_div(size, block)
    parts = row_parts(units, height)
    return _batched_matmul(
        x,
        y,
        out=result,
        tasks=nl.count_tasks(units * parts, batch * (height + 8) * depth * size / (2 * nl.width())),
        scratch=BLOCK_ROWS * block + room_for(depth, block),
        shape=(batch, height, depth, size),
        block=block,
        parts=parts,
        transposed=transposed,
        packs=is_worth_packing(height, size % block or block),
    )
