"""Cholesky, LU and QR factorisations, and determinants."""

from __future__ import annotations

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import INTEGER, NUMERIC, check_dtype
from phijax.core.errors import ArgumentIndexError, ErrorTemplate
from phijax.core.op import op
from phijax.core.parameters import Flag, Index, Operand
from phijax.core.shapes import check_min_rank, check_shape
from phijax.core.strict_modes import without_strict_modes
from phijax.core.symbols import check_surely_not_empty
from phijax.core.value_checks import check_values, outside
from phijax.definitions.numerics import product, straight_through
from phijax.ops.linalg.matrices import adjoint, check_square, hermitian_from
from phijax.ops.manipulation.diagonals import diagonal

__all__ = ["cholesky", "det", "lu", "lu_unpack", "qr", "slogdet", "slogdet_v2"]


class LU(NamedTuple):
    out: Array
    pivots: Array
    infos: Array


class UnpackedLU(NamedTuple):
    pmat: Array | None
    l: Array | None  # noqa: E741
    u: Array | None


class QR(NamedTuple):
    q: Array | None
    r: Array


class SignAndLog(NamedTuple):
    sign: Array
    logdet: Array


@op(takes=NUMERIC, to_float=True)
def cholesky(x: Operand, upper: Flag = False) -> Array:
    """The lower triangular `L` with `x = L @ Lᴴ`, or `Lᴴ` if `upper`.

    Only that triangle of `x` is read. A matrix that is not positive definite gives NaN.

    Example:
        >>> px.cholesky([[4.0, 2.0], [2.0, 2.0]])
        Array([[2., 0.],
               [1., 1.]], dtype=float32)
    """
    check_square(x=x)
    lower = lax.linalg.cholesky(hermitian_from(x, upper), symmetrize_input=False)
    return adjoint(lower) if upper else lower


@op(takes=NUMERIC, to_float=True)
def lu(x: Operand, pivot: Flag = True) -> LU:
    """`x = P @ L @ U`, with `L` below the diagonal of `out` and `U` on and above it.

    Row `i` was swapped with row `pivots[i]`, counting from 1. `infos` is 0, or the position of the
    first 0 on the diagonal of `U`, counting from 1.

    Example:
        >>> px.lu([[1.0, 2.0], [2.0, 2.0]]).out
        Array([[2. , 2. ],
               [0.5, 1. ]], dtype=float32)
    """
    check_min_rank(2, x=x)
    count = min(x.shape[-2:])
    if pivot and x.size:
        packed, swaps, order = lax.linalg.lu(stop_gradient(x))
        packed = _as_factors_of(jnp.take_along_axis(x, order[..., None], -2), packed)
    else:
        swaps = jnp.broadcast_to(jnp.arange(count, dtype="int32"), (*x.shape[:-2], count))
        packed = x
        if x.size:
            packed = _as_factors_of(x, lax.fori_loop(0, count, _eliminate, stop_gradient(x)))
    is_zero = diagonal(packed, 0, -2, -1) == 0
    first = jnp.where(is_zero, jnp.arange(count), count).min(-1, initial=count)
    return LU(packed, swaps + 1, jnp.where(first < count, first + 1, 0).astype("int32"))


@jax.custom_jvp
def _as_factors_of(x: Array, packed: Array) -> Array:
    """`packed`, with its derivative by `x = L @ U`.

    JAX would store each step of an elimination, and pad the factors of its own `lu` to squares.
    """
    return packed


@_as_factors_of.defjvp
@without_strict_modes
def _factors_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    packed, change, k = _as_factors_of(*primals), tangents[0], min(primals[0].shape[-2:])
    square = packed[..., :k, :k]
    by_lower = functools.partial(
        lax.linalg.triangular_solve, square, left_side=True, lower=True, unit_diagonal=True
    )
    by_upper = functools.partial(lax.linalg.triangular_solve, square)
    inner = by_upper(by_lower(change[..., :k, :k]))
    lower = jnp.tril(inner, -1) + product(jnp.tril(square, -1), jnp.tril(inner, -1))
    upper = product(jnp.triu(inner), jnp.triu(square))
    if packed.shape == square.shape:  # With an empty block, XLA can fail to find LAPACK.
        return packed, lower + upper
    if packed.shape[-2] > k:
        below = by_upper(change[..., k:, :] - product(packed[..., k:, :], upper))
        return packed, jnp.concatenate([lower + upper, below], -2)
    beside = by_lower(change[..., k:] - product(lower, packed[..., k:]))
    return packed, jnp.concatenate([lower + upper, beside], -1)


def _eliminate(k: Array, x: Array) -> Array:
    """One step of Gaussian elimination, with no swap."""
    is_below, columns = jnp.arange(x.shape[-2])[:, None] > k, jnp.arange(x.shape[-1])
    row, column = x[..., k, None, :], x[..., :, k, None]
    factors = column / jnp.where(is_below, row[..., k, None], 1)
    x = jnp.where(is_below & (columns > k), x - factors * row, x)
    return jnp.where(is_below & (columns == k), factors, x)


