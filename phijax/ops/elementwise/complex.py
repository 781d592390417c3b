"""Building complex numbers and taking them apart."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import COMPLEX, NUMERIC, REAL, check_dtype, make_complex, promote
from phijax.core.op import op
from phijax.core.parameters import Operand, Tensor
from phijax.core.shapes import broadcast_shape
from phijax.core.width import ARITHMETIC
from phijax.definitions import complex as complex_definitions
from phijax.definitions.complex import join_pairs
from phijax.grad.complex import (
    abs_grad,
    angle_grad,
    as_real_grad,
    complex_grad,
    imag_grad,
    real_grad,
)

__all__ = ["abs", "angle", "as_complex", "as_real", "complex", "conj", "imag", "real"]


@op(grad=real_grad, layout="pointwise")
def real(x: Tensor) -> Array:
    """The real part. A real array is returned as it is.

    Example:
        >>> px.real([1 + 2j, 3 - 4j])
        Array([1., 3.], dtype=float32)
    """
    check_dtype(NUMERIC, x=x)
    return jnp.real(x)


@op(grad=imag_grad, layout="pointwise")
def imag(x: Tensor) -> Array:
    """The imaginary part, which is zero for a real array.

    Example:
        >>> px.imag([1 + 2j, 3 - 4j])
        Array([ 2., -4.], dtype=float32)
    """
    check_dtype(NUMERIC, x=x)
    return jnp.imag(x)


@op(layout="pointwise")
def conj(x: Tensor) -> Array:
    """The complex conjugate. A real array is returned as it is.

    Example:
        >>> px.conj([1 + 2j, 3 - 4j])
        Array([1.-2.j, 3.+4.j], dtype=complex64)
    """
    check_dtype(NUMERIC, x=x)
    return jnp.conj(x)


@op(grad=abs_grad, layout="pointwise", overflow=ARITHMETIC, recomputes=True)
def abs(x: Tensor) -> Array:
    """`|x|`, which is real for a complex array. The lowest signed integer stays as it is.

    Example:
        >>> px.abs([3 + 4j, -2 + 0j])
        Array([5., 2.], dtype=float32)
    """
    check_dtype(NUMERIC, x=x)
    return complex_definitions.abs(x)


@op(grad=angle_grad, layout="pointwise", recomputes=True)
def angle(x: Tensor) -> Array:
    """The argument `atan2(imag, real)`, from -pi to pi.

    A real number gives pi if it is below zero, NaN if it is NaN, and otherwise 0, also for -0.0.
    Integers give float64.

    Example:
        >>> px.angle([1j, -1 + 0j])
        Array([1.5707964, 3.1415927], dtype=float32)
    """
    check_dtype(NUMERIC, x=x)
    return complex_definitions.angle(x)


@op(grad=complex_grad, wrt=("real", "imag"), layout="pointwise")
def complex(real: Operand, imag: Operand) -> Array:
    """`real + imag j`, broadcast and promoted. Half precision gives complex64.

    Example:
        >>> px.complex([1.0, 2.0], jnp.inf)
        Array([1.+infj, 2.+infj], dtype=complex64)
    """
    broadcast_shape(real=real, imag=imag)
    return make_complex(*promote(REAL, real=real, imag=imag))


@op
def as_complex(x: Tensor) -> Array:
    """Joins the pairs along a last axis of size 2 into complex numbers.

    Example:
        >>> px.as_complex([[1.0, 2.0], [3.0, 4.0]])
        Array([1.+2.j, 3.+4.j], dtype=complex64)
    """
    return join_pairs("x", x)


@op(grad=as_real_grad)
def as_real(x: Tensor) -> Array:
    """Splits complex numbers into pairs along a new last axis of size 2.

    Example:
        >>> px.as_real([1 + 2j, 3 + 4j])
        Array([[1., 2.],
               [3., 4.]], dtype=float32)
    """
    check_dtype(COMPLEX, x=x)
    return complex_definitions.as_real(x)
