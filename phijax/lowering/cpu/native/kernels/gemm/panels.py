"""How the columns of a matrix of weights are packed: in panels, each a few vectors wide.

Where the columns are no multiple of the width, the last vector is moved back to overlap the one
before it. So only a matrix that is narrower than one vector needs masks.
"""

import functools
from collections.abc import Iterator
from typing import Generic, NamedTuple

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.target import Target


class Panels(NamedTuple):
    """What the code depends on."""

    vectors: int
    """Of a wide panel."""
    has_narrow: bool
    """Whether panels of one vector less follow the wide ones."""
    is_masked: bool


class Columns(NamedTuple, Generic[nl.N]):
    """What is read at run time."""

    size: nl.N
    panels: nl.N
    wide_panels: nl.N


def split_columns(size: int) -> tuple[Columns[int], Panels]:
    return _split_columns(size, nl.current_target())


@functools.lru_cache(1024)
def _split_columns(size: int, target: Target) -> tuple[Columns[int], Panels]:
    vectors = nl.ceil_div(size, target.width)
    count = nl.ceil_div(vectors, 4) if target.registers == 32 else max(1, vectors // 2)
    wide = nl.ceil_div(vectors, count)
    columns = Columns(size, count, vectors - count * (wide - 1))
    return columns, Panels(wide, columns.wide_panels < count, size < target.width)


def tile_height(vectors: int) -> int:
    """The rows whose sums fit in registers, beside a row of the panel."""
    return min(8, nl.current_target().registers * 3 // 4 // vectors)


def each_panel(
    columns: Columns[nl.Int], panels: Panels, start: nl.IntLike, stop: nl.IntLike
) -> Iterator[tuple[nl.Int, int]]:
    """The first column of each of these panels, and its vectors."""
    for panel in nl.loop(start, stop):
        column = (
            panel * (panels.vectors - 1) + nl.minimum(panel, columns.wide_panels)
        ) * nl.width()
        for is_wide in nl.branch(panel < columns.wide_panels) if panels.has_narrow else [True]:
            yield column, panels.vectors - (not is_wide)


def packed_shape(groups: int, depth: int, size: int) -> tuple[int, int, int]:
    return groups, depth * nl.ceil_div(size, nl.width()), nl.width()
