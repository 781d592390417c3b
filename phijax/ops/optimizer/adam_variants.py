"""Optimizers that build on Adam's moments: Adamax, NAdam, RAdam and LAMB."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Tensor
from phijax.core.selected_rows import TAKES_ROWS
from phijax.definitions.numerics import flat_at_zero_sqrt
from phijax.definitions.optimizers import adam_direction, adam_moments, moving_average
from phijax.ops.linalg.norms import p_norm
from phijax.ops.optimizer.state import Gradient, advanced, running_products, skip_flag, update

__all__ = ["adamax", "lamb", "nadam", "radam"]

_NADAM_BASE = 0.96
_FEWEST_SAMPLES = 5  # below which RAdam does not trust the variance


class Adamax(NamedTuple):
    param_out: Array
    moment_out: Array
    inf_norm_out: Array
    master_param_out: Array | None


class Nadam(NamedTuple):
    param_out: Array
    momentum_decay_pow_out: Array
    beta2_pow_out: Array
    mu_product_out: Array
    moment1_out: Array
    moment2_out: Array
    master_param_out: Array | None


class Radam(NamedTuple):
    param_out: Array
    beta1_pow_out: Array
    beta2_pow_out: Array
    rho_out: Array
    moment1_out: Array
    moment2_out: Array
    master_param_out: Array | None


class Lamb(NamedTuple):
    param_out: Array
    moment1_out: Array
    moment2_out: Array
    beta1_pow_out: Array
    beta2_pow_out: Array
    master_param_outs: Array | None


@op
def adamax(
    param: Tensor,
    grad: Tensor,
    learning_rate: Factor,
    moment: Tensor,
    inf_norm: Tensor,
    beta1_pow: Tensor,
    master_param: Tensor | None = None,
    beta1: Factor = 0.9,
    beta2: Factor = 0.999,
    epsilon: Factor = 1e-8,
    multi_precision: Flag = False,
) -> Adamax:
    """A step of Adamax, which is `adam` with the largest recent gradient as the divisor.

    `inf_norm = max(|grad|, beta2 * inf_norm + epsilon)` and
    `param -= learning_rate / (1 - beta1_pow) * moment / inf_norm`.

    Args:
        moment: The moving average of `grad`. It and `inf_norm` are 0 at first.
        beta1_pow: `beta1` at first. The caller multiplies it by `beta1` after each step.

    Returns:
        The new `param`, `moment`, `inf_norm` and `master_param`.

    Example:
        >>> px.adamax([1.0], [4.0], 0.25, [0.0], [0.0], 0.5, beta1=0.5).param_out
        Array([0.75], dtype=float32)
    """
    (power,) = running_products(param, beta1_pow=beta1_pow)

    def rule(weights: Array, grad: Array, moment: Array, norm: Array) -> tuple[Array, ...]:
        moment = moving_average(moment, grad, beta1)
        norm = jnp.maximum(abs(grad), beta2 * norm + epsilon)
        return weights - learning_rate / (1 - power) * (moment / norm), moment, norm

    state = {"moment": moment, "inf_norm": inf_norm}
    return Adamax(*update(rule, param, grad, state, master_param, multi_precision))


@op
def nadam(
    param: Tensor,
    grad: Tensor,
    learning_rate: Factor,
    momentum_decay_pow: Tensor,
    beta2_pow: Tensor,
    mu_product: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    master_param: Tensor | None = None,
    beta1: Factor = 0.9,
    beta2: Factor = 0.999,
    epsilon: Factor = 1e-8,
    momentum_decay: Factor = 0.004,
    multi_precision: Flag = False,
) -> Nadam:
    """A step of NAdam, which is `adam` with Nesterov's momentum.

    The momentum of step `t` is `mu = beta1 * (1 - 0.96 ** (t * momentum_decay) / 2)`.

    Args:
        momentum_decay_pow: `0.96 ** t` after `t` steps. It and the next two are 1 at first, and
            are all one number or all shaped like `param`.
        beta2_pow: `beta2 ** t`.
        mu_product: The product of the `mu` of those steps.

    Returns:
        The new `param`, those three, the two moments, and `master_param`.

    Example:
        >>> step = px.nadam([1.0], [4.0], 0.25, 1.0, 1.0, 1.0, [0.0], [0.0])
        >>> round(step.param_out.item(), 3)
        0.736
    """
    old = {
        "momentum_decay_pow": momentum_decay_pow,
        "beta2_pow": beta2_pow,
        "mu_product": mu_product,
    }
    decay_power, power2, product = running_products(param, per_element=True, **old)
    decay_power, power2 = decay_power * _NADAM_BASE, power2 * beta2
    fading = _fading(decay_power, power2, beta2, momentum_decay)
    mu, next_mu = (beta1 * (1 - x / 2) for x in (fading, fading * _NADAM_BASE**momentum_decay))
    product *= mu

    def rule(weights: Array, grad: Array, moment1: Array, moment2: Array) -> tuple[Array, ...]:
        moment1, moment2 = adam_moments(grad, moment1, moment2, beta1, beta2)
        ahead = next_mu / (1 - product * next_mu) * moment1 + (1 - mu) / (1 - product) * grad
        size = flat_at_zero_sqrt(moment2 / (1 - power2)) + epsilon
        return weights - learning_rate * ahead / size, moment1, moment2

    moments = {"moment1": moment1, "moment2": moment2}
    param, *rest = update(rule, param, grad, moments, master_param, multi_precision)
    return Nadam._make([param, *advanced([*old.values()], [decay_power, power2, product]), *rest])


def _fading(decay_power: Array, power2: Array, beta2: Array, exponent: Array) -> Array:
    """`decay_power ** exponent`. In float32 that underflows at step 2,140; `power2` counts on."""
    has_own = decay_power >= jnp.finfo(decay_power.dtype).tiny
    counts = ~has_own & (power2 > 0) & (beta2 < 1)
    steps = jnp.log(jnp.where(counts, power2, 0.5)) / jnp.log(jnp.where(counts, beta2, 0.5))
    later = jnp.where(counts, jnp.exp(math.log(_NADAM_BASE) * exponent * steps), 0)
    return jnp.where(has_own, jnp.where(has_own, decay_power, 1) ** exponent, later)


@op
def radam(
    param: Tensor,
    grad: Tensor,
    learning_rate: Factor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    rho: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    master_param: Tensor | None = None,
    beta1: Factor = 0.9,
    beta2: Factor = 0.999,
    epsilon: Factor = 1e-8,
    multi_precision: Flag = False,
) -> Radam:
    """A step of rectified Adam, which needs no warm-up.

    It is `adam` with a rate that grows with the number of gradients behind `moment2`. While those
    are at most 5, the step is `learning_rate * moment1 / (1 - beta1_pow)`.

    Args:
        beta1_pow: `beta1 ** t` after `t` steps. It and the next two are 1 at first, and are all
            one number or all shaped like `param`.
        beta2_pow: `beta2 ** t`.
        rho: `t * beta2_pow / (1 - beta2_pow)`.

    Returns:
        The new `param`, those three, the two moments, and `master_param`.

    Example:
        >>> px.radam([1.0], [2.0], 0.25, 1.0, 1.0, 1.0, [0.0], [0.0], beta1=0.5).param_out
        Array([0.5], dtype=float32)
    """
    old = {"beta1_pow": beta1_pow, "beta2_pow": beta2_pow, "rho": rho}
    power1, power2, rho = running_products(param, per_element=True, **old)
    power1, power2 = power1 * beta1, power2 * beta2
    rho += (power2 - rho * (1 - beta2)) / (1 - power2)
    most = 2 / (1 - beta2) - 1
    is_trusted = most - 2 * rho > _FEWEST_SAMPLES
    count, most = (jnp.where(is_trusted, x, _FEWEST_SAMPLES) for x in (most - 2 * rho, most))
    rectifier = jnp.sqrt((count - 4) * (count - 2) * most / ((most - 4) * (most - 2) * count))

    def rule(weights: Array, grad: Array, moment1: Array, moment2: Array) -> tuple[Array, ...]:
        moment1, moment2 = adam_moments(grad, moment1, moment2, beta1, beta2)
        scale = rectifier * jnp.sqrt(1 - power2) / (flat_at_zero_sqrt(moment2) + epsilon)
        direction = moment1 / (1 - power1) * jnp.where(is_trusted, scale, 1)
        return weights - learning_rate * direction, moment1, moment2

    moments = {"moment1": moment1, "moment2": moment2}
    param, *rest = update(rule, param, grad, moments, master_param, multi_precision)
    return Radam._make([param, *advanced([*old.values()], [power1, power2, rho]), *rest])


@op(overloads=TAKES_ROWS)
def lamb(
    param: Tensor,
    grad: Gradient,
    learning_rate: Factor,
    moment1: Tensor,
    moment2: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor | None = None,
    skip_update: Tensor | None = None,
    weight_decay: Factor = 0.01,
    beta1: Factor = 0.9,
    beta2: Factor = 0.999,
    epsilon: Factor = 1e-6,
    always_adapt: Flag = False,
    multi_precision: Flag = False,
) -> Lamb:
    """A step of LAMB, which scales that of `adamw` to the norm of `param`. Its state is `adam`'s.

    `param -= learning_rate * u * norm(param) / norm(u)`, where
    `u = m / (sqrt(v) + epsilon) + weight_decay * param`. If a norm is 0, their ratio is 1.

    Args:
        always_adapt: Whether the ratio applies also where `weight_decay` is 0.

    Returns:
        The new `param`, two moments, two powers and `master_param`.

    Example:
        >>> round(px.lamb([8.0], [1.0], 0.25, [0.0], [0.0], 0.9, 0.999).param_out.item(), 3)
        6.0
    """
    skip = skip_flag(skip_update)
    power1, power2 = running_products(param, beta1_pow=beta1_pow, beta2_pow=beta2_pow)

    def rule(weights: Array, grad: Array, moment1: Array, moment2: Array) -> tuple[Array, ...]:
        moment1, moment2 = adam_moments(grad, moment1, moment2, beta1, beta2)
        change = adam_direction(moment1, moment2, power1, power2, epsilon) + weight_decay * weights
        own, changed = (p_norm(x, asvector=True) for x in (weights, change))
        adapts = (own > 0) & (changed > 0) & (always_adapt | (weight_decay > 0))
        trust = jnp.where(adapts, own, 1) / jnp.where(adapts, changed, 1)
        return weights - learning_rate * trust * change, moment1, moment2

    moments = {"moment1": moment1, "moment2": moment2}
    *new, master = update(rule, param, grad, moments, master_param, multi_precision, skip=skip)
    powers = advanced([beta1_pow, beta2_pow], [power1 * beta1, power2 * beta2], skip)
    return Lamb._make([*new, *powers, master])
