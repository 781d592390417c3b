"""CPU variants of pooling within boxes, in steps that fit the cache."""

from phijax.core.variants import variant
from phijax.definitions.bins import argmax_of_bins, bin_argmax, bin_means, mean_of_bins
from phijax.definitions.regions import mean_of_samples, sample_means

_ELEMENTS_PER_STEP = 1 << 17
_RESULTS_PER_BATCH = 1 << 13


variant("cpu", mean_of_samples)(lambda _, *args: sample_means(*args, step=_ELEMENTS_PER_STEP))
variant("cpu", mean_of_bins)(lambda _, *args: bin_means(*args, step=_ELEMENTS_PER_STEP))
variant("cpu", argmax_of_bins)(lambda _, *args: bin_argmax(*args, step=_RESULTS_PER_BATCH))
