"""The two kinds of sparse tensor.

An entry whose indices equal the sizes of their axes is *padding*, and no op lets its value count.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax import ops
from phijax.core.conversion import to_array
from phijax.core.dtypes import NumpyDtype
from phijax.core.errors import (
    ArgumentIndexError,
    ArgumentTypeError,
    ArgumentValueError,
    ErrorTemplate,
    error_context,
)
from phijax.core.parameters import read_ints
from phijax.core.shapes import Shape, check_at_least, check_rank, check_shape
from phijax.core.strict_modes import without_strict_modes
from phijax.core.tracebacks import with_short_tracebacks
from phijax.core.value_checks import outside, report_fault
from phijax.core.width import narrow
from phijax.definitions.indexing import read_index
from phijax.sparse.coordinates import (
    csr_coordinates,
    is_ascending,
    known,
    namespace,
    on_device,
    padded_where,
)

__all__ = ["SparseCooTensor", "SparseCsrTensor"]


class SparseTensor:
    """What COO and CSR tensors share.

    Attributes:
        values: That of each stored entry, `[nnz, ...]`.
        shape: That of the dense array.
        is_distinct: Whether it is known that no index repeats.
        is_coalesced: Whether the indices are also known to be sorted.
    """

    values: Array
    shape: Shape
    is_distinct: bool
    is_coalesced: bool

    _LEAVES: ClassVar[tuple[str, ...]]
    _STATIC = ("shape", "is_distinct", "is_coalesced")
    __array_ufunc__ = None  # NumPy's operators then leave the work to ours.

    @property
    def dtype(self) -> NumpyDtype:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nnz(self) -> int:
        """The number of stored entries, with repeats and padding."""
        return len(self.values)

    @property
    def sparse_dim(self) -> int:
        """The number of leading axes that have indices. The others are those of `values`."""
        return self.ndim - self.values.ndim + 1

    @property
    def T(self) -> Any:
        return ops.transpose(self, range(self.ndim)[::-1])

    def with_values(self, values: Any) -> Self:
        """The same entries with other values. The dense axes of a COO tensor may change size."""
        with error_context("with_values"):
            values = on_device(to_array("values", values))
            check_rank(self.values.ndim, values=values)
            check_shape((self.nnz, *values.shape[1:]), values=values)
        return self.replace(values=values, shape=self.shape[: self.sparse_dim] + values.shape[1:])

    def to_dense(self) -> Array:
        """The array that this stands for."""
        from phijax.sparse.conversion import to_dense

        return to_dense(self)

    def __add__(self, other: Any) -> Any:
        return ops.add(self, other)

    def __sub__(self, other: Any) -> Any:
        return ops.subtract(self, other)

    def __mul__(self, other: Any) -> Any:
        return ops.multiply(self, other)

    __rmul__ = __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __matmul__(self, other: Any) -> Any:
        return ops.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return ops.matmul(other, self)

    def __repr__(self) -> str:
        names = [name for name in (*self._LEAVES, "shape") if name != "rulebooks"]
        fields = (f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__}({', '.join(fields)})"

    @classmethod
    def unchecked(cls, **fields: Any) -> Self:
        """For ops, and for transformations, which put batches and placeholders in the leaves."""
        instance = object.__new__(cls)
        vars(instance).update(fields)
        return instance

    def replace(self, **fields: Any) -> Self:
        """A copy with other fields, which are not checked."""
        return self.unchecked(**vars(self) | fields)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        leaves = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in self._LEAVES]
        return leaves, self.tree_flatten()[1]

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        leaves = [getattr(self, name) for name in self._LEAVES]
        return leaves, (self.shape, self.is_distinct, self.is_coalesced)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], leaves: Sequence[Any]) -> Self:
        return cls.unchecked(
            **dict(zip(cls._LEAVES + cls._STATIC, (*leaves, *static), strict=True))
        )


@jax.tree_util.register_pytree_with_keys_class
class SparseCooTensor(SparseTensor):
    """A tensor that stores the coordinates of its entries. It is a pytree with a static shape.

    Args:
        indices: `[sparse_dim, nnz]`, in any order. Repeats add up.
        values: `[nnz, *shape[sparse_dim:]]`.
        shape: That of the dense array.

    Example:
        >>> px.sparse.SparseCooTensor([[1, 0, 1], [2, 0, 2]], [1, 2, 3], [2, 3]).to_dense()
        Array([[2, 0, 0],
               [0, 0, 4]], dtype=int32)
    """

    indices: Array
    rulebooks: dict[str, Array]
    """Those that submanifold convolutions with a `key` have made for these indices."""
    _LEAVES = ("indices", "values", "rulebooks")

    @with_short_tracebacks
    @without_strict_modes
    def __init__(self, indices: Any, values: Any, shape: Sequence[int]) -> None:
        with error_context("SparseCooTensor"):
            self.shape, self.values = _read_shape(shape), on_device(to_array("values", values))
            indices = known(read_index("indices", indices))
            check_rank(2, indices=indices)
            if not 1 <= len(indices) <= self.ndim:
                expected = f"a row for each of 1 to {self.ndim} sparse axes"
                raise ArgumentValueError("indices", expected, f"shape {list(indices.shape)}")
            sizes = self.shape[: len(indices)]
            check_shape((indices.shape[1], *self.shape[len(sizes) :]), values=self.values)
            rows = [_checked(f"indices[{i}]", indices[i], size) for i, size in enumerate(sizes)]
            indices = namespace(indices).stack(rows)
            if not isinstance(indices, np.ndarray):
                indices = padded_where((np.array(sizes) == indices.T).any(1), indices, sizes)
            self.indices, self.rulebooks = on_device(indices, self.values), {}
            self.is_distinct = self.is_coalesced = is_ascending(indices, sizes)


@jax.tree_util.register_pytree_with_keys_class
class SparseCsrTensor(SparseTensor):
    """A matrix in compressed sparse rows, or a batch of them. It is a pytree with a static shape.

    Args:
        crows: `[batch * (rows + 1)]`: where each row starts and the last one ends. As in Paddle,
            those of each matrix count from 0.
        cols: `[nnz]`, the column of each entry, in any order within a row. Repeats add up.
        values: `[nnz]`.
        shape: `[rows, columns]` or `[batch, rows, columns]`.

    Example:
        >>> px.sparse.SparseCsrTensor([0, 1, 2], [0, 2], [2, 4], [2, 3]).to_dense()
        Array([[2, 0, 0],
               [0, 0, 4]], dtype=int32)
    """

    crows: Array
    cols: Array
    _LEAVES = ("crows", "cols", "values")

    @with_short_tracebacks
    @without_strict_modes
    def __init__(self, crows: Any, cols: Any, values: Any, shape: Sequence[int]) -> None:
        with error_context("SparseCsrTensor"):
            self.shape, self.values = _read_shape(shape), on_device(to_array("values", values))
            if self.ndim not in (2, 3):
                raise ArgumentValueError("shape", "2 or 3 sizes", list(self.shape))
            crows, cols = known(read_index("crows", crows)), known(read_index("cols", cols))
            check_rank(1, cols=cols)
            check_shape(cols.shape, values=self.values)
            *_, batch, height, width = 1, *self.shape
            check_shape((batch * (height + 1),), crows=crows)
            table = _checked_offsets(crows.reshape(batch, height + 1), self.nnz)
            cols = _checked("cols", cols, width)
            if not isinstance(table, np.ndarray):
                cols = jnp.where(jnp.arange(self.nnz) < table[:, -1].sum(), cols, width)
            self.crows, self.cols = (on_device(x, self.values) for x in (table.ravel(), cols))
            is_known = namespace(table, cols) is np
            self.is_distinct = self.is_coalesced = is_known and is_ascending(
                csr_coordinates(table.ravel(), cols, self.shape), self.shape
            )


def check_sparse(kind: type[SparseTensor] = SparseTensor, /, **tensors: Any) -> None:
    for name, x in tensors.items():
        if not isinstance(x, kind):
            expected = "a sparse tensor" if kind is SparseTensor else f"a {kind.__name__}"
            hint = "Convert it with phijax.sparse.asarray, to_sparse_coo or to_sparse_csr"
            raise ArgumentTypeError(name, expected, type(x).__name__, hint)


def _read_shape(shape: Any) -> Shape:
    sizes = read_ints("shape", shape)
    check_at_least(0, shape=sizes)
    narrow("shape", np.array(sizes, "int64"))
    return sizes


def _checked(name: str, index: Any, size: int) -> Any:
    """As signed integers of 32 bits or more, with `size` for traced ones that are out of range."""
    xp, is_bad = namespace(index), outside(index, 0, size - 1)
    if index.size:
        error = ErrorTemplate(ArgumentIndexError, name, f"indices in [0, {size})")
        report_fault(is_bad.any(), index[is_bad.argmax()], error)
    index = index.astype("int32" if index.dtype.itemsize <= 4 and size < 2**31 else int)
    return index if xp is np else jnp.where(is_bad, size, index)


def _checked_offsets(table: Any, count: int) -> Any:
    """Traced ones may leave entries over. Bad ones are made to rise within `[0, count]`."""
    table = _checked("crows", table.ravel(), count + 1).reshape(table.shape)
    is_known, total = isinstance(table, np.ndarray), table[:, -1].sum()
    error = ErrorTemplate(ArgumentValueError, "crows", f"{count} entries in all")
    report_fault(total != count if is_known else total > count, total, error)
    xp = namespace(table)
    is_bad = xp.concatenate([table[:, :1] != 0, table[:, 1:] < table[:, :-1]], 1).ravel()
    if is_bad.size:
        error = ErrorTemplate(ArgumentValueError, "crows", "offsets that rise from 0")
        report_fault(is_bad.any(), table.ravel()[is_bad.argmax()], error)
    return table if is_known else jax.lax.cummax(table.at[:, 0].set(0).clip(0, count), 1)
