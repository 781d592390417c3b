"""Samples of a graph's neighborhoods, and their nodes numbered from 0."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import stop_gradient
from phijax.core.errors import ArgumentIndexError, ArgumentValueError, ErrorTemplate
from phijax.core.op import host_op, op
from phijax.core.parameters import (
    Flag,
    Index,
    Int,
    Ints,
    Tensor,
    Text,
    read_flag,
    read_int,
    read_ints,
)
from phijax.core.randomness import Draws
from phijax.core.shapes import Shape, as_shape, check_at_least
from phijax.core.transforms import eager_context, has_tracer
from phijax.core.value_checks import values_for
from phijax.ops.graph.neighbors import Graph, draw_edges, refuse, seeds_of
from phijax.ops.graph.nodes import SPARE, as_vector, compact, first_places, known, take, to_device

__all__ = ["graph_khop_sampler", "graph_sample_neighbors", "weighted_sample_neighbors"]


class Neighbors(NamedTuple):
    out: Array
    out_count: Array
    out_eids: Array | None


class WeightedNeighbors(NamedTuple):
    out_neighbors: Array
    out_count: Array
    out_eids: Array | None


class Subgraph(NamedTuple):
    out_src: Array
    out_dst: Array
    sample_index: Array
    reindex_x: Array
    out_eids: Array | None


@host_op(
    draws=Draws(),
    data_dependent=True,
    mistaken_for={"eids": "sample_size", "perm_buffer": "sample_size"},
)
def graph_sample_neighbors(
    row: Index,
    colptr: Index,
    x: Index,
    eids: Index | None = None,
    perm_buffer: Index | None = None,
    sample_size: Int = -1,
    return_eids: Flag = False,
    flag_perm_buffer: Flag = False,
    *,
    key: Tensor | None = None,
    size: int | None = None,
) -> Neighbors:
    """Draws up to `sample_size` of the edges into each node of `x`, evenly and none twice.

    The sources of the edges into node `i` are `row[colptr[i] : colptr[i + 1]]`.

    Args:
        eids: An id for each edge, like `row`, which `return_eids` needs.
        perm_buffer: Without effect, like `flag_perm_buffer`.
        sample_size: -1 takes all.
        size: The number of drawn edges, where anything is traced. Spare slots hold -1, and too
            small a size keeps the first nodes' edges.

    Returns:
        The sources, node by node in the graph's order; how many each node has; and the edges' ids.

    Example:
        >>> px.graph_sample_neighbors([1, 2, 0], [0, 2, 3, 3], [1, 0], sample_size=2)[:2]
        (Array([0, 1, 2], dtype=int32), Array([1, 2], dtype=int32))
    """
    graph = Graph(row, colptr, _wanted(eids, return_eids))
    return Neighbors(*_sample(graph, "x", x, sample_size, key, size))


@host_op(draws=Draws(), data_dependent=True, mistaken_for={"eids": "sample_size"})
def weighted_sample_neighbors(
    row: Index,
    colptr: Index,
    edge_weight: Tensor,
    input_nodes: Index,
    eids: Index | None = None,
    sample_size: Int = -1,
    return_eids: Flag = False,
    *,
    key: Tensor | None = None,
    size: int | None = None,
) -> WeightedNeighbors:
    """`graph_sample_neighbors`, where each draw picks among the edges left by their weights.

    Args:
        edge_weight: Like `row`. An edge of weight 0 is drawn only when no other is left.

    Returns:
        The sources, how many each node has, and the edges' ids.

    Example:
        >>> px.weighted_sample_neighbors([1, 2], [0, 2], [0.0, 1.0], [0], sample_size=1)[0]
        Array([2], dtype=int32)
    """
    graph = Graph(row, colptr, _wanted(eids, return_eids), edge_weight)
    return WeightedNeighbors(*_sample(graph, "input_nodes", input_nodes, sample_size, key, size))


@host_op(draws=Draws(), data_dependent=True)
def graph_khop_sampler(
    row: Index,
    colptr: Index,
    x: Index,
    eids: Index | None,
    sample_sizes: Ints,
    return_eids: Flag = False,
    *,
    key: Tensor | None = None,
    size: Ints | None = None,
) -> Subgraph:
    """Draws the neighbors of `x`, then those of the nodes that are new, and so on.

    Each hop is a `graph_sample_neighbors`. The nodes that were reached are numbered from 0, with
    those of `x` first.

    Args:
        sample_sizes: The `sample_size` of each hop.
        size: The numbers of edges and of nodes, or one for both, where anything is traced. Spare
            slots hold -1, as do the ends of an edge whose node did not fit.

    Returns:
        The new numbers of the edges' sources and destinations, each `[edges, 1]`; the old number
        of each node; the new numbers of `x`; and the edges' ids.

    Example:
        >>> sample = px.graph_khop_sampler([1, 2, 0], [0, 1, 2, 3], [2], None, [1, 1])
        >>> sample.sample_index, sample.out_src.ravel()
        (Array([2, 0, 1], dtype=int32), Array([1, 2], dtype=int32))
    """
    graph = Graph(row, colptr, _wanted(eids, return_eids))
    hops = read_ints("sample_sizes", sample_sizes)
    if not hops:
        raise ArgumentValueError("sample_sizes", "at least one hop", [])
    if size is not None:
        return _hop_into(row, colptr, graph.eids, x, key, hops, size)
    subgraph = _hop(np, _known(graph), known("x", x), hops, _known_seeds(key, len(hops)))
    return Subgraph(*to_device(subgraph, row))


def _wanted(eids: Any, return_eids: bool) -> Any:
    if not read_flag("return_eids", return_eids):
        return None
    if eids is None:
        raise ArgumentValueError("eids", "an array, since return_eids is set", None)
    return eids


def _known(graph: Graph) -> Graph:
    names = ("row", "colptr", "eids", "edge_weight")
    return Graph(*(None if x is None else known(n, x) for n, x in zip(names, graph, strict=True)))


def _known_seeds(key: Any, hops: int) -> Any:
    with contextlib.nullcontext() if has_tracer(key) else eager_context():
        return values_for("size", "key", seeds_of(key, hops))


def _sample(graph: Graph, name: str, x: Any, sample_size: int, key: Any, size: int | None) -> Any:
    most = read_int("sample_size", sample_size)
    if size is not None:
        return _sample_into(*graph, x, key, name, most, size)
    results = _neighbors(np, _known(graph), name, known(name, x), most, _known_seeds(key, 1)[0])
    return to_device(results, graph.row)


@op
def _sample_into(
    row: Index,
    colptr: Index,
    eids: Index | None,
    edge_weight: Tensor | None,
    x: Index,
    key: Tensor,
    name: Text,
    most: Int,
    size: Int,
) -> Any:
    check_at_least(0, size=size)
    graph = Graph(row, colptr, eids, stop_gradient(edge_weight))
    return _neighbors(jnp, graph, name, x, most, seeds_of(key, 1)[0], size)


def _neighbors(
    xp: Any, graph: Graph, name: str, x: Any, most: int, seed: Any, size: int | None = None
) -> tuple[Any, ...]:
    graph, x = graph.checked(), as_vector(name, x).astype(int)
    graph.check_nodes(xp, name, x, 0 if size is None else SPARE)
    places, owners = draw_edges(xp, graph, x, most, seed, size)
    ends = xp.searchsorted(xp.where(owners == SPARE, len(x), owners), xp.arange(len(x) + 1))
    sources = take(xp, graph.row, places).astype(graph.row.dtype)
    return sources, xp.diff(ends).astype("int32"), _ids(xp, graph, places)


def _ids(xp: Any, graph: Graph, places: Any) -> Any:
    return None if graph.eids is None else take(xp, graph.eids, places).astype(graph.eids.dtype)


@op
def _hop_into(
    row: Index, colptr: Index, eids: Index | None, x: Index, key: Tensor, hops: Ints, size: Ints
) -> Subgraph:
    check_at_least(0, size=size)
    sizes, hops = as_shape(size), as_shape(hops)
    if len(sizes) not in (1, 2):
        raise ArgumentValueError("size", "one or two integers", list(sizes))
    seeds = seeds_of(key, len(hops))
    return _hop(jnp, Graph(row, colptr, eids), x, hops, seeds, sizes[0], sizes[-1])


def _hop(
    xp: Any,
    graph: Graph,
    x: Any,
    hops: Shape,
    seeds: Any,
    edges: int | None = None,
    nodes: int | None = None,
) -> Subgraph:
    graph, x = graph.checked(), as_vector("x", x).astype(int)
    graph.check_nodes(xp, "x", x, 0 if edges is None else SPARE)
    visited, reached, drawn = x[:0], x, []
    for most, seed in zip(hops, seeds, strict=True):
        graph.check_nodes(xp, "row", reached, SPARE)
        is_new = first_places(xp, xp.concatenate([visited, reached]))[1][len(visited) :]
        frontier = xp.where(is_new, reached, SPARE)
        places, owners = draw_edges(xp, graph, frontier, most, seed, edges)
        sources = take(xp, graph.row, places)
        error = ErrorTemplate(ArgumentIndexError, "row", "indices of 0 or more")
        refuse(xp, (sources < 0) & (places != SPARE), sources, error)
        drawn.append((places, sources, take(xp, frontier, owners)))
        visited, reached = xp.concatenate([visited, frontier]), xp.sort(sources)

    columns = [xp.concatenate(column) for column in zip(*drawn, strict=True)]
    places, src, dst = (compact(xp, column, columns[0] != SPARE, edges) for column in columns)
    every = xp.concatenate([visited, src, dst, x])
    first, is_new = first_places(xp, every)
    numbers = xp.cumsum(is_new)[first] - 1
    fits = (every != SPARE) & (numbers < (len(every) if nodes is None else nodes))
    numbers = xp.where(fits, numbers, SPARE).astype(graph.row.dtype)
    _, src, dst, own = xp.split(numbers, np.cumsum([len(visited), len(src), len(dst)]))
    index = compact(xp, every, is_new, nodes).astype(graph.row.dtype)
    return Subgraph(src[:, None], dst[:, None], index, own, _ids(xp, graph, places))
