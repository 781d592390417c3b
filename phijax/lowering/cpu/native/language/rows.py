"""Loops along a contiguous row: fills, copies, extremes, and sums that keep their digits.

A sum is made of short chains, which are joined by Kahan's summation.
"""

import operator
from collections.abc import Callable, Sequence

from phijax.lowering.cpu.native.ir.control import Var, covering_vectors, loop, vectors, when
from phijax.lowering.cpu.native.ir.memory import Pointer
from phijax.lowering.cpu.native.ir.values import (
    Int,
    IntLike,
    Vector,
    VectorLike,
    first_lanes,
    minimum,
    select,
)
from phijax.lowering.cpu.native.target import width

_Terms = Callable[[Int, Int | None], Sequence[Vector]]
_TOTALS = 4  # of an extreme, which hide the latency of each step
_CHAIN = 16  # terms that are added plainly


def kahan_add(total: Vector, error: Vector, term: Vector) -> tuple[Vector, Vector]:
    """The new total, and what it has rounded off, which goes in with the next term."""
    term += error
    after = total + term
    error = term - (after - total)
    return after, select(error.is_finite(), error, 0.0)


def sum_over(
    count: IntLike, terms: Callable[[Int], Sequence[Vector]], sums: int = 1
) -> list[Vector]:
    """The `sums` of the terms of each index, lane by lane."""
    totals, errors = ([Var(0.0) for _ in range(sums)] for _ in range(2))
    for start in loop(0, count, _CHAIN):
        chains = [Var(0.0) for _ in totals]
        for i in loop(start, minimum(start + _CHAIN, count)):
            for chain, term in zip(chains, terms(i), strict=True):
                chain.value += term
        for total, error, chain in zip(totals, errors, chains, strict=True):
            total.value, error.value = kahan_add(total.value, error.value, chain.value)
    return [total.value for total in totals]


def sum_lanes(size: Int, terms: _Terms, sums: int = 1, unroll: int = 1) -> list[Vector]:
    """The `sums` of a row's terms, lane by lane. `terms` takes an offset and a count of lanes.

    Cheap terms gain from being taken several vectors at a time, by a power of 2 for `unroll`.
    """
    step, rest = unroll * width(), size % width()

    def group(i: Int) -> list[Vector]:
        each = (terms(i * step + j, None) for j in range(0, step, width()))
        return [add_pairwise(own) for own in zip(*each, strict=True)]

    totals = [Var(x) for x in sum_over(size // step, group, sums)]
    for i in loop(size - size % step, size - rest, width()) if unroll > 1 else ():
        for total, term in zip(totals, terms(i, None), strict=True):
            total.value += term
    with when(rest > 0):
        for total, term in zip(totals, terms(size - rest, rest), strict=True):
            total.value += select(first_lanes(rest), term, 0.0)
    return [total.value for total in totals]


def sum_row(size: Int, terms: _Terms, sums: int = 1) -> list[Vector]:
    """Likewise, with each whole sum in every lane."""
    return [x.sum() for x in sum_lanes(size, terms, sums, unroll=2)]


def add_pairwise(terms: Sequence[Vector], add: Callable[..., Vector] = operator.add) -> Vector:
    """The sum of a power of 2 of terms."""
    while len(terms) > 1:
        terms = [*map(add, terms[::2], terms[1::2])]
    return terms[0]


def total_of(x: Pointer, size: Int) -> Vector:
    return sum_row(size, lambda i, count: [x.load(i, count)])[0]


def reduce_row(
    x: Pointer,
    size: Int,
    combine: Callable[[Vector, Vector], Vector],
    identity: float,
    term: Callable[[Vector], Vector] = lambda x: x,
) -> Vector:
    """An extreme of the terms of all elements, in every lane."""
    totals, step = [Var(identity) for _ in range(_TOTALS)], _TOTALS * width()
    whole = size - size % step
    for i in loop(0, whole, step):
        for j, total in enumerate(totals):
            total.value = combine(total.value, term(x[i + j * width()]))
    a, b, c, d = (total.value for total in totals)
    total = Var(combine(combine(a, b), combine(c, d)))
    for i in loop(whole, size, width()):
        total.value = combine(total.value, term(x.load(i, size - i, identity)))
    return total.value.reduce(combine)


def fill(y: Pointer, size: IntLike, value: VectorLike = 0) -> None:
    for i, count in vectors(size):
        y.store(i, value, count)


def copy_row(x: Pointer, y: Pointer, size: Int) -> None:
    for i, count in covering_vectors(size):
        y.store(i, x.load(i, count), count)


def carve(scratch: Pointer, sizes: Sequence[IntLike]) -> list[Pointer]:
    """Neighbouring parts of these sizes."""
    starts = [scratch]
    for size in sizes[:-1]:
        starts.append(starts[-1] + size)
    return [start.limited(size) for start, size in zip(starts, sizes, strict=True)]
