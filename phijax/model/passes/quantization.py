"""Splits quantizers into work on weights, and elementwise steps that fuse into the products.

An activation is multiplied by a gain, rounded, and multiplied by the size of a step. Where they
can, the gain goes into the weights before it and the step into those after it, which leaves a clip
and a rounding. The graph is not to be differentiated afterwards.
"""

import math
from typing import NamedTuple

from phijax.definitions.quantization import (
    BIT_LENGTHS,
    FLOAT8_FOR,
    TIES_AWAY,
    TIES_TO_EVEN,
    highest_level,
)
from phijax.model.ir.graph import Argument, Graph, Node, Value
from phijax.model.passes.patterns import (
    CONVOLUTIONS,
    TRANSPOSED_CONVOLUTIONS,
    argument_of,
    first_parameter,
    integers_in,
    is_float32,
    number_in,
    result_of,
    second_parameter,
)
from phijax.model.passes.rewriter import Replacement, Rewriter, Rule, rewrite

# The parameter of the scale that each takes in tests, or None if it measures its input.
_SCALES = {
    "fake_channel_wise_quantize_abs_max": None,
    "fake_channel_wise_quantize_dequantize_abs_max": None,
    "fake_quantize_abs_max": None,
    "fake_quantize_dequantize_abs_max": None,
    "fake_quantize_dequantize_moving_average_abs_max": "in_scale",
    "fake_quantize_moving_average_abs_max": "in_scale",
    "fake_quantize_range_abs_max": "in_scale",
    "quantize_linear": "scale",
}


class _Grid(NamedTuple):
    """The levels of a tensor. The first of the scales runs along `axis`, if there is one."""

    scales: list[Argument]
    axis: int | None
    highest: float


def is_quantized(graph: Graph) -> bool:
    return not graph.body.ops.isdisjoint(_SPLIT)


def split_quantizers(graph: Graph) -> Graph:
    return rewrite(graph, _RULES) if is_quantized(graph) else graph


def _quantizer(rewriter: Rewriter, node: Node) -> Replacement:
    x, out, stored = node.arguments["x"], result_of(node), _SCALES[node.op]
    round_type, axis, highest = argument_of(node, "round_type"), _axis(node), _highest(node)
    is_test = argument_of(node, "is_test") if stored else node.arguments.get("is_test")
    if not (is_float32(x, 1) and highest and round_type in (TIES_TO_EVEN, TIES_AWAY)):
        return None
    if bool(is_test) != bool(stored) or not _has_axis(x, axis):
        return None
    if node.arguments.get("only_observer"):
        return None if rewriter.is_read(*node.results[1:]) else [x]
    measures = not stored and rewriter.is_constant(x)
    if rewriter.is_read(*node.results[1 + measures :]):
        return None
    if measures:
        like = Value(f"{out.name}.scale", x.dtype, (None,))
        scale = rewriter.emit("abs_max", like, x=x, axis=axis)
    elif not (stored and _are_stored(rewriter, [scale := node.arguments[stored]])):
        return None
    grid = _Grid([scale], axis, highest)
    levels = _to_levels(rewriter, x, out, grid, round_type)
    if levels and "dequantize" in node.op:
        levels = _from_levels(rewriter, levels, out, grid)
    return [levels, scale][: 1 + measures] if levels else None


def _to_levels(
    rewriter: Rewriter, x: Value, like: Value, grid: _Grid, round_type: int
) -> Value | None:
    given = {"scale": grid.scales[0], "highest": grid.highest, "round_type": round_type}
    if rewriter.is_constant(x):
        return rewriter.emit("quantize_constant", like, x=x, axis=grid.axis, **given)
    if grid.axis is not None or grid.highest in FLOAT8_FOR:
        return None
    lowest = -grid.highest - (round_type == TIES_TO_EVEN)
    if relu := rewriter.producer(x, "relu"):
        x, lowest = relu.arguments["x"] if rewriter.sole_producer(x, "relu") else x, 0
    gain = rewriter.emit("levels_per_unit", Value(f"{like.name}.gain", x.dtype, (1,)), **given)
    scaled = _times(rewriter, x, gain, like)
    limits = {"lowest": lowest, "highest": grid.highest}
    return rewriter.emit("nearest_level", like, x=scaled, **limits, round_type=round_type)


def _times(rewriter: Rewriter, x: Value, gain: Value, like: Value) -> Value:
    """`x * gain`. Where `x` is `y * a` or `y * a + b`, the gain goes into those constants."""

    def with_constant(x: Value, op: str) -> Node | None:
        node = rewriter.sole_producer(x, op)
        is_stored = node and is_float32(y := node.arguments["y"], 1) and rewriter.is_constant(y)
        return node if is_stored else None

    def with_gain(node: Node, x: Value) -> Value:
        y = rewriter.emit(
            "scale_axis", node.arguments["y"], x=node.arguments["y"], scale=gain, axis=0
        )
        return rewriter.emit(node.op, result_of(node), x=x, y=y)

    shifted = with_constant(x, "add")
    if not (scaled := with_constant(shifted.arguments["x"] if shifted else x, "multiply")):
        return rewriter.emit("multiply", like, x=x, y=gain)
    x = with_gain(scaled, scaled.arguments["x"])
    return with_gain(shifted, x) if shifted else x


