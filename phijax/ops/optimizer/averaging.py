"""The average of a parameter over its recent steps."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.dtypes import FLOATING, INTEGER, check_dtype
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Int, Tensor
from phijax.core.shapes import check_shape
from phijax.ops.optimizer.state import advanced, one_number, replacing, working_dtype

__all__ = ["average_accumulates"]

_MOST_TERMS = 16384  # in `in_sum_1`, to which a small term could otherwise add nothing


class Accumulates(NamedTuple):
    out_sum_1: Array
    out_sum_2: Array
    out_sum_3: Array
    out_num_accumulates: Array
    out_old_num_accumulates: Array
    out_num_updates: Array


@op
def average_accumulates(
    param: Tensor,
    in_sum_1: Tensor,
    in_sum_2: Tensor,
    in_sum_3: Tensor,
    in_num_accumulates: Tensor,
    in_old_num_accumulates: Tensor,
    in_num_updates: Tensor,
    average_window: Factor,
    max_average_window: Int = 10000,
    min_average_window: Int = 10000,
) -> Accumulates:
    """Adds `param` to the sums behind its average over this window of steps and the one before.

    That average is `(sum_1 + sum_2 + sum_3) / (num_accumulates + old_num_accumulates)`. All six
    are 0 at first.

    Args:
        in_sum_1: The sum in this window, which moves into `in_sum_2` every 16,384 steps.
        in_sum_3: The sum of the window before.
        in_num_accumulates: One integer, the steps in this window. The next two count those of the
            window before, and all steps.
        average_window: The share of all steps at which a window ends, within the two limits.

    Returns:
        The three new sums, and the three new counts.

    Example:
        >>> px.average_accumulates([2.0], [5.0], [0.0], [0.0], 3, 0, 3, 0.15).out_sum_1
        Array([7.], dtype=float32)
    """
    dtype = working_dtype(param)
    sums = {"in_sum_1": in_sum_1, "in_sum_2": in_sum_2, "in_sum_3": in_sum_3}
    counts = {
        "in_num_accumulates": in_num_accumulates,
        "in_old_num_accumulates": in_old_num_accumulates,
        "in_num_updates": in_num_updates,
    }
    check_dtype(FLOATING, **sums)
    check_shape(param.shape, **sums)
    if max_average_window < min_average_window:
        expected = f"at least min_average_window, which is {min_average_window}"
        raise ArgumentValueError("max_average_window", expected, max_average_window)
    count, before, total = (one_number(INTEGER, *item).astype(int) for item in counts.items())
    count, total = count + 1, total + 1

    def has_reached(limit: int) -> Array:
        return count >= min(limit, np.iinfo(count.dtype).max)

    # In float32, as in Phi, so that a window ends at the same step.
    share = jnp.floor(total.astype("float32") * average_window.astype("float32"))
    is_full = has_reached(max_average_window) | (count.astype("float32") >= share)
    ends, spills = has_reached(min_average_window) & is_full, total % _MOST_TERMS == 0
    first, second, third = (x.astype(dtype) for x in sums.values())
    first += param.astype(dtype)
    new_sums = [
        jnp.where(ends | spills, 0, first),
        jnp.where(ends, 0, jnp.where(spills, first + second, second)),
        jnp.where(ends, first + second, third),
    ]
    new_counts = [jnp.where(ends, 0, count), jnp.where(ends, count, before), total]
    return Accumulates(
        *replacing([*sums.values()], new_sums), *advanced([*counts.values()], new_counts)
    )
