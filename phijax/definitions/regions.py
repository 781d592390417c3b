"""Averages within the bins of boxes. They read only what a box covers, and so do their gradients.

A box takes one turn for each sample, or pixel, of a bin. The turns of all boxes are laid end to
end and done in batches, so that the cost is the sum of the boxes' own.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from phijax.core.compat import stop_gradient
from phijax.core.shapes import Shape
from phijax.core.tuning import tuned
from phijax.definitions.indexing import read_at
from phijax.definitions.loops import loop_sum
from phijax.definitions.numerics import weighted

ELEMENTS_PER_STEP = 1 << 23  # enough to fill a GPU
_MOST_TURNS_PER_BOX = 4  # of one step, so that a few small boxes do not pay for a full one


def _result(x: Array, images: Array, *others: Any) -> ShapeDtypeStruct:
    return ShapeDtypeStruct((len(images), x.shape[1], *others[-1]), x.dtype)


@tuned(result=_result)
def mean_of_samples(
    x: Array, images: Array, starts: Array, bins: Array, samples: Array, shape: Shape
) -> Array:
    """`[boxes, channels, *shape]` means of bilinear samples, of which a bin has a grid.

    `images` has that of each box, in order. `starts`, the sides of `bins` and the counts of
    `samples` are `[boxes, 2]`, with rows first.
    """
    return sample_means(x, images, starts, bins, samples, shape, ELEMENTS_PER_STEP)


@tuned(result=lambda x, *_: x)
def mean_of_samples_grad(
    x: Array, images: Array, starts: Array, bins: Array, samples: Array, out_grad: Array
) -> Array:
    geometry = images, starts, bins, samples, out_grad.shape[2:]
    x_grad: Array = jax.vjp(lambda x: mean_of_samples(x, *geometry), x)[1](out_grad)[0]
    return x_grad


def sample_means(
    x: Array, images: Array, starts: Array, bins: Array, samples: Array, shape: Shape, step: int
) -> Array:
    sizes, counts = x.shape[2:], jnp.maximum(samples, 1)
    # Samples lie over half a pixel apart, so those of a huge box mostly miss the image.
    gaps = stop_gradient(jnp.abs(bins / counts))
    reach = jnp.minimum(
        jnp.maximum(samples, 0), jnp.floor((np.array([sizes], gaps.dtype) + 1) / gaps) + 3
    )
    reach = jnp.where(jnp.isfinite(gaps), reach, 1).astype(int)

    def read(box: Array, turn: list[Array], pixels: Array, *of_boxes: Array) -> Array:
        image, start, side, count, turns = (array[box] for array in of_boxes)
        (rows, up), (columns, left) = (
            _neighbours(
                _positions(turn[i], start[:, i], side[:, i], count[:, i], turns[:, i], n, size),
                size,
            )
            for i, (n, size) in enumerate(zip(shape, sizes, strict=True))
        )
        rows, up = rows[:, None, :, :, None], up[:, None, :, :, None, None]
        columns, left = columns[:, :, None], left[None, :, :, None, :, None]
        corners = read_at(pixels, [image[:, None, None], rows, columns], fill=0)
        (a, b), (c, d) = weighted(corners, [up, left])
        return (a + b) + (c + d)

    arrays = jnp.moveaxis(x, 1, -1), images, starts, bins, counts, reach
    turns = jnp.where((images < len(x))[:, None], reach, 0)
    totals = sum_turns(read, turns, (*shape, x.shape[1]), step // 4, *arrays)
    return jnp.moveaxis(totals / counts.prod(1)[:, None, None, None], -1, 1)


def _positions(
    turn: Array, start: Array, side: Array, count: Array, turns: Array, bins: int, size: int
) -> Array:
    """Where this turn's sample lies in each bin along one axis. -2 stands for none."""
    turn, start, side, count, turns = (
        x[:, None].astype(side.dtype) for x in (turn, start, side, count, turns)
    )
    gap = side / count
    first = start + side * np.arange(bins, dtype=side.dtype)[None] + gap / 2
    outside = stop_gradient(jnp.floor((jnp.where(gap > 0, -1, size) - first) / gap))
    number = turn + jnp.where(turns < count, jnp.maximum(outside, 0), 0)
    return jnp.where(number >= count, -2, first + number * gap)


def _neighbours(at: Array, size: int) -> tuple[Array, Array]:
    """The pixels on both sides and their weights, along a new first axis.

    A sample within a pixel of the edge is moved onto it, and one further out reads nothing.
    """
    is_far, at = (at < -1) | (at > size), jnp.clip(at, 0, size - 1)
    low = jnp.floor(at)
    pixels = jnp.stack([low, jnp.minimum(low + 1, size - 1)]).astype(int)
    return jnp.where(is_far[None], size, pixels), jnp.stack([low + 1 - at, at - low])


def sum_turns(
    read: Callable[..., Array], turns: Array, shape: Shape, step: int, *arrays: Array
) -> Array:
    """For each box, the sum of `read(boxes, [rows, columns], *arrays)` over its grid of `turns`.

    `read` gives an array of `shape` for each turn, and a step reads about `step` elements.
    """
    boxes = len(turns)
    if not boxes or not math.prod(shape):
        return jnp.zeros((boxes, *shape), arrays[0].dtype)
    batch = max(min(step // math.prod(shape), _MOST_TURNS_PER_BOX * boxes), 1)

    def term(i: Array, ends: Array, turns: Array, *arrays: Array) -> Array:
        numbers = i * batch + jnp.arange(batch, dtype=i.dtype)
        box = jnp.searchsorted(ends, numbers, "right")
        own = jnp.minimum(box, boxes - 1)
        turn = jnp.divmod(numbers - (ends[own] - turns[own].prod(1)), turns[own, 1])
        # Spare turns are out of range both ways, so that their gradient cannot reach a pixel.
        pixels, images, *others = arrays
        values = read(box, list(turn), pixels, jnp.append(images, len(pixels)), *others)
        return jnp.zeros((boxes, *shape), values.dtype).at[box].add(values, mode="drop")

    ends = jnp.cumsum(turns.prod(1))
    return loop_sum(term, -(-ends[-1] // batch), ends, turns, *arrays)
