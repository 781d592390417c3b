"""The register-tiled product that is under every matrix product, convolution and attention.

`multiply_panel` runs a `Tile` down the rows for one panel of packed weights. A *reader* says where
the left operand's elements lie, and a *store* what becomes of the sums. `multiply` takes several
panels, in blocks that stay in the cache. A depth counts words of 32 bits: see `narrow.py`.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from phijax.definitions.storage import BYTES
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.gemm.epilogue import Epilogue
from phijax.lowering.cpu.native.kernels.gemm.narrow import per_word
from phijax.lowering.cpu.native.kernels.gemm.panels import Columns, Panels, each_panel, tile_height
from phijax.lowering.cpu.native.kernels.gemm.prefetching import Prefetcher, Span

BLOCK_DEPTH = 512
"""The most rows of a panel that are used at once, so that they stay in the cache."""
L1_FLOATS = 6144
"""What a block may take of that cache."""
_MAX_UNROLLED_CYCLES = 8  # of an epilogue that is written out for each vector of a tile


class Tile:
    """Sums for some rows by some vectors of columns, in registers. They start at 0, or as given."""

    def __init__(self, rows: int, vectors: int, starts: Sequence[nl.Vector] = ()) -> None:
        starts = starts or [nl.as_vector(0.0)] * vectors
        self.sums = [[nl.Var(start) for start in starts] for _ in range(rows)]

    def add_outer_product(
        self, rows: Sequence[nl.Pointer], k: nl.IntLike, right: list[nl.Vector]
    ) -> None:
        """Adds `rows[i][k] * right[j]` to each sum."""
        dtype = rows[0].lanes
        add_product = (
            nl.fma if dtype == "float32" else nl.dot_bytes if dtype in BYTES else nl.dot_pairs
        )
        for row, sums in zip(rows, self.sums, strict=True):
            left = (row + k if dtype == "float32" else (row + k).view(right[0].dtype)).broadcast(0)
            for total, vector in zip(sums, right, strict=True):
                total.value = add_product(left, vector, total.value)

    def add(self, source: nl.Pointer) -> None:
        for i, total in enumerate(total for row in self.sums for total in row):
            total.value += source[i * nl.width()]

    def store(self, destination: nl.Pointer) -> None:
        for i, total in enumerate(total for row in self.sums for total in row):
            destination[i * nl.width()] = total.value


class Reader(Protocol):
    """A left operand. Element `k` of a row is at `row(i)` plus the `k`th of the `steps()`."""

    def row(self, index: nl.Int) -> nl.Pointer: ...
    def steps(self) -> Iterator[nl.Int]: ...
    @property
    def depth(self) -> nl.IntLike: ...


class Rows(NamedTuple):
    """A reader of rows that are `stride` apart."""

    start: nl.Pointer
    stride: nl.IntLike
    depth: nl.IntLike

    def row(self, index: nl.Int) -> nl.Pointer:
        return self.start + index * self.stride

    def steps(self) -> Iterator[nl.Int]:
        return nl.loop(0, self.depth * per_word(self.start), per_word(self.start))

    def blocks(self) -> Iterator[tuple[nl.Int, "Rows"]]:
        """Parts of the depth, each with where it starts."""
        size = _even_part(self.depth, BLOCK_DEPTH)
        for k in nl.loop(0, self.depth, size):
            start = self.start + k * per_word(self.start)
            yield k, Rows(start, self.stride, nl.minimum(size, self.depth - k))


class Windows(NamedTuple):
    """A reader whose rows are a convolution's windows, each made of consecutive runs."""

    start: nl.Pointer
    offsets: nl.Pointer
    """A table of where each window starts."""
    runs: nl.Pointer
    """A table of where each run starts in its window."""
    run_count: nl.Int
    run_size: nl.Int
    """In elements. The last word of an odd count of bfloat16 overlaps the one before."""

    @property
    def run_length(self) -> nl.Int:
        return nl.ceil_div(self.run_size, per_word(self.start))

    @property
    def depth(self) -> nl.Int:
        return self.run_count * self.run_length

    def row(self, index: nl.Int) -> nl.Pointer:
        return self.start + self.offsets.read(index)

    def steps(self) -> Iterator[nl.Int]:
        step = per_word(self.start)
        for run in nl.loop(self.run_count):
            stop = (start := self.runs.read(run)) + self.run_size
            yield from nl.loop(start, stop - int(step == 2), step)
            if step == 2:
                with nl.when((self.run_size % 2).equals(1)):
                    yield stop - 2

    def blocks(self) -> Iterator[tuple[nl.Int, "Windows"]]:
        count = _even_part(self.run_count, nl.maximum(BLOCK_DEPTH // self.run_length, 1))
        length, step = _even_part(self.run_length, BLOCK_DEPTH), per_word(self.start)
        for run in nl.loop(0, self.run_count, count):
            for k in nl.loop(0, self.run_length, length):
                sizes = (
                    nl.minimum(count, self.run_count - run),
                    nl.minimum(length * step, self.run_size - k * step),
                )
                block = Windows(self.start + k * step, self.offsets, self.runs + run, *sizes)
                yield run * self.run_length + k, block


def _even_part(size: nl.IntLike, most: nl.IntLike) -> nl.Int:
    return nl.ceil_div(nl.as_int(size), nl.ceil_div(nl.as_int(size), most))


class Output(NamedTuple):
    """Rows of `columns` results that are `stride` apart, as are those of the epilogue's extras."""

    start: nl.Pointer
    stride: nl.IntLike
    columns: nl.Int
    epilogue: Epilogue


class Finish(NamedTuple):
    """A store that applies the epilogue to the panel that starts at `column`.

    Between the blocks of a deep product, the sums wait in scratch. Integers are one block.
    """

    output: Output
    column: nl.IntLike
    waiting: nl.Pointer
    before: nl.IntLike = 0
    """The depth that is done already, and after that the depth that remains."""
    after: nl.IntLike = 0

    def tiles(
        self, rows: nl.Int, vectors: int, masked: bool
    ) -> Iterator[tuple[list[nl.Int], Tile]]:
        # A last tile is moved back over rows that are done, unless single rows are quicker.
        height, lanes, dtype = tile_height(vectors), nl.width(), self.output.epilogue.takes
        (channels, count), rest = (
            _channels(self.column, vectors, self.output, masked),
            rows % height,
        )
        tiled = nl.select((rows >= height) & (rest * 8 >= height * vectors), rows, rows - rest)
        for size, start, stop in ((height, nl.as_int(0), tiled), (1, tiled, rows)):
            for place in nl.loop(start, stop, size):
                starts = [self.output.epilogue.start(channel, count) for channel in channels]
                first, tile = nl.minimum(place, rows - size), Tile(size, vectors, starts)
                yield [first + i for i in range(size)], tile
                if dtype == "int32":
                    _finish(tile, first, self.column, self.output, masked)
                    continue
                waiting = self.waiting + place * (2 * vectors * lanes)
                for continues in nl.branch(nl.as_int(self.after) > 0):
                    if continues:
                        tile.store(spilled := nl.local(size * vectors * lanes))
                        add_to_waiting(spilled, waiting, size * vectors * lanes, self.before)
                    else:
                        with nl.when(nl.as_int(self.before) > 0):
                            tile.add(waiting)
                        _finish(tile, first, self.column, self.output, masked)


class Accumulate(NamedTuple):
    """A store that adds whole vectors to rows of sums, which are unset if `before` is 0."""

    sums: nl.Pointer
    stride: nl.IntLike
    before: nl.IntLike

    def tiles(
        self, rows: nl.Int, vectors: int, masked: bool
    ) -> Iterator[tuple[list[nl.Int], Tile]]:
        height = tile_height(vectors)
        for first in nl.loop(0, rows, height):
            # The last row stands in for those past the end.
            numbers, tile = (
                [nl.minimum(first + i, rows - 1) for i in range(height)],
                Tile(height, vectors),
            )
            for number in numbers:
                self.sums.prefetch(number * self.stride, vectors * nl.width())
            yield numbers, tile
            for adds in nl.branch(nl.as_int(self.before) > 0):
                for i, totals in enumerate(tile.sums):
                    with nl.when(first + i < rows):
                        for j, total in enumerate(totals):
                            own = self.sums + ((first + i) * self.stride + j * nl.width())
                            own[0] = total.value + own[0] if adds else total.value


def partial_size(rows: nl.N, depth: int | None = None) -> nl.N:
    """The floats of scratch that `multiply` needs for so many rows. A single block needs none."""
    return (rows + 8) * 8 * nl.width() * int(depth is None or depth > BLOCK_DEPTH)


def multiply(
    left: Rows | Windows,
    rows: nl.IntLike,
    weights: nl.Pointer,
    output: Output,
    columns: Columns[nl.Int],
    panels: Panels,
    chosen: tuple[nl.IntLike, nl.IntLike],
    scratch: nl.Pointer,
    upcoming: Span | None = None,
) -> None:
    """Some rows times the `chosen` range of panels. `upcoming` is the next call's input."""
    depth, weights = left.depth, weights.view("uint32") if per_word(weights) > 1 else weights
    calls = (chosen[1] - chosen[0]) * nl.ceil_div(nl.as_int(depth), BLOCK_DEPTH)
    next_input = [upcoming.parts(calls)] if upcoming else []
    has_few_weights = depth * columns.size <= L1_FLOATS
    for column, vectors in each_panel(columns, panels, *chosen):
        for k, block in [(nl.as_int(0), left)] if left.start.dtype in BYTES else left.blocks():
            panel = weights + (column * depth + k * (vectors * nl.width()))
            store = Finish(output, column, scratch, k, depth - k - block.depth)
            size = block.depth * (vectors * nl.width())
            next_panel = Span.of(panel + size, nl.select(has_few_weights, 0, size))
            ahead = next_panel, *(part() for part in next_input)
            multiply_panel(
                block, rows, panel, store, ahead, vectors=vectors, masked=panels.is_masked
            )


@nl.routine
def multiply_panel(
    left: Reader,
    rows: nl.IntLike,
    panel: nl.Pointer,
    store: Finish | Accumulate,
    ahead: tuple[Span, ...] = (),
    *,
    vectors: int,
    masked: bool = False,
    pitch: int = 0,
) -> None:
    """The panel's rows are `pitch` apart, by default its `vectors`. `ahead` is prefetched."""
    rows, breadth = nl.as_int(rows), vectors * nl.width()
    prefetcher = Prefetcher(ahead, rows // tile_height(vectors), left.depth) if ahead else None
    for numbers, tile in store.tiles(rows, vectors, masked):
        starts, line = [left.row(number) for number in numbers], nl.Var(0)
        steps = left.steps()
        for k in prefetcher.along(steps) if prefetcher and len(numbers) > 1 else steps:
            right = [panel[line.value + j] for j in range(0, breadth, nl.width())]
            tile.add_outer_product(starts, k, right)
            line.value += pitch or breadth


@nl.routine
def add_to_waiting(
    sums: nl.Pointer, waiting: nl.Pointer, size: nl.IntLike, before: nl.IntLike
) -> None:
    """What waits is `size` totals, and then their rounding errors. It is unset if `before` is 0."""
    errors = waiting + size
    for adds in nl.branch(nl.as_int(before) > 0):
        for i in nl.loop(0, size, nl.width()):
            waiting[i], errors[i] = (
                nl.kahan_add(waiting[i], errors[i], sums[i]) if adds else (sums[i], 0.0)
            )


def _channels(
    column: nl.IntLike, vectors: int, output: Output, masked: bool
) -> tuple[list[nl.IntLike], nl.Int | None]:
    """Where each vector of a panel starts, and the count of its lanes."""
    starts = [column + j * nl.width() for j in range(vectors)]
    starts[-1] = nl.vector_start(starts[-1], output.columns)
    return starts, output.columns if masked else None


def _finish(tile: Tile, first: nl.Int, column: nl.IntLike, output: Output, masked: bool) -> None:
    rows, vectors, lanes = len(tile.sums), len(tile.sums[0]), nl.width()
    starts, count = _channels(column, vectors, output, masked)

    def store(row: nl.Int, j: int, value: nl.Vector, epilogue: Any) -> None:
        offset = row * output.stride + starts[j]
        output.start.widened().store(offset, epilogue(value, offset), count)

    is_unrolled = rows == 1 or output.epilogue.function.cycles <= _MAX_UNROLLED_CYCLES
    if is_unrolled and output.epilogue.takes == "int32":
        for j, start in enumerate(starts):  # The registers hold the constants of only one.
            epilogue = output.epilogue.of_channels(start, count)
            for i, sums in enumerate(tile.sums):
                store(first + i, j, sums[j].value, epilogue)
        return
    epilogues = [output.epilogue.of_channels(start, count) for start in starts]
    if is_unrolled:
        for i, j in itertools.product(range(rows), range(vectors)):
            store(first + i, j, tile.sums[i][j].value, epilogues[j])
        return
    spilled = nl.local(rows * vectors * lanes, output.epilogue.takes)
    tile.store(spilled)
    for row in nl.loop(rows):
        for j, value in enumerate([spilled[(row * vectors + j) * lanes] for j in range(vectors)]):
            store(first + row, j, value, epilogues[j])
