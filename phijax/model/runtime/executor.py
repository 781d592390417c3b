"""Runs a plain call as launches of native kernels, so that a new shape compiles nothing.

The executor stops at a node that needs values, as NMS, a branch and a loop do, and at one that has
no kernels.
"""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from phijax.core.choices import report_node
from phijax.core.compat import Tracer
from phijax.core.errors import Declined, TracedValueError
from phijax.core.launcher import Launcher, Schedule
from phijax.core.symbols import symbols_in
from phijax.core.threads import threads
from phijax.core.tuned_call import Abstract
from phijax.model.dialect.tensor_arrays import TensorArray
from phijax.model.ir.graph import Block, Node, Value
from phijax.model.runtime.calling import Values, call_text, describe
from phijax.model.runtime.recipes import Recipes, is_plain
from phijax.model.runtime.sizes import Sizes

MOST_PLANS = 256
"""How many planned runs of nodes a model keeps. Each is a table of a few kilobytes."""
UNCOMPILED_TRIPS = 1000
"""Python runs so many trips of a loop with the same shapes, before it pays to compile it."""

_PROCESS = os.getpid()

Explain = Callable[[Exception], Exception]


class _Run(NamedTuple):
    """The nodes up to `end`, for one set of shapes. It gives the `sizes` with no work.

    Attributes:
        structure: That of what it `makes`, and of its faults.
        notes: For each fault, the description of its node.
    """

    end: int
    schedule: Schedule
    reads: list[Value]
    makes: list[Value]
    structure: Any
    notes: list[str]
    sizes: Values


@dataclasses.dataclass
class _Loop:
    """What Python has run of one, with one set of shapes."""

    trips: int = 0


def _needs_values(node: Node, values: Values) -> bool:
    if node.role == "break" or node.blocks or node.op == "create_array":
        return True
    return TensorArray in map(type, map(values.get, node.reads))


def report_refusal(launcher: Launcher, node: Node, values: Values) -> None:
    """Tells `explain`, under whose trace this runs, if a plain call would compile the node."""

    def abstract(x: Any) -> Any:
        return launcher.variable(x.shape, x.dtype) if isinstance(x, Tracer) else x

    if _needs_values(node, values) or symbols_in([values[x] for x in node.reads]):
        return
    own = {x: jax.tree.map(abstract, values[x]) for x in node.reads if is_plain(values[x])}
    try:
        with launcher.planning() as steps:
            Recipes(launcher, most=0).plan(node, own, steps, None)
    except Declined as refusal:
        report_node(call_text(node, values), f"a plain call compiles it too: {refusal}")


class Executor:
    """For one graph with one set of weights.

    Attributes:
        declined: The nodes that it has left to XLA, each with the reason.
    """

    def __init__(self, launcher: Launcher, body: Block, constants: Values, sizes: Sizes) -> None:
        self._launcher, self._sizes = launcher, sizes
        self._recipes = Recipes(launcher, most=2 * sum(1 for _ in body.walk()))
        self._constants = {
            value: jax.tree.map(launcher.constant, x)
            for value, x in constants.items()
            if is_plain(x)
        }
        self._runs: Callable[..., list[_Run]] = functools.lru_cache(MOST_PLANS)(lambda *_: [])
        self._live: dict[tuple[Block, int], list[Value]] = {}
        self._loops = functools.lru_cache(MOST_PLANS)(lambda *_: _Loop())
        self._reading_counters: set[Node] = set()  # of loops, as sizes
        self.declined: dict[Node, str] = {}

    def leaves_alone(self, node: Node, values: Values) -> bool:
        """Whether a node at which it stops is called by itself, and not compiled."""
        if node.op == "while":
            is_forked = os.getpid() != _PROCESS  # XLA's threads are gone, so its programs may hang.
            return is_forked or self._loop(node, values).trips < UNCOMPILED_TRIPS
        return _needs_values(node, values) or node in self._reading_counters

    def note_trips(self, loop: Node, values: Values, count: int) -> None:
        self._loop(loop, values).trips += count

    def _loop(self, node: Node, values: Values) -> _Loop:
        return self._loops(node, *[self._sizes.key_of(x, values[x]) for x in node.reads])

    def run(self, block: Block, start: int, values: Values, explain: Explain) -> int:
        """Updates `values` by as many nodes from `start` on as it can, and gives the next one."""
        if (live := self._live.get((block, start))) is None:
            needed = (x for x in values if block.last_reads.get(x, -1) >= start)
            live = self._live[block, start] = [x for x in needed if x not in self._constants]
        types = tuple([self._sizes.key_of(value, values[value]) for value in live])
        settings = jax.default_matmul_precision.value, threads()
        slot = self._runs(block, start, types, settings)
        if not slot:
            slot.append(self._plan(block, start, {x: values[x] for x in live}, settings))
        end, schedule, reads, makes, structure, notes, sizes = slot[0]
        if end > start:
            results = schedule(jax.tree.leaves([values[value] for value in reads]))
            made, faults = structure.unflatten(results)
            for fault, note in zip(faults, notes, strict=True):
                if fault.failed:
                    (error := fault.error(fault.witness.real.item())).add_note(note)
                    raise explain(error)
            for value in live:
                if block.last_reads[value] < end:
                    del values[value]
            values.update(zip(makes, made, strict=True))
            values.update(sizes)
        return end

    def _plan(self, block: Block, start: int, given: Values, settings: Any) -> _Run:
        def abstract(x: Any) -> Abstract:
            return self._launcher.variable(x.shape, x.dtype)

        known = {value: x for value, x in given.items() if self._sizes.holds(value, x)}
        inputs = {
            v: jax.tree.map(abstract, x) for v, x in given.items() if v not in known and is_plain(x)
        }
        values, end, faults, notes = self._constants | known | inputs, start, [], []
        with self._launcher.planning() as steps:
            for node in block.nodes[start:]:
                if _needs_values(node, given) or node in self._reading_counters:
                    break
                count = len(steps)
                try:
                    own = self._recipes.plan(node, values, steps, settings)
                except (Declined, TracedValueError) as refusal:
                    if isinstance(refusal, Declined):
                        self.declined[node] = str(refusal)
                    else:
                        self._reading_counters.add(node)
                    del steps[count:]
                    break
                faults += own
                notes += [describe(node, values) for _ in own]
                end += 1
        nodes = block.nodes[start:end]
        made = [x for node in nodes for x in node.writes if block.last_reads.get(x, -1) >= end]
        sizes = self._sizes.among({x: values[x] for x in made})
        makes = [x for x in made if x not in sizes]
        reads = list({x: None for node in nodes for x in node.reads if x in inputs})
        outputs, structure = jax.tree.flatten(([values[x] for x in makes], faults))
        outputs = [x if isinstance(x, Abstract) else self._launcher.constant(x) for x in outputs]
        operands = jax.tree.leaves([inputs[x] for x in reads])
        schedule = self._launcher.schedule(steps, operands, outputs)
        return _Run(end, schedule, reads, makes, structure, notes, sizes)
