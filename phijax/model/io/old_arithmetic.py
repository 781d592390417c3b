"""Statements that keep the arithmetic of the Paddle that wrote a file, where it has changed."""

import dataclasses
import math

from phijax.model.ir import Argument, Node, Value

_RESIZING = {f"{x}_interp" for x in ("bicubic", "bilinear", "linear", "nearest", "trilinear")}


def as_computed_by(release: tuple[int, int], statements: list[Node]) -> list[Node]:
    """The statements of one op, for a file of this major and minor version of Paddle."""
    return [new for node in statements for new in _translated(release, node)]


def _translated(release: tuple[int, int], node: Node) -> list[Node]:
    if node.op == "floor_divide" and release < (2, 6):
        return [dataclasses.replace(node, op="trunc_divide")]
    if node.op == "round" and release < (3, 1) and not node.arguments.get("decimals"):
        return [Node("legacy_round", {"x": node.arguments["x"]}, node.results)]
    if node.op in _RESIZING and release < (3, 3):
        return _with_float32_sizes(node)
    return [node]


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
