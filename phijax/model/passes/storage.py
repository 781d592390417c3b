"""Keeps the operands of fused products in 8 or 16 bits, for the kernels that multiply those.

Up to here, all is float32. An activation that a quantizer has rounded becomes bytes, and the
weights that it meets are packed as the levels which they were made of. Weights that came from half
precision return to it. Fused ops convert as they load and store, and any other gets a cast.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from phijax import ops
from phijax.definitions.quantization import TIES_TO_EVEN
from phijax.definitions.storage import BYTES, HALVES, NARROW
from phijax.lowering.backends import Backend
from phijax.model.dialect import quantized
from phijax.model.dialect.formula import Formula, Slot
from phijax.model.dialect.quantized import nearest_level
from phijax.model.ir.graph import Argument, Graph, Node, Value, values_in
from phijax.model.passes.patterns import is_float32, result_of
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite

_WEIGHTS = {"fused_conv": "filter", "fused_conv_transpose": "filter", "fused_matmul": "w"}
_FORMULAS = dict.fromkeys(_WEIGHTS, "epilogue") | {"fused_elementwise": "formula"}
_AFFINE = ops.add, ops.multiply
_ROUGH: dict[Any, Any] = {
    ops.hardswish: quantized.rough_hardswish,
    ops.relu: quantized.rough_relu,
    ops.relu6: quantized.rough_relu6,
}


def narrow_storage(graph: Graph, backend: Backend, has_levels: bool) -> Graph:
    """Without `has_levels`, as for weights that are traced, quantized products stay float32."""
    nodes = list(graph.body.walk())
    if not any(_byte_for(node) or any(x.dtype in HALVES for x in node.reads) for node in nodes):
        return graph
    operands = {x.arguments["x"] for x in nodes if x.op in _WEIGHTS and has_levels}
    casts = (x for x in nodes if x.op == "cast" and result_of(x).dtype in BYTES and has_levels)
    operands |= {value for cast in casts for value in cast.reads}
    graph = rewrite(graph, dict.fromkeys(_FORMULAS, functools.partial(_to_bytes, wanted=operands)))
    rule = functools.partial(_narrow_operands, backend=backend)
    graph = rewrite(graph, dict.fromkeys(_FORMULAS, rule) | {"cast": _narrow_result})
    return _in_pairs(graph) if backend.multiplies("bfloat16") else graph


def _in_pairs(graph: Graph) -> Graph:
    """Stores in bfloat16 what only products in bfloat16 read."""
    wanted, others = set[Value](), {*values_in(graph.body.results)}
    for node in graph.body.walk():
        others.update(x for block in node.blocks for x in values_in(block.results))
        given = dict(node.arguments)
        if node.op in _WEIGHTS:
            given.pop("extras", None)
            if given[_WEIGHTS[node.op]].dtype == "bfloat16" and _has_pairs(node):
                wanted.add(given.pop("x"))
        others.update(values_in(given.values()))
    wanted -= others

    def store(rewriter: Rewriter, node: Node) -> Replacement:
        is_wanted = (out := result_of(node)) in wanted and is_float32(out)
        return [_stored_as(rewriter, node, "bfloat16")] if is_wanted else None

    return rewrite(graph, dict.fromkeys(_FORMULAS, store)) if wanted else graph


def _byte_for(node: Node) -> str | None:
    """The dtype that holds its results, if they are levels."""
    formula = node.arguments.get(_FORMULAS.get(node.op, ""))
    if not (formula and formula.steps and formula.steps[-1][0] is nearest_level):
        return None
    return byte_for(formula.steps[-1][1])


def byte_for(rounding: dict[str, Any]) -> str | None:
    """For the arguments of a `nearest_level`."""
    lowest, highest = rounding["lowest"], rounding["highest"]
    fitting = (x for x in BYTES[::-1] if np.iinfo(x).min <= lowest and highest <= np.iinfo(x).max)
    return next(fitting, None)


def _to_bytes(rewriter: Rewriter, node: Node, wanted: set[Value]) -> Replacement:
    if not ((out := result_of(node)) in wanted and (dtype := _byte_for(node))):
        return None
    *steps, (_, rounding) = node.arguments[name := _FORMULAS[node.op]].steps
    count = len(node.arguments.get("operands") or [None, *node.arguments["extras"]])
    as_stored = {
        "x": Slot(count + len(steps) - 1),
        "lowest": np.iinfo(dtype).min,
        "highest": np.iinfo(dtype).max,
        "round_type": TIES_TO_EVEN,
    }
    steps = _roughly(steps) + ([] if rounding == as_stored else [(nearest_level, rounding)])
    node = node.with_arguments(**{name: Formula(steps)})
    return [rewriter.emit("cast", out, x=_stored_as(rewriter, node, dtype), dtype=out.dtype)]


def _roughly(steps: Sequence[Any]) -> list[Any]:
    """For a result of 8 or 16 bits, if no later step could tell the difference."""
    is_plain = all(op in _ROUGH or op in _AFFINE for op, _ in steps)
    return [(_ROUGH.get(op, op) if is_plain else op, given) for op, given in steps]


def _stored_as(rewriter: Rewriter, node: Node, dtype: str) -> Value:
    like = dataclasses.replace(result_of(node), dtype=np.dtype(dtype))
    return rewriter.emit(node.op, like, **node.arguments | {"dtype": dtype})


def _narrow_result(rewriter: Rewriter, node: Node) -> Replacement:
    x, dtype = node.arguments["x"], result_of(node).dtype
    cast = rewriter.producer(x, "cast")
    if cast and cast.reads and is_float32(x) and cast.reads[0].dtype == dtype and dtype in BYTES:
        return [cast.reads[0]]
    producer = rewriter.sole_producer(x, *_FORMULAS)
    if not (producer and is_float32(x) and dtype in HALVES):
        return None
    return [_stored_as(rewriter, producer, str(dtype))]


def _narrow_operands(rewriter: Rewriter, node: Node, backend: Backend) -> Replacement:
    def narrow(x: Argument) -> Argument:
        if isinstance(x, list):
            return [*map(narrow, x)]
        cast = rewriter.producer(x, "cast")
        return cast.reads[0] if cast and cast.reads and cast.reads[0].dtype in NARROW else x

    names = node.arguments.keys() & {"x", "extras", "operands"}
    given = node.arguments | {name: narrow(node.arguments[name]) for name in names}
    if any(x.dtype in NARROW for x in values_in([given.get("operands")])):
        given.setdefault("dtype", "float32")
    if pack := rewriter.producer(given.get("packed"), "pack_filter", "pack_matrix"):
        weights = given[_WEIGHTS[node.op]]
        if getattr(given["x"], "dtype", None) in BYTES:
            changes = {"levels": _levels(rewriter, weights)}
        else:
            may_round = backend.multiplies if _has_pairs(node) else lambda _: False
            given[_WEIGHTS[node.op]] = weights = _in_half(rewriter, weights, may_round) or weights
            changes = {"weights": weights}
            if (formula := given.get("epilogue")) and _is_widened(rewriter, node):
                given["epilogue"] = Formula(_roughly(formula.steps))
        given["packed"] = rewriter.emit(pack.op, result_of(pack), **pack.arguments | changes)
    return [rewriter.emit(node.op, result_of(node), **given)]


def _has_pairs(node: Node) -> bool:
    """Whether its sums can be split into them."""
    shape = node.arguments[_WEIGHTS[node.op]].shape or (None, None)
    inputs, height = (*shape[1:], None)[:2] if node.op == "fused_conv" else (shape[0], 1)
    return inputs is not None and inputs > 1 and (inputs % 2 == 0 or (height or 0) > 1)


def _is_widened(rewriter: Rewriter, node: Node) -> bool:
    """Whether the graph has it in half precision."""
    weights = node.arguments[_WEIGHTS[node.op]]
    while step := rewriter.producer(weights, "scale_axis", "transpose_matrix"):
        weights = step.arguments["x"]
    return bool(rewriter.producer(weights, "cast_constant"))


def _levels(rewriter: Rewriter, weights: Value) -> Value:
    """What is left without their scales. Whether it is whole shows only when it is packed."""
    if moved := rewriter.producer(weights, "transpose_matrix"):
        return rewriter.emit(moved.op, weights, x=_levels(rewriter, moved.arguments["x"]))
    scaled = rewriter.producer(weights, "scale_axis", "dequantize_constant")
    return _levels(rewriter, scaled.arguments["x"]) if scaled else weights


def _in_half(rewriter: Rewriter, weights: Value, may_round: Callable[[Any], bool]) -> Value | None:
    """Weights with a scale folded in are rounded once more, where that makes them faster."""
    step = rewriter.producer(weights, "cast_constant", "scale_axis", "transpose_matrix")
    if not step or step.op == "cast_constant":
        return step.reads[0] if step else None
    before = _in_half(rewriter, step.arguments["x"], may_round)
    if not before or (step.op == "scale_axis" and not may_round(before.dtype)):
        return None
    like = dataclasses.replace(weights, dtype=before.dtype)
    return rewriter.emit("cast_constant", like, x=weights, dtype=before.dtype)
