"""Makes the graph of the training mode, whose last outputs are the new values of its buffers."""

import dataclasses
import re
from collections.abc import Iterator

from phijax.model.ir.graph import Graph, Node, Value, copy, values_in
from phijax.model.passes.normal_form import normalize
from phijax.model.passes.patterns import argument_of, takes_batch_statistics
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite_statements
from phijax.model.passes.single_assignment import as_statements, written

# The attribute that only training reads, of each op that has a training mode.
_RATES = {"batch_norm": "momentum", "dropout": "p", "rnn": "dropout_prob", "rrelu": "lower"}
_RATES |= {"dropout_nd": "p", "sparse_batch_norm": "momentum"}
_RATES |= dict.fromkeys(
    ("fused_attention", "fused_bias_dropout_residual_layer_norm"), "dropout_rate"
)
_RATES |= {"fused_feedforward": "dropout1_prob"}
_SYNCED = {"batch_norm": "sync_batch_norm", "sparse_batch_norm": "sparse_sync_batch_norm"}
# How Paddle Inference names the weights that it has merged, as when it folds a batch norm.
_MERGED = re.compile(r"eltwise_y_in|constant_folding@")


def training_graph(graph: Graph) -> Graph:
    """From an export for inference. What that has lost is listed as `unsupported`."""

    def switch(rewriter: Rewriter, node: Node) -> Replacement:
        changes = {"use_global_stats": False} if node.op in _SYNCED else {}
        rewriter.add(node.with_arguments(is_test=False, **changes))
        return ()

    if lost := dict.fromkeys(_losses(graph), 1):
        return dataclasses.replace(graph, unsupported=lost)
    return with_updates(rewrite_statements(as_statements(graph), dict.fromkeys(_RATES, switch)))


def with_updates(statements: Graph) -> Graph:
    """The normal form, with an output for each buffer that is overwritten or keeps statistics."""
    specs = dict(zip(statements.weight_values, statements.weights, strict=True))

    def write_back(rewriter: Rewriter, node: Node) -> Replacement:
        if not takes_batch_statistics(node):
            return None
        out, mean, variance, *_ = (x or Value() for x in (*node.results, None, None))
        # Under `shard_map` too, the statistics are then those of the whole batch.
        results = (out, mean, variance, *node.results[3:])
        rewriter.add(Node(_SYNCED[node.op], node.arguments, results))
        for name, new in (("mean", mean), ("variance", variance)):
            if isinstance(old := node.arguments[name], Value) and old in specs:
                rewriter.add(copy(old, new))
        return ()

    graph = rewrite_statements(statements, dict.fromkeys(_SYNCED, write_back))
    changed = [x for x in written([graph.body]) if x in specs]
    buffers = [x for x in changed if specs[x].name not in graph.trainable]
    graph = graph.with_results(
        (*graph.body.results, *buffers), (*graph.outputs, *(specs[x] for x in buffers))
    )
    graph = normalize(dataclasses.replace(graph, updated=tuple(specs[x].name for x in buffers)))
    updates = {f"an in-place update of the weight {x.name}": 1 for x in changed if x not in buffers}
    return dataclasses.replace(graph, unsupported=graph.unsupported | updates)


def _losses(graph: Graph) -> Iterator[str]:
    if merged := [spec.name for spec in graph.weights if _MERGED.search(spec.name)]:
        yield f"Paddle Inference has merged its layers, into weights such as {merged[0]}"
    frozen = {x for x in graph.weight_values if x.name not in graph.trainable}
    for node in graph.body.walk():
        if node.op in _RATES and _RATES[node.op] not in node.arguments:
            yield f"the export has dropped the {_RATES[node.op]} of {node.op}"
        if node.op in ("grad", "double_grad") and node.arguments["op"] in _RATES:
            yield f"the export has the gradient of {node.arguments['op']} only for inference"
        # An export sets `use_global_stats` for most batch norms, whether or not the layer did.
        is_stored = node.op in _SYNCED and argument_of(node, "use_global_stats")
        if is_stored and not frozen.isdisjoint(values_in([node.arguments.get("scale")])):
            yield "the export does not say whether its frozen batch norms update statistics"
