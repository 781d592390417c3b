"""Grids, masks and the indices of triangles."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.conversion import to_array
from phijax.core.dtypes import (
    REAL_NUMBER,
    HostArray,
    NumpyDtype,
    canonical,
    check_dtype,
    widen_half,
)
from phijax.core.op import host_op, op
from phijax.core.parameters import Dtype, Index, Int, Operands, Place, Tensor, read_int
from phijax.core.promotion import by_name
from phijax.core.shapes import check_at_least, check_rank
from phijax.core.value_checks import values_for
from phijax.definitions.indexing import checked_index, index_dtype, read_index
from phijax.ops.creation.filled import float32_unless
from phijax.ops.manipulation.expand import expand

__all__ = ["eye", "meshgrid", "one_hot", "sequence_mask", "tril_indices", "triu_indices"]


@op
def eye(
    num_rows: Int,
    num_columns: Int | None = None,
    dtype: Dtype | None = None,
    place: Place | None = None,
) -> Array:
    """A matrix with ones on its diagonal, by default square and float32. -1 columns mean square.

    Example:
        >>> px.eye(2, 3)
        Array([[1., 0., 0.],
               [0., 1., 0.]], dtype=float32)
    """
    num_columns = num_rows if num_columns is None or num_columns == -1 else num_columns
    check_at_least(0, num_rows=num_rows, num_columns=num_columns)
    return jnp.eye(num_rows, num_columns, dtype=float32_unless(dtype))


@op
def meshgrid(inputs: Operands) -> list[Array]:
    """A grid: in result `k`, vector `k` runs along axis `k` and repeats along the others.

    Example:
        >>> px.meshgrid([[1, 2], [7, 8, 9]])[0]
        Array([[1, 1, 1],
               [2, 2, 2]], dtype=int32)
    """
    check_rank((0, 1), **by_name({"inputs": inputs}))
    shape = [x.size for x in inputs]
    columns = [
        x.reshape([n if a == k else 1 for a, n in enumerate(shape)]) for k, x in enumerate(inputs)
    ]
    return [expand(column, shape) for column in columns]


@host_op(data_dependent="num_classes")
def one_hot(x: Index, num_classes: Int = -1) -> Array:
    """float32 rows along a new last axis, with a 1 at each index.

    With -1 classes there are as many as the largest index needs, so `x` must be concrete.

    Example:
        >>> px.one_hot([0, 2], 3)
        Array([[1., 0., 0.],
               [0., 0., 1.]], dtype=float32)
    """
    x, num_classes = read_index("x", x), read_int("num_classes", num_classes)
    if num_classes == -1:
        num_classes = int(values_for("num_classes", "x", x).max(initial=0)) + 1
    return _one_hot(x, num_classes)


@op
def _one_hot(x: Index, num_classes: Int) -> Array:
    check_at_least(0, num_classes=num_classes)
    index = checked_index("x", x, num_classes, from_end=False)
    return (index[..., None] == jnp.arange(num_classes)).astype("float32")


@host_op(data_dependent="max_len")
def sequence_mask(x: Tensor, max_len: Int | None = None, out_dtype: Dtype = "int64") -> Array:
    """`out[..., j] = j < x[...]`, for `j` below `max_len`.

    With no `max_len` or a negative one, it is the largest length, so `x` must be concrete.

    Example:
        >>> px.sequence_mask([1, 3])
        Array([[1, 0, 0],
               [1, 1, 1]], dtype=int32)
    """
    x = to_array("x", x)
    check_dtype(REAL_NUMBER, x=x)
    if max_len is None or read_int("max_len", max_len) < 0:
        max_len = int(values_for("max_len", "x", x).max(initial=0))
    return _sequence_mask(x, max_len, out_dtype)


@op
def _sequence_mask(x: Tensor, max_len: Int, out_dtype: Dtype) -> Array:
    return (jnp.arange(max_len) < widen_half(x)[..., None]).astype(canonical(out_dtype))


@op
def tril_indices(
    rows: Int,
    cols: Int | None = None,
    offset: Int = 0,
    dtype: Dtype = "int64",
    place: Place | None = None,
) -> Array:
    """The rows and the columns of the elements that `tril` keeps, with shape `[2, count]`.

    Example:
        >>> px.tril_indices(2, 2)
        Array([[0, 1, 1],
               [0, 0, 1]], dtype=int32)
    """
    cols = rows if cols is None else cols
    check_at_least(0, rows=rows, cols=cols)
    ends = np.clip(np.arange(rows) + offset + 1, 0, cols)
    return _row_spans(np.zeros_like(ends), ends, index_dtype(dtype, max(rows, cols) - 1))


@op
def triu_indices(
    row: Int,
    col: Int | None = None,
    offset: Int = 0,
    dtype: Dtype = "int64",
    place: Place | None = None,
) -> Array:
    """The rows and the columns of the elements that `triu` keeps, with shape `[2, count]`.

    Example:
        >>> px.triu_indices(2, offset=1)
        Array([[0],
               [1]], dtype=int32)
    """
    col = row if col is None else col
    check_at_least(0, row=row, col=col)
    starts = np.clip(np.arange(row) + offset, 0, col)
    return _row_spans(starts, np.full(row, col), index_dtype(dtype, max(row, col) - 1))


def _row_spans(starts: HostArray, ends: HostArray, dtype: NumpyDtype) -> Array:
    lengths = ends - starts
    rows = np.repeat(np.arange(len(lengths)), lengths)
    columns = np.arange(len(rows)) + (ends - np.cumsum(lengths))[rows]
    return jnp.asarray(np.stack([rows, columns]).astype(dtype))
