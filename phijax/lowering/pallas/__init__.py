"""Mosaic GPU kernels. Importing this package registers them, and imports Pallas."""

from phijax.lowering.pallas import pad, scalar_functions, sums  # noqa: F401
