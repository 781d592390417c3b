"""New arrays. Their default dtypes are JAX's, where Phi's ops would give float32."""

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from phijax import ops
from phijax.array_api._from_jax import from_jax
from phijax.core.errors import ArgumentTypeError, with_error_context
from phijax.core.parameters import choice, read_number
from phijax.core.transforms import is_staging, to_device
from phijax.interop import exchange

__all__ = [
    "arange",
    "asarray",
    "empty_like",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "meshgrid",
    "ones_like",
    "tril",
    "triu",
    "zeros_like",
]

empty_like = from_jax(jnp.empty_like)
linspace = from_jax(jnp.linspace)
ones_like = from_jax(jnp.ones_like)
zeros_like = from_jax(jnp.zeros_like)


@with_error_context
def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Array:
    """The numbers from `start` up to `stop`, or from 0 up to `start`, `step` apart."""
    if dtype is None:
        numbers = {"start": start, "stop": 0 if stop is None else stop, "step": step}
        dtype = int if all(isinstance(read_number(*n), int) for n in numbers.items()) else float
    return ops.arange(start, stop, step, dtype, device)


@with_error_context
def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Array:
    """`phijax.asarray`. But a bool is traced under jit, by which array-api-extra detects that."""
    out = exchange.asarray(obj, dtype=dtype, device=device, copy=copy)
    return to_device(out) if type(obj) is bool and is_staging() else out


@with_error_context
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """`asarray` for an array of any library."""
    if not isinstance(x, Array) and not hasattr(x, "__dlpack__"):
        raise ArgumentTypeError("x", "an array with __dlpack__", type(x).__name__)
    return asarray(x, device=device, copy=copy)


@with_error_context
def full(
    shape: int | tuple[int, ...], fill_value: Any, *, dtype: Any = None, device: Any = None
) -> Array:
    """An array of one value. Unlike JAX's, it does not yield its dtype to other operands."""
    value = asarray(fill_value, dtype=dtype)
    return jnp.full(shape, value, value.dtype, device=device)


@from_jax
def full_like(x: Array, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """`full` with the shape of `x`, and by default its dtype and device."""
    value = asarray(fill_value, dtype=x.dtype if dtype is None else dtype)
    return jnp.full_like(x, value, value.dtype, device=device)


@with_error_context
def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """A grid for each vector. With `"xy"`, the first two run along each other's axis."""
    is_swapped = choice(("xy", "ij")).read("indexing", indexing) == "xy" and len(arrays) > 1
    order = [1, 0, *range(2, len(arrays))] if is_swapped else range(len(arrays))
    grids = ops.meshgrid([arrays[i] for i in order]) if arrays else []
    return tuple(grids[i] for i in order)


@with_error_context
def tril(x: Array, /, *, k: int = 0) -> Array:
    """The matrices, with zeros above diagonal `k`."""
    return ops.tril(x, k)


@with_error_context
def triu(x: Array, /, *, k: int = 0) -> Array:
    """The matrices, with zeros below diagonal `k`."""
    return ops.triu(x, k)
