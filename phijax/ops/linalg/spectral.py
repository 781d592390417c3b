"""Eigenvalues, singular values and rank. The sign or phase of each vector is free."""

from __future__ import annotations

from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import NUMERIC, REAL, check_dtype
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Operand, Tensor
from phijax.core.shapes import broadcast_shape, check_min_rank
from phijax.ops.linalg.factorisations import completed
from phijax.ops.linalg.matrices import adjoint, check_square, hermitian_from

__all__ = [
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "matrix_rank",
    "matrix_rank_atol_rtol",
    "matrix_rank_tol",
    "svd",
    "svdvals",
]

Triangle = Literal["L", "U"]


class Eigen(NamedTuple):
    out_w: Array
    out_v: Array


class HermitianEigen(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array | None


class SVD(NamedTuple):
    u: Array
    s: Array
    vh: Array


@op(takes=NUMERIC, to_float=True)
def eig(x: Operand) -> Eigen:
    """Complex eigenvalues `w` and unit eigenvectors, the columns of `v`, with `x @ v = v * w`.

    Example:
        >>> px.eig([[2.0, 1.0], [0.0, 3.0]]).out_w
        Array([2.+0.j, 3.+0.j], dtype=complex64)
    """
    check_square(x=x)
    return Eigen(*lax.linalg.eig(x, compute_left_eigenvectors=False, enable_eigvec_derivs=True))


@op(takes=NUMERIC, to_float=True)
def eigvals(x: Operand) -> Array:
    """The complex eigenvalues.

    Example:
        >>> px.eigvals([[2.0, 0.0], [0.0, 3.0]])
        Array([2.+0.j, 3.+0.j], dtype=complex64)
    """
    check_square(x=x)
    return eig(x.mT).out_w  # in the order that Paddle gets from LAPACK


@op(takes=NUMERIC, to_float=True)
def eigh(x: Operand, UPLO: Triangle = "L") -> Eigen:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix, given by one triangle.

    Example:
        >>> px.round(px.eigh([[2.0, 1.0], [1.0, 2.0]]).out_w, 3)
        Array([1., 3.], dtype=float32)
    """
    check_square(x=x)
    vectors, values = lax.linalg.eigh(hermitian_from(x, UPLO == "U"), symmetrize_input=False)
    return Eigen(values, vectors)


@op
def eigvalsh(x: Operand, uplo: Triangle = "L", is_test: Flag = False) -> HermitianEigen:
    """The results of `eigh`. With `is_test`, the eigenvectors are None.

    Example:
        >>> px.round(px.eigvalsh([[2.0, 1.0], [1.0, 2.0]]).eigenvalues, 3)
        Array([1., 3.], dtype=float32)
    """
    values, vectors = eigh(x, uplo)
    return HermitianEigen(values, None if is_test else vectors)


@op(takes=NUMERIC, to_float=True)
def svd(x: Operand, full_matrices: Flag = False) -> SVD:
    """`x = u @ diag(s) @ vh`, with descending `s`. `full_matrices` makes `u` and `vh` square.

    Example:
        >>> px.svd([[0.0, 2.0], [3.0, 0.0]]).s
        Array([3., 2.], dtype=float32)
    """
    check_min_rank(2, x=x)
    u, s, vh = lax.linalg.svd(x, full_matrices=False)
    return SVD(completed(u), s, adjoint(completed(adjoint(vh)))) if full_matrices else SVD(u, s, vh)


@op(takes=NUMERIC, to_float=True)
def svdvals(x: Operand) -> Array:
    """The singular values, in descending order.

    Example:
        >>> px.svdvals([[0.0, 2.0], [3.0, 0.0]])
        Array([3., 2.], dtype=float32)
    """
    check_min_rank(2, x=x)
    return lax.linalg.svd(x, full_matrices=False, compute_uv=False)


@op(takes=NUMERIC, to_float=True)
def matrix_rank(
    x: Operand, tol: Factor | None = None, use_default_tol: Flag = False, hermitian: Flag = False
) -> Array:
    """The number of singular values above `tol`.

    The default is the largest of them times the longer side times the dtype's epsilon. `hermitian`
    takes the eigenvalues of the lower triangle, which is faster.

    Example:
        >>> px.matrix_rank([[1.0, 2.0], [2.0, 4.0]])
        Array(1, dtype=int32)
    """
    if tol is None or use_default_tol:
        return _rank(x, jnp.zeros(()), None, hermitian)
    return _rank(x, tol, jnp.zeros(()), hermitian)


@op(takes=NUMERIC, to_float=True)
def matrix_rank_tol(
    x: Operand, atol_tensor: Tensor, use_default_tol: Flag = False, hermitian: Flag = False
) -> Array:
    """`matrix_rank` with tolerances that broadcast with the batch.

    With `use_default_tol`, none is below the default.

    Example:
        >>> px.matrix_rank_tol([[2.0, 0.0], [0.0, 1.0]], [0.5, 1.5])
        Array([2, 1], dtype=int32)
    """
    return _rank(x, atol_tensor, default_rtol(x) if use_default_tol else jnp.zeros(()), hermitian)


@op(takes=NUMERIC, to_float=True, mistaken_for={"rtol": "hermitian"})
def matrix_rank_atol_rtol(
    x: Operand, atol: Tensor = 0.0, rtol: Tensor | None = None, hermitian: Flag = False
) -> Array:
    """The number of singular values above both `atol` and `rtol` times the largest.

    With no `rtol`, it is that of `matrix_rank` where `atol` is 0, and 0 elsewhere.

    Example:
        >>> px.matrix_rank_atol_rtol([[2.0, 0.0], [0.0, 1.0]], 0.0, 0.75)
        Array(1, dtype=int32)
    """
    return _rank(x, atol, rtol, hermitian)


def default_rtol(x: Array) -> Array:
    return jnp.asarray(np.finfo(x.dtype).eps * max(x.shape[-2:], default=1))


def _rank(x: Array, atol: Array, rtol: Array | None, hermitian: bool) -> Array:
    x = stop_gradient(x)
    values = jnp.abs(eigh(x).out_w) if hermitian else svdvals(x)
    rtol = jnp.where(atol > 0, 0, default_rtol(x)) if rtol is None else rtol
    check_dtype(REAL, atol=atol, rtol=rtol)
    largest = values.max(-1, initial=0)
    broadcast_shape(batch=largest, atol=atol, rtol=rtol)
    return (values > jnp.maximum(atol, rtol * largest)[..., None]).sum(-1)
