"""Plans an eager call as a whole: for its first runs, and for its compiled program."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax

from phijax.core.contexts import setting
from phijax.core.dtypes import INEXACT
from phijax.core.eager_kernel import EagerCall, Flattened, whole_program
from phijax.core.errors import Declined
from phijax.core.variants import require
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.jaxprs.planner import plan_and_count
from phijax.lowering.cpu.native.kernels.jaxprs.pointwise import plan_pointwise
from phijax.lowering.cpu.native.kernels.jaxprs.primitives import COPIES, MOVES
from phijax.lowering.cpu.native.kernels.jaxprs.views import View, assemble
from phijax.lowering.cpu.native.language.elementwise import interpret
from phijax.lowering.cpu.native.runtime.launches import Launch, drop_unused, must_beat_xla, steps

_MOST_LAUNCHES = 4  # Twice that for a large call, for which XLA would wake another thread.
_EXACT = {*MOVES, *COPIES, "gather", "select_n", "stop_gradient", "copy", "pad_axes", "take_rows"}


def plan_eager(call: EagerCall, operands: Sequence[Any], is_spared: bool) -> tuple[Any, bool]:
    """A plan that does not last may only round nothing, so that XLA gives the same bits later."""
    if not is_spared:
        with contextlib.suppress(Declined):
            return _lasting(None, call, operands), True
    require(is_spared or _is_exact(call.trace().jaxpr), "XLA may round otherwise")
    return _finished(_results(call, operands, is_limited=False), operands, 0), False


@nl.planner(whole_program, "any")
def _lasting(_: Any, call: EagerCall, operands: Sequence[Any]) -> Any:
    first = len(steps.get())
    with setting(must_beat_xla, call.is_large):
        results = _finished(_results(call, operands, is_limited=True), operands, first)
    are_launches = all(isinstance(x, Launch) and not x.aliases for x in steps.get()[first:])
    require(are_launches, "a step of it has no kernel")
    return results


def _results(call: EagerCall, operands: Sequence[Any], is_limited: bool) -> Any:
    op = call.op
    if op.is_pointwise:
        with contextlib.suppress(Declined):
            return plan_pointwise(Flattened(op.program, call.structure), operands, call.types)
    if op.untraced and all(x.dtype == "float32" and x.size and not x.weak_type for x in call.types):
        with contextlib.suppress(Declined):
            return Flattened(op.untraced, call.structure)(*operands)
    require(call.is_plain(), "its results are for JAX to make")
    closed = (traced := call.trace()).jaxpr
    results, count, passes = plan_and_count(closed, operands)
    is_few = passes <= 1 and count <= _MOST_LAUNCHES * (1 + call.is_large)
    require(is_few or not is_limited, "XLA fuses it")
    return jax.tree.unflatten(traced.out_tree, results)


def _finished(results: Any, operands: Sequence[Any], first: int) -> Any:
    """Each result gets memory of its own, since any array may be donated later."""
    taken = {x.storage for x in operands}

    def own(x: nl.Tensor) -> nl.Tensor:
        if x.size and (x.storage in taken or x.storage.array is not None):
            x = assemble(x, [(View.of(x), [0] * x.ndim)])
        taken.add(x.storage)
        return x

    results = jax.tree.map(own, results)
    drop_unused(first, jax.tree.leaves(results))
    return results


def _is_exact(closed: Any) -> bool:
    """Whether its floats are only moved."""
    names = set()

    def note(equation: Any, _: Any) -> list[None]:
        if any(x.aval.dtype in INEXACT for x in equation.outvars):
            names.add(str(equation.params.get("pair", equation.primitive.name)))
        return [None] * len(equation.outvars)

    interpret(closed, [None] * len(closed.in_avals), note)
    return names <= _EXACT
