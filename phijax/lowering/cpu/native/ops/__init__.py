"""Kernels for single ops and for their gradients. Importing registers them."""

from phijax.lowering.cpu.native.ops import convolution, matmul, norms, pooling, sums  # noqa: F401
