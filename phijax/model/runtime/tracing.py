"""Runs nodes under a trace, with branches and loops as JAX's own where their conditions are traced.

What cannot be done without the values raises `TracedValueError`, on which `segments` takes over.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from phijax.core.errors import ArgumentError, TracedValueError
from phijax.core.value_checks import concrete
from phijax.core.width import narrow
from phijax.model.ir import Block, Node, substitute
from phijax.model.runtime.calling import Values, arguments_of, bind, call
from phijax.model.runtime.layout import channels_first
from phijax.model.runtime.tensor_arrays import TensorArray
from phijax.model.runtime.trip_count import UNKNOWN, TripCount, count_trips

MOST_UNROLLED = 10_000
_FEWEST_SCANNED = 3


def trace_node(node: Node, values: Values) -> None:
    if node.blocks:
        flow = _branch if node.op == "if" else _loop
        arguments = channels_first(arguments_of(node, values))
        bind(node, flow(node.blocks, values, **arguments), values)
    else:
        call(node, values)


def _trace_block(block: Block, outer: Values, state: list[Any]) -> list[Any]:
    values = {value: outer[value] for value in block.captured}
    values.update(zip(block.parameters, state, strict=True))
    for node in block.nodes:
        trace_node(node, values)
    results: list[Any] = channels_first(substitute(list(block.results), values.__getitem__))
    return results


def as_arrays(tree: Any) -> Any:
    """Literals as JAX holds them, so that none is narrowed unseen."""
    return jax.tree.map(lambda x: narrow("constant", x) if isinstance(x, np.ndarray) else x, tree)


def _branch(blocks: tuple[Block, ...], outer: Values, condition: Any) -> list[Any]:
    if (known := concrete(condition)) is not None:
        return _trace_block(blocks[0 if known.item() else 1], outer, [])
    # Jitted, so that each is traced once, however deep it lies.
    branches = [jax.jit(lambda b=block: as_arrays(_trace_block(b, outer, []))) for block in blocks]
    try:
        first, second = (branch.eval_shape() for branch in branches)
    except ArgumentError as error:  # It may lie in the branch that is not taken.
        raise needs_values("if") from error
    shapes = [a if a is not None else b for a, b in zip(first, second, strict=True)]
    filled = [lambda branch=branch: _like(shapes, branch(), "if") for branch in branches]
    results: list[Any] = lax.cond(condition.reshape(()), *filled)
    return results


def _loop(blocks: tuple[Block, ...], outer: Values, state: list[Any]) -> list[Any]:
    """The first trip is unrolled, since it gives shapes to what the loop collects."""
    body = blocks[0]
    for trip in range(MOST_UNROLLED):
        if (known := concrete(state[0])) is None:
            return _while_loop(body, outer, state)
        if not known.item():
            return state
        ahead = count_trips(body, outer, state) if trip == 1 else None
        if ahead and ahead.trips >= _FEWEST_SCANNED:
            with contextlib.suppress(TracedValueError):
                return _scan(body, outer, state, ahead)
        state = _trace_block(body, outer, state)
    raise needs_values("while")


def _scan(body: Block, outer: Values, state: list[Any], ahead: TripCount) -> list[Any]:
    roomy = [
        x.with_room(end.count) if isinstance(x, TensorArray) and _changes(body, i) else x
        for i, (x, end) in enumerate(zip(state, ahead.state, strict=True))
    ]
    start, step = _carried(body, outer, roomy)
    ends = lax.scan(lambda carry, _: (step(carry), None), start, length=ahead.trips)[0]
    for i, (end, counted) in enumerate(zip(ends, ahead.state, strict=True)):
        if not _changes(body, i):
            ends[i] = state[i]
        elif isinstance(end, TensorArray):
            ends[i] = TensorArray(end.items)
        elif counted is not UNKNOWN:
            ends[i] = counted
    return list(ends)


def _while_loop(body: Block, outer: Values, state: list[Any]) -> list[Any]:
    if any(x is None for x in state):
        state = _like(jax.eval_shape(lambda: _trace_block(body, outer, state)), state, "while")
    start, step = _carried(body, outer, state)
    ends = lax.while_loop(lambda carry: carry[0].reshape(()), step, start)
    return [end if _changes(body, i) else state[i] for i, end in enumerate(ends)]


def _changes(body: Block, position: int) -> bool:
    return position == 0 or body.results[position] is not body.parameters[position]


def _carried(
    body: Block, outer: Values, state: list[Any]
) -> tuple[list[Any], Callable[[list[Any]], list[Any]]]:
    """The part of the state that changes, with None for the rest, and its step."""

    def changing(items: list[Any]) -> list[Any]:
        return [as_arrays(x) if _changes(body, i) else None for i, x in enumerate(items)]

    def step(carry: list[Any]) -> list[Any]:
        items = [x if _changes(body, i) else state[i] for i, x in enumerate(carry)]
        return _like(carry, changing(_trace_block(body, outer, items)), "while")

    return changing(state), step


def _like(models: list[Any], items: list[Any], op: str) -> list[Any]:
    """`items` with zeros for those that are unset. The others must be shaped like the `models`."""

    def abstract(tree: Any) -> Any:
        leaves, structure = jax.tree.flatten(tree)
        return structure, [(x.shape, jax.dtypes.canonicalize_dtype(x.dtype, True)) for x in leaves]

    filled = [
        jax.tree.map(jnp.zeros_like, model) if item is None else item
        for model, item in zip(models, items, strict=True)
    ]
    if abstract(filled) != abstract(models):
        raise needs_values(op)
    return filled


def needs_values(op: str) -> TracedValueError:
    error = TracedValueError("condition", "a concrete one, where shapes change", "a traced one")
    error.op = op
    return error
