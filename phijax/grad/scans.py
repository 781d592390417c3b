"""The gradient of running sums."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from phijax.core.axes import along
from phijax.core.dtypes import INEXACT
from phijax.core.op import op
from phijax.core.parameters import Flag, Int, Operand, Shaped
from phijax.core.shapes import check_shape
from phijax.lowering import tuned


@op(takes=INEXACT)
def cumsum_grad(
    x: Shaped,
    out_grad: Operand,
    axis: Int | None = None,
    flatten: Flag = False,
    exclusive: Flag = False,
    reverse: Flag = False,
) -> Array:
    """The running sum of `out_grad` from the other end, in the shape of `x`.

    Example:
        >>> px.grad.cumsum_grad([0.0, 0.0], [1.0, 2.0])
        Array([3., 2.], dtype=float32)
    """
    check_shape((x.size,) if flatten or axis is None else x.shape, out_grad=out_grad)
    return scan(running_sum, 0, out_grad, axis, flatten, exclusive, not reverse).reshape(x.shape)


@tuned
def running_sum(x: Array, axis: int, reverse: bool) -> Array:
    return lax.cumsum(x, axis, reverse)


def scan(
    accumulate: Callable[[Array, int, bool], Array],
    neutral: float,
    x: Array,
    axis: int | None,
    flatten: bool,
    exclusive: bool,
    reverse: bool,
    name: str = "axis",
) -> Array:
    """Applies the attributes that the running reductions share."""
    shape = (x.size,) if flatten or axis is None else x.shape
    x, axis = along(x, axis, flatten, name)
    if exclusive and x.size:
        shift = (-1, 1, 0) if reverse else (1, -1, 0)
        config = [shift if i == axis else (0, 0, 0) for i in range(x.ndim)]
        x = lax.pad(x, jnp.asarray(neutral, x.dtype), config)
    return accumulate(x, axis, reverse).reshape(shape)
