"""Kernels for single ops and for their gradients. Importing registers them."""

from phijax.lowering.cpu.native.ops import (  # noqa: F401
    activations,
    convolution,
    ctc,
    draws,
    extrema,
    gathering,
    matmul,
    norms,
    padding,
    pooling,
    powers,
    programs,
    scans,
    sorting,
    sums,
)
