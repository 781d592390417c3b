"""Times each node of a model's optimised graph by itself."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax

from phijax.core.width import x64
from phijax.model.ir.graph import Block
from phijax.model.model import Model
from phijax.model.passes.pipelines import Level
from phijax.model.plan import Plan
from phijax.model.runtime.calling import call_text
from phijax.model.runtime.segments import Caller, Runner

_REPEATS = 5


def seconds_of(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def node_times(model: Model, inputs: Sequence[Any]) -> list[tuple[float, str]]:
    """The shortest time of each node, and its description. A branch or a loop is one node.

    Each is compiled and called alone, so the sum is more than the time of the whole model.
    The model must have been called, which shows whether its passes apply.
    """
    level: Level = "as written" if model._program.runs_as_written else "fused"
    plan = model._program.plan(level, False, jax.default_backend())
    weights = model._weights_for(model.params)
    with x64(True):
        return _times(plan, [*jax.device_put(list(inputs)), *plan.constants(weights, Caller())])


def _times(plan: Plan, state: list[Any]) -> list[tuple[float, str]]:
    values, times = dict(zip(plan.body.parameters, [*state, jax.random.key(0)], strict=True)), []
    for i, node in enumerate(plan.body.nodes):
        made = tuple(value for value in node.writes if value in plan.body.last_reads)
        run = functools.partial(Runner(()), Block((node,), (), made), [], Caller(), values)
        values.update(zip(made, run(), strict=True))
        cost = min(seconds_of(run) for _ in range(_REPEATS))
        times.append((cost, call_text(node, values)))
        for value in node.reads:
            if plan.body.last_reads[value] == i:
                del values[value]
    return times


def nodes_left_to_xla(model: Model) -> list[str]:
    """Those that the plain calls so far had to compile, each with the reason."""
    executors = model._weights_for(model.params).executors.values()
    return [f"{x.name} = {x.op}: {why}" for own in executors for x, why in own.declined.items()]
