"""Sorts a call's arguments into static attributes and traced operands."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from phijax.core.intake import to_array
from phijax.core.parameters import Static, Traced, choice

NUMBER_TYPES = (bool, int, float, complex)


class Slot(NamedTuple):
    """A parameter, and where its value lies in `(*args, *kwargs.values(), *defaults)`."""

    name: str
    position: int
    kind: Any
    optional: bool


class Layout(NamedTuple):
    """What follows from the form of a call alone."""

    attributes: tuple[Slot, ...]
    operands: tuple[Slot, ...]
    defaults: tuple[Any, ...]


@functools.cache
def lay_out(definition: Callable[..., Any], count: int, *keywords: str) -> Layout:
    """The layout of a call with `count` positional arguments and these keywords."""
    signature = inspect.signature(definition)
    try:
        named = {keyword: count + i for i, keyword in enumerate(keywords)}
        positions = signature.bind(*range(count), **named).arguments
    except TypeError as error:
        raise TypeError(f"{definition.__name__}: {error}") from None
    omitted = [p for p in signature.parameters.values() if p.name not in positions]
    positions |= {p.name: len(positions) + i for i, p in enumerate(omitted)}
    hints = typing.get_type_hints(definition, include_extras=True)
    slots = [Slot(name, positions[name], *_kind(hints[name])) for name in signature.parameters]
    return Layout(
        attributes=tuple(slot for slot in slots if isinstance(slot.kind, Static)),
        operands=tuple(slot for slot in slots if isinstance(slot.kind, Traced)),
        defaults=tuple(p.default for p in omitted),
    )


def _kind(hint: Any) -> tuple[Static | Traced, bool]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return arguments[1], False
    if origin is Literal:
        return choice(arguments), False
    if arguments[1:] == (type(None),):
        return _kind(arguments[0])[0], True
    raise TypeError(f"{hint} is none of the annotations of phijax.core.parameters")


def read_attributes(slots: tuple[Slot, ...], values: tuple[Any, ...]) -> dict[str, Any]:
    """Checks each attribute, and makes it hashable."""
    return {
        name: None if optional and values[position] is None else kind.read(name, values[position])
        for name, position, kind, optional in slots
    }


def read_operands(slots: tuple[Slot, ...], values: tuple[Any, ...]) -> list[Any]:
    """Makes an array of each operand. Python numbers adopt the dtype of the first array."""
    operands, numbers = {}, {}
    for slot in slots:
        value = values[slot.position]
        if slot.kind.single and isinstance(value, np.generic | np.ndarray) and value.size == 1:
            value = value.item()
        if slot.kind.adopt and type(value) in NUMBER_TYPES:
            numbers[slot] = value
        elif value is not None or not slot.optional:
            operands[slot] = to_array(slot.name, value)
    if numbers:
        first = next(iter(operands.values()), None)
        peer = np.result_type(*map(type, numbers.values())) if first is None else first.dtype
        operands |= {slot: slot.kind.adopt(slot.name, n, peer) for slot, n in numbers.items()}
    return [operands.get(slot) for slot in slots]
