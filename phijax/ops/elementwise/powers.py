"""Powers, roots, exponentials and logarithms."""

from __future__ import annotations

import builtins
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import COMPLEX, INTEGER, NUMERIC, REAL, SUMMABLE
from phijax.core.op import elementwise
from phijax.core.parameters import Coefficient, Factor, Operand
from phijax.core.selected_rows import ON_STORED_ROWS
from phijax.core.shapes import broadcast_shape
from phijax.core.width import ARITHMETIC, Overflow
from phijax.definitions import complex_math
from phijax.definitions.elementary import power_of
from phijax.definitions.numerics import log_one_plus, straight_through
from phijax.grad.powers import elementwise_pow_grad, pow_grad

__all__ = [
    "elementwise_pow",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "logit",
    "pow",
    "rsqrt",
    "sqrt",
    "square",
]

_EXPONENT_BITS = 6
_POWERS = Overflow(estimate=lambda _, a: a["x"] ** jnp.maximum(jnp.trunc(a["y"]), 0))


@elementwise(SUMMABLE, grad=elementwise_pow_grad, wrt=("x", "y"), overflow=_POWERS)
def elementwise_pow(x: Operand, y: Operand) -> Array:
    """`x ** y`. Integers are exact, and a negative integer exponent rounds toward 0.

    Example:
        >>> px.elementwise_pow([2, 3, 2], [10, 2, -1])
        Array([1024,    9,    0], dtype=int32)
    """
    return _integer_power(x, y) if x.dtype in INTEGER else jnp.power(x, y)


@elementwise(SUMMABLE, grad=pow_grad, overflow=_POWERS)
def pow(x: Operand, y: Coefficient = 1) -> Array:
    """`x ** y` for one number `y`, in the dtype of `x`: for integers, `y` must be whole.

    Example:
        >>> px.pow([2.0, 3.0], 2)
        Array([4., 9.], dtype=float32)
    """
    return _integer_power(x, y) if x.dtype in INTEGER else power_of(x, y)


def _integer_power(x: Array, y: Array) -> Array:
    """By squaring. From an exponent of 64 on, only the bases -1, 0 and 1 do not overflow."""
    out, square = jnp.ones(broadcast_shape(x=x, y=y), x.dtype), x
    for bit in range(_EXPONENT_BITS):
        out, square = jnp.where((y >> bit) & 1, out * square, out), square * square
    out *= _power_near_one(square, y >> _EXPONENT_BITS)
    vanishes = jnp.where(y < 0, jnp.abs(x) != 1, (y >> _EXPONENT_BITS > 0) & (x & 1 == 0))
    return jnp.where(vanishes, 0, out)


def _power_near_one(x: Array, n: Array) -> Array:
    """The wrapped `x ** n` where the low byte of `x` is 1, as in the 64th power of an odd number.

    Each term of the binomial series ends in one more byte of zeros, so few are needed.
    """
    total = term = jnp.ones_like(x)
    for k in range(1, x.dtype.itemsize):
        twos = (k & -k).bit_length() - 1
        inverse = np.uint64(builtins.pow(k >> twos, -1, 2**64)).astype(x.dtype)
        term = term * (n - (k - 1)) * ((x - 1) >> twos) * inverse
        total += term
    return total


@elementwise(SUMMABLE, overloads=ON_STORED_ROWS, overflow=ARITHMETIC)
def square(x: Operand) -> Array:
    """`x * x`. `x` may be a `SelectedRows`.

    Example:
        >>> px.square([2, -3])
        Array([4, 9], dtype=int32)
    """
    return jnp.square(x)


@elementwise(NUMERIC, to_float=True, overloads=ON_STORED_ROWS)
def sqrt(x: Operand) -> Array:
    """The square root, which is NaN for a negative real number. `x` may be a `SelectedRows`.

    Example:
        >>> px.sqrt([4.0, 0.25])
        Array([2. , 0.5], dtype=float32)
    """
    return complex_math.sqrt(x)


@elementwise(NUMERIC, to_float=True)
def rsqrt(x: Operand) -> Array:
    """`1 / sqrt(x)`.

    Example:
        >>> px.rsqrt([4.0, 0.0])
        Array([0.5, inf], dtype=float32)
    """
    return lax.rsqrt(x)


@elementwise(NUMERIC, to_float=True)
def exp(x: Operand) -> Array:
    """`e ** x`.

    Example:
        >>> px.round(px.exp([0.0, 1.0]), 3)
        Array([1.   , 2.718], dtype=float32)
    """
    return complex_math.exp(x)


@elementwise(NUMERIC, to_float=True)
def expm1(x: Operand) -> Array:
    """`e ** x - 1`, with all its digits near 0.

    Example:
        >>> px.expm1(1e-10)
        Array(1.e-10, dtype=float32)
    """
    return complex_math.expm1(x)


@elementwise(NUMERIC, to_float=True)
def log(x: Operand) -> Array:
    """The natural logarithm.

    Example:
        >>> px.log([1.0, 0.0])
        Array([  0., -inf], dtype=float32)
    """
    return complex_math.log(x)


@elementwise(NUMERIC, to_float=True)
def log1p(x: Operand) -> Array:
    """`log(1 + x)`, with all its digits near 0.

    Example:
        >>> px.log1p(1e-10)
        Array(1.e-10, dtype=float32)
    """
    return complex_math.log1p(x)


@elementwise(NUMERIC, to_float=True)
def log2(x: Operand) -> Array:
    """The logarithm to base 2, which is exact for a power of 2.

    Example:
        >>> px.log2([0.5, 8192.0])
        Array([-1., 13.], dtype=float32)
    """
    return _logarithm(x, 2)


@elementwise(NUMERIC, to_float=True)
def log10(x: Operand) -> Array:
    """The logarithm to base 10, which is exact for a power of 10.

    Example:
        >>> px.log10([0.01, 1000.0])
        Array([-2.,  3.], dtype=float32)
    """
    return _logarithm(x, 10)


def _logarithm(x: Array, base: int) -> Array:
    """A quotient of logarithms can fall just short of a whole number, which `floor` would show."""
    estimate = complex_math.log(x)
    if x.dtype in COMPLEX:
        return lax.complex(estimate.real / math.log(base), estimate.imag / math.log(base))
    estimate /= math.log(base)
    reach = int(math.log(np.finfo(x.dtype).max, base) - 1e-6)
    powers = np.array(
        [base**n if n >= 0 else 1 / base**-n for n in range(-reach, reach + 1)], x.dtype
    )
    whole = jnp.round(stop_gradient(estimate))
    is_power = (jnp.asarray(powers)[(whole + reach).astype(int)] == x) & (x > 0)
    return straight_through(jnp.where(is_power, whole, estimate), estimate)


@elementwise(REAL, to_float=True, recomputes=True)
def logit(x: Operand, eps: Factor = 0.0) -> Array:
    """`log(x / (1 - x))`. With an `eps` above 0, `x` is first clipped to `[eps, 1 - eps]`.

    Example:
        >>> px.logit([0.0, 0.5, 1.0])
        Array([-inf,   0.,  inf], dtype=float32)
    """
    x = jnp.where((eps > 0) & (x < eps), eps, jnp.where((eps > 0) & (x > 1 - eps), 1 - eps, x))
    return jnp.log(x) - log_one_plus(-x)
