"""The CPU variant of averaging samples in boxes."""

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.shapes import Shape
from phijax.core.variants.registry import variant
from phijax.kernels.regions import mean_of_samples


@variant("cpu", mean_of_samples, opaque=True)
def _mean_of_samples(
    result: ShapeDtypeStruct,
    x: Array,
    images: Array,
    starts: Array,
    bins: Array,
    samples: Array,
    shape: Shape,
) -> Array:
    """Reads just the pixels around each sample, in a loop as long as that box needs."""
    pixels, sizes = jnp.moveaxis(x, 1, -1), x.shape[2:]

    def for_box(box: tuple[Array, Array, Array, Array]) -> Array:
        image, start, side, count = box
        # Samples lie over half a pixel apart, so those of a huge box mostly miss the image.
        step = side / jnp.maximum(count, 1)
        reach = jnp.minimum(
            jnp.maximum(count, 0), jnp.floor((jnp.array(sizes) + 1) / jnp.abs(step)) + 3
        ).astype(int)

        def along(i: int, turn: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            first = start[i] + side[i] * jnp.arange(shape[i]) + step[i] / 2
            skipped = jnp.floor((jnp.where(step[i] > 0, -1, sizes[i]) - first) / step[i])
            number = turn + jnp.where(reach[i] < count[i], jnp.maximum(skipped, 0), 0)
            return _neighbours(jnp.where(number < count[i], first + number * step[i], -2), sizes[i])

        def add_sample(turn: Array, total: Array) -> Array:
            (rows, up), (columns, left) = along(0, turn // reach[1]), along(1, turn % reach[1])
            for i, j in np.ndindex(2, 2):
                total += (up[i][:, None] * left[j])[..., None] * pixels[
                    image, rows[i][:, None], columns[j]
                ]
            return total

        turns = jnp.where(image < len(x), reach.prod(), 0)
        total: Array = lax.fori_loop(0, turns, add_sample, jnp.zeros((*shape, x.shape[1]), x.dtype))
        return total / jnp.maximum(count, 1).prod()

    return jnp.moveaxis(lax.map(for_box, (images, starts, bins, samples)), -1, 1)


def _neighbours(at: Array, size: int) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    is_near = (at >= -1) & (at <= size)
    at = jnp.clip(at, 0, size - 1)
    low = at.astype(int)
    return (low, jnp.minimum(low + 1, size - 1)), (is_near * (low + 1 - at), is_near * (at - low))
