"""Tells which values of a graph follow from shapes and literals, and where it needs other values.

A run computes the first kind on the host, and both the executor and the segments stop at the nodes
that are marked here. Only branches and loops add others, as when their shapes turn out to differ.
"""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from phijax.model.dialect.operations import is_known, record_for
from phijax.model.ir.graph import Argument, Block, Graph, Node, Value, values_in

_Found = tuple[Node, str]


class GraphBreak(NamedTuple):
    """A node that runs by itself, between two compiled segments."""

    op: str
    value: str
    reason: str

    def __str__(self) -> str:
        return f"{self.value} = {self.op}: {self.reason}"


def graph_breaks(graph: Graph) -> list[GraphBreak]:
    return [
        GraphBreak(node.op, node.name, reason)
        for node, reason in _breaks(graph.body, set(graph.body.parameters))
    ]


def with_roles(block: Block) -> Block:
    """Marks the nodes that break, and those that compute shapes from shapes."""
    traced = set(block.parameters)
    roles: dict[Node, Any] = {
        node: "break" for node, _ in _breaks(block, traced) if not node.blocks
    }
    sizes: set[Value] = set()
    for node in reversed([node for node in block.walk() if not node.blocks]):
        needed = [*node.reads] if _is_data_dependent(node) else values_in(_sizes_of(node).values())
        if not sizes.isdisjoint(node.writes):
            roles[node] = "size"
            needed += node.reads if _reads_values(node) else ()
        sizes.update(value for value in needed if value not in traced)
    return block.mapped(lambda node: replace(node, role=roles[node]) if node in roles else node)


def _breaks(block: Block, traced: set[Value]) -> Iterator[_Found]:
    """Adds to `traced` the values that do not follow from shapes and literals."""
    for node in block.nodes:
        if node.blocks:
            reason = yield from _within(node, traced)
        elif not is_known(node):
            reason = None
            traced.update(node.writes)
        elif traced.isdisjoint(node.reads):
            reason = None
        else:
            reason = _reason(node, traced)
            traced.update(node.writes if _reads_values(node) else ())
        if reason:
            yield node, reason


def _reads_values(node: Node) -> bool:
    return record_for(node).layout != "shape" and node.op != "array_length"


def _is_traced(argument: Argument, traced: set[Value]) -> bool:
    return not traced.isdisjoint(values_in([argument]))


def _sizes_of(node: Node) -> dict[str, Argument]:
    """The arguments that must be concrete, and are no literals."""
    given = {name: x for name, x in node.arguments.items() if values_in([x])}
    dropped = node.arguments.get("decrease_axis", ())
    reads_one = node.op != "strided_slice" and isinstance(dropped, list) and dropped
    indices = ("starts", "ends") if reads_one or node.op.startswith("set_value") else ()
    parameters = record_for(node).parameters
    static = (k for k in given if parameters[k].takes_ints or parameters[k].takes_floats)
    return {name: given[name] for name in static if name not in indices}


def _is_data_dependent(node: Node) -> bool:
    if isinstance(rule := record_for(node).data_dependent, bool):
        return rule
    size = node.arguments.get(rule)
    return size is None or not (values_in([size]) or np.min(size) >= 0)


def _reason(node: Node, traced: set[Value]) -> str | None:
    if _is_data_dependent(node):
        return "the shape of its result depends on values"
    for name, argument in _sizes_of(node).items():
        if _is_traced(argument, traced):
            return f"its {name} decides a shape, and is computed from values"
    return None


def _within(node: Node, traced: set[Value]) -> Generator[_Found, None, str | None]:
    """Yields the breaks in a branch or a loop, and gives the reason why it is one itself."""
    if node.op == "if":
        found = [x for block in node.blocks for x in _breaks(block, traced)]
        condition, sources = node.arguments["condition"], [block.results for block in node.blocks]
    else:
        (body,), count = node.blocks, -1
        condition, sources = body.parameters[0], [node.arguments["state"], body.results]
        while count < len(traced):  # What one trip makes of values, the next one reads.
            count = len(traced)
            for parameter, *items in zip(body.parameters, *sources, strict=True):
                traced.update([parameter] if _is_traced(items, traced) else [])
            found = list(_breaks(body, traced))
    for result, *items in zip(node.results, *sources, strict=True):
        traced.update(values_in([result] if _is_traced([condition, items], traced) else []))
    yield from found
    if found:
        return "it has a break within"
    collects = any("array_write" in block.ops for block in node.blocks)
    if collects and _is_traced(condition, traced):
        return "values decide how many items it collects"
    return None
