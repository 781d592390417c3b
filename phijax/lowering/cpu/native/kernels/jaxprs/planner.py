"""Plans the launches of a jaxpr.

Elementwise steps wait until something needs their values in memory. So a chain of them becomes one
launch, which reads its operands through any slices, broadcasts and transpositions before it.
"""

import dataclasses
import functools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, cast

import jax
import numpy as np

from phijax.core.contexts import setting
from phijax.core.dtypes import canonical
from phijax.core.eager_kernel import LARGE
from phijax.core.errors import Declined
from phijax.core.mode import mode_context
from phijax.core.opaque import KERNEL_PRIMITIVE
from phijax.core.shapes import broadcasts_to
from phijax.core.variants import require, variant_for
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.ir.conversions import has_vectors
from phijax.lowering.cpu.native.kernels.jaxprs.primitives import COPIES, GENERAL, MOVES
from phijax.lowering.cpu.native.kernels.jaxprs.views import (
    MOST_OPERANDS,
    View,
    apply_to_views,
    as_complex,
)
from phijax.lowering.cpu.native.language.elementwise import Reader, interpret
from phijax.lowering.cpu.native.runtime.launches import can_fuse, drop_unused, steps

_RULES = MOVES | COPIES | GENERAL
_tuned: ContextVar[list[Any]] = ContextVar("the steps and the results of each tuned planner")
_MOST_UNREAD = 8  # elements that are worth copying, for each that is gathered
_COMPLEX = {np.dtype("complex64"), np.dtype("complex128")}


@dataclasses.dataclass(eq=False)
class _Step:
    """An elementwise equation, and its result once that is in memory."""

    equation: Any
    operands: list[Any]
    view: View | None = None


def plan_jaxpr(closed: Any, operands: Sequence[Any]) -> list[nl.Tensor]:
    """It declines a step that no kernel has."""
    first, apply = len(steps.get()), functools.partial(_apply, {})
    values = interpret(closed, [View.of(x) for x in operands], apply)
    results = [_view(x, type).in_memory() for x, type in zip(values, closed.out_avals, strict=True)]
    drop_unused(first, results)
    return results


