"""Ops that move entries. A CSR tensor gives a CSR one, if the result has rank 2 or 3."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from phijax import ops
from phijax.core.axes import normal_axes
from phijax.core.errors import ArgumentValueError
from phijax.core.op import host_op
from phijax.core.parameters import read_ints
from phijax.core.shapes import Shape
from phijax.core.wide_call import call_wide
from phijax.core.width import narrow
from phijax.sparse.coordinates import (
    column,
    flat_index,
    namespace,
    picked,
    positions_of,
    unflattened,
)
from phijax.sparse.entries import (
    as_coo,
    coordinates_of,
    make_coo,
    order_of,
    sparse_sizes,
    stored_like,
    values_at,
)
from phijax.sparse.tensors import SparseTensor, check_sparse

__all__ = ["reshape", "slice", "transpose"]


@host_op
def transpose(x: SparseTensor, perm: Sequence[int]) -> Any:
    """Axis `i` of the result is axis `perm[i]` of `x`. Dense axes get indices if need be.

    Example:
        >>> px.sparse.transpose(px.sparse.to_sparse_csr([[0, 7]]), [1, 0]).crows
        Array([0, 0, 1], dtype=int32)
    """
    check_sparse(x=x)
    axes = normal_axes(read_ints("perm", perm), x.ndim, "perm")
    if len(axes) != x.ndim:
        raise ArgumentValueError("perm", f"{x.ndim} axes", list(axes))
    count = next(n for n in range(x.sparse_dim, x.ndim + 1) if max(axes[:n]) < n)
    coo = as_coo(x, count)
    dense_axes = [0, *(axis - count + 1 for axis in axes[count:])]
    values = ops.transpose(coo.values, dense_axes) if len(dense_axes) > 2 else coo.values
    coordinates, shape = coordinates_of(coo)[np.array(axes[:count])], [x.shape[a] for a in axes]
    return stored_like(x, make_coo(coordinates, values, (*shape,), x, is_distinct=x.is_distinct))


@host_op
def reshape(x: SparseTensor, shape: Sequence[int]) -> Any:
    """The same elements in another shape, of which one size may be -1. A 0 keeps that axis's size.

    Dense axes stay so if the last of the new axes have just their elements.

    Example:
        >>> px.sparse.reshape(px.sparse.to_sparse_coo([0, 0, 7, 0]), [2, -1]).indices
        Array([[1],
               [0]], dtype=int32)
    """
    check_sparse(x=x)
    sizes, inner = _resolved(read_ints("shape", shape), x.shape), math.prod(x.values.shape[1:])
    fitting = (n for n in range(len(sizes), 0, -1) if math.prod(sizes[n:]) == inner)
    count = next((n for n in fitting if n < len(sizes) or x.values.ndim == 1), None)
    coo = as_coo(x, 0 if count else x.ndim)
    old, new = sparse_sizes(coo), sizes[:count]

    def renumber(coordinates: Any) -> Any:
        moved = unflattened(flat_index(coordinates, old), new)
        return moved.astype("int32") if max(new) < 2**31 else moved

    coordinates = coordinates_of(coo)
    moved = (
        renumber(coordinates) if namespace(coordinates) is np else call_wide(renumber, coordinates)
    )
    values = coo.values.reshape(coo.nnz, *sizes[len(new) :])
    return stored_like(x, make_coo(moved, values, sizes, x, **order_of(x)))


def _resolved(wanted: Shape, shape: Shape) -> Shape:
    sizes = [shape[i] if n == 0 and i < len(shape) else n for i, n in enumerate(wanted)]
    if (total := math.prod(shape)) >= 2**63:
        raise ArgumentValueError("x", "fewer than 2**63 elements", f"shape {list(shape)}")
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = total // rest
    if not sizes or min(sizes) < 0 or math.prod(sizes) != total:
        raise ArgumentValueError("shape", f"one or more axes, with {total} elements", list(wanted))
    narrow("shape", np.array(sizes, "int64"))
    return tuple(sizes)


@host_op(data_dependent=True)
def slice(
    x: SparseTensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    *,
    size: int | None = None,
) -> Any:
    """The part of `x` from `starts` up to `ends` along `axes`, as with Python's slices.

    Args:
        size: The number of entries of the result, which traced indices need.

    Example:
        >>> px.sparse.slice(px.sparse.to_sparse_coo([5, 0, 7]), [0], [-2], [3]).to_dense()
        Array([0, 7], dtype=int32)
    """
    check_sparse(x=x)
    axes = normal_axes(read_ints("axes", axes), x.ndim, "axes")
    starts, ends = read_ints("starts", starts), read_ints("ends", ends)
    if not len(axes) == len(starts) == len(ends):
        received = f"{list(starts)} and {list(ends)}"
        raise ArgumentValueError("starts and ends", f"{len(axes)} of each", received)
    spans = [range(n) for n in x.shape]
    for axis, start, end in zip(axes, starts, ends, strict=True):
        spans[axis] = spans[axis][start:end]
    shape, count = tuple(map(len, spans)), x.sparse_dim
    coordinates = coordinates_of(x)
    moved = coordinates - column([span.start for span in spans[:count]], coordinates)
    values = x.values
    if shape[:count] != x.shape[:count] or size is not None:
        kept = positions_of(((moved >= 0) & (moved < column(shape[:count], moved))).all(0), size)
        moved, values = picked(moved, kept, shape[:count]), values_at(values, kept)
    values = values[:, *(builtins.slice(span.start, span.stop) for span in spans[count:])]
    return stored_like(x, make_coo(moved, values, shape, x, **order_of(x)))
