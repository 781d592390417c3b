"""The larger or smaller of two numbers, and limits."""

from __future__ import annotations

from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import max_dim, min_dim
from phijax.core.conversion import Number
from phijax.core.dtypes import FLOATING, INTEGER, REAL, REAL_NUMBER, HostArray, NumpyDtype
from phijax.core.op import elementwise
from phijax.core.parameters import Operand, Traced, adopt_coefficient, cast_scalar
from phijax.core.size_arithmetic import pairwise
from phijax.core.value_checks import check_order
from phijax.ops.selected_rows.rows import ON_MERGED_ROWS

__all__ = ["clip", "fmax", "fmin", "maximum", "minimum"]


def _adopt_bound(name: str, value: Number, peer: NumpyDtype) -> HostArray:
    """A bound beyond the range of the dtype, such as infinity for integers, limits nothing."""
    if peer in INTEGER and not isinstance(value, complex):
        value = min(max(value, np.iinfo(peer).min), np.iinfo(peer).max)
    return adopt_coefficient(name, value, peer)


def cast_bound(name: str, value: Array, peer: NumpyDtype) -> Array:
    if value.dtype in INTEGER and peer in INTEGER:
        own, wanted = np.iinfo(value.dtype), np.iinfo(peer)
        limits = np.array([max(own.min, wanted.min), min(own.max, wanted.max)], value.dtype)
        value = jnp.clip(value, *limits)
    return cast_scalar(name, value, peer)


Bound = Annotated[Array | Any, Traced(_adopt_bound, cast_bound, is_exact=True)]


@elementwise(REAL, on_sizes=pairwise(max_dim), recomputes=True)
def maximum(x: Operand, y: Operand) -> Array:
    """The larger of `x` and `y`, or NaN if either is. At a tie, each gets half of the gradient.

    Example:
        >>> px.maximum([1.0, 5.0, jnp.nan], 3)
        Array([ 3.,  5., nan], dtype=float32)
    """
    return _unless_nan(jnp.maximum(x, y), x, y)


@elementwise(REAL, on_sizes=pairwise(min_dim), recomputes=True)
def minimum(x: Operand, y: Operand) -> Array:
    """The smaller of `x` and `y`, or NaN if either is. At a tie, each gets half of the gradient.

    Example:
        >>> px.minimum([1.0, 5.0, jnp.nan], 3)
        Array([ 1.,  3., nan], dtype=float32)
    """
    return _unless_nan(jnp.minimum(x, y), x, y)


def _unless_nan(out: Array, x: Array, y: Array) -> Array:
    """On a CPU, JAX 0.10 drops the NaN when it fuses `maximum` with a reduction."""
    return jnp.where(jnp.isnan(x) | jnp.isnan(y), jnp.nan, out) if x.dtype in FLOATING else out


@elementwise(REAL)
def fmax(x: Operand, y: Operand) -> Array:
    """The larger of `x` and `y`, passing over a NaN. At a tie, `x` gets the gradient.

    Example:
        >>> px.fmax([1.0, 5.0, jnp.nan], 3)
        Array([3., 5., 3.], dtype=float32)
    """
    return jnp.where((x >= y) | jnp.isnan(y), x, y)


@elementwise(REAL)
def fmin(x: Operand, y: Operand) -> Array:
    """The smaller of `x` and `y`, passing over a NaN. At a tie, `x` gets the gradient.

    Example:
        >>> px.fmin([1.0, 5.0, jnp.nan], 3)
        Array([1., 3., 3.], dtype=float32)
    """
    return jnp.where((x <= y) | jnp.isnan(y), x, y)


@elementwise(REAL_NUMBER, overloads=ON_MERGED_ROWS)
def clip(x: Operand, min: Bound | None = None, max: Bound | None = None) -> Array:
    """`minimum(maximum(x, min), max)`, with a gradient of 1 at a bound. None is no bound.

    A `SelectedRows` is merged first, so that the bounds hold for its dense form.

    Example:
        >>> px.clip([-2.0, 0.5, jnp.inf], 0, 1)
        Array([0. , 0.5, 1. ], dtype=float32)
    """
    if min is not None and max is not None:
        check_order("min", "max")
    if min is not None:
        x = jnp.where(x >= min, x, jnp.maximum(x, min))
    return x if max is None else jnp.where(x <= max, x, jnp.minimum(x, max))
