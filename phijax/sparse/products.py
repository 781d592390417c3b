"""Products with sparse matrices. A batch of them is one matrix, with the blocks on its diagonal."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax import ops
from phijax.core.conversion import to_array
from phijax.core.dtypes import FLOATING, INEXACT, SUMMABLE
from phijax.core.errors import ArgumentValueError
from phijax.core.op import host_op, op
from phijax.core.parameters import Flag, Index, Ints, Operand, Tensor
from phijax.core.shapes import (
    Shape,
    as_shape,
    broadcasts_to,
    check_min_rank,
    check_rank,
    check_shape,
)
from phijax.core.width import ARITHMETIC
from phijax.definitions.indexing import read_at
from phijax.definitions.sparse_products import Pattern, sampled_product, sparse_product
from phijax.sparse.coordinates import (
    csr_coordinates,
    flat_index,
    group,
    missing_size,
    namespace,
    on_device,
    padded_where,
    picked,
    row_offsets,
)
from phijax.sparse.elementwise import add, scale
from phijax.sparse.entries import (
    S,
    as_coo,
    at_least_int32,
    coalesced,
    coordinates_of,
    distinct,
    make_coo,
    merge,
    stored_like,
    values_at,
)
from phijax.sparse.reduction import softmax_by_line
from phijax.sparse.tensors import SparseCsrTensor, SparseTensor, check_sparse

__all__ = ["addmm", "fused_attention", "masked_matmul", "matmul", "mv"]


def _all_sparse(x: Any) -> Any:
    return x if x.values.ndim == 1 else as_coo(x, x.ndim)


def _index_operands(x: Any) -> tuple[Array | None, Array]:
    return (x.crows, x.cols) if isinstance(x, SparseCsrTensor) else (None, x.indices)


def _pattern(crows: Array | None, index: Array, shape: Shape, shares_columns: bool) -> Pattern:
    """`index` is the `cols` or the `indices`. Matrices that share columns are simply stacked."""
    *batch, height, width = shape
    count, index = math.prod(batch), at_least_int32(index)
    whole = count * height, width if shares_columns else count * width
    if crows is None and not batch:
        return Pattern(index[0], index[1], whole, False)
    if crows is not None and whole[1] == width:
        return Pattern(row_offsets(crows, shape), index, whole, True)
    at = index if crows is None else csr_coordinates(crows, index, shape)
    others = at[np.array([*range(len(batch)), -1])]
    columns = at[-1] if shares_columns else flat_index(others, (*batch, width))
    if crows is None:
        return Pattern(flat_index(at[:-1], shape[:-1]), columns, whole, False)
    return Pattern(row_offsets(crows, shape), columns, whole, True)


@host_op(data_dependent=True)
def matmul(x: Any, y: Any, *, size: int | None = None) -> Any:
    """The matrix product, which is dense unless both operands are sparse.

    Args:
        x: `[..., m, k]`.
        y: `[..., k, n]`. A dense operand may also be a vector. The batch axes of the two are equal,
            or broadcast to the sparse one's, or only the dense one has any.
        size: For two sparse operands with traced indices: a bound on the pairs of entries that
            meet, which the result has as its number of entries. With more pairs, it is all NaN.

    Example:
        >>> px.sparse.matmul(px.sparse.to_sparse_csr([[0, 2], [0, 0]]), [[1, 2], [3, 4]])
        Array([[6, 8],
               [0, 0]], dtype=int32)
    """
    is_left, is_right = isinstance(x, SparseTensor), isinstance(y, SparseTensor)
    if is_left and is_right:
        return _sparse_by_sparse(x, y, size)
    check_sparse(**{"y": y} if is_right else {"x": x})
    matrix = _all_sparse(x if is_left else y)
    operands = (matrix.values, y) if is_left else (x, matrix.values)
    return _with_dense(*operands, *_index_operands(matrix), matrix.shape, is_right)


@op(takes=SUMMABLE, overflow=ARITHMETIC)
def _with_dense(
    x: Operand, y: Operand, crows: Index | None, index: Index, shape: Ints, is_right: Flag
) -> Array:
    """One of `x` and `y` is the values of a sparse tensor of this `shape`."""
    (values, dense), sizes = (y, x) if is_right else (x, y), as_shape(shape)
    shapes = [list(own) for own in ((dense.shape, sizes) if is_right else (sizes, dense.shape))]
    is_vector, batch = dense.ndim == 1, sizes[:-2]
    dense = dense[:, None] if is_vector else dense.mT if is_right and dense.ndim else dense
    fits = min(len(sizes), dense.ndim) >= 2 and dense.shape[-2] == sizes[-1 - is_right]
    if not fits or (batch and not broadcasts_to(dense.shape[:-2], batch)):
        received = f"{shapes[0]} and {shapes[1]}"
        raise ArgumentValueError("x and y", "shapes [..., m, k] and [..., k, n]", received)
    *own_batch, depth, breadth = dense.shape
    height, is_shared = sizes[-2 + is_right], not (own_batch or is_right)
    pattern = _pattern(crows, index, sizes, is_shared)
    if batch:
        dense = dense if is_shared else jnp.broadcast_to(dense, (*batch, depth, breadth))
        flat = dense.reshape(pattern.shape[not is_right], breadth)
        out = sparse_product(pattern, values, flat, is_right).reshape(*batch, height, breadth)
    else:
        flat = jnp.moveaxis(dense, -2, 0).reshape(depth, math.prod(own_batch) * breadth)
        out = sparse_product(pattern, values, flat, is_right)
        out = jnp.moveaxis(out.reshape(height, *own_batch, breadth), 0, -2)
    return out[..., 0] if is_vector else out.mT if is_right else out


def _sparse_by_sparse(x: SparseTensor, y: SparseTensor, size: int | None) -> Any:
    """Pairs each entry of `x` with those in one row of `y`, and merges the products."""
    if min(x.ndim, y.ndim) < 2 or (*x.shape[:-2], x.shape[-1]) != y.shape[:-1]:
        received = f"{list(x.shape)} and {list(y.shape)}"
        raise ArgumentValueError("x and y", "shapes [..., m, k] and [..., k, n]", received)
    left, right = as_coo(x, x.ndim), coalesced(as_coo(y, y.ndim))
    a, b, shape = coordinates_of(left), coordinates_of(right), (*x.shape[:-1], y.shape[-1])
    if (xp := namespace(a, b)) is jnp and size is None:
        raise missing_size()
    meeting = xp.concatenate([a[np.array([*range(x.ndim - 2), -1])], b[:-1]], 1)
    firsts, slots = group(meeting, y.shape[:-1], most=meeting.shape[1])
    wanted, rows = slots[: left.nnz], slots[left.nnz :]
    starts, stops = (xp.searchsorted(rows, wanted, side) for side in ("left", "right"))
    counts = xp.where(wanted < len(firsts), stops - starts, 0)
    ends = xp.append(0, counts.cumsum())
    pairs = xp.arange(ends[-1] if xp is np else size)
    i = xp.searchsorted(ends, pairs, "right") - 1
    j = xp.where(i < left.nnz, xp.append(starts, 0)[i] + pairs - ends[i], right.nnz)
    at = xp.concatenate([picked(a, i, x.shape)[:-1], picked(b, j, y.shape)[-1:]])
    values = ops.multiply(values_at(left.values, i), values_at(right.values, j))
    if xp is jnp and values.dtype in INEXACT:
        values = jnp.where(ends[-1] > size, jnp.nan, values)
    return stored_like(
        x, merge(make_coo(padded_where(i >= left.nnz, at, shape), values, shape, x), size)
    )


@host_op
def mv(x: SparseTensor, vec: Any) -> Array:
    """The sparse matrix `x`, `[m, k]`, times the dense vector `vec`, `[k]`.

    Example:
        >>> px.sparse.mv(px.sparse.to_sparse_csr([[0, 2], [0, 0]]), [1, 3])
        Array([6, 0], dtype=int32)
    """
    check_sparse(x=x)
    check_rank(2, x=x)  # type: ignore[arg-type]
    check_shape(x.shape[1:], vec=(vec := on_device(to_array("vec", vec))))
    x = _all_sparse(x)
    return _with_dense(x.values, vec, *_index_operands(x), x.shape, False)


@host_op(data_dependent=True)
def addmm(
    input: Any, x: Any, y: Any, beta: Any = 1, alpha: Any = 1, *, size: int | None = None
) -> Any:
    """`beta * input + alpha * matmul(x, y)`, which is sparse if all three are.

    Args:
        input: It broadcasts to the shape of a dense product, or has that of a sparse one.
        size: That of `matmul`, and also the number of entries of a sparse result.

    Example:
        >>> px.sparse.addmm([[1]], px.sparse.to_sparse_csr([[0, 2]]), [[5], [3]], alpha=10)
        Array([[61]], dtype=int32)
    """
    product = matmul(x, y, size=size)
    if isinstance(product, SparseTensor):
        check_sparse(input=input)
        check_shape(product.shape, input=input)
        return add(scale(input, beta), scale(product, alpha), size=size)
    if not broadcasts_to((input := to_array("input", input)).shape, product.shape):
        expected = f"a shape that broadcasts to {list(product.shape)}"
        raise ArgumentValueError("input", expected, list(input.shape))
    return ops.add(ops.scale(input, beta), ops.scale(product, alpha))


@host_op
def masked_matmul(x: Any, y: Any, mask: S) -> S:
    """The product of two dense matrices, computed only at the entries of `mask`.

    Args:
        x: `[..., m, k]`.
        y: `[..., k, n]`.
        mask: `[..., m, n]`, to whose batch axes theirs broadcast. Its values do not matter.

    Example:
        >>> mask = px.sparse.to_sparse_csr(jnp.eye(2))
        >>> px.sparse.masked_matmul([[1], [2]], [[3, 4]], mask).values
        Array([3, 8], dtype=int32)
    """
    check_sparse(mask=mask)
    check_min_rank(2, mask=mask)  # type: ignore[arg-type]
    own: S = _all_sparse(distinct(mask))
    return own.with_values(_sampled(x, y, *_index_operands(own), own.shape))


@op(takes=SUMMABLE, overflow=ARITHMETIC)
def _sampled(x: Operand, y: Operand, crows: Index | None, index: Index, shape: Ints) -> Array:
    check_min_rank(2, x=x, y=y)
    (*batch, height, width), depth = as_shape(shape), x.shape[-1]
    fits = (x.shape[-2], *y.shape[-2:]) == (height, depth, width)
    if not (fits and all(broadcasts_to(own.shape[:-2], (*batch,)) for own in (x, y))):
        expected = f"a product of shape {list(shape)}"
        received = f"{list(x.shape)} and {list(y.shape)}"
        raise ArgumentValueError("x and y", expected, received)
    pattern = _pattern(crows, index, as_shape(shape), False)
    left, right = (
        jnp.broadcast_to(own, (*batch, *own.shape[-2:])).reshape(rows, depth)
        for own, rows in zip((x, y.mT), pattern.shape, strict=True)
    )
    return sampled_product(pattern, left, right)


@host_op
def fused_attention(
    query: Any,
    key: Any,
    value: Any,
    sparse_mask: SparseTensor,
    key_padding_mask: Any = None,
    attn_mask: Any = None,
) -> Array:
    """Attention between the pairs that `sparse_mask` has entries for.

    `softmax(query @ key.T / sqrt(width)) @ value`. A query that is left no key gives zeros.

    Args:
        query: `[batch, heads, queries, width]`.
        key: `[batch, heads, keys, width]`.
        value: `[batch, heads, keys, value_width]`.
        sparse_mask: `[batch * heads, queries, keys]`.
        key_padding_mask: `[batch, keys]`, with 0 for the keys to leave out.
        attn_mask: `[queries, keys]`, with 0 for the pairs to leave out.

    Returns:
        `[batch, heads, queries, value_width]`.

    Example:
        >>> x = jnp.arange(2.0).reshape(1, 1, 2, 1)
        >>> mask = px.sparse.to_sparse_csr([[[0, 1], [1, 0]]])
        >>> px.sparse.fused_attention(x, x, x, mask).ravel()
        Array([1., 0.], dtype=float32)
    """
    check_sparse(sparse_mask=sparse_mask)
    mask = _all_sparse(distinct(sparse_mask))
    return _attend(
        query, key, value, *_index_operands(mask), mask.shape, key_padding_mask, attn_mask
    )


@op(takes=FLOATING)
def _attend(
    query: Operand,
    key: Operand,
    value: Operand,
    crows: Index | None,
    index: Index,
    shape: Ints,
    key_padding_mask: Tensor | None,
    attn_mask: Tensor | None,
) -> Array:
    check_rank(4, query=query, key=key, value=value)
    (batch, heads, queries, width), keys = query.shape, key.shape[2]
    check_shape((batch, heads, keys, width), key=key)
    check_shape((batch, heads, keys, value.shape[3]), value=value)
    if shape != (sizes := (batch * heads, queries, keys)):
        raise ArgumentValueError("sparse_mask", f"shape {list(sizes)}", list(shape))
    index = at_least_int32(index)
    at = index if crows is None else csr_coordinates(crows, index, sizes)
    is_seen = at[0] < sizes[0]
    if key_padding_mask is not None:
        check_shape((batch, keys), key_padding_mask=key_padding_mask)
        is_seen &= read_at(key_padding_mask, [at[0] // heads, at[2]], fill=0) != 0
    if attn_mask is not None:
        check_shape((queries, keys), attn_mask=attn_mask)
        is_seen &= read_at(attn_mask, [at[1], at[2]], fill=0) != 0
    pattern = _pattern(crows, index, sizes, False)
    height, breadth = pattern.shape
    pattern = pattern._replace(columns=jnp.where(is_seen, pattern.columns, breadth))
    scores = sampled_product(pattern, query.reshape(height, width), key.reshape(breadth, width))
    lines = jnp.where(is_seen, flat_index(at[:2], sizes[:2]), height)
    weights = softmax_by_line(scores / math.sqrt(max(width, 1)), lines, height)
    out = sparse_product(pattern, weights, value.reshape(breadth, value.shape[3]), False)
    return out.reshape(batch, heads, queries, value.shape[3])
