"""The dense layers of all experts, as one product."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.dtypes import FLOATING, INTEGER, check_dtype
from phijax.core.errors import ArgumentValueError, ErrorTemplate
from phijax.core.op import op
from phijax.core.parameters import Flag, Index, Operand
from phijax.core.shapes import check_rank, check_shape
from phijax.core.value_checks import check_values, check_within
from phijax.definitions.grouped import grouped_dense, grouped_outer_sum

__all__ = ["batched_gemm"]


@op(takes=FLOATING, keeps_half=True)
def batched_gemm(
    lhs: Operand, rhs: Operand, batch_sizes: Index, trans_lhs: Flag = False, trans_rhs: Flag = False
) -> Array:
    """Multiplies each expert's rows by that expert's matrix.

    A row costs one product, and an expert with no rows costs nothing.

    Args:
        lhs: `[rows, in]`: the rows of the first expert, then those of the second, and so on.
        rhs: `[experts, in, out]`, or `[experts, out, in]` if `trans_rhs`.
        batch_sizes: `[experts]`: how many rows each has. They may be traced, and new ones do not
            recompile. Rows that are left over give zeros.
        trans_lhs: Gives each expert's `lhs.T @ rhs` instead, for an `rhs` of `[rows, out]`.

    Returns:
        `[rows, out]`, or `[experts, in, out]` if `trans_lhs`.

    Example:
        >>> px.batched_gemm([[1.0], [2.0], [3.0]], [[[10.0]], [[-1.0]]], [1, 2]).ravel()
        Array([10., -2., -3.], dtype=float32)
    """
    check_rank(2, lhs=lhs)
    sizes = _read_sizes(batch_sizes, len(lhs))
    if trans_lhs and trans_rhs:
        raise ArgumentValueError("trans_rhs", "False beside trans_lhs", True)
    check_rank(2 if trans_lhs else 3, rhs=rhs)
    if trans_lhs:
        check_shape((len(lhs), rhs.shape[1]), rhs=rhs)
        return grouped_outer_sum(lhs, rhs, sizes)
    matrix = (rhs.shape[1], lhs.shape[1]) if trans_rhs else (lhs.shape[1], rhs.shape[2])
    check_shape((len(sizes), *matrix), rhs=rhs)
    return grouped_dense(lhs, rhs, sizes, trans_rhs)


def _read_sizes(sizes: Array, rows: int) -> Array:
    """Traced ones are cut to the rows that there are."""
    check_dtype(INTEGER, batch_sizes=sizes)
    check_rank(1, batch_sizes=sizes)
    check_within("batch_sizes", 0, rows)

    def find(x: Any) -> tuple[Any, Any]:
        return x.astype(int).sum() > rows, x.astype(int).sum()

    check_values(find, ErrorTemplate(ArgumentValueError, "batch_sizes", f"a sum of at most {rows}"))
    stops = jnp.cumsum(sizes.astype(int).clip(0, rows)).clip(0, rows).astype(np.int32)
    return jnp.diff(stops, prepend=np.int32(0))
