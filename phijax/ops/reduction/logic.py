"""Reductions to a truth value."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from phijax.core.axes import reduced_axes
from phijax.core.dtypes import NUMERIC
from phijax.core.op import elementwise, op
from phijax.core.parameters import Factor, Flag, Ints, Operand, Tensor
from phijax.ops.elementwise.comparison import isclose

__all__ = ["all", "allclose", "any", "equal_all"]


@op
def all(x: Tensor, axis: Ints | None = None, keepdim: Flag = False) -> Array:
    """Whether no element along `axis` is 0.

    Example:
        >>> px.all([[True, False], [True, True]], 1)
        Array([False,  True], dtype=bool)
    """
    return jnp.all(x != 0, reduced_axes(x, axis), keepdims=keepdim)


@op
def any(x: Tensor, axis: Ints | None = None, keepdim: Flag = False) -> Array:
    """Whether some element along `axis` is other than 0.

    Example:
        >>> px.any([[True, False], [False, False]], 1)
        Array([ True, False], dtype=bool)
    """
    return jnp.any(x != 0, reduced_axes(x, axis), keepdims=keepdim)


@elementwise(NUMERIC, layout=None)
def allclose(
    x: Operand, y: Operand, rtol: Factor = 1e-5, atol: Factor = 1e-8, equal_nan: Flag = False
) -> Array:
    """Whether `isclose` holds everywhere.

    Example:
        >>> px.allclose([1.0, 2.0], [1.000001, 2.0])
        Array(True, dtype=bool)
    """
    return isclose(x, y, rtol, atol, equal_nan).all()


@op(takes=NUMERIC)
def equal_all(x: Operand, y: Operand) -> Array:
    """Whether the shapes and all elements are equal.

    Example:
        >>> px.equal_all([1, 2], [[1, 2]])
        Array(False, dtype=bool)
    """
    return jnp.array_equal(x, y)
