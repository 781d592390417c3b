"""Kernels for the layers between a model's products. Importing registers them."""

from phijax.lowering.cpu.native.layers import (  # noqa: F401
    attention,
    attention_grad,
    chains,
    copies,
    maxima,
    means,
    messages,
    norms,
    optimizers,
    recurrent,
    recurrent_grad,
    windows,
)
