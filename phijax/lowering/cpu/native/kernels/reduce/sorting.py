"""Stable orders. An element and its position make one 64-bit word, and the words are sorted."""

from collections.abc import Callable, Iterator
from typing import Any

from jax import ShapeDtypeStruct

from phijax.core.variants import require
from phijax.definitions.sort import sort_order, top_indices
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.copies import widen
from phijax.lowering.cpu.native.kernels.copy.strided import around
from phijax.lowering.cpu.native.kernels.reduce.heaps import push, replace_least, sort_negated

POSITIONS, _INFINITY = 2**31, 0x7F800000
_DIGITS, _RADIX = 4, 256
_MOST_INSERTED = 40

_Words = Callable[[nl.Int], nl.Int]


def word_of(x: nl.Pointer, position: nl.Int, stride: nl.IntLike, descending: bool) -> nl.Int:
    """The zeros are equal, and NaN is the largest number."""
    bits = x.view("int32").read(position * stride)
    if x.dtype == "float32":
        size = nl.select(bits < 0, bits + 2**31, bits)
        bits = nl.select(size > _INFINITY, _INFINITY + 1, nl.select(bits < 0, -size, size))
    return (2**31 - 1 - bits if descending else bits + 2**31) * POSITIONS + position


def _digit(word: nl.Int, place: int) -> nl.Int:
    return word // (POSITIONS << 8 * place) % _RADIX


def _sort_by_radix(word_at: _Words, size: nl.Int, scratch: nl.Pointer) -> None:
    source, target, counts = scratch, scratch + size, scratch + 2 * size
    nl.fill(counts, _DIGITS * _RADIX)
    for i in nl.loop(size):
        source.write(i, word := word_at(i))
        for place in range(_DIGITS):
            bucket = place * _RADIX + _digit(word, place)
            counts.write(bucket, counts.read(bucket) + 1)
    totals = [nl.Var(0) for _ in range(_DIGITS)]
    for digit in nl.loop(_RADIX):
        for place, total in enumerate(totals):
            count = counts.read(place * _RADIX + digit)
            counts.write(place * _RADIX + digit, total.value)
            total.value += count
    for place in range(_DIGITS):
        for i in nl.loop(size):
            bucket = place * _RADIX + _digit(word := source.read(i), place)
            target.write(position := counts.read(bucket), word)
            counts.write(bucket, position + 1)
        source, target = target, source


def _insert(words: nl.Pointer, word: nl.Int, last: nl.Int) -> None:
    """Into sorted words, over the one at `last`."""
    at = nl.Var(last)
    for _ in nl.loop_while(
        lambda: (at.value > 0) & (words.read(nl.maximum(at.value - 1, 0)) > word)
    ):
        words.write(at.value, words.read(at.value - 1))
        at.value -= 1
    words.write(at.value, word)


def contenders(
    x: nl.Pointer, start: nl.Int, size: nl.Int, bar: Callable[[], nl.Vector], descending: bool
) -> Iterator[nl.Int]:
    """The positions from `start` on, without each vector that has none to beat the `bar`."""
    for first in nl.loop(start, size, nl.width()):
        bound = bar()
        values = x.load(first, size - first, bound)
        with nl.when((~(values <= bound if descending else values >= bound)).any()):
            yield from nl.loop(first, nl.minimum(first + nl.width(), size))


def _least_by_insertion(word_at: _Words, others: Any, k: nl.Int, words: nl.Pointer) -> None:
    for i in nl.loop(k):
        _insert(words, word_at(i), i)
    for i in others(lambda: words.read(k - 1)):
        with nl.when((word := word_at(i)) < words.read(k - 1)):
            _insert(words, word, k - 1)


def _least_by_heap(word_at: _Words, others: Any, k: nl.Int, words: nl.Pointer) -> None:
    """The heap holds the words negated, so that the greatest is at hand."""
    for i in nl.loop(k):
        push(words, i, -word_at(i))
    for i in others(lambda: -words.read(0)):
        with nl.when((key := -word_at(i)) > words.read(0)):
            replace_least(words, k, key)
    sort_negated(words, k)


@nl.kernel
def _order(
    task: nl.Task,
    source: nl.Pointer,
    target: nl.Pointer,
    *,
    shape: tuple[nl.Int, nl.Int, nl.Int],
    k: nl.Int,
    method: str,
    descending: bool,
) -> None:
    """The first `k` positions along the middle axis."""
    (outer, size, inner), words = shape, task.scratch.view("int64")
    for _, block, column in nl.each_pair(*task.share(outer * inner), inner):
        x = source + (block * size * inner + column)

        def word_at(i: nl.Int) -> nl.Int:
            return word_of(x, i, inner, descending)

        def others(last: Callable[[], nl.Int]) -> Iterator[nl.Int]:
            return contenders(x, k, size, lambda: x.broadcast(last() % POSITIONS), descending)

        if method == "radix":
            _sort_by_radix(word_at, size, words)
        else:
            (_least_by_heap if method == "heap" else _least_by_insertion)(word_at, others, k, words)
        for i in nl.loop(k):
            target.write((block * k + i) * inner + column, words.read(i) % POSITIONS)


@nl.planner(sort_order, "any")
def _sort_order(result: ShapeDtypeStruct, x: nl.Tensor, axis: int, descending: bool) -> nl.Tensor:
    """Along the last axis, the result may be shorter than `x`."""
    x, k = widen(x), result.shape[axis]
    outer, size, inner = shape = around(x.shape, (axis,))
    require(x.dtype in ("float32", "int32"), "it is for float32 and int32")
    require(size < POSITIONS, "the axis is too long")
    method = "insertion" if k <= _MOST_INSERTED else "heap" if k < size / 64 else "radix"
    return _order(
        x,
        out=result,
        tasks=nl.count_tasks(
            outer * inner, x.size * (2.0 if method != "radix" and k < size else 15.0)
        ),
        scratch=4 * size + 2 * _DIGITS * _RADIX if method == "radix" else 2 * k,
        shape=shape,
        k=k,
        method=method,
        descending=descending,
    )


@nl.planner(top_indices, "any")
def _top_indices(result: ShapeDtypeStruct, x: nl.Tensor, k: int, largest: bool) -> nl.Tensor:
    return _sort_order(result, x, x.ndim - 1, largest)
