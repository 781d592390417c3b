"""Ops on row-sparse arrays."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import Tracer
from phijax.core.errors import ArgumentTypeError, ArgumentValueError, TracedValueError
from phijax.core.op import host_op, op
from phijax.core.parameters import Index, Int, Tensor, read_int
from phijax.core.selected_rows import TAKES_ROWS, SelectedRows, on_rows
from phijax.core.shapes import check_at_least
from phijax.core.sharding import gather_axes
from phijax.core.transforms import to_device
from phijax.core.width import ARITHMETIC
from phijax.definitions.indexing import merge_rows

__all__ = ["merge_selected_rows"]


@host_op(overloads=TAKES_ROWS, data_dependent=True)
def merge_selected_rows(x: SelectedRows, *, size: int | None = None) -> SelectedRows:
    """Sorts the rows of `x` and adds up those that repeat.

    Where the rows are traced, as under `jax.jit`, `size` says how many the result has. Spare slots
    hold zeros and the row `x.height`, which `to_dense` drops. Too small a `size` is an error for
    concrete rows, and keeps the lowest of traced ones; `len(x.rows)` is always enough.

    Example:
        >>> merged = px.merge_selected_rows(px.SelectedRows([5, 1, 5], [1.0, 2.0, 3.0], 10))
        >>> merged.rows, merged.value
        (Array([1, 5], dtype=int32), Array([2., 4.], dtype=float32))
    """
    if not isinstance(x, SelectedRows):
        raise ArgumentTypeError("x", "a SelectedRows", type(x).__name__)
    size = None if size is None else read_int("size", size)
    if not isinstance(x.rows, Tracer):
        return SelectedRows.tree_unflatten(x.height, _merge_known_rows(x, size))
    if size is None:
        hint = "The result's length depends on the rows, so pass size=len(x.rows) or less"
        raise TracedValueError("size", "an integer where the rows are traced", None, hint)
    check_at_least(0, size=size)
    rows, slots = _distinct_rows(x.rows, x.height, size)
    return SelectedRows.tree_unflatten(x.height, (rows, sum_into_slots(slots, x.value, size)))


def merged(x: SelectedRows) -> SelectedRows:
    """`x` with distinct rows. Traced rows keep their number, with spare slots at the end."""
    return merge_selected_rows(x, size=len(x.rows) if isinstance(x.rows, Tracer) else None)


ON_MERGED_ROWS = on_rows(merged)


def _merge_known_rows(x: SelectedRows, size: int | None) -> tuple[Array, Array]:
    """Sorts on the host, which is faster than XLA's sort."""
    known = np.asarray(x.rows)
    distinct, slots = np.unique(known, return_inverse=True)
    distinct = distinct[distinct < x.height]  # The rest are spare slots of an earlier merge.
    size = len(distinct) if size is None else size
    if size < len(distinct):
        raise ArgumentValueError("size", f"at least {len(distinct)}", size)
    slots = np.where(known < x.height, slots, size).astype(known.dtype)
    with jax.ensure_compile_time_eval():
        rows = to_device(np.pad(distinct, (0, size - len(distinct)), constant_values=x.height))
    return rows, sum_into_slots(slots, x.value, size)


@op
def _distinct_rows(rows: Tensor, height: Int, size: Int) -> tuple[Array, Array]:
    """The sorted distinct rows, and the slot among them of each row; `size` if it has none."""
    rows = gather_axes(rows, [0])
    valid = (rows >= 0) & (rows < height)
    if 0 in (size, rows.size):
        return jnp.full(size, height, rows.dtype), jnp.full(rows.shape, size)
    masked = jnp.where(valid, rows, height)
    distinct, slots = jnp.unique(masked, return_inverse=True, size=size, fill_value=height)
    return distinct, jnp.where(valid, slots, size)


@op(overflow=ARITHMETIC)
def sum_into_slots(slots: Index, value: Tensor, size: Int) -> Array:
    return merge_rows(slots, value, size)
