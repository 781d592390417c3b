"""Rounds an activation before it is pooled, joined or upsampled, so that those move bytes.

A quantizer is elementwise and keeps or reverses the order of each channel's values. So it commutes
with a maximum, a concatenation and a repetition, and can go into the kernels before them. Averages
and linear resizing give values between the levels, and stay where they are.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from phijax.model.ir.graph import Argument, Graph, Node, Value, values_in
from phijax.model.passes.copies import repeats_of
from phijax.model.passes.patterns import (
    argument_of,
    integers_in,
    is_by_channel,
    is_float32,
    result_of,
)
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite
from phijax.model.passes.storage import byte_for

_SIZES = "kernel_size", "strides", "paddings"
_WINDOW = *_SIZES, "padding_algorithm", "ceil_mode", "global_pooling", "adaptive"


class _Quantizer(NamedTuple):
    """Its `steps` are ops in order, each with its arguments but for `x`."""

    steps: list[tuple[str, dict[str, Argument]]]
    dtype: str


def round_early(graph: Graph) -> Graph:
    return rewrite(graph, {"nearest_level": _move})


def _move(rewriter: Rewriter, node: Node) -> Replacement:
    if not (dtype := byte_for(node.arguments)):
        return None
    out, steps = result_of(node), list[tuple[str, dict[str, Argument]]]()
    while True:
        given = dict(node.arguments)
        x = given.pop("x")
        steps.insert(0, (node.op, given))
        before = rewriter.sole_producer(x, "multiply", "add", "relu")
        if not (before and (before.op == "relu" or is_by_channel(rewriter, before.arguments["y"]))):
            break
        node = before
    if not (is_float32(x, 2) and x.shape == out.shape):
        return None
    moved = _moved(rewriter, x, _Quantizer(steps, dtype))
    return [rewriter.emit("cast", out, x=moved, dtype=out.dtype)] if moved else None


def _moved(rewriter: Rewriter, x: Value, quantizer: _Quantizer) -> Value | None:
    """The levels of `x` in bytes, if what makes it can move those."""
    like = dataclasses.replace(x, dtype=np.dtype(quantizer.dtype))
    if node := rewriter.sole_producer(x, "pool2d"):
        return _pooled(rewriter, node, like, quantizer)
    if node := rewriter.sole_producer(x, "concat"):
        parts, axis = node.arguments["x"], integers_in(argument_of(node, "axis"))
        if isinstance(parts, list) and axis and all(is_float32(own, 2) for own in parts):
            return _joined(rewriter, parts, axis[0], like, quantizer)
    if (node := rewriter.sole_producer(x, "nearest_interp")) and repeats_of(node):
        return _joined(rewriter, [x], 0, like, quantizer)
    return None


def _in_bytes(rewriter: Rewriter, x: Value, quantizer: _Quantizer) -> Value:
    if moved := _moved(rewriter, x, quantizer):
        return moved
    for op, given in quantizer.steps:
        x = rewriter.emit(op, x, x=x, **given)
    like = dataclasses.replace(x, dtype=np.dtype(quantizer.dtype))
    return rewriter.emit("cast", like, x=x, dtype=like.dtype)


def _pooled(rewriter: Rewriter, node: Node, like: Value, quantizer: _Quantizer) -> Value | None:
    x, window = node.arguments["x"], {name: argument_of(node, name) for name in _WINDOW}
    kind = [argument_of(node, name) for name in ("pooling_type", "data_format")]
    if kind != ["max", "NHWC"] or any(values_in(window.values())) or not is_float32(x, 4):
        return None
    window |= {name: integers_in(window[name]) for name in _SIZES}
    factors = [given["y"] for op, given in quantizer.steps if op == "multiply"]
    if not (factors and (channels := x.shape[-1])):
        return None
    flips = Value(f"{like.name}.flips", like.dtype, (channels,))
    flips = rewriter.emit(
        "order_flips", flips, factors=factors, channels=channels, dtype=quantizer.dtype
    )
    x = _in_bytes(rewriter, x, quantizer)
    return rewriter.emit("fused_max_pool", like, x=x, flips=flips, window=window)


def _joined(
    rewriter: Rewriter, parts: list[Value], axis: int, like: Value, quantizer: _Quantizer
) -> Value | None:
    quantizers = [quantizer] * len(parts)
    if any(x.ndim != like.ndim for x in parts):
        return None
    if axis in (-1, len(like.shape or ()) - 1):
        sizes = [(x.shape or (0,))[-1] or 0 for x in parts]
        if not all(sizes):
            return None
        edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
        quantizers = [_of_channels(rewriter, quantizer, *own, sum(sizes)) for own in edges]
    levels, repeats = [], []
    for x, own in zip(parts, quantizers, strict=True):
        resize = rewriter.producer(x, "nearest_interp")
        repeats.append(counts := repeats_of(resize) if resize else None)
        levels.append(_in_bytes(rewriter, resize.arguments["x"] if resize and counts else x, own))
    given = {"parts": levels, "axis": axis, "repeats": tuple(repeats) if any(repeats) else None}
    return rewriter.emit("fused_concat", like, **given)


def _of_channels(
    rewriter: Rewriter, quantizer: _Quantizer, start: int, stop: int, channels: int
) -> _Quantizer:
    def cut(y: Argument) -> Argument:
        if not isinstance(y, Value) or (y.shape or ())[-1:] == (1,):
            return y
        like = dataclasses.replace(y, shape=(stop - start,))
        return rewriter.emit("some_channels", like, x=y, start=start, stop=stop, channels=channels)

    steps = [(op, {name: cut(y) for name, y in given.items()}) for op, given in quantizer.steps]
    return quantizer._replace(steps=steps)
