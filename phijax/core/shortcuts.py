"""Lets a repeated eager call go straight to its compiled program.

Reading arguments, and sending a Python number to the device, each cost more than a whole small
op. So both are done once for each fingerprint: all of a call but the contents of its arrays.
"""

import operator
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax import Array
from jax.core import Tracer

from phijax.core.binding import NUMBER_TYPES, Layout
from phijax.core.intake import is_staging, to_device, x64
from phijax.core.parameters import read_outline

Shortcut = tuple[Callable[..., Any], tuple[int, ...], tuple[Any, ...]]
"""A program, where its operands lie in `(*values, *constants)`, and those constants."""

_LIMIT = 1024


def _integers(values: Any) -> Hashable:
    return tuple(map(operator.index, values))


# `repr` tells 0.0 from -0.0, and finds a NaN again.
_LITERALS: dict[type, Callable[[Any], Hashable]] = {
    **dict.fromkeys((*NUMBER_TYPES, str, type(None)), repr),
    **dict.fromkeys((list, tuple), _integers),
}
_array_type = operator.attrgetter("dtype", "shape")


def fingerprint(keywords: dict[str, Any], values: tuple[Any, ...]) -> Hashable:
    """A key for the call, or None if it has an argument that is neither literal nor array."""
    parts = [x64.value, *keywords]
    try:
        for value in values:
            cls = type(value)
            parts += cls, _LITERALS.get(cls, _array_type)(value)
    except (AttributeError, TypeError):
        return None
    return tuple(parts)


def remember(
    shortcuts: dict[Hashable, Shortcut],
    key: Hashable,
    program: Callable[..., Any],
    layout: Layout,
    values: tuple[Any, ...],
    operands: list[Any],
) -> None:
    """Stores a shortcut, if the fingerprint settles everything but the arrays on the device."""
    given = dict(enumerate(values))
    for slot in layout.attributes:
        if type(given.get(slot.position)) not in _LITERALS and slot.kind.read is not read_outline:
            return
    positions, constants = [], []
    for slot, operand in zip(layout.operands, operands, strict=True):
        value = given.get(slot.position)
        if isinstance(value, Array) and not isinstance(value, Tracer):
            positions.append(slot.position)
        elif value is None or type(value) in NUMBER_TYPES:
            positions.append(len(values) + len(constants))
            constants.append(operand)
        else:
            return
    # A constant placed now would belong to this trace or mesh.
    if key is None or (constants and (is_staging() or not jax.sharding.get_abstract_mesh().empty)):
        return
    if len(shortcuts) >= _LIMIT:
        shortcuts.clear()
    shortcuts[key] = program, tuple(positions), tuple(map(to_device, constants))
