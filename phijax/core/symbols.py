"""Sizes that `jax.export` has made symbolic: arrays of them, and their refusal.

An array of sizes is a NumPy array of Python objects, each an `int` or a symbolic size.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import max_dim, min_dim
from phijax.core.dtypes import HostArray, NumpyDtype, canonical
from phijax.core.errors import ArgumentError, ArgumentValueError

is_symbol: Callable[[Any], bool] = jax.export.is_symbolic_dim
Inconclusive = jax.errors.InconclusiveDimensionOperation

_FAILURES: tuple[type[Exception], ...] = (
    AssertionError,
    AttributeError,
    IndexError,
    TypeError,
    ValueError,
)
_FAILURES += (Inconclusive, NotImplementedError)
_NEEDS_A_NUMBER = "The program depends on that size, so export it with a number there"


class SymbolicSizeError(ArgumentValueError):
    """A symbolic size where an op needs a number."""


def has_symbols(sizes: Iterable[Any]) -> bool:
    return any(map(is_symbol, sizes))


def is_below(size: Any, limit: Any) -> bool:
    """Whether `size < limit` for sure. A check gives a symbolic size the benefit of the doubt."""
    try:
        return bool(size < limit)
    except Inconclusive:
        return False


def is_equal(a: Any, b: Any) -> bool:
    """It raises for sizes that may or may not be equal, where JAX's `==` gives False."""
    return bool(a == b or not (a < b or a > b))


def slice_limits(start: Any, end: Any, size: Any) -> tuple[Any, Any]:
    """Where Python's slice with a step of 1 begins and stops, on an axis of this size."""

    def clamped(bound: Any) -> Any:
        bound = within_reach(bound, size)
        return min_dim(bound, size) if bound >= 0 else max_dim(bound + size, 0)

    first = 0 if start is None else clamped(start)
    return first, size if end is None else max_dim(first, clamped(end))


def within_reach(bound: Any, size: Any) -> Any:
    """Paddle writes an open end as a huge number, which a symbolic size is taken not to reach."""
    if not (is_symbol(size) and isinstance(bound, int) and abs(bound) >= 2**31 - 1):
        return bound
    return size if bound > 0 else -size - 1


def sizes_array(sizes: Any, dtype: Any = "int64") -> HostArray:
    """An array of this integer dtype, or one of objects that remembers it, if any is symbolic."""
    array = np.array(sizes, np.dtype(object, metadata={"stands_for": np.dtype(dtype)}))
    return array if has_symbols(array.flat) else array.astype(dtype)


def is_sizes(value: Any) -> TypeGuard[HostArray]:
    """Whether `value` is an array of sizes, with a symbolic one among them."""
    return isinstance(value, np.ndarray) and value.dtype == object and has_symbols(value.flat)


def dtype_of(x: Any) -> NumpyDtype:
    """The dtype of an array, or the one that an array of sizes stands for."""
    dtype: NumpyDtype = x.dtype
    return np.dtype(dict(dtype.metadata or {}).get("stands_for", "int64")) if is_sizes(x) else dtype


def as_values(sizes: Any) -> Any:
    """An array of sizes as the traced integers that the exported program computes. Others stay."""
    if not is_sizes(sizes):
        return sizes
    dtype = canonical(dtype_of(sizes))
    values: Array = jnp.stack([jnp.asarray(size, dtype) for size in sizes.flat])
    return values.reshape(sizes.shape)


def check_concrete(name: str, x: Array, axes: tuple[int, ...]) -> None:
    """Refuses a symbolic size along these axes, which JAX would do only when it lowers the op."""
    if has_symbols(x.shape[axis] for axis in axes):
        expected = f"concrete sizes along axes {list(axes)}"
        raise SymbolicSizeError(name, expected, list(x.shape), _NEEDS_A_NUMBER)


def check_surely_not_empty(name: str, x: Array, *axes: int) -> None:
    """Likewise for a symbolic size that might be 0, along axes that are scanned or indexed."""
    for axis in axes or range(x.ndim):
        if is_symbol(size := x.shape[axis]) and not is_below(0, size):
            hint = "Give jax.export.symbolic_shape a constraint from which that follows"
            raise SymbolicSizeError(name, f"a size above 0 along axis {axis}", list(x.shape), hint)


def symbols_in(value: Any) -> list[Any] | None:
    """The first sizes within `value` that are symbolic: an array's shape, or sizes themselves."""
    leaves = jax.tree.leaves(value)
    if has_symbols(leaves):
        return leaves
    shapes = (x.ravel() if is_sizes(x) else getattr(x, "shape", ()) for x in leaves)
    return next((list(shape) for shape in shapes if has_symbols(shape)), None)


@contextlib.contextmanager
def refusing_symbols(arguments: Mapping[str, Any]) -> Iterator[None]:
    """Turns whatever fails within into a plain refusal, if these arguments have symbolic sizes."""
    try:
        yield
    except Exception as error:
        if refusal := refusal_for(error, arguments):
            raise refusal from error
        raise


def refusal_for(error: Exception, arguments: Mapping[str, Any]) -> SymbolicSizeError | None:
    if isinstance(error, ArgumentError) or not isinstance(error, _FAILURES):
        return None
    found = {name: sizes for name, x in arguments.items() if (sizes := symbols_in(x))}
    names, received = " and ".join(found), " and ".join(map(str, found.values()))
    return (
        SymbolicSizeError(names, "concrete sizes", received, reason_for(error)) if found else None
    )


def reason_for(error: Exception) -> str:
    """What a failure beside symbolic sizes means for the user."""
    cause = str(error).partition("\n")[0].removesuffix(".")
    if isinstance(error, Inconclusive) and "comparison" in cause:
        return f"{cause}, so give jax.export.symbolic_shape a constraint that decides it"
    if isinstance(error, TypeError | ValueError) and "shapes" in cause:
        return cause  # JAX cannot tell that two sizes are equal, and names them.
    return _NEEDS_A_NUMBER
