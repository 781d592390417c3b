"""Fetches what the next product reads while this one computes, so that both take the longer time.

A burst of prefetches would stall the core, so the microkernel issues one in each of its steps.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.gemm.narrow import per_word


class Span(NamedTuple):
    """Memory that will be needed soon. It may reach beyond its array."""

    start: nl.Pointer
    words: nl.Int

    @classmethod
    def of(cls, start: nl.Pointer, size: nl.IntLike) -> "Span":
        return cls(start.view("uint32"), nl.as_int(size) // per_word(start))

    def parts(self, count: nl.IntLike) -> Callable[[], "Span"]:
        """For so many products: a function that gives the next part each time that it runs."""
        words, done = nl.ceil_div(self.words, nl.maximum(count, 1)), nl.Var(0)

        def next_part() -> Span:
            done.value += words
            return Span(self.start + (done.value - words), words)

        return next_part


class Prefetcher:
    """Goes through two spans at an even pace, in so many tiles of so many steps each."""

    def __init__(self, spans: tuple[Span, Span], tiles: nl.Int, steps: nl.IntLike) -> None:
        self._first, self._second = spans
        # The turn from one to the other comes between tiles, which wastes up to one of them.
        useful = nl.maximum(tiles - nl.select(self._second.words > 0, 1, 0), 1)
        words = self._first.words + self._second.words
        self._pace = nl.minimum(nl.ceil_div(words, nl.maximum(useful * steps, 1)), nl.CACHE_LINE)
        self._done = nl.Var(0), nl.Var(0)

    def along(self, steps: Iterator[nl.Int]) -> Iterator[nl.Int]:
        """The steps of one tile."""
        first, second = self._done
        is_first = first.value < self._first.words
        start = (self._first.start + first.value).where(is_first, self._second.start + second.value)
        offset = nl.Var(0)
        for step in steps:
            yield step
            start.prefetch(offset.value)
            offset.value += self._pace
        first.value += nl.select(is_first, offset.value, 0)
        second.value += nl.select(is_first, 0, offset.value)
