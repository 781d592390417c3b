"""Products that read int8 or int4 weights as `weight_quantize` packs them.

With few rows, the time goes into fetching the weights. They are decoded in registers, and the rows
are put in the order of the weights instead. For many rows, and for the gradient, a task decodes one
block of weights at a time for the shared microkernel. Where the processor can, rows of bfloat16
are multiplied in pairs: the two halves of a word have neighbouring rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jax import ShapeDtypeStruct

from phijax.core.variants import require
from phijax.definitions.weight_only import TILE_DEPTH, Packing, packed_matmul
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.copies import widen
from phijax.lowering.cpu.native.kernels.gemm.batches import row_blocks, row_parts
from phijax.lowering.cpu.native.kernels.gemm.blocks import Left, Packed, multiply_block
from phijax.lowering.cpu.native.kernels.gemm.matrices import (
    AHEAD,
    BLOCK_ROWS,
    Matrix,
    add_neighbours,
    even_height,
    pack_transposed,
    panel_width,
)
from phijax.lowering.cpu.native.kernels.gemm.narrow import multiplies_pairs, per_word

_TILE_WORDS = 32  # of 32 bits
_HALF = TILE_DEPTH // 2  # the smallest group
_BLOCK = 768  # of the axis that is summed over, which is decoded at once


@nl.planner(packed_matmul, "floats")
def native_packed_matmul(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    packed: nl.Tensor,
    scale: nl.Tensor,
    packing: Packing,
    transposed: bool,
) -> nl.Tensor:
    require(packing.layout == "tiles", "it reads only the layout in tiles")
    depth, columns = packed.shape[1], scale.shape[-1]
    fits = packed.shape == packing.packed_shape(depth, columns)
    fits &= scale.shape == packing.scale_shape(depth, columns)
    require(fits and x.shape[-1] == (columns if transposed else depth), "the shapes differ")
    x, tiles = x.reshape(-1, x.shape[-1]), nl.ceil_div(depth, TILE_DEPTH)
    rows, scale = len(x), scale.reshape(-1, columns)
    in_pairs = multiplies_pairs(x) and depth % 2 == 0 and not transposed
    group = tiles * TILE_DEPTH if packing.group_size < 0 else packing.group_size
    out = ShapeDtypeStruct((rows, result.shape[-1]), result.dtype)
    cycles = (rows + 1) * depth * columns / nl.width() / 2
    looks_up = in_pairs and packing.bits == 4 and nl.width() >= 8
    if transposed or rows > (12 if looks_up or packing.bits == 8 else 4):
        parts = row_parts(blocks := nl.ceil_div(out.shape[1], _block_width(transposed)), rows)
        y = _multiply_blocks(
            *(x if in_pairs else widen(x), packed, scale),
            out=out,
            tasks=nl.count_tasks(blocks * parts, cycles),
            scratch=sum(_block_room()),
            group=group,
            parts=parts,
            bits=packing.bits,
            transposed=transposed,
        )
    else:
        y = _multiply_rows(
            *(x, packed, scale),
            out=out,
            tasks=nl.count_tasks(nl.ceil_div(columns, nl.width()), cycles),
            scratch=sum(_row_room(rows, tiles)),
            group_tiles=nl.ceil_div(group, TILE_DEPTH),
            has_halves=group == _HALF,
            height=even_height(rows, nl.current_target().registers // 8),
            bits=packing.bits,
            in_pairs=looks_up,
        )
    return y.reshape(result.shape)


def _row_of(word: int, field: int, bits: int) -> int:
    """The row of a tile that a field of one of a column's words holds."""
    count = 16 // bits
    return word // 4 * 8 * count + field % count * 8 + word % 4 * 2 + field // count


