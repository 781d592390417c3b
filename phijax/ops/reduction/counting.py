"""Histograms."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import INTEGER, REAL, canonical, check_dtype, to_inexact
from phijax.core.errors import ArgumentTypeError
from phijax.core.op import host_op, op
from phijax.core.parameters import Dtype, Factor, Flag, Index, Int, Tensor, read_int
from phijax.core.selected_rows import sum_rows
from phijax.core.shapes import check_at_least, check_rank, check_shape
from phijax.core.value_checks import check_order, outside, values_for
from phijax.definitions.indexing import checked_index, read_index
from phijax.definitions.numerics import divide_exactly

__all__ = ["bincount", "histogram", "int_bincount"]


@host_op(data_dependent=True, mistaken_for={"weights": "minlength"})
def bincount(
    x: Index, weights: Tensor | None = None, minlength: Int = 0, *, size: int | None = None
) -> Array:
    """How often each integer from 0 up occurs in `x`, or the sum of its `weights`.

    The result has at least `minlength` bins. Where `x` is traced, `size` says how many it has, and
    values outside them are dropped. Integer weights give float64.

    Example:
        >>> px.bincount([1, 3, 1])
        Array([0, 2, 0, 1], dtype=int32)
    """
    x, minlength = read_index("x", x), read_int("minlength", minlength)
    check_at_least(0, minlength=minlength)
    if size is None:
        size = int(values_for("size", "x", x).max(initial=0)) + (x.size > 0)
    check_at_least(0, size=read_int("size", size))
    return _count_bins(x, weights, max(size, minlength))


@op(via_float64=True)
def _count_bins(x: Index, weights: Tensor | None, size: Int) -> Array:
    check_rank(1, x=x)
    if weights is not None:
        check_shape(x.shape, weights=weights)
    terms = jnp.ones(x.shape, int) if weights is None else to_inexact(weights)
    return sum_rows(checked_index("x", x, size, from_end=False), terms, size)


@op
def int_bincount(x: Index, low: Int, high: Int, dtype: Dtype = "int64") -> Array:
    """How often each integer from `low` to `high - 1` occurs in `x`. Others are not counted.

    Example:
        >>> px.int_bincount([[1, 3], [1, -1]], 0, 4)
        Array([0, 2, 0, 1], dtype=int32)
    """
    check_dtype(INTEGER, x=x)
    check_at_least(low + 1, high=high)
    if dtype not in INTEGER:
        raise ArgumentTypeError("dtype", "an integer dtype", dtype)
    bins = jnp.where(outside(x, low, high - 1), high - low, x.astype(int) - low).ravel()
    return sum_rows(bins, jnp.ones(bins.shape, canonical(dtype)), high - low)


@op(mistaken_for={"weight": "bins"}, via_float64=True)
def histogram(
    input: Tensor,
    weight: Tensor | None = None,
    bins: Int = 100,
    min: Factor = 0.0,
    max: Factor = 0.0,
    density: Flag = False,
) -> Array:
    """The counts, or sums of `weight`, in equal bins from `min` to `max`. The last includes `max`.

    If `min` equals `max`, the range is that of the data. `density` scales the result to an integral
    of 1. With weights or `density` the result is float32.

    Example:
        >>> px.histogram([1.0, 2.0, 2.0, 4.0], bins=3)
        Array([1, 2, 1], dtype=int32)
    """
    check_dtype(REAL, input=input)
    check_at_least(1, bins=bins)
    check_order("min", "max")
    values = stop_gradient(input).astype(float).ravel()
    low, high = _range_of(values, min.astype(float), max.astype(float))
    position = jnp.minimum(divide_exactly((values - low) * bins, high - low).astype(int), bins - 1)
    position = jnp.where((values >= low) & (values <= high), position, bins)
    if weight is not None:
        check_dtype(REAL, weight=weight)
        check_shape(input.shape, weight=weight)
    terms = jnp.ones(values.shape, int) if weight is None else weight.astype(float).ravel()
    counts = sum_rows(position, terms, bins)
    if density:
        return (counts * (bins / (high - low)) / counts.sum()).astype("float32")
    return counts if weight is None else counts.astype("float32")


def _range_of(values: Array, low: Array, high: Array) -> tuple[Array, Array]:
    is_finite = jnp.isfinite(values)
    is_automatic = (low == high) & is_finite.any()
    low = jnp.where(is_automatic, values.min(where=is_finite, initial=jnp.inf), low)
    high = jnp.where(is_automatic, values.max(where=is_finite, initial=-jnp.inf), high)
    margin = jnp.where(low == high, jnp.maximum(1, jnp.abs(jnp.spacing(stop_gradient(low)))), 0)
    return low - margin, high + margin