def _dequantizer(rewriter: Rewriter, node: Node) -> Replacement:
    x, grid = node.arguments["x"], _grid_of(node)
    if not (grid and isinstance(x, Value) and _has_axis(x, grid.axis)):
        return None
    if rewriter.is_read(*node.results[1:]) or not _are_stored(rewriter, grid.scales):
        return None
    if node.arguments.get("only_observer"):
        return [x] if is_float32(x) else None
    out = _from_levels(rewriter, x, result_of(node), grid)
    return [out] if out else None


def _grid_of(node: Node) -> _Grid | None:
    if node.op != "fake_channel_wise_dequantize_max_abs":
        is_linear = node.op == "dequantize_linear"
        highest = _highest(node) if is_linear else number_in(node.arguments["max_range"])
        return _Grid([node.arguments["scale"]], _axis(node), highest) if highest else None
    scales, bits = node.arguments["scales"], integers_in(argument_of(node, "quant_bits")) or ()
    if not (isinstance(scales, list) and 0 < len(scales) <= min(len(bits), 2)):
        return None
    axis = argument_of(node, "quant_axis" if len(scales) == 1 else "x_num_col_dims")
    highest = math.prod(_highest_of(count) or 0 for count in bits[: len(scales)])
    return _Grid(scales, axis, highest) if highest else None


def _from_levels(rewriter: Rewriter, x: Value, like: Value, grid: _Grid) -> Value | None:
    scales, axis, highest = grid
    if rewriter.is_constant(x) and len(scales) == 1:
        given = {"scale": scales[0], "axis": axis, "highest": highest}
        return rewriter.emit("dequantize_constant", like, x=x, **given)
    if not (is_float32(x, 1) and x.shape):
        return None
    shape = (1,) if axis is None else (x.shape[axis], *[1] * (len(x.shape) - axis - 1))
    if None in shape:
        return None
    step = Value(f"{like.name}.step", x.dtype, shape)
    step = rewriter.emit("units_per_level", step, scales=scales, highest=highest, shape=shape)
    return rewriter.emit("multiply", like, x=x, y=step)


def _merge_relu(rewriter: Rewriter, node: Node) -> Replacement:
    if not (rounding := rewriter.sole_producer(node.arguments["x"], "nearest_level")):
        return None
    return [rewriter.emit(rounding.op, result_of(node), **rounding.arguments | {"lowest": 0})]


def _absorb_step(rewriter: Rewriter, node: Node) -> Replacement:
    """A product with a constant takes the levels themselves, with their one step in that."""
    first, second = first_parameter(node), second_parameter(node)
    weights, scaled = node.arguments[second], rewriter.producer(node.arguments[first], "multiply")
    step = scaled and rewriter.producer(scaled.arguments["y"], "units_per_level")
    if not (scaled and step and step.arguments["shape"] == (1,)):
        return None
    if not (
        is_float32(weights, 1 if node.op == "multiply" else 2) and rewriter.is_constant(weights)
    ):
        return None
    weights = rewriter.emit("scale_axis", weights, x=weights, scale=result_of(step), axis=0)
    changes = {first: scaled.arguments["x"], second: weights}
    return [rewriter.emit(node.op, result_of(node), **node.arguments | changes)]


def _axis(node: Node) -> Argument:
    if "channel_wise" in node.op:
        return argument_of(node, "quant_axis")
    axis = argument_of(node, "quant_axis") if node.op.endswith("linear") else -1
    return None if isinstance(axis, int) and axis < 0 else axis


def _has_axis(x: Value, axis: Argument) -> bool:
    return axis is None or (isinstance(axis, int) and 0 <= axis < (x.ndim or 0))


def _highest(node: Node) -> int | None:
    """None where the op is to say what is wrong."""
    if (given := node.arguments.get("qmax")) is None:
        return _highest_of(argument_of(node, "bit_length"))
    return given if isinstance(given, int) and given > 0 else None


def _highest_of(bits: Argument) -> int | None:
    return highest_level(bits) if isinstance(bits, int) and bits in BIT_LENGTHS else None


def _are_stored(rewriter: Rewriter, scales: list[Argument]) -> bool:
    return all(map(is_float32, scales)) and rewriter.is_constant(*scales)


_SPLIT: dict[str, Rule] = {
    **dict.fromkeys(_SCALES, _quantizer),
    "dequantize_abs_max": _dequantizer,
    "dequantize_linear": _dequantizer,
    "fake_channel_wise_dequantize_max_abs": _dequantizer,
    "fake_dequantize_max_abs": _dequantizer,
}
_RULES = _SPLIT | {"multiply": _absorb_step, "relu": _merge_relu}
_RULES |= dict.fromkeys((*CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS, "matmul"), _absorb_step)
