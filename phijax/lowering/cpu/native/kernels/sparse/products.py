"""Products with sparse matrices. Work is split by entries, so that long rows do not unbalance it.

Indices may be traced, and so anything: each is tested, and each offset is clamped.
"""

import functools
import operator
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jax import ShapeDtypeStruct

from phijax.definitions.sparse_products import Pattern, sampled_product, sparse_product
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.gemm.matrices import add_neighbours
from phijax.lowering.cpu.native.kernels.reduce.sums import add_parts

_BLOCK = 128  # entries whose sampled products wait on the stack
_AHEAD = 16  # entries by which dense rows are prefetched
_CACHED = 1 << 18  # floats of a dense operand that need no prefetching
_SLAB = 32  # the fewest floats of a row that a task keeps to itself


class _Sizes(NamedTuple):
    entries: nl.Int
    height: nl.Int
    width: nl.Int
    breadth: nl.Int
    """Of the dense matrices."""


class Strip(NamedTuple):
    """The columns of a dense row that are taken at once. It is static."""

    vectors: int
    is_masked: bool
    prefetches: bool = False

    @staticmethod
    def of(breadth: int, most: int, prefetches: bool = False) -> "Strip":
        """For even strips of at `most` so many vectors."""
        count = nl.ceil_div(breadth, nl.width())
        vectors = nl.ceil_div(count, nl.ceil_div(count, most))
        return Strip(vectors, breadth % (vectors * nl.width()) > 0, prefetches)

    @property
    def size(self) -> int:
        return self.vectors * nl.width()

    def lanes(self, left: nl.Int) -> list[tuple[int, nl.Int | None]]:
        """The offset and count of each vector, with so many columns `left`."""
        return [(j, left - j if self.is_masked else None) for j in range(0, self.size, nl.width())]

    def load(self, row: nl.Pointer, left: nl.Int) -> list[nl.Vector]:
        return [row.load(*lane) for lane in self.lanes(left)]

    def prefetch(self, dense: nl.Pointer, columns: nl.Pointer, entry: nl.Int, n: _Sizes) -> None:
        if self.prefetches:
            later = columns.read(nl.minimum(entry + _AHEAD, n.entries - 1))
            dense.prefetch(nl.clamp(later, 0, n.width) * n.breadth, self.size)


def _rows_before(offsets: nl.Pointer, height: nl.Int, goal: nl.Int, weight: int) -> nl.Int:
    """The first row whose offset, with `weight` for each row before it, is at least `goal`."""
    return nl.bisect(height, lambda row: offsets.read(row) < goal - row * weight)


class _Runs:
    """Walks the entries from `start` on, in runs that have one row."""

    def __init__(self, rows: nl.Pointer, start: nl.Int, n: _Sizes, is_compressed: bool) -> None:
        self._rows, self._n, self._entry = rows, n, nl.Var(start)
        self._row = (
            nl.Var(_rows_before(rows, n.height + 1, start + 1, 0) - 1) if is_compressed else None
        )

    def up_to(self, stop: nl.Int) -> Iterator[tuple[nl.Int, Iterable[nl.Int], nl.Int]]:
        """The row, its entries, and the bound of their columns, which is 0 for a bad row."""
        height = self._n.height
        for _ in nl.loop_while(lambda: self._entry.value < stop):
            first = self._entry.value
            if self._row is None:
                row, last = self._rows.read(first), first + 1
            else:
                row = self._row.value
                end = nl.select(row < height, self._rows.read(nl.minimum(row + 1, height)), stop)
                last = nl.clamp(end, first, stop)
                self._row.value = row + nl.select(last < stop, 1, 0)
            is_row, self._entry.value = row.is_index_of(height), last
            entries: Iterable[nl.Int] = [first] if self._row is None else nl.loop(first, last)
            yield nl.select(is_row, row, 0), entries, nl.select(is_row, self._n.width, 0)


