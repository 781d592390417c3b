"""A model: a graph and its weights."""

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from phijax.core.compat import Tracer, stop_gradient
from phijax.core.dtypes import INEXACT, HostArray, canonical, read_dtype
from phijax.core.errors import (
    ArgumentOverflowError,
    ArgumentTypeError,
    error_context,
)
from phijax.core.lending import call_on_lent
from phijax.core.randomness import key_for
from phijax.core.tracebacks import with_short_tracebacks
from phijax.core.width import narrow, x64
from phijax.model.arguments import parameters_of, read_inputs
from phijax.model.formats.files import PathLike, save
from phijax.model.formats.weights.state import as_paddle_array
from phijax.model.ir.errors import ModelError
from phijax.model.ir.graph import Graph, TensorSpec
from phijax.model.ir.nesting import filled
from phijax.model.passes.cutting import cut, value_specs
from phijax.model.passes.precision import with_dtype
from phijax.model.plan import Weights
from phijax.model.program import Program
from phijax.model.quantizing import TOLERANCE, quantize
from phijax.model.weights import Params, WeightTable, check_is_dict

_FLOATS = ("bfloat16", "float16", "float32", "float64")
_MOST_REMEMBERED = 2  # sets of weights, such as the live ones and their moving average


@jax.tree_util.register_pytree_with_keys_class
class Model:
    """A Paddle model as a JAX function, and a pytree of its `params` and `buffers`.

    `load` and `from_paddle` make one. It pickles, for worker processes and not for storage: `save`
    is for that.

    Args:
        graph: What it computes.
        weights: An array for each of the graph's weights, by name.
        origin: The file that messages name, and whose name `save` keeps in a folder.

    Attributes:
        params: The trainable arrays, by Paddle's names.
        buffers: The other weights, such as running statistics. They get no gradient.
    """

    @with_short_tracebacks
    def __init__(self, graph: Graph, weights: Params, origin: PathLike | None = None) -> None:
        origin = Path(origin or ("model.json" if graph.is_pir else "model.pdmodel"))
        check_support(graph, origin)
        self.params: dict[str, Array] = {}
        self.buffers: dict[str, Array] = {}
        unrounded = {}
        with error_context(str(origin)):
            arrays = WeightTable(graph, {}).arrays("weights", weights, {})
            for spec, array in zip(graph.weights, arrays, strict=True):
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

    @property
    def values(self) -> tuple[TensorSpec, ...]:
        """Likewise for each intermediate value, in order. `with_outputs` takes their names."""
        return value_specs(self.graph)

    @with_short_tracebacks
    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """The output, or a tuple of them, for inputs by position or by name.

        A model of a live layer takes and gives them nested as its `forward` does.
        """
        return self.apply(self.params, *inputs, **named)

    @with_short_tracebacks
    def apply(self, params: Params, /, *inputs: Any, **named: Any) -> Any:
        """The model as a pure function of `params`, which may also replace buffers.

        They may have the layer's own names, and a checkpoint with all weights may have more.
        A model with random ops takes a `key=`, and under a transformation it needs one.
        """
        with self._errors():
            weights = self._weights_for(params)
        return _nested(self.graph, self._run(self._program, weights, inputs, named))

    @with_short_tracebacks
    def apply_train(
        self, params: Params, buffers: Params, /, *inputs: Any, **named: Any
    ) -> tuple[Any, dict[str, Array]]:
        """The training mode: batch norm takes the statistics of the batch, and dropout is live.

        Args:
            params: As for `apply`.
            buffers: The other weights, at first `model.buffers`. They get no gradient.
            inputs: As for `apply`, with a `key=` for dropout.

        Returns:
            The outputs, and the buffers for the next step.
        """
        program, table = self._program.training, self._program.table
        with self._errors():
            check_is_dict("params", params)
            check_is_dict("buffers", buffers)
            weights = self._weights_of({**_stopped(buffers), **params})
        results, updated = self._run(program, weights, inputs, named), program.graph.updated
        count, new = len(results) - len(updated), dict(buffers)
        for name, x in _stopped(dict(zip(updated, results[count:], strict=True))).items():
            key = table.key_in(buffers, name)
            new[key] = x.astype(canonical(buffers[key].dtype)) if key in buffers else x
        return _nested(program.graph, results[:count]), new

    @with_short_tracebacks
    def with_outputs(self, *names: str) -> Self:
        """The model cut down to these `values`, with only the weights that it needs."""
        with self._errors():
            return self._with_graph(cut(self.graph, names))

    @with_short_tracebacks
    def with_weights(self, state: Params) -> Self:
        """The model with the `params` and `buffers` of a checkpoint, or of what `apply` takes."""
        table = self._program.table
        with self._errors():
            weights = table.complete("state", state, table.with_digits(self.buffers))
        return self._holding(self.graph, weights)

    @with_short_tracebacks
    def astype(self, dtype: Any) -> Self:
        """The model with floating weights and activations of this dtype.

        It casts the floating inputs and weights that it is given, so `params` may be float32 master
        weights. In half precision, ops sum in float32, and masks, positions, squares and running
        statistics stay float32.
        """
        with self._errors():
            if (dtype := read_dtype("dtype", dtype)).name not in _FLOATS:
                raise ArgumentTypeError("dtype", f"one of {', '.join(_FLOATS)}", dtype)
        return self._with_graph(with_dtype(self.graph, dtype))

    @with_short_tracebacks
    def quantize(
        self, samples: Iterable[Any], *, tolerance: float = TOLERANCE, verbose: bool = True
    ) -> Self:
        """The model in int8, but for the layers that would spoil its results.

        Args:
            samples: Typical inputs, each as one call takes them: an array, a tuple or a dict.
            tolerance: How far the results of the last layer may move, as a share of their spread.
            verbose: Whether to show progress, what was left in float32, and how the outputs moved.
        """
        arrays_for = functools.partial(self._for_paddle, None)
        with self._errors():
            new = quantize(
                self.graph, arrays_for, samples, self._program.origin, tolerance, verbose
            )
        return self._holding(*new)

    @with_short_tracebacks
    def state_dict(self, params: Params | None = None) -> dict[str, HostArray]:
        """NumPy arrays for `set_state_dict` or `save_params`, in the dtypes that Paddle had.

        The names are the layer's own where those are known: from the layer, or a `.pdiparams.info`.

        Args:
            params: As for `apply`. By default, the model's own.
        """
        weights = self._for_paddle(params, self.graph.uncast or self.graph.weights)
        arrays = {name: as_paddle_array(np.array(x)) for name, x in weights}
        return {key: arrays[name] for key, name in self._program.table.state.items()}

    @with_short_tracebacks
    def save(self, path: PathLike, params: Params | None = None) -> None:
        """Writes the model with these weights, in the format and the dtypes that it came in.

        Args:
            path: The prefix of the two files. In a folder, which exists or ends in a slash, they
                keep their names.
            params: As for `apply`. By default, the model's own.
        """
        save(path, self.graph, self._program.origin, functools.partial(self._for_paddle, params))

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

    def _errors(self) -> AbstractContextManager[None]:
        return error_context(str(self._program.origin))

    def _run(
        self, program: Program, weights: Weights, inputs: tuple[Any, ...], named: dict[str, Any]
    ) -> list[Any]:
        if program.graph.failure:
            mode = "eval" if program is self._program else "train"
            raise ModelError(f"{program.origin.stem} has no {mode} mode: {program.graph.failure}")
        is_input = "key" in named and "key" in list(parameters_of(program.graph))[len(inputs) :]
        key = None if is_input else named.pop("key", None)

        def run(*inputs: Any) -> list[Any]:
            with self._errors():
                arrays = read_inputs(program.graph, inputs, named, program.origin)
                own = key_for(key, [arrays, weights.arrays]) if program.is_random else None
            return program(arrays, weights, own)

        lends = not (weights.are_traced or weights.are_sharded)
        return call_on_lent(run, *inputs) if lends else run(*inputs)

    def _with_graph(self, graph: Graph) -> Self:
        weights = self._program.table.with_digits(self.params | self.buffers)
        return self._holding(graph, {spec.name: weights[spec.name] for spec in graph.weights})

    def _holding(self, graph: Graph, weights: Params) -> Self:
        """A weight that was moved between `params` and `buffers` stays where it is."""
        new = type(self)(graph, weights, self._program.origin)
        arrays = new.params | new.buffers
        new.params = {name: x for name, x in arrays.items() if name in self.params}
        new.buffers = {name: x for name, x in arrays.items() if name not in self.params}
        return new

    def _weights_for(self, params: Params) -> Weights:
        """JAX's arrays never change, so the same objects have the same prepared weights."""
        check_is_dict("params", params)
        form = x64.value, *params, *self.buffers
        given = [*params.values(), *self.buffers.values()]
        for known_form, known, weights in self._remembered:
            if form == known_form and all(map(operator.is_, given, known)):
                return weights
        weights = self._weights_of(params)
        if not weights.are_traced and all(isinstance(x, Array) for x in given):
            self._remembered = [(form, given, weights), *self._remembered][:_MOST_REMEMBERED]
        return weights

    def _weights_of(self, params: Params) -> Weights:
        return Weights(self._program.table.arrays("params", params, _stopped(self.buffers)))

    def _for_paddle(
        self, params: Params | None, specs: Sequence[TensorSpec]
    ) -> Iterator[tuple[str, HostArray]]:
        params = self.params if params is None else params
        with self._errors():
            return self._program.table.for_paddle(params, self.buffers, specs)


def _stopped(buffers: Params) -> dict[str, Any]:
    return {name: stop_gradient(x) if isinstance(x, Tracer) else x for name, x in buffers.items()}


def _nested(graph: Graph, results: list[Any]) -> Any:
    if graph.nesting and not graph.is_cut:
        return filled(graph.nesting.result, results)
    return results[0] if len(results) == 1 else tuple(results)


def check_support(graph: Graph, origin: Path) -> None:
    if graph.unsupported:
        listed = ", ".join(f"{op} ({count}x)" for op, count in graph.unsupported.items())
        raise ModelError(f"{origin} has ops that phijax does not support: {listed}")


def _narrowed_weight(name: str, array: HostArray, origin: Path) -> HostArray:
    try:
        return narrow(name, array)
    except ArgumentOverflowError as error:
        raise ModelError(f"{origin} needs 64 bits: {error}") from None
