"""Sums, products and quotients."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import (
    COMPLEX,
    FLOATING,
    INTEGER,
    NUMERIC,
    REAL,
    REAL_NUMBER,
    SUMMABLE,
    promote,
    widen_half,
)
from phijax.core.errors import ArgumentValueError, ErrorTemplate
from phijax.core.op import elementwise, host_op, op
from phijax.core.parameters import Coefficient, Flag, Operand, Operands, Tensor
from phijax.core.promotion import by_name
from phijax.core.selected_rows import ON_STORED_ROWS, TAKES_ROWS, SelectedRows, join_rows
from phijax.core.shapes import check_shape
from phijax.core.size_arithmetic import divide_toward_zero, incrementing, pairwise, scaling
from phijax.core.value_checks import check_values
from phijax.core.width import ARITHMETIC
from phijax.definitions.numerics import (
    divide_exactly,
    floor_quotient,
    nearest_quotient,
    straight_through,
)
from phijax.definitions.parts import add_parts
from phijax.definitions.polar import rescale
from phijax.grad.arithmetic import divide_grad, remainder_grad
from phijax.ops.selected_rows.rows import merged

__all__ = [
    "add",
    "add_n",
    "copysign",
    "div_scale",
    "divide",
    "floor_divide",
    "heaviside",
    "increment",
    "lerp",
    "multiply",
    "nextafter",
    "reciprocal",
    "remainder",
    "scale",
    "sign",
    "subtract",
    "trunc_divide",
]


@elementwise(NUMERIC, overflow=ARITHMETIC, on_sizes=pairwise(operator.add))
def add(x: Operand, y: Operand) -> Array:
    """`x + y`. For bools it is their disjunction.

    Example:
        >>> px.add([1, 2], [[10], [20]])
        Array([[11, 12],
               [21, 22]], dtype=int32)
    """
    return x + y


@elementwise(SUMMABLE, overflow=ARITHMETIC, on_sizes=pairwise(operator.sub))
def subtract(x: Operand, y: Operand) -> Array:
    """`x - y`.

    Example:
        >>> px.subtract([1.0, 2.0], 3)
        Array([-2., -1.], dtype=float32)
    """
    return x - y


@elementwise(
    NUMERIC, overloads=ON_STORED_ROWS, overflow=ARITHMETIC, on_sizes=pairwise(operator.mul)
)
def multiply(x: Operand, y: Operand) -> Array:
    """`x * y`. For bools it is their conjunction. `x` may be a `SelectedRows`.

    Example:
        >>> px.multiply([1, 2], [3, 4])
        Array([3, 8], dtype=int32)
    """
    return x * y


@elementwise(NUMERIC, to_float=True, grad=divide_grad, wrt=("x", "y"))
def divide(x: Operand, y: Operand) -> Array:
    """`x / y`. Integers give float32.

    Example:
        >>> px.divide([1, 41], 41)
        Array([0.02439024, 1.        ], dtype=float32)
    """
    return divide_exactly(x, y)


@elementwise(REAL_NUMBER, overflow=ARITHMETIC, on_sizes=pairwise(operator.floordiv))
def floor_divide(x: Operand, y: Operand) -> Array:
    """Python's `x // y`: the quotient, rounded down. A concrete integer `y` of 0 is an error.

    Example:
        >>> px.floor_divide([7, -7], 2)
        Array([ 3, -4], dtype=int32)
    """
    return x // _divisor("y", y) if x.dtype in INTEGER else floor_quotient(x, y)


@elementwise(REAL_NUMBER, overflow=ARITHMETIC, on_sizes=pairwise(divide_toward_zero))
def trunc_divide(x: Operand, y: Operand) -> Array:
    """The quotient, rounded toward 0. A concrete integer `y` of 0 is an error.

    Example:
        >>> px.trunc_divide([7, -7], 2)
        Array([ 3, -3], dtype=int32)
    """
    if x.dtype in INTEGER:
        return lax.div(*jnp.broadcast_arrays(x, _divisor("y", y)))
    return jnp.trunc(stop_gradient(divide_exactly(x, y)))


@elementwise(SUMMABLE, grad=remainder_grad, wrt=("x", "y"), on_sizes=pairwise(operator.mod))
def remainder(x: Operand, y: Operand) -> Array:
    """Python's `x % y`, which has the sign of `y`. A concrete integer `y` of 0 is an error.

    For complex numbers it is `x - y * round(x / y)`.

    Example:
        >>> px.remainder([7, -7], 3)
        Array([1, 2], dtype=int32)
    """
    if x.dtype in COMPLEX:
        return x - y * nearest_quotient(x, y)
    return x % _divisor("y", y) if x.dtype in INTEGER else jnp.copysign(x % y, y)


def _divisor(name: str, y: Array) -> Array:
    error = ErrorTemplate(ArgumentValueError, name, "integer divisors other than 0")
    check_values(lambda y: (abs(y) < 1 if y.dtype in FLOATING else y == 0, 0), error)
    return y


@elementwise(NUMERIC, to_float=True, recomputes=True)
def reciprocal(x: Operand) -> Array:
    """`1 / x`.

    Example:
        >>> px.reciprocal([2.0, -0.25])
        Array([ 0.5, -4. ], dtype=float32)
    """
    return divide(jnp.ones_like(x), x)


@elementwise(NUMERIC, overloads=ON_STORED_ROWS, overflow=ARITHMETIC, on_sizes=scaling)
def scale(
    x: Operand, scale: Coefficient = 1, bias: Coefficient = 0, bias_after_scale: Flag = True
) -> Array:
    """`scale * x + bias`, or `scale * (x + bias)`. `x` may be a `SelectedRows`.

    For integers, `scale` and `bias` must be whole numbers.

    Example:
        >>> px.scale([1.0, 2.0], 2, 0.5)
        Array([2.5, 4.5], dtype=float32)
    """
    return scale * x + bias if bias_after_scale else scale * (x + bias)


@elementwise(SUMMABLE, overflow=ARITHMETIC)
def div_scale(x: Operand, scale: Coefficient = 1) -> Array:
    """`x / scale` in the dtype of `x`, so that integers round toward 0.

    Example:
        >>> px.div_scale([3, -3], 2)
        Array([ 1, -1], dtype=int32)
    """
    return lax.div(x, _divisor("scale", scale)) if x.dtype in INTEGER else divide_exactly(x, scale)


@elementwise(SUMMABLE, overflow=ARITHMETIC, on_sizes=incrementing)
def increment(x: Operand, value: Coefficient = 1) -> Array:
    """`x + value` in the dtype of `x`, as a new array.

    Example:
        >>> px.increment([3])
        Array([4], dtype=int32)
    """
    return x + value


@elementwise(NUMERIC, to_float=True, recomputes=True)
def lerp(x: Operand, y: Operand, weight: Operand) -> Array:
    """`x + weight * (y - x)`, which is exactly `y` for a weight of 1.

    Example:
        >>> px.lerp(10.0, 20.0, [0.0, 0.25, 1.0])
        Array([10. , 12.5, 20. ], dtype=float32)
    """
    return jnp.where(weight.real < 0.5, x + weight * (y - x), y - (1 - weight) * (y - x))


@host_op(overloads=TAKES_ROWS)
def add_n(inputs: Sequence[Tensor | SelectedRows]) -> Array | SelectedRows:
    """The sum of arrays of one shape. Empty arrays among others are left out.

    `SelectedRows` alone give a merged `SelectedRows`; with an array among them, an array.

    Example:
        >>> px.add_n([[1, 2], [10, 20], [100, 200]])
        Array([111, 222], dtype=int32)
    """
    if not isinstance(inputs, list | tuple) or SelectedRows not in map(type, inputs):
        return _add_dense(inputs)
    sparse = join_rows("inputs", [x for x in inputs if isinstance(x, SelectedRows)])
    dense = [x for x in inputs if not isinstance(x, SelectedRows)]
    return _add_dense([*dense, sparse.to_dense()]) if dense else merged(sparse)


@op(takes=NUMERIC, overflow=ARITHMETIC)
def _add_dense(inputs: Operands) -> Array:
    terms = {name: x for name, x in by_name({"inputs": inputs}).items() if x.size}
    first = next(iter(terms.values()), inputs[0])
    check_shape(first.shape, **terms)
    return add_parts(list(terms.values())) if terms else first


@elementwise(SUMMABLE)
def sign(x: Operand) -> Array:
    """-1, 0 or 1, and NaN for NaN. For a complex number it is `x / |x|`.

    Example:
        >>> px.sign([-3, 0, 5])
        Array([-1,  0,  1], dtype=int32)
    """
    if x.dtype in COMPLEX:
        (re, im), _, is_zero = rescale(x)  # `|x|` itself may overflow.
        size = jnp.abs(lax.complex(re, im))
        return jnp.where(is_zero, 0, lax.complex(re / size, im / size))
    return jnp.where(x == 0, 0, jnp.sign(x))


@elementwise(REAL, overflow=ARITHMETIC)
def copysign(x: Operand, y: Operand) -> Array:
    """The magnitude of `x` with the sign of `y`, where -0.0 is negative.

    Example:
        >>> px.copysign([1.0, -2.0], [-0.0, 3.0])
        Array([-1.,  2.], dtype=float32)
    """
    if x.dtype == bool:
        return jnp.broadcast_arrays(x, y)[0]
    x = jnp.where(x == 0, stop_gradient(x), x)
    return jnp.where(jnp.signbit(x) == jnp.signbit(y), x, -x)


@elementwise(REAL_NUMBER)
def heaviside(x: Operand, y: Operand) -> Array:
    """0 where `x` is below 0, `y` where it is 0, 1 above, and NaN for NaN.

    Example:
        >>> px.heaviside([-2.0, 0.0, 2.0], 0.5)
        Array([0. , 0.5, 1. ], dtype=float32)
    """
    return jnp.where(x == 0, y, jnp.where(x < 0, 0, jnp.sign(x)))


@op(broadcast=True, layout="pointwise")
def nextafter(x: Operand, y: Operand) -> Array:
    """The number next to `x` in the direction of `y`.

    Example:
        >>> px.nextafter(1.0, 2.0)
        Array(1.0000001, dtype=float32)
    """
    x, y = promote(FLOATING, x=x, y=y)
    stepped = jnp.nextafter(stop_gradient(x), stop_gradient(y))
    return straight_through(stepped, jnp.broadcast_to(widen_half(x), stepped.shape).astype(x.dtype))
