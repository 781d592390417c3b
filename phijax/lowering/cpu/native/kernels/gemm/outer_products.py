"""The gradient of dense weights: a product whose depth is all the pixels of the batch.

A task sums over its share of the pixels into panels of its own, which are then added and unpacked.
"""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any, Generic, NamedTuple

import jax
from jax import ShapeDtypeStruct

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.gemm.microkernel import Accumulate, multiply_panel
from phijax.lowering.cpu.native.kernels.gemm.packing import Layout, move_rows, packed_type
from phijax.lowering.cpu.native.kernels.gemm.panels import (
    Columns,
    Panels,
    each_panel,
    split_columns,
)
from phijax.lowering.cpu.native.kernels.gemm.prefetching import Span
from phijax.lowering.cpu.native.kernels.reduce.sums import add_parts

_PIXELS = 192  # of a block
_MOST_TERMS = 2**15  # of one part, whose blocks are added in a chain


class Tables(NamedTuple):
    """A reader whose element `[i, k]` is at `start + rows[i] + offsets[k]`."""

    start: nl.Pointer
    rows: nl.Pointer
    offsets: nl.Pointer
    depth: nl.Int

    def row(self, index: nl.Int) -> nl.Pointer:
        return self.start + self.rows.read(index)

    def steps(self) -> Iterator[nl.Int]:
        return (self.offsets.read(k) for k in nl.loop(self.depth))


def fill_table(table: nl.Pointer, size: nl.IntLike, step: nl.IntLike) -> None:
    for i in nl.loop(size):
        table.write(i, i * step)


class Shares(NamedTuple, Generic[nl.N]):
    """There is a task for each part of the pixels and each part of the weights."""

    pixels: nl.N
    weights: nl.N


def share_sums(items: int, terms: int, units: int, is_small: bool, cycles: float) -> Shares[int]:
    """Splits `items` of pixels, unless the sums are large and their `units` split evenly.

    Each sum has so many `terms` in all.
    """
    wanted = min(nl.count_tasks(items * units, cycles), nl.threads())
    is_even = units % wanted == 0 or units >= 6 * wanted
    pixels = min(items, wanted if is_small or not is_even else 1)
    weights = min(units, wanted // pixels)
    return Shares(min(items, pixels * nl.ceil_div(terms, pixels * _MOST_TERMS)), weights)


def own_shares(
    task: nl.Task, shares: Shares[nl.Int], items: nl.Int, units: nl.Int
) -> tuple[nl.Int, tuple[nl.Int, nl.Int], tuple[nl.Int, nl.Int]]:
    """The number of a task's sums, and its ranges of items and of units."""
    part, rest = task.number % shares.pixels, task.number // shares.pixels
    return (
        part,
        nl.Task(part, shares.pixels, task.scratch).share(items),
        nl.Task(rest, shares.weights, task.scratch).share(units),
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pixels:
    """How the operands lie: here with channels last, as in `x.T @ y`. An item is one pixel."""

    @property
    def line(self) -> Any:
        """The pixels of an item."""
        return 1

    def band_size(self, items: int) -> int:
        """The floats of scratch that `read` needs."""
        return 0

    def start(self, tables: Tables, layout: Layout[nl.Int], items: nl.Int) -> None:
        """Writes what holds for all blocks of up to so many items."""
        fill_table(tables.rows, layout.depth, 1)
        fill_table(tables.offsets, items, layout.groups * layout.depth)

    def read(
        self, tables: Tables, x: nl.Pointer, layout: Layout[nl.Int], first: nl.Int, count: nl.Int
    ) -> nl.Pointer:
        """Where a block of items starts. That of the `tables` is in scratch."""
        return x + first * layout.groups * layout.depth

    def pack(
        self, y: nl.Pointer, panel: nl.Pointer, layout: Layout[nl.Int], place: tuple[nl.Int, ...]
    ) -> None:
        """`place` has the first pixel, their count, the group, the panel's column and breadth."""
        (first, count, group, column, breadth), size = place, layout.columns
        start = y + (first * layout.groups + group) * size
        move_rows(start, layout.groups * size, panel, count, column, breadth, size, packs=True)


class _Places(NamedTuple, Generic[nl.N]):
    """Where the parts of a thread's scratch start, after the panel."""

    rows: nl.N
    depth: nl.N
    band: nl.N


def sum_outer_products(
    x: nl.Tensor, y: nl.Tensor, layout: Layout[int], pixels: Pixels
) -> nl.Tensor:
    """The packed gradient."""
    (columns, panels), packed = split_columns(layout.columns), packed_type(layout)
    count, line = y.size // (layout.groups * layout.columns), pixels.line
    block, size = min(nl.ceil_div(_PIXELS, line), count // line), layout.taps * layout.depth
    units, cycles = layout.groups * columns.panels, count * packed.size / nl.width() / 2
    shares = share_sums(count // line, count, units, 4 * packed.size < x.size, cycles)
    start = block * line * panels.vectors * nl.width()
    places = _Places(start, start + 2 * size, nl.round_up(start + 2 * (size + block * line), 16))
    sums = _sum_outer_products(
        *(x, y),
        out=ShapeDtypeStruct((shares.pixels, *packed.shape), packed.dtype),
        tasks=shares.pixels * shares.weights,
        scratch=places.band + pixels.band_size(block),
        pixels=pixels,
        layout=layout,
        items=count // line,
        item_sizes=(x.size * line // count, y.size * line // count),
        block=block,
        shares=shares,
        places=places,
        columns=columns,
        panels=panels._replace(is_masked=False),
    )
    return add_parts(sums, packed)


@nl.kernel
def _sum_outer_products(
    task: nl.Task,
    x: nl.Pointer,
    y: nl.Pointer,
    sums: nl.Pointer,
    *,
    pixels: Annotated[Pixels, nl.Int],
    layout: Layout[nl.Int],
    items: nl.Int,
    item_sizes: tuple[nl.Int, nl.Int],
    block: nl.Int,
    shares: Shares[nl.Int],
    places: _Places[nl.Int],
    columns: Columns[nl.Int],
    panels: Panels,
) -> None:
    groups, height, panel = layout.groups, layout.taps * layout.depth, task.scratch.view(y.dtype)
    rows, offsets = ((task.scratch + place).view("int64") for place in places[:2])
    tables = Tables((task.scratch + places.band).view(x.dtype), rows, offsets, block)
    part, (start, stop), (low, high) = own_shares(task, shares, items, groups * columns.panels)
    pixels.start(tables, layout, block)
    for first, count in nl.even_blocks(start, stop, block):
        source, depth = pixels.read(tables, x, layout, first, count), count * pixels.line
        next_x, next_y = (
            Span.of(own + (first + count) * size, count * size).parts(high - low)
            for own, size in zip((x, y), item_sizes, strict=True)
        )
        for group in nl.loop(low // columns.panels, nl.ceil_div(high, columns.panels)):
            base, left = (
                group * columns.panels,
                Tables(source + group * layout.depth, rows, offsets, depth),
            )
            chosen = nl.maximum(low - base, 0), nl.minimum(high - base, columns.panels)
            for column, vectors in each_panel(columns, panels, *chosen):
                breadth = nl.as_int(vectors * nl.width())
                pixels.pack(y, panel, layout, (first * pixels.line, depth, group, column, breadth))
                own = (
                    (part * groups + group) * nl.round_up(columns.size, nl.width()) + column
                ) * height
                store = Accumulate(sums + own, breadth, first - start)
                multiply_panel(left, height, panel, store, (next_x(), next_y()), vectors=vectors)
