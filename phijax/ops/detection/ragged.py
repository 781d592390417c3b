"""The boxes of several images, which lie end to end in rows whose number depends on values."""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.shapes import check_at_least
from phijax.core.sharding import vary_together
from phijax.core.value_checks import values_for
from phijax.definitions.indexing import read_at, take_found
from phijax.definitions.suppression import Ranking, rank_above

_SHORTEST = 256


def padded_length(count: int) -> int:
    """One of few lengths, so that a new count seldom compiles anything."""
    length = _SHORTEST
    while length < count:
        length *= 4
    return length


def choose_by_image(
    choose: Callable[[Array, Array], Ranking],
    boxes: Array,
    scores: Array,
    starts: Array,
    windows: Sequence[int] | None,
) -> Ranking:
    """Shows `choose` each image in the shortest window that holds it, so that cost follows size.

    Args:
        choose: It takes `[1, classes, window, 4]` and `[1, classes, window]`, with -inf for the
            scores of other images.
        boxes: `[m, classes, 4]`, with `scores` of `[m, classes]`.
        starts: The first row of each image, and the end of the last.
        windows: Their lengths, ascending. By default any image finds one.

    Returns:
        The chosen rows of all images, ascending, `[1, classes, m]`; and how many each image has,
        `[images, classes, 1]`.
    """
    (total, classes), sizes = scores.shape, jnp.diff(starts)
    ladder = (padded_length(1 << bits) for bits in range(total.bit_length() + 1))
    lengths = sorted({min(x, total) for x in (ladder if windows is None else windows)} - {0})
    order = jnp.argsort(sizes).astype("int32")
    bounds = jnp.searchsorted(sizes[order], np.int32([0, *lengths]), "right").astype("int32")

    def mark(length: int, turn: Array, state: list[Array]) -> list[Array]:
        (marks, counts), image = state, order[turn]
        first = jnp.minimum(starts[image], total - length)
        own, table = (
            lax.dynamic_slice_in_dim(x, first, length).swapaxes(0, 1)[None] for x in (boxes, scores)
        )
        rows = first + lax.broadcasted_iota("int32", table.shape, 2)
        is_own = (starts[image] <= rows) & (rows < starts[image + 1])
        kept = choose(own, jnp.where(is_own, table, -np.inf))
        chosen = jnp.where(kept.is_taken, first + kept.positions, total)[0]
        marks = marks.at[np.arange(classes)[:, None], chosen].set(1, mode="drop")
        return [marks, lax.dynamic_update_slice_in_dim(counts, kept.counts, image, 0)]

    state = [jnp.zeros((classes, total), "float32"), jnp.zeros((len(sizes), classes, 1), "int32")]
    *state, _, _, _ = vary_together([*state, boxes, scores, starts])
    for i, length in enumerate(lengths if len(sizes) else ()):
        state = lax.fori_loop(bounds[i], bounds[i + 1], functools.partial(mark, length), state)
    # Of equal scores, the earlier ranks first.
    return Ranking(rank_above(state[0][None], 0, -1).positions, state[1])


def gather_rows(
    gather: Callable[[int], list[Array]], kept: Ranking, size: int | None
) -> list[Array]:
    """Calls `gather`, which gives arrays of so many rows and then the counts by image.

    With no `size`, the arrays have exactly the rows that are kept.
    """
    if size is not None:
        return gather(size)
    total = int(values_for("size", "scores", kept.counts).sum())
    *arrays, counts = gather(min(padded_length(total), kept.positions.size))
    return [*(take_found(x, np.arange(total), 0) for x in arrays), counts]


def locate_rows(counts: Array, size: int) -> tuple[Array, Array, Array, Array]:
    """The image, group and slot of each of `size` rows, and how many of them each image has.

    `counts` is `[images, groups, 1]`. A spare row lies in the image after the last.
    """
    check_at_least(0, size=size)
    (images, groups, _), rows = counts.shape, jnp.arange(size, dtype="int32")
    starts = jnp.cumulative_sum(counts.ravel(), dtype="int32", include_initial=True)
    flat = jnp.zeros_like(rows).at[starts].add(1, mode="drop").cumsum(dtype="int32") - 1
    image, group = jnp.divmod(flat, groups) if groups else (jnp.full_like(flat, images), flat)
    by_image = jnp.diff(jnp.minimum(starts[np.arange(images + 1) * groups], size))
    return image, group, rows - read_at(starts, [flat], fill=0), by_image
