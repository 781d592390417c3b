"""Momentum with a rate for each layer, for very large batches."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import REAL_NUMBER
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Operands, Tensor
from phijax.ops.linalg.norms import p_norm
from phijax.ops.optimizer.descent import MergedMomentum
from phijax.ops.optimizer.state import for_each_param, one_number, update

__all__ = ["lars_momentum"]


@op
def lars_momentum(
    param: Operands,
    grad: Operands,
    velocity: Operands,
    learning_rate: Operands,
    master_param: Operands | None = None,
    mu: Factor = 0.9,
    lars_coeff: Factor = 0.001,
    lars_weight_decay: Tensor = (0.0005,),
    epsilon: Factor = 0.0,
    multi_precision: Flag = False,
    rescale_grad: Factor = 1.0,
) -> MergedMomentum:
    """A step of LARS for lists of arrays, which scales each one's rate to its norm.

    `velocity = mu * velocity + rate * (g + decay * param)` and `param -= velocity`, where
    `g = rescale_grad * grad` and
    `rate = learning_rate * lars_coeff * norm(param) / (norm(g) + decay * norm(param) + epsilon)`.
    If the decay or a norm is 0, `rate` is `learning_rate`.

    Args:
        learning_rate: A list of one for all parameters, or of one for each. So is
            `lars_weight_decay`.

    Returns:
        Lists of the new `param`, `velocity` and `master_param`.

    Example:
        >>> ones = [jnp.ones(1)]
        >>> px.lars_momentum(ones, ones, ones, [1.0], None, 0.5, 0.25, [1.0]).param_out
        [Array([0.25], dtype=float32)]
    """

    def step(
        param: Array,
        grad: Array,
        velocity: Array,
        learning_rate: Array,
        master_param: Array | None,
        lars_weight_decay: Array,
    ) -> list[Array]:
        def rule(weights: Array, grad: Array, velocity: Array) -> tuple[Array, Array]:
            rate = one_number(REAL_NUMBER, "learning_rate", learning_rate).astype(weights.dtype)
            decay = one_number(REAL_NUMBER, "lars_weight_decay", lars_weight_decay)
            decay, grad = decay.astype(weights.dtype), rescale_grad * grad
            own, changed = (p_norm(x, asvector=True) for x in (weights, grad))
            adapts = (decay > 0) & (own > 0) & (changed > 0)
            trust = lars_coeff * own / jnp.where(adapts, changed + decay * own + epsilon, 1)
            velocity = mu * velocity + rate * jnp.where(adapts, trust, 1) * (grad + decay * weights)
            return weights - velocity, velocity

        return update(rule, param, grad, {"velocity": velocity}, master_param, multi_precision)

    decays = list(lars_weight_decay.ravel()) * (len(param) if lars_weight_decay.size == 1 else 1)
    lists = {"param": param, "grad": grad, "velocity": velocity, "learning_rate": learning_rate}
    return MergedMomentum(
        *for_each_param(step, **lists, master_param=master_param, lars_weight_decay=decays)
    )
