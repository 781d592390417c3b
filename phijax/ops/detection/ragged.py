"""Lays the boxes that each image keeps end to end, in rows whose number depends on values."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.shapes import check_at_least
from phijax.core.value_checks import values_for
from phijax.kernels.indexing import read_at, take_found
from phijax.kernels.suppression import Ranking

_SHORTEST = 256


def padded_length(count: int) -> int:
    """One of few lengths, so that a new count seldom compiles anything."""
    length = _SHORTEST
    while length < count:
        length *= 4
    return length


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
    flat = jnp.searchsorted(starts, rows, "right").astype("int32") - 1
    image, group = jnp.divmod(flat, groups) if groups else (jnp.full_like(flat, images), flat)
    by_image = jnp.diff(jnp.minimum(starts[np.arange(images + 1) * groups], size))
    return image, group, rows - read_at(starts, [flat], fill=0), by_image
