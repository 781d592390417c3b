"""Evenly spaced numbers."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import max_dim
from phijax.core.conversion import exact_number
from phijax.core.dtypes import (
    COMPLEX,
    INTEGER,
    REAL_NUMBER,
    NumpyDtype,
    canonical,
    read_dtype,
    widened,
)
from phijax.core.errors import ArgumentTypeError, ArgumentValueError
from phijax.core.op import host_op, op
from phijax.core.parameters import Dtype, Float, Int, Place, Scalar, Tensor, read_int, read_number
from phijax.core.shapes import check_at_least
from phijax.core.symbols import SymbolicSizeError, has_symbols, is_sizes, is_symbol
from phijax.definitions.elementary import progression
from phijax.definitions.numerics import divide_exactly

__all__ = ["arange", "linspace", "logspace", "range_v2"]


@host_op
def arange(
    start: Float = 0,
    end: Float | None = None,
    step: Float = 1,
    dtype: Dtype | None = None,
    place: Place | None = None,
) -> Array:
    """`start, start + step, ...` up to but without `end`. One argument alone is the end.

    The arguments decide the length, so they must be concrete. They are cast to `dtype`, which by
    default is int64 if all are integers and otherwise float32.

    Example:
        >>> px.arange(1, 7, 2)
        Array([1, 3, 5], dtype=int32)
    """
    start, end, step = _read_range(start, end, step)
    if dtype is None:
        dtype = "float32" if any(isinstance(n, float) for n in (start, end, step)) else "int64"
    return _progression(start, end, step, read_dtype("dtype", dtype), place, includes_end=False)


@host_op
def range_v2(
    start: Float = 0,
    end: Float | None = None,
    step: Float = 1,
    dtype: Dtype | None = None,
    place: Place | None = None,
) -> Array:
    """`arange` with `end` included if a step lands on it. The default dtype is float32.

    Example:
        >>> px.range_v2(0, 1, 0.5)
        Array([0. , 0.5, 1. ], dtype=float32)
    """
    dtype = read_dtype("dtype", "float32" if dtype is None else dtype)
    return _progression(*_read_range(start, end, step), dtype, place, includes_end=True)


def _read_range(start: Any, end: Any, step: Any) -> tuple[float, float, float]:
    start, end = (0, start) if end is None else (start, end)
    numbers = _read_limit("start", start), _read_limit("end", end), read_number("step", step)
    if not all(is_symbol(n) or math.isfinite(n) for n in numbers):
        raise ArgumentValueError("start, end and step", "finite numbers", list(numbers))
    return numbers


def _read_limit(name: str, value: Any) -> Any:
    return (read_int if is_symbol(value) or is_sizes(value) else read_number)(name, value)


def _progression(
    start: float, end: float, step: float, dtype: NumpyDtype, place: Any, includes_end: bool
) -> Array:
    if dtype not in REAL_NUMBER:
        raise ArgumentTypeError("dtype", REAL_NUMBER.description, dtype)
    if has_symbols((start, end)):
        return _up_to_a_size(start, end, step, dtype, place, includes_end)
    # As in Paddle, the length comes from numbers of `dtype`: for float32, 1.3 - 1 is below 3 * 0.1.
    number: Any = int if dtype in INTEGER else widened(dtype).type
    first, last, stride = number(start), number(end), number(step)
    if stride == 0:
        raise ArgumentValueError("step", f"a step other than 0 in {dtype}", step)
    steps = Fraction(last - first, stride) if dtype in INTEGER else (last - first) / stride
    count = max(math.floor(steps) + 1 if includes_end else math.ceil(steps), 0)
    if dtype not in INTEGER:
        return _steps(np.asarray(float(start)), np.asarray(float(step)), count, dtype, place)
    for value in (first, first + (count - 1) * stride)[: 2 * bool(count)]:
        exact_number("start and end", value, dtype)
    # Unsigned arithmetic wraps, so a stride or a product may be beyond the dtype's range.
    unsigned = np.dtype(f"uint{8 * canonical(dtype).itemsize}")
    first, stride = (
        np.asarray(n % 2 ** (8 * unsigned.itemsize), unsigned) for n in (first, stride)
    )
    return _steps(first, stride, count, dtype, place)


def _up_to_a_size(
    start: Any, end: Any, step: Any, dtype: NumpyDtype, place: Any, includes_end: bool
) -> Array:
    """For a limit that `jax.export` has made symbolic."""
    if step == 0 or any(not is_symbol(n) and n % 1 for n in (start, end, step)):
        expected = "whole numbers beside a symbolic size, and a step other than 0"
        raise SymbolicSizeError("start, end and step", expected, [start, end, step])
    first, last, stride = (n if is_symbol(n) else int(n) for n in (start, end, step))
    distance = last - first if stride > 0 else first - last
    count = max_dim((distance - (not includes_end)) // abs(stride) + 1, 0)
    return _steps(jnp.asarray(first, int), jnp.asarray(stride, int), count, dtype, place)


@op(expands_to="count")
def _steps(start: Tensor, step: Tensor, count: Int, dtype: Dtype, place: Place | None) -> Array:
    return progression(start, step, count, canonical(dtype))


@op(via_float64=True)
def linspace(
    start: Scalar, stop: Scalar, number: Int, dtype: Dtype = "float32", place: Place | None = None
) -> Array:
    """`number` evenly spaced values from `start` to `stop`, both exact. Integers round toward 0.

    Example:
        >>> px.linspace(0, 1, 5)
        Array([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
    check_at_least(0, number=number)
    return _spaced(start, stop, number).astype(canonical(dtype))


@op(via_float64=True)
def logspace(
    start: Scalar,
    stop: Scalar,
    num: Int,
    base: Scalar = 10.0,
    dtype: Dtype = "float32",
    place: Place | None = None,
) -> Array:
    """`base ** linspace(start, stop, num)`.

    Example:
        >>> px.logspace(0, 3, 4, 2)
        Array([1., 2., 4., 8.], dtype=float32)
    """
    check_at_least(0, num=num)
    return jnp.power(base, _spaced(start, stop, num)).astype(canonical(dtype))


def _spaced(start: Array, stop: Array, count: int) -> Array:
    """Each half counts from its own end, in the widest float there is."""
    start, stop = (x.astype(complex if x.dtype in COMPLEX else float) for x in (start, stop))
    gaps, turn = max(count - 1, 1), jnp.arange(count)
    is_early = 2 * turn < count
    distance = (stop - start) * jnp.where(is_early, turn, turn - gaps)
    return jnp.where(is_early, start, stop) + divide_exactly(distance, gaps)
