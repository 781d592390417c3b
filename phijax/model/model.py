"""A model: a graph and its weights."""

import functools
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from phijax.core.compat import Tracer
from phijax.core.dtypes import INEXACT, HostArray, canonical
from phijax.core.errors import (
    ArgumentOverflowError,
    ArgumentTypeError,
    ArgumentValueError,
    error_context,
)
from phijax.core.randomness import key_for
from phijax.core.width import narrow, x64
from phijax.interop.conversion import to_array
from phijax.model.errors import ModelError
from phijax.model.io.files import (
    PathLike,
    graph_to_save,
    save_pair,
)
from phijax.model.io.weights import write_weights
from phijax.model.ir import Graph, TensorSpec, shape_text
from phijax.model.program import Program, Weights
from phijax.model.runtime.widths import is_wide

Params = Mapping[str, Any]

_MOST_REMEMBERED = 2  # sets of weights, such as the live ones and their moving average


@jax.tree_util.register_pytree_with_keys_class
class Model:
    """A Paddle model as a JAX function, and a pytree of its `params` and `buffers`.

    `load` makes one. It pickles, for worker processes and not for storage: `save` is for that.

    Args:
        graph: What it computes.
        weights: An array for each of the graph's weights, by name.
        origin: The file that messages name, and whose name `save` keeps in a folder.

    Attributes:
        params: The trainable arrays, by Paddle's names.
        buffers: The other weights, such as running statistics. They get no gradient.
    """

    def __init__(self, graph: Graph, weights: Params, origin: PathLike | None = None) -> None:
        origin = Path(
            origin or ("model.json" if graph.format.startswith("PIR") else "model.pdmodel")
        )
        check_support(graph, origin)
        self.params: dict[str, Array] = {}
        self.buffers: dict[str, Array] = {}
        unrounded = {}
        with error_context(str(origin)):
            _check_names("weights", weights, graph)
            for spec in graph.weights:
                array = _fitting(spec, weights[spec.name])
                if not isinstance(array, Array):
                    if array.dtype in INEXACT and canonical(array.dtype) != array.dtype:
                        unrounded[spec.name] = array
                    array = jax.device_put(_narrowed_weight(spec.name, array, origin))
                (self.params if spec.name in graph.trainable else self.buffers)[spec.name] = array
        self._program = Program(graph, unrounded, origin)
        self._remembered: list[tuple[Any, list[Any], Weights]] = []

    @property
    def graph(self) -> Graph:
        """What it computes, as the file has it. `print` shows its nodes."""
        return self._program.graph

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The name, shape and dtype of each input, as the file declares them."""
        return self.graph.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """Likewise for each output."""
        return self.graph.outputs

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """The output, or a tuple of them, for inputs by position or by name."""
        return self.apply(self.params, *inputs, **named)

    def apply(self, params: Params, /, *inputs: Any, **named: Any) -> Any:
        """The model as a pure function of `params`, which may also replace buffers.

        A model with random ops takes a `key=`, and under a transformation it needs one.
        """
        key = None if self._is_input("key", len(inputs)) else named.pop("key", None)
        with error_context(str(self._program.origin)):
            arrays, weights = self._read_inputs(inputs, named), self._weights_for(params)
            key = key_for(key, [arrays, weights.arrays]) if self._program.is_random else None
        results = self._program(arrays, weights, key)
        return results[0] if len(results) == 1 else tuple(results)

    def save(self, path: PathLike, params: Params | None = None) -> None:
        """Writes the model with these weights, in the format that it was loaded from.

        Args:
            path: The prefix of the two files. In a folder, which exists or ends in a slash, they
                keep their names.
            params: As for `apply`. By default, the model's own.
        """
        with error_context(str(self._program.origin)):
            weights = self._all_weights(self.params if params is None else params)
        arrays = map(self._as_stored, self.graph.weights, weights)
        write = functools.partial(write_weights, arrays=arrays)
        save_pair(graph_to_save(path, self._program.origin), self.graph, write)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        count = sum(getattr(x, "size", 0) for x in self.params.values())
        return f"<Model ({inputs}) -> ({outputs}), {count:,} trainable numbers>"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Program]:
        key = jax.tree_util.GetAttrKey
        return [(key("params"), self.params), (key("buffers"), self.buffers)], self._program

    @classmethod
    def tree_unflatten(cls, program: Program, children: Any) -> Self:
        # No checks: transformations put batches, tangents and placeholders in the leaves.
        model = object.__new__(cls)
        (model.params, model.buffers), model._program, model._remembered = children, program, []
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return self.tree_unflatten, (self._program, (dict(self.params), dict(self.buffers)))

    def _is_input(self, name: str, start: int) -> bool:
        return any(spec.name == name for spec in self.inputs[start:])

    def _read_inputs(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        rest = [spec.name for spec in self.inputs[len(inputs) :]]
        if len(inputs) > len(self.inputs) or named.keys() != set(rest):
            expected = ", ".join(map(str, self.inputs))
            received = " and ".join([f"{len(inputs)} by position", *named])
            origin = self._program.origin
            raise TypeError(f"{origin}: expected the inputs ({expected}), received {received}")
        values = [*inputs, *(named[name] for name in rest)]
        return [
            _fitting(spec, value, self.graph.has_nominal_sizes)
            for spec, value in zip(self.inputs, values, strict=True)
        ]

    def _weights_for(self, params: Params) -> Weights:
        """JAX's arrays never change, so the same objects have the same prepared weights."""
        if not isinstance(params, Mapping):
            raise ArgumentTypeError("params", "a dict of arrays", type(params).__name__)
        form, given = (
            (x64.value, *params, *self.buffers),
            [*params.values(), *self.buffers.values()],
        )
        for known_form, known, weights in self._remembered:
            if form == known_form and all(map(operator.is_, given, known)):
                return weights
        weights = Weights(self._all_weights(params))
        if not weights.are_traced and all(isinstance(x, Array) for x in given):
            self._remembered = [(form, given, weights), *self._remembered][:_MOST_REMEMBERED]
        return weights

    def _all_weights(self, params: Params) -> list[Any]:
        if not isinstance(params, Mapping):
            raise ArgumentTypeError("params", "a dict of arrays", type(params).__name__)
        buffers = {
            k: stop_gradient(x) if isinstance(x, Tracer) else x for k, x in self.buffers.items()
        }
        weights = {**buffers, **params}
        _check_names("params", weights, self.graph)
        return [_fitting(spec, weights[spec.name]) for spec in self.graph.weights]

    def _as_stored(self, spec: TensorSpec, weight: Any) -> HostArray:
        array, original = np.asarray(weight), self._program.unrounded.get(spec.name)
        if original is not None:  # What was not changed loses no digits.
            return np.where(array == original.astype(array.dtype), original, array)
        return array.astype(spec.dtype, copy=False)