def _row_by_vector(
    columns: nl.Pointer,
    values: nl.Pointer,
    x: nl.Pointer,
    start: nl.Int,
    stop: nl.Int,
    width: nl.Int,
) -> nl.Vector:
    """Four entries at a time, so that no addition waits for the last, until an index is bad."""
    total, first, end = nl.Var(0.0), nl.Var(start), nl.Var(stop)
    for _ in nl.loop_while(lambda: first.value + 4 <= end.value):
        entries = [first.value + i for i in range(4)]
        at = [*map(columns.read, entries)]
        are_good = functools.reduce(operator.and_, (column.is_index_of(width) for column in at))
        for is_taken in nl.branch(are_good):
            if is_taken:
                a, b, c, d = (
                    values.broadcast(i) * x.broadcast(j) for i, j in zip(entries, at, strict=True)
                )
                total.value += (a + b) + (c + d)
                first.value += 4
            else:
                end.value = first.value
    for entry in nl.loop(first.value, stop):
        with nl.when((column := columns.read(entry)).is_index_of(width)):
            total.value += values.broadcast(entry) * x.broadcast(column)
    result: nl.Vector = total.value
    return result


@nl.kernel
def _gather(
    task: nl.Task,
    offsets: nl.Pointer,
    columns: nl.Pointer,
    values: nl.Pointer,
    dense: nl.Pointer,
    out: nl.Pointer,
    *,
    n: _Sizes,
    strip: Strip | None,
) -> None:
    """Sums each compressed row in registers. With no `strip`, `dense` is one column.

    A task's share of the entries is rounded to whole rows.
    """
    first, last = (_rows_before(offsets, n.height, x, 1) for x in task.share(n.entries + n.height))
    first = nl.select(task.number > 0, first, 0)
    for row in nl.loop(first, nl.select(task.number + 1 < task.total, last, n.height)):
        start, stop = (nl.clamp(offsets.read(row + i), 0, n.entries) for i in (0, 1))
        if strip is None:
            out.store_first(row, _row_by_vector(columns, values, dense, start, stop, n.width))
            continue
        for at in nl.loop(0, n.breadth, strip.size):
            lanes = strip.lanes(n.breadth - at)
            totals = [nl.Var(0.0) for _ in lanes]
            for entry in nl.loop(start, stop):
                strip.prefetch(dense + at, columns, entry, n)
                with nl.when((column := columns.read(entry)).is_index_of(n.width)):
                    value, source = values.broadcast(entry), dense + (column * n.breadth + at)
                    for total, (j, count) in zip(totals, lanes, strict=True):
                        total.value = nl.fma(value, source.load(j, count), total.value)
            for total, (j, count) in zip(totals, lanes, strict=True):
                out.store(row * n.breadth + at + j, total.value, count)


@nl.kernel
def _scatter(
    task: nl.Task,
    rows: nl.Pointer,
    columns: nl.Pointer,
    values: nl.Pointer,
    dense: nl.Pointer,
    out: nl.Pointer,
    *,
    n: _Sizes,
    copies: nl.Int,
    strip: Strip | None,
    is_compressed: bool,
    transposed: bool,
) -> None:
    """Adds each entry's term to its row. A task has a strip of columns in one of the `copies`."""
    copy, at = task.number % copies, task.number // copies * (strip.size if strip else 1)
    targets = n.width if transposed else n.height
    out, dense = out + (copy * targets * n.breadth + at), dense + at
    lanes = strip.lanes(n.breadth - at) if strip else []
    for row in nl.loop(targets) if strip else ():
        for j, count in lanes:
            out.store(row * n.breadth + j, 0.0, count)
    if strip is None:
        nl.fill(out, targets)
    start, stop = nl.Task(copy, copies, task.scratch).share(n.entries)

    def terms_of(row: nl.Int) -> list[nl.Vector]:
        return (
            strip.load(dense + row * n.breadth, n.breadth - at) if strip else [dense.broadcast(row)]
        )

    for row, entries, width in _Runs(rows, start, n, is_compressed).up_to(stop):
        shared = terms_of(row) if transposed else None
        for entry in entries:
            if strip:
                strip.prefetch(out if transposed else dense, columns, entry, n)
            with nl.when((column := columns.read(entry)).is_index_of(width)):
                target, terms = column if transposed else row, shared or terms_of(column)
                value, total = values.broadcast(entry), out + target * n.breadth
                if strip is None:
                    out.store_first(target, out.broadcast(target) + value * terms[0])
                for term, (j, count) in zip(terms, lanes, strict=False):
                    total.store(j, nl.fma(value, term, total.load(j, count)), count)


