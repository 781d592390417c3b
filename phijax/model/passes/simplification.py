"""Says each thing one way, so that later passes need one pattern for it."""

import dataclasses

import numpy as np

from phijax.model.dialect.old_arithmetic import WITH_OLD_GRADIENT
from phijax.model.ir.graph import Argument, Graph, Node, Value
from phijax.model.passes.patterns import (
    argument_of,
    integers_in,
    is_float32,
    merge_transposes,
    number_in,
    permutation_in,
    result_of,
)
from phijax.model.passes.rewriter import Replacement, Rewriter, Rule, rewrite


def simplify(graph: Graph) -> Graph:
    return rewrite(graph, lambda rewriter, node: _RULES.get(node.op, _aligned)(rewriter, node))


def drop_gradient_stops(graph: Graph) -> Graph:
    """For a graph that is never differentiated. Ops whose gradient alone is old become today's."""

    def renamed(rewriter: Rewriter, node: Node) -> Replacement:
        return [rewriter.emit(node.op.removeprefix("legacy_"), result_of(node), **node.arguments)]

    rules: dict[str, Rule] = dict.fromkeys(WITH_OLD_GRADIENT, renamed)
    return rewrite(graph, rules | {"share_data": lambda _, node: [node.arguments["x"]]})


def _aligned(rewriter: Rewriter, node: Node) -> Replacement:
    """Paddle 2's broadcasting becomes NumPy's, where the ranks are declared."""
    align, out = rewriter.producer(node.arguments.get("x"), "align"), result_of(node)
    if not align or node.arguments.get("y") is not align.results[1]:
        return None
    x, y, axis = (align.arguments[name] for name in ("x", "y", "axis"))
    x_rank, y_rank = getattr(x, "ndim", None), getattr(y, "ndim", None)
    if not (isinstance(y, Value) and x_rank and y_rank and y_rank <= x_rank == out.ndim):
        return None
    if y_rank < x_rank and not 0 <= axis <= x_rank - y_rank:
        return None
    if y_rank < x_rank and (ones := x_rank - axis - y_rank):
        like = dataclasses.replace(y, shape=(*(y.shape or ()), *(1,) * ones))
        y = rewriter.emit("append_axes", like, x=y, count=ones)
    return [rewriter.emit(node.op, out, **node.arguments | {"x": x, "y": y})]


def _unpacking(rewriter: Rewriter, node: Node) -> Replacement:
    """An op whose list is taken apart gives the items itself."""
    producer = rewriter.sole_producer(node.arguments["x"], "split", "split_with_num")
    if not producer:
        return None
    rewriter.add(Node(producer.op, producer.arguments, node.results))
    return ()


def _dropout(rewriter: Rewriter, node: Node) -> Replacement:
    x, p = node.arguments["x"], number_in(argument_of(node, "p"))
    if "key" in node.arguments or not is_float32(x) or p is None or not 0 <= p <= 1:
        return None
    if argument_of(node, "mode") == "upscale_in_train":
        return [x]
    return [rewriter.emit("scale", result_of(node), x=x, scale=1 - p)]


def _scale(_: Rewriter, node: Node) -> Replacement:
    scale, bias = (number_in(argument_of(node, name)) for name in ("scale", "bias"))
    is_identity = (scale, bias) == (1, 0) and is_float32(node.arguments["x"])
    return [node.arguments["x"]] if is_identity else None


def _legacy_matmul(rewriter: Rewriter, node: Node) -> Replacement:
    given, out = dict(node.arguments), result_of(node)
    alpha = given.pop("alpha", 1)
    product = rewriter.emit("matmul", out, **given)
    return [product if alpha == 1 else rewriter.emit("scale", out, x=product, scale=alpha)]


def _linear(rewriter: Rewriter, node: Node) -> Replacement:
    names = ("input", "weight", "bias", "transpose_weight")
    (x, w, bias, is_transposed), out = (argument_of(node, name) for name in names), result_of(node)
    if not (is_float32(x, 2) and is_float32(w) and w.ndim == 2 and rewriter.is_constant(w)):
        return None
    if bias is not None and not (is_float32(bias) and bias.shape == (w.shape[not is_transposed],)):
        return None
    product = rewriter.emit("matmul", out, x=x, y=w, transpose_y=is_transposed)
    return [product if bias is None else rewriter.emit("add", out, x=product, y=bias)]


def _flattening_matmul(rewriter: Rewriter, node: Node) -> Replacement:
    x, y, kept = (argument_of(node, name) for name in ("x", "y", "x_num_col_dims"))
    if not (is_float32(x, kept + 1) and is_float32(y) and y.ndim == 2 and kept > 0):
        return None
    if argument_of(node, "y_num_col_dims") != 1:
        return None
    rows = Value(x.name, x.dtype, (*x.shape[:kept], y.shape[0]))
    flat = rewriter.emit("flatten", rows, x=x, start_axis=kept, stop_axis=-1)
    return [rewriter.emit("matmul", result_of(node), x=flat, y=y)]


def _batch_sized(rewriter: Rewriter, node: Node) -> Replacement:
    """As `full`, it is planned once for a batch, whatever the other sizes of the input."""
    x, shape = node.arguments["input"], integers_in(node.arguments["shape"])
    source, place = (argument_of(node, f"{side}_dim_idx") for side in ("input", "output"))
    if not (is_float32(x, source + 1) and shape and source >= 0 and 0 <= place < len(shape)):
        return None
    sizes = rewriter.emit("shape64", Value(x.name, np.dtype("int64"), (x.ndim,)), input=x)
    one = Value(x.name, sizes.dtype, (1,))
    batch = rewriter.emit("slice", one, input=sizes, axes=[0], starts=[source], ends=[source + 1])
    listed = [*shape[:place], batch, *shape[place + 1 :]]
    value, dtype = node.arguments["value"], node.arguments["dtype"]
    rewriter.add(Node("full", {"shape": listed, "value": value, "dtype": dtype}, node.results))
    return ()


def _reshape(rewriter: Rewriter, node: Node) -> Replacement:
    x, shape = node.arguments["x"], integers_in(node.arguments["shape"])
    if isinstance(x, Value) and rewriter.is_constant(x) and shape and 0 not in shape:
        return [rewriter.emit("reshape_constant", result_of(node), x=x, shape=shape)]
    return _channel_shuffle(rewriter, node)


def _channel_shuffle(rewriter: Rewriter, node: Node) -> Replacement:
    """Finds ShuffleNet's channel shuffle: split the channels, swap the parts, join them again."""
    swap = rewriter.sole_producer(node.arguments["x"], "transpose")
    split = swap and rewriter.sole_producer(swap.arguments["x"], "reshape")
    if not (swap and split and permutation_in(swap) == (0, 2, 1, 3, 4)):
        return None
    image: Argument = split.arguments["x"]
    parts, joined = (integers_in(step.arguments["shape"]) or () for step in (split, node))
    if not (is_float32(image) and len(parts) == 5 and min(parts[1:]) > 0):
        return None
    sizes = (parts[1] * parts[2], *parts[3:])
    if joined[1:] != sizes or (image.shape or ())[1:] != sizes:
        return None
    return [rewriter.emit("channel_shuffle", result_of(node), x=image, groups=parts[1])]


_RULES: dict[str, Rule] = {
    "copy": _unpacking,
    "dropout": _dropout,
    "full_batch_size_like": _batch_sized,
    "legacy_matmul": _legacy_matmul,
    "linear_v2": _linear,
    "matmul_with_flatten": _flattening_matmul,
    "reshape": _reshape,
    "scale": _scale,
    "transpose": merge_transposes,
}
