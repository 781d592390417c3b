"""Attention, a block of queries at a time, and other products of two activations."""

import math
from collections.abc import Iterator

from jax import Array, ShapeDtypeStruct

from phijax.core.variants.registry import require, variant
from phijax.kernels.fused_layers import fused_attention, fused_batched_matmul
from phijax.lowering.cpu.native.language import (
    Buffer,
    Int,
    Pointer,
    Task,
    Vector,
    branch,
    ceil_div,
    count_tasks,
    covering_vectors,
    kernel,
    local,
    loop,
    minimum,
    round_up,
    vectors,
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
from phijax.lowering.cpu.native.layers.norms import exponentiate_row
from phijax.lowering.cpu.native.layers.strided import each_pair, require_float32, strides_of
from phijax.lowering.cpu.native.target import threads

_PACKED_FLOATS = 2**16  # what stays in the cache while the rows pass


def _row_parts(units: int, rows: int) -> int:
    """Each part packs the same operand anew, so rows are split only to keep all threads busy."""
    if units % threads() == 0 or units > 6 * threads():
        return 1
    return max(min(threads() // math.gcd(units, threads()), rows // 24), 1)


@kernel
def _attention(
    task: Task,
    q: Buffer,
    k: Buffer,
    v: Buffer,
    mask: Pointer | None,
    y: Buffer,
    *,
    scale: Vector,
    mask_strides: tuple[Int, Int, Int, Int],
    parts: Int,
    packs: bool,
) -> None:
    (batch, queries, heads, depth), (_, keys, _, size) = q.shape, v.shape
    scores, factors = task.scratch, local(BLOCK_ROWS)
    sums = scores + BLOCK_ROWS * padded(keys)
    for_keys = sums + BLOCK_ROWS * padded(size)
    for_values = for_keys + room_for(depth, keys)
    for _, unit, part in each_pair(*task.share(batch * heads * parts), parts):
        example, head = unit // heads, unit % heads
        first_key = example * keys * heads + head
        own_keys = Matrix(k + first_key * depth, heads * depth, depth, keys)
        own_values = Matrix(v + first_key * size, heads * size, keys, size)
        by_keys = Right(own_keys, for_keys, transposed=True, packs=packs)
        by_values = Right(own_values, for_values, transposed=False, packs=packs)
        for query, rows in _row_blocks(queries, part, parts):
            first = (example * queries + query) * heads + head
            by_keys.multiply(q + first * depth, heads * depth, rows, scores)
            for row in loop(rows):
                steps = zip((example, head, query + row), mask_strides, strict=False)
                bias = None if mask is None else mask + sum(i * stride for i, stride in steps)
                _scale_row(scores + row * padded(keys), keys, scale, bias, mask_strides[3])
            for row in loop(rows):
                line = scores + row * padded(keys)
                factors.store_first(row, exponentiate_row(line, line, keys))
            by_values.multiply(scores, padded(keys), rows, sums)
            for row in loop(rows):
                for i, count in covering_vectors(size):
                    value = sums[row * padded(size) + i] * factors.broadcast(row)
                    y.store((first + row * heads) * size + i, value, count)


def _row_blocks(rows: Int, part: Int, parts: Int) -> Iterator[tuple[Int, Int]]:
    stop = (part + 1) * rows // parts
    for first in loop(part * rows // parts, stop, BLOCK_ROWS):
        yield first, minimum(stop - first, BLOCK_ROWS)


def _scale_row(x: Pointer, size: Int, scale: Vector, bias: Pointer | None, stride: Int) -> None:
    if bias is None:
        for i in loop(0, size, width()):
            x[i] *= scale
        return
    for varies in branch(stride > 0):
        for i, count in vectors(size):
            x[i] = x[i] * scale + (bias.load(i, count) if varies else bias.broadcast(0))


@variant("native", fused_attention)
def attention(
    result: ShapeDtypeStruct, q: Array, k: Array, v: Array, mask: Array | None, scale: float
) -> Array:
    require_float32(q, k, v, mask)
    (batch, queries, heads, depth), (_, keys, _, size) = q.shape, v.shape
    fits = k.shape == (batch, keys, heads, depth) and v.shape[:3] == k.shape[:3]
    require(fits, "the keys or values broadcast")
    own = (1,) * 4 if mask is None else (1,) * (4 - mask.ndim) + mask.shape
    full = (batch, heads, queries, keys)
    require(
        len(own) == 4 and all(a in (1, b) for a, b in zip(own, full, strict=True)),
        "the mask is larger",
    )
    parts = _row_parts(batch * heads, queries)
    cycles = batch * heads * (queries + 8) * keys * (depth + size + 24) / (2 * width())
    blocks = BLOCK_ROWS * (padded(keys) + padded(size))
    y: Array = _attention(
        *(q, k, v, mask),
        out=result,
        tasks=count_tasks(batch * heads * parts, cycles),
        scratch=blocks + room_for(depth, keys) + room_for(keys, size),
        scale=scale,
        mask_strides=tuple(s * (n > 1) for n, s in zip(own, strides_of(own), strict=True)),
        parts=parts,
        packs=is_worth_packing(queries, size),
    )
    return y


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
        for row, rows in _row_blocks(height, part, parts):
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
    parts = _row_parts(units, height)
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


@variant("native", fused_batched_matmul)
def batched_matmul(result: ShapeDtypeStruct, x: Array, y: Array, transpose_y: bool) -> Array:
    require_float32(x, y)
    require(x.shape[:-2] == y.shape[:-2], "the leading axes differ")
    require(x.shape[-1] == y.shape[-1 if transpose_y else -2], "the depths differ")
    return multiply_batches(result, x, y, transpose_y)
