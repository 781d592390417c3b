"""The masks and dropout of `definitions/attention_scores.py`, as parts of kernels."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from phijax.definitions.attention_scores import HASH_STEPS, MASK_BLOCK, Options, Scoring, is_masked
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.gemm.matrices import panel_width

_UNLIMITED = 2**40
_Range = tuple[nl.Int, nl.Int]


def as_arguments(q: nl.Tensor, k: nl.Tensor, scoring: Scoring, options: Options) -> dict[str, Any]:
    """The keywords that both kernels take."""
    left, right = (_UNLIMITED if x is None else x for x in options.window)
    own_key = k.shape[1] - q.shape[1]
    return {
        "window": (own_key - left, own_key + right + 1),
        "factor": q.shape[3] ** -0.5 if scoring.scale is None else 1.0,
        "softcap": options.softcap,
        "masks": is_masked(scoring, options),
        "is_capped": bool(options.softcap),
    }


class Rules(NamedTuple):
    """What holds for a whole call. `window` is the start and stop of the first query's keys."""

    scoring: Scoring
    heads: nl.Int
    keys: nl.Int
    window: _Range
    scale: nl.Vector
    softcap: nl.Vector | None
    hides: bool = True
    """False where only a bias hides keys, so that whole vectors need no test."""

    def span(self, example: nl.Int, query: nl.Int) -> _Range:
        """The keys that the window and the spans let a query see. They are all in bounds."""
        start, stop = (query + bound for bound in self.window)
        if (spans := self.scoring.masks.spans) is not None:
            own = self.line(spans, example, 0, query)
            start, stop = (nl.maximum(start, own.read(0)), nl.minimum(stop, own.read(1)))
        return nl.clamp(start, 0, self.keys), nl.clamp(stop, 0, self.keys)

    def reach(self, example: nl.Int, first: nl.Int, stop: nl.Int) -> _Range:
        """The keys that any of a range of queries may see."""
        return self.span(example, first)[0], self.span(example, stop - 1)[1]

    def top_row(
        self, example: nl.Int, head: nl.Int, queries: _Range, keys: _Range
    ) -> Iterator["Row"]:
        """That of a block, over the keys that its queries may see from a panel's start, if any."""
        low, high = self._narrowed(example, head, queries, keys)
        with nl.when(low < high):
            first = low - low % panel_width()
            yield Row(self, example, head, queries[0], first, high - first)

    def _narrowed(self, example: nl.Int, head: nl.Int, queries: _Range, keys: _Range) -> _Range:
        """A range of keys, without those at its ends that stripes hide from all these queries."""
        if (stripes := self.scoring.masks.stripes) is None:
            return keys
        lines = [self.line(stripes, example, head, i) for i in range(4)]

        def is_hidden(key: nl.Int) -> nl.Bool:
            a, b, c, d = (line.read(nl.clamp(key, 0, self.keys - 1)) for line in lines)
            return (a <= queries[0]) & (b >= queries[1]) | (c <= queries[0]) & (d >= queries[1])

        low, high = nl.Var(keys[0]), nl.Var(keys[1])
        for _ in nl.loop_while(lambda: (low.value < high.value) & is_hidden(low.value)):
            low.value += 1
        for _ in nl.loop_while(lambda: (low.value < high.value) & is_hidden(high.value - 1)):
            high.value -= 1
        return low.value, high.value

    def line(self, x: nl.Buffer, example: nl.Int, head: nl.IntLike, row: nl.IntLike) -> nl.Pointer:
        """A row of an array whose axes may broadcast."""
        batch, groups, rows, size = x.shape
        place = nl.minimum(example, batch - 1) * groups + head * groups // self.heads
        return x + (place * rows + nl.minimum(nl.as_int(row), rows - 1)) * size


def rules_for(
    q: nl.Buffer, k: nl.Buffer, scoring: Scoring, window: _Range, factor: nl.Vector, softcap: Any
) -> Rules:
    scale = factor if scoring.scale is None else scoring.scale.broadcast(0)
    return Rules(scoring, q.shape[2], k.shape[1], window, scale, softcap)


class Row(NamedTuple):
    """One query, by `size` keys from `first` on."""

    rules: Rules
    example: nl.Int
    head: nl.Int
    query: nl.Int
    first: nl.Int
    size: nl.Int

    def scores(
        self, products: nl.Pointer
    ) -> Iterator[tuple[nl.Int, nl.Int | None, nl.Vector, nl.Vector]]:
        """For each vector: its offset and count, its scores, and their derivatives.

        A hidden key has a score of `-inf`, as has a lane past the end.
        """
        rules, (bias, _, stripes, blocks) = self.rules, self.rules.scoring.masks
        start, stop = (bound - self.first for bound in rules.span(self.example, self.query))
        low, high = start.to_vector(), nl.minimum(stop, self.size).to_vector()
        column, query = nl.Var(nl.lane_numbers()), self.query.to_vector("int32")
        if bias is not None:
            own = self._line(bias, self.query)
            varies = bias.shape[3] > 1
            shared = nl.local(nl.width())
            shared[0] = own.broadcast(0)
            own_bias, step = (own + self.first).where(varies, shared), nl.select(varies, 1, 0)
        bounds = [] if stripes is None else [self._line(stripes, i) + self.first for i in range(4)]
        own_blocks = None if blocks is None else self._line(blocks, self.query // MASK_BLOCK)
        for i, count in nl.vectors(self.size):
            x, derivative = products[i] * rules.scale, rules.scale
            if rules.softcap is not None:
                bent = nl.tanh(x / rules.softcap)
                x, derivative = bent * rules.softcap, derivative * (1.0 - bent * bent)
            if bias is not None:
                added = own_bias.load(i * step, count)
                x = nl.select(added.equals(-math.inf), -math.inf, x + added)
            is_seen = (column.value >= low) & (column.value < high)
            if bounds:
                a, b, c, d = (line.load(i, count) for line in bounds)
                is_seen &= ~((a <= query) & (query < b) | (c <= query) & (query < d))
            if own_blocks is not None:
                block = own_blocks.read((self.first + i) // MASK_BLOCK)
                is_seen &= block.to_vector().differs(0.0)
            is_tested = rules.hides or count is not None
            yield i, count, nl.select(is_seen, x, -math.inf) if is_tested else x, derivative
            column.value += float(nl.width())

    def dropout(self) -> "Kept | None":
        if self.rules.scoring.dropout is None:
            return None
        rate, query_seeds, key_seeds = self.rules.scoring.dropout
        share, seed = rate.broadcast(0), self._line(query_seeds, self.query).broadcast(0)
        factor = nl.select(share < 1.0, 1.0 / (1.0 - share), 0.0)
        return Kept(seed, self._line(key_seeds, 0) + self.first, share * float(2**24), factor)

    def _line(self, x: nl.Buffer, row: nl.IntLike) -> nl.Pointer:
        return self.rules.line(x, self.example, self.head, row)


class Kept(NamedTuple):
    """The dropout of one row."""

    seed: nl.Vector
    key_seeds: nl.Pointer
    threshold: nl.Vector
    factor: nl.Vector

    def factors(self, offset: nl.Int, count: nl.Int | None) -> nl.Vector:
        bits = self.seed + self.key_seeds.load(offset, count)
        for shift, factor in HASH_STEPS:
            bits = (bits ^ bits >> shift) * factor
        draw = nl.convert((bits >> 8).view("int32"), "float32")
        return nl.select(draw < self.threshold, 0.0, self.factor)
