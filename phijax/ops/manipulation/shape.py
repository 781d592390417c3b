"""Shapes as arrays. They stay on the host, so they are concrete under `jax.jit`."""

from __future__ import annotations

import math

import numpy as np

from phijax.core.dtypes import HostArray
from phijax.core.errors import ArgumentOverflowError
from phijax.core.op import host_op
from phijax.core.parameters import Shaped, read_abstract
from phijax.core.selected_rows import TAKES_ROWS, SelectedRows
from phijax.core.symbols import has_symbols, sizes_array

__all__ = ["is_empty", "numel", "shape", "shape64"]


@host_op(layout="shape", overloads=TAKES_ROWS)
def shape(input: Shaped | SelectedRows) -> HostArray:
    """The shape of an array, or of the value of a `SelectedRows`, as an int32 NumPy array.

    Under `jax.jit` the result can be indexed, computed with, and passed as another op's shape.
    If `jax.export` has made a size symbolic, the array holds objects, and integer arithmetic
    on it keeps them symbolic.

    Example:
        >>> px.shape(jnp.zeros([2, 3]))
        array([2, 3], dtype=int32)
    """
    try:
        return _sizes(input, np.int32)
    except OverflowError:
        received = shape64(input).tolist()
        raise ArgumentOverflowError("input", "sizes below 2**31", received, "Use shape64") from None


@host_op(layout="shape", overloads=TAKES_ROWS)
def shape64(input: Shaped | SelectedRows) -> HostArray:
    """Like `shape`, but int64, whether or not JAX's 64-bit types are on.

    Example:
        >>> px.shape64(px.SelectedRows([7, 4], jnp.zeros([2, 3]), height=10))
        array([2, 3])
    """
    return _sizes(input, np.int64)


@host_op(layout="shape")
def numel(x: Shaped) -> HostArray:
    """The number of elements, as a 0-d int64 NumPy array.

    Example:
        >>> px.numel(jnp.zeros([2, 3]))
        array(6)
    """
    return sizes_array(math.prod(_sizes(x, np.int64, "x").tolist()))


@host_op(layout="shape")
def is_empty(x: Shaped) -> HostArray:
    """Whether there are no elements, as a 0-d NumPy array.

    Example:
        >>> px.is_empty(jnp.zeros([2, 0]))
        array(True)
    """
    return np.asarray(0 in read_abstract("x", x).shape)


def _sizes(input: Shaped | SelectedRows, dtype: type, name: str = "input") -> HostArray:
    x = input.value if isinstance(input, SelectedRows) else input
    sizes = x.shape if hasattr(x, "shape") else read_abstract(name, x).shape
    return sizes_array(sizes, dtype) if has_symbols(sizes) else np.array(sizes, dtype)
