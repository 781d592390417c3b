"""Calls the op of one node."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from phijax.core.argument_mistakes import truncate_coefficients
from phijax.core.symbols import dtype_of, symbols_in
from phijax.core.tracebacks import mistake
from phijax.core.transforms import eager_context, has_tracer
from phijax.model.dialect.operations import function_for, record_for
from phijax.model.ir.declarations import check_declaration
from phijax.model.ir.graph import Node, Value, shape_text, substitute

Values = dict[Value, Any]


def arguments_of(node: Node, values: Values) -> dict[str, Any]:
    return {name: substitute(given, values.__getitem__) for name, given in node.arguments.items()}


def call(node: Node, values: Values) -> None:
    """Adds the results of an op to `values`. An error gets a note on the node."""
    function, arguments = function_for(node), arguments_of(node, values)
    try:
        with _eagerly_if_sizes(node, arguments):
            results = function(**truncate_coefficients(function, arguments))
    except Exception as error:
        error.add_note(describe(node, values))
        raise
    bind_results(node, results, values)


def _eagerly_if_sizes(node: Node, arguments: dict[str, Any]) -> AbstractContextManager[None]:
    """A shape must stay concrete under jit, however large the arrays that it is computed from."""
    is_eager = node.role == "size" and not (has_tracer(arguments) or symbols_in(arguments))
    return eager_context() if is_eager else nullcontext()


def bind_results(node: Node, results: Any, values: Values) -> None:
    """`results` is what the op's function returns."""
    bind(node, results if len(record_for(node).results) > 1 else [results], values)


def bind(node: Node, results: Any, values: Values) -> None:
    for target, result in zip(node.results, results, strict=False):
        if isinstance(target, tuple):
            if result and len(result) != len(target):
                message = f"{node.op} gives {len(result)} tensors, not {len(target)}"
                raise mistake(ValueError(message))
            for value, item in zip(target, result or [None] * len(target), strict=True):
                check_declaration(value, item)
                values[value] = item
        elif target:
            check_declaration(target, result)
            values[target] = result


def describe(node: Node, values: Values) -> str:
    return f"In the node {call_text(node, values)}"


def call_text(node: Node, values: Values) -> str:
    """The node with the types of the tensors that it was given."""
    given = [
        f"{value.name}: {dtype_of(x)}{shape_text(x.shape)}"
        for value in node.reads
        if hasattr(x := values[value], "shape")
    ]
    return f"{node.name or 'its result'} = {node.op}({', '.join(given)})"