def check_support(graph: Graph, origin: Path) -> None:
    if graph.unsupported:
        listed = ", ".join(f"{op} ({count}x)" for op, count in graph.unsupported.items())
        raise ModelError(f"{origin} has ops that phijax does not support: {listed}")


def _check_names(argument: str, weights: Params, graph: Graph) -> None:
    names = dict.fromkeys(spec.name for spec in graph.weights).keys()
    if weights.keys() != names:
        lacking, unknown = sorted(names - weights.keys()), sorted(weights.keys() - names)
        received = f"a dict without {lacking[:3]}" if lacking else f"also {unknown[:3]}"
        raise ArgumentValueError(argument, "the names of model.params", received)


def _narrowed_weight(name: str, array: HostArray, origin: Path) -> HostArray:
    try:
        return narrow(name, array)
    except ArgumentOverflowError as error:
        raise ModelError(f"{origin} needs 64 bits: {error}") from None


def _fitting(spec: TensorSpec, value: Any, has_nominal_sizes: bool = False) -> Any:
    """`value` as an array, provided that it has the declared dtype and shape.

    On the host it keeps 64 bits if the model takes them.
    """
    array = value
    if not isinstance(value, Array):
        with x64(x64.value or is_wide(spec.dtype)):
            array = to_array(spec.name, value)
            array = array if isinstance(array, Array) else narrow(spec.name, array)
    if array.dtype != spec.dtype and canonical(array.dtype) != canonical(spec.dtype):
        raise ArgumentTypeError(spec.name, f"the dtype {spec.dtype}", array.dtype)
    sizes = spec.shape
    if has_nominal_sizes and len(sizes) == 4:
        sizes = (*sizes[:2], None, None)
    if array.shape != sizes and not _has_shape(array, sizes):
        raise ArgumentValueError(spec.name, f"the shape {shape_text(sizes)}", list(array.shape))
    return array


def _has_shape(array: Any, sizes: tuple[int | None, ...]) -> bool:
    pairs = zip(sizes, array.shape, strict=True)
    return len(sizes) == array.ndim and all(size in (None, actual) for size, actual in pairs)
