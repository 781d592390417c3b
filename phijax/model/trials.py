"""Runs a graph on samples: as it is, or with the rounding of chosen sites."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from phijax.core.dtypes import HostArray
from phijax.definitions.quantization import TIES_TO_EVEN
from phijax.model.calibration.grids import HIGHEST, LOWEST, Choice
from phijax.model.calibration.statistics import LEAST_ROW_SCALE
from phijax.model.ir.graph import Graph, Node, TensorSpec, Value
from phijax.model.passes.patterns import first_parameter, result_of
from phijax.model.passes.pruning import prune
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite
from phijax.model.plan import Weights
from phijax.model.program import Program

Arrays = Mapping[str, Any]


class Probe:
    """Gives these values of a graph."""

    def __init__(self, graph: Graph, values: Sequence[Value], origin: Path) -> None:
        self._program = Program(prune(graph.probing(values)), {}, origin)

    def __call__(self, weights: Arrays, samples: Iterable[list[Any]]) -> Iterator[list[HostArray]]:
        given = Weights([weights[spec.name] for spec in self._program.graph.weights])
        key = jax.random.key(0) if self._program.is_random else None
        return ([*map(np.asarray, self._program(inputs, given, key))] for inputs in samples)


class Simulation:
    """One graph in float32 for all trials. A weight of 0 or 1 switches each site's rounding."""

    def __init__(
        self, graph: Graph, choices: Sequence[Choice], results: Sequence[Value], origin: Path
    ) -> None:
        self._off: dict[str, HostArray] = {}
        for choice in choices:
            self._off |= _added_weights(choice, is_on=False)
        specs = [TensorSpec(name, x.shape, x.dtype) for name, x in self._off.items()]
        graph = graph.with_results(results, ()).with_weights([*graph.weights, *specs])
        self._stored = {x.name: x for x in graph.weight_values}
        self._rounded: dict[str, Value] = {}
        self._rows: dict[str, Value] = {}
        self._layers = {result_of(x.node): (own, x) for own in choices for x in own.site.layers}
        self._sums = {(result_of(x), i): own for own in choices for x, i in own.site.sums}
        graph = rewrite(graph, self._read_rounded)
        self._probe = Probe(graph, graph.body.results, origin)

    def __call__(
        self, weights: Arrays, chosen: Sequence[Choice], samples: Sequence[list[Any]]
    ) -> list[list[HostArray]]:
        given = {**weights, **self._off}
        for choice in chosen:
            given |= _added_weights(choice, is_on=True)
            for layer, rounded in zip(choice.site.layers, choice.weights, strict=True):
                given[layer.weights.name] = layer.as_stored(rounded.per_unit(choice.grid)).astype(
                    "float32"
                )
        return list(self._probe(given, samples))

    def _read_rounded(self, rewriter: Rewriter, node: Node) -> Replacement:
        out = result_of(node)
        if terms := {name: own for i, name in enumerate("xy") if (own := self._sums.get((out, i)))}:
            rounded = {name: self._rounding(rewriter, own) for name, own in terms.items()}
            return [rewriter.emit(node.op, out, **node.arguments | rounded)]
        if out not in self._layers:
            return None
        choice, layer = self._layers[out]
        x = self._rounding(rewriter, choice)
        product = rewriter.emit(node.op, out, **node.arguments | {first_parameter(node): x})
        bias = self._stored[f"{layer.weights.name}@bias"]
        if rows := self._rows.get(choice.site.layers[0].weights.name):
            bias = rewriter.emit("multiply", out, x=rows, y=bias)
        return [rewriter.emit("add", out, x=product, y=bias)]

    def _rounding(self, rewriter: Rewriter, choice: Choice) -> Value:
        name, x = choice.site.layers[0].weights.name, rewriter.current(choice.site.x)
        if name not in self._rounded:

            def apply(op: str, a: Value, b: str) -> Value:
                return rewriter.emit(op, x, x=a, y=self._stored[f"{name}@{b}"])

            limits = {"lowest": LOWEST, "highest": HIGHEST}
            scaled = x
            if choice.site.by_row:
                like = dataclasses.replace(x, shape=(*(x.shape or ())[:-1], 1))
                peaks = rewriter.emit(
                    "max", like, x=rewriter.emit("abs", x, x=x), axis=-1, keepdim=True
                )
                self._rows[name] = rewriter.emit("add", like, x=peaks, y=LEAST_ROW_SCALE)
                scaled = rewriter.emit("divide", x, x=x, y=self._rows[name])
            exact = apply("add", apply("multiply", scaled, "gain"), "zero")
            level = rewriter.emit("nearest_level", x, x=exact, **limits, round_type=TIES_TO_EVEN)
            error = apply("multiply", rewriter.emit("subtract", x, x=level, y=exact), "switch")
            if choice.site.by_row:
                error = rewriter.emit("multiply", x, x=error, y=self._rows[name])
            self._rounded[name] = rewriter.emit("add", x, x=x, y=error)
        return self._rounded[name]


def _added_weights(choice: Choice, is_on: bool) -> dict[str, HostArray]:
    (site, (step, zero), weights), name = choice, choice.site.layers[0].weights.name
    arrays = {f"{name}@gain": 1 / step, f"{name}@zero": zero, f"{name}@switch": step * is_on}
    for layer, rounded in zip(site.layers, weights, strict=True):
        arrays[f"{layer.weights.name}@bias"] = rounded.correction * is_on
    return {key: choice.by_channel(x) for key, x in arrays.items()}


def distances(
    ours: Sequence[Sequence[HostArray]], exact: Sequence[Sequence[HostArray]]
) -> list[float]:
    """For each value, the root mean square of its error over the samples, as a share of its spread.

    It is NaN where the shapes differ.
    """
    found = []
    for a, b in zip(zip(*ours, strict=True), zip(*exact, strict=True), strict=True):
        if [x.shape for x in a] != [x.shape for x in b]:
            found.append(np.nan)
            continue
        x, y = (np.concatenate([np.zeros(0), *map(np.ravel, arrays)]) for arrays in (a, b))
        error = np.linalg.norm(x - y)
        found.append(float(error and error / (np.linalg.norm(y - y.mean()) or np.linalg.norm(x))))
    return found
