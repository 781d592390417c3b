"""Gives each random op its key: from its seed, or else the next one from the model's key."""

from phijax.model.dialect.operations import record_named
from phijax.model.ir.graph import Graph, Node, Value
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite_statements


def thread_keys(graph: Graph) -> Graph:
    """It overwrites the key as a variable, so `single_assignment` carries it through loops."""

    def give_key(rewriter: Rewriter, node: Node) -> Replacement:
        draws = record_named(node.op).draws
        if not (draws and draws.when(node.arguments)):
            return None
        key, seed = Value("key"), draws.seed_of(node.arguments)
        if seed is None:
            rewriter.add(Node("next_key", {"key": graph.key}, (graph.key, key)))
        else:
            rewriter.add(Node("seeded_key", {"seed": seed}, (key,)))
        rewriter.add(node.with_arguments(**{draws.key: key}))
        return ()

    return rewrite_statements(graph, give_key)
