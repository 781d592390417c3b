"""Products of vectors, matrices and tensors. Half precision is accumulated in float32."""

from __future__ import annotations

import itertools
import re
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from phijax.core.axes import normal_axis
from phijax.core.dtypes import INEXACT, NUMERIC, SUMMABLE, check_dtype, promote, widen_half, widened
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Coefficient, Flag, Int, Operand, Operands, Text
from phijax.core.promotion import by_name
from phijax.core.shapes import broadcast_into, check_min_rank, check_rank, check_shape
from phijax.core.width import ARITHMETIC, PRODUCTS
from phijax.definitions.matmul import matrix_product
from phijax.definitions.numerics import matmul_precision, product
from phijax.ops.linalg.matrices import batch_shape, check_square
from phijax.ops.linalg.solving import inverse
from phijax.ops.manipulation.diagonals import diagonal

__all__ = [
    "addmm",
    "baddbmm",
    "bmm",
    "cross",
    "dot",
    "einsum",
    "kron",
    "matmul",
    "matrix_power",
    "multi_dot",
    "mv",
    "trace",
]

_FIRST_AXIS_OF_3 = 9


class Einsum(NamedTuple):
    out: Array
    inner_cache: tuple[()] = ()
    xshape: tuple[()] = ()


@op(overflow=PRODUCTS, untraced=True)
def matmul(x: Operand, y: Operand, transpose_x: Flag = False, transpose_y: Flag = False) -> Array:
    """`x @ y`, after transposing the last two axes where asked. Batches broadcast.

    A vector is a row on the left and a column on the right, and is never transposed.

    Example:
        >>> px.matmul([[1, 2], [3, 4]], [1, 10])
        Array([21, 43], dtype=int32)
    """
    check_min_rank(1, x=x, y=y)
    left, right = (
        [*own.shape[:-2], *own.shape[-2:][:: -1 if is_transposed else 1]]
        for own, is_transposed in ((x, transpose_x), (y, transpose_y))
    )
    if left[-1] != right[max(-2, -y.ndim)]:
        received = f"{left} @ {right}"
        raise ArgumentValueError(
            "x and y", "as many columns on the left as rows on the right", received
        )
    batch_shape(x=x, y=y)
    x, y = promote(NUMERIC, x=x, y=y)
    return matrix_product(x, y, transpose_x, transpose_y)


@op(overflow=PRODUCTS)
def bmm(x: Operand, y: Operand) -> Array:
    """`x[i] @ y[i]` for two equally long stacks of matrices.

    Example:
        >>> px.bmm(jnp.ones([5, 2, 3]), jnp.ones([5, 3, 4])).shape
        (5, 2, 4)
    """
    check_rank(3, x=x, y=y)
    check_shape((x.shape[0], x.shape[2], y.shape[2]), y=y)
    return matmul(x, y)


@op(overflow=PRODUCTS)
def mv(x: Operand, vec: Operand) -> Array:
    """`x @ vec` for a matrix and a vector.

    Example:
        >>> px.mv([[1, 2], [3, 4]], [1, 10])
        Array([21, 43], dtype=int32)
    """
    check_rank(2, x=x)
    check_shape(x.shape[1:], vec=vec)
    return matmul(x, vec)


@op(takes=NUMERIC, overflow=PRODUCTS)
def dot(x: Operand, y: Operand) -> Array:
    """`sum(x * y)` along the last axis, so row by row for matrices. Nothing is conjugated.

    Example:
        >>> px.dot([[1, 2], [3, 4]], [[1, 1], [1, 10]])
        Array([ 3, 43], dtype=int32)
    """
    check_min_rank(1, x=x)
    check_shape(x.shape, y=y)
    return (x * y).sum(-1, x.dtype)


@op(takes=SUMMABLE, overflow=PRODUCTS)
def addmm(
    input: Operand, x: Operand, y: Operand, beta: Coefficient = 1, alpha: Coefficient = 1
) -> Array:
    """`beta * input + alpha * (x @ y)` for matrices. A `beta` of 0 ignores `input`, NaN included.

    Example:
        >>> px.addmm([10, 20], [[1, 2]], [[1, 0], [0, 1]])
        Array([[11, 22]], dtype=int32)
    """
    check_rank(2, x=x, y=y)
    return _accumulate(input, matmul(x, y), beta, alpha)


@op(takes=SUMMABLE, overflow=PRODUCTS)
def baddbmm(
    input: Operand, x: Operand, y: Operand, beta: Coefficient = 1, alpha: Coefficient = 1
) -> Array:
    """`beta * input + alpha * bmm(x, y)`. A `beta` of 0 ignores `input`, NaN included.

    Example:
        >>> px.baddbmm([[[10]]], [[[1, 2]]], [[[3], [4]]], alpha=2)
        Array([[[32]]], dtype=int32)
    """
    return _accumulate(input, bmm(x, y), beta, alpha)


def _accumulate(input: Array, products: Array, beta: Array, alpha: Array) -> Array:
    input = broadcast_into(products.shape, "input", input)
    return beta * jnp.where((beta == 0) & ~jnp.isfinite(input), 0, input) + alpha * products


