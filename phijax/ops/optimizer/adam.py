"""Adam and AdamW."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax.numpy as jnp
from jax import Array

from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Int, Operands, Tensor
from phijax.core.selected_rows import TAKES_ROWS
from phijax.core.tracebacks import with_short_tracebacks
from phijax.core.transforms import has_tracer, in_place, is_within_trace
from phijax.definitions.optimizers import AdamNumbers, adam_step
from phijax.ops.optimizer.state import (
    Gradient,
    advanced,
    check_needed,
    for_each_param,
    running_products,
    skip_flag,
    update,
)

__all__ = ["adam", "adamw", "merged_adam"]

P = ParamSpec("P")
R = TypeVar("R")


class Adam(NamedTuple):
    param_out: Array
    moment1_out: Array
    moment2_out: Array
    moment2_max_out: Array | None
    beta1_pow_out: Array
    beta2_pow_out: Array
    master_param_out: Array | None


class MergedAdam(NamedTuple):
    param_out: list[Array]
    moment1_out: list[Array]
    moment2_out: list[Array]
    moment2_max_out: list[Array] | None
    beta1_pow_out: list[Array]
    beta2_pow_out: list[Array]
    master_param_out: list[Array] | None


def _in_place_if_traced(step: Callable[P, R]) -> Callable[P, R]:
    """A training loop can donate its state, and an eager call cannot. The outermost op decides."""

    @with_short_tracebacks
    @functools.wraps(step)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if in_place.value is not None:
            return step(*args, **kwargs)
        with in_place(is_within_trace() and has_tracer(args[0] if args else kwargs.get("param"))):
            return step(*args, **kwargs)

    return call


@_in_place_if_traced
@op(overloads=TAKES_ROWS)
def adam(
    param: Tensor,
    grad: Gradient,
    learning_rate: Factor,
    moment1: Tensor,
    moment2: Tensor,
    moment2_max: Tensor | None,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor | None = None,
    skip_update: Tensor | None = None,
    beta1: Factor = 0.9,
    beta2: Factor = 0.999,
    epsilon: Factor = 1e-8,
    lazy_mode: Flag = False,
    min_row_size_to_use_multithread: Int = 1000,
    multi_precision: Flag = False,
    use_global_beta_pow: Flag = False,
    amsgrad: Flag = False,
) -> Adam:
    """A step of Adam, which follows moving averages of the gradient and of its square.

    `param -= learning_rate * m / (sqrt(v) + epsilon)`, where `m = moment1 / (1 - beta1_pow)` and
    `v = moment2 / (1 - beta2_pow)` with the new moments.

    Args:
        moment1: The average of `grad`, of which the share `beta1` stays. It is 0 at first.
        moment2: That of `grad²`, with `beta2`.
        moment2_max: For `amsgrad`, the largest `moment2` so far, which then takes its place in
            `v`. Otherwise None.
        beta1_pow: One number, `beta1` at first. Each step multiplies it by `beta1`.
        beta2_pow: Likewise for `beta2`.
        skip_update: One bool. If it is true, the results equal the arguments.
        lazy_mode: Whether the rows that a `SelectedRows` gradient lacks stay as they are.
        min_row_size_to_use_multithread: Without effect.
        use_global_beta_pow: Whether the powers stay as they are, for the caller to advance.

    Returns:
        The new `param`, three moments, two powers and `master_param`.

    Example:
        >>> step = px.adam([1.0], [4.0], 0.25, [0.0], [0.0], None, 0.9, 0.999)
        >>> round(step.param_out.item(), 3), round(step.moment1_out.item(), 3)
        (0.75, 0.4)
    """
    state = (moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param, skip_update)
    return adamw(
        param,
        grad,
        learning_rate,
        *state,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        with_decay=False,
        lazy_mode=lazy_mode,
        multi_precision=multi_precision,
        use_global_beta_pow=use_global_beta_pow,
        amsgrad=amsgrad,
    )


@_in_place_if_traced
@op(overloads=TAKES_ROWS)
def adamw(
    param: Tensor,
    grad: Gradient,
    learning_rate: Factor,
    moment1: Tensor,
    moment2: Tensor,
    moment2_max: Tensor | None,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor | None = None,
    skip_update: Tensor | None = None,
    beta1: Factor = 0.9,
    beta2: Factor = 0.999,
    epsilon: Factor = 1e-8,
    lr_ratio: Factor = 1.0,
    coeff: Factor = 0.01,
    with_decay: Flag = True,
    lazy_mode: Flag = False,
    min_row_size_to_use_multithread: Int = 1000,
    multi_precision: Flag = False,
    use_global_beta_pow: Flag = False,
    amsgrad: Flag = False,
) -> Adam:
    """A step of `adam` with weight decay that does not pass through the moments.

    Before the step, `param *= 1 - learning_rate * coeff`, in all rows even in `lazy_mode`.

    Args:
        lr_ratio: A factor on `learning_rate`, for the step and the decay.
        with_decay: Whether there is any decay.

    Returns:
        The new `param`, three moments, two powers and `master_param`.

    Example:
        >>> px.adamw([1.0], [0.0], 0.5, [0.0], [0.0], None, 0.9, 0.999, coeff=0.5).param_out
        Array([0.75], dtype=float32)
    """
    check_needed("amsgrad", amsgrad, moment2_max=moment2_max)
    skip = skip_flag(skip_update)
    power1, power2 = running_products(param, beta1_pow=beta1_pow, beta2_pow=beta2_pow)
    rate, decay = learning_rate * lr_ratio, coeff if with_decay else jnp.zeros_like(coeff)
    numbers = AdamNumbers(rate, decay, beta1, beta2, power1, power2, epsilon)

    def rule(weights: Array, grad: Array, *moments: Any) -> tuple[Array, ...]:
        step = functools.partial(adam_step, numbers, grad, weights, in_place=bool(in_place.value))
        return step(*moments) if amsgrad else (*step(*moments[:2]), moments[2])

    *new, master = update(
        rule,
        param,
        grad,
        {"moment1": moment1, "moment2": moment2, "moment2_max": moment2_max},
        master_param,
        multi_precision,
        skip=skip,
        lazy=lazy_mode,
        shrink=1 - rate * decay if with_decay else None,
    )
    powers = [beta1_pow, beta2_pow]
    if not use_global_beta_pow:
        powers = advanced(powers, [power1 * beta1, power2 * beta2], skip)
    return Adam._make([*new, *powers, master])


@_in_place_if_traced
@op
def merged_adam(
    param: Operands,
    grad: Operands,
    learning_rate: Operands,
    moment1: Operands,
    moment2: Operands,
    moment2_max: Operands | None,
    beta1_pow: Operands,
    beta2_pow: Operands,
    master_param: Operands | None = None,
    beta1: Factor = 0.9,
    beta2: Factor = 0.999,
    epsilon: Factor = 1e-8,
    multi_precision: Flag = False,
    use_global_beta_pow: Flag = False,
    amsgrad: Flag = False,
) -> MergedAdam:
    """`adam` for lists of arrays, as one program.

    Args:
        learning_rate: A list of one for all parameters, or of one for each.

    Returns:
        A list for each result of `adam`, or None.

    Example:
        >>> ones, zeros, powers = [jnp.ones(1)] * 2, [jnp.zeros(1)] * 2, ([0.9] * 2, [0.999] * 2)
        >>> step = px.merged_adam(ones, ones, [0.25, 0.5], zeros, zeros, None, *powers)
        >>> [round(x.item(), 3) for x in step.param_out]
        [0.75, 0.5]
    """
    step = functools.partial(
        adam,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        multi_precision=multi_precision,
        use_global_beta_pow=use_global_beta_pow,
        amsgrad=amsgrad,
    )
    results = for_each_param(
        step,
        param=param,
        grad=grad,
        learning_rate=learning_rate,
        moment1=moment1,
        moment2=moment2,
        moment2_max=moment2_max,
        beta1_pow=beta1_pow,
        beta2_pow=beta2_pow,
        master_param=master_param,
    )
    return MergedAdam(*results)
