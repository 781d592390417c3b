"""Raises signed levels by 128, for processors that multiply unsigned bytes by signed ones.

That spares the products a converted copy of their operand. It is done only where it costs nothing:
where a constant is added before the rounding, and after each reader, as `quantize` writes them.
"""

import collections

from phijax.definitions.quantization import TIES_TO_EVEN
from phijax.model.ir.graph import Graph, Node, Value
from phijax.model.passes.patterns import (
    CONVOLUTIONS,
    argument_of,
    first_parameter,
    is_by_channel,
    is_float32,
    pads,
    result_of,
    second_parameter,
)
from phijax.model.passes.rewriter import Replacement, Rewriter, count_uses, rewrite

_SIGNED = {"lowest": -128, "highest": 127, "round_type": TIES_TO_EVEN}


def to_unsigned(graph: Graph) -> Graph:
    if "nearest_level" not in graph.body.ops:
        return graph
    known, uses = Rewriter(graph, {}), count_uses(graph.body)
    known.block(graph.body)
    readers: dict[Value, list[Node]] = collections.defaultdict(list)
    for node in graph.body.nodes:
        for x in node.reads:
            readers[x].append(node)

    def shift_after(x: Value) -> Value | None:
        """The result of adding a constant, if nothing else reads `x`."""
        node = readers[x][0] if uses[x] == len(readers[x]) == 1 else None
        is_shift = node and node.op == "add" and is_by_channel(known, node.arguments["y"])
        return result_of(node) if node and is_shift and result_of(node).shape == x.shape else None

    raised, lowered = set[Value](), set[Value]()
    for node in graph.body.nodes:
        if node.op != "nearest_level" or any(node.arguments[k] != x for k, x in _SIGNED.items()):
            continue
        before, levels = known.producer(node.arguments["x"], "add"), result_of(node)
        shifts = [
            _is_linear(known, x, levels) and shift_after(result_of(x)) for x in readers[levels]
        ]
        is_free = before and is_by_channel(known, before.arguments["y"]) and all(shifts)
        if is_free and len(shifts) == uses[levels]:
            raised.add(levels)
            lowered.update(x for x in shifts if x)

    def rounding(rewriter: Rewriter, node: Node) -> Replacement:
        before = rewriter.producer(node.arguments["x"], "add")
        if not (before and result_of(node) in raised):
            return None
        given = {"x": _shifted(rewriter, before, 1, 128), "lowest": 0, "highest": 255}
        return [rewriter.emit(node.op, result_of(node), **node.arguments | given)]

    def shift(rewriter: Rewriter, node: Node) -> Replacement:
        reader = rewriter.producer(node.arguments["x"], "multiply", "matmul", *CONVOLUTIONS)
        if not (reader and result_of(node) in lowered):
            return None
        return [_shifted(rewriter, node, _of_ones(rewriter, reader), -128)]

    return rewrite(graph, {"nearest_level": rounding, "add": shift})


def _is_linear(known: Rewriter, node: Node, levels: Value) -> bool:
    """Whether equal levels give it equal results in each channel, which padding would not."""
    if node.op not in ("multiply", "matmul", *CONVOLUTIONS):
        return False
    y = node.arguments[second_parameter(node)]
    if node.arguments[first_parameter(node)] is not levels or not known.is_constant(y):
        return False
    if node.op == "multiply":
        return is_by_channel(known, y)
    if node.op == "matmul":
        return is_float32(y) and y.ndim == 2 and is_float32(levels, 2)
    return is_float32(y, 4) and argument_of(node, "data_format") == "NHWC" and not pads(node)


def _of_ones(rewriter: Rewriter, node: Node) -> Value:
    """What such a node gives for levels of 1."""
    y: Value = node.arguments[second_parameter(node)]
    if node.op == "multiply":
        return y
    axis = int(node.op == "matmul" and not argument_of(node, "transpose_y"))
    like = Value(f"{y.name}.sums", y.dtype, (y.shape or ())[axis : axis + 1])
    return rewriter.emit("weight_sums", like, x=y, axis=axis)


def _shifted(rewriter: Rewriter, add: Node, term: Value | int, factor: int) -> Value:
    y, shape = add.arguments["y"], getattr(term, "shape", None) or (1,)
    size = y.shape[-1] if shape[-1] == 1 else shape[-1]
    like = Value(y.name, y.dtype, (*[1] * (max(y.ndim, len(shape)) - 1), size))
    y = rewriter.emit("add_multiple", like, x=y, y=term, factor=factor)
    return rewriter.emit("add", result_of(add), x=add.arguments["x"], y=y)
