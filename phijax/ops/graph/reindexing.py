"""New numbers for the nodes of a sample."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.errors import ArgumentValueError, ErrorTemplate
from phijax.core.op import host_op, op
from phijax.core.parameters import Index, Int
from phijax.core.shapes import check_at_least
from phijax.ops.graph.neighbors import refuse
from phijax.ops.graph.nodes import SPARE, as_vector, compact, first_places, known, take, to_device

__all__ = ["reindex_graph"]


class Reindexed(NamedTuple):
    reindex_src: Array
    reindex_dst: Array
    out_nodes: Array


@host_op(data_dependent=True)
def reindex_graph(
    x: Index,
    neighbors: Index,
    count: Index,
    hashtable_value: Index | None = None,
    hashtable_index: Index | None = None,
    *,
    size: int | None = None,
) -> Reindexed:
    """Numbers the nodes of a sample from 0: those of `x`, then its other neighbors as they come.

    Args:
        x: Distinct nodes. One that repeats has its last number.
        neighbors: The sources of the edges, node by node, as from `graph_sample_neighbors`.
        count: How many each node has. For several types of edges, join their counts and neighbors.
        hashtable_value: Without effect, like `hashtable_index`.
        size: The number of nodes, where anything is traced. Spare slots hold -1, as do the ends of
            an edge beyond the counts, and an end whose node did not fit.

    Returns:
        The new numbers of the edges' sources and destinations, and the old number of each node.

    Example:
        >>> src, dst, nodes = px.reindex_graph([7, 5], [9, 5, 9], [2, 1])
        >>> src.tolist(), dst.tolist(), nodes.tolist()
        ([2, 1, 2], [0, 0, 1], [7, 5, 9])
    """
    if size is not None:
        return _reindex_into(x, neighbors, count, size)
    arrays = known("x", x), known("neighbors", neighbors), known("count", count)
    return Reindexed(*to_device(_reindex(np, *arrays, None), x))


@op
def _reindex_into(x: Index, neighbors: Index, count: Index, size: Int) -> Reindexed:
    check_at_least(0, size=size)
    return _reindex(jnp, x, neighbors, count, size)


def _reindex(xp: Any, x: Any, neighbors: Any, count: Any, size: int | None) -> Reindexed:
    x, neighbors = as_vector("x", x), as_vector("neighbors", neighbors)
    count, given, edges = as_vector("count", count).astype(int), len(x), len(neighbors)
    if len(count) % given if given else len(count):
        raise ArgumentValueError("count", f"a multiple of {given} counts", len(count))
    refuse(xp, count < 0, count, ErrorTemplate(ArgumentValueError, "count", "counts of 0 or more"))
    total = count.sum(keepdims=True)
    error = ErrorTemplate(ArgumentValueError, "count", f"a sum of {edges}, as many as neighbors")
    refuse(xp, total != edges if size is None else total > edges, total, error)

    owners = xp.searchsorted(xp.cumsum(count), xp.arange(edges), side="right")
    is_real = owners < len(count)
    dtype = xp.promote_types(x.dtype, neighbors.dtype)
    x, neighbors = x.astype(int), neighbors.astype(int)
    first, _ = first_places(xp, xp.concatenate([x[::-1], neighbors]))
    is_new = (first[given:] == given + xp.arange(edges)) & is_real
    numbers = xp.concatenate([xp.arange(given)[::-1], given + xp.cumsum(is_new) - 1])[first]
    if size is not None:
        numbers = xp.where(numbers < size, numbers, SPARE)
    ends = numbers[given:], take(xp, numbers[:given][::-1], owners % max(given, 1))
    is_kept = xp.concatenate([xp.ones(given, bool), is_new])
    nodes = compact(xp, xp.concatenate([x, neighbors]), is_kept, size)
    src, dst = (xp.where(is_real, end, SPARE).astype(dtype) for end in ends)
    return Reindexed(src, dst, nodes.astype(dtype))
