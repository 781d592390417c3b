"""Sums, products, means and spreads. Half precision is accumulated in float32."""

from __future__ import annotations

import builtins
import math

import jax.numpy as jnp
from jax import Array, lax

from phijax.core.axes import Axes, check_not_empty, count_along, reduced_axes
from phijax.core.compat import stop_gradient
from phijax.core.dtypes import INEXACT, NUMERIC, REAL, NumpyDtype, convert, summed
from phijax.core.op import op
from phijax.core.parameters import Dtype, Factor, Flag, Ints, Operand, Shaped, Terms
from phijax.core.shapes import expanded_shape
from phijax.core.size_arithmetic import reducing
from phijax.core.width import ARITHMETIC, PRODUCTS, full_width
from phijax.definitions.numerics import divide_exactly, flat_at_zero_sqrt, log_or_minus_inf
from phijax.definitions.reduce import mean_axes, total_axes, unbroadcast

__all__ = [
    "logsumexp",
    "mean",
    "mean_all",
    "nansum",
    "prod",
    "reduce_as",
    "std",
    "sum",
    "var",
    "variance",
]


@op(overflow=ARITHMETIC, on_sizes=reducing(builtins.sum))
def sum(
    x: Terms, axis: Ints | None = None, dtype: Dtype | None = None, keepdim: Flag = False
) -> Array:
    """The sum over `axis`, after a cast to `dtype`. By default, bools and int32 give int64.

    Example:
        >>> px.sum([[1, 2], [3, 4]], 0)
        Array([4, 6], dtype=int32)
    """
    return _total(x, reduced_axes(x, axis), dtype, keepdim)


@op(overflow=ARITHMETIC)
def nansum(
    x: Terms, axis: Ints | None = None, dtype: Dtype | None = None, keepdim: Flag = False
) -> Array:
    """`sum`, with each NaN taken as 0.

    Example:
        >>> px.nansum([1.0, jnp.nan, 2.0])
        Array(3., dtype=float32)
    """
    return _total(
        jnp.where(jnp.isnan(x), jnp.zeros_like(x), x), reduced_axes(x, axis), dtype, keepdim
    )


@op(overflow=ARITHMETIC)
def reduce_as(x: Terms, target: Shaped) -> Array:
    """Sums `x` down to the shape of `target`, which must broadcast to that of `x`.

    Example:
        >>> px.reduce_as([[1, 2], [3, 4]], [0, 0])
        Array([4, 6], dtype=int32)
    """
    expanded_shape(target.shape, "x", x.shape)
    return unbroadcast(x.astype(summed(x.dtype)), target.shape)


def _total(x: Array, axes: Axes, dtype: NumpyDtype | None, keepdim: bool) -> Array:
    x = convert(x, summed(x.dtype) if dtype is None else dtype)
    total = x.any(axes, keepdims=True) if x.dtype == bool else total_axes(x, axes)
    return total if keepdim else total.squeeze(axes)


@op(takes=NUMERIC, overflow=PRODUCTS, on_sizes=reducing(math.prod))
def prod(
    x: Operand, axis: Ints | None = None, keepdim: Flag = False, reduce_all: Flag = False
) -> Array:
    """The product over `axis`, in the dtype of `x`. Its gradient is right at zeros too.

    Example:
        >>> px.prod([[1, 2], [3, 4]], 1)
        Array([ 2, 12], dtype=int32)
    """
    return jnp.prod(x, reduced_axes(x, axis, reduce_all), x.dtype, keepdims=keepdim)


@op(takes=NUMERIC, untraced=True)
def mean(x: Operand, axis: Ints | None = None, keepdim: Flag = False) -> Array:
    """The sum over `axis`, divided by the count, in the dtype of `x`: integers round toward 0.

    Bools give the share of them that is true, as float32.

    Example:
        >>> px.mean([[1.0, 2.0], [3.0, 4.0]], 1)
        Array([1.5, 3.5], dtype=float32)
    """
    axes = reduced_axes(x, axis)
    x = x.astype("float32") if x.dtype == bool else x
    if x.dtype in INEXACT:
        means = mean_axes(x, axes)
        return means if keepdim else means.squeeze(axes)
    check_not_empty(x, axes)
    with full_width():
        total = x.sum(axes, keepdims=keepdim)
        return lax.div(total, jnp.asarray(count_along(x, axes), total.dtype)).astype(x.dtype)


@op
def mean_all(x: Operand) -> Array:
    """The `mean` of all elements.

    Example:
        >>> px.mean_all([[1.0, 2.0], [3.0, 4.0]])
        Array(2.5, dtype=float32)
    """
    return mean(x)


@op(takes=NUMERIC, to_float=True)
def var(
    x: Operand,
    axis: Ints | None = None,
    keepdim: Flag = False,
    unbiased: Flag = True,
    correction: Factor | None = None,
) -> Array:
    """`sum(|x - mean(x)|²) / (count - correction)`.

    With no `correction`, it is 1 if `unbiased` and otherwise 0.

    Example:
        >>> px.var([10000.0, 10001.0, 10002.0])
        Array(1., dtype=float32)
    """
    axes = reduced_axes(x, axis)
    # The second mean takes out the rounding of the first, so that a constant has a variance of 0.
    centred = x - stop_gradient(mean(x, axes, True))
    centred -= mean(centred, axes, True)
    squares = (centred * centred.conj()).real.sum(axes, keepdims=keepdim)
    lost = int(unbiased) if correction is None else correction
    return divide_exactly(
        squares, jnp.maximum(count_along(x, axes) - jnp.asarray(lost, squares.dtype), 0)
    )


@op(takes=NUMERIC, to_float=True)
def std(
    x: Operand,
    axis: Ints | None = None,
    keepdim: Flag = False,
    unbiased: Flag = True,
    correction: Factor | None = None,
) -> Array:
    """The square root of `var`, with a gradient of 0 where that is 0.

    Example:
        >>> px.std([1.0, 3.0], unbiased=False)
        Array(1., dtype=float32)
    """
    return flat_at_zero_sqrt(var(x, axis, keepdim, unbiased, correction))


@op
def variance(x: Operand, axis: Ints | None = None, keepdim: Flag = False) -> Array:
    """`mean(|x - mean(x)|²)`: the biased `var`.

    Example:
        >>> px.variance([1.0, 3.0])
        Array(1., dtype=float32)
    """
    return var(x, axis, keepdim, unbiased=False)


@op(takes=REAL, to_float=True)
def logsumexp(
    x: Operand, axis: Ints | None = None, keepdim: Flag = False, reduce_all: Flag = False
) -> Array:
    """`log(sum(exp(x)))`, which does not overflow. Over -inf alone it is -inf, with gradient 0.

    Example:
        >>> px.logsumexp([[1000.0, 0.0], [-jnp.inf, -jnp.inf]], 1)
        Array([1000.,  -inf], dtype=float32)
    """
    axes = reduced_axes(x, axis, reduce_all)
    peak = stop_gradient(x).max(axes, keepdims=True, initial=-jnp.inf)
    shift = jnp.where(jnp.isfinite(peak), peak, 0)
    out = shift + log_or_minus_inf(jnp.exp(x - shift).sum(axes, keepdims=True))
    return out if keepdim else out.squeeze(axes)
