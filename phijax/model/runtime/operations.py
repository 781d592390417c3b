"""The functions that a node may call, by name."""

import functools
from collections.abc import Callable
from typing import Any

from phijax import ops
from phijax.core.registry import OpRecord, record_of
from phijax.model.ir import Node
from phijax.model.runtime import composites, helpers, indexing, tensor_arrays

FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(module, name)
    for module in (ops, composites, helpers, indexing, tensor_arrays)
    for name in module.__all__
}
"""What a reader may ask for. Where a graph's op differs from the library's, it takes its name."""


def record_named(op: str) -> OpRecord:
    return record_of(FUNCTIONS[op])


@functools.cache
def parameters_of(op: str) -> tuple[str, ...]:
    """Those that a file may give: Phi's, without the extensions of phijax."""
    return tuple(name for name, p in record_named(op).parameters.items() if not p.is_extension)


def can_be_prepared(node: Node) -> bool:
    """Whether the node may run once for all calls, if it reads only weights."""
    return node.op in FUNCTIONS and bool(node.reads)
