"""Between dense arrays, COO and CSR."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax import ops
from phijax.core.conversion import to_array
from phijax.core.dtypes import canonical, read_dtype, widen_half
from phijax.core.errors import ArgumentTypeError, ArgumentValueError
from phijax.core.op import host_op, op
from phijax.core.parameters import Index, Ints, Tensor, read_int, read_ints
from phijax.core.shapes import Shape, check_rank, check_shape
from phijax.core.value_checks import values_for
from phijax.core.width import ARITHMETIC
from phijax.definitions.indexing import read_at, read_index, write_at
from phijax.sparse.coordinates import known, on_device, positions_of, unflattened
from phijax.sparse.entries import (
    S,
    as_coo,
    as_csr,
    coordinates_of,
    distinct,
    index_arrays,
    make_coo,
    masked,
    merge,
    presence,
    stored_like,
)
from phijax.sparse.tensors import SparseCooTensor, SparseCsrTensor, SparseTensor, check_sparse

__all__ = [
    "cast",
    "coalesce",
    "indices",
    "mask_as",
    "sparse_coo_tensor",
    "to_dense",
    "to_sparse_coo",
    "to_sparse_csr",
    "values",
]


@host_op
def sparse_coo_tensor(values: Any, indices: Any, shape: Sequence[int] = ()) -> SparseCooTensor:
    """A `SparseCooTensor`, with the arguments in Phi's order.

    Args:
        values: `[nnz, ...]`.
        indices: `[sparse_dim, nnz]`.
        shape: With none, or for a size of -1, the least that holds the concrete indices.

    Example:
        >>> px.sparse.sparse_coo_tensor([5.0, 6.0], [[0, 3]]).shape
        (4,)
    """
    values, indices = to_array("values", values), read_index("indices", indices)
    check_rank(2, indices=indices)
    sizes = read_ints("shape", shape) or (-1,) * (len(indices) + values.ndim - 1)
    if -1 in sizes:
        least = [*values_for("shape", "indices", indices).max(1, initial=-1) + 1, *values.shape[1:]]
        sizes = tuple(least[i] if n == -1 and i < len(least) else n for i, n in enumerate(sizes))
    return SparseCooTensor(indices, values, sizes)


@host_op
def to_dense(x: SparseTensor) -> Array:
    """The array of `x.shape` that `x` stands for.

    Example:
        >>> px.sparse.to_dense(px.sparse.sparse_coo_tensor([5, 6], [[0, 2]]))
        Array([5, 0, 6], dtype=int32)
    """
    check_sparse(x=x)
    return _scatter(coordinates_of(x), x.values, x.shape)


@op(overflow=ARITHMETIC)
def _scatter(coordinates: Index, values: Tensor, shape: Ints) -> Array:
    terms = widen_half(values)
    total = write_at(jnp.zeros(shape, terms.dtype), [*coordinates], terms, "add")
    return total.astype(values.dtype)


@op
def read_entries(x: Tensor, coordinates: Index, shape: Ints) -> Array:
    """The values at these coordinates of `x`, which broadcasts to `shape`. Padding gets 0."""
    x = jnp.expand_dims(x, range(len(shape) - x.ndim))
    is_padding = coordinates[0] >= shape[0]
    at = [
        is_padding.astype(int) if n == 1 else i for i, n in zip(coordinates, x.shape, strict=False)
    ]
    return jnp.broadcast_to(read_at(x, at, fill=0), (len(is_padding), *shape[len(at) :]))


@host_op(data_dependent=True)
def to_sparse_coo(
    x: Any, sparse_dim: int | None = None, *, size: int | None = None
) -> SparseCooTensor:
    """The nonzeros of an array as a COO tensor, or the entries of a sparse one.

    Args:
        sparse_dim: How many leading axes get indices, by default all. A slice along the others is
            stored if any of it is nonzero.
        size: The number of entries, which a traced array needs.

    Example:
        >>> px.sparse.to_sparse_coo([[0, 0], [0, 7]], 1).values
        Array([[0, 7]], dtype=int32)
    """
    x = x if isinstance(x, SparseTensor) else on_device(to_array("x", x))
    least = x.sparse_dim if isinstance(x, SparseTensor) else 1
    count = x.ndim if sparse_dim is None else read_int("sparse_dim", sparse_dim)
    if not least <= count <= x.ndim:
        raise ArgumentValueError("sparse_dim", f"from {least} to the rank, {x.ndim}", count)
    if isinstance(x, SparseTensor):
        return as_coo(x, count) if size is None else merge(as_coo(x, count), size)
    sizes: Shape = x.shape[:count]
    is_stored = (known(x) != 0).reshape(math.prod(sizes), math.prod(x.shape[count:])).any(1)
    coordinates = unflattened(positions_of(is_stored, size), sizes)
    return make_coo(coordinates, read_entries(x, coordinates, x.shape), x.shape, is_coalesced=True)


@host_op(data_dependent=True)
def to_sparse_csr(x: Any, *, size: int | None = None) -> SparseCsrTensor:
    """An array or a sparse tensor of rank 2 or 3, as CSR. A traced array needs `size`.

    Example:
        >>> px.sparse.to_sparse_csr([[0, 5], [0, 0], [6, 7]]).crows
        Array([0, 1, 1, 3], dtype=int32)
    """
    x = x if isinstance(x, SparseTensor) else to_array("x", x)
    check_rank((2, 3), x=x)
    is_done = isinstance(x, SparseCsrTensor) and size is None
    return as_csr(x if is_done else to_sparse_coo(x, size=size))


@host_op(data_dependent=True)
def coalesce(x: S, *, size: int | None = None) -> S:
    """Sorts the entries, and adds up repeats. Traced indices need `size`; `x.nnz` is enough.

    Example:
        >>> px.sparse.coalesce(px.sparse.sparse_coo_tensor([1, 2, 3], [[4, 0, 4]])).values
        Array([2, 4], dtype=int32)
    """
    check_sparse(x=x)
    is_done = x.is_coalesced and size is None and not isinstance(presence(x), np.ndarray)
    result: S = x if is_done else stored_like(x, merge(x, size))
    return result


@host_op
def values(x: SparseTensor) -> Array:
    """The stored values, `[nnz, ...]`, with 0 for padding.

    Example:
        >>> px.sparse.values(px.sparse.to_sparse_coo([0, 7, 0], size=2))
        Array([7, 0], dtype=int32)
    """
    check_sparse(x=x)
    return masked(x.values, presence(x))


@host_op
def indices(x: SparseTensor) -> Array:
    """The coordinates of the entries, `[sparse_dim, nnz]`. Padding has the sizes of the axes.

    Example:
        >>> px.sparse.indices(px.sparse.to_sparse_coo([0, 7, 0], size=2))
        Array([[1, 3]], dtype=int32)
    """
    check_sparse(x=x)
    return as_coo(x).indices


@host_op
def mask_as(x: Any, mask: S) -> S:
    """The elements of the array `x` at the entries of `mask`, which has the same shape.

    Example:
        >>> px.sparse.mask_as([4, 5, 6], px.sparse.to_sparse_coo([1, 0, 1])).values
        Array([4, 6], dtype=int32)
    """
    check_sparse(mask=mask)
    check_shape(mask.shape, x=(x := on_device(to_array("x", x))))
    mask = distinct(mask)
    return mask.with_values(read_entries(x, coordinates_of(mask), mask.shape))


@host_op
def cast(x: S, index_dtype: Any = None, value_dtype: Any = None) -> S:
    """`x` with indices of a signed dtype that holds its sizes, or with values of another dtype.

    Example:
        >>> px.sparse.cast(px.sparse.to_sparse_coo([0, 1.5]), value_dtype="int8").values
        Array([1], dtype=int8)
    """
    check_sparse(x=x)
    if value_dtype is not None:
        x = distinct(x)
        x = x.with_values(ops.cast(values(x), read_dtype("value_dtype", value_dtype)))
    if index_dtype is None:
        return x
    dtype, is_csr = read_dtype("index_dtype", index_dtype), isinstance(x, SparseCsrTensor)
    largest = max(*x.shape[: x.sparse_dim], x.nnz * is_csr)
    if dtype.kind != "i" or np.iinfo(dtype).max < largest:
        raise ArgumentTypeError("index_dtype", f"a signed integer that holds {largest}", dtype)
    arrays = [on_device(known(index).astype(canonical(dtype)), index) for index in index_arrays(x)]
    return x.replace(
        **dict(zip(("crows", "cols") if is_csr else ("indices",), arrays, strict=True))
    )
