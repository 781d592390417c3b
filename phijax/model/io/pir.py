"""Reads Paddle 3's graphs: PIR, in JSON."""

import itertools
import json
import re
from typing import Any, TypeGuard

import numpy as np

from phijax.core.dtypes import NUMERIC, NumpyDtype
from phijax.model.errors import Refusal
from phijax.model.io.assembly import Assembly, tensor_spec
from phijax.model.ir import Argument, Block, Graph, Node, Target, TensorSpec, Value, copy
from phijax.model.runtime.operations import FUNCTIONS, parameters_of

NEWEST_VERSION = 4

# An op's operands are its first parameters, but for these.
OPERANDS = {
    "conv2d_transpose": ("x", "filter", "output_size"),
    "depthwise_conv2d_transpose": ("x", "filter", "output_size"),
    "pad": ("x", "pad_value"),
    "randint": ("shape",),
    "slice": ("input", "starts", "ends"),
    "split_with_num": ("x", "axis"),
    "strided_slice": ("x", "starts", "ends", "strides"),
    "uniform": ("shape", "min", "max"),
    "unpool": ("x", "indices", "output_size"),
}
_RENAMED = {"assign_out": "assign", "legacy_reshape": "reshape", "sync_batch_norm": "batch_norm"}
_KEYWORDS = {"lambda": "lambda_", "from": "from_"}
# An op whose name ends in "_" overwrites its first operand with its first result, but for these.
_OVERWRITTEN = {"array_pop": 0, "assign_out_": 1, "where_": 1} | dict.fromkeys(
    ("batch_norm_", "rnn_", "share_data_", "sync_batch_norm_")
)
_TYPE_NAMES = {"bf": "bfloat", "f": "float", "i": "int", "ui": "uint", "c": "complex"}

Json = dict[str, Any]


def read_pir(data: bytes) -> Graph:
    document = json.loads(data)
    if document["base_code"]["magic"] != "pir":
        raise Refusal("is not a PIR graph")
    version = int(document["base_code"]["version"])
    if version > NEWEST_VERSION:
        raise Refusal(f"has format version {version}; phijax reads up to {NEWEST_VERSION}")
    reader = _Reader()
    statements = reader.statements(document["program"]["regions"][0]["blocks"][0], ())
    if reader.is_converted:
        reader.assembly.guess_trainable()
    # Written anew, since Paddle does not read all that an editor may have made of it.
    source = json.dumps(document, separators=(",", ":")).encode()
    return reader.assembly.finish(statements, f"PIR {version}", source, reader.is_converted)


