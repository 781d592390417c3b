"""Makes a graph compute at the widths that its file declares, between JAX's 32-bit arrays."""

import dataclasses
from collections.abc import Mapping

from phijax.core.dtypes import HostArray
from phijax.core.width import is_wide
from phijax.model.ir.graph import Block, Graph, Node, Value
from phijax.model.passes.rewriter import Rewriter

# Which of an op's results is a position in an array. It fits, so a call need not wait to see.
_POSITIONS = {"argmax": 0, "argmin": 0, "argsort": 1, "topk": 1}


def widen_parameters(graph: Graph, unrounded: Mapping[str, HostArray]) -> Graph:
    """`unrounded` has the file's digits of the weights that JAX holds as float32."""
    rewriter, nodes = Rewriter(graph, {}), []
    for x in graph.body.parameters:
        if x.dtype is not None and is_wide(x.dtype):
            stored = unrounded.get(x.name) if x in graph.weight_values else None
            rewriter.replace(x, wide := dataclasses.replace(x))
            nodes.append(Node("widen", {"x": x, "dtype": x.dtype, "stored": stored}, (wide,)))
    body = rewriter.block(graph.body)
    return graph.with_body(Block((*nodes, *body.nodes), body.parameters, body.results))


def narrow_outputs(graph: Graph) -> Graph:
    """For JAX's default types. A value that does not fit them is a fault."""
    nodes, results = list(graph.body.nodes), list(graph.body.results)
    positions = {
        x for node in nodes for i, x in enumerate(node.results) if i == _POSITIONS.get(node.op)
    }
    for i, (spec, x) in enumerate(zip(graph.outputs, results, strict=True)):
        fits = isinstance(x, Value) and x in positions
        results[i] = Value(spec.name)
        nodes.append(Node("narrow", {"x": x, "name": spec.name, "fits": fits}, (results[i],)))
    return graph.with_body(Block(tuple(nodes), graph.body.parameters, tuple(results)))
