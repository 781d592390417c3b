"""Passes the model's key from one random op to the next, so that each draws its own numbers."""

from phijax.model.ir import Graph, Node, Value
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite_statements
from phijax.model.runtime.operations import draws


def thread_keys(graph: Graph) -> Graph:
    """It overwrites the key as a variable, so `single_assignment` carries it through loops."""

    def split_key(rewriter: Rewriter, node: Node) -> Replacement:
        if not draws(node):
            return None
        key, given = Value("key"), node.arguments
        seed = given.get("seed", 0) if given.get("fix_seed", True) else 0
        rewriter.add(Node("next_key", {"key": graph.key, "seed": seed}, (graph.key, key)))
        rewriter.add(node.with_arguments(key=key))
        return ()

    return rewrite_statements(graph, split_key)
