"""Runs a block as compiled segments. Most models are one segment.

A segment is traced until a node needs values that are not known yet, as NMS does. The graph breaks
there: the node runs by itself, and the next segment starts.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
from jax import Array

from phijax.core.choices import is_explaining
from phijax.core.eager_kernel import sparing_compilation
from phijax.core.errors import TracedValueError
from phijax.core.launcher import Launcher
from phijax.core.mode import mode_context
from phijax.core.symbols import as_values
from phijax.core.transforms import is_staging
from phijax.core.value_checks import concrete
from phijax.core.wide_call import call_wide
from phijax.model.dialect.tensor_arrays import TensorArray
from phijax.model.ir.graph import Block, Node, Value, substitute
from phijax.model.runtime.calling import Values, arguments_of, bind, call
from phijax.model.runtime.executor import Executor, report_refusal
from phijax.model.runtime.faults import Faults, FaultTable
from phijax.model.runtime.raising import unless_faulty
from phijax.model.runtime.sizes import Sizes
from phijax.model.runtime.tracing import needs_values, trace_node

MOST_PROGRAMS = 128
"""How many compiled segments a model keeps. A process can map only so many."""
MOST_NODES = 1500
"""About how many a segment has. XLA's time to compile a longer one grows faster than it does."""

_PRODUCTS = "fused_conv", "fused_conv_sequence", "fused_conv_transpose", "fused_matmul"


class Caller(NamedTuple):
    """What a run must know of the call.

    Attributes:
        explain: Turns the error of a fault into the one to raise.
        is_narrow_trace: Whether it is under a transformation that has 64-bit types off.
        executor: For a plain call on one CPU.
    """

    explain: Callable[[Exception], Exception]
    is_narrow_trace: bool
    executor: Executor | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class _Known:
    values: Values


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class _Segment:
    """What a segment made that is still needed at the node `end`."""

    arrays: list[Any]
    status: Array | None
    names: tuple[Value, ...] = dataclasses.field(metadata={"static": True})
    sizes: _Known = dataclasses.field(metadata={"static": True})
    end: int = dataclasses.field(metadata={"static": True})
    table: FaultTable = dataclasses.field(metadata={"static": True})