def _picked(sources: Sequence[nl.Vector], places: Sequence[int]) -> nl.Vector:
    """For each lane, the element at its place among all those of the sources."""
    lanes = nl.width()
    first, *others = sorted({place // lanes for place in places})
    result, order = sources[first], [place % lanes for place in places]
    for source in others or [first]:
        picks = [
            lanes + x % lanes if x // lanes == source else order[i] for i, x in enumerate(places)
        ]
        result, order = nl.shuffle(result, sources[source], picks), list(range(lanes))
    return result


def _int4_pairs(words: nl.Vector, bits: int) -> list[nl.Vector]:
    """As `nl.fields_of`, in pairs of bfloat16."""
    return [nl.look_up_pairs(words >> shift, range(-8, 8)) for shift in range(0, 16, bits)]


def _paired(fields: list[nl.Vector]) -> list[nl.Vector]:
    """Rounds the fields of the low halves and those of the high ones into pairs of bfloat16."""
    halves = [nl.convert(nl.convert(x, "bfloat16").view("uint16"), "uint32") for x in fields]
    return [halves[i] | halves[i + len(fields) // 2] << 16 for i in range(len(fields) // 2)]


def _row_room(rows: nl.N, tiles: nl.N) -> list[nl.N]:
    """For the rows in the order of the weights, and the scales of one vector of columns."""
    return [rows * tiles * TILE_DEPTH + nl.width(), (2 * tiles + 1) * nl.width()]


@nl.kernel
def _multiply_rows(
    task: nl.Task,
    x: nl.Buffer,
    packed: nl.Buffer,
    scale: nl.Buffer,
    y: nl.Buffer,
    *,
    group_tiles: nl.Int,
    has_halves: bool,
    height: int,
    bits: int,
    in_pairs: bool,
) -> None:
    """If it `has_halves`, each half of a tile has scales of its own."""
    (rows, depth), (groups, columns), count, lanes = x.shape, scale.shape, 16 // bits, nl.width()
    tiles = nl.ceil_div(depth, TILE_DEPTH)
    ordered, scales = nl.carve(task.scratch, _row_room(rows, tiles))
    source, ordered = (
        (x.view("uint32"), ordered.view("uint32")) if in_pairs else (x.widened(), ordered)
    )
    length = depth // (1 + in_pairs)
    for row in nl.loop(rows):
        _order(source + row * length, ordered + row * tiles * TILE_DEPTH, length, bits=bits)
    scales[groups * lanes] = 0.0  # for a last half that is all padding
    for block in nl.loop(*task.share(nl.ceil_div(columns, lanes))):
        first, size = block * lanes, nl.minimum(columns - block * lanes, lanes)
        for is_whole in nl.branch(size.equals(lanes)):
            for group in nl.loop(groups):
                own = scale.widened() + (group * columns + first)
                own.prefetch(2 * nl.CACHE_LINE)
                scales[group * lanes] = own.load(0, None if is_whole else size)
        for column in nl.loop(0, size, count):
            strip = packed.view("uint32") + (first + column) // count * tiles * _TILE_WORDS
            for row in nl.overlapping(rows, height):
                left = [ordered + (row + i) * tiles * TILE_DEPTH for i in range(height)]
                sums, place = _Sums(left, bits), nl.Var(column)
                for start in nl.loop(0, tiles, group_tiles):
                    factors = sums.spread(
                        [scales[place.value + i * lanes] for i in range(1 + has_halves)]
                    )
                    place.value += (1 + has_halves) * lanes
                    stop = nl.minimum(start + group_tiles, tiles)
                    for tile in [start] if has_halves else nl.loop(start, stop):
                        sums.add(tile, strip + tile * _TILE_WORDS, factors)
                for i, total in enumerate(sums.totals()):
                    at = (row + i) * columns + first + column
                    y.store(at, total, nl.minimum(size - column, count))


@nl.routine
def _order(x: nl.Pointer, y: nl.Pointer, depth: nl.Int, *, bits: int) -> None:
    """Writes `[tiles, fields, words]`: the factor for each field of each word of a column."""
    held = 2 if y.dtype == "uint32" else 1
    fields, words, size = range(32 // bits // held), range(2 * bits), TILE_DEPTH // held
    places = [_row_of(word, field, bits) // held for field in fields for word in words]
    starts = range(0, size, nl.width())
    for k in nl.loop(0, depth, size):
        for is_whole in nl.branch(k + size <= depth):
            sources = [x.load(k + i, None if is_whole else depth - k - i) for i in starts]
            for i in starts:
                y[k + i] = _picked(sources, places[i : i + nl.width()])


class _Sums:
    """For some rows and the columns of a tile. A part is one column, or two that share a vector."""

    def __init__(self, left: list[nl.Pointer], bits: int) -> None:
        self.left, self.bits, self.column_words = left, bits, 2 * bits
        self.part_words = max(self.column_words, nl.width())
        self.parts = [[nl.Var(0.0) for _ in left] for _ in range(_TILE_WORDS // self.part_words)]

    def spread(self, halves: list[nl.Vector]) -> list[nl.Vector]:
        """For each vector of a tile, the scale of each lane."""
        words, lanes = self.column_words, nl.width()
        places = [i % words * len(halves) // words * lanes + i // words for i in range(_TILE_WORDS)]
        return [_picked(halves, places[i : i + lanes]) for i in range(0, _TILE_WORDS, lanes)]

    def add(self, tile: nl.Int, weights: nl.Pointer, scales: list[nl.Vector]) -> None:
        words, in_pairs = self.column_words, self.left[0].dtype == "uint32"
        decode, add_product = (_int4_pairs, nl.dot_pairs) if in_pairs else (nl.fields_of, nl.fma)
        weights.prefetch(AHEAD, _TILE_WORDS)
        for word, scale in zip(range(0, _TILE_WORDS, nl.width()), scales, strict=True):
            fields, totals = (
                decode(weights[word], self.bits),
                self.parts[word // self.part_words],
            )
            for row, total in zip(self.left, totals, strict=True):
                product = nl.as_vector(-0.0)
                for i, field in enumerate(fields):
                    own = row[tile * (len(fields) * words) + (i * words + word % words)]
                    own = nl.shuffle(own, own, [lane % words for lane in range(nl.width())])
                    product = add_product(own, field, product)
                total.value = nl.fma(product, scale, total.value)

    def totals(self) -> list[nl.Vector]:
        """For each row, a vector whose first lanes have the columns."""
        totals = [[total.value for total in row] for row in zip(*self.parts, strict=True)]
        for _ in range(min(self.column_words, nl.width()).bit_length() - 1):
            totals = [[*map(add_neighbours, row[::2], row[1::2] or row)] for row in totals]
        return [row[0] for row in totals]


class _Weights(NamedTuple):
    words: nl.Pointer
    scale: nl.Pointer
    depth: nl.Int
    columns: nl.Int
    group: nl.Int


def _block_width(transposed: bool) -> int:
    return TILE_DEPTH if transposed else panel_width()


def _block_room() -> list[int]:
    """For a block of weights, for its transpose, and for the sums."""
    return [_BLOCK * TILE_DEPTH, (_BLOCK + nl.width()) * TILE_DEPTH, BLOCK_ROWS * TILE_DEPTH]


@nl.kernel
def _multiply_blocks(
    task: nl.Task,
    x: nl.Buffer,
    packed: nl.Buffer,
    scale: nl.Buffer,
    y: nl.Buffer,
    *,
    group: nl.Int,
    parts: nl.Int,
    bits: int,
    transposed: bool,
) -> None:
    (rows, inner), outer, step = x.shape, y.shape[1], _block_width(transposed)
    weights = _Weights(
        packed.view("uint32"), scale.widened(), packed.shape[1], scale.shape[1], group
    )
    lines, panels, sums = nl.carve(task.scratch, _block_room())
    panels, held = panels.view("uint32") if per_word(x) > 1 else panels, per_word(x)
    for _, block, part in nl.each_pair(*task.share(nl.ceil_div(outer, step) * parts), parts):
        first, size = block * step, nl.minimum(outer - block * step, step)
        for k in nl.loop(0, inner, _BLOCK):
            length = nl.minimum(inner - k, _BLOCK)
            if transposed:
                _decode(weights, (first, size), (k, length), lines, _BLOCK, bits=bits)
                pack_transposed(Matrix(lines, _BLOCK, length, size), panels)
            else:
                _decode(weights, (k, length), (first, size), panels, step, bits=bits)
            for row, count in row_blocks(rows, part, parts):
                left = Left(x + (row * inner + k), count, length // held, inner, held)
                multiply_block(left, Packed(panels, length // held), size, sums, step, 0)
                for adds in nl.branch(k > 0):
                    for i in nl.loop(count):
                        target = y + ((row + i) * outer + first)
                        for j, lanes in nl.vectors(size):
                            new = sums[i * step + j]
                            target.store(j, new + target.load(j, lanes) if adds else new, lanes)


@nl.routine
def _decode(
    weights: _Weights,
    rows: tuple[nl.Int, nl.Int],
    columns: tuple[nl.Int, nl.Int],
    lines: nl.Pointer,
    stride: nl.IntLike,
    *,
    bits: int,
) -> None:
    """Writes a line for each row, in whole tiles and vectors. The ranges are a start and a size.

    The words are transposed before they are decoded, while they are few.
    """
    count, lanes, tiles = 16 // bits, nl.width(), nl.ceil_div(weights.depth, TILE_DEPTH)
    held = 2 if lines.dtype == "uint32" else 1
    words, last = 2 * bits, (weights.columns - 1) // count
    for j in nl.loop(0, columns[1], lanes):
        column = columns[0] + j
        strips = [nl.minimum(column // count + i, last) * tiles for i in range(lanes // count)]
        for k in nl.loop(0, rows[1], TILE_DEPTH):
            row = rows[0] + k
            groups = [nl.minimum(row + i, weights.depth - 1) // weights.group for i in (0, _HALF)]
            places = [weights.scale + (group * weights.columns + column) for group in groups]
            scales = [place.load(0, weights.columns - column) for place in places]
            own = [weights.words + (strip + row // TILE_DEPTH) * _TILE_WORDS for strip in strips]
            for tile in own:
                tile.prefetch(tiles * (lanes // count * _TILE_WORDS), _TILE_WORDS)
            for first in range(0, words, lanes):
                size = None if words >= lanes else words
                sources = [tile.load(i * words + first, size) for tile in own for i in range(count)]
                for word, vector in enumerate(nl.transpose(sources)[:words], first):
                    scale = scales[_row_of(word, 0, bits) // _HALF]
                    values = [levels * scale for levels in nl.fields_of(vector, bits)]
                    for field, value in enumerate(_paired(values) if held > 1 else values):
                        lines[(k // held + _row_of(word, field, bits) // held) * stride + j] = value