class _Reader:
    def __init__(self) -> None:
        self.assembly = Assembly()
        self.variables: dict[int, Value] = {}
        self.is_converted = False  # from Paddle 2's format

    def variable(self, number: int, declared: Json | None = None) -> Value:
        if number not in self.variables:
            name = f"%{number}"
            self.variables[number] = (
                _spec(name, declared).as_value() if _is_typed(declared) else Value(name)
            )
        return self.variables[number]

    def statements(self, block: Json, yielded: tuple[Value, ...]) -> tuple[Node, ...]:
        """`yielded` are the variables that get the block's results."""
        return tuple(node for op in block["ops"] for node in self._op(op, yielded))

    def _op(self, op: Json, yielded: tuple[Value, ...]) -> list[Node]:
        if op["#"] == "p":
            return self._parameter(op)
        operands = [self.variable(x["%"]) if x["%"] else None for x in op["I"]]
        results = tuple(self.variable(x["%"], x) for x in op["O"])
        attributes = {_KEYWORDS.get(x["N"], x["N"]): _attribute(x["AT"]) for x in op["A"]}
        match op["#"]:
            case "1.data" | "1.feed":
                self.is_converted |= op["#"] == "1.feed"
                spec = _spec(attributes["name"], op["O"][0])
                port = spec.as_value()
                self.assembly.inputs.append((int(attributes.get("col", 0)), spec, port))
                return [copy(results[0], port)]
            case "1.fetch":
                spec = _spec(attributes["name"], op["O"][0])
                self.assembly.outputs.append((int(attributes["col"]), spec, results[0]))
                return [copy(results[0], operands[0])]
            case "0.combine":
                return [copy(results[0], operands)]
            case "0.split":
                return [copy(results, operands[0])]
            case "0.slice":
                return self.assembly.call("list_item", {"x": operands[0], **attributes}, results)
            case "1.select_input":
                given = {"mask": operands[0], "x": operands[1:]}
                return self.assembly.call("select_input", given, results)
            case "2.yield":
                return [copy(yielded, operands)]
            case "1.if":
                blocks = tuple(self._region(op["regions"][i], results) for i in (0, 1))
                return [Node("if", {"condition": operands[0]}, (), blocks)]
            case "1.while":
                arguments = op["regions"][0]["blocks"][0]["args"]
                state = (Value("condition"), *(self.variable(x["#"], x) for x in arguments))
                body = self._region(op["regions"][0], state)
                loop = Node("while", {"condition": state[0]}, (), (body,))
                return [copy(state, operands), loop, copy(results, list(state[1:]))]
        return self._call(op, operands, attributes, list(results))

    def _region(self, region: Json, yielded: tuple[Value, ...]) -> Block:
        with self.assembly.nested():
            return Block(self.statements(region["blocks"][0], yielded) if region["blocks"] else ())

    def _parameter(self, op: Json) -> list[Node]:
        name, result = op["A"][3], self.variable(op["O"]["%"])
        is_persistable, _, is_trainable = map(int, op.get("OA", (1, 0, 1)))
        if not is_persistable:
            return [copy(result, None)]
        if is_trainable:
            self.assembly.trainable.add(name)
        return [copy(result, self.assembly.add_weight(_spec(name, op["O"])))]

    def _call(
        self, op: Json, operands: list[Value | None], attributes: Json, results: list[Target]
    ) -> list[Node]:
        name = op["#"].removeprefix("1.")
        position = _OVERWRITTEN.get(name, 0 if name.endswith("_") else None)
        if position is not None and results and (overwritten := operands[position]):
            results[0] = self.variables[op["O"][0]["%"]] = overwritten
        name = _RENAMED.get(name.removesuffix("_"), name.removesuffix("_"))
        if name == "gru_unit":
            results.reverse()  # Its intermediates come first.
        known = OPERANDS.get(name, parameters_of(name) if name in FUNCTIONS else ("x",))
        names = itertools.chain(known, map(str, itertools.count(len(known))))
        given: dict[str, Argument] = attributes | dict(zip(names, operands, strict=False))
        return self.assembly.call(name, given | {"from_paddle_2": self.is_converted}, results)


def _attribute(attribute: Json) -> Any:
    """JSON tools write 1.0 as 1 and round large integers, so the declared type decides."""
    data: Any = attribute.get("D")
    match attribute["#"].partition(".a_")[2]:
        case "array":
            return [_attribute(item) for item in data]
        case "f32" | "f64":
            return float(attribute.get("VD", data))
        case "i32" | "i64" | "index":
            attribute["D"] = _integer(data)
        case "intarray":
            attribute["D"] = [_integer(item) for item in data]
        case "c64" | "c128":
            return complex(*data)
        case "scalar":
            return complex(*data[1:]) if len(data) > 2 else data[1]
        case "dtype":
            return None if data.startswith("Undefined") else _dtype(data)
    return attribute.get("D")


def _integer(number: float) -> int:
    return max(-(2**63), min(int(number), 2**63 - 1))


def _dtype(name: str) -> NumpyDtype:
    dtype = np.dtype(name) if re.fullmatch(r"[a-z]+\d*(_\w+)?", name) else None
    if dtype is None or dtype not in NUMERIC:
        raise Refusal(f"has tensors of the type {name:.40}, which phijax does not read")
    return dtype


def _is_typed(value: Json | None) -> TypeGuard[Json]:
    """Whether it is a dense tensor of a known rank and dtype, as some intermediates are not."""
    if value is None or not value["TT"]["#"].endswith(".t_dtensor"):
        return False
    element, sizes = value["TT"]["D"][:2]
    return bool(re.search(r"\.t_(bool|(bf|f|i|ui|c)\d+)$", element["#"])) and isinstance(
        sizes, list
    )


def _spec(name: str, value: Json) -> TensorSpec:
    if not value["TT"]["#"].endswith(".t_dtensor"):
        raise Refusal(f"has {name} as {value['TT']['#']}, where phijax takes only dense tensors")
    element, sizes = value["TT"]["D"][:2]
    short = element["#"].partition(".t_")[2]
    long = re.sub(r"^(bf|f|i|ui|c)(?=\d+$)", lambda match: _TYPE_NAMES[match[0]], short)
    return tensor_spec(name, sizes, _dtype(long))
