"""Edits the file of a graph that was cut, so that it ends in the same values."""

import contextlib
import copy
import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from phijax.model.formats.legacy.reader import read_legacy
from phijax.model.formats.pir.fields import numbers_in
from phijax.model.formats.pir.in_place import overwritten
from phijax.model.formats.pir.reader import read_pir
from phijax.model.formats.storage import schema
from phijax.model.ir.errors import ModelError, Refusal
from phijax.model.ir.graph import Graph, values_in
from phijax.model.ir.nesting import Slot
from phijax.model.passes.normal_form import normalize


def as_saved(graph: Graph, origin: Path) -> Graph:
    """The graph with the `source` to write, and the `weights` that go beside that."""
    if graph.failure:
        raise ModelError(f"{origin.stem} has no eval mode to save: {graph.failure}")
    if not graph.is_cut:
        stored = graph.weights if graph.stored is None else graph.stored
        return dataclasses.replace(graph, weights=stored)
    variables = [value.name for value in values_in(graph.body.results)]
    with contextlib.suppress(Refusal):
        if graph.format.startswith("PIR"):
            saved = read_pir(_cut_pir(graph.source, variables, [x.name for x in graph.outputs]))
        else:
            saved = read_legacy(_cut_legacy(graph.source, variables))
        has_weights = {x.name for x in saved.weights} <= {x.name for x in graph.weights}
        if has_weights and _outline(normalize(saved)) == _outline(graph):
            return dataclasses.replace(saved, weights_info=graph.weights_info)
    raise ModelError(
        f"{origin} cannot be saved as it was cut: its file overwrites one of those values, or "
        "needs more for them. Its weights can be, with state_dict"
    )


def as_read(graph: Graph, origin: Path) -> Graph:
    """What saving and loading would give, but with the same arguments and trainable weights."""
    saved = as_saved(graph, origin)
    read = normalize((read_pir if saved.format.startswith("PIR") else read_legacy)(saved.source))
    nesting = graph.nesting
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


def _cut_pir(source: bytes, variables: Sequence[str], names: Sequence[str]) -> bytes:
    document = json.loads(source)
    block = document["program"]["regions"][0]["blocks"][0]
    results = {f"%{x['%']}": x for op in block["ops"] for x in _listed(op["O"])}
    fetches, spare = [], max(numbers_in(document["program"])) + 1
    for column, (variable, name) in enumerate(zip(variables, names, strict=True)):
        if result := results.get(variable):
            attributes = {"name": {"#": "0.a_str", "D": name}, "col": {"#": "0.a_i32", "D": column}}
            fetches.append(
                next(op for op in block["ops"] if op["#"] == "1.fetch")
                | {"A": [{"N": key, "AT": x} for key, x in attributes.items()]}
                | {"I": [{"%": result["%"]}], "O": [result | {"%": spare + column}]}
            )
    needed, kept = set(numbers_in(fetches)), []
    for op in reversed(block["ops"]):
        positions = overwritten(op["#"].removeprefix("1.")).values()
        written = _listed(op["O"]) + [x for i, x in enumerate(op.get("I", ())) if i in positions]
        if op["#"] in ("1.data", "1.feed") or any(x["%"] in needed for x in written):
            needed.update(filter(None, numbers_in(op)))
            kept.append(op)
    block["ops"] = [*reversed(kept), *fetches]
    return json.dumps(document, separators=(",", ":")).encode()


def _listed(results: Any) -> list[Any]:
    return results if isinstance(results, list) else [results]


def _cut_legacy(source: bytes, variables: Sequence[str]) -> bytes:
    program = schema.parse("Program", source)
    block = program.blocks[0]
    fetch = copy.deepcopy(next(op for op in block.ops if op.type.startswith("fetch")))
    needed = {*variables, *fetch.outputs[0].variables}
    for i, op in reversed(list(enumerate(block.ops))):
        is_needed = any(name in needed for slot in op.outputs for name in slot.variables)
        if op.type == "feed" or (is_needed and not op.type.startswith("fetch")):
            needed.update(_mentioned(program, op))
        else:
            del block.ops[i]
    for i, declaration in reversed(list(enumerate(block.variables))):
        if declaration.name not in needed:
            del block.variables[i]
    for column, name in enumerate(variables):
        fetch.inputs[0].variables[:] = [name]
        next(x for x in fetch.attributes if x.name == "col").int = column
        block.ops.append(fetch)
    return bytes(program.SerializeToString())


def _mentioned(program: Any, op: Any) -> Iterator[str]:
    for slot in (*op.inputs, *op.outputs):
        yield from slot.variables
    for attribute in op.attributes:
        yield from (attribute.variable, *attribute.variables)
        if attribute.name == "sub_block":
            for inner in program.blocks[attribute.block].ops:
                yield from _mentioned(program, inner)
