"""Comparisons, tests and logic. Complex numbers are ordered by real and then by imaginary part."""

from __future__ import annotations

import operator

import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import INEXACT, NUMERIC, to_inexact
from phijax.core.op import elementwise
from phijax.core.parameters import Factor, Flag, Operand
from phijax.core.selected_rows import ON_STORED_ROWS
from phijax.core.size_arithmetic import pairwise
from phijax.core.symbols import is_equal

__all__ = [
    "equal",
    "greater_equal",
    "greater_than",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "less_equal",
    "less_than",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
]


@elementwise(NUMERIC, on_sizes=pairwise(is_equal, "bool"))
def equal(x: Operand, y: Operand) -> Array:
    """`x == y`. NaN equals nothing.

    Example:
        >>> px.equal([1, 2, 3], 2)
        Array([False,  True, False], dtype=bool)
    """
    return jnp.equal(x, y)


@elementwise(NUMERIC, on_sizes=pairwise(lambda x, y: not is_equal(x, y), "bool"))
def not_equal(x: Operand, y: Operand) -> Array:
    """`x != y`.

    Example:
        >>> px.not_equal([1, 2, 3], 2)
        Array([ True, False,  True], dtype=bool)
    """
    return jnp.not_equal(x, y)


@elementwise(NUMERIC, on_sizes=pairwise(operator.lt, "bool"))
def less_than(x: Operand, y: Operand) -> Array:
    """`x < y`. Complex numbers are ordered by real and then by imaginary part.

    Example:
        >>> px.less_than([1, 2, 3], 2)
        Array([ True, False, False], dtype=bool)
    """
    return x < y


@elementwise(NUMERIC, on_sizes=pairwise(operator.le, "bool"))
def less_equal(x: Operand, y: Operand) -> Array:
    """`x <= y`.

    Example:
        >>> px.less_equal([1, 2, 3], 2)
        Array([ True,  True, False], dtype=bool)
    """
    return x <= y


@elementwise(NUMERIC, on_sizes=pairwise(operator.gt, "bool"))
def greater_than(x: Operand, y: Operand) -> Array:
    """`x > y`.

    Example:
        >>> px.greater_than([1, 2, 3], 2)
        Array([False, False,  True], dtype=bool)
    """
    return x > y


@elementwise(NUMERIC, on_sizes=pairwise(operator.ge, "bool"))
def greater_equal(x: Operand, y: Operand) -> Array:
    """`x >= y`.

    Example:
        >>> px.greater_equal([1, 2, 3], 2)
        Array([False,  True,  True], dtype=bool)
    """
    return x >= y


@elementwise(NUMERIC)
def isclose(
    x: Operand, y: Operand, rtol: Factor = 1e-5, atol: Factor = 1e-8, equal_nan: Flag = False
) -> Array:
    """`|x - y| <= atol + rtol * |y|`. An infinity is close only to itself.

    Example:
        >>> px.isclose([1.0, 1.0], [1.000001, 1.1])
        Array([ True, False], dtype=bool)
    """
    if x.dtype in INEXACT:
        return jnp.isclose(x, y, rtol, atol, equal_nan)
    # The difference of integers is exact as an unsigned number, and may not be between floats.
    high, low = (
        z.astype(f"uint{8 * x.dtype.itemsize}") for z in (jnp.maximum(x, y), jnp.minimum(x, y))
    )
    return to_inexact(high - low) <= atol + rtol * jnp.abs(to_inexact(y))


@elementwise(NUMERIC, overloads=ON_STORED_ROWS)
def isfinite(x: Operand) -> Array:
    """Whether `x` is neither infinite nor NaN. `x` may be a `SelectedRows`.

    Example:
        >>> px.isfinite([1.0, jnp.inf, jnp.nan])
        Array([ True, False, False], dtype=bool)
    """
    return jnp.isfinite(x)


@elementwise(NUMERIC, overloads=ON_STORED_ROWS)
def isinf(x: Operand) -> Array:
    """Whether `x`, or either part of it, is infinite. `x` may be a `SelectedRows`.

    Example:
        >>> px.isinf([1.0, jnp.inf, jnp.nan])
        Array([False,  True, False], dtype=bool)
    """
    return jnp.isinf(x)


@elementwise(NUMERIC, overloads=ON_STORED_ROWS)
def isnan(x: Operand) -> Array:
    """Whether `x`, or either part of it, is NaN. `x` may be a `SelectedRows`.

    Example:
        >>> px.isnan([1.0, jnp.inf, jnp.nan])
        Array([False, False,  True], dtype=bool)
    """
    return jnp.isnan(x)


@elementwise(NUMERIC)
def logical_and(x: Operand, y: Operand) -> Array:
    """Whether both are other than 0.

    Example:
        >>> px.logical_and([0, 2, 2], [1, 0, 1])
        Array([False, False,  True], dtype=bool)
    """
    return jnp.logical_and(x, y)


@elementwise(NUMERIC)
def logical_or(x: Operand, y: Operand) -> Array:
    """Whether either is other than 0.

    Example:
        >>> px.logical_or([0, 2, 0], [1, 0, 0])
        Array([ True,  True, False], dtype=bool)
    """
    return jnp.logical_or(x, y)


@elementwise(NUMERIC)
def logical_xor(x: Operand, y: Operand) -> Array:
    """Whether exactly one is other than 0.

    Example:
        >>> px.logical_xor([0, 2, 2], [1, 0, 1])
        Array([ True,  True, False], dtype=bool)
    """
    return jnp.logical_xor(x, y)


@elementwise(NUMERIC)
def logical_not(x: Operand) -> Array:
    """Whether `x` is 0.

    Example:
        >>> px.logical_not([0, 2])
        Array([ True, False], dtype=bool)
    """
    return jnp.logical_not(x)
