"""What happens to gradients before a step: clipping, and the loss scaling of half precision."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import BOOLEAN, FLOATING, INTEGER, REAL, check_dtype, widen_half
from phijax.core.op import op
from phijax.core.parameters import Factor, Int, Operand, Operands, Tensor
from phijax.core.promotion import by_name
from phijax.core.shapes import check_at_least
from phijax.core.value_checks import check_within
from phijax.ops.linalg.norms import p_norm
from phijax.ops.optimizer.state import advanced, one_number
from phijax.ops.selected_rows.rows import ON_MERGED_ROWS

__all__ = ["check_finite_and_unscale", "clip_by_norm", "update_loss_scaling"]


class Unscaled(NamedTuple):
    out: list[Array]
    found_infinite: Array


class LossScaling(NamedTuple):
    out: list[Array]
    loss_scaling: Array
    out_good_steps: Array
    out_bad_steps: Array


@op(takes=REAL, to_float=True, overloads=ON_MERGED_ROWS)
def clip_by_norm(x: Operand, max_norm: Factor) -> Array:
    """Scales an array down to a largest norm: `x * min(1, max_norm / sqrt(sum(x²)))`.

    Args:
        x: An array of any shape, or `SelectedRows`.

    Returns:
        `x`, scaled if the norm of all its elements is above `max_norm`.

    Example:
        >>> px.clip_by_norm([3.0, 4.0], 2.5)
        Array([1.5, 2. ], dtype=float32)
    """
    check_within("max_norm", 0, math.inf)
    norm = p_norm(x, asvector=True)
    fits = norm <= max_norm
    return x * (jnp.where(fits, 1, max_norm) / jnp.where(fits, 1, norm))


@op
def check_finite_and_unscale(x: Operands, scale: Factor) -> Unscaled:
    """Divides gradients by the loss scale, and looks for infinities and NaN.

    Args:
        x: A list of arrays of any shapes.
        scale: The number that the loss was multiplied by.

    Returns:
        The list of quotients, and a bool of shape `[1]`, which suits an optimizer's `skip_update`.

    Example:
        >>> px.check_finite_and_unscale([jnp.array([4.0, jnp.inf])], 2.0)
        Unscaled(out=[Array([ 2., inf], dtype=float32)], found_infinite=Array([ True], dtype=bool))
    """
    check_dtype(FLOATING, **by_name({"x": x}))
    wide = map(widen_half, x)
    out = [(y / scale.astype(y.dtype)).astype(a.dtype) for a, y in zip(x, wide, strict=True)]
    return Unscaled(out, ~jnp.stack([jnp.isfinite(y).all() for y in out]).all(keepdims=True))


@op
def update_loss_scaling(
    x: Operands,
    found_infinite: Tensor,
    prev_loss_scaling: Tensor,
    in_good_steps: Tensor,
    in_bad_steps: Tensor,
    incr_every_n_steps: Int = 2000,
    decr_every_n_nan_or_inf: Int = 1,
    incr_ratio: Factor = 2.0,
    decr_ratio: Factor = 0.5,
    stop_update: Tensor = False,
) -> LossScaling:
    """Adapts the scale of the loss, and zeroes the gradients `x` if `found_infinite`.

    Args:
        in_good_steps: One integer, the finite steps in a row. At `incr_every_n_steps`, the scale
            is multiplied by `incr_ratio` if that leaves it finite, and the count starts again.
        in_bad_steps: The other steps in a row. At `decr_every_n_nan_or_inf`, the factor is
            `decr_ratio`, down to a scale of 1.
        stop_update: One bool. If it is true, the scale and the counts stay as they are.

    Returns:
        The list of gradients, the new scale, and the two new counts.

    Example:
        >>> px.update_loss_scaling([jnp.array([jnp.nan])], True, 1024.0, 7, 0)[:2]
        ([Array([0.], dtype=float32)], Array(512., dtype=float32))
    """
    check_dtype(FLOATING, **by_name({"x": x}))
    check_at_least(
        1, incr_every_n_steps=incr_every_n_steps, decr_every_n_nan_or_inf=decr_every_n_nan_or_inf
    )
    is_bad = one_number(BOOLEAN, "found_infinite", found_infinite)
    scale = one_number(FLOATING, "prev_loss_scaling", prev_loss_scaling)
    good = jnp.where(is_bad, 0, one_number(INTEGER, "in_good_steps", in_good_steps) + 1)
    bad = jnp.where(is_bad, one_number(INTEGER, "in_bad_steps", in_bad_steps) + 1, 0)
    grows, shrinks = good >= incr_every_n_steps, bad >= decr_every_n_nan_or_inf
    larger, smaller = (scale * ratio.astype(scale.dtype) for ratio in (incr_ratio, decr_ratio))
    scale = jnp.where(grows & jnp.isfinite(larger), larger, scale)
    scale = jnp.where(shrinks, jnp.maximum(smaller, 1), scale)
    state = advanced(
        [prev_loss_scaling, in_good_steps, in_bad_steps],
        [scale, jnp.where(grows, 0, good), jnp.where(shrinks, 0, bad)],
        one_number(REAL, "stop_update", stop_update).astype(bool),
    )
    return LossScaling([jnp.where(is_bad, 0, y) for y in x], *state)
