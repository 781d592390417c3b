"""The functions that a node may call, by name."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from phijax import ops
from phijax.core.registry import OpRecord, is_op, record_of
from phijax.model.dialect import (
    composites,
    fused,
    gradients,
    helpers,
    indexing,
    old_arithmetic,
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


def ops_in(*modules: ModuleType) -> dict[str, Callable[..., Any]]:
    """Those that these modules define."""
    members = ((module, *item) for module in modules for item in vars(module).items())
    return {name: x for module, name, x in members if is_op(x) and x.__module__ == module.__name__}


FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(ops, name) for name in ops.public_ops()}
"""What a reader may ask for. Where a graph's op differs from the library's, it takes its name."""
FUNCTIONS |= ops_in(composites, helpers, indexing, tensor_arrays, gradients, pylayer)
FUNCTIONS |= ops_in(old_ops, old_arithmetic) | sparse.FUNCTIONS

_FROM_PASSES = ops_in(fused, preparations, quantized, selections, widths)
_CONTROL_FLOW = OpRecord(lambda: None)
_UNKNOWN = OpRecord(lambda x: x)


def function_for(node: Node) -> Callable[..., Any]:
    return _FROM_PASSES.get(node.op) or FUNCTIONS[node.op]


def is_known(node: Node) -> bool:
    return node.op in FUNCTIONS or node.op in _FROM_PASSES


def record_for(node: Node) -> OpRecord:
    return _CONTROL_FLOW if node.blocks else record_of(function_for(node))


def record_named(op: str) -> OpRecord:
    """An op that no file may call counts as a function from `x` to `out`."""
    return record_of(FUNCTIONS[op]) if op in FUNCTIONS else _UNKNOWN


@functools.cache
def parameters_of(op: str) -> tuple[str, ...]:
    """Those that a file may give: Phi's, without the extensions of phijax."""
    return tuple(name for name, p in record_named(op).parameters.items() if not p.is_extension)


def can_be_prepared(node: Node) -> bool:
    """Whether the node may run once for all calls, if it reads only weights."""
    return is_known(node) and bool(node.reads) and record_for(node).layout != "shape"
