"""The file that goes with a graph: as it came, but for cuts and for weights that are levels."""

import contextlib
import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from phijax.core.dtypes import HostArray
from phijax.model.formats.editors import editor_for
from phijax.model.formats.pir.levels import with_int8
from phijax.model.ir.errors import ModelError, Refusal
from phijax.model.ir.graph import Graph, TensorSpec, values_in
from phijax.model.ir.nesting import Slot
from phijax.model.passes.normal_form import normalize


def as_saved(graph: Graph, origin: Path) -> Graph:
    """The graph with the `source` to write, and the `weights` that go beside that."""
    if graph.failure:
        raise ModelError(f"{origin.stem} has no eval mode to save: {graph.failure}")
    if not graph.is_cut:
        stored = graph.weights if graph.stored is None else graph.stored
        return dataclasses.replace(graph, weights=stored)
    editor = editor_for(graph)
    editor.cut(
        [value.name for value in values_in(graph.body.results)], [x.name for x in graph.outputs]
    )
    with contextlib.suppress(Refusal):
        saved = editor.read()
        has_weights = {x.name for x in saved.weights} <= {x.name for x in graph.weights}
        if has_weights and _outline(normalize(saved)) == _outline(graph):
            return dataclasses.replace(saved, weights_info=graph.weights_info)
    raise ModelError(
        f"{origin} cannot be saved as it was cut: its file overwrites one of those values, or "
        "needs more for them. Its weights can be, with state_dict"
    )


def as_read(graph: Graph, origin: Path) -> Graph:
    """What saving and loading would give, but with the same arguments and trainable weights."""
    read, nesting = normalize(editor_for(as_saved(graph, origin)).read()), graph.nesting
    if nesting and graph.is_cut:
        slots = tuple(map(Slot, range(len(graph.outputs))))
        nesting = nesting._replace(result=slots if slots[1:] else slots[0])
    trainable = graph.trainable.intersection(x.name for x in read.weights)
    return dataclasses.replace(read, nesting=nesting, trainable=trainable)


def _outline(graph: Graph) -> tuple[list[str], list[int | None]]:
    """What its nodes make, and which of that it gives. The casts of `astype` add no name."""
    made = [value for node in graph.body.nodes for value in node.writes if value.name]
    positions = {value: i for i, value in enumerate(made)}
    return [x.name for x in made], [positions.get(x) for x in values_in(graph.body.results)]


def level_specs(graph: Graph) -> list[TensorSpec]:
    """The weights that only a dequantizer reads, and one that Paddle runs on int8."""
    kind = "fake_channel_wise_dequantize_max_abs" if graph.is_pir else "dequantize_linear"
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
    if whole and graph.is_pir:
        graph = dataclasses.replace(graph, source=with_int8(graph.source, whole))
    return graph, whole
