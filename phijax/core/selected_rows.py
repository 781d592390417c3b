"""Row-sparse arrays."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import Tracer
from phijax.core.conversion import to_array, to_index
from phijax.core.dtypes import INTEGER, check_dtype, widen_half
from phijax.core.errors import (
    ArgumentIndexError,
    ArgumentTypeError,
    ArgumentValueError,
    error_context,
)
from phijax.core.op import op
from phijax.core.parameters import Int, Tensor, read_int
from phijax.core.registry import Overloads
from phijax.core.sharding import gather_axes, is_sharded, sharding_of
from phijax.core.strict_modes import without_strict_modes
from phijax.core.tracebacks import with_short_tracebacks
from phijax.core.width import ARITHMETIC, narrow


@jax.tree_util.register_pytree_with_keys_class
class SelectedRows:
    """Some rows of a tall array, such as the gradient of an embedding table.

    It is a pytree whose leaves are `rows` and `value`; `height` is static.

    Args:
        rows: The row that each slice of `value` belongs to, in any order. Repeats add up.
        value: One slice for each entry of `rows`.
        height: The number of rows of the dense array.

    Example:
        >>> px.SelectedRows([2, 0, 2], [[1, 1], [2, 2], [3, 3]], height=3).to_dense()
        Array([[2, 2],
               [0, 0],
               [4, 4]], dtype=int32)
    """

    __slots__ = ("height", "rows", "value")
    rows: Array
    value: Array
    height: int

    @with_short_tracebacks
    def __init__(self, rows: Any, value: Any, height: int) -> None:
        with error_context("SelectedRows"):
            self.height = read_int("height", height)
            self.rows, self.value = _checked(rows, value, self.height)

    def to_dense(self) -> Array:
        """The `[height, ...]` array that this stands for. Traced rows out of range are dropped."""
        return sum_rows(self.rows, self.value, self.height)

    def with_value(self, value: Array) -> Self:
        """The same rows, with other slices."""
        return self.tree_unflatten(self.height, (self.rows, value))

    def __repr__(self) -> str:
        return f"SelectedRows(rows={self.rows!r}, value={self.value!r}, height={self.height})"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Array]], int]:
        key = jax.tree_util.GetAttrKey
        return [(key("rows"), self.rows), (key("value"), self.value)], self.height

    @classmethod
    def tree_unflatten(cls, height: int, leaves: tuple[Array, Array]) -> Self:
        # No checks: transformations put batches, tangents and placeholders in the leaves.
        instance = object.__new__(cls)
        instance.rows, instance.value = leaves
        instance.height = height
        return instance


def on_rows(prepare: Callable[[SelectedRows], SelectedRows]) -> Overloads:
    """Lets an op's `x` be a `SelectedRows`. As in Phi, the op then acts on each stored slice."""

    def overload(dense_op: Callable[..., Array], x: Any, *args: Any, **kwargs: Any) -> SelectedRows:
        if type(x) is not SelectedRows:
            raise ArgumentTypeError("operands", "a SelectedRows only as x", "one after it")
        rows = prepare(x)
        value = dense_op(rows.value, *args, **kwargs)
        if value.shape != rows.value.shape:
            expected = f"shapes that broadcast to {list(rows.value.shape)}, the stored value's"
            raise ArgumentValueError("operands", expected, f"a result of {list(value.shape)}")
        return rows.with_value(value)

    return {SelectedRows: overload}


ON_STORED_ROWS = on_rows(lambda x: x)
TAKES_ROWS: Overloads = {SelectedRows: None}


def join_rows(name: str, parts: Sequence[SelectedRows]) -> SelectedRows:
    """The sum of row-sparse arrays of one dense shape, with no rows merged."""
    shapes = [[x.height, *x.value.shape[1:]] for x in parts]
    if any(shape != shapes[0] for shape in shapes):
        raise ArgumentValueError(name, "SelectedRows of one dense shape", shapes)
    with jax.ensure_compile_time_eval():  # Concrete rows stay so.
        rows = jnp.concatenate([x.rows for x in parts])
    value = jnp.concatenate([x.value for x in parts])
    return SelectedRows.tree_unflatten(shapes[0][0], (rows, value))


@without_strict_modes
def _checked(rows: Any, value: Any, height: int) -> tuple[Array, Array]:
    rows, value = to_index("rows", rows), to_array("value", value)
    if rows.size == 0:
        rows = rows.astype(int)  # An empty list reads as floats.
    check_dtype(INTEGER, rows=rows)
    if height < 0:
        raise ArgumentValueError("height", "0 or more", height)
    narrow("height", np.asarray(height))
    if rows.ndim != 1:
        raise ArgumentValueError("rows", "rank 1", f"shape {list(rows.shape)}")
    if value.shape[:1] != rows.shape:
        raise ArgumentValueError("value", f"{len(rows)} rows", f"shape {list(value.shape)}")
    if not isinstance(rows, Tracer):
        known = np.asarray(rows)
        outside = known[(known < 0) | (known >= height)]
        if outside.size:
            raise ArgumentIndexError("rows", f"indices in [0, {height})", outside[0])
    with jax.ensure_compile_time_eval():  # Concrete rows can be merged under jit with no `size`.
        return jnp.asarray(rows).astype(int), jnp.asarray(value)


@op(overflow=ARITHMETIC)
def sum_rows(rows: Tensor, value: Tensor, height: Int) -> Array:
    """Adds each slice of `value` into its row of a zero array, dropping rows out of range."""
    terms = gather_axes(value.astype(int) if value.dtype == bool else widen_half(value), [0])
    sharding = sharding_of(terms) if is_sharded(terms) else None
    zeros = jnp.zeros((height, *value.shape[1:]), terms.dtype, out_sharding=sharding)
    at = zeros.at[gather_axes(rows, [0])]
    total = at.add(terms, mode="drop", wrap_negative_indices=False, out_sharding=sharding)
    return total.astype(value.dtype)
