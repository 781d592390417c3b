"""Computes the layers of a half-precision graph in float32, so that the other passes apply.

Each gets a cast on either side, and those between two layers cancel. So values are rounded less
often than the graph says. `storage` later gives the products their 16 bits back.
"""

import dataclasses
import functools

import numpy as np

from phijax.definitions.storage import HALVES
from phijax.model.dialect.operations import record_for
from phijax.model.ir.graph import Argument, Graph, Node, Value, retarget, values_in
from phijax.model.passes.patterns import MATRIX_PRODUCTS, is_float32, result_of
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite

_FLOAT32 = np.dtype("float32")
_LAYERS = {*MATRIX_PRODUCTS, "layer_norm", "mean", "rnn", "softmax"}
_MOVES = {
    *("concat", "dropout", "flatten", "reshape", "slice", "split", "split_with_num"),
    *("squeeze", "transpose", "unsqueeze"),
}
_BY_DTYPE = {"nan_to_num", "nextafter"}  # Their results depend on it by more than a rounding.


def widen_half_precision(graph: Graph) -> Graph:
    nodes = list(graph.body.walk())
    if not any(_is_half(x) for node in nodes for x in node.reads):
        return graph
    # An op of several dtypes has no declared result, but `astype` casts that.
    casts = {x.reads[0]: x.writes[0] for x in nodes if x.op == "cast" and x.reads and x.writes}
    return rewrite(graph, functools.partial(_widen, casts=casts, wide={}))


def _is_half(x: Argument) -> bool:
    return isinstance(x, Value | np.ndarray) and x.dtype in HALVES


def _widen(
    rewriter: Rewriter, node: Node, casts: dict[Value, Value], wide: dict[Value, Value]
) -> Replacement:
    """`wide` has the float32 form of each value that has one."""
    if node.op == "cast" and isinstance(x := node.arguments["x"], Value):
        if x.is_relied_on and x.dtype == result_of(node).dtype:
            return [x]
        return [wide[x]] if x in wide and is_float32(result_of(node)) else None
    align = rewriter.producer(node.arguments.get("x"), "align")
    if align := align if align and node.arguments.get("y") is align.results[1] else None:
        node = node.with_arguments(x=align.arguments["x"], y=align.arguments["y"])
    types = {x: casts.get(x, x) if x.dtype is None and not x.name else x for x in node.writes}
    if not _is_widened(rewriter, node, types, wide):
        return None

    def operand(x: Argument) -> Argument:
        if isinstance(x, list):
            return [*map(operand, x)]
        if not _is_half(x) or isinstance(x, np.ndarray):
            return x.astype(_FLOAT32) if _is_half(x) else x
        op = "cast_constant" if rewriter.is_constant(x) else "cast"
        return wide.get(x) or rewriter.emit(op, _in_float32(x), x=x, dtype=_FLOAT32)

    made = {x: _in_float32(own) for x, own in types.items()}
    given = {name: operand(x) for name, x in node.arguments.items()}
    if align:
        pair = {name: Value() for name in "xy"}
        rewriter.add(
            Node("align", align.arguments | {name: given[name] for name in pair}, (*pair.values(),))
        )
        given |= pair
    rewriter.add(Node(node.op, given, retarget(node.results, made.__getitem__)))
    for old, new in made.items():
        if _is_half(own := types[old]):
            wide[new := rewriter.emit("cast", own, x=new, dtype=own.dtype)] = made[old]
        rewriter.replace(old, new)
    return ()


def _is_widened(
    rewriter: Rewriter, node: Node, types: dict[Value, Value], wide: dict[Value, Value]
) -> bool:
    halves = [x for x in node.reads if _is_half(x)]
    if (
        node.blocks
        or not halves
        or node.arguments.keys() & {"key", "dtype"}
        or node.op in _BY_DTYPE
    ):
        return False
    first = [types[x] for x in values_in(node.results[:1])]
    is_declared = all(x.dtype is not None for x in node.reads)
    if not (first and is_declared and all(_is_half(x) or is_float32(x) for x in first)):
        return False
    if node.op in _MOVES:  # A cache or a table is not worth converting.
        return all(x in wide or (x.ndim == 1 and rewriter.is_constant(x)) for x in halves)
    return node.op in _LAYERS or record_for(node).layout in ("pointwise", "data_format")


def _in_float32(x: Value) -> Value:
    return dataclasses.replace(x, dtype=_FLOAT32 if _is_half(x) else x.dtype)
