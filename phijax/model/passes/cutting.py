"""Names the values of a graph, and cuts it down to some of them."""

import collections
import dataclasses
import difflib
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from phijax.core.errors import ArgumentTypeError, ArgumentValueError
from phijax.model.ir.graph import Argument, Graph, Node, TensorSpec, Value, frozen
from phijax.model.passes.pruning import behind, prune

_Lookup = Callable[[Value], Value | None]

_OF_THE_MODE = ("is_test", "key", "use_global_stats")


def named_values(graph: Graph) -> dict[str, Value]:
    """The tensors that its nodes make outside branches and loops, in order, each with one name."""
    labels: dict[Value, str] = {}
    for label, value in graph.labels.items():  # A block's output is known by the block's name.
        if value not in labels or labels[value].startswith(f"{label}."):
            labels[value] = label
    # Of a variable that is overwritten, the last value is the one that people mean.
    named, counts = {}, collections.Counter[str]()
    for value in reversed([value for node in graph.body.nodes for value in node.writes]):
        if value.name and value.dtype is not None and value.shape is not None:
            name = labels.get(value, value.name)
            named[f"{name}'{counts[name]}" if counts[name] else name] = value
            counts[name] += 1
    return dict(reversed(named.items()))


def value_specs(graph: Graph) -> tuple[TensorSpec, ...]:
    return tuple(_spec(name, value) for name, value in named_values(graph).items())


def cut(graph: Graph, names: Sequence[str]) -> Graph:
    """The graph with these outputs, and only the weights that it needs in either mode."""
    outputs = zip(graph.outputs, graph.body.results, strict=True)
    known = {spec.name: x for spec, x in outputs if isinstance(x, Value)}
    known |= graph.labels | named_values(graph)
    if not names:
        raise ArgumentValueError("names", "at least one of model.values", "none")
    for name in names:
        if not isinstance(name, str):
            raise ArgumentTypeError("names", "the names of model.values", type(name).__name__)
        if name not in known:
            close = ", ".join(difflib.get_close_matches(name, known))
            hint = f"The nearest are {close}" if close else ""
            raise ArgumentValueError("names", "those of model.values", repr(name), hint)
    values = [known[name] for name in names]
    training = graph.training and _cut_training(graph, graph.training, names, values)
    graph = _ending_in(graph, values, list(map(_spec, names, values)))
    read = {
        spec.name
        for mode in filter(None, (graph, training))
        for spec, value in zip(mode.weights, mode.weight_values, strict=True)
        if value in mode.body.last_reads
    }
    weights = [spec for spec in graph.weights if spec.name in read]
    training = training and training.with_weights(weights)
    return dataclasses.replace(graph.with_weights(weights), training=training)


def _spec(name: str, value: Value) -> TensorSpec:
    return TensorSpec(name, value.shape or (), np.dtype(value.dtype))


def _ending_in(graph: Graph, results: Sequence[Argument], outputs: Sequence[TensorSpec]) -> Graph:
    graph = without_stale_labels(prune(graph.with_results(results, outputs)))
    return dataclasses.replace(graph, is_cut=True)


def without_stale_labels(graph: Graph) -> Graph:
    kept = {*graph.body.parameters, *graph.body.last_reads}
    return dataclasses.replace(graph, labels={k: x for k, x in graph.labels.items() if x in kept})


def _cut_training(
    graph: Graph, training: Graph, names: Sequence[str], values: Sequence[Value]
) -> Graph:
    """It keeps the updates of the buffers that either mode still reads."""
    if training.failure:
        return training
    found = _counterparts(graph, training)
    results = [training.labels.get(n) or found.get(x) for n, x in zip(names, values, strict=True)]
    if lost := [name for name, x in zip(names, results, strict=True) if x is None]:
        reason = f"the layer does not compute {lost[0]} there, so cut at a sublayer's output"
        return dataclasses.replace(_ending_in(training, [], []), unsupported={reason: 1})
    needed = behind(values, graph.body) | behind(results, training.body)
    read = {x.name for x in (*graph.weight_values, *training.weight_values) if x in needed}
    first = len(training.outputs) - len(training.updated)
    kept = [i for i, name in enumerate(training.updated, first) if name in read]
    specs = [_spec(name, x) for name, x in zip(names, results, strict=True) if x]
    return _ending_in(
        dataclasses.replace(training, updated=tuple(training.outputs[i].name for i in kept)),
        [*results, *(training.body.results[i] for i in kept)],
        [*specs, *(training.outputs[i] for i in kept)],
    )


def _counterparts(graph: Graph, training: Graph) -> dict[Value, Value]:
    """Pairs what a sublayer gave in the two modes, and what the same ops have made of that."""
    pairs = dict(zip(graph.body.parameters, training.body.parameters, strict=True))
    labelled = [(x, training.labels[k]) for k, x in graph.labels.items() if k in training.labels]
    # A sublayer may give its input back in one mode, as dropout does. Later ops read its output.
    pairs |= labelled

    def call(node: Node, lookup: _Lookup) -> Hashable:
        given = {k: x for k, x in node.arguments.items() if k not in _OF_THE_MODE}
        return node.op.removeprefix("sync_"), frozen(given, lookup)

    calls = {call(x, lambda value: value): x for x in training.body.nodes if not x.blocks}
    for node in graph.body.nodes:
        if twin := calls.get(call(node, pairs.get)):
            for value, other in zip(node.writes, twin.writes, strict=False):
                pairs.setdefault(value, other)
    return pairs | dict(reversed(labelled))
