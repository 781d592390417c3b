"""Runs an op's program: with 64 bits where they are needed, and eagerly for shape arithmetic."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from phijax.core.binding import Layout, Slot
from phijax.core.compat import Tracer
from phijax.core.dtypes import INTEGER
from phijax.core.errors import ArgumentError
from phijax.core.promotion import by_name
from phijax.core.transforms import eager_context, has_tracer, is_staging, is_transformed
from phijax.core.value_checks import Outcome, enforce
from phijax.core.width import narrow_results, x64

_LONGEST_SHAPE = 64


class Plan(NamedTuple):
    """A call once its arguments are read: it remains to run `program(*operands)`."""

    name: str
    program: Callable[..., Any]
    operands: list[Any]
    layout: Layout
    is_wide: bool
    place: Any


def needs_64_bits(slots: Sequence[Slot], operands: Sequence[Any]) -> bool:
    """Whether these operands meet in a 64-bit integer type that JAX has switched off."""
    if x64.value:
        return False
    integers = [
        np.dtype("int64") if slot.kind.width == "summed" and x.dtype.itemsize == 4 else x.dtype
        for slot, operand in zip(slots, operands, strict=True)
        for x in jax.tree.leaves(operand)
        if x.dtype in INTEGER and slot.kind.width != "index"
    ]
    return bool(integers) and np.result_type(*integers).itemsize == 8


def could_be_shapes(arrays: Any) -> bool:
    """Whether all of these arrays are as small as a shape or one of its sizes."""
    return all(
        x.ndim <= 1 and isinstance(x.size, int) and x.size <= _LONGEST_SHAPE
        for x in jax.tree.leaves(arrays)
    )


def run(plan: Plan, *operands: Any) -> Any:
    """The results of the call. Small ones of small concrete operands are concrete under jit too."""
    try:
        if plan.is_wide and not is_transformed(operands):
            # JAX remembers the dtype that it last gave a NumPy array, so those are copied.
            copies = jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, operands)
            with x64(True):
                results = _checked(plan, copies)
            results = narrow_results(results)
        else:
            results = _checked(plan, operands)
    except ArgumentError as error:
        error.op = plan.name
        raise
    if plan.place is None or (is_staging() and not has_tracer(results)):
        return results
    return jax.device_put(results, plan.place)


def _run_eagerly(plan: Plan, operands: Sequence[Any]) -> Any:
    with eager_context():
        results = run(plan._replace(place=None), *jax.device_get(operands))
        return jax.tree.map(lambda x: x.addressable_data(0), results)


def _checked(plan: Plan, operands: Sequence[Any]) -> Any:
    outcome = plan.program(*operands)
    results = outcome.results if type(outcome) is Outcome else outcome
    first = results[0] if isinstance(results, list | tuple) and results else results
    if (
        isinstance(first, Tracer)
        and not has_tracer(operands)
        and could_be_shapes((operands, results))
    ):
        return _run_eagerly(plan, operands)
    if results is not outcome:
        names = [slot.name for slot in plan.layout.operands]
        enforce(outcome, by_name(dict(zip(names, operands, strict=True))), plan.name)
    return results
