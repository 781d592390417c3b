"""Sequences of different lengths that lie one after another, and attention within each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.dtypes import INTEGER, check_dtype
from phijax.core.errors import ArgumentValueError, ErrorTemplate
from phijax.core.shapes import check_at_least, check_rank, check_shape
from phijax.core.value_checks import check_values, outside
from phijax.definitions.attention import Attended, attend, weights_of
from phijax.definitions.attention_scores import Masks, Options, Scoring, Window
from phijax.ops.attention.arguments import Randomness


class Sequences(NamedTuple):
    """Where each starts among `total` tokens, and how many of them it uses.

    `longest` is a static bound on the lengths.
    """

    starts: Array
    lengths: Array
    total: int
    longest: int

    def places(self) -> tuple[Array, Array]:
        """Each token's sequence, and its position there, which for padding is past the length."""
        tokens = jnp.arange(self.total, dtype=np.int32)
        owners = jnp.maximum(jnp.searchsorted(self.starts, tokens, "right") - 1, 0)
        return owners, tokens - self.starts[owners]

    def without_padding(self, x: Array) -> Array:
        """`[total, heads, size]` with zeros for the padding, which may hold anything."""
        owners, positions = self.places()
        return jnp.where((positions < self.lengths[owners])[:, None, None], x, 0)

    def pad(self, x: Array, fill: float = 0) -> Array:
        """From `[total, ...]` to `[sequences, longest, ...]`."""
        positions = jnp.arange(self.longest, dtype=np.int32)[None]
        is_used = positions < self.lengths[:, None]
        tokens = jnp.where(is_used, self.starts[:, None] + positions, self.total)
        return x.at[tokens].get(mode="fill", fill_value=fill)

    def unpad(self, x: Array) -> Array:
        return x.at[self.places()].get(mode="fill", fill_value=0)

    def using(self, name: str, lengths: Array | None, offsets: str) -> "Sequences":
        """The same, of which only the first `lengths` tokens count."""
        if lengths is None:
            return self
        check_dtype(INTEGER, **{name: lengths})
        check_shape(self.lengths.shape, **{name: lengths})
        error = ErrorTemplate(ArgumentValueError, name, f"lengths from 0 to those of {offsets}")
        check_values(
            lambda x, ends: ((x < 0) | (x > ends[1:] - ends[:-1]), x), error, name, offsets
        )
        return self._replace(lengths=lengths.astype(np.int32).clip(0, self.lengths))


def check_offsets(name: str, offsets: Array, most: int | None) -> None:
    """Along the last axis, they must start at 0, never fall, and stay within `most`."""
    check_dtype(INTEGER, **{name: offsets})

    def find(x: Any) -> tuple[Any, Any]:
        before = x.__array_namespace__().concat([0 * x[..., :1], x[..., :-1]], axis=-1)
        return (x < before) | outside(x, 0, 2**31 - 1 if most is None else most), x

    limit = "" if most is None else f", up to {most}"
    check_values(find, ErrorTemplate(ArgumentValueError, name, f"offsets that never fall{limit}"))
    first = ErrorTemplate(ArgumentValueError, name, "offsets that start at 0")
    check_values(lambda x: (x[..., :1] != 0, x[..., :1]), first)


def read_sequences(
    side: str, offsets: Array, total: int, longest: int | None, is_padded: bool = False
) -> Sequences:
    """From `cu_seqlens_<side>` and `max_seqlen_<side>`. If padded, each takes up the latter."""
    name, bound = f"cu_seqlens_{side}", f"max_seqlen_{side}"
    check_rank(1, **{name: offsets})
    if len(offsets) < 2:
        raise ArgumentValueError(name, "2 offsets or more", f"shape {list(offsets.shape)}")
    check_offsets(name, offsets, total)
    count = len(offsets) - 1
    most = longest if longest is not None else total // count if is_padded else total
    check_at_least(0, **{bound: most})
    if is_padded and count * most != total:
        raise ArgumentValueError(bound, f"the {total} tokens divided by {count} sequences", most)
    error = ErrorTemplate(ArgumentValueError, name, f"lengths of at most {bound}, {most}")
    check_values(lambda x: (outside(x[1:] - x[:-1], -np.inf, most), x[1:] - x[:-1]), error)
    offsets = offsets.astype(np.int32).clip(0, total)
    starts = jnp.arange(count, dtype=np.int32) * most if is_padded else offsets[:-1]
    return Sequences(starts, jnp.diff(offsets).clip(0, most), total, most)


