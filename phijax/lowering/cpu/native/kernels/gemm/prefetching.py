"""Fetches what the next product reads while this one computes, so that the two overlap.

A burst of prefetches would stall the core, so the microkernel issues one in each of its steps.
"""

from collections.abc import Callable, Iterator, Sequence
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
    """Goes through one or two spans at an even pace, in so many tiles of so many steps each."""

    def __init__(self, spans: Sequence[Span], tiles: nl.Int, steps: nl.IntLike) -> None:
        self._spans, self._done = spans, [nl.Var(0) for _ in spans]
        # The turn to the second comes between tiles, which wastes up to one of them.
        useful = nl.maximum(tiles - (len(spans) - 1), 1) * steps
        words = nl.as_int(sum(span.words for span in spans))
        self._pace = nl.minimum(nl.ceil_div(words, nl.maximum(useful, 1)), nl.CACHE_LINE)

    def along(self, steps: Iterator[nl.Int]) -> Iterator[nl.Int]:
        """The steps of one tile."""
        first, last, done = self._spans[0], self._spans[-1], self._done
        is_first, offset = done[0].value < first.words, nl.Var(0)
        start = (first.start + done[0].value).where(is_first, last.start + done[-1].value)
        for step in steps:
            yield step
            start.prefetch(offset.value)
            offset.value += self._pace
        done[0].value += nl.select(is_first, offset.value, 0)
        done[-1].value += nl.select(is_first, 0, offset.value)