def plan_and_count(closed: Any, operands: Sequence[Any]) -> tuple[list[nl.Tensor], int, int]:
    """`plan_jaxpr`, and how many launches and passes over large arrays XLA's program would fuse."""
    first = len(steps.get())
    with setting(_tuned, tuned := list[Any]()):
        results = plan_jaxpr(closed, operands)
    unfused = {x.results[0].storage for launches, _ in tuned for x in launches}
    own = [x for x in steps.get()[first:] if x.results[0].storage not in unfused]
    least = max([LARGE, *(x.size // 4 for x in results)])
    passes = sum(any(x.size >= least for x in step.operands + step.results) for step in own)
    large = {x.storage for _, made in tuned for x in made if x.size >= LARGE}
    return results, len(own), passes + bool(passes and large - {x.storage for x in results})


def _apply(tables: dict[Any, View], equation: Any, operands: list[Any]) -> list[Any]:
    """A value is a `View`, a `_Step`, or a NumPy array. One of rank 0 stands for any shape.

    A value that no kernel can make is a `Declined`, which is raised only if a result needs it.
    """
    results = [x.aval for x in equation.outvars]
    try:
        require(all(isinstance(x.dtype, np.dtype) for x in results), "it makes a key")
        if not any(x.size for x in results):
            return [View.of(nl.Tensor(x.shape, x.dtype)) for x in results]
        if refusal := next((x for x in operands if isinstance(x, Declined)), None):
            raise refusal
        if equation.primitive.name == "gather" and isinstance(operands[0], View):
            operands = [_in_rows(operands[0], results[0], tables), *operands[1:]]
        return _values(equation, operands, results)
    except Declined as refusal:
        return [refusal] * len(results)


def _in_rows(table: View, result: Any, tables: dict[Any, View]) -> View:
    """A gather copies whole rows only if they are dense. All that read a table share its copy."""
    if not table.shape or table.strides[-1] <= 1 or table.type.size > _MOST_UNREAD * result.size:
        return table
    if (key := (table.tensor, table.start, table.shape, *table.strides)) not in tables:
        tables[key] = View.of(table.in_memory())
    return tables[key]


def _values(equation: Any, operands: list[Any], results: list[Any]) -> list[Any]:
    name, types, result = equation.primitive.name, [x.aval for x in equation.invars], results[0]
    require(name in COPIES or all(x.size for x in types), "an array is empty")
    if name == "complex" and (pairs := as_complex(result, *operands)):
        return [pairs]
    kinds = {x.dtype for x in (*types, *results)} - (_COMPLEX if name in MOVES else set())
    require(all(map(has_vectors, kinds)), "a type has no vectors")
    if name == KERNEL_PRIMITIVE:
        tensors = [x.in_memory() for x in map(_view, operands, types)]
        return list(map(View.of, _plan_kernel(equation.params["pair"], tensors)))
    if name not in _RULES:
        fit = all(
            x.ndim in (0, result.ndim) and broadcasts_to(x.shape, result.shape) for x in types
        )
        require(fit and len(results) == 1, f"kernels have no rule for {name}")
        is_constant = all(map(_is_number, operands))
        folded = Reader(0).apply(equation, list(operands))[0] if is_constant else None
        return [folded if _is_number(folded) else _Step(equation, operands)]
    if name in MOVES and _is_number(operands[0]):
        return operands[:1]
    is_light = name == "gather" and result.size < LARGE
    nl.prefer(name not in GENERAL or name == "reduce_sum" or is_light, f"XLA is faster for {name}")
    made = _RULES[name](result, *map(_view, operands, types), **equation.params)
    every = made if isinstance(made, list) else [made]
    return [x if isinstance(x, View) else View.of(x) for x in every]


def _view(x: Any, type: Any) -> View:
    if isinstance(x, Declined):
        raise x
    require(canonical(type.dtype) == type.dtype, "it would store 64 bits, which are off")
    if isinstance(x, _Step):
        x.view = x.view or _chain(x, type)
        return x.view
    return x if isinstance(x, View) else View.of(x).broadcast(type.shape, range(x.ndim))


def _chain(last: _Step, type: Any) -> View:
    order: dict[_Step, Any] = {}
    leaves: dict[int, View] = {}

    def visit(x: Any, own: Any) -> None:
        if isinstance(x, _Step) and x.view is None and own.shape == type.shape:
            if x not in order:
                for operand, variable in zip(x.operands, x.equation.invars, strict=True):
                    visit(operand, variable.aval)
                order[x] = None
        elif not _is_number(x) and id(x) not in leaves:
            view = _view(x, own)
            leaves[id(x)] = view.broadcast(type.shape, range(len(view.shape)))

    visit(last, type)
    require(len(leaves) <= MOST_OPERANDS, "the operands are too many")
    reader, numbers = Reader(len(leaves)), {key: i for i, key in enumerate(leaves)}
    for step in order:
        given = [
            numbers.get(id(x), order.get(x) if isinstance(x, _Step) else x) for x in step.operands
        ]
        (order[step],) = reader.apply(step.equation, given)
    function, views = reader.finish(order[last]), list(leaves.values())
    if function.result < len(views):
        return views[function.result]
    return View.of(apply_to_views(type, function, views))


def _is_number(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.ndim == 0


def _plan_kernel(pair: Any, tensors: list[nl.Tensor]) -> list[nl.Tensor]:
    """By its planner, or else from its definition."""
    try:
        require(pair.origin is None, "it is a transpose")
        planner = variant_for(pair.call.definition, "native").function
        with setting(can_fuse, False):
            first, results = len(steps.get()), pair.call.through(planner)(*tensors)
        _tuned.get([]).append((steps.get()[first:], results))
        return cast(list[nl.Tensor], results)
    except Declined:
        with mode_context("xla"):
            closed = jax.make_jaxpr(pair.call.plain)(*pair.call.operands)
        return plan_jaxpr(closed, tensors)
