"""Drops the nodes, and the results of branches and loops, on which nothing wanted depends."""

from collections.abc import Iterable, Iterator
from typing import Any

from phijax.model.ir.graph import Argument, Block, Graph, Node, Value, needed_for

EFFECTS = frozenset({"assertion", "check_numerics"})
"""The ops that must run although nothing reads a result of theirs."""


def prune(graph: Graph) -> Graph:
    body = graph.body
    needed = behind([*body.results, *_read_by_effects(body)], body)
    return graph.with_body(Block(_kept(body, needed), body.parameters, body.results))


def behind(wanted: Iterable[Argument], body: Block) -> set[Value]:
    """These values, and all that they are made of."""
    sources = sources_in(body)
    return needed_for(wanted, lambda value: sources.get(value, ()))


def sources_in(body: Block) -> dict[Value, Iterable[Argument]]:
    """What each value is made of. An op stands between its results and arguments as one value."""
    return dict(pair for node in body.walk() for pair in _sources(node))


def has_effect(node: Node) -> bool:
    """Whether it is one of `EFFECTS`, or a branch or loop with one inside."""
    return node.op in EFFECTS or any(block.ops & EFFECTS for block in node.blocks)


def _read_by_effects(block: Block) -> Iterator[Argument]:
    """Their operands, and the conditions under which they run."""
    for node in filter(has_effect, block.nodes):
        yield from node.blocks[0].parameters[:1] if node.op == "while" else node.arguments.values()
        for inner in node.blocks:
            yield from _read_by_effects(inner)


def _sources(node: Node) -> Iterator[tuple[Any, Iterable[Argument]]]:
    if node.op == "if":
        for i, result in enumerate(node.results):
            yield result, [node.arguments["condition"], *(b.results[i] for b in node.blocks)]
    elif node.op == "while":
        body, state = node.blocks[0], node.arguments["state"]
        for i, (result, parameter) in enumerate(zip(node.results, body.parameters, strict=True)):
            yield result, [parameter]
            yield parameter, [state[i], body.results[i], body.parameters[0]]
    elif len(node.writes) == 1:
        yield node.writes[0], node.reads
    else:
        call = Value()  # between many results and many arguments, so that the work is their sum
        yield call, node.reads
        yield from ((value, [call]) for value in node.writes)


def _kept(block: Block, needed: set[Value]) -> tuple[Node, ...]:
    return tuple(
        _narrowed(node, needed) if node.blocks else node
        for node in block.nodes
        if not needed.isdisjoint(node.writes) or has_effect(node)
    )


def _narrowed(node: Node, needed: set[Value]) -> Node:
    keep = [value in needed for value in node.blocks[0].parameters or node.results]

    def pick(items: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(item for item, is_kept in zip(items, keep, strict=False) if is_kept)

    blocks = (Block(_kept(b, needed), pick(b.parameters), pick(b.results)) for b in node.blocks)
    arguments = (
        {"state": [*pick(node.arguments["state"])]} if node.op == "while" else node.arguments
    )
    return Node(node.op, arguments, pick(node.results), tuple(blocks))
