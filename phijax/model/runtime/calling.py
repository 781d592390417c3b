"""Calls the op of one node."""

from typing import Any

from phijax.model.ir import Node, Value, substitute
from phijax.model.runtime.layout import call_in_layout

Values = dict[Value, Any]


def arguments_of(node: Node, values: Values) -> dict[str, Any]:
    return {name: substitute(given, values.__getitem__) for name, given in node.arguments.items()}


def call(node: Node, values: Values) -> None:
    """Adds the results of an op to `values`."""
    results = call_in_layout(node.op, arguments_of(node, values))
    bind(node, results if hasattr(results, "_fields") else [results], values)


def bind(node: Node, results: Any, values: Values) -> None:
    for target, result in zip(node.results, results, strict=False):
        if isinstance(target, tuple):
            if result and len(result) != len(target):
                raise ValueError(f"{node.op} gives {len(result)} tensors, not {len(target)}")
            values.update(zip(target, result or [None] * len(target), strict=True))
        elif target:
            values[target] = result
