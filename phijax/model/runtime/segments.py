"""Runs a block as compiled segments. Most models are one segment.

A segment is traced until a node needs values that are not known yet, as NMS does. The graph breaks
there: the node runs by itself, and the next segment starts.
"""

import dataclasses
import functools
from typing import Any

import jax

from phijax.core.errors import TracedValueError
from phijax.core.value_checks import concrete
from phijax.model.ir import Block, Node, Value, substitute
from phijax.model.runtime.calling import Values, arguments_of, bind, call
from phijax.model.runtime.layout import channels_first
from phijax.model.runtime.tensor_arrays import TensorArray
from phijax.model.runtime.tracing import as_arrays, needs_values, trace_node


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class _Segment:
    """What a segment made that is still needed at the node `end`."""

    arrays: list[Any]
    names: tuple[Value, ...] = dataclasses.field(metadata={"static": True})
    end: int = dataclasses.field(metadata={"static": True})


class Runner:
    """Owns the compiled segments of one model, so that they go when it does."""

    def __init__(self) -> None:
        # JAX keeps a cache for each function object, and the partial is a new one.
        self._segment = jax.jit(functools.partial(model_segment), static_argnums=(0, 1, 2))

    def __call__(self, block: Block, state: list[Any], outer: Values | None = None) -> list[Any]:
        values = {value: outer[value] for value in block.captured} if outer else {}
        values.update(zip(block.parameters, state, strict=True))
        start = 0
        while start < len(block.nodes):
            values = {v: x for v, x in values.items() if block.last_reads.get(v, -1) >= start}
            # Tensor arrays stay outside, or each new length would compile the segment again.
            given = {v: x for v, x in values.items() if not isinstance(x, TensorArray)}
            segment = self._segment(block, start, tuple(given), list(given.values()))
            values.update(zip(segment.names, segment.arrays, strict=True))
            if segment.end < len(block.nodes):
                self._run_alone(block.nodes[segment.end], values)
            start = segment.end + 1
        results = substitute(list(block.results), values.__getitem__)
        return list(jax.tree.map(_on_device, results))

    def _run_alone(self, node: Node, values: Values) -> None:
        arguments = arguments_of(node, values)
        if node.op == "if":
            taken = node.blocks[0 if _holds(arguments["condition"], "if") else 1]
            bind(node, self(taken, [], values), values)
        elif node.op == "while":
            state = arguments["state"]
            while _holds(state[0], "while"):
                state = self(node.blocks[0], state, values)
            bind(node, state, values)
        else:
            call(node, values)
            values.update({value: channels_first(values.get(value)) for value in node.writes})


def model_segment(
    block: Block, start: int, names: tuple[Value, ...], arrays: list[Any]
) -> _Segment:
    values, end = dict(zip(names, arrays, strict=True)), start
    for node in block.nodes[start:]:
        if not all(value in values for value in node.reads):
            break
        try:
            trace_node(node, values)
        except TracedValueError:
            break
        end += 1
    made = tuple(v for v in list(values)[len(names) :] if block.last_reads.get(v, -1) >= end)
    return _Segment(as_arrays(channels_first([values[value] for value in made])), made, end)


def _on_device(x: Any) -> Any:
    return x if isinstance(x, jax.Array) else jax.numpy.asarray(as_arrays(x))


def _holds(condition: Any, op: str) -> bool:
    if (known := concrete(condition)) is None:
        raise needs_values(op)
    return bool(known.item())
