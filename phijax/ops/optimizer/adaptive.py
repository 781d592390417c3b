"""Optimizers that divide each element's step by the size of its past gradients."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Tensor
from phijax.core.selected_rows import TAKES_ROWS
from phijax.definitions.numerics import flat_at_zero_sqrt
from phijax.definitions.optimizers import moving_average
from phijax.ops.optimizer.state import Gradient, check_needed, update

__all__ = ["adadelta", "adagrad", "rmsprop"]


class Adagrad(NamedTuple):
    param_out: Array
    moment_out: Array
    master_param_out: Array | None


class Adadelta(NamedTuple):
    param_out: Array
    moment_out: Array
    inf_norm_out: Array
    master_param_out: Array | None


class Rmsprop(NamedTuple):
    param_out: Array
    moment_out: Array
    mean_square_out: Array
    mean_grad_out: Array | None
    master_param_outs: Array | None


@op(overloads=TAKES_ROWS)
def adagrad(
    param: Tensor,
    grad: Gradient,
    moment: Tensor,
    learning_rate: Factor,
    master_param: Tensor | None = None,
    epsilon: Factor = 1e-6,
    multi_precision: Flag = False,
) -> Adagrad:
    """A step of Adagrad, which keeps the sum of all squared gradients in `moment`.

    `moment += grad²` and `param -= learning_rate * grad / (sqrt(moment) + epsilon)`.

    Args:
        grad: An array of the shape of `param`, or `SelectedRows`.
        moment: Of the same shape, and zeros at first.
        master_param: With `multi_precision`, the float32 copy of `param` that takes the step.

    Returns:
        The new `param_out` and `moment_out`, and `master_param_out` or None, in the shape of
        `param`.

    Example:
        >>> px.adagrad([1.0], [3.0], [7.0], 1.0, epsilon=0.0).param_out
        Array([0.25], dtype=float32)
    """

    def rule(weights: Array, grad: Array, moment: Array) -> tuple[Array, Array]:
        moment += grad * grad
        return weights - learning_rate * grad / (flat_at_zero_sqrt(moment) + epsilon), moment

    new = update(rule, param, grad, {"moment": moment}, master_param, multi_precision, lazy=True)
    return Adagrad(*new)


@op
def adadelta(
    param: Tensor,
    grad: Tensor,
    avg_squared_grad: Tensor,
    avg_squared_update: Tensor,
    learning_rate: Factor,
    master_param: Tensor | None = None,
    rho: Factor = 0.95,
    epsilon: Factor = 1e-6,
    multi_precision: Flag = False,
) -> Adadelta:
    """A step of Adadelta, which scales the gradient to the size of past updates.

    `param -= learning_rate * u`, where
    `u = grad * sqrt(avg_squared_update + epsilon) / sqrt(avg_squared_grad + epsilon)`.

    Args:
        avg_squared_grad: The moving average of `grad²`, 0 at first. It moves before the step.
        avg_squared_update: That of `u²`, which moves after it.
        rho: The share of each average that stays.

    Returns:
        The new `param`, the two averages, and `master_param`. Phi calls the averages `moment_out`
        and `inf_norm_out`.

    Example:
        >>> px.adadelta([1.0], [2.0], [4.0], [1.0], 0.5, epsilon=0.0).param_out
        Array([0.5], dtype=float32)
    """

    def rule(weights: Array, grad: Array, grads: Array, updates: Array) -> tuple[Array, ...]:
        grads = moving_average(grads, grad * grad, rho)
        change = jnp.sqrt(updates + epsilon) / jnp.sqrt(grads + epsilon) * grad
        updates = moving_average(updates, change * change, rho)
        return weights - learning_rate * change, grads, updates

    state = {"avg_squared_grad": avg_squared_grad, "avg_squared_update": avg_squared_update}
    return Adadelta(*update(rule, param, grad, state, master_param, multi_precision))


@op(overloads=TAKES_ROWS)
def rmsprop(
    param: Tensor,
    mean_square: Tensor,
    grad: Gradient,
    moment: Tensor,
    learning_rate: Factor,
    mean_grad: Tensor | None = None,
    master_param: Tensor | None = None,
    epsilon: Factor = 1e-6,
    decay: Factor = 0.95,
    momentum: Factor = 0.0,
    centered: Flag = False,
    multi_precision: Flag = False,
) -> Rmsprop:
    """A step of RMSProp, which divides the gradient by its recent root mean square.

    `moment = momentum * moment + learning_rate * grad / sqrt(mean_square + epsilon)` and
    `param -= moment`. All state is shaped like `param`, and 0 at first.

    Args:
        mean_square: The moving average of `grad²`.
        mean_grad: That of `grad`, which moves only if `centered`.
        decay: The share of each average that stays.
        centered: Whether the variance, `mean_square - mean_grad²`, is under the root.

    Returns:
        The new `param`, `moment`, `mean_square`, `mean_grad` and `master_param`, in that order.

    Example:
        >>> px.rmsprop([1.0], [4.0], [2.0], [0.0], 0.5, epsilon=0.0).param_out
        Array([0.5], dtype=float32)
    """
    check_needed("centered", centered, mean_grad=mean_grad)

    def rule(weights: Array, grad: Array, moment: Array, square: Array, mean: Any) -> list[Any]:
        spread = square = moving_average(square, grad * grad, decay)
        if centered:
            mean = moving_average(mean, grad, decay)
            # For a steady gradient, rounding could take the variance below `-epsilon`.
            spread = jnp.maximum(square - mean * mean, 0)
        moment = momentum * moment + learning_rate * grad / jnp.sqrt(spread + epsilon)
        return [weights - moment, moment, square, mean]

    state = {"moment": moment, "mean_square": mean_square, "mean_grad": mean_grad}
    return Rmsprop(*update(rule, param, grad, state, master_param, multi_precision))
