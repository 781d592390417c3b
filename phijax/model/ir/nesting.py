"""The containers and objects around a layer's tensors, in a form that pickles without Paddle.

A template is such a nest with a `Slot` in place of each tensor. What else it holds is a constant.
"""

import collections
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple


@dataclasses.dataclass(frozen=True)
class Slot:
    """A position among the inputs of a graph, or among its outputs."""

    index: int


@dataclasses.dataclass(frozen=True)
class Fields:
    """Stands for a named tuple or another object, whose class may need Paddle."""

    name: str
    items: dict[str, Any]


class Nesting(NamedTuple):
    """The template of each argument of `forward`, by name, and that of its result."""

    arguments: dict[str, Any]
    result: Any


def items_of(nest: Any) -> dict[Any, Any] | None:
    """What a container holds, by key, field or position. It is None for a leaf."""
    if isinstance(nest, Fields):
        return nest.items
    if isinstance(nest, Mapping):
        return dict(nest)
    if isinstance(nest, list | tuple):
        return dict(zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True))
    if dataclasses.is_dataclass(nest) and not isinstance(nest, Slot | type):
        return {field.name: getattr(nest, field.name) for field in dataclasses.fields(nest)}
    if _is_object(nest):
        own = ((k, x) for k, x in vars(nest).items() if not _has_cycle(x, (id(nest),)))
        return {name.lstrip("_"): x for name, x in own if _is_data(x)}
    return None


def is_constant(x: Any) -> bool:
    return x is None or isinstance(x, int | float | str)


def _is_object(x: Any) -> bool:
    """Whether it only holds things, as a cache of keys and values does, or a config."""
    is_other = is_constant(x) or callable(x) or isinstance(x, Slot | Enum | ModuleType)
    return not (
        is_other or hasattr(type(x), "shape") or "shape" in getattr(x, "__dict__", ["shape"])
    )


def _is_data(x: Any) -> bool:
    """An object's other attributes, such as a dtype or a logger, are left out."""
    if isinstance(x, list | tuple | Mapping):
        return all(map(_is_data, _parts(x)))
    return is_constant(x) or _is_object(x) or hasattr(x, "shape")


def _has_cycle(x: Any, owners: tuple[int, ...]) -> bool:
    return id(x) in owners or any(_has_cycle(part, (*owners, id(x))) for part in _parts(x))


def _parts(x: Any) -> Iterable[Any]:
    if isinstance(x, list | tuple):
        return x
    return x.values() if isinstance(x, Mapping) else vars(x).values() if _is_object(x) else ()


def template_of(nest: Any, for_leaf: Callable[[str, Any], Any], path: str) -> Any:
    """`for_leaf` takes a leaf's path, such as `batch.images.0`, and the leaf."""
    if (items := items_of(nest)) is None:
        return for_leaf(path, nest)
    items = {key: template_of(x, for_leaf, f"{path}.{key}") for key, x in items.items()}
    if isinstance(nest, Mapping):
        return items
    if isinstance(nest, list | tuple) and not hasattr(nest, "_fields"):
        return list(items.values()) if isinstance(nest, list) else tuple(items.values())
    return Fields(type(nest).__name__, items)


def filled(template: Any, tensors: Sequence[Any]) -> Any:
    """The nest with these in its slots."""
    if isinstance(template, Slot):
        return tensors[template.index]
    if (items := items_of(template)) is None:
        return template
    items = {key: filled(x, tensors) for key, x in items.items()}
    if isinstance(template, Fields):
        return _named_tuple(template.name, tuple(items))(*items.values())
    return items if isinstance(template, dict) else type(template)(items.values())


def refilled(nest: Any, template: Any, tensors: Sequence[Any]) -> Any:
    """Like `filled`, with the classes of the `nest` that the template was made of."""
    if (parts := items_of(template)) is None or (own := items_of(nest)) is None:
        return filled(template, tensors)
    items = {key: refilled(own[key], x, tensors) for key, x in parts.items()}
    if isinstance(nest, list | tuple):
        return (
            nest._make(items.values()) if hasattr(nest, "_make") else type(template)(items.values())
        )
    if isinstance(nest, Mapping) and not isinstance(nest, dict):
        return items
    twin = copy.copy(nest)
    names = {name.lstrip("_"): name for name in getattr(nest, "__dict__", ())}
    for key, x in items.items():
        if isinstance(twin, dict):
            twin[key] = x
        else:
            object.__setattr__(twin, names.get(key, key), x)  # It may be frozen.
    return twin


def leaves(template: Any) -> Iterator[Any]:
    items = items_of(template)
    if items is None:
        yield template
    for item in (items or {}).values():
        yield from leaves(item)


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)
