"""New arrays. Their default dtypes are JAX's, where Phi's ops would give float32."""

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array
from jax.numpy import (
    arange,
    empty,
    empty_like,
    eye,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)

from phijax import ops
from phijax.core.errors import ArgumentTypeError, names_errors
from phijax.core.exchange import asarray
from phijax.core.parameters import choice

__all__ = [
    "arange",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]


@names_errors
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """`asarray` for an array of any library."""
    if not isinstance(x, Array) and not hasattr(x, "__dlpack__"):
        raise ArgumentTypeError("x", "an array with __dlpack__", type(x).__name__)
    return asarray(x, device=device, copy=copy)


@names_errors
def full(
    shape: int | tuple[int, ...], fill_value: Any, *, dtype: Any = None, device: Any = None
) -> Array:
    """An array of one value. Unlike JAX's, it does not yield its dtype to other operands."""
    value = asarray(fill_value, dtype=dtype)
    return jnp.full(shape, value, value.dtype, device=device)


@names_errors
def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """A grid for each vector. With `"xy"`, the first two run along each other's axis."""
    is_swapped = choice(("xy", "ij")).read("indexing", indexing) == "xy" and len(arrays) > 1
    order = [1, 0, *range(2, len(arrays))] if is_swapped else range(len(arrays))
    grids = ops.meshgrid([arrays[i] for i in order]) if arrays else []
    return tuple(grids[i] for i in order)


@names_errors
def tril(x: Array, /, *, k: int = 0) -> Array:
    """The matrices, with zeros above diagonal `k`."""
    return ops.tril(x, k)


@names_errors
def triu(x: Array, /, *, k: int = 0) -> Array:
    """The matrices, with zeros below diagonal `k`."""
    return ops.triu(x, k)
