"""CPU variants of averaging within boxes, in steps that fit the cache."""

from jax import Array, ShapeDtypeStruct

from phijax.core.shapes import Shape
from phijax.core.variants.registry import variant
from phijax.kernels.regions import bin_means, mean_of_bins, mean_of_samples, sample_means

_ELEMENTS_PER_STEP = 1 << 17


@variant("cpu", mean_of_samples)
def _mean_of_samples(
    result: ShapeDtypeStruct,
    x: Array,
    images: Array,
    starts: Array,
    bins: Array,
    samples: Array,
    shape: Shape,
) -> Array:
    return sample_means(x, images, starts, bins, samples, shape, _ELEMENTS_PER_STEP)


@variant("cpu", mean_of_bins)
def _mean_of_bins(
    result: ShapeDtypeStruct, maps: Array, images: Array, low: Array, high: Array
) -> Array:
    return bin_means(maps, images, low, high, _ELEMENTS_PER_STEP)