@nl.kernel
def _sample(
    task: nl.Task,
    rows: nl.Pointer,
    columns: nl.Pointer,
    left: nl.Pointer,
    right: nl.Pointer,
    out: nl.Pointer,
    *,
    n: _Sizes,
    strip: Strip,
    is_compressed: bool,
) -> None:
    """A block's products are kept lane by lane, and then summed a vector of entries at once."""
    (start, stop), size = task.share(n.entries), nl.width()
    nl.fill(sums := nl.local(_BLOCK * size), _BLOCK * size)
    runs = _Runs(rows, start, n, is_compressed)
    for first in nl.loop(start, stop, _BLOCK):
        last = nl.minimum(first + _BLOCK, stop)
        for row, entries, width in runs.up_to(last):
            head = strip.load(left + row * n.breadth, n.breadth)
            for entry in entries:
                strip.prefetch(right, columns, entry, n)
                total = nl.Var(0.0)
                with nl.when((column := columns.read(entry)).is_index_of(width)):
                    a, b = left + row * n.breadth, right + column * n.breadth
                    total.value = _inner(head, strip.load(b, n.breadth))
                    for at in nl.loop(strip.size, n.breadth, strip.size):
                        total.value += _inner(*(strip.load(x + at, n.breadth - at) for x in (a, b)))
                sums[(entry - first) * size] = total.value
        for i, count in nl.vectors(last - first):
            each = [sums[(i + j) * size] for j in range(size)]
            out.store(first + i, nl.add_pairwise(each, add_neighbours), count)


def _inner(a: list[nl.Vector], b: list[nl.Vector]) -> nl.Vector:
    return functools.reduce(nl.Vector.__add__, [x * y for x, y in zip(a, b, strict=True)])


def _plan(pattern: Pattern, breadth: int) -> tuple[_Sizes, Strip | None, float]:
    """The sizes, the strip, and about how many cycles a product takes."""
    n = [len(pattern.columns), *pattern.shape, breadth]
    strip = Strip.of(breadth, 8, pattern.shape[1] * breadth > _CACHED) if breadth > 1 else None
    return _Sizes._make(n), strip, (n[0] + n[1]) * (0.5 + breadth / nl.width())


@nl.planner(sparse_product)
def _sparse_product(
    result: ShapeDtypeStruct,
    pattern: Pattern,
    values: nl.Tensor,
    dense: nl.Tensor,
    transposed: bool,
) -> nl.Tensor:
    (targets, breadth), operands = result.shape, (pattern.rows, pattern.columns, values, dense)
    n, strip, cycles = _plan(pattern, breadth)
    if pattern.is_compressed and not transposed:
        return _gather(
            *operands, out=result, tasks=nl.count_tasks(targets, cycles), n=n, strip=strip
        )
    wanted = nl.count_tasks(nl.threads(), cycles)
    if strip and wanted > 1:  # Threads that share out the columns need no copies of the result.
        share = max(nl.ceil_div(nl.ceil_div(breadth, wanted), nl.width()), _SLAB // nl.width())
        vectors = min(strip.vectors, share)
        strip = strip._replace(vectors=vectors, is_masked=breadth % (vectors * nl.width()) > 0)
    strips = nl.ceil_div(breadth, strip.size) if strip else 1
    room = 1 + 4 * (len(values) + dense.size) // (targets * breadth)
    copies = max(min(wanted // strips, len(values) // (4 * targets), room), 1)
    parts = _scatter(
        *operands,
        out=ShapeDtypeStruct((copies, *result.shape), result.dtype),
        tasks=copies * strips,
        n=n,
        copies=copies,
        strip=strip,
        is_compressed=pattern.is_compressed,
        transposed=transposed,
    )
    return add_parts(parts, result)


@nl.planner(sampled_product)
def _sampled_product(
    result: ShapeDtypeStruct, pattern: Pattern, left: nl.Tensor, right: nl.Tensor
) -> nl.Tensor:
    n, strip, cycles = _plan(pattern, left.shape[1])
    return _sample(
        pattern.rows,
        pattern.columns,
        left,
        right,
        out=result,
        tasks=nl.count_tasks(nl.ceil_div(result.size, _BLOCK), cycles),
        n=n,
        strip=strip or Strip.of(1, 1),
        is_compressed=pattern.is_compressed,
    )
