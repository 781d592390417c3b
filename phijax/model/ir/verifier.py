"""Checks what every pass must keep true of a graph. Tests run it after each pass."""

from collections.abc import Callable

from phijax.core.registry import OpRecord
from phijax.model.ir.graph import Block, Graph, Node, Value, shape_text, shapes_agree, values_in
from phijax.model.ir.inference import infer_shape


class InvalidGraph(Exception):
    """A bug in the pass that made the graph."""


def verify(graph: Graph, record_for: Callable[[Node], OpRecord]) -> None:
    """Values are made once and before they are read, and calls and shapes fit their ops."""
    _verify_block(graph.body, set(), record_for)


def _verify_block(block: Block, outer: set[Value], record_for: Callable[[Node], OpRecord]) -> None:
    made = outer | {*block.parameters}
    for node in block.nodes:
        _check(made.issuperset(values_in(node.arguments.values())), node, "reads an unmade value")
        _check(made.isdisjoint(node.writes), node, "makes a value again")
        for inner in node.blocks:
            _check(
                len(inner.results) == len(node.results), node, "has other results than its block"
            )
            _verify_block(inner, made, record_for)
        if not node.blocks:
            _verify_call(node, record_for(node))
        made.update(node.writes)
    _check(made.issuperset(values_in(block.results)), "a block", "gives an unmade value")


def _verify_call(node: Node, record: OpRecord) -> None:
    _check(node.arguments.keys() <= record.parameters.keys(), node, "has an unknown argument")
    out = node.results[0] if node.results else None
    declared = out.shape if isinstance(out, Value) else None
    if declared is not None and (shape := infer_shape(node, record)) is not None:
        agrees = shapes_agree(shape, declared)
        is_old_number = (shape, declared) == ((), (1,))  # Before Paddle 2.5 it had an axis.
        _check(agrees or is_old_number, node, f"gives the shape {shape_text(shape)}")


def _check(holds: bool, subject: object, fault: str) -> None:
    if not holds:
        raise InvalidGraph(f"{subject} {fault}")
