"""Message passing with no array of messages, where XLA would gather one and scatter it on one core.

Each task owns a range of destinations and takes their edges in order, so sums are reproducible.
"""

import math
import operator
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from jax import ShapeDtypeStruct

from phijax.core.variants import require
from phijax.definitions.indexing import merge_rows
from phijax.definitions.messages import Combine, MessageOp, aggregate, identity, to_extremes
from phijax.lowering.cpu.native import language as nl

_BLOCK = 1024  # edges that are sifted at a time
_AHEAD = 8  # edges by which rows are prefetched
_MOST_PREFETCHED = 128  # floats
_COMBINE = {"add": operator.add, "max": nl.maximum, "min": nl.minimum}


class _Sizes(NamedTuple):
    edges: nl.Int
    sources: nl.Int
    targets: nl.Int
    features: nl.Int


def _own_edges(
    task: nl.Task,
    ends: tuple[nl.Pointer | None, nl.Pointer],
    sizes: _Sizes,
    out: nl.Pointer,
    start: float,
    read: list[nl.Pointer],
) -> Iterator[tuple[nl.Int, nl.Int, nl.Int]]:
    """Fills this task's rows of `out` with `start`, and yields its edges with their two ends."""

    def end(which: int, edge: nl.Int) -> nl.Int:
        table = ends[which]
        return table.read(edge) if table else edge

    first, last = task.share(sizes.targets)
    nl.fill(out + first * sizes.features, (last - first) * sizes.features, start)
    sifted = task.scratch.view("int64")
    for block in nl.loop(0, sizes.edges, _BLOCK):
        found = nl.Var(0)
        for edge in nl.loop(block, nl.minimum(block + _BLOCK, sizes.edges)):
            sifted.write(found.value, edge)  # A branch here would be mispredicted.
            found.value += nl.select((end(1, edge) - first).is_index_of(last - first), 1, 0)
        for i in nl.loop(found.value):
            later = sifted.read(nl.minimum(i + _AHEAD, found.value - 1))
            source, target = (end(which, later) * sizes.features for which in (0, 1))
            for j in nl.loop(0, nl.minimum(sizes.features, _MOST_PREFETCHED), nl.CACHE_LINE):
                out.prefetch(target + j)
                for rows in read:
                    rows.prefetch(source + j)
            edge = sifted.read(i)
            yield edge, end(0, edge), end(1, edge)


@nl.kernel
def _aggregate(
    task: nl.Task,
    x: nl.Pointer,
    y: nl.Pointer | None,
    ends: tuple[nl.Pointer | None, nl.Pointer],
    out: nl.Pointer,
    *,
    sizes: _Sizes,
    groups: nl.Int,
    absent: nl.Vector,
    y_has: Literal["groups", "features"],
    message_op: MessageOp,
    combine: Combine,
) -> None:
    """A row of `y` has a number for each feature, or for each of some `groups` of them."""
    start, span = identity(combine, np.dtype("float32")), sizes.features // groups
    for edge, source, target in _own_edges(task, ends, sizes, out, start, [x]):
        for is_node in nl.branch(source.is_index_of(sizes.sources)):
            for group in nl.loop(groups) if y and y_has == "groups" else [nl.as_int(0)]:
                sent, total = (
                    rows + (node * sizes.features + group * span)
                    for rows, node in [(x, source), (out, target)]
                )
                shared = y.broadcast(edge * groups + group) if y and y_has == "groups" else None
                for i, count in nl.vectors(span):
                    value = sent.load(i, count) if is_node else absent
                    if y:
                        own = y.load(edge * span + i, count) if shared is None else shared
                        value = value * own if message_op == "MUL" else value + own
                    total.store(i, _COMBINE[combine](total.load(i, count), value), count)


@nl.kernel
def _to_extremes(
    task: nl.Task,
    out_grad: nl.Pointer,
    out: nl.Pointer,
    x: nl.Pointer,
    ends: tuple[nl.Pointer, nl.Pointer],
    x_grad: nl.Pointer,
    *,
    sizes: _Sizes,
) -> None:
    """The edges are reversed: they lead from rows of `out` to rows of `x`."""
    for _, source, target in _own_edges(task, ends, sizes, x_grad, 0.0, [out_grad, out]):
        with nl.when(source.is_index_of(sizes.sources)):
            there, here = source * sizes.features, target * sizes.features
            for i, count in nl.vectors(sizes.features):
                attains = x.load(here + i, count).equals(out.load(there + i, count))
                term = nl.select(attains, out_grad.load(there + i, count), 0.0)
                x_grad.store(here + i, x_grad.load(here + i, count) + term, count)


def _launch(result: ShapeDtypeStruct, x: nl.Tensor, dst: nl.Tensor) -> dict[str, Any]:
    """Each task reads all of `dst`, so there are more tasks than threads only for long rows."""
    edges, features = len(dst), math.prod(result.shape[1:])
    parts = min(result.shape[0], max(nl.threads(), features // 32))
    cycles = edges * (10 + 2 * features / nl.width()) + result.size / nl.width()
    return {
        "out": result,
        "tasks": nl.count_tasks(parts, cycles),
        "scratch": 2 * _BLOCK,
        "sizes": _Sizes._make([edges, len(x), result.shape[0], features]),
    }


@nl.planner(aggregate)
def aggregate_rows(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    y: nl.Tensor | None,
    src: nl.Tensor | None,
    dst: nl.Tensor,
    size: int,
    message_op: MessageOp,
    combine: Combine,
    fill: float | None,
) -> nl.Tensor:
    """Without `src`, each edge has a row of `x` to itself."""
    require(x.shape[1:] == result.shape[1:], "the rows of x are broadcast")
    own = 1 if y is None else math.prod(y.shape[1:])
    is_grouped = y is None or y.shape[1:] != x.shape[1:]
    if y is not None:
        leading = max((i for i, n in enumerate(y.shape[1:], 2) if n > 1), default=1)
        require(y.shape[1:leading] == x.shape[1:leading], "y is broadcast along a leading axis")
    out: nl.Tensor = _aggregate(
        x,
        y,
        (src, dst),
        **_launch(result, x, dst),
        groups=own if is_grouped else 1,
        absent=math.nan if fill is None else fill,
        y_has="groups" if is_grouped else "features",
        message_op=message_op,
        combine=combine,
    )
    return out


@nl.planner(merge_rows)
def _merge_rows(
    result: ShapeDtypeStruct, slots: nl.Tensor, value: nl.Tensor, size: int
) -> nl.Tensor:
    """The gradient of an embedding is a message from each row to its slot."""
    require(value.size >= len(value) * nl.width(), "the rows are shorter than a vector")
    return aggregate_rows(result, value, None, None, slots, size, "ADD", "add", None)


@nl.planner(to_extremes)
def rows_to_extremes(
    result: ShapeDtypeStruct,
    out_grad: nl.Tensor,
    out: nl.Tensor,
    x: nl.Tensor,
    src: nl.Tensor,
    dst: nl.Tensor,
) -> nl.Tensor:
    x_grad: nl.Tensor = _to_extremes(out_grad, out, x, (dst, src), **_launch(result, out, src))
    return x_grad