@op(takes=NUMERIC, to_float=True)
def lu_unpack(
    x: Operand, y: Index, unpack_ludata: Flag = True, unpack_pivots: Flag = True
) -> UnpackedLU:
    """The matrices `P`, `L` and `U` from the `out` and `pivots` of `lu`; None where not asked for.

    Example:
        >>> px.lu_unpack(*px.lu([[1.0, 2.0], [2.0, 2.0]])[:2]).u
        Array([[2., 2.],
               [0., 1.]], dtype=float32)
    """
    check_min_rank(2, x=x)
    rows, count = x.shape[-2], min(x.shape[-2:])
    order = row_order("y", y, x)
    is_swapped = jnp.arange(rows)[:, None] == order[..., None, :]
    swaps = is_swapped.astype(x.dtype) if unpack_pivots else None
    if not unpack_ludata:
        return UnpackedLU(swaps, None, None)
    lower = jnp.tril(x[..., :count], -1) + jnp.eye(rows, count, dtype=x.dtype)
    return UnpackedLU(swaps, lower, jnp.triu(x[..., :count, :]))


def row_order(name: str, pivots: Array, packed: Array) -> Array:
    """The rows of the original matrix in the order in which `L @ U` has them."""
    rows = packed.shape[-2]
    check_dtype(INTEGER, **{name: pivots})
    check_shape((*packed.shape[:-2], min(packed.shape[-2:])), **{name: pivots})
    error = ErrorTemplate(ArgumentIndexError, name, f"pivots in [1, {rows}]")
    check_values(lambda values: (outside(values, 1, rows), values), error)
    check_surely_not_empty(name, pivots)
    return lax.linalg.lu_pivots_to_permutation(pivots.astype("int32") - 1, rows)


@op(takes=NUMERIC, to_float=True)
def qr(x: Operand, mode: Literal["reduced", "complete", "r"] = "reduced") -> QR:
    """`x = q @ r`, with orthonormal columns in `q` and an upper triangular `r`.

    `"complete"` makes `q` square, and `"r"` leaves it None.

    Example:
        >>> px.qr([[3.0], [4.0]]).r
        Array([[-5.]], dtype=float32)
    """
    check_min_rank(2, x=x)
    count = min(x.shape[-2:])
    q, r = _tall_qr(x[..., :count])
    r = jnp.concatenate([r, product(adjoint(q), x[..., count:])], -1)
    if mode == "complete":
        spare_rows = jnp.zeros((*x.shape[:-2], x.shape[-2] - count, x.shape[-1]), x.dtype)
        return QR(completed(q), jnp.concatenate([r, spare_rows], -2))
    return QR(None if mode == "r" else q, r)


@jax.custom_jvp
def _tall_qr(x: Array) -> tuple[Array, Array]:
    q, r = lax.linalg.qr(x, full_matrices=False)
    return q, r


@_tall_qr.defjvp
@without_strict_modes
def _tall_qr_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    """JAX's own rule multiplies at the default precision, which on a GPU has 10 bits."""
    q, r = _tall_qr(*primals)
    solved = lax.linalg.triangular_solve(r, tangents[0], left_side=False, lower=False)
    projected = product(adjoint(q), solved)
    # What is left of it without its skew-Hermitian part: upper triangular, with a real diagonal.
    upper = jnp.triu(projected + adjoint(projected))
    upper = jnp.where(np.eye(r.shape[-1], dtype=bool), upper / 2, upper)
    return (q, r), (solved - product(q, upper), product(upper, r))


def completed(basis: Array) -> Array:
    """Adds orthonormal columns until `basis` is square. They move just so as to stay orthogonal."""
    rows, count = basis.shape[-2:]
    if rows == count:
        return basis
    rest = lax.linalg.qr(stop_gradient(basis), full_matrices=True)[0][..., count:]
    rest = straight_through(rest, rest - product(basis, product(adjoint(basis), rest)))
    return jnp.concatenate([basis, rest], -1)


@op(takes=NUMERIC, to_float=True)
def det(x: Operand) -> Array:
    """The determinant. Its gradient, the matrix of cofactors, is right for a singular matrix too.

    Example:
        >>> px.det([[1.0, 2.0], [3.0, 4.0]])
        Array(-2., dtype=float32)
    """
    check_square(x=x)
    out: Array = jnp.linalg.det(x)
    return out


@op(takes=NUMERIC, to_float=True)
def slogdet_v2(x: Operand) -> SignAndLog:
    """The sign of the determinant and the logarithm of its magnitude, which does not overflow.

    Example:
        >>> px.slogdet_v2([[0.0, 1.0], [1.0, 0.0]])
        SignAndLog(sign=Array(-1., dtype=float32), logdet=Array(0., dtype=float32))
    """
    check_square(x=x)
    return SignAndLog(*jnp.linalg.slogdet(x))


@op
def slogdet(x: Operand) -> Array:
    """The two results of `slogdet_v2`, stacked along a new first axis.

    Example:
        >>> px.slogdet([[0.0, 1.0], [1.0, 0.0]])
        Array([-1.,  0.], dtype=float32)
    """
    return jnp.stack(slogdet_v2(x))
