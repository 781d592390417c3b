"""Choosing by a mask."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.conversion import to_array
from phijax.core.dtypes import BOOLEAN, NUMERIC, check_dtype
from phijax.core.op import host_op, op
from phijax.core.parameters import Filler, Int, Operand, Tensor
from phijax.core.shapes import broadcast_shape, check_at_least
from phijax.core.size_arithmetic import moving
from phijax.core.symbols import check_surely_not_empty
from phijax.core.value_checks import values_for
from phijax.core.width import converted
from phijax.definitions.indexing import flattened, from_host, take_found
from phijax.ops.manipulation.expand import expand

__all__ = ["masked_fill", "masked_select", "nonzero", "restrict_nonzero", "where"]


@op(takes=NUMERIC, layout="pointwise", on_sizes=moving("x", "y"))
def where(condition: Tensor, x: Operand, y: Operand) -> Array:
    """`x` where `condition` holds, and `y` elsewhere. All three broadcast.

    Example:
        >>> px.where([True, False], [1.0, 2.0], 0)
        Array([1., 0.], dtype=float32)
    """
    check_dtype(BOOLEAN, condition=condition)
    broadcast_shape(condition=condition, x=x, y=y)
    return jnp.where(condition, x, y)


@op(layout="pointwise")
def masked_fill(x: Operand, mask: Tensor, value: Filler) -> Array:
    """`value`, cast to the dtype of `x`, where `mask` holds, and `x` elsewhere. They broadcast.

    Example:
        >>> px.masked_fill([1.0, 2.0], [True, False], -jnp.inf)
        Array([-inf,   2.], dtype=float32)
    """
    check_dtype(BOOLEAN, mask=mask)
    broadcast_shape(x=x, mask=mask, value=value)
    return where(mask, converted("value", value, x.dtype), x)


@host_op(data_dependent=True)
def masked_select(x: Tensor, mask: Tensor, *, size: int | None = None) -> Array:
    """The elements of `x` where `mask` holds, as a vector. The two broadcast.

    Where `mask` is traced, `size` says how many there are: spare slots hold zeros, and too small a
    size keeps the first.

    Example:
        >>> px.masked_select([[1, 2], [3, 4]], [True, False])
        Array([1, 3], dtype=int32)
    """
    x, mask = to_array("x", x), to_array("mask", mask)
    check_dtype(BOOLEAN, mask=mask)
    shape = broadcast_shape(x=x, mask=mask)
    elements = flattened(x if x.shape == shape else expand(x, shape))
    if size is None:
        return take_found(
            elements, np.flatnonzero(np.broadcast_to(values_for("size", "mask", mask), shape)), 0
        )
    return take_found(elements, true_positions(expand(mask, shape), size), 0)


@host_op(data_dependent=True)
def nonzero(condition: Tensor, *, size: int | None = None) -> Array:
    """The positions of the elements other than 0, in row-major order, with shape `[count, rank]`.

    Where `condition` is traced, `size` is that count: spare rows hold zeros, as in `jax.numpy`, and
    too small a size keeps the first.

    Example:
        >>> px.nonzero([[0, 3], [4, 0]])
        Array([[0, 1],
               [1, 0]], dtype=int32)
    """
    condition = to_array("condition", condition)
    if size is None:  # On the host, so that a new count compiles nothing.
        return from_host(np.argwhere(values_for("size", "condition", condition)), condition)
    return _nonzero(condition, size)


@op
def restrict_nonzero(condition: Tensor, total_true_num: Int) -> Array:
    """`nonzero` with a `size` of `total_true_num`, and so with shape `[total_true_num, rank]`.

    Example:
        >>> px.restrict_nonzero([0, 3, 0, 4], 2)
        Array([[1],
               [3]], dtype=int32)
    """
    check_at_least(0, total_true_num=total_true_num)
    return _nonzero(condition, total_true_num)


@op
def _nonzero(condition: Tensor, size: Int) -> Array:
    check_surely_not_empty("condition", condition)
    positions = true_positions(condition, size)
    positions = jnp.where(positions < condition.size, positions, 0)
    if condition.ndim == 0 or condition.size == 0:
        return jnp.zeros((size, condition.ndim), int)
    return jnp.stack(jnp.unravel_index(positions, condition.shape), -1)


@op
def true_positions(mask: Tensor, size: Int) -> Array:
    check_at_least(0, size=size)
    return jnp.flatnonzero(mask, size=size, fill_value=mask.size)
