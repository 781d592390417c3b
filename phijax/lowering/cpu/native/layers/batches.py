"""Products of two activations, with a batch of both."""

import math
from collections.abc import Iterator

from jax import Array, ShapeDtypeStruct

from phijax.lowering.cpu.native.language import (
    Int,
    Pointer,
    Task,
    ceil_div,
    count_tasks,
    covering_vectors,
    kernel,
    loop,
    minimum,
    round_up,
    width,
)
from phijax.lowering.cpu.native.layers.matrices import (
    BLOCK_ROWS,
    Matrix,
    Right,
    is_worth_packing,
    padded,
    panel_width,
    room_for,
)
from phijax.lowering.cpu.native.layers.strided import each_pair
from phijax.lowering.cpu.native.target import threads

_PACKED_FLOATS = 2**16  # what stays in the cache while the rows pass


def row_parts(units: int, rows: int) -> int:
    """Each part packs the same operand anew, so rows are split only to keep all threads busy."""
    if units % threads() == 0 or units > 6 * threads():
        return 1
    return max(min(threads() // math.gcd(units, threads()), rows // 24), 1)


def row_blocks(rows: Int, part: Int, parts: Int) -> Iterator[tuple[Int, Int]]:
    stop = (part + 1) * rows // parts
    for first in loop(part * rows // parts, stop, BLOCK_ROWS):
        yield first, minimum(stop - first, BLOCK_ROWS)


@kernel
def _batched_matmul(
    task: Task,
    x: Pointer,
    w: Pointer,
    y: Pointer,
    *,
    shape: tuple[Int, Int, Int, Int],
    block: Int,
    parts: Int,
    transposed: bool,
    packs: bool,
) -> None:
    """A task packs a `block` of columns at a time."""
    (batch, height, depth, size), sums = shape, task.scratch
    blocks = ceil_div(size, block)
    for _, unit, part in each_pair(*task.share(batch * blocks * parts), parts):
        example, column = unit // blocks, unit % blocks * block
        columns = minimum(size - column, block)
        start = w + (example * depth * size + (column * depth if transposed else column))
        matrix = Matrix(start, depth if transposed else size, depth, columns)
        right = Right(matrix, sums + BLOCK_ROWS * block, transposed=transposed, packs=packs)
        for row, rows in row_blocks(height, part, parts):
            first = example * height + row
            right.multiply(x + first * depth, depth, rows, sums)
            for line in loop(rows):
                for i, count in covering_vectors(columns):
                    y.store(
                        (first + line) * size + column + i, sums[line * padded(columns) + i], count
                    )


def multiply_batches(result: ShapeDtypeStruct, x: Array, y: Array, transposed: bool) -> Array:
    """If `y` is a matrix, all of `x` is its rows."""
    batch, depth, size = math.prod(y.shape[:-2]), x.shape[-1], result.shape[-1]
    height = x.size // (batch * depth)
    blocks = ceil_div(size, max(_PACKED_FLOATS // depth, 4 * panel_width()))
    if batch < threads() and (blocks > 1 or height < size):
        blocks = round_up(blocks, threads())
    block = padded(ceil_div(size, blocks))
    units = batch * ceil_div(size, block)
    parts = row_parts(units, height)
    out: Array = _batched_matmul(
        x,
        y,
        out=result,
        tasks=count_tasks(units * parts, batch * (height + 8) * depth * size / (2 * width())),
        scratch=BLOCK_ROWS * block + room_for(depth, block),
        shape=(batch, height, depth, size),
        block=block,
        parts=parts,
        transposed=transposed,
        packs=is_worth_packing(height, size % block or block),
    )
    return out
