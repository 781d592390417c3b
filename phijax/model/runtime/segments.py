"""Runs a block as compiled segments. Most models are one segment.

A segment ends at a node that `graph_breaks` has marked, such as NMS, or at a branch or a loop that
turns out to need values. That node runs by itself, and the next segment starts.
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
from phijax.core.transforms import is_staging, is_within_trace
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

    explain: Callable[[Exception], Exception] = lambda error: error
    is_narrow_trace: bool = False
    executor: Executor | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class _Ending:
    """The static results of a segment: what it made that is still needed at the node `end`."""

    end: int
    names: list[Value]
    sizes: Values
    table: FaultTable


jax.tree_util.register_static(_Ending)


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
        # A transformation must try them, since some need no values of certain operands.
        breaks = () if block.breaks and is_within_trace() else block.breaks
        while start < len(block.nodes):
            if executor := caller.executor:
                start = executor.run(block, start, values, caller.explain)
                if start == len(block.nodes):
                    break
            node = block.nodes[start]
            # These are not worth a program, which the lengths of other values would compile anew.
            is_alone = start in breaks or node.op in ("narrow", "masked_select")
            if not (is_alone or (executor and executor.leaves_alone(node, values))):
                stop = _next_product(block, start, most) if executor else start + most
                stop = next((i for i in breaks if start < i < stop), stop)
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
            fixed = [value for value in live if value in self._constants]
            self._live[block, start] = fixed, [x for x in live if x not in self._constants]
        constants, variables = self._live[block, start]
        # Tensor arrays stay outside, or each new length would compile the segment again.
        given = [value for value in variables if not isinstance(values[value], TensorArray)]
        known = {value: values[value] for value in given if self.sizes.holds(value, values[value])}
        types = tuple([self.sizes.key_of(value, values[value]) for value in given])
        names = (*(value for value in given if value not in known), *constants)
        slot = self._programs(block, start, stop, names, types)
        if not slot:
            slot.append(self._compiled(block, range(start, stop), names, known))
        program = functools.partial(call_wide, slot[0]) if caller.is_narrow_trace else slot[0]
        arrays, status, ending = program(*map(values.get, names))
        made = zip(ending.names, _checked(status, ending.table, caller, arrays), strict=True)
        kept = {v: x for v, x in values.items() if block.last_reads.get(v, -1) >= ending.end}
        return kept | ending.sizes | dict(made), ending.end

    def _compiled(self, block: Block, span: range, names: tuple[Value, ...], known: Values) -> Any:
        """JAX keeps what it compiled while the function lives, so each shape gets its own."""

        def model(*arrays: Any) -> tuple[list[Any], Array | None, _Ending]:
            values, end = known | dict(zip(names, arrays, strict=True)), span.start
            count, faults = len(values), Faults(FaultTable())
            for node in block.nodes[span.start : span.stop]:
                if not all(value in values for value in node.reads):
                    break
                try:
                    trace_node(node, values, faults)
                except TracedValueError:
                    break
                if self._launcher and is_explaining("cpu") and mode_context.value == "auto":
                    report_refusal(self._launcher, node, values)
                end += 1
            made = {
                v: values[v] for v in list(values)[count:] if block.last_reads.get(v, -1) >= end
            }
            found = self.sizes.among(made) if end < len(block.nodes) else {}
            rest = [value for value in made if value not in found]
            results = jax.tree.map(as_values, [made[value] for value in rest])
            return results, faults.status, _Ending(end, rest, found, faults.table)

        return jax.jit(model)

    def _run_alone(self, node: Node, values: Values, caller: Caller) -> None:
        arguments = arguments_of(node, values)
        if node.op == "if":
            taken = node.blocks[0 if _holds(arguments["condition"], "if") else 1]
            bind(node, self(taken, [], caller, values), values)
        elif node.op == "while":
            state, trips = arguments["state"], 0
            while _holds(state[0], "while"):
                state, trips = self(node.blocks[0], state, caller, values), trips + 1
            if caller.executor:
                caller.executor.note_trips(node, values, trips)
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


def _checked(status: Array | None, table: FaultTable, caller: Caller, arrays: list[Any]) -> Any:
    return unless_faulty(status, lambda status: caller.explain(table.error_for(status)), arrays)


def _holds(condition: Any, op: str) -> bool:
    if (known := concrete(condition)) is None:
        raise needs_values(op)
    return bool(known.item())
