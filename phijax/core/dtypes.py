"""Dtype checks and promotion."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.errors import ArgumentTypeError

DType = np.dtype[Any]


class Kind(NamedTuple):
    """A set of dtypes, and what error messages call it."""

    description: str
    members: tuple[Any, ...]

    def __contains__(self, dtype: Any) -> bool:
        return _is_member(dtype, self.members)


@functools.cache
def _is_member(dtype: DType, members: tuple[Any, ...]) -> bool:
    return any(jnp.issubdtype(dtype, member) for member in members)


INTEGER = Kind("an integer dtype", (jnp.integer,))
INTEGRAL = Kind("a bool or integer dtype", (jnp.bool_, jnp.integer))
FLOATING = Kind("a real floating dtype", (jnp.floating,))
REAL = Kind("a real dtype", (jnp.bool_, jnp.integer, jnp.floating))
COMPLEX = Kind("a complex dtype", (jnp.complexfloating,))
INEXACT = Kind("a floating or complex dtype", (jnp.inexact,))
SUMMABLE = Kind("a numeric dtype other than bool", (jnp.number,))
NUMERIC = Kind("a bool or numeric dtype", (jnp.bool_, jnp.number))


def check_dtype(kind: Kind, **arrays: Array) -> None:
    """Refuses any of the named arrays whose dtype is not of `kind`."""
    for name, array in arrays.items():
        if array.dtype not in kind:
            raise ArgumentTypeError(name, kind.description, array.dtype)


def promote(kind: Kind, **arrays: Array) -> list[Array]:
    """Casts the named arrays, each of which must be of `kind`, to their common dtype."""
    check_dtype(kind, **arrays)
    common = jnp.result_type(*arrays.values())
    if common not in kind:  # uint64 with a signed type
        received = " and ".join(str(array.dtype) for array in arrays.values())
        expected = f"types that promote to {kind.description}"
        raise ArgumentTypeError(" and ".join(arrays), expected, received)
    return [array.astype(common) for array in arrays.values()]


def to_inexact(x: Array) -> Array:
    """Casts bools and integers to the default float."""
    return x if x.dtype in INEXACT else x.astype(float)


def widen_half(x: Array) -> Array:
    """Casts float16 and bfloat16 to float32: for sums, and for the parts of a complex number."""
    return x.astype(jnp.float32) if x.dtype in FLOATING and x.dtype.itemsize < 4 else x


def make_complex(real: Array, imag: Array) -> Array:
    """Joins two real arrays of one dtype. Unlike `real + 1j * imag`, it keeps infinities apart."""
    return lax.complex(*(widen_half(to_inexact(part)) for part in jnp.broadcast_arrays(real, imag)))
