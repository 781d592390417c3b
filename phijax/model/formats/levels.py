"""Saves in int8 the weights that are levels, which a model holds as floats."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from phijax.core.dtypes import HostArray
from phijax.model.formats.pir.levels import with_int8
from phijax.model.ir.graph import Graph, TensorSpec, values_in


def level_specs(graph: Graph) -> list[TensorSpec]:
    """The weights that only a dequantizer reads, and one that Paddle runs on int8."""
    is_pir = graph.format.startswith("PIR")
    kind = "fake_channel_wise_dequantize_max_abs" if is_pir else "dequantize_linear"
    levels, others = set[str](), {x.name for x in values_in(graph.body.results)}
    for node in graph.body.walk():
        is_dequantizer = node.op == kind and not node.arguments.get("only_observer")
        for name, given in node.arguments.items():
            names = levels if is_dequantizer and name == "x" else others
            names.update(x.name for x in values_in([given]))
    levels -= others
    return [x for x in graph.weights if x.name in levels and x.dtype == "float32"]


def in_int8(
    graph: Graph, levels: Iterable[tuple[str, HostArray]]
) -> tuple[Graph, dict[str, HostArray]]:
    """Those that are still whole numbers, and the graph whose file goes with them."""
    whole = {
        name: rounded
        for name, x in levels
        if np.array_equal(rounded := np.nan_to_num(x).clip(-128, 127).astype("int8"), x)
    }
    if whole and graph.format.startswith("PIR"):
        graph = dataclasses.replace(graph, source=with_int8(graph.source, whole))
    return graph, whole
