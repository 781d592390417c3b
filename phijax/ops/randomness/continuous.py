"""Draws of real numbers. Half precision is drawn in float32."""

from __future__ import annotations

import math
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri

from phijax.core.axes import normal_axis
from phijax.core.compat import stop_gradient
from phijax.core.dtypes import (
    COMPLEX,
    FLOATING,
    INEXACT,
    REAL,
    Kind,
    NumpyDtype,
    check_dtype,
    widened,
)
from phijax.core.errors import ArgumentTypeError, ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Dtype, Factor, Flag, Int, Ints, Operand, Place, Shaped, Tensor
from phijax.core.randomness import Draws
from phijax.core.shapes import as_shape, check_at_least, check_min_rank
from phijax.core.symbols import check_surely_not_empty
from phijax.core.value_checks import check_order, check_within
from phijax.definitions.numerics import straight_through
from phijax.ops.activation.softmax import softmax
from phijax.ops.creation.filled import float32_unless, full_batch_size_like

__all__ = [
    "dirichlet",
    "exponential",
    "gaussian",
    "gaussian_inplace",
    "gumbel_softmax",
    "standard_gamma",
    "truncated_gaussian_random",
    "uniform",
    "uniform_inplace",
    "uniform_random_batch_size_like",
]


def _float(dtype: NumpyDtype | None, kind: Kind = FLOATING) -> NumpyDtype:
    dtype = float32_unless(dtype)
    if dtype not in kind:
        raise ArgumentTypeError("dtype", kind.description, dtype)
    return dtype


def _uniform(key: Any, shape: Ints, dtype: NumpyDtype, low: Array, high: Array) -> Array:
    check_at_least(0, shape=shape)
    check_order("min", "max")
    share = jax.random.uniform(key, as_shape(shape), widened(dtype))
    out = (low * (1 - share) + high * share).astype(dtype)
    # Rounding must not reach the upper end.
    below = jnp.nextafter(*(stop_gradient(x).astype(dtype) for x in (high, low)))
    return straight_through(jnp.clip(out, low.astype(dtype), below), out)


def _with_diagonal(x: Array, count: int, step: int, value: Array) -> Array:
    check_at_least(0, diag_num=count, diag_step=step)
    if count and (count - 1) * (step + 1) >= x.size:
        raise ArgumentValueError(
            "diag_num and diag_step", f"positions below {x.size}", [count, step]
        )
    if not count:
        return x
    return x.ravel().at[: count * (step + 1) : step + 1].set(value.astype(x.dtype)).reshape(x.shape)


@op(draws=Draws())
def uniform(
    shape: Ints,
    dtype: Dtype = "float32",
    min: Factor = 0.0,
    max: Factor = 1.0,
    seed: Int = 0,
    place: Place | None = None,
    *,
    key: Tensor | None = None,
) -> Array:
    """Numbers that are uniform in `[min, max)`.

    Example:
        >>> px.uniform([2, 3]).shape
        (2, 3)
    """
    return _uniform(key, shape, _float(dtype), min, max)


@op(draws=Draws())
def uniform_inplace(
    x: Operand,
    min: Factor = 0.0,
    max: Factor = 1.0,
    seed: Int = 0,
    diag_num: Int = 0,
    diag_step: Int = 0,
    diag_val: Factor = 1.0,
    *,
    key: Tensor | None = None,
) -> Array:
    """A new `uniform` array like `x`, with `diag_val` at `diag_num` places `diag_step + 1` apart.

    Example:
        >>> px.uniform_inplace(jnp.ones([2, 2]), 0, 0, diag_num=2, diag_step=2)
        Array([[1., 0.],
               [0., 1.]], dtype=float32)
    """
    check_dtype(FLOATING, x=x)
    return _with_diagonal(_uniform(key, x.shape, x.dtype, min, max), diag_num, diag_step, diag_val)


@op(draws=Draws())
def uniform_random_batch_size_like(
    input: Shaped,
    shape: Ints,
    input_dim_idx: Int = 0,
    output_dim_idx: Int = 0,
    min: Factor = -1.0,
    max: Factor = 1.0,
    seed: Int = 0,
    diag_num: Int = 0,
    diag_step: Int = 0,
    diag_val: Factor = 1.0,
    dtype: Dtype = "float32",
    *,
    key: Tensor | None = None,
) -> Array:
    """`uniform_inplace` for the shape that `full_batch_size_like` gives.

    Example:
        >>> px.uniform_random_batch_size_like(jnp.zeros([3, 5]), [-1, 2]).shape
        (3, 2)
    """
    sizes = full_batch_size_like(input, shape, dtype, 0, input_dim_idx, output_dim_idx).shape
    return _with_diagonal(
        _uniform(key, sizes, _float(dtype), min, max), diag_num, diag_step, diag_val
    )


