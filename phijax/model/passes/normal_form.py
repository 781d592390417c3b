"""From the statements that a reader gives to the graph that a model shows and runs."""

import collections
import dataclasses
from collections.abc import Iterator

from phijax.core.dtypes import INEXACT
from phijax.model.dialect.operations import FUNCTIONS, record_named
from phijax.model.ir.graph import Block, Graph, Value, values_in
from phijax.model.passes.constants import fold_constants
from phijax.model.passes.differentiability import stop_missing_gradients
from phijax.model.passes.gradient_links import link_gradients
from phijax.model.passes.keys import thread_keys
from phijax.model.passes.pruning import prune
from phijax.model.passes.single_assignment import single_assignment, written

_QUANTIZATION = ("scale", "scales", "zero_point", "dict", "in_scale", "in_accum", "in_state")
_STATISTICS = {
    **dict.fromkeys(("batch_norm", "sync_batch_norm", "sparse_batch_norm"), ("mean", "variance")),
    "spectral_norm": ("u", "v"),
    **{op: _QUANTIZATION for op in FUNCTIONS if "quantize" in op},
    **dict.fromkeys(("llm_int8_linear", "weight_only_linear"), ("weight_scale",)),
}


def normalize(graph: Graph) -> Graph:
    overwritten = set(graph.weight_values).intersection(written([graph.body]))
    graph = fold_constants(prune(link_gradients(single_assignment(thread_keys(graph)))))
    graph = stop_missing_gradients(graph, statistics_in(graph.body) & {*graph.weight_values})
    obstacles = collections.Counter(_unsupported(graph.body))
    # In Paddle, the next call would start from the new value. A call here leaves no state behind.
    obstacles.update(
        f"an in-place update of the weight {weight.name}"
        for weight in overwritten
        if weight in graph.body.last_reads and weight.name not in graph.updated
    )
    unsupported = dict(sorted(obstacles.items()))
    return dataclasses.replace(graph, trainable=_trainable(graph), unsupported=unsupported)


def statistics_in(body: Block) -> set[Value]:
    """They are known by their use, since files seldom mark them."""
    return {
        value
        for node in body.walk()
        for value in values_in(map(node.arguments.get, _STATISTICS.get(node.op, ())))
    }


def _trainable(graph: Graph) -> frozenset[str]:
    statistics = statistics_in(graph.body)
    return frozenset(
        spec.name
        for spec, value in zip(graph.weights, graph.weight_values, strict=True)
        if spec.name in graph.trainable and value not in statistics and spec.dtype in INEXACT
    )


def _unsupported(block: Block) -> Iterator[str]:
    for node in block.nodes:
        for inner in node.blocks:
            yield from _unsupported(inner)
        if node.op in FUNCTIONS:
            count = len(record_named(node.op).results)
            if any(value in block.last_reads for value in values_in(node.results[count:])):
                yield f"{node.op} with a use of its intermediate results"
        elif not node.blocks:
            yield node.op
