"""The gradients of a p-norm, and of the steps of normalisations."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array

from phijax.core.axes import Axes, count_along, reduced_axes, reduced_shape
from phijax.core.dtypes import COMPLEX, INEXACT
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Float, Int, Operand
from phijax.core.shapes import check_shape
from phijax.definitions.norms import row_norm_grad
from phijax.definitions.numerics import divide_or_zero, magnitude
from phijax.definitions.reduce import channel_sums


@op(takes=INEXACT)
def p_norm_grad(
    x: Operand,
    out: Operand,
    out_grad: Operand,
    porder: Float = 2.0,
    axis: Int = -1,
    epsilon: Factor = 0.0,
    keepdim: Flag = False,
    asvector: Flag = False,
) -> Array:
    """`out_grad * sign(x) * |x| ** (p - 1) / (out ** (p - 1) + epsilon)`, and 0 where `x` is 0.

    For an infinite order, each element that attains the norm gets `out_grad * sign(x)`.

    Example:
        >>> px.grad.p_norm_grad([0.0, -2.0], 2.0, 1.0)
        Array([ 0., -1.], dtype=float32)
    """
    axes = reduced_axes(x, (axis,), asvector)
    check_shape(reduced_shape(x.shape, axes, keepdim), out=out, out_grad=out_grad)
    norm, weight = (a.real if keepdim else jnp.expand_dims(a.real, axes) for a in (out, out_grad))
    direction = divide_or_zero(x, magnitude(x)) if x.dtype in COMPLEX else jnp.sign(x)
    if math.isinf(porder):
        return jnp.where(jnp.abs(x) == norm, weight * direction, 0)
    if porder in (0, 1):
        return weight * (porder * direction)
    is_flat = norm == 0
    norm = jnp.where(is_flat, 1, norm)
    derivative = x / norm if porder == 2 else direction * _share(x, norm, is_flat) ** (porder - 1)
    damping = 1 + epsilon / jnp.where(epsilon == 0, 1, norm) ** (porder - 1)
    return weight * jnp.where(is_flat, 0, derivative / damping)


def _share(x: Array, norm: Array, is_flat: Array) -> Array:
    return jnp.where((x == 0) | is_flat, 1, jnp.abs(x) / norm)


def moments_grad(
    x: Array, mean: Array, mean_grad: Array, variance_grad: Array, axes: Axes
) -> Array:
    share = 1 / jnp.asarray(count_along(x, axes), x.dtype)
    # JAX would compute `x - mean` in the forward pass, and save that beside `x`.
    gradient = jax.checkpoint(share_of_moments_grad, prevent_cse=False)
    x_grad: Array = gradient(x, mean, mean_grad, variance_grad, share)
    return x_grad


def share_of_moments_grad(
    x: Array, mean: Array, mean_grad: Array, variance_grad: Array, share: Array
) -> Array:
    """For elements that each have this `share` in the moments."""
    return mean_grad * share + (x - mean) * (variance_grad * (2 * share))


def statistics_grad(
    x: Array,
    centre: Array,
    factor: Array,
    momentum: Array,
    centre_grad: Array,
    factor_grad: Array,
    mean_out_grad: Array,
    variance_out_grad: Array,
    axes: Axes,
) -> Array:
    mean_grad = centre_grad + (1 - momentum) * mean_out_grad
    variance_grad = variance_grad_from(factor, factor_grad) + (1 - momentum) * variance_out_grad
    return moments_grad(x, centre, mean_grad, variance_grad, axes)


def variance_grad_from(factor: Array, factor_grad: Array) -> Array:
    """Of `factor = rsqrt(variance + epsilon)`, whose cube alone might overflow."""
    return factor_grad * factor * factor * (-0.5 * factor)


def _cotangent(out_grad: Array, x: Array, centre: Array) -> Array:
    return out_grad


def _cotangent_by_distance(out_grad: Array, x: Array, centre: Array) -> Array:
    return out_grad * (x - centre)


def rescale_grad(
    x: Array, centre: Array, factor: Array, out_grad: Array
) -> tuple[Array, Array, Array, Array]:
    """Of `(x - centre) * factor + shift`, where the last three have one shape."""
    axes = tuple(axis for axis, size in enumerate(centre.shape) if size != x.shape[axis])
    terms = [_cotangent, _cotangent_by_distance]
    shift_grad, factor_grad = channel_sums(terms, [out_grad, x], [centre], axes)
    return out_grad * factor, -factor * shift_grad, factor_grad, shift_grad


def layer_norm_grad(
    x: Array, scale: Array | None, epsilon: Array, out_grad: Array, axes: Axes
) -> list[Array]:
    return row_norm_grad(x, axes, scale, epsilon, out_grad, True)


def rms_norm_grad(
    x: Array, scale: Array | None, epsilon: Array, y_grad: Array, axes: Axes
) -> list[Array]:
    return row_norm_grad(x, axes, scale, epsilon, y_grad, False)[:2]
