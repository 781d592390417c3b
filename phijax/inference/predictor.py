"""Runs a model for code that was written against Paddle Inference."""

import copy
from collections.abc import Sequence
from typing import Any, Self, overload

import jax

from phijax.core.threads import MAX_THREADS, at_most_threads
from phijax.core.width import x64
from phijax.inference.config import Config, device_of, model_of
from phijax.inference.tensor import Result, Tensor

# In Paddle 2, a result of these says by its LoD which image each box is from.
_RAGGED = {"generate_proposals", "matrix_nms", "multiclass_nms3"}


class Predictor:
    """A model on its device, with Paddle's dtypes whatever JAX's setting of 64 bits.

    It is for one thread. Others take a `clone`.
    """

    def __init__(self, config: Config) -> None:
        self._device = device_of(config)
        self._threads = config._settings.get("threads", MAX_THREADS)
        with x64(True), jax.default_device(self._device):
            self._model = jax.device_put(model_of(config), self._device)
        graph = self._model.graph
        self._is_ragged = graph.has_nominal_sizes and not graph.body.ops.isdisjoint(_RAGGED)
        self._make_handles()

    def _make_handles(self) -> None:
        self._inputs = {spec.name: Tensor(spec) for spec in self._model.inputs}
        self._outputs = {spec.name: Tensor(spec, self._is_ragged) for spec in self._model.outputs}
        self._output_names = [spec.name for spec in self._model.outputs]

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._output_names)

    def get_input_handle(self, name: str) -> Tensor:
        return _handle(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        return _handle(self._outputs, name, "output")

    @overload
    def run(self) -> None: ...
    @overload
    def run(self, inputs: Sequence[Any]) -> list[Result]: ...
    def run(self, inputs: Sequence[Any] | None = None) -> list[Result] | None:
        """Runs on what the input handles hold, and fills the output handles.

        Args:
            inputs: Arrays of any library, for the handles. They go by position, unless they are
                Paddle's tensors and have the inputs' names. With them, the outputs are returned.
        """
        if inputs is not None:
            self._fill(inputs)
        with x64(True), at_most_threads(self._threads):
            arrays = [handle.as_input() for handle in self._inputs.values()]
            if not self._model.graph.weights:  # Otherwise the program goes where those are.
                arrays = jax.device_put(arrays, self._device)
            results = self._model(*arrays)
        results = results if len(self._output_names) > 1 else [results]
        # It waits, since the inputs are only borrowed and since clients time `run` alone.
        for name, result in zip(self._output_names, results, strict=True):
            self._outputs[name].data = result.block_until_ready()
        if inputs is None:
            return None
        return [self._outputs[name].copy_to_cpu().view(Result) for name in self._output_names]

    def _fill(self, inputs: Sequence[Any]) -> None:
        if not isinstance(inputs, list | tuple):
            raise TypeError(f"run: expected a list of arrays, received {type(inputs).__name__}")
        if len(inputs) != len(self._inputs):
            raise ValueError(f"run: expected the inputs {[*self._inputs]}, received {len(inputs)}")
        own = [getattr(x, "name", "") for x in inputs]
        names = own if set(own) == self._inputs.keys() else self._inputs
        for name, x in zip(names, inputs, strict=True):
            self._inputs[name].share_external_data(x)

    def clone(self) -> Self:
        """A predictor with handles of its own, which shares the weights and compiled programs."""
        twin = copy.copy(self)
        twin._make_handles()
        return twin

    def clear_intermediate_tensor(self) -> None:
        """A run leaves none."""

    def try_shrink_memory(self) -> int:
        """The number of bytes that it freed, which is 0 since a run leaves no intermediates."""
        return 0


def create_predictor(config: Config) -> Predictor:
    return Predictor(config)


class PredictorPool:
    """A predictor for each of `size` threads. They are clones."""

    def __init__(self, config: Config, size: int) -> None:
        if size < 1:
            raise ValueError(f"PredictorPool: expected a size of at least 1, received {size}")
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        if not 0 <= index < (size := len(self._predictors)):
            raise IndexError(f"retrieve: expected an index below {size}, received {index}")
        return self._predictors[index]

    retrive = retrieve  # as Paddle 2 spelt it


def _handle(handles: dict[str, Tensor], name: str, kind: str) -> Tensor:
    if name not in handles:
        raise RuntimeError(f"The model has no {kind} named {name!r}, but {[*handles]}")
    return handles[name]
