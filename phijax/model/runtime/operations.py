"""The functions that a node may call, and what the readers must know of each."""

import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from phijax import ops
from phijax.core.parameters import Int, Ints
from phijax.model.ir import Node
from phijax.model.runtime import composites, indexing, tensor_arrays

FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(module, name)
    for module in (ops, composites, indexing, tensor_arrays)
    for name in module.__all__
}
_INTEGERS = (Int, Int | None, Ints, Ints | None)

HELPERS = ("align", "at_least_1d", "copy", "list_item", "next_key")
"""The functions that stand for no op of a file."""


class Interface(NamedTuple):
    """An op's parameters, without the extensions of phijax, and the names of its results."""

    parameters: tuple[str, ...]
    required: frozenset[str]
    takes_ints: frozenset[str]
    takes_lists: frozenset[str]
    takes_key: bool
    results: tuple[str, ...]
    gives_lists: frozenset[int]


@functools.cache
def interface_of(op: str) -> Interface:
    function = inspect.unwrap(FUNCTIONS[op])
    everything = inspect.signature(function).parameters
    parameters = [p for p in everything.values() if p.kind is not p.KEYWORD_ONLY]
    hints = typing.get_type_hints(function, include_extras=True)
    returned = hints.pop("return")
    is_record = hasattr(returned, "_fields")
    results = typing.get_type_hints(returned) if is_record else {"out": returned}
    return Interface(
        parameters=tuple(p.name for p in parameters),
        required=frozenset(p.name for p in parameters if p.default is p.empty),
        takes_ints=frozenset(n for n, hint in hints.items() if hint in _INTEGERS),
        takes_lists=frozenset(n for n, hint in hints.items() if _is_list_of_arrays(hint)),
        takes_key="key" in everything and everything["key"] not in parameters,
        results=tuple(results),
        gives_lists=frozenset(i for i, x in enumerate(results.values()) if _is_list_of_arrays(x)),
    )


def _is_list_of_arrays(hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (list, tuple, Sequence):
        return not {int, float}.intersection(arguments)
    return hint != Ints and any(map(_is_list_of_arrays, arguments))


def draws(node: Node) -> bool:
    """Whether the node needs a key."""
    given = node.arguments
    is_random = node.op in FUNCTIONS and interface_of(node.op).takes_key
    return is_random and not (given.get("is_test") or given.get("random_u"))


def can_be_prepared(node: Node) -> bool:
    """Whether the node may run once for all calls, if it reads only weights."""
    return node.op in FUNCTIONS and bool(node.reads)
