"""Makes literals of constants, since most are the attributes of other ops."""

import math
from typing import Any

import numpy as np

from phijax.core.dtypes import COMPLEX, INTEGER, HostArray
from phijax.model.dialect.operations import FUNCTIONS, record_named
from phijax.model.ir.errors import decoding, wrong_value
from phijax.model.ir.graph import Argument, Graph, Node, Value, values_in
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite

_LARGEST_LITERAL = 64


def fold_constants(graph: Graph) -> Graph:
    return rewrite(graph, _fold)


def _fold(rewriter: Rewriter, node: Node) -> Replacement:
    if (literal := _literal(node)) is not None:
        return [literal]
    if node.op not in FUNCTIONS:
        return None
    parameters = record_named(node.op).parameters
    given = {
        k: _as_integers(rewriter, x) for k, x in node.arguments.items() if parameters[k].takes_ints
    }
    rewriter.add(node.with_arguments(**given))
    return ()


def _literal(node: Node) -> HostArray | None:
    """It stays on the host, with all 64 bits."""
    if node.op not in ("assign_value", "full", "full_int_array"):
        return None
    given = node.arguments
    values, dtype = given.get("values", given.get("value")), given.get("dtype")
    shape = given.get("shape", [-1])
    if dtype is None or values is None or any(values_in([values, shape])):
        return None
    numbers, sizes = _flattened(values), _flattened(shape)
    if not all(isinstance(size, int) for size in sizes):
        raise wrong_value(f"the shape of {node.op}", shape)
    if node.op == "full" and not 0 <= math.prod(sizes) <= _LARGEST_LITERAL:
        return None
    kinds = int | float | complex if dtype in COMPLEX else int | float
    if not all(isinstance(number, kinds) for number in numbers):
        raise wrong_value(f"the {dtype} values of {node.op}", values)
    with decoding(OverflowError, ValueError), np.errstate(over="ignore"):
        if dtype in INTEGER:  # PIR stores them as doubles, which round the largest int64 up.
            numbers = [int(min(number, np.iinfo(dtype).max)) for number in numbers]
        array = np.array(numbers).astype(dtype)
        return np.full(sizes, array.reshape(())) if node.op == "full" else array.reshape(sizes)


def _flattened(literal: Argument) -> list[Any]:
    if isinstance(literal, list):
        return [number for item in literal for number in _flattened(item)]
    return literal.ravel().tolist() if isinstance(literal, np.ndarray) else [literal]


def _as_integers(rewriter: Rewriter, argument: Argument) -> Argument:
    """The argument of a parameter that takes integers."""
    stack = rewriter.producer(argument, "stack") if isinstance(argument, Value) else None
    if stack and isinstance(items := stack.arguments["x"], list) and items:
        # One item may be the largest int64, and another be traced.
        return items if len(items) > 1 else items[0]
    if isinstance(argument, np.ndarray) and argument.dtype.kind == "f" and argument.size == 1:
        with decoding(OverflowError, ValueError):
            return int(argument.item())  # PIR gives some sizes as floats.
    return argument
