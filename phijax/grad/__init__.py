"""Phi's gradient kernels, each callable by itself.

For complex numbers they follow Paddle's convention, the conjugate of `jax.grad`'s.
"""

from phijax.grad.complex import (
    abs_double_grad,
    abs_grad,
    angle_grad,
    as_real_grad,
    complex_grad,
    imag_grad,
    real_grad,
)
from phijax.grad.expand import expand_as_grad, expand_grad
from phijax.grad.pad import pad3d_grad, pad_grad

__all__ = [
    "abs_double_grad",
    "abs_grad",
    "angle_grad",
    "as_real_grad",
    "complex_grad",
    "expand_as_grad",
    "expand_grad",
    "imag_grad",
    "pad3d_grad",
    "pad_grad",
    "real_grad",
]
