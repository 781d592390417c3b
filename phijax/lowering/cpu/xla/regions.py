"""CPU variants of pooling within boxes, in steps that fit the cache."""

from collections.abc import Callable

from jax import Array

from phijax.core.variants import variant
from phijax.definitions.bins import argmax_of_bins, bin_argmax, bin_means, mean_of_bins
from phijax.definitions.regions import mean_of_samples, sample_means

_ELEMENTS_PER_STEP = 1 << 17
_RESULTS_PER_BATCH = 1 << 13


def _in_steps(function: Callable[..., Array], step: int) -> Callable[..., Array]:
    return lambda result, *args: function(*args, step)


variant("cpu", mean_of_samples)(_in_steps(sample_means, _ELEMENTS_PER_STEP))
variant("cpu", mean_of_bins)(_in_steps(bin_means, _ELEMENTS_PER_STEP))
variant("cpu", argmax_of_bins)(_in_steps(bin_argmax, _RESULTS_PER_BATCH))
