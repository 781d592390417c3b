"""Makes a model of a live layer: for each mode, the first trace that agrees with the layer."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from phijax.core.dtypes import INEXACT, HostArray
from phijax.core.errors import error_context
from phijax.model.capture_check import Obstacle, Reference
from phijax.model.formats.live import labels
from phijax.model.formats.live.call import Call
from phijax.model.formats.live.eager import Eager
from phijax.model.formats.live.layer import Trace, Way, trace
from phijax.model.formats.live.patches import lacks_a_derivative
from phijax.model.formats.live.source_lines import account_of, line_that_made
from phijax.model.formats.live.state import array_of, state_of
from phijax.model.formats.pir.document import encode
from phijax.model.formats.pir.reader import read_pir
from phijax.model.ir.errors import ModelError, Refusal
from phijax.model.ir.graph import Block, Graph, TensorSpec, Value
from phijax.model.ir.nesting import Nesting
from phijax.model.model import Model
from phijax.model.passes.normal_form import normalize, statistics_in
from phijax.model.passes.training import with_updates

_MODES = "eval", "train"
_CUT_ADVICE = "A write in place, or a `stop_gradient` that is set late, can cause that."


def capture(layer: Any, inputs: Sequence[Any], named: dict[str, Any]) -> Model:
    with error_context("from_paddle"):
        call = Call(layer, inputs, named)
    eager, state, name = Eager(layer, call), state_of(layer), type(layer).__name__
    # They come first, since a trace may leave symbolic values in caches of the layer's library.
    references = {mode: Reference(eager, mode == "train") for mode in _MODES}
    tracer = _Tracer(layer, call, dict(eager.weights))
    graphs = [tracer.graph_for(mode, references[mode]) for mode in _MODES]
    if all(failures := [graph.failure for graph in graphs]):
        modes = ["eval and train"] if len(set(failures)) == 1 else _MODES
        listed = (f"- in {mode} mode, {x}" for mode, x in zip(modes, failures, strict=False))
        raise ModelError("\n".join([f"{name} cannot be captured:", *listed]))
    for caveat in _caveats(references, graphs, tracer.weights):
        warnings.warn(f"The model of {name} {caveat}", RuntimeWarning, stacklevel=4)
    used = {*state.names.values(), *(spec.name for graph in graphs for spec in graph.weights)}
    weights = {key: x for key, x in tracer.weights.items() if key in used}
    declared = [TensorSpec(key, x.shape, x.dtype) for key, x in weights.items()]
    trainable = state.trainable.intersection(x.name for x in declared if x.dtype in INEXACT)
    trainable -= {
        x.name for graph in graphs for x in graph.weights if x.name not in graph.trainable
    }
    names = {key: own for key, own in state.names.items() if own in weights}
    graph, training = (
        dataclasses.replace(x.with_weights(declared), trainable=trainable, state_names=names)
        for x in graphs
    )
    training = labels.with_shared_labels(graph, training)
    return Model(dataclasses.replace(graph, training=training), weights, f"{name}.json")


def _caveats(
    references: dict[str, Reference], graphs: list[Graph], weights: dict[str, HostArray]
) -> Iterator[str]:
    """A wrong gradient is no reason to refuse a model, which may be for inference alone."""
    settled: dict[str, tuple[int, int]] = {}
    for (mode, reference), graph in reversed([*zip(references.items(), graphs, strict=True)]):
        if graph.failure:
            continue
        if reference.failure:
            yield f"is unchecked in {mode} mode, where the layer raises {reference.failure}"
        elif (doubtful := reference.doubtful_gradients(graph, weights)) not in ({}, settled):
            if gap := reference.gradient_difference(graph, weights, doubtful):
                yield f"does not train as the layer does: in {mode} mode, {gap}. {_CUT_ADVICE}"
            settled = doubtful


@dataclasses.dataclass
class _Tracer:
    """`weights` are the layer's, and the other tensors that its traces have read."""

    layer: Any
    call: Call
    weights: dict[str, HostArray]

    def graph_for(self, mode: str, reference: Reference) -> Graph:
        """It tries free sizes before fixed ones, each with and without Paddle's rewriting."""
        failed: list[tuple[Way, Obstacle]] = []
        sizes = dict.fromkeys((tuple(self.call.free), tuple(self.call.fixed)))
        ways = [Way(x, mode == "train", y) for x, y in itertools.product(sizes, (True, False))]
        while ways:
            way = ways.pop(0)
            try:
                graph = self._checked(way, reference)
            except Obstacle as obstacle:
                if way.rewrites:  # Without that, a layer may only fail sooner.
                    failed.append((way, obstacle))
                if lacks_a_derivative(obstacle) and not way.decomposes:
                    ways.insert(0, way._replace(decomposes=True))
                elif reference.failure and str(obstacle).endswith(reference.failure):
                    failed.append((way, Obstacle(f"the layer itself raises {reference.failure}")))
                    break
            else:
                is_free = list(way.specs) == self.call.free
                return dataclasses.replace(
                    graph, why_fixed="" if is_free else self._told(*failed[0])
                )
        parameters = (*(spec.as_value() for spec in self.call.free), Value("key"))
        empty = Graph(Block((), parameters), tuple(self.call.free), failure=self._told(*failed[-1]))
        return dataclasses.replace(empty, nesting=Nesting(self.call.templates, None))

    def _told(self, way: Way, obstacle: Obstacle) -> str:
        """With the line of the layer's code, for which it is traced once more."""
        if not obstacle.value:
            return str(obstacle)
        document = trace(self.layer, self.call, way._replace(notes_lines=True)).document
        return f"{obstacle}{line_that_made(obstacle.value, document)}"

    def _checked(self, way: Way, reference: Reference) -> Graph:
        try:
            traced = trace(self.layer, self.call, way)
        except Exception as error:  # It is the layer's own, or any of Paddle's.
            raise Obstacle(f"Paddle cannot trace it: {account_of(error)}") from None
        graph = self._read(traced, way.is_training)
        others = (x.name for x in graph.weights if x.name not in self.weights)
        self.weights |= {name: array_of(traced.weights[name]) for name in others}
        reference.check(graph, self.weights)
        return graph

    def _read(self, traced: Trace, is_training: bool) -> Graph:
        document, nesting = traced.document, Nesting(self.call.templates, traced.result)
        labels.drop_ops(document["program"], labels.is_label, depth=1)
        labelled = encode(document)
        labels.drop_ops(document["program"], labels.is_label)
        unlabelled = encode(document)
        labels.drop_ops(document["program"], labels.is_backward)
        source = encode(document)
        trainable = state_of(self.layer).trainable

        def read(data: bytes) -> Graph:
            graph = read_pir(data, is_live=True)
            own = trainable - {x.name for x in statistics_in(graph.body)}
            graph = dataclasses.replace(graph, trainable=own, source=source, nesting=nesting)
            return with_updates(graph) if is_training else normalize(graph)

        try:
            graph = read(labelled)
            bare = read(unlabelled) if graph.unsupported else graph  # A label keeps dead code.
        except Refusal as refusal:
            raise Obstacle(f"its graph {refusal}") from None
        if bare.unsupported:
            listed = ", ".join(f"{op} ({count}x)" for op, count in bare.unsupported.items())
            made = (x.name for x in bare.body.walk() if x.op in bare.unsupported)
            raise Obstacle(f"phijax does not support {listed}", next(filter(None, made), ""))
        return labels.with_labels(dataclasses.replace(graph, unsupported={}))
