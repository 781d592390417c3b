"""Kernels for single ops and for their gradients. Importing registers them."""

from phijax.lowering.cpu.native.ops import (  # noqa: F401
    convolution,
    ctc,
    extrema,
    matmul,
    norms,
    pooling,
    powers,
    scans,
    sorting,
    sums,
)
