"""Lets a repeated eager call go straight to its compiled program.

Reading arguments, and sending a Python number to the device, each cost more than a whole small
op. So both are done once for each fingerprint: all of a call but the contents of its arrays.
"""

from __future__ import annotations

import functools
import marshal
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from phijax.core.parameters import read_abstract
from phijax.core.running import Plan, could_be_shapes, run
from phijax.core.transforms import is_staging, to_device
from phijax.core.value_checks import Outcome
from phijax.core.width import x64
from phijax.interop.conversion import NUMBER_TYPES

_LIMIT = 1024
_ATOMS = frozenset((*NUMBER_TYPES, str, type(None)))
_SEQUENCES = frozenset((list, tuple))


class _Entry(NamedTuple):
    program: Callable[..., Any]
    pick_operands: Callable[[tuple[Any, ...]], tuple[Any, ...]]
    constants: tuple[Any, ...]


def with_dispatch_cache(definition: Callable[..., Any], plan_call: Callable[..., Plan]) -> Any:
    """A function with the signature of `definition`, which runs what `plan_call` gives."""
    cache: dict[Hashable, _Entry] = {}
    literals = _ATOMS  # Lists join once it is known that they hold no arrays, which marshal copies.

    # One more function call on the path to a cached program would show in the overhead.
    @functools.wraps(definition)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal literals
        values = (*args, *kwargs.values()) if kwargs else args
        parts = [x64.value, *kwargs]
        try:
            for value in values:  # Unlike ==, marshal tells 1 from 1.0 and 0.0 from -0.0.
                parts.append(marshal.dumps(value, 2) if type(value) in literals else value.aval)
            key: Hashable = tuple(parts)
        except (AttributeError, ValueError):
            key = _fingerprint(values, kwargs)
        if entry := cache.get(key):
            program, pick_operands, constants = entry
            return program(*pick_operands(values + constants))

        plan = plan_call(*args, **kwargs)
        results = run(plan, *plan.operands)
        if not plan.layout.has_lists:
            literals = _ATOMS | _SEQUENCES
        if key and (entry := _entry_for(plan, values)):
            if len(cache) >= _LIMIT:
                cache.clear()
            cache[key] = entry
        return results

    return call


def _fingerprint(values: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...] | None:
    """The slower fingerprint, which also knows dtypes and lists of arrays."""
    try:
        return (x64.value, *keywords, *map(_describe, values))
    except AttributeError:
        return None


def _describe(value: Any) -> Hashable:
    if _is_plain(value):
        return marshal.dumps(value, 2)
    if _is_dtype(value):
        return repr(value)
    described: Hashable = tuple(x.aval for x in value) if type(value) in _SEQUENCES else value.aval
    return described


def _entry_for(plan: Plan, values: tuple[Any, ...]) -> _Entry | None:
    """None, unless the fingerprint settles everything but the arrays on the device."""
    given = dict(enumerate(values))
    for slot in plan.layout.attributes:
        value = given.get(slot.position)
        is_abstract = slot.kind.read is read_abstract and isinstance(value, Array)
        if not (is_abstract or _is_plain(value) or _is_dtype(value)):
            return None
    positions: list[int] = []
    constants: list[Any] = []
    for slot, operand in zip(plan.layout.operands, plan.operands, strict=True):
        value = given.get(slot.position)
        if all(isinstance(x, Array) for x in (value if slot.kind.many and value else [value])):
            positions.append(slot.position)
        elif value is None or type(value) in NUMBER_TYPES:
            positions.append(len(values) + len(constants))
            constants.append(operand)
        else:
            return None
    # A constant placed now would belong to this trace or mesh.
    if constants and (is_staging() or not jax.sharding.get_abstract_mesh().empty):
        return None
    program = functools.partial(run, plan._replace(operands=[])) if _needs_care(plan) else None
    return _Entry(program or plan.program, _picker(positions), tuple(map(to_device, constants)))


def _needs_care(plan: Plan) -> bool:
    """Whether `run` may do more for such a call than to start its program."""
    has_two = plan.eager_program is not plan.program
    if has_two or plan.place is not None or could_be_shapes(plan.operands):
        return True
    return isinstance(plan.program.eval_shape(*plan.operands), Outcome)  # type: ignore[attr-defined]


def _is_plain(value: Any) -> bool:
    """Whether marshal records the type of every part: it takes NumPy's integers for bytes."""
    if type(value) in _SEQUENCES:
        return all(type(item) in NUMBER_TYPES for item in value)
    return type(value) in _ATOMS


def _is_dtype(value: Any) -> bool:
    return isinstance(value, type | np.dtype)


def _picker(positions: list[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
