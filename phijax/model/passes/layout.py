"""Keeps images with their channels last from one convolution to the next.

Graphs are NCHW, while kernels convolve in NHWC. So a convolution gets a transposition on either
side. An op whose record says how it treats layout moves the second one past itself, until it meets
the first one of the next convolution, and the two cancel.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from phijax.model.dialect.operations import record_for
from phijax.model.dialect.preparations import as_channels_last
from phijax.model.ir.graph import Argument, Graph, Node, Target, Value, values_in
from phijax.model.passes.patterns import (
    CONVOLUTIONS,
    TO_FIRST,
    TO_LAST,
    TRANSPOSED_CONVOLUTIONS,
    argument_of,
    first_parameter,
    integers_in,
    merge_transposes,
    permutation_in,
    permuted,
    result_of,
    transpose,
)
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite

Changes = dict[str, Argument] | None


def to_channels_last(graph: Graph) -> Graph:
    return rewrite(graph, _move)


def _move(rewriter: Rewriter, node: Node) -> Replacement:
    if node.op == "transpose":
        return merge_transposes(rewriter, node)
    if node.op in ("flatten", "reshape", "squeeze", "unsqueeze"):
        return _reshaped(rewriter, node)
    rule = None if node.blocks or not node.results else _RULES.get(record_for(node).layout)
    if not (rule and node.results[0] and (changes := rule(rewriter, node))):
        return None
    images = _transposed(node.results[0])
    rewriter.add(Node(node.op, node.arguments | changes, (images, *node.results[1:])))
    for old, new in zip(values_in(node.results[:1]), values_in([images]), strict=True):
        rewriter.replace(old, transpose(rewriter, new, TO_FIRST))
    return ()


def _to_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def _reshaped(rewriter: Rewriter, node: Node) -> Replacement:
    """Between sequences and images, as in vision transformers and around a 1-D convolution."""
    x, out = node.arguments["x"], result_of(node)
    before = rewriter.producer(x, "transpose")
    if not (before and min(x.ndim or 0, out.ndim or 0) > 2 and out.shape):
        return None
    if permutation_in(before) != _to_first(x.ndim) or rewriter.is_read(*node.results[1:]):
        return None
    if not x.shape[1] or x.shape[1] != out.shape[1] or not (call := _spatial_reshape(node, x.ndim)):
        return None
    like = permuted(out, (0, *range(2, len(out.shape)), 1))
    last = rewriter.emit(call[0], like, x=before.arguments["x"], **call[1])
    return [transpose(rewriter, last, _to_first(len(out.shape)))]


def _spatial_reshape(node: Node, rank: int) -> tuple[str, dict[str, Argument]] | None:
    """The same op for the channels last."""
    if node.op == "reshape":
        return "reshape_channels_last", {"shape": node.arguments["shape"]}
    names = ("start_axis", "stop_axis") if node.op == "flatten" else ("axis",)
    given = [integers_in(argument_of(node, name)) or () for name in names]
    axes = [own[0] % (rank + (node.op == "unsqueeze")) - 1 for own in given if len(own) == 1]
    is_spatial = len(axes) == len(names) and min(axes) > 0
    return (node.op, dict(zip(names, axes, strict=True))) if is_spatial else None


def _transposed(target: Target) -> Target:
    images = tuple(permuted(value, TO_LAST) for value in values_in([target]))
    return images if isinstance(target, tuple) else images[0]


def _is_image(rewriter: Rewriter, x: Argument) -> bool:
    """Whether it is stored as NHWC."""
    producer = rewriter.producer(x, "transpose")
    return producer is not None and permutation_in(producer) == TO_FIRST


def _last(rewriter: Rewriter, x: Argument) -> Argument:
    """An operand that broadcasts against NCHW, as one that does against NHWC."""
    if not isinstance(x, Value):
        return as_channels_last(x) if isinstance(x, np.ndarray) else x
    if _is_image(rewriter, x) or (x.ndim == 4 and not rewriter.is_constant(x)):
        return transpose(rewriter, x, TO_LAST)
    if x.shape is None:
        return rewriter.emit("as_channels_last", x, x=x)
    like = permuted(dataclasses.replace(x, shape=(1,) * (4 - len(x.shape)) + x.shape), TO_LAST)
    if set(x.shape) <= {1}:  # One number keeps its rank.
        like = x
    elif set(x.shape) <= {1, None}:
        like = dataclasses.replace(x, shape=None)
    return rewriter.emit("as_channels_last", like, x=x)


def _with_format(rewriter: Rewriter, node: Node) -> Changes:
    name = first_parameter(node)
    image, is_convolution = node.arguments[name], node.op in CONVOLUTIONS + TRANSPOSED_CONVOLUTIONS
    if not (_is_image(rewriter, image) or (is_convolution and isinstance(image, Value))):
        return None
    is_by_element = node.arguments.get("mode") == "element"  # prelu's, with a slope for each
    if argument_of(node, "data_format") != "NCHW" or is_by_element:
        return None
    return {name: transpose(rewriter, image, TO_LAST), "data_format": "NHWC"}


def _pointwise(rewriter: Rewriter, node: Node) -> Changes:
    given = node.arguments
    if "key" in given or not any(_is_image(rewriter, x) for x in given.values()):
        return None
    if any(isinstance(x, list) or (getattr(x, "ndim", 0) or 0) > 4 for x in given.values()):
        return None
    return {name: _last(rewriter, x) for name, x in given.items()}


def _along_axis(rewriter: Rewriter, node: Node) -> Changes:
    given, axis = node.arguments["x"], integers_in(node.arguments.get("axis"))
    parts = given if isinstance(given, list) else [given]
    if not (axis and -4 <= axis[0] < 4 and any(_is_image(rewriter, x) for x in parts)):
        return None
    gives_list = record_for(node).results[0].is_list
    if gives_list != isinstance(node.results[0], tuple) or len([*values_in(parts)]) < len(parts):
        return None
    images = [transpose(rewriter, x, TO_LAST) for x in parts]
    return {"x": images if isinstance(given, list) else images[0], "axis": TO_FIRST[axis[0]]}


_RULES: dict[str | None, Callable[[Rewriter, Node], Changes]] = {
    "data_format": _with_format,
    "pointwise": _pointwise,
    "axis": _along_axis,
}
