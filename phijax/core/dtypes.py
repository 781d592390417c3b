"""Dtype checks and promotion."""

import functools
import reprlib
import typing
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.errors import ArgumentTypeError

NumpyDtype = np.dtype[Any]


class Kind(NamedTuple):
    """A set of dtypes, and what error messages call it."""

    description: str
    members: tuple[Any, ...]

    def __contains__(self, dtype: Any) -> bool:
        return _is_member(dtype, self.members)


@functools.cache
def _is_member(dtype: NumpyDtype, members: tuple[Any, ...]) -> bool:
    return any(jnp.issubdtype(dtype, member) for member in members)


BOOLEAN = Kind("the dtype bool", (jnp.bool_,))
INTEGER = Kind("an integer dtype", (jnp.integer,))
INTEGRAL = Kind("a bool or integer dtype", (jnp.bool_, jnp.integer))
FLOATING = Kind("a real floating dtype", (jnp.floating,))
REAL = Kind("a real dtype", (jnp.bool_, jnp.integer, jnp.floating))
REAL_NUMBER = Kind("an integer or real floating dtype", (jnp.integer, jnp.floating))
COMPLEX = Kind("a complex dtype", (jnp.complexfloating,))
INEXACT = Kind("a floating or complex dtype", (jnp.inexact,))
SUMMABLE = Kind("a numeric dtype other than bool", (jnp.number,))
NUMERIC = Kind("a bool or numeric dtype", (jnp.bool_, jnp.number))


def check_dtype(kind: Kind, **arrays: Array | np.ndarray[Any, Any]) -> None:
    """Refuses any of the named arrays whose dtype is not of `kind`."""
    for name, array in arrays.items():
        if array.dtype not in kind:
            raise ArgumentTypeError(name, kind.description, array.dtype)


def common_dtype(kind: Kind, **arrays: Array) -> NumpyDtype:
    """The dtype that the named arrays, each of which must be of `kind`, promote to."""
    check_dtype(kind, **arrays)
    common: NumpyDtype = jnp.result_type(*arrays.values())
    if common not in kind:  # uint64 with a signed type
        received = " and ".join(str(array.dtype) for array in arrays.values())
        expected = f"types that promote to {kind.description}"
        raise ArgumentTypeError(" and ".join(arrays), expected, received)
    return common


def promote(kind: Kind, **arrays: Array) -> list[Array]:
    """Casts the named arrays, each of which must be of `kind`, to their common dtype."""
    common = common_dtype(kind, **arrays)
    return [array.astype(common) for array in arrays.values()]


def canonical(dtype: Any) -> NumpyDtype:
    """`dtype`, or its 32-bit counterpart if 64-bit types are off."""
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def widened(dtype: NumpyDtype) -> NumpyDtype:
    """float32 for the floats that are narrower, and otherwise `dtype`."""
    return np.dtype("float32") if dtype in FLOATING and dtype.itemsize < 4 else dtype


def summed(dtype: NumpyDtype) -> NumpyDtype:
    """The dtype of a sum. Like Paddle, it widens bools and 32-bit integers only."""
    if dtype == np.bool_ or (dtype in INTEGER and dtype.itemsize == 4):
        return canonical("uint64" if dtype.kind == "u" else "int64")
    return dtype


def convert(x: Array, dtype: Any) -> Array:
    """Casts `x`. A real dtype takes the real part of a complex number."""
    dtype = canonical(dtype)
    return (x if dtype in COMPLEX or dtype == np.bool_ else x.real).astype(dtype)


def to_inexact(x: Array) -> Array:
    """Casts bools and integers to the default float."""
    return x if x.dtype in INEXACT else x.astype(float)


def widen_half(x: Array) -> Array:
    """Casts float16 and bfloat16 to float32: for sums, and for the parts of a complex number."""
    return x.astype(widened(x.dtype))


def make_complex(real: Array, imag: Array) -> Array:
    """Joins two real arrays of one dtype. Unlike `real + 1j * imag`, it keeps infinities apart."""
    return lax.complex(*(widen_half(to_inexact(part)) for part in jnp.broadcast_arrays(real, imag)))


HostArray = np.ndarray[Any, Any]


def read_dtype(name: str, value: Any) -> NumpyDtype:
    try:
        dtype = None if value is None else np.dtype(value).newbyteorder("=")
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or dtype not in NUMERIC:
        raise ArgumentTypeError(name, "a bool or numeric dtype, or its name", reprlib.repr(value))
    return typing.cast(NumpyDtype, dtype)