@op(overflow=PRODUCTS)
def multi_dot(x: Operands) -> Array:
    """`x[0] @ x[1] @ ...`, in the cheapest order. The first and the last may be vectors.

    Example:
        >>> px.multi_dot([[1, 2], [[1, 0], [0, 2]], [1, 1]])
        Array(5, dtype=int32)
    """
    named = by_name({"x": x})
    if len(x) < 2:
        raise ArgumentValueError("x", "at least two arrays", len(x))
    for i, (name, matrix) in enumerate(named.items()):
        check_rank((1, 2) if i in (0, len(x) - 1) else 2, **{name: matrix})
        if i and len(matrix) != x[i - 1].shape[-1]:
            raise ArgumentValueError(
                name, f"{x[i - 1].shape[-1]} rows", f"shape {list(matrix.shape)}"
            )
    matrices = promote(NUMERIC, **named)
    out = jnp.linalg.multi_dot([widen_half(m) for m in matrices], precision=matmul_precision())
    return out.astype(matrices[0].dtype)


@op(overflow=PRODUCTS)
def einsum(x: Operands, equation: Text) -> Einsum:
    """The sum of products that `equation` describes in Einstein's notation, as `out`.

    A label that repeats in the output lays out a diagonal. The other two results, which Phi keeps
    for its gradient, are empty.

    Example:
        >>> px.einsum([[[1, 2], [3, 4]], [1, 10]], "ij,j->i").out
        Array([21, 43], dtype=int32)
    """
    operands = promote(NUMERIC, **by_name({"x": x}))
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    labels = re.findall(r"\.\.\.|.", output)
    distinct = list(dict.fromkeys(labels))
    dtype = operands[0].dtype
    try:
        out = jnp.einsum(
            inputs + arrow + "".join(distinct),
            *operands,
            precision=matmul_precision(),
            preferred_element_type=widened(dtype),
        )
    except (ValueError, TypeError, IndexError) as error:
        expected = f"one that fits the shapes {[list(a.shape) for a in x]}"
        raise ArgumentValueError(
            "equation", expected, repr(equation), str(error).rstrip(".")
        ) from None
    return Einsum((out if labels == distinct else _on_diagonals(out, labels)).astype(dtype))


def _on_diagonals(out: Array, labels: list[str]) -> Array:
    """Gives `out`, which has an axis for each distinct label, one for each label."""
    distinct, grid = list(dict.fromkeys(labels)), iter(jnp.indices(out.shape, sparse=True))
    spans = {label: out.ndim - len(distinct) + 1 if label == "..." else 1 for label in distinct}
    own = {label: list(itertools.islice(grid, spans[label])) for label in distinct}
    indices = tuple(index for label in labels for index in own[label])
    return jnp.zeros([index.size for index in indices], out.dtype).at[indices].add(out)


@op(takes=NUMERIC, overflow=ARITHMETIC)
def kron(x: Operand, y: Operand) -> Array:
    """The Kronecker product: a block `x[i, j] * y` for each element of `x`.

    Example:
        >>> px.kron([1, 10], [1, 2])
        Array([ 1,  2, 10, 20], dtype=int32)
    """
    if x.dtype == bool:  # `jnp.kron` cannot multiply those.
        return jnp.kron(x.astype("uint8"), y.astype("uint8")).astype(bool)
    return jnp.kron(x, y)


@op(takes=SUMMABLE, broadcast=True, overflow=ARITHMETIC)
def cross(x: Operand, y: Operand, axis: Int = _FIRST_AXIS_OF_3) -> Array:
    """The cross product along an axis of size 3. Paddle's default of 9 picks the first such axis.

    Example:
        >>> px.cross([1, 0, 0], [0, 1, 0])
        Array([0, 0, 1], dtype=int32)
    """
    x, y = jnp.broadcast_arrays(x, y)
    if axis == _FIRST_AXIS_OF_3:
        axis = x.shape.index(3) if 3 in x.shape else 0
    if x.ndim == 0 or x.shape[normal_axis(axis, x.ndim)] != 3:
        raise ArgumentValueError("x and y", f"size 3 at axis {axis}", f"shape {list(x.shape)}")
    return jnp.cross(x, y, axis=axis)


@op(takes=SUMMABLE, overflow=ARITHMETIC)
def trace(x: Operand, offset: Int = 0, axis1: Int = 0, axis2: Int = 1) -> Array:
    """The sum of `diagonal(x, offset, axis1, axis2)`, in the dtype of `x`.

    Example:
        >>> px.trace([[1, 2], [3, 4]])
        Array(5, dtype=int32)
    """
    return diagonal(x, offset, axis1, axis2).sum(-1, x.dtype)


@op(takes=SUMMABLE, overflow=PRODUCTS._replace(is_close=lambda _: False))
def matrix_power(x: Operand, n: Int) -> Array:
    """`x @ x @ ...`, `n` times. A negative `n` takes the inverse, which needs floats.

    Example:
        >>> px.matrix_power([[1, 1], [1, 0]], 5)
        Array([[8, 5],
               [5, 3]], dtype=int32)
    """
    check_square(x=x)
    if n < 0:
        check_dtype(INEXACT, x=x)
        x, n = inverse(x), -n
    if n == 0:
        return jnp.broadcast_to(jnp.eye(x.shape[-1], dtype=x.dtype), x.shape)
    out = x
    for bit in f"{n:b}"[1:]:
        out = product(out, out)
        out = product(out, x) if bit == "1" else out
    return out
