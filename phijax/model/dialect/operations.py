"""The functions that a node may call, by name."""

import functools
from collections.abc import Callable
from typing import Any

from phijax import ops
from phijax.core.registry import OpRecord, record_of
from phijax.model.dialect import (
    composites,
    fused,
    gradients,
    helpers,
    indexing,
    old_ops,
    preparations,
    pylayer,
    quantized,
    selections,
    sparse,
    tensor_arrays,
    widths,
)
from phijax.model.ir.graph import Node

FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(module, name)
    for module in (ops, composites, helpers, indexing, tensor_arrays, gradients, old_ops, pylayer)
    for name in module.__all__
} | sparse.FUNCTIONS
"""What a reader may ask for. Where a graph's op differs from the library's, it takes its name."""

_FROM_PASSES: dict[str, Callable[..., Any]] = {
    name: getattr(module, name)
    for module in (fused, preparations, quantized, selections, widths)
    for name in module.__all__
}
_CONTROL_FLOW = OpRecord(lambda: None)


def function_for(node: Node) -> Callable[..., Any]:
    return _FROM_PASSES.get(node.op) or FUNCTIONS[node.op]


def is_known(node: Node) -> bool:
    return node.op in FUNCTIONS or node.op in _FROM_PASSES


def record_for(node: Node) -> OpRecord:
    return _CONTROL_FLOW if node.blocks else record_of(function_for(node))


def record_named(op: str) -> OpRecord:
    return record_of(FUNCTIONS[op])


@functools.cache
def parameters_of(op: str) -> tuple[str, ...]:
    """Those that a file may give: Phi's, without the extensions of phijax."""
    return tuple(name for name, p in record_named(op).parameters.items() if not p.is_extension)


def can_be_prepared(node: Node) -> bool:
    """Whether the node may run once for all calls, if it reads only weights."""
    return is_known(node) and bool(node.reads) and record_for(node).layout != "shape"
