"""Lets a repeated eager call go straight to its compiled program.

Reading arguments, and sending a Python number to the device, each cost more than a whole small
op. So both are done once for each fingerprint: all of a call but the contents of its arrays.
"""

import functools
import marshal
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
from jax import Array

from phijax.core.binding import NUMBER_TYPES, Layout
from phijax.core.intake import is_staging, promotes_to_64_bits, run_wide, to_device, x64
from phijax.core.parameters import read_outline

_LIMIT = 1024
_LITERALS = frozenset((*NUMBER_TYPES, str, type(None), list, tuple))


class Plan(NamedTuple):
    """A call once its arguments are read: it remains to run `program(*operands)`."""

    program: Callable[..., Any]
    operands: list[Any]
    layout: Layout


class _Shortcut(NamedTuple):
    program: Callable[..., Any]
    pick_operands: Callable[[tuple[Any, ...]], tuple[Any, ...]]
    constants: tuple[Any, ...]


def with_shortcuts(definition: Callable[..., Any], plan_call: Callable[..., Plan]) -> Any:
    """A function with the signature of `definition`, which runs what `plan_call` gives."""
    shortcuts: dict[Hashable, _Shortcut] = {}

    # One more function call on the path to a shortcut would show in the overhead.
    @functools.wraps(definition)
    def call(*args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values()) if kwargs else args
        parts = [x64.value, *kwargs]
        try:
            for value in values:  # Unlike ==, marshal tells 1 from 1.0 and 0.0 from -0.0.
                parts.append(marshal.dumps(value, 2) if type(value) in _LITERALS else value.aval)
            key = tuple(parts)
        except (AttributeError, ValueError):
            key = None
        if shortcut := shortcuts.get(key):
            program, pick_operands, constants = shortcut
            return program(*pick_operands(values + constants))

        plan = plan_call(*args, **kwargs)
        if promotes_to_64_bits(plan.operands):
            return run_wide(definition.__name__, plan.program, plan.operands)
        if key and (shortcut := _shortcut(plan, values)):
            if len(shortcuts) >= _LIMIT:
                shortcuts.clear()
            shortcuts[key] = shortcut
        return plan.program(*plan.operands)

    return call


def _shortcut(plan: Plan, values: tuple[Any, ...]) -> _Shortcut | None:
    """None, unless the fingerprint settles everything but the arrays on the device."""
    given = dict(enumerate(values))
    for slot in plan.layout.attributes:
        value = given.get(slot.position)
        is_outline = slot.kind.read is read_outline and isinstance(value, Array)
        if not is_outline and not _is_plain(value):
            return None
    positions: list[int] = []
    constants: list[Any] = []
    for slot, operand in zip(plan.layout.operands, plan.operands, strict=True):
        value = given.get(slot.position)
        if isinstance(value, Array):
            positions.append(slot.position)
        elif value is None or type(value) in NUMBER_TYPES:
            positions.append(len(values) + len(constants))
            constants.append(operand)
        else:
            return None
    # A constant placed now would belong to this trace or mesh.
    if constants and (is_staging() or not jax.sharding.get_abstract_mesh().empty):
        return None
    return _Shortcut(plan.program, _picker(positions), tuple(map(to_device, constants)))


def _is_plain(value: Any) -> bool:
    """Whether marshal records the type of every part: it takes NumPy's integers for bytes."""
    if type(value) in (list, tuple):
        return all(type(item) in NUMBER_TYPES for item in value)
    return type(value) in _LITERALS


def _picker(positions: list[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
