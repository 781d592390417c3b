"""Messages along the edges of a graph. Indices are results of `checked_index`."""

from __future__ import annotations

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from phijax.core.dtypes import FLOATING
from phijax.core.errors import ArgumentValueError
from phijax.core.shapes import Shape, check_min_rank, check_rank, check_shape
from phijax.core.tuning import tuned
from phijax.definitions.indexing import checked_index, read_at, without_unit_column, write_at

MessageOp = Literal["ADD", "MUL"]
ReduceOp = Literal["SUM", "MEAN", "MAX", "MIN"]
Combine = Literal["add", "max", "min"]


def checked_edges(
    src_index: Array, dst_index: Array, sources: int, targets: int
) -> tuple[Array, Array]:
    src = without_unit_column(checked_index("src_index", src_index, sources, from_end=False))
    dst = without_unit_column(checked_index("dst_index", dst_index, targets, from_end=False))
    check_rank(1, src_index=src)
    check_shape(src.shape, dst_index=dst)
    return src, dst


def aligned(x: Array, y: Array) -> tuple[Array, Array]:
    """Both with one rank, so that the axes after the first broadcast."""
    check_min_rank(1, x=x, y=y)
    try:
        rank = len(jnp.broadcast_shapes(x.shape[1:], y.shape[1:])) + 1
    except ValueError:
        expected = "shapes that broadcast after the first axis"
        received = f"{list(x.shape)} and {list(y.shape)}"
        raise ArgumentValueError("x and y", expected, received) from None
    x, y = (jnp.expand_dims(a, range(1, 1 + rank - a.ndim)) for a in (x, y))
    return x, y


def with_edge_features(x: Array, y: Array | None, edges: int) -> tuple[Array, Array | None]:
    if y is None:
        return x, None
    if y.shape[:1] != (edges,):
        raise ArgumentValueError("y", f"{edges} rows, one for each edge", f"shape {list(y.shape)}")
    return aligned(x, y)


def message(x: Array, y: Array | None, message_op: MessageOp) -> Array:
    return x if y is None else x * y if message_op == "MUL" else x + y


def count_edges(dst: Array, size: int) -> Array:
    return write_at(jnp.zeros(size, "int32"), [dst], jnp.ones(dst.shape, "int32"), "add")


def per_node(counts: Array, rank: int) -> Array:
    return jnp.expand_dims(counts, range(1, rank))


def feature_shape(x: Array, y: Array | None) -> Shape:
    return x.shape[1:] if y is None else jnp.broadcast_shapes(x.shape[1:], y.shape[1:])


def _aggregated(x: Array, y: Array | None, src: Array, dst: Array, size: int, *_: object) -> object:
    return ShapeDtypeStruct((size, *feature_shape(x, y)), x.dtype)


@tuned(result=_aggregated)
def aggregate(
    x: Array,
    y: Array | None,
    src: Array,
    dst: Array,
    size: int,
    message_op: MessageOp,
    combine: Combine,
    fill: float | None,
) -> Array:
    """The messages of `x[src]` and `y`, combined at `dst`. A source out of range gives `fill`."""
    messages = message(read_at(x, [src], fill=fill), y, message_op)
    start = jnp.full((size, *messages.shape[1:]), identity(combine, x.dtype), x.dtype)
    return write_at(start, [dst], messages, combine)


def identity(combine: Combine, dtype: np.dtype[np.generic]) -> float:
    if dtype in FLOATING:
        return {"add": 0.0, "max": -np.inf, "min": np.inf}[combine]
    limits = np.iinfo(dtype.name)
    return {"add": 0, "max": limits.min, "min": limits.max}[combine]


@tuned(result=lambda out_grad, out, x, src, dst: x)
def to_extremes(out_grad: Array, out: Array, x: Array, src: Array, dst: Array) -> Array:
    """For each row of `x`, the sum of `out_grad` at the destinations whose `out` it attains."""
    attains = read_at(x, [src]) == read_at(out, [dst])
    terms = jnp.where(attains, read_at(out_grad, [dst], fill=0), 0)
    return write_at(jnp.zeros_like(x), [src], terms, "add")