class Runner:
    """Owns the compiled segments of one graph, and drops those that were not used for longest.

    Args:
        constants: The values whose shapes never change.
        launcher: That of plain calls, for `explain`.
    """

    def __init__(self, constants: Iterable[Value], launcher: Launcher | None = None) -> None:
        self._constants, self._launcher = frozenset(constants), launcher
        self._live: dict[tuple[Block, int], tuple[list[Value], list[Value]]] = {}
        self.sizes = Sizes()
        self._programs: Callable[..., list[Any]] = functools.lru_cache(MOST_PROGRAMS)(lambda *_: [])

    def __call__(
        self, block: Block, state: list[Any], caller: Caller, outer: Values | None = None
    ) -> list[Any]:
        values = {value: outer[value] for value in block.captured} if outer else {}
        values.update(zip(block.parameters, state, strict=True))
        start, most = 0, MOST_NODES
        if len(block.nodes) > most and is_staging():
            most = len(block.nodes)  # It is one program anyway, in which sizes must stay known.
        while start < len(block.nodes):
            if executor := caller.executor:
                start = executor.run(block, start, values, caller.explain)
                if start == len(block.nodes):
                    break
            node = block.nodes[start]
            # These are not worth a program, which the lengths of other values would compile anew.
            is_alone = node.op in ("narrow", "masked_select")
            if not (is_alone or (executor and executor.leaves_alone(node, values))):
                stop = _next_product(block, start, most) if executor else start + most
                values, start = self._run_segment(block, start, stop, values, caller)
                if start == stop:
                    continue
            if start < len(block.nodes):
                self._run_alone(block.nodes[start], values, caller)
            start += 1
        results: list[Any] = substitute(list(block.results), values.__getitem__)
        return results

    def _run_segment(
        self, block: Block, start: int, stop: int, values: Values, caller: Caller
    ) -> tuple[Values, int]:
        if (block, start) not in self._live:
            live = [value for value in values if block.last_reads.get(value, -1) >= start]
            is_constant = self._constants.__contains__
            self._live[block, start] = (
                [*filter(is_constant, live)],
                [v for v in live if not is_constant(v)],
            )
        constants, variables = self._live[block, start]
        # Tensor arrays stay outside, or each new length would compile the segment again.
        given = [value for value in variables if not isinstance(values[value], TensorArray)]
        known = {value: values[value] for value in given if self.sizes.holds(value, values[value])}
        types = tuple([self.sizes.key_of(value, values[value]) for value in given])
        names = (*(value for value in given if value not in known), *constants)
        slot = self._programs(block, start, stop, names, types)
        if not slot:
            slot.append(
                _compiled(block, range(start, stop), names, known, self.sizes, self._launcher)
            )
        program, arrays = slot[0], [*map(values.get, names)]
        segment = call_wide(program, *arrays) if caller.is_narrow_trace else program(*arrays)
        arrays = _checked(segment.status, segment.table, caller, segment.arrays)
        kept = {v: x for v, x in values.items() if block.last_reads.get(v, -1) >= segment.end}
        return kept | segment.sizes.values | dict(
            zip(segment.names, arrays, strict=True)
        ), segment.end

    def _run_alone(self, node: Node, values: Values, caller: Caller) -> None:
        arguments = arguments_of(node, values)
        if node.op == "if":
            taken = node.blocks[0 if _holds(arguments["condition"], "if") else 1]
            bind(node, self(taken, [], caller, values), values)
        elif node.op == "while":
            state = arguments["state"]
            trips = caller.executor.trips_of(node, values) if caller.executor else [0]
            while _holds(state[0], "while"):
                state = self(node.blocks[0], state, caller, values)
                trips[0] += 1
            bind(node, state, values)
        else:
            faults = Faults(FaultTable())
            with faults.of(node, values), sparing_compilation(caller.executor is not None):
                call(node, values)
            made = [value for value in node.writes if value in values]
            arrays = _checked(faults.status, faults.table, caller, [values[v] for v in made])
            values.update(zip(made, arrays, strict=True))


def _next_product(block: Block, start: int, most: int) -> int:
    """Where the executor takes over again. The light nodes before that are best fused by XLA."""
    later = range(start + 1, min(start + most, len(block.nodes)))
    return next((i for i in later if block.nodes[i].op in _PRODUCTS), start + most)


def _compiled(
    block: Block,
    span: range,
    names: tuple[Value, ...],
    known: Values,
    sizes: Sizes,
    launcher: Launcher | None,
) -> Callable[..., Any]:
    """JAX keeps what it compiled for as long as the function lives, so each shape gets its own."""

    def model(*arrays: Any) -> _Segment:
        values, end = known | dict(zip(names, arrays, strict=True)), span.start
        count, faults = len(values), Faults(FaultTable())
        for node in block.nodes[span.start : span.stop]:
            if not all(value in values for value in node.reads):
                break
            try:
                trace_node(node, values, faults)
            except TracedValueError:
                break
            if launcher and is_explaining("cpu") and mode_context.value == "auto":
                report_refusal(launcher, node, values)
            end += 1
        made = {v: values[v] for v in list(values)[count:] if block.last_reads.get(v, -1) >= end}
        found = sizes.among(made) if end < len(block.nodes) else {}
        rest = tuple(value for value in made if value not in found)
        results = jax.tree.map(as_values, [made[value] for value in rest])
        return _Segment(results, faults.status, rest, _Known(found), end, faults.table)

    return jax.jit(model)


def _checked(status: Array | None, table: FaultTable, caller: Caller, arrays: list[Any]) -> Any:
    return unless_faulty(status, lambda status: caller.explain(table.error_for(status)), arrays)


def _holds(condition: Any, op: str) -> bool:
    if (known := concrete(condition)) is None:
        raise needs_values(op)
    return bool(known.item())
