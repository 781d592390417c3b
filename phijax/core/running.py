"""Runs an op's program and its checks. Shape arithmetic runs eagerly, even under jit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from phijax.core.binding import Layout
from phijax.core.compat import Tracer
from phijax.core.errors import ArgumentError
from phijax.core.promotion import by_name
from phijax.core.transforms import eager_context, has_tracer
from phijax.core.value_checks import Outcome, enforce

_LONGEST_SHAPE = 64


class Plan(NamedTuple):
    """A call once its arguments are read: it remains to run `program(*operands)`.

    Concrete operands go to `eager_program`, which differs where it looks for an overflow, and
    where a kernel may take a large call as a whole.
    """

    name: str
    program: Callable[..., Any]
    eager_program: Callable[..., Any]
    operands: list[Any]
    layout: Layout
    place: Any


def could_be_shapes(arrays: Any) -> bool:
    """Whether all of these arrays are as small as a shape or one of its sizes."""
    return all(
        x.ndim <= 1 and isinstance(x.size, int) and x.size <= _LONGEST_SHAPE
        for x in jax.tree.leaves(arrays)
    )


def run(plan: Plan, *operands: Any) -> Any:
    """The results of the call. Small ones of small concrete operands are concrete under jit too."""
    is_traced = plan.eager_program is not plan.program and has_tracer(operands)
    try:
        outcome = (plan.program if is_traced else plan.eager_program)(*operands)
        results = outcome.results if type(outcome) is Outcome else outcome
        first = results[0] if isinstance(results, (list, tuple)) and results else results
        if (
            isinstance(first, Tracer)
            and not has_tracer(operands)
            and could_be_shapes((operands, results))
        ):
            return _run_eagerly(plan, operands)
        if results is not outcome:
            enforce(outcome, _named(plan, operands) if outcome.checks else {}, plan.name)
    except ArgumentError as error:
        error.op = plan.name
        raise
    return results if plan.place is None else jax.device_put(results, plan.place)


def _named(plan: Plan, operands: Sequence[Any]) -> dict[str, Any]:
    named = dict(zip(plan.layout.operand_names, operands, strict=True))
    return by_name(named) if plan.layout.has_lists else named


def _run_eagerly(plan: Plan, operands: Sequence[Any]) -> Any:
    with eager_context():
        results = run(plan._replace(place=None), *jax.device_get(operands))
        return jax.tree.map(lambda x: x.addressable_data(0), results)
