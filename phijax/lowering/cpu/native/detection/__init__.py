"""Kernels whose work depends on values, as that of detection does. Importing registers them."""

from phijax.lowering.cpu.native.detection import bins, ranking, samples, suppression  # noqa: F401
