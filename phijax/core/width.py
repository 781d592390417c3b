"""The 64-bit policy: when to compute with 64 bits, and how results come back to JAX's types."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.dtypes import INEXACT, INTEGER, HostArray, NumpyDtype, canonical, convert
from phijax.core.errors import (
    X64_HINT,
    ArgumentOverflowError,
    ErrorTemplate,
)
from phijax.core.value_checks import check_values, outside

x64: Any = jax.enable_x64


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
        raise _overflow(name, dtype)(array[damaged][0])
    return narrowed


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
def _narrow_on_device(
    arrays: list[Array], dtypes: tuple[NumpyDtype, ...]
) -> tuple[list[Array], Array]:
    narrowed = [array.astype(dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
    fits = [jnp.all(a == b) for a, b in zip(arrays, narrowed, strict=True) if a.dtype in INTEGER]
    return narrowed, jnp.all(jnp.array(fits))


def converted(name: str, x: Array, dtype: NumpyDtype) -> Array:
    """Casts the operand `name`. Where int32 stands in for int64, its values must fit that."""
    stand_in = canonical(dtype)

    def find(values: Any) -> tuple[Any, Any]:
        limits = np.iinfo(stand_in)
        if values.dtype in INTEGER:
            return outside(values, limits.min, limits.max), values
        whole = values.__array_namespace__().trunc(values.real.astype("float32"))
        is_outside = (whole < float(limits.min)) | (whole >= limits.max + 1.0)
        return is_outside & (abs(whole) < 2.0**63), whole

    if dtype in INTEGER and stand_in != dtype and not np.can_cast(x.dtype, stand_in):
        check_values(find, _overflow(name, stand_in))
    return convert(x, dtype)


def _overflow(name: str, dtype: NumpyDtype) -> ErrorTemplate:
    return ErrorTemplate(ArgumentOverflowError, name, f"values that fit {dtype}", X64_HINT)
