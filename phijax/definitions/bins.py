"""Maxima and means in the bins of boxes, where bins cover whole pixels.

`images` has the image of each box, in order. `rows` and `columns` are `[boxes, 2, bins]`: the
first pixel of each bin and the one after its last, within the map.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.sharding import vary_together
from phijax.core.tuning import tuned
from phijax.definitions.indexing import read_at
from phijax.definitions.regions import ELEMENTS_PER_STEP, sum_turns

_FEWEST_BATCHES = 8


def _argmax_type(x: Array, images: Array, rows: Array, columns: Array) -> ShapeDtypeStruct:
    return ShapeDtypeStruct((len(images), x.shape[1], rows.shape[2], columns.shape[2]), "int32")


@tuned(result=_argmax_type)
def argmax_of_bins(x: Array, images: Array, rows: Array, columns: Array) -> Array:
    """Where in its flat map each bin has its first NaN or else maximum, or -1 if it is empty."""
    return bin_argmax(x, images, rows, columns, ELEMENTS_PER_STEP)


def bin_argmax(x: Array, images: Array, rows: Array, columns: Array, step: int) -> Array:
    """Boxes go by size, in batches of about `step` results, so that few wait for a large one."""
    result = _argmax_type(x, images, rows, columns)
    if not result.size:
        return jnp.zeros(result.shape, result.dtype)
    pixels = lax.collapse(jnp.moveaxis(x, 1, -1), 1, 3)
    sides = [jnp.maximum(edges[:, 1] - edges[:, 0], 1).max(1) for edges in (rows, columns)]

    def of_batch(boxes: Array) -> Array:
        image, (height, width) = images[boxes, None, None], (side[boxes].max() for side in sides)
        (top, bottom), (left, right) = (jnp.unstack(e[boxes], axis=1) for e in (rows, columns))

        def compare(turn: Array, state: list[Array]) -> list[Array]:
            row = jnp.minimum(top + turn // width, bottom - 1)
            column = jnp.minimum(left + turn % width, right - 1)
            place = row[:, :, None] * x.shape[3] + column[:, None]
            value, (best, winner) = pixels[image, place], state
            wins = (~(value <= best) & ~jnp.isnan(best)) | (turn == 0)
            return [jnp.where(wins, value, best), jnp.where(wins, place[..., None], winner)]

        shape = (len(boxes), *result.shape[2:], x.shape[1])
        zeros = [jnp.zeros(shape, dtype) for dtype in (x.dtype, "int32")]
        turns, *start = vary_together([height * width, *zeros, pixels, images])[:3]
        winner = lax.fori_loop(jnp.zeros_like(turns), turns, compare, start)[1]
        is_empty = (bottom <= top)[:, :, None] | (right <= left)[:, None] | (image >= len(x))
        return jnp.moveaxis(jnp.where(is_empty[..., None], -1, winner), -1, 1)

    count, order = len(images), jnp.argsort(sides[0] * sides[1])
    batch = max(min(step // math.prod(result.shape[1:]), count // _FEWEST_BATCHES), 1)
    batches = jnp.pad(order, (-count % batch, 0), mode="edge").reshape(-1, batch)
    return lax.collapse(lax.map(of_batch, batches), 0, 2)[jnp.argsort(order) + -count % batch]


def _mean_type(x: Array, images: Array, rows: Array, columns: Array) -> ShapeDtypeStruct:
    bins = rows.shape[2], columns.shape[2]
    return ShapeDtypeStruct((len(images), x.shape[1] // math.prod(bins), *bins), x.dtype)


@tuned(result=_mean_type)
def mean_of_bins(x: Array, images: Array, rows: Array, columns: Array) -> Array:
    """`[boxes, channels, *bins]` means, each from a map of its own. An empty bin gives 0."""
    return bin_means(x, images, rows, columns, ELEMENTS_PER_STEP)


@tuned(result=lambda x, *_: x)
def mean_of_bins_grad(
    x: Array, images: Array, rows: Array, columns: Array, out_grad: Array
) -> Array:
    x_grad: Array = jax.vjp(lambda x: mean_of_bins(x, images, rows, columns), x)[1](out_grad)[0]
    return x_grad


def bin_means(x: Array, images: Array, rows: Array, columns: Array, step: int) -> Array:
    _, channels, *shape = _mean_type(x, images, rows, columns).shape
    maps = jnp.moveaxis(x.reshape(len(x), channels, *shape, *x.shape[2:]), 1, -1)

    def read(box: Array, turn: list[Array], maps: Array, images: Array, *edges: Array) -> Array:
        at = [own[box, 0] + turn[i][:, None] for i, own in enumerate(edges)]
        row, column = (
            jnp.where(at[i] < own[box, 1], at[i], maps.shape[3 + i]) for i, own in enumerate(edges)
        )
        bins = np.indices(shape, "int32")
        return read_at(
            maps, [images[box, None, None], *bins, row[..., None], column[:, None]], 0, 0
        )

    heights, widths = (jnp.maximum(edges[:, 1] - edges[:, 0], 0) for edges in (rows, columns))
    turns = jnp.where((images < len(x))[:, None], jnp.stack([heights.max(1), widths.max(1)], 1), 0)
    totals = sum_turns(read, turns, (*shape, channels), step, maps, images, rows, columns)
    areas = jnp.maximum(heights[:, :, None] * widths[:, None], 1).astype(x.dtype)
    return jnp.moveaxis(totals / areas[..., None], -1, 1)
