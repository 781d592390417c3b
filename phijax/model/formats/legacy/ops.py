"""Turns one of Paddle 2's ops into calls of Phi's."""

import functools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from phijax.model.dialect.operations import parameters_of, record_named
from phijax.model.formats.statements import legacy_names as names
from phijax.model.formats.statements.assembly import Assembly
from phijax.model.formats.storage.schema import dtype_of
from phijax.model.ir.errors import decoding, expect
from phijax.model.ir.graph import Argument, Node, Target, Value

Slots = dict[str, list[Value]]


class OldOp(NamedTuple):
    """An op under the names of Paddle 2."""

    kind: str
    inputs: Slots
    attributes: dict[str, Any]
    outputs: Slots


def translate(
    assembly: Assembly, old: str, inputs: Slots, attributes: dict[str, Any], outputs: Slots
) -> list[Node]:
    op = phi_name(old, inputs, attributes)
    if op == "array_write":
        inputs = inputs | outputs
    given, statements = arguments_for(op, inputs, attributes), []
    if is_binary(op) and given.get("axis", -1) != -1:
        aligned = {"x": Value(), "y": Value()}
        operands: dict[str, Argument] = {
            name: given.pop(name) for name in ("x", "y", "axis") if name in given
        }
        statements = assembly.call("align", operands, list(aligned.values()))
        given |= aligned
    statements += assembly.call(op, given, _targets(op, outputs))
    if op == "multiclass_nms3" and "Index" not in outputs:
        statements += [Node("minus_one_if_empty", {"x": x}, (x,)) for x in outputs.get("Out", ())]
    return statements


def arguments_for(op: str, inputs: Slots, attributes: dict[str, Any]) -> dict[str, Argument]:
    """Under Phi's names and in its forms. What Phi's `op` does not take keeps its name."""
    given = {"from_paddle_2": True, **names.DEFAULTS.get(op, {})}
    for name, value in attributes.items():
        given[parameter_for(op, name) or name] = value
    for name, variables in inputs.items():  # A tensor overrides the attribute of the same meaning.
        parameter = parameter_for(op, name) or name
        is_list = len(variables) > 1 or name.endswith("List") or takes_list(op, parameter)
        given[parameter] = variables if is_list else variables[0]
    _convert_attributes(op, given)
    return given


def phi_name(old: str, inputs: Slots, attributes: dict[str, Any]) -> str:
    op = names.renamed_since(names.OPS.get(old, old), attributes)
    if op in names.WITH_TENSOR and names.WITH_TENSOR[op][0] in inputs:
        return names.WITH_TENSOR[op][1]
    if op == "split" and expect(attributes.get("num", 0), int, "the num of split") > 0:
        return "split_with_num"
    return "triu" if op == "tril" and not attributes.pop("lower", True) else op


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _find(name: str, among: Iterable[str]) -> str | None:
    return next((known for known in among if _plain(known) == _plain(name)), None)


@functools.lru_cache(maxsize=4096)
def parameter_for(op: str, name: str) -> str | None:
    """The parameter of Phi's `op` that an old input or attribute stands for."""
    if name in names.PARAMETERS.get(op, ()):
        return names.PARAMETERS[op][name]
    parameters = parameters_of(op)
    for stem in (name, re.sub("_?(tensor|tensorlist)$", "", name, flags=re.IGNORECASE)):
        synonym = parameters[0] if stem in ("X", "Input") else names.SYNONYMS.get(_plain(stem), "")
        if found := _find(stem, parameters) or _find(synonym, parameters):
            return found
    return None


def result_for(op: str, name: str, is_only: bool) -> int | None:
    """The position of an old output among the results of Phi's `op`."""
    results = [x.name for x in record_named(op).results]
    found = _find(names.RESULTS.get(op, {}).get(name, name), results)
    if found is None and (is_only or name in ("Y", "Loss", "loss")):
        return 0
    return None if found is None else results.index(found)


def _targets(op: str, outputs: Slots) -> list[Target]:
    results = record_named(op).results
    targets: list[Target] = [None] * len(results)
    for name, variables in outputs.items():
        position = result_for(op, name, len(outputs) == 1)
        if position is None:
            targets.append(tuple(variables))
        else:
            targets[position] = tuple(variables) if results[position].is_list else variables[0]
    return targets


def takes_list(op: str, name: str) -> bool:
    return name in parameters_of(op) and record_named(op).parameters[name].takes_list


def is_binary(op: str) -> bool:
    return parameters_of(op) == ("x", "y")


def _convert_attributes(op: str, given: dict[str, Argument]) -> None:
    """Gives them Phi's form, and removes those that another has come to stand for."""
    for name in ("dtype", "out_dtype"):
        if isinstance(given.get(name), int):
            given[name] = _default_dtype(op, name) if given[name] == -1 else dtype_of(given[name])
    for name in ("data_format", "data_layout"):
        if given.get(name) == "AnyLayout":
            given[name] = "NCHW"
    for name in ("rtol", "atol"):
        if isinstance(given.get(name), str):
            given[name] = _number(given[name])
    if given.get("mode") == "downgrade_in_infer":
        given["mode"] = "downscale_in_infer"
    if given.pop("reduce_all", False):
        given["axis"] = None
    if (text := given.pop("str_value", "")) and not isinstance(given.get("value"), Value):
        given["value"] = _number(expect(text, str, "the text of a number"))
    if op in ("assign_value", "set_value", "set_value_with_tensor"):  # a list for each dtype
        lists = [given.pop(name) for name in list(given) if name.endswith("_values")]
        numbers = [x for items in lists for x in expect(items, list, "a list of numbers")]
        given["values"] = given.get("values") or numbers
    if op == "fill":
        given.pop("value_int", None)
        given.setdefault("value", given.pop("value_float", 0))


def _default_dtype(op: str, name: str) -> Argument:
    default = record_named(op).parameters[name].default if name in parameters_of(op) else None
    return default and np.dtype(default)


def _number(text: str) -> int | float:
    with decoding(ValueError):
        return int(text) if re.fullmatch(r"-?\d+", text) else float(text)
