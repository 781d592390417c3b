"""Recognises `softmax(scale * q k^T + mask) v`, wherever the scale and the transposition are."""

from phijax.model.ir.graph import Argument, Graph, Node, Value
from phijax.model.passes.patterns import (
    argument_of,
    integers_in,
    is_float32,
    merge_transposes,
    number_in,
    permuted,
    result_of,
    transpose,
)
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite

_SWAP_HEADS = (0, 2, 1, 3)  # between [batch, heads, length, size] and the kernel's order
_FROM_COLUMNS = (0, 3, 1, 2)  # from [batch, heads, size, length]


def fuse_attention(graph: Graph) -> Graph:
    return rewrite(graph, {"matmul": _attention, "transpose": merge_transposes})


def _attention(rewriter: Rewriter, node: Node) -> Replacement:
    softmax = rewriter.sole_producer(node.arguments["x"], "softmax")
    if not softmax or integers_in(argument_of(softmax, "axis")) not in ((-1,), (3,)):
        return None
    scores, mask = _unmasked(rewriter, softmax.arguments["x"])
    scores, scale = _unscaled(rewriter, scores)
    product = rewriter.sole_producer(scores, "matmul")
    if not product or any(argument_of(step, "transpose_x") for step in (node, product)):
        return None
    q, q_scale = _unscaled(rewriter, product.arguments["x"])
    k, k_scale = _unscaled(rewriter, product.arguments["y"])
    v, out = node.arguments["y"], result_of(node)
    if argument_of(node, "transpose_y") or not all(map(_has_heads, (q, k, v, out))):
        return None
    attended = rewriter.emit(
        "fused_scaled_attention",
        permuted(out, _SWAP_HEADS),
        q=transpose(rewriter, q, _SWAP_HEADS),
        k=transpose(
            rewriter, k, _SWAP_HEADS if argument_of(product, "transpose_y") else _FROM_COLUMNS
        ),
        v=transpose(rewriter, v, _SWAP_HEADS),
        mask=mask,
        scale=float(scale * q_scale * k_scale),
    )
    return [transpose(rewriter, attended, _SWAP_HEADS)]


def _has_heads(x: Argument) -> bool:
    return is_float32(x) and x.ndim == 4


def _unmasked(rewriter: Rewriter, x: Argument) -> tuple[Argument, Value | None]:
    if total := rewriter.sole_producer(x, "add"):
        terms = total.arguments["x"], total.arguments["y"]
        for scores, mask in (terms, terms[::-1]):
            if is_float32(mask) and rewriter.producer(_unscaled(rewriter, scores)[0], "matmul"):
                return scores, mask
    return x, None


def _unscaled(rewriter: Rewriter, x: Argument) -> tuple[Argument, float]:
    """What `x` is a multiple of, and the factor."""
    node = rewriter.sole_producer(x, "scale", "multiply", "divide")
    if node is None or (node.op == "scale" and number_in(argument_of(node, "bias")) != 0):
        return x, 1
    factor = number_in(argument_of(node, "scale" if node.op == "scale" else "y"))
    if not factor:
        return x, 1
    return node.arguments["x"], 1 / factor if node.op == "divide" else factor
