"""Casts and copies."""

from __future__ import annotations

from jax import Array

from phijax.core.op import op
from phijax.core.parameters import Dtype, Tensor
from phijax.core.selected_rows import ON_STORED_ROWS
from phijax.core.size_arithmetic import moving
from phijax.core.width import converted

__all__ = ["cast", "share_data"]


@op(layout="pointwise", on_sizes=moving("x"))
def cast(x: Tensor, dtype: Dtype) -> Array:
    """`x` in another dtype. Floats round toward 0, and a real dtype drops an imaginary part.

    A float beyond the range of an integer dtype becomes its nearest limit, and NaN becomes 0.

    Example:
        >>> px.cast([1.7, -1.7], "int32")
        Array([ 1, -1], dtype=int32)
    """
    return converted("x", x, dtype)


@op(overloads=ON_STORED_ROWS, layout="pointwise")
def share_data(x: Tensor) -> Array:
    """`x` itself, as a JAX array or a `SelectedRows`.

    Example:
        >>> px.share_data([1, 2])
        Array([1, 2], dtype=int32)
    """
    return x
