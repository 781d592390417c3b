"""`phijax inspect` and `phijax ops`."""

import collections
import fnmatch
import json
import math
from typing import Any

from phijax import ops
from phijax.cli.messages import Failure, printable
from phijax.model import TensorSpec
from phijax.model.dialect import helpers
from phijax.model.dialect.operations import ops_in
from phijax.model.loading import load_graph
from phijax.model.passes.cutting import value_specs
from phijax.model.runtime.graph_breaks import graph_breaks


def inspect(model: str, as_json: bool, values: bool) -> None:
    graph, path = load_graph(model)
    parameters = [spec for spec in graph.weights if spec.name in graph.trainable]
    buffers = [spec for spec in graph.weights if spec.name not in graph.trainable]
    hidden = ops_in(helpers)
    counts = collections.Counter(node.op for node in graph.body.walk() if node.op not in hidden)
    if as_json:
        tensors = {
            "inputs": graph.inputs,
            "outputs": graph.outputs,
            "parameters": parameters,
            "buffers": buffers,
            **({"values": value_specs(graph)} if values else {}),
        }
        report: dict[str, Any] = {"file": str(path), "format": graph.format}
        for kind, specs in tensors.items():
            report[kind] = [spec._asdict() | {"dtype": spec.dtype.name} for spec in specs]
        report |= {"ops": dict(counts.most_common()), "unsupported": graph.unsupported}
        report["breaks"] = [found._asdict() for found in graph_breaks(graph)]
        print(json.dumps(report, indent=2))
        return
    sections = {
        "Inputs": list(map(str, graph.inputs)),
        "Outputs": list(map(str, graph.outputs)),
        "Parameters": [_totals(parameters)],
        "Buffers": [_totals(buffers)],
        "Ops": [f"{count:5} {op}" for op, count in counts.most_common()],
        **({"Values": list(map(str, value_specs(graph)))} if values else {}),
        "Graph breaks": list(map(str, graph_breaks(graph))),
        "Unsupported": [f"{count:5} {op}" for op, count in graph.unsupported.items()],
    }
    print(f"{path} ({graph.format})")
    for title, lines in sections.items():
        print(f"{title}:", *map(printable, lines or ["none"]), sep="\n  ")


def _totals(specs: list[TensorSpec]) -> str:
    numbers = sum(math.prod(size or 0 for size in spec.shape) for spec in specs)
    return f"{numbers:,} numbers in {len(specs)} arrays"


def list_ops(pattern: str) -> None:
    wildcard = pattern if set(pattern) & set("*?[") else f"*{pattern}*"
    records = ops.public_ops()
    families = {name: x.definition.__module__.split(".")[2] for name, x in records.items()}
    matches = fnmatch.filter(records, wildcard.lower())
    names = [name for name in records if name in matches or families[name] == pattern.lower()]
    if not names:
        raise Failure(f"no op matches {pattern!r}")
    for name in names:
        print(f"{name}({', '.join(records[name].parameters)})")
