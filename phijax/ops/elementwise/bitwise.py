"""Bitwise logic and shifts, on bools and integers."""

from __future__ import annotations

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.conversion import Number
from phijax.core.dtypes import INTEGER, INTEGRAL, HostArray, NumpyDtype, check_dtype, promote
from phijax.core.op import op
from phijax.core.parameters import Flag, Operand, Tensor, Traced, promoted_number
from phijax.core.shapes import broadcast_shape
from phijax.core.width import Overflow
from phijax.definitions import bitwise

__all__ = [
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
]

_SHIFTS_ALL_OUT = 64


def _bit_pattern(name: str, value: Number, peer: NumpyDtype) -> HostArray:
    """Takes a mask in either signedness, as in `int8_array & 0xFF` and `uint8_array & ~1`."""
    if isinstance(value, int) and peer in INTEGER:
        limits = np.iinfo(peer)
        if -(2 ** (limits.bits - 1)) <= value < 2**limits.bits:
            value = (value - limits.min) % 2**limits.bits + limits.min
    return promoted_number(name, value, peer)


def _shift_count(name: str, value: Number, peer: NumpyDtype) -> HostArray:
    if isinstance(value, int) and not 0 <= value < _SHIFTS_ALL_OUT:
        value = _SHIFTS_ALL_OUT
    return promoted_number(name, value, peer)


def _shifted_size(_: Any, operands: dict[str, Array]) -> Array:
    return jnp.ldexp(operands["x"], operands["y"].astype(int))


def _loses_bits(result: Array, operands: dict[str, Array]) -> Array:
    x, count = operands["x"], operands["y"].astype(result.dtype)
    return (count >= 0) & (count < _SHIFTS_ALL_OUT) & (result >> count != x)


Bits = Annotated[Array | Any, Traced(_bit_pattern)]
Count = Annotated[Array | Any, Traced(_shift_count)]


@op(layout="pointwise")
def bitwise_and(x: Bits, y: Bits) -> Array:
    """`x & y`, broadcast and promoted. A Python integer takes the dtype of the array.

    Example:
        >>> px.bitwise_and([12, 10], 6)
        Array([4, 2], dtype=int32)
    """
    return bitwise.bitwise_and(*_pair(x, y))


@op(layout="pointwise")
def bitwise_or(x: Bits, y: Bits) -> Array:
    """`x | y`, broadcast and promoted. A Python integer takes the dtype of the array.

    Example:
        >>> px.bitwise_or([12, 10], 6)
        Array([14, 14], dtype=int32)
    """
    return bitwise.bitwise_or(*_pair(x, y))


@op(layout="pointwise")
def bitwise_xor(x: Bits, y: Bits) -> Array:
    """`x ^ y`, broadcast and promoted. A Python integer takes the dtype of the array.

    Example:
        >>> px.bitwise_xor([True, True], [True, False])
        Array([False,  True], dtype=bool)
    """
    return bitwise.bitwise_xor(*_pair(x, y))


@op(layout="pointwise")
def bitwise_not(x: Tensor) -> Array:
    """`~x`, which for bools is logical negation.

    Example:
        >>> px.bitwise_not([0, -6])
        Array([-1,  5], dtype=int32)
    """
    check_dtype(INTEGRAL, x=x)
    return bitwise.bitwise_not(x)


@op(layout="pointwise", overflow=Overflow(estimate=_shifted_size, wraps=_loses_bits))
def bitwise_left_shift(x: Operand, y: Count, is_arithmetic: Flag = True) -> Array:
    """`x << y`. A negative count, or one of the dtype's width or more, gives 0.

    Arithmetic and logical left shifts are the same operation. A bool shifts as a 1-bit integer.

    Example:
        >>> px.bitwise_left_shift(jnp.int8(3), jnp.int8([1, 6, 8, -1]))
        Array([  6, -64,   0,   0], dtype=int8)
    """
    return bitwise.shift_left(*_pair(x, _saturated(y)))


@op(layout="pointwise")
def bitwise_right_shift(x: Operand, y: Count, is_arithmetic: Flag = True) -> Array:
    """`x >> y`, which copies the sign bit of a signed integer unless `is_arithmetic` is False.

    A negative count, or one of the dtype's width or more, shifts every bit out: that leaves 0, or
    -1 where a sign bit is copied. A bool shifts as a 1-bit unsigned integer.

    Example:
        >>> px.bitwise_right_shift(jnp.int8(-8), jnp.int8([1, 8]))
        Array([-4, -1], dtype=int8)
        >>> px.bitwise_right_shift(jnp.int8(-8), 1, is_arithmetic=False)
        Array(124, dtype=int8)
    """
    x, y = _pair(x, _saturated(y))
    if is_arithmetic or x.dtype == bool:
        return bitwise.shift_right(x, y)
    unsigned = f"uint{8 * x.dtype.itemsize}"
    return bitwise.shift_right(x.astype(unsigned), y.astype(unsigned)).astype(x.dtype)


def _pair(x: Array, y: Array) -> list[Array]:
    broadcast_shape(x=x, y=y)
    return promote(INTEGRAL, x=x, y=y)


def _saturated(count: Array) -> Array:
    """Keeps a traced Python count, such as 256, from wrapping to 0 in an 8-bit operand's dtype."""
    if not jax.typeof(count).weak_type or count.dtype not in INTEGER:
        return count
    return jnp.where(count < 0, _SHIFTS_ALL_OUT, jnp.minimum(count, _SHIFTS_ALL_OUT))
