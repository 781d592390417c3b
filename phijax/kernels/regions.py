"""Averages of bilinear samples within boxes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.lax import stop_gradient

from phijax.core.shapes import Shape
from phijax.core.variants.dispatch import tuned
from phijax.kernels.numerics import matmul_precision

_BOXES_PER_BATCH = 32


@tuned
def mean_of_samples(
    x: Array, images: Array, starts: Array, bins: Array, samples: Array, shape: Shape
) -> Array:
    """The samples form a grid, so a weight is the product of a row's and a column's."""

    def for_box(image: Array, start: Array, side: Array, count: Array) -> Array:
        rows, columns = (
            _weights(start[i], side[i], count[i], shape[i], x.shape[2 + i]) for i in (0, 1)
        )
        own = jnp.where(jnp.arange(x.shape[0])[:, None] == image, rows[:, None], 0)
        return jnp.einsum("inh,nchw,jw->cij", own, x, columns, precision=matmul_precision())

    return each_box(for_box, images, starts, bins, samples)


def _weights(start: Array, side: Array, count: Array, bins: int, size: int) -> Array:
    """The mean weight of each pixel in each bin. It sums evenly spaced samples in closed form."""
    count = jnp.maximum(count, 0)
    step = side / jnp.maximum(count, 1)
    first = (start + jnp.arange(bins) * side + step / 2)[:, None]
    first, step = jnp.where(step < 0, first + (count - 1) * step, first), jnp.abs(step)

    def below(edge: Any, inclusive: bool = False) -> tuple[Array, Array]:
        """How many samples lie below `edge`, and the sum of their offsets from each pixel."""
        room = stop_gradient((edge - first) / jnp.maximum(step, 1e-20))
        n = jnp.clip(jnp.floor(room) + 1 if inclusive else jnp.ceil(room), 0, count)
        return n, n * (first + step * (n - 1) / 2 - jnp.arange(size))

    pixels = jnp.arange(size, dtype=start.dtype)
    (before, sum_before), (at, sum_at) = below(pixels - 1), below(pixels)
    after, sum_after = below(pixels + 1)
    # Within a pixel of the edge, a sample is moved onto it.
    rising = at - before + jnp.where(pixels == 0, 0, sum_at - sum_before)
    falling = jnp.where(
        pixels == size - 1, below(size, True)[0] - at, after - at - (sum_after - sum_at)
    )
    return (rising + falling) / jnp.maximum(count, 1)


def each_box(function: Callable[..., Array], *arrays: Array) -> Array:
    if len(arrays[0]) <= _BOXES_PER_BATCH:
        return jax.vmap(function)(*arrays)
    out: Array = lax.map(
        jax.checkpoint(lambda row: function(*row)), arrays, batch_size=_BOXES_PER_BATCH
    )
    return out