def read_pairs(
    cu_seqlens: tuple[Array, Array],
    totals: tuple[int, int],
    longest: Sequence[int | None],
    is_padded: bool = False,
) -> list[Sequences]:
    """Those of the queries, and of the keys."""
    sides = zip("qk", cu_seqlens, totals, longest, strict=True)
    pair = [read_sequences(*side, is_padded) for side in sides]
    check_shape(cu_seqlens[0].shape, cu_seqlens_k=cu_seqlens[1])
    return pair


def spans_around(own_keys: Array, lengths: Array, window: Window) -> Array:
    """The start and stop of each query's window, along a new last axis."""
    (left, right), (own_keys, lengths) = window, jnp.broadcast_arrays(own_keys, lengths)
    start = 0 * lengths if left is None else own_keys - min(left, 2**30)
    stop = lengths if right is None else own_keys + min(right, 2**30) + 1
    return jnp.stack([start.clip(0, lengths), stop.clip(0, lengths)], -1)


class Within(NamedTuple):
    """Attention within each sequence, of arrays that are `[total, heads, size]`.

    Attributes:
        diagonals: For each sequence, its first query's own key. By default the last ones meet.
    """

    queries: Sequences
    keys: Sequences
    options: Options
    scale: Array | None = None
    randomness: Randomness | None = None
    diagonals: Array | None = None

    def padded_shape(self, heads: int) -> tuple[int, ...]:
        return len(self.queries.starts), heads, self.queries.longest, self.keys.longest

    def packed(self, q: Array, k: Array, v: Array) -> Attended:
        """As one example, of whose keys each query sees a span."""
        owners, positions = self.queries.places()
        spans = self._spans(owners, positions) + self.keys.starts[owners][:, None]
        q, (k, v) = self.queries.without_padding(q), map(self.keys.without_padding, (k, v))
        return self._attend(q[None], k[None], v[None], Masks(spans=spans[None, None]))[0]

    def padded(
        self, q: Array, k: Array, v: Array, bias: Array | None, gives_weights: bool
    ) -> tuple[Attended, Array | None]:
        """As a batch, for a bias or weights of `padded_shape`."""
        owners, positions = jnp.indices((len(self.queries.starts), self.queries.longest), np.int32)
        masks = Masks(bias, self._spans(owners, positions)[:, None])
        q, (k, v) = self.queries.pad(q), map(self.keys.pad, (k, v))
        done, scoring, options = self._attend(q, k, v, masks)
        if not gives_weights:
            return done, None
        return done, weights_of(q, k, scoring, options, done).astype(q.dtype)

    def _spans(self, owners: Array, positions: Array) -> Array:
        """Padding gets an empty span at the end, so that spans never decrease."""
        queries, keys = self.queries.lengths[owners], self.keys.lengths[owners]
        first = keys - queries if self.diagonals is None else self.diagonals[owners]
        spans = spans_around(first + positions, keys, self.options.window)
        return jnp.where((positions < queries)[..., None], spans, keys[..., None])

    def _attend(
        self, q: Array, k: Array, v: Array, masks: Masks
    ) -> tuple[Attended, Scoring, Options]:
        dropout = self.randomness.dropout(q, k) if self.randomness else None
        scoring = Scoring(self.scale, masks, dropout)
        options = Options(softcap=self.options.softcap)
        return attend(q, k, v, scoring, options), scoring, options
