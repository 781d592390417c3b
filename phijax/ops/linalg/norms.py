"""Norms. They overflow only if the result does, and their gradient at 0 is 0."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.axes import along, merge_to_last, normal_axis, reduced_axes, reduced_shape
from phijax.core.dtypes import NUMERIC, REAL
from phijax.core.op import elementwise, op
from phijax.core.parameters import Factor, Flag, Float, Int, Ints, Operand
from phijax.definitions.numerics import divide_exactly
from phijax.definitions.reduce import extreme_of
from phijax.grad.norms import p_norm_grad

__all__ = ["dist", "frobenius_norm", "l1_norm", "norm", "p_norm", "renorm", "squared_l2_norm"]


class Normalized(NamedTuple):
    out: Array
    norm: Array | None


@op(takes=NUMERIC, to_float=True, grad=p_norm_grad)
def p_norm(
    x: Operand,
    porder: Float = 2.0,
    axis: Int = -1,
    epsilon: Factor = 0.0,
    keepdim: Flag = False,
    asvector: Flag = False,
) -> Array:
    """`sum(|x| ** porder) ** (1 / porder)` along `axis`, or over all elements if `asvector`.

    Order 0 counts the elements other than 0, and `inf` and `-inf` give the extremes of `|x|`.
    `epsilon` damps the gradient alone: see `grad.p_norm_grad`.

    Example:
        >>> px.p_norm([3e20, 4e20])
        Array(5.e+20, dtype=float32)
    """
    axes, sizes = reduced_axes(x, (axis,), asvector), jnp.abs(x)
    if porder in (0, 1):
        return (sizes if porder else jnp.sign(sizes)).sum(axes, keepdims=keepdim)
    extreme = extreme_of(
        sizes, axes, porder > 0, keepdims=True, initial=0 if porder > 0 else jnp.inf
    )
    if not math.isinf(porder):
        # XLA divides by way of the reciprocal, which must not be subnormal.
        limit = 1 / np.finfo(sizes.dtype).tiny
        unit = jnp.where((extreme > 0) & jnp.isfinite(extreme), jnp.minimum(extreme, limit), 1)
        extreme = unit * ((sizes / unit) ** porder).sum(axes, keepdims=True) ** (1 / porder)
    return extreme if keepdim else extreme.squeeze(axes)


@op(takes=NUMERIC, to_float=True)
def frobenius_norm(
    x: Operand, axis: Ints | None = None, keep_dim: Flag = False, reduce_all: Flag = False
) -> Array:
    """`sqrt(sum(|x|²))` over `axis`. As in Phi, a complex array gives a complex one.

    Example:
        >>> px.frobenius_norm([[3.0, 0.0], [0.0, 4.0]])
        Array(5., dtype=float32)
    """
    axes = reduced_axes(x, axis, reduce_all)
    norms = p_norm(merge_to_last(x, axes)).astype(x.dtype)
    return norms.reshape(reduced_shape(x.shape, axes, keep_dim))


@op
def l1_norm(x: Operand) -> Array:
    """`sum(|x|)` over all elements.

    Example:
        >>> px.l1_norm([3.0, -4.0])
        Array(7., dtype=float32)
    """
    return p_norm(x, 1, asvector=True)


@op(takes=NUMERIC, to_float=True)
def squared_l2_norm(x: Operand) -> Array:
    """`sum(|x|²)` over all elements, with shape `[1]`.

    Example:
        >>> px.squared_l2_norm([3.0, -4.0])
        Array([25.], dtype=float32)
    """
    return (x * x.conj()).real.sum().reshape(1)


@elementwise(NUMERIC, to_float=True, layout=None)
def dist(x: Operand, y: Operand, p: Float = 2.0) -> Array:
    """The `p_norm` of all of `x - y`.

    Example:
        >>> px.dist([4.0, 5.0], 1)
        Array(5., dtype=float32)
    """
    return p_norm(x - y, p, asvector=True)


@op(takes=REAL, to_float=True)
def norm(x: Operand, axis: Int = 1, epsilon: Factor = 1e-12, is_test: Flag = False) -> Normalized:
    """`x / norm` and `norm = sqrt(sum(x²) + epsilon)` along `axis`. With `is_test`, `norm` is None.

    Example:
        >>> px.norm([[0.0, 2.0]]).out
        Array([[0., 1.]], dtype=float32)
    """
    lines, axis = along(x, axis)
    floor = jnp.broadcast_to(jnp.sqrt(epsilon), reduced_shape(lines.shape, (axis,), True))
    length = p_norm(jnp.concatenate([lines, floor], axis), 2, axis, keepdim=True)
    length = length if x.ndim else length[0]
    return Normalized(divide_exactly(x, length), None if is_test else length)


@op(takes=NUMERIC, to_float=True)
def renorm(x: Operand, p: Float, axis: Int, max_norm: Factor) -> Array:
    """Scales each slice along `axis` whose p-norm is above `max_norm` down to that norm.

    Example:
        >>> px.renorm([[0.0, 8.0], [1.0, 0.0]], 2, 0, 2)
        Array([[0., 2.],
               [1., 0.]], dtype=float32)
    """
    others = tuple(a for a in range(x.ndim) if a != normal_axis(axis, x.ndim))
    norms = p_norm(merge_to_last(x, others), p).reshape(reduced_shape(x.shape, others, True))
    is_long = norms > max_norm
    return x * jnp.where(is_long, max_norm / jnp.where(is_long, norms, 1), 1)
