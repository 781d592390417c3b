"""Kernels for the layers between a model's products. Importing registers them."""

from phijax.lowering.cpu.native.layers import chains, copies, means, norms, windows  # noqa: F401
