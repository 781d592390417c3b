"""Host values as operands, and the rule that no value is damaged when 64-bit types are off."""

import functools
import reprlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from phijax.core.dtypes import INEXACT, INTEGER, NUMERIC, DType
from phijax.core.errors import (
    X64_HINT,
    ArgumentOverflowError,
    ArgumentTypeError,
    ArgumentValueError,
)

HostArray = np.ndarray[Any, Any]
Number = bool | int | float | complex

_HOST_TYPES = (np.ndarray, np.generic, list, tuple, range, int, float, complex)
_ARRAY_LIKE = "an array, or a number or nested list of at most 64 bits"

x64: Any = jax.enable_x64
to_device = jax.jit(lambda value: value)


def to_array(name: str, value: Any) -> Array | HostArray:
    """Makes an array of `value`, and refuses values that JAX's narrowing to 32 bits would damage.

    Host data stays on the host, and integers keep their width: see `core.running`.
    """
    if isinstance(value, Array):
        return value
    if not isinstance(value, _HOST_TYPES):
        raise ArgumentTypeError(name, _ARRAY_LIKE, type(value).__name__)
    try:
        array = np.asanyarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.stack([to_array(name, item) for item in value])  # type: ignore[union-attr]
    except ValueError:
        raise ArgumentValueError(name, "rows of equal length", reprlib.repr(value)) from None
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype not in NUMERIC:
        raise ArgumentTypeError(name, _ARRAY_LIKE, reprlib.repr(value))
    return _admit(name, array)


def _admit(name: str, array: HostArray) -> HostArray:
    narrowed = narrow(name, array)
    return array if array.dtype in INTEGER else narrowed


def narrow(name: str, array: HostArray) -> HostArray:
    """Casts a host array to the dtype that JAX computes it in, provided that its values fit."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        narrowed = array.astype(dtype)
    if dtype in INEXACT:
        damaged = np.isinf(narrowed.real) != np.isinf(array.real)
        if np.iscomplexobj(array):
            damaged |= np.isinf(narrowed.imag) != np.isinf(array.imag)
    else:
        damaged = narrowed != array
    if damaged.any():
        raise ArgumentOverflowError(name, f"values that fit {dtype}", array[damaged][0], X64_HINT)
    return narrowed


def exact_number(name: str, value: Number, dtype: DType) -> HostArray:
    """Makes a 0-d array of `dtype`, and refuses an integer that would wrap around."""
    if dtype in INTEGER:
        limits = np.iinfo(dtype)
        if not limits.min <= value <= limits.max:  # type: ignore[operator]
            hint = X64_HINT if limits.bits == 32 and not x64.value else ""
            raise ArgumentOverflowError(name, f"a value that fits {dtype}", value, hint)
    elif dtype in INEXACT and jnp.finfo(dtype).bits >= 32:
        narrow(name, np.asarray(value, np.result_type(type(value), float)))
    with np.errstate(over="ignore"):  # As in Paddle, -1e9 is float16's -inf.
        return _admit(name, np.asarray(value).astype(dtype))


def is_staging() -> bool:
    """Whether calls are being recorded, as under `jax.jit`, rather than run."""
    return isinstance(to_device(np.False_), Tracer)


def narrow_results(results: Any) -> Any:
    """Narrows what was computed with 64-bit types, provided that it fits."""
    leaves, structure = jax.tree.flatten(results)
    dtypes = tuple(jax.dtypes.canonicalize_dtype(leaf.dtype) for leaf in leaves)
    if all(leaf.dtype == dtype for leaf, dtype in zip(leaves, dtypes, strict=True)):
        return results
    with x64(True):
        narrowed, fits = _narrow_on_device(leaves, dtypes)
    if not fits:
        for leaf in leaves:
            narrow("result", np.asarray(leaf))
    return jax.tree.unflatten(structure, narrowed)


@functools.partial(jax.jit, static_argnums=1)
def _narrow_on_device(arrays: list[Array], dtypes: tuple[DType, ...]) -> tuple[list[Array], Array]:
    narrowed = [array.astype(dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
    fits = [jnp.all(a == b) for a, b in zip(arrays, narrowed, strict=True) if a.dtype in INTEGER]
    return narrowed, jnp.all(jnp.array(fits))
