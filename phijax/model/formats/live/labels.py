"""What a trace has beyond the file that Paddle Inference gets: what each sublayer gave."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

from phijax.model.formats.pir.document import blocks_of
from phijax.model.formats.pir.reader import BACKWARD_OF
from phijax.model.ir.graph import Graph, Value
from phijax.model.ir.nesting import template_of
from phijax.model.passes.cutting import without_stale_labels
from phijax.model.passes.pruning import prune

LABEL = "label:"  # It starts the name of an output that only marks what a sublayer gave.


def on_sublayer_outputs(layer: Any, note: Callable[[str, Any], None]) -> None:
    """Has each noted under its label. A sublayer's second call is `name#2`."""
    counts = collections.Counter[str]()

    def count(name: str, x: Any) -> None:
        counts[name] += 1
        note(name if counts[name] == 1 else f"{name}#{counts[name]}", x)

    def hook_for(name: str) -> Callable[..., None]:
        def hook(_: Any, __: Any, result: Any) -> None:
            template_of(result, lambda path, x: count(name + path.replace(".", ":"), x), "")

        return hook

    for name, sublayer in layer.named_sublayers():
        sublayer.register_forward_post_hook(hook_for(name))


def drop_ops(owner: Any, is_unwanted: Callable[[Any], bool], depth: int = 0) -> None:
    """From the blocks that lie at least so deep within `owner`, which is PIR as JSON."""
    for block in blocks_of(owner):
        if depth <= 0:
            block["ops"] = [op for op in block["ops"] if not is_unwanted(op)]
        for op in block["ops"]:
            drop_ops(op, is_unwanted, depth - 1)


def is_label(op: Any) -> bool:
    names = (x["AT"]["D"] for x in op["A"] if x["N"] == "name") if op["#"] == "1.fetch" else ()
    return any(name.startswith(LABEL) for name in names)


def is_backward(op: Any) -> bool:
    return op["#"] == "1.pylayer" and any(x["N"] == BACKWARD_OF for x in op["A"])


def with_labels(graph: Graph) -> Graph:
    """Makes labels of the outputs that are such."""
    labels, outputs = {}, []
    for spec, result in zip(graph.outputs, graph.body.results, strict=True):
        if not spec.name.startswith(LABEL):
            outputs.append((result, spec))
        elif isinstance(result, Value):
            labels[spec.name.removeprefix(LABEL)] = result
    graph = prune(graph.with_results(*zip(*outputs, strict=True)))
    return without_stale_labels(dataclasses.replace(graph, labels=labels))


def with_shared_labels(graph: Graph, training: Graph) -> Graph:
    """Where a sublayer is called more often in one mode, its calls cannot be paired."""
    ours, theirs = (
        collections.Counter(label.partition("#")[0] for label in mode.labels)
        for mode in (graph, training)
    )
    shared = {name for name, count in ours.items() if theirs[name] == count}
    labels = {k: x for k, x in training.labels.items() if k.partition("#")[0] in shared}
    return dataclasses.replace(training, labels=labels)
