"""Gradient descent: plain, with momentum, on averaged gradients, and by signs."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import REAL_NUMBER, check_dtype
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Operands, Static, Tensor
from phijax.core.selected_rows import TAKES_ROWS
from phijax.core.shapes import check_rank, check_shape
from phijax.ops.optimizer.state import Gradient, for_each_param, update

__all__ = ["asgd", "merged_momentum", "momentum", "rprop", "sgd"]


class Sgd(NamedTuple):
    param_out: Array
    master_param_out: Array | None


class Momentum(NamedTuple):
    param_out: Array
    velocity_out: Array
    master_param_out: Array | None


class MergedMomentum(NamedTuple):
    param_out: list[Array]
    velocity_out: list[Array]
    master_param_out: list[Array] | None


class Asgd(NamedTuple):
    param_out: Array
    d_out: Array
    y_out: Array
    master_param_out: Array | None


class Rprop(NamedTuple):
    param_out: Array
    prev_out: Array
    learning_rate_out: Array
    master_param_out: Array | None


def _read_texts(name: str, value: Any) -> tuple[str, ...]:
    if not (isinstance(value, list | tuple) and all(isinstance(x, str) for x in value)):
        raise ArgumentValueError(name, "a list of strings", reprlib.repr(value))
    return tuple(value)


_Texts = Annotated[Sequence[str], Static(_read_texts)]


@op(overloads=TAKES_ROWS)
def sgd(
    param: Tensor,
    learning_rate: Factor,
    grad: Gradient,
    master_param: Tensor | None = None,
    multi_precision: Flag = False,
) -> Sgd:
    """A step of gradient descent, `param - learning_rate * grad`. Note that `grad` comes third.

    Args:
        param: Any shape.
        grad: An array of that shape, or `SelectedRows`.
        master_param: With `multi_precision`, the float32 copy of `param` that takes the step.

    Returns:
        The new `param_out`, and `master_param_out` or None, in the shape of `param`.

    Example:
        >>> px.sgd([1.0, 2.0], 0.5, [1.0, -1.0]).param_out
        Array([0.5, 2.5], dtype=float32)
    """

    def rule(weights: Array, grad: Array) -> tuple[Array]:
        return (weights - learning_rate * grad,)

    return Sgd(*update(rule, param, grad, {}, master_param, multi_precision, lazy=True))


@op(overloads=TAKES_ROWS)
def momentum(
    param: Tensor,
    grad: Gradient,
    velocity: Tensor,
    learning_rate: Factor,
    master_param: Tensor | None = None,
    mu: Factor = 0.9,
    use_nesterov: Flag = False,
    regularization_method: Literal["", "l2_decay"] = "",
    regularization_coeff: Factor = 0.0,
    multi_precision: Flag = False,
    rescale_grad: Factor = 1.0,
) -> Momentum:
    """A step of gradient descent with momentum.

    `velocity = mu * velocity + g` and `param -= learning_rate * velocity`, where
    `g = rescale_grad * grad`.

    Args:
        velocity: Shaped like `param`, and 0 at first.
        use_nesterov: Whether the step is along `g + mu * velocity` instead.
        regularization_method: `"l2_decay"` adds `regularization_coeff * param` to `g`.

    Returns:
        The new `param`, `velocity` and `master_param`.

    Example:
        >>> px.momentum([1.0], [1.0], [2.0], 0.25, mu=0.5).param_out
        Array([0.5], dtype=float32)
    """

    def rule(weights: Array, grad: Array, velocity: Array) -> tuple[Array, Array]:
        grad = rescale_grad * grad
        if regularization_method:
            grad += regularization_coeff * weights
        velocity = mu * velocity + grad
        direction = grad + mu * velocity if use_nesterov else velocity
        return weights - learning_rate * direction, velocity

    state = {"velocity": velocity}
    return Momentum(*update(rule, param, grad, state, master_param, multi_precision))


@op
def merged_momentum(
    param: Operands,
    grad: Operands,
    velocity: Operands,
    learning_rate: Operands,
    master_param: Operands | None = None,
    mu: Factor = 0.9,
    use_nesterov: Flag = False,
    regularization_method: _Texts | None = None,
    regularization_coeff: Tensor | None = None,
    multi_precision: Flag = False,
    rescale_grad: Factor = 1.0,
) -> MergedMomentum:
    """`momentum` for lists of arrays, as one program.

    Args:
        learning_rate: A list of one for all parameters, or of one for each.
        regularization_method: One for each parameter, or none. So has `regularization_coeff`.

    Returns:
        Lists of the new `param`, `velocity` and `master_param`.

    Example:
        >>> ones = [jnp.ones(1), jnp.ones(2)]
        >>> px.merged_momentum(ones, ones, ones, [0.5], mu=0.5).param_out
        [Array([0.25], dtype=float32), Array([0.25, 0.25], dtype=float32)]
    """
    decay: dict[str, Any] = {}
    if regularization_method:
        coefficients = jnp.zeros(0) if regularization_coeff is None else regularization_coeff
        check_rank(1, regularization_coeff=coefficients)
        decay["regularization_method"] = regularization_method
        decay["regularization_coeff"] = list(coefficients)
    step = functools.partial(
        momentum,
        mu=mu,
        use_nesterov=use_nesterov,
        multi_precision=multi_precision,
        rescale_grad=rescale_grad,
    )
    lists = {"param": param, "grad": grad, "velocity": velocity, "learning_rate": learning_rate}
    return MergedMomentum(*for_each_param(step, **lists, master_param=master_param, **decay))


@op
def asgd(
    param: Tensor,
    grad: Tensor,
    learning_rate: Factor,
    d: Tensor,
    y: Tensor,
    n: Factor,
    master_param: Tensor | None = None,
    multi_precision: Flag = False,
) -> Asgd:
    """A step along the mean of each batch's latest gradient, known as stochastic average gradient.

    `d += grad - y`, `y = grad` and `param -= learning_rate * d / n`.

    Args:
        d: The sum of those gradients, 0 at first.
        y: The gradient that this batch had last time, 0 at first.
        n: How many distinct batches there have been, with this one.

    Returns:
        The new `param`, `d`, `y` and `master_param`.

    Example:
        >>> px.asgd([1.0], [3.0], 0.5, d=[2.0], y=[1.0], n=2).param_out
        Array([0.], dtype=float32)
    """

    def rule(weights: Array, grad: Array, d: Array, y: Array) -> tuple[Array, Array, Array]:
        d = d - y + grad
        return weights - learning_rate / n * d, d, grad

    return Asgd(*update(rule, param, grad, {"d": d, "y": y}, master_param, multi_precision))


@op
def rprop(
    param: Tensor,
    grad: Tensor,
    prev: Tensor,
    learning_rate: Tensor,
    master_param: Tensor | None = None,
    learning_rate_range: Tensor = (1e-5, 50.0),
    etas: Tensor = (0.5, 1.2),
    multi_precision: Flag = False,
) -> Rprop:
    """A step of resilient backpropagation, `param - learning_rate * sign(grad)`.

    An element's rate is first multiplied by `etas[1]` if `grad` has the sign of `prev`. If it has
    the other sign, the factor is `etas[0]`, and `grad` counts as 0.

    Args:
        prev: The gradient of the step before, 0 at first.
        learning_rate: Shaped like `param`.
        learning_rate_range: The lowest and the highest rate.

    Returns:
        The new `param`, `prev`, `learning_rate` and `master_param`.

    Example:
        >>> px.rprop([0.0, 0.0], [3.0, -3.0], [1.0, 1.0], [1.0, 1.0]).learning_rate_out
        Array([1.2, 0.5], dtype=float32)
    """

    def rule(weights: Array, grad: Array, prev: Array, rate: Array) -> tuple[Array, Array, Array]:
        check_dtype(REAL_NUMBER, learning_rate_range=learning_rate_range, etas=etas)
        check_shape((2,), learning_rate_range=learning_rate_range, etas=etas)
        down, up = etas.astype(rate.dtype)
        agreement = jnp.sign(grad) * jnp.sign(prev)  # The product of small gradients would be 0.
        rate *= jnp.where(agreement > 0, up, jnp.where(agreement < 0, down, 1))
        rate = jnp.clip(rate, *learning_rate_range.astype(rate.dtype))
        grad = jnp.where(agreement < 0, 0, grad)
        return weights - rate * jnp.sign(grad), grad, rate

    state = {"prev": prev, "learning_rate": learning_rate}
    return Rprop(*update(rule, param, grad, state, master_param, multi_precision))
