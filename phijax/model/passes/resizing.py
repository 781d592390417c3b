"""Moves a 1 x 1 convolution before the upsampling that it reads, where there are fewer pixels.

The necks of detectors and the heads of segmenters join upsampled features and mix their channels.
That is a sum of one convolution for each part, and each commutes with its part's interpolation.
"""

import dataclasses
import functools
import itertools

from phijax.model.ir.graph import Graph, Node, Value
from phijax.model.passes.patterns import (
    argument_of,
    integers_in,
    is_float32,
    number_in,
    pads,
    result_of,
)
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite

_FEWEST_CHANNELS = 32  # whose products cost more than resizing their sums


def convolve_before_resizing(graph: Graph) -> Graph:
    # Any other filter is quantized or in half precision, which its parts would not be.
    rule = functools.partial(_convolution, weights={*graph.weight_values})
    return rewrite(graph, {"conv2d": rule})


def _convolution(rewriter: Rewriter, node: Node, weights: set[Value]) -> Replacement:
    x, filter, out = node.arguments["input"], node.arguments["filter"], result_of(node)
    joined = rewriter.producer(x, "concat")
    is_joined = joined and integers_in(argument_of(joined, "axis")) in ((3,), (-1,))
    parts = joined.arguments["x"] if joined and is_joined else [x]
    if not (isinstance(parts, list) and _is_pointwise(node) and filter in weights):
        return None
    if not all(is_float32(part, 4) and part.shape[-1] for part in parts):
        return None
    resizes = [_upsampling(rewriter, part) for part in parts]
    ends = [*itertools.accumulate(part.shape[-1] for part in parts)]
    if not any(resizes) or ends[-1] != filter.shape[1]:
        return None
    spans = [range(end - part.shape[-1], end) for part, end in zip(parts, ends, strict=True)]

    def convolved(source: Value, channels: list[int]) -> Value:
        like = dataclasses.replace(filter, shape=(filter.shape[0], len(channels), 1, 1))
        own = rewriter.emit("filter_inputs", like, filter=filter, channels=channels)
        given = node.arguments | {"input": source, "filter": own}
        return rewriter.emit("conv2d", _with_channels(source, filter.shape[0]), **given)

    terms = [
        rewriter.emit(own.op, out, **own.arguments | {"x": convolved(own.arguments["x"], [*span])})
        for own, span in zip(resizes, spans, strict=True)
        if own
    ]
    rest = [part for part, own in zip(parts, resizes, strict=True) if not own]
    channels = [i for span, own in zip(spans, resizes, strict=True) if not own for i in span]
    if len(rest) > 1:
        rest = [rewriter.emit("concat", _with_channels(x, len(channels)), x=rest, axis=3)]
    first = rest[0] if rest else terms.pop()
    terms = [rewriter.emit("lined_up", out, x=term, like=first) for term in terms]
    total = convolved(first, channels) if rest else first
    return [functools.reduce(lambda x, y: rewriter.emit("add", out, x=x, y=y), terms, total)]


def _with_channels(x: Value, count: int) -> Value:
    return dataclasses.replace(x, shape=(*(x.shape or ())[:-1], count))


def _is_pointwise(node: Node) -> bool:
    filter = node.arguments["filter"]
    if not (is_float32(filter, 4) and filter.shape[2:] == (1, 1)):
        return False
    strides, groups = (integers_in(argument_of(node, name)) for name in ("strides", "groups"))
    is_padded = pads(node) and argument_of(node, "padding_algorithm") != "SAME"
    return (
        strides in ((1,), (1, 1))
        and groups == (1,)
        and not is_padded
        and argument_of(node, "data_format") == "NHWC"
    )


def _upsampling(rewriter: Rewriter, x: Value) -> Node | None:
    """The resize that gives `x`, unless it is known not to enlarge."""
    node = rewriter.producer(x, "bilinear_interp", "nearest_interp")
    if not (node and argument_of(node, "data_format") == "NHWC"):
        return None
    source, scales = node.arguments["x"], argument_of(node, "scale")
    if not is_float32(source, 4) or (source.shape[-1] or 0) < _FEWEST_CHANNELS:
        return None
    sizes = zip(source.shape[1:3], (x.shape or ())[1:3], strict=True)
    factors = [new / old for old, new in sizes if old and new]
    factors += filter(None, map(number_in, scales if isinstance(scales, list) else [scales]))
    return node if min(factors, default=2) > 1 else None
