"""Splits off the work on weights alone, which calls with the same weights then share."""

from phijax.model.dialect.operations import can_be_prepared
from phijax.model.ir.graph import Block, Graph, Node, Value
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite_statements


def split_preparation(graph: Graph) -> tuple[Block, Block]:
    """A block from the weights to constants, and one from the inputs, those and the key."""
    constants: dict[Value, None] = dict.fromkeys(graph.weight_values)
    nodes = []

    def hoist(_: Rewriter, node: Node) -> Replacement:
        if not (all(value in constants for value in node.reads) and can_be_prepared(node)):
            return None
        constants.update(dict.fromkeys(node.writes))
        nodes.append(node)
        return ()

    rest = rewrite_statements(graph, hoist).body
    needed = tuple(value for value in constants if value in rest.last_reads)
    parameters = (*rest.parameters[: len(graph.inputs)], *needed, graph.key)
    preparation = Block(tuple(nodes), graph.weight_values, needed)
    return preparation, Block(rest.nodes, parameters, rest.results)
