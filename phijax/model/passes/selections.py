"""Puts off `masked_select`, since whatever comes after it is compiled anew for each length.

Elementwise ops go before it, and a reduction takes its place. This is for forward passes
alone: a NaN made of an element that is left out would reach the gradient.
"""

import dataclasses

import jax
import numpy as np

from phijax.core.dtypes import FLOATING
from phijax.core.errors import ArgumentError
from phijax.core.value_checks import may_fault
from phijax.model.dialect.operations import function_for, record_for
from phijax.model.dialect.selections import IDENTITIES
from phijax.model.ir.graph import Argument, Block, Graph, Node, Value, substitute
from phijax.model.passes.patterns import argument_of, integers_in, result_of
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite


def postpone_selections(graph: Graph) -> Graph:
    if "masked_select" not in graph.body.ops:
        return graph
    graph = rewrite(graph, _postpone)
    body, read = graph.body, {value for node in graph.body.nodes for value in node.reads}
    nodes = sorted(body.nodes, key=lambda n: n.op == "masked_select" and read.isdisjoint(n.writes))
    return graph.with_body(Block(tuple(nodes), body.parameters, body.results))


def _postpone(rewriter: Rewriter, node: Node) -> Replacement:
    if node.blocks:
        return None
    found = {x: own for x in node.reads if (own := rewriter.producer(x, "masked_select"))}
    masks = [selection.arguments["mask"] for selection in found.values()]
    sources = {x: selection.arguments["x"] for x, selection in found.items()}
    if not masks or not all(isinstance(x, Value) for x in (*masks, *sources.values())):
        return None
    if node.op in IDENTITIES:
        return _reduced(rewriter, node, sources, masks[0])
    are_alike = all(mask is masks[0] for mask in masks) and _have_one_shape(sources)
    if not (are_alike and _is_elementwise(node, sources)):
        return None
    given = substitute(node.arguments, lambda x: sources.get(x, x))
    whole = dataclasses.replace(result_of(node), shape=next(iter(sources.values())).shape)
    moved = rewriter.emit(node.op, whole, **given)
    return [rewriter.emit("masked_select", result_of(node), x=moved, mask=masks[0])]


def _have_one_shape(sources: dict[Value, Value]) -> bool:
    shapes = {x.shape for x in sources.values()}
    return len(shapes) == 1 and bool(shapes.pop())


def _is_elementwise(node: Node, sources: dict[Value, Value]) -> bool:
    """Its other operands are single numbers, and no element that is left out can make it fail."""
    if record_for(node).layout != "pointwise" or "key" in node.arguments or len(node.results) != 1:
        return False
    others = [x for x in node.arguments.values() if not (isinstance(x, Value) and x in sources)]
    if not all(map(_is_single, others)):
        return False

    def call(*arrays: jax.Array) -> object:
        values = dict(zip(node.reads, arrays, strict=True))
        return function_for(node)(**substitute(node.arguments, values.__getitem__))

    if any(x.dtype is None for x in node.reads):
        return False
    types = [jax.ShapeDtypeStruct((2,) if x in sources else x.shape, x.dtype) for x in node.reads]
    try:
        return not may_fault(call, *types)
    except ArgumentError:  # The run will say so, or give it the values that it needs.
        return False


def _is_single(x: Argument) -> bool:
    return x.shape in ((), (1,)) if isinstance(x, Value | np.ndarray) else not isinstance(x, list)


def _reduced(
    rewriter: Rewriter, node: Node, sources: dict[Value, Value], mask: Value
) -> Replacement:
    x, axis = node.arguments["x"], argument_of(node, "axis")
    if len(node.reads) > 1 or not isinstance(x, Value):
        return None
    if (integers_in(axis) or ()) not in ((), (0,), (-1,)):
        return None
    if node.op != "sum" and (x.dtype is None or x.dtype not in FLOATING):
        return None
    given = {"keepdim": argument_of(node, "keepdim"), "dtype": node.arguments.get("dtype")}
    given |= {"x": sources[x], "mask": mask, "reduction": node.op}
    return [rewriter.emit("reduce_selected", result_of(node), **given)]
