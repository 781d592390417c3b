"""A loaded model."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from phijax.core.dtypes import HostArray, canonical
from phijax.core.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    TracedValueError,
    error_context,
)
from phijax.core.randomness import key_for
from phijax.core.transforms import is_transformed
from phijax.core.width import narrow, narrow_results, x64
from phijax.interop.conversion import to_array
from phijax.model.errors import ModelError, reading
from phijax.model.io.files import (
    WEIGHTS,
    PathLike,
    find_graph,
    graph_to_save,
    read_graph,
    save_pair,
)
from phijax.model.io.weights import read_weights, write_weights
from phijax.model.ir import Graph, TensorSpec, shape_text
from phijax.model.runtime.segments import Runner

Params = Mapping[str, Any]


def load(path: PathLike) -> "Model":
    """Opens a model that Paddle exported for inference.

    Args:
        path: Its folder, the prefix of its files, its `.json` or `.pdmodel`, or its `.pdiparams`.
    """
    path = find_graph(path)
    graph = read_graph(path)
    if graph.unsupported:
        listed = ", ".join(f"{op} ({count}x)" for op, count in graph.unsupported.items())
        raise ModelError(f"{path} has ops that phijax does not support: {listed}")
    return Model(path, graph)


class Model:
    """A Paddle model as a JAX function. `load` makes one.

    Attributes:
        params: The trainable arrays, by Paddle's names.
        buffers: The other weights, such as running statistics.
        inputs: The name, shape and dtype of each input, as the file declares them.
        outputs: Likewise.
    """

    def __init__(self, path: Path, graph: Graph) -> None:
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self.params: dict[str, Array] = {}
        self.buffers: dict[str, Array] = {}
        self._path, self._graph, self._run = path, graph, Runner()
        self._unrounded: dict[str, HostArray] = {}  # float64 weights, which JAX holds as float32
        if graph.weights:
            self._read_weights(path.with_suffix(WEIGHTS))

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """The output, or a tuple of them, for inputs by position or by name."""
        return self.apply(self.params, *inputs, **named)

    def apply(self, params: Params, /, *inputs: Any, **named: Any) -> Any:
        """The model as a pure function of `params`, which may also replace buffers.

        A model with random ops takes a `key=`, and under a transformation it needs one.
        """
        key = None if self._is_input("key", len(inputs)) else named.pop("key", None)
        with error_context(str(self._path)):
            arrays, weights = self._read_inputs(inputs, named), self._all_weights(params)
            is_random = self._graph.body.parameters[-1] in self._graph.body.last_reads
            key = key_for(key, [arrays, weights]) if is_random else None
        try:
            results = self._compute([*arrays, *weights], key)
        except (ValueError, TypeError, IndexError) as error:
            raise self._explained(error, arrays) from error
        return results[0] if len(results) == 1 else tuple(results)

    def save(self, path: PathLike, params: Params | None = None) -> None:
        """Writes the model with these weights, in the format that it was loaded from.

        Args:
            path: The prefix of the two files. In a folder, which exists or ends in a slash, they
                keep their names.
            params: As for `apply`. By default, the model's own.
        """
        with error_context(str(self._path)):
            weights = self._all_weights(self.params if params is None else params)
        arrays = map(self._as_stored, self._graph.weights, weights)
        write = functools.partial(write_weights, arrays=arrays)
        save_pair(graph_to_save(path, self._path), self._graph, write)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        count = sum(array.size for array in self.params.values())
        return f"<Model ({inputs}) -> ({outputs}), {count:,} trainable numbers>"

    def _read_weights(self, path: Path) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"{self._path} lacks its weights, {path.name}")
        with reading(path, "a file of weights"), path.open("rb") as file:
            arrays = read_weights(file, self._graph.weights, self._path.name)
            for spec, array in zip(self._graph.weights, arrays, strict=True):
                narrowed = narrow(spec.name, array)
                if narrowed is not array and array.dtype.kind in "fc":
                    self._unrounded[spec.name] = array
                owner = self.params if spec.name in self._graph.trainable else self.buffers
                owner[spec.name] = jax.device_put(narrowed)

    def _compute(self, tensors: list[Any], key: Array | None) -> Any:
        """As with an op, an eager call has 64-bit integers within, and its results must fit 32."""
        if x64.value or is_transformed([tensors, key]):
            return self._run(self._graph.body, [*tensors, key])
        with x64(True):
            wide = [
                x.astype(spec.dtype) if spec.dtype.kind in "iu" else x
                for spec, x in zip((*self.inputs, *self._graph.weights), tensors, strict=True)
            ]
            results = self._run(self._graph.body, [*wide, key])
        return narrow_results(results)

    def _is_input(self, name: str, start: int) -> bool:
        return any(spec.name == name for spec in self.inputs[start:])

    def _read_inputs(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        rest = [spec.name for spec in self.inputs[len(inputs) :]]
        if len(inputs) > len(self.inputs) or named.keys() != set(rest):
            expected = ", ".join(map(str, self.inputs))
            received = " and ".join([f"{len(inputs)} by position", *named])
            raise TypeError(f"{self._path}: expected the inputs ({expected}), received {received}")
        values = [*inputs, *(named[name] for name in rest)]
        return [
            _fitting(spec, value, self._graph.has_nominal_sizes)
            for spec, value in zip(self.inputs, values, strict=True)
        ]

    def _all_weights(self, params: Params) -> list[Any]:
        if not isinstance(params, Mapping):
            raise ArgumentTypeError("params", "a dict of arrays", type(params).__name__)
        weights = {**self.buffers, **params}
        names = dict.fromkeys(spec.name for spec in self._graph.weights).keys()
        if weights.keys() != names:
            lacking, unknown = sorted(names - weights.keys()), sorted(weights.keys() - names)
            received = f"a dict without {lacking[:3]}" if lacking else f"also {unknown[:3]}"
            raise ArgumentValueError("params", "the names of model.params", received)
        return [_fitting(spec, weights[spec.name]) for spec in self._graph.weights]

    def _as_stored(self, spec: TensorSpec, weight: Any) -> HostArray:
        array, original = np.asarray(weight), self._unrounded.get(spec.name)
        if original is not None:  # What was not changed loses no digits.
            return np.where(array == original.astype(array.dtype), original, array)
        return array.astype(spec.dtype, copy=False)

    def _explained(self, error: Exception, arrays: list[Any]) -> Exception:
        if isinstance(error, TracedValueError):
            return ValueError(
                f"{self._path}: its {error.op} depends on values, which jax.jit and jax.vmap hide. "
                "Call the model outside them: it compiles itself in pieces."
            )
        given = (
            TensorSpec(s.name, x.shape, x.dtype) for s, x in zip(self.inputs, arrays, strict=True)
        )
        kind = IndexError if isinstance(error, IndexError) else ValueError
        return kind(f"{self._path} cannot run on ({', '.join(map(str, given))}): {error}")


def _fitting(spec: TensorSpec, value: Any, has_nominal_sizes: bool = False) -> Any:
    """`value` as an array, provided that it has the declared dtype and shape."""
    array = value if isinstance(value, Array) else to_array(spec.name, value)
    if array.dtype != spec.dtype and canonical(array.dtype) != canonical(spec.dtype):
        raise ArgumentTypeError(spec.name, f"the dtype {spec.dtype}", array.dtype)
    sizes = spec.shape
    if has_nominal_sizes and len(sizes) == 4:
        sizes = (*sizes[:2], None, None)
    if array.shape != sizes and not _has_shape(array, sizes):
        raise ArgumentValueError(spec.name, f"the shape {shape_text(sizes)}", list(array.shape))
    return array if isinstance(array, Array) else narrow(spec.name, array)


def _has_shape(array: Any, sizes: tuple[int | None, ...]) -> bool:
    pairs = zip(sizes, array.shape, strict=True)
    return len(sizes) == array.ndim and all(size in (None, actual) for size, actual in pairs)
