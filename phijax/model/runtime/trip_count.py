"""Finds how often a loop runs, where that follows from constants and shapes.

It runs the few nodes that the condition depends on, such as a counter, and none of the others.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from phijax.core.compat import Tracer
from phijax.core.parameters import read_int
from phijax.core.transforms import eager_context
from phijax.model.ir import Argument, Block, Node, Value, substitute
from phijax.model.passes.pruning import needed_for
from phijax.model.runtime.calling import Values, arguments_of, bind, call
from phijax.model.runtime.tensor_arrays import TensorArray

MOST_COUNTED = 100_000
UNKNOWN = object()


@dataclasses.dataclass
class Length:
    """Stands for a tensor array."""

    count: int


class TripCount(NamedTuple):
    trips: int
    state: list[Any]
    """At the end. An item is its value, a `Length`, or `UNKNOWN`."""


def count_trips(body: Block, outer: Values, state: list[Any]) -> TripCount | None:
    """None, unless the number of trips and the final length of each tensor array are known."""
    arrays = [p for p, x in zip(body.parameters, state, strict=True) if isinstance(x, TensorArray)]
    needed = _needed(body, [body.parameters[0], *arrays])
    nodes = [node for node in body.nodes if not needed.isdisjoint(node.writes)]
    values = {value: _abstract(outer[value]) for value in body.captured}
    # Within the loop, even the shape of a traced value may change.
    state = [UNKNOWN if _is_hidden(x := _abstract(item)) else x for item in state]
    with eager_context():
        for trips in range(MOST_COUNTED):
            values.update(zip(body.parameters, state, strict=True))
            if any(_is_hidden(values[value]) for value in (body.parameters[0], *arrays)):
                break
            if not state[0].item():
                return TripCount(trips, state)
            for node in nodes:
                _step(node, values)
            state = [
                substitute(result, values.__getitem__) if parameter in needed else UNKNOWN
                for parameter, result in zip(body.parameters, body.results, strict=True)
            ]
    return None


def _needed(body: Block, wanted: list[Value]) -> set[Value]:
    sources: dict[Value, Iterable[Argument]] = {
        parameter: [result] for parameter, result in zip(body.parameters, body.results, strict=True)
    }
    for node in body.nodes:
        is_write = node.op == "array_write"  # What it writes has no bearing on the length.
        reads = [node.arguments["array"], node.arguments["i"]] if is_write else node.reads
        sources.update(dict.fromkeys(node.writes, reads))
    return needed_for(wanted, lambda value: sources.get(value, ()))


def _abstract(value: Any) -> Any:
    if not isinstance(value, TensorArray):
        return value
    return Length(len(value.items)) if value.filled is None else UNKNOWN


def _is_hidden(value: Any) -> bool:
    return any(x is UNKNOWN or isinstance(x, Tracer) for x in jax.tree.leaves(value))


def _step(node: Node, values: Values) -> None:
    values.update(dict.fromkeys(node.writes, UNKNOWN))
    if node.blocks:
        return
    if node.op == "array_write":
        array, i = (substitute(node.arguments[name], values.__getitem__) for name in ("array", "i"))
        if not _is_hidden([array, i]):
            bind(node, [Length(max(array.count, read_int("i", i) + 1))], values)
        return
    operands = jax.tree.leaves(arguments_of(node, values))
    if node.op == "array_length" and isinstance(operands[0], Length):
        bind(node, [np.array([operands[0].count])], values)
    elif not any(x is UNKNOWN or isinstance(x, Length) for x in operands) and (
        node.op in ("shape", "shape64", "numel") or not _is_hidden(operands)
    ):
        call(node, values)