@op(draws=Draws())
def gaussian(
    shape: Ints,
    mean: Factor = 0.0,
    std: Factor = 1.0,
    seed: Int = 0,
    dtype: Dtype = "float32",
    place: Place | None = None,
    *,
    key: Tensor | None = None,
) -> Array:
    """Normally distributed numbers. Of complex ones, each part has the mean and half the variance.

    Example:
        >>> px.gaussian([2], mean=3, std=0)
        Array([3., 3.], dtype=float32)
    """
    return _normal(key, shape, _float(dtype, INEXACT), mean, std)


@op(draws=Draws())
def gaussian_inplace(
    x: Operand, mean: Factor = 0.0, std: Factor = 1.0, seed: Int = 0, *, key: Tensor | None = None
) -> Array:
    """A new `gaussian` array like `x`.

    Example:
        >>> px.gaussian_inplace(jnp.ones([2, 3])).shape
        (2, 3)
    """
    check_dtype(INEXACT, x=x)
    return _normal(key, x.shape, x.dtype, mean, std)


def _normal(key: Any, shape: Ints, dtype: NumpyDtype, mean: Array, std: Array) -> Array:
    check_at_least(0, shape=shape)
    check_within("std", 0, math.inf)
    centre = lax.complex(mean, mean) if dtype in COMPLEX else mean
    return (centre + std * jax.random.normal(key, as_shape(shape), widened(dtype))).astype(dtype)


@op(draws=Draws())
def truncated_gaussian_random(
    shape: Ints,
    mean: Factor = 0.0,
    std: Factor = 1.0,
    seed: Int = 0,
    a: Factor = -2.0,
    b: Factor = 2.0,
    dtype: Dtype = "float32",
    place: Place | None = None,
    *,
    key: Tensor | None = None,
) -> Array:
    """`gaussian` numbers, given that they lie in `[a, b]`. The bounds are not in units of `std`.

    Example:
        >>> px.truncated_gaussian_random([2, 3]).shape
        (2, 3)
    """
    check_at_least(0, shape=shape)
    check_order("a", "b")
    dtype, low, high = _float(dtype), (a - mean) / std, (b - mean) / std
    # The distribution function has all its digits below 0, so the draw is made on that side.
    side = jnp.where(low + high > 0, -1, 1)
    share = jax.random.uniform(cast(Array, key), as_shape(shape), widened(dtype))
    start, end = ndtr(side * low), ndtr(side * high)
    out = mean + std * side * ndtri(start + share * (end - start))
    return jnp.clip(out, a, b).astype(dtype)


@op(takes=FLOATING, draws=Draws())
def exponential(x: Operand, lam: Factor = 1.0, *, key: Tensor | None = None) -> Array:
    """A new array like `x`, with the density `lam * exp(-lam * t)`.

    Example:
        >>> px.exponential(jnp.ones([2, 3])).shape
        (2, 3)
    """
    check_within("lam", 0, math.inf)
    return jax.random.exponential(cast(Array, key), x.shape, x.dtype) / lam


@op(takes=REAL, to_float=True, draws=Draws())
def standard_gamma(x: Operand, *, key: Tensor | None = None) -> Array:
    """Gamma distributed numbers with the shapes `x` and scale 1, which are differentiable by `x`.

    Example:
        >>> px.standard_gamma([1.0, 2.0]).shape
        (2,)
    """
    check_within("x", 0, math.inf)
    check_surely_not_empty("x", x)
    return jax.random.gamma(cast(Array, key), x, dtype=x.dtype)


@op(takes=REAL, to_float=True, draws=Draws())
def dirichlet(alpha: Operand, *, key: Tensor | None = None) -> Array:
    """Shares that sum to 1 along the last axis, with the concentrations `alpha`.

    Example:
        >>> px.dirichlet([[2.0], [3.0]])
        Array([[1.],
               [1.]], dtype=float32)
    """
    check_min_rank(1, alpha=alpha)
    check_within("alpha", 0, math.inf)
    check_surely_not_empty("alpha", alpha)
    return softmax(jax.random.loggamma(cast(Array, key), alpha, dtype=alpha.dtype))


@op(takes=REAL, to_float=True, draws=Draws())
def gumbel_softmax(
    x: Operand,
    temperature: Factor = 1.0,
    hard: Flag = False,
    axis: Int = -1,
    *,
    key: Tensor | None = None,
) -> Array:
    """`softmax((x + Gumbel noise) / temperature)`; if `hard`, one-hot with that one's gradient.

    Example:
        >>> px.gumbel_softmax([0.0, -jnp.inf], hard=True)
        Array([1., 0.], dtype=float32)
    """
    check_within("temperature", 0, math.inf)
    soft = softmax((x + jax.random.gumbel(cast(Array, key), x.shape, x.dtype)) / temperature, axis)
    if not hard or x.ndim == 0 or x.size == 0:
        return soft
    places = lax.broadcasted_iota(int, x.shape, normal_axis(axis, x.ndim))
    is_best = places == soft.argmax(axis, keepdims=True)
    return straight_through(jnp.where(jnp.isnan(soft), soft, is_best), soft)
