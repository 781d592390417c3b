"""Checks the arguments of a call against what a graph declares."""

import reprlib
from typing import Any

import numpy as np
from jax import Array

from phijax import ops
from phijax.core.conversion import Borrowed, to_array
from phijax.core.dtypes import FLOATING, canonical
from phijax.core.errors import ArgumentTypeError, ArgumentValueError
from phijax.core.suggestions import did_you_mean
from phijax.core.tracebacks import mistake
from phijax.core.transforms import eager_context
from phijax.core.width import is_wide, narrow, x64
from phijax.model.ir.graph import Graph, TensorSpec, shape_text, shapes_agree
from phijax.model.ir.nesting import Slot, items_of, leaves

_MANY = 2**17


def parameters_of(graph: Graph) -> dict[str, Any]:
    """The template of each argument, by name."""
    if graph.nesting:
        return graph.nesting.arguments
    return {spec.name: Slot(i) for i, spec in enumerate(graph.inputs)}


def read_inputs(
    graph: Graph, inputs: tuple[Any, ...], named: dict[str, Any], origin: object
) -> list[Any]:
    """An array for each input. What the graph does not read, as labels may be, can be left out."""
    parameters, casts = parameters_of(graph), graph.uncast is not None
    given, found = dict(zip(parameters, inputs, strict=False)) | named, dict[int, Any]()
    lacks_any = any(_is_needed(graph, parameters[name]) for name in parameters.keys() - given)
    if lacks_any or len(given) < len(inputs) + len(named) or given.keys() - parameters:
        expected = ", ".join(
            str(graph.inputs[x.index]._replace(name=name)) if isinstance(x, Slot) else name
            for name, x in parameters.items()
        )
        received = " and ".join([f"{len(inputs)} by position", *named])
        message = f"{origin}: expected the inputs ({expected}), received {received}"
        guesses = (did_you_mean(x, parameters.keys() - given) for x in named if x not in parameters)
        guess = next(filter(None, guesses), None)
        raise mistake(TypeError(f"{message}. {guess}" if guess else message))
    for name, value in given.items():
        _match(graph, name, parameters[name], value, found)
    hint = graph.why_fixed and f"from_paddle had to fix the first sizes, since {graph.why_fixed}"
    return [
        fitting(spec, found[i], casts, graph.has_nominal_sizes, hint)
        if i in found
        else np.zeros([size or 0 for size in spec.shape], canonical(spec.dtype))
        for i, spec in enumerate(graph.inputs)
    ]


def _is_needed(graph: Graph, template: Any) -> bool:
    slots = (x for x in leaves(template) if isinstance(x, Slot))
    return any(graph.body.parameters[slot.index] in graph.body.last_reads for slot in slots)


def _match(graph: Graph, path: str, template: Any, value: Any, found: dict[int, Any]) -> None:
    """Adds to `found` what `value` has in the slots of `template`."""
    if isinstance(template, Slot):
        if value is not None or _is_needed(graph, template):
            found[template.index] = value
    elif (expected := items_of(template)) is None:
        if hasattr(value, "shape") or value != template:
            hint = "What is no tensor was fixed when the layer was captured"
            raise ArgumentValueError(path, repr(template), reprlib.repr(value), hint)
    elif (items := items_of(value)) is None:
        raise ArgumentTypeError(path, f"the items {list(expected)}", type(value).__name__)
    else:
        lacking = [expected[key] for key in expected.keys() - items]
        if items.keys() - expected or _is_needed(graph, lacking):
            raise ArgumentValueError(path, f"the items {list(expected)}", list(items))
        for key, item in items.items():
            _match(graph, f"{path}.{key}", expected[key], item, found)


def fitting(
    spec: TensorSpec, value: Any, casts: bool, has_nominal_sizes: bool = False, hint: str = ""
) -> Any:
    """`value` as an array, provided that it has the declared dtype and shape.

    On the host it keeps 64 bits if the model takes them. If that `casts`, any float will do.
    The `hint` is for a wrong shape.
    """
    array = value
    if not isinstance(value, Array):
        with x64(x64.value or is_wide(spec.dtype)):
            array = to_array(spec.name, value)
            array = array if isinstance(array, Array) else narrow(spec.name, array)
    if array.dtype != spec.dtype and canonical(array.dtype) != canonical(spec.dtype):
        if not (casts and array.dtype in FLOATING and spec.dtype in FLOATING):
            raise ArgumentTypeError(spec.name, f"the dtype {spec.dtype}", array.dtype)
        array = _cast(array, canonical(spec.dtype))
    sizes = spec.shape
    if has_nominal_sizes and len(sizes) == 4:
        sizes = (*sizes[:2], None, None)
    if array.shape != sizes and not shapes_agree(array.shape, sizes):
        raise ArgumentValueError(
            spec.name, f"the shape {shape_text(sizes)}", list(array.shape), hint
        )
    return array


def _cast(array: Any, dtype: Any) -> Any:
    """NumPy takes four to eight times as long as a kernel to round to half precision."""
    if isinstance(array, Array) or array.dtype != "float32" or array.size < _MANY:
        return array.astype(dtype)
    with eager_context():
        return np.asarray(ops.cast(array.view(Borrowed), dtype))
