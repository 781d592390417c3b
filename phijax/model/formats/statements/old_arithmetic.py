"""Statements that keep the arithmetic of the Paddle that wrote a file, where it has changed."""

import dataclasses
import math

from phijax.core.dtypes import FLOATING
from phijax.model.ir.graph import Argument, Node, Value, values_in

_RESIZING = {f"{x}_interp" for x in ("bicubic", "bilinear", "linear", "nearest", "trilinear")}
_RESIZING |= {"corner_linear_interp", "corner_trilinear_interp"}
_RANKS = ("matrix_rank", "matrix_rank_atol_rtol", "matrix_rank_tol")

# The release that changed an op, and what stands for it in older files. Paddle 3.1.0 still had the
# old `hardshrink`, but its files cannot be told from those of 3.1.1.
_CHANGES = {
    "floor_divide": ((2, 6), "trunc_divide"),
    "sigmoid_cross_entropy_with_logits": ((3, 0), "legacy_sigmoid_cross_entropy_with_logits"),
    **{
        op: ((3, 1), f"legacy_{op}")
        for op in ("clip", "hardshrink", "max", "maximum", "min", "minimum", "round", "trace")
    },
    "grid_sample": ((3, 2), "legacy_grid_sample"),
    "linear_interp": ((3, 3), "corner_linear_interp"),
    "put_along_axis": ((3, 3), "legacy_put_along_axis"),
    "trilinear_interp": ((3, 3), "corner_trilinear_interp"),
}


def as_computed_by(release: tuple[int, int], statements: list[Node]) -> list[Node]:
    """The statements of one op, for a file of this major and minor version of Paddle."""
    return [new for node in statements for new in _translated(release, node)]


def _translated(release: tuple[int, int], node: Node) -> list[Node]:
    given = node.arguments
    if node.op in ("grad", "double_grad") and "op" in given:
        return [node.with_arguments(op=_op_in(release, given["op"], given["operands"]))]
    node = dataclasses.replace(node, op=_op_in(release, node.op, given))
    if node.op in _RESIZING and release < (3, 3):
        return _with_float32_sizes(node)
    if node.op == "strided_slice" and release < (3, 0):
        return _with_clamped_ends(node)
    if node.op in _RANKS and release < (3, 1):
        return [node, *(Node("cast", {"x": y, "dtype": "int32"}, (y,)) for y in node.writes)]
    if node.op == "lu" and release < (3, 0):
        return [node, *(Node("at_least_1d", {"x": y}, (y,)) for y in values_in(node.results[2:3]))]
    return [node]


def _op_in(release: tuple[int, int], op: str, given: dict[str, Argument]) -> str:
    since, older = _CHANGES.get(op, (release, op))
    return older if release < since and _is_affected(op, given) else op


def _is_affected(op: str, given: dict[str, Argument]) -> bool:
    """Other calls keep their op, which passes know by name."""
    match op:
        case "clip" | "max" | "maximum" | "min" | "minimum":  # Only their gradients changed.
            dtype = getattr(given.get("x"), "dtype", None)
            return dtype is None or dtype in FLOATING
        case "grid_sample":
            return given.get("mode") == "nearest"
        case "put_along_axis":
            return given.get("reduce") == "mean"
        case "sigmoid_cross_entropy_with_logits":
            return given.get("pos_weight") is not None
    return True


def _with_clamped_ends(node: Node) -> list[Node]:
    given = {name: node.arguments[name] for name in ("x", "axes", "ends", "strides")}
    lists = [given[name] for name in ("axes", "ends", "strides")]
    if not all(isinstance(x, list) and all(isinstance(n, int) for n in x) for x in lists):
        return [node]
    if not any(step < 0 and end < -1 for _, end, step in zip(*lists, strict=False)):
        return [node]
    return [Node("legacy_slice_ends", given, (ends := Value(),)), node.with_arguments(ends=ends)]


def _with_float32_sizes(node: Node) -> list[Node]:
    """While its scale was a float32, resizing worked out the new sizes in that precision too."""
    given = node.arguments
    scale = given.get("scale_tensor") or given.get("scale")
    if given.get("out_size") or given.get("size_tensor") or not scale or _is_exact(scale):
        return [node]
    shape, sizes = Value("shape"), Value("sizes")
    layout = given.get("data_format") or "NCHW"
    return [
        Node("shape64", {"input": given["x"]}, (shape,)),
        Node("scaled_sizes", {"shape": shape, "scale": scale, "data_format": layout}, (sizes,)),
        node.with_arguments(out_size=sizes),
    ]


def _is_exact(scale: Argument) -> bool:
    """Whether a product with any size up to 2^20 needs no rounding, as for 2, 0.5 or 1.5."""
    factors = scale if isinstance(scale, list) else [scale]
    return all(isinstance(x, float) and (16 * math.frexp(x)[0]).is_integer() for x in factors)
