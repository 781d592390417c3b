"""A graph after its passes: the work on its weights, and the rest, each ready to run."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from phijax.core.compat import Tracer
from phijax.core.dtypes import HostArray
from phijax.core.sharding import committed_device, is_sharded
from phijax.core.transforms import eager_context, has_tracer
from phijax.lowering.backends import Backend
from phijax.model.ir.graph import Graph
from phijax.model.passes import pipelines
from phijax.model.passes.pipelines import Level
from phijax.model.passes.preparation import split_preparation
from phijax.model.passes.widths import narrow_outputs, widen_parameters
from phijax.model.runtime.calling import call
from phijax.model.runtime.executor import Executor
from phijax.model.runtime.graph_breaks import with_roles
from phijax.model.runtime.segments import Caller, Runner


class Weights:
    """Arrays in the order of a graph's weights, and what each plan has made of them."""

    def __init__(self, arrays: list[Any]) -> None:
        self.arrays, self.are_traced = arrays, has_tracer(arrays)
        self.prepared: dict[Plan, list[Any]] = {}
        self.executors: dict[Plan, Executor] = {}

    @functools.cached_property
    def are_sharded(self) -> bool:
        return any_is_sharded(self.arrays)

    @functools.cached_property
    def device(self) -> Any:
        return None if self.are_traced else committed_device(self.arrays)


class Plan:
    """It computes with 64-bit types on. If it `narrows`, its outputs have JAX's default types."""

    def __init__(
        self,
        graph: Graph,
        unrounded: Mapping[str, HostArray],
        level: Level,
        narrows: bool,
        backend: Backend,
    ) -> None:
        graph = widen_parameters(graph, unrounded)
        for run_pass in pipelines.pipeline(level, backend):
            graph = run_pass(graph)
        preparation, body = split_preparation(graph)
        self.body = with_roles(narrow_outputs(graph.with_body(body)).body if narrows else body)
        self._preparation = preparation
        # All weights share it, and so its memory.
        self._launcher = backend.launcher() if level in ("in floats", "fused") else None
        self._runner = Runner([*graph.weight_values, *preparation.results], self._launcher)

    def constants(self, weights: Weights, caller: Caller) -> list[Any]:
        """What the body takes in their place. Unless they are traced, they keep that."""
        if weights.are_traced:
            return self.prepare(weights.arrays, caller)
        if self not in weights.prepared:
            with eager_context():
                weights.prepared[self] = self.prepare(weights.arrays, Caller(caller.explain))
        return weights.prepared[self]

    def prepare(self, weights: Sequence[Any], caller: Caller) -> list[Any]:
        if all(map(_is_on_host, weights)):
            return self._prepare_on_host(weights)
        return self._runner(self._preparation, list(weights), caller)

    def run(
        self,
        inputs: list[Any],
        weights: Weights,
        key: Any,
        caller: Caller,
        is_plain: bool,
        device: Any,
    ) -> list[Any]:
        """A plain call goes to the executor, if there is one, and its results to `device`."""
        constants = self.constants(weights, caller)
        state = [*inputs, *constants, key]
        if not (is_plain and self._launcher):
            return list(jax.tree.map(_as_array, self._runner(self.body, state, caller)))
        if self not in weights.executors:
            values = dict(zip(self._preparation.results, constants, strict=True))
            weights.executors[self] = Executor(
                self._launcher, self.body, values, self._runner.sizes
            )
        results = self._runner(self.body, state, caller._replace(executor=weights.executors[self]))
        return list(jax.device_put(results, device))

    def _prepare_on_host(self, weights: Sequence[Any]) -> list[Any]:
        """With NumPy, since XLA would compile a program for each shape of weights."""
        block = self._preparation
        values = dict(zip(block.parameters, map(np.asarray, weights), strict=True))
        # The views are kept, so that no other array gets the `id` of one.
        views = list(values.values())
        originals = {id(view): x for view, x in zip(views, weights, strict=True)}
        for i, node in enumerate(block.nodes):
            with np.errstate(all="ignore"):
                call(node, values)
            for value in values.keys() & set(node.writes):
                values[value] = jax.tree.map(_on_host, values[value])
            for value in node.reads:
                if block.last_reads[value] == i:
                    del values[value]
        device = committed_device(weights)

        def on_device(x: Any) -> Any:
            return originals[id(x)] if id(x) in originals else jax.device_put(x, device)

        return [jax.tree.map(on_device, values.pop(value)) for value in block.results]


def any_is_sharded(arrays: list[Any]) -> bool:
    return any(isinstance(x, Array) and is_sharded(x) for x in arrays)


def _as_array(x: Any) -> Array:
    return x if isinstance(x, Array) else jax.numpy.asarray(x)


def _on_host(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, Array) else x


def _is_on_host(x: Any) -> bool:
    if isinstance(x, Tracer):
        return False
    if isinstance(x, np.ndarray):
        return jax.default_backend() == "cpu"
    return isinstance(x.device, jax.Device) and x.device.platform == "cpu"
