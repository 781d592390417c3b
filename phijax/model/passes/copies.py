"""Merges the ops that only move data, so that each element is copied once, or not at all."""

from phijax.model.ir.graph import Argument, Graph, Node, Value
from phijax.model.passes.patterns import (
    argument_of,
    integers_in,
    is_float32,
    number_in,
    permutation_in,
    result_of,
)
from phijax.model.passes.rewriter import Replacement, Rewriter, Rule, rewrite

_Bounds = dict[int, tuple[int, int]]


def fuse_copies(graph: Graph) -> Graph:
    return rewrite(graph, _RULES)


def _view_of(rewriter: Rewriter, x: Value) -> tuple[Value, _Bounds, list[int]]:
    """The source of `x`, the bounds by axis of the source, and its axes that `x` has, in order."""
    if view := rewriter.producer(x, "fused_copy"):
        return view.arguments["x"], view.arguments["bounds"], view.arguments["axes"]
    return x, {}, list(range(x.ndim or 0))


def _transpose(rewriter: Rewriter, node: Node) -> Replacement:
    x, perm = node.arguments["x"], permutation_in(node)
    if not (perm and is_float32(x, 2) and x.ndim == len(perm)) or rewriter.is_constant(x):
        return None
    x, bounds, axes = _view_of(rewriter, x)
    return [_copy(rewriter, result_of(node), x, bounds, [axes[axis] for axis in perm])]


def _slice(rewriter: Rewriter, node: Node) -> Replacement:
    x, names = node.arguments["input"], ("axes", "starts", "ends", "decrease_axis")
    sliced, starts, ends, dropped = (integers_in(argument_of(node, name)) for name in names)
    if not (is_float32(x, 2) and sliced and starts and ends) or rewriter.is_constant(x):
        return None
    if not (len({*sliced}) == len(starts) == len(ends) and {*sliced} <= {*range(x.ndim)}):
        return None
    source, bounds, axes = _view_of(rewriter, x)
    added = {
        axes[axis]: pair for axis, pair in zip(sliced, zip(starts, ends, strict=True), strict=False)
    }
    kept = [axis for i, axis in enumerate(axes) if i not in (dropped or ())]
    if added.keys() & bounds.keys() or not kept or not {*(dropped or ())} <= {*sliced}:
        return None
    return [_copy(rewriter, result_of(node), source, bounds | added, kept)]


def _copy(rewriter: Rewriter, like: Value, x: Value, bounds: _Bounds, axes: list[int]) -> Value:
    return rewriter.emit("fused_copy", like, x=x, bounds=bounds, axes=axes, rank=x.ndim)


def _split(rewriter: Rewriter, node: Node) -> Replacement:
    x, axis, parts = node.arguments["x"], integers_in(node.arguments.get("axis")), node.results[0]
    if not (is_float32(x, 2) and axis and isinstance(parts, tuple)) or rewriter.is_constant(x):
        return None
    sections = integers_in(node.arguments.get("sections"))
    if node.op == "split" and not (sections and min(sections) > 0 and len(sections) == len(parts)):
        return None
    for i, part in enumerate(parts):
        given = {"sections": sections or (), "count": len(parts), "index": i}
        rewriter.replace(part, rewriter.emit("fused_split", part, x=x, axis=axis[0], **given))
    return ()


def _channel_shuffle(rewriter: Rewriter, node: Node) -> Replacement:
    x, groups = node.arguments["x"], node.arguments["groups"]
    if not is_float32(x) or argument_of(node, "data_format") != "NHWC":
        return None
    return [rewriter.emit("fused_shuffle", result_of(node), x=x, groups=groups)]


def _concat(rewriter: Rewriter, node: Node) -> Replacement:
    parts, axis = node.arguments["x"], integers_in(argument_of(node, "axis"))
    if not (isinstance(parts, list) and axis and all(is_float32(x, 2) for x in parts)):
        return None
    if rewriter.is_constant(parts):
        return None
    parts, repeats = _without_upsampling(rewriter, parts)
    given = {"parts": parts, "axis": axis[0], "repeats": repeats}
    return [rewriter.emit("fused_concat", result_of(node), **given)]


def _elementwise(rewriter: Rewriter, node: Node) -> Replacement:
    operands, repeats = _without_upsampling(rewriter, node.arguments["operands"])
    if repeats is None:
        return None
    given = node.arguments | {"operands": operands, "repeats": repeats}
    return [rewriter.emit(node.op, result_of(node), **given)]


def _without_upsampling(
    rewriter: Rewriter, operands: list[Argument]
) -> tuple[list[Argument], tuple[tuple[int, ...] | None, ...] | None]:
    """The operands before any nearest upsampling, and how often it repeats along each axis."""
    nodes = [rewriter.producer(x, "nearest_interp") for x in operands]
    repeats = tuple(repeats_of(node) if node else None for node in nodes)
    rows = zip(operands, nodes, repeats, strict=True)
    sources = [node.arguments["x"] if node and counts else x for x, node, counts in rows]
    return sources, repeats if any(repeats) else None


def repeats_of(resize: Node) -> tuple[int, ...] | None:
    """Only for powers of two is the step between samples exact in float32."""
    others = ("out_size", "size_tensor", "scale_tensor", "align_corners")
    scales = argument_of(resize, "scale")
    if any(
        argument_of(resize, name) is not None and argument_of(resize, name) is not False
        for name in others
    ):
        return None
    is_plain = (argument_of(resize, "data_format"), argument_of(resize, "interp_method"))
    if is_plain != ("NHWC", "nearest") or not isinstance(scales, list) or len(scales) != 2:
        return None
    factors = [number_in(scale) for scale in scales]
    if not (set(factors) <= {1, 2, 4, 8, 16, 32} and is_float32(resize.arguments["x"], 4)):
        return None
    return (1, *(int(factor or 1) for factor in factors), 1)


_RULES: dict[str, Rule] = {
    "channel_shuffle": _channel_shuffle,
    "concat": _concat,
    "fused_elementwise": _elementwise,
    "slice": _slice,
    "split": _split,
    "split_with_num": _split,
    "transpose": _transpose,
}
