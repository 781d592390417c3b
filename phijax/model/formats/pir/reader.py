"""Reads Paddle 3's graphs: PIR, in JSON."""

import itertools
import json
from typing import Any

import numpy as np

from phijax.model.dialect.operations import FUNCTIONS, parameters_of
from phijax.model.dialect.sparse import op_of_kernel
from phijax.model.formats.pir.document import encode
from phijax.model.formats.pir.fields import (
    Json,
    attribute,
    field,
    kind_of,
    spec_of,
    stop_gradient_flags,
    value_of,
)
from phijax.model.formats.pir.gradients import pir_gradient
from phijax.model.formats.pir.in_place import overwritten
from phijax.model.formats.pir.levels import declare_floats
from phijax.model.formats.statements.assembly import Assembly
from phijax.model.formats.statements.gradient_ops import derivative_of
from phijax.model.formats.statements.legacy_names import renamed_since
from phijax.model.formats.statements.old_arithmetic import as_computed_by
from phijax.model.formats.statements.pylayers import with_backward, without_backward
from phijax.model.ir.errors import Refusal, decoding, expect
from phijax.model.ir.graph import Argument, Block, Graph, Node, Value, copy

NEWEST_VERSION = 4  # Paddle 3.0 wrote version 1, and each minor release since has added 1.
BACKWARD_OF = "backward_of"
"""Marks a `pylayer` that `from_paddle` has added as a backward. It counts the results."""

# An op's operands are its first parameters, but for these.
OPERANDS = {
    "conv2d_transpose": ("x", "filter", "output_size"),
    "depthwise_conv2d_transpose": ("x", "filter", "output_size"),
    "pad": ("x", "pad_value"),
    "randint": ("shape",),
    "send_u_recv": ("x", "src_index", "dst_index", "out_size"),
    "send_ue_recv": ("x", "y", "src_index", "dst_index", "out_size"),
    "slice": ("input", "starts", "ends"),
    "sparse_slice": ("x", "starts", "ends"),
    "split_with_num": ("x", "axis"),
    "strided_slice": ("x", "starts", "ends", "strides"),
    "uniform": ("shape", "min", "max"),
    "unpool": ("x", "indices", "output_size"),
    "update_loss_scaling": (
        *("x", "found_infinite", "prev_loss_scaling", "in_good_steps", "in_bad_steps"),
        "stop_update",
    ),
}
_RENAMED = {
    "assert": "assertion",
    "assign_out": "assign",
    "legacy_reshape": "reshape",
    "sync_batch_norm": "batch_norm",
}
# `int_bincount` has a number for its dtype: Phi's, or in a converted file Paddle 2's.
_COUNT_DTYPES = {
    7: np.dtype("int32"),
    9: np.dtype("int64"),
    2: np.dtype("int32"),
    3: np.dtype("int64"),
}
_KEYWORDS = {"lambda": "lambda_", "from": "from_"}


def read_pir(data: bytes, is_live: bool = False) -> Graph:
    """`is_live` says that it was traced with gradients on, so that every cut is the layer's own."""
    with decoding(ValueError):
        document = json.loads(data)
    header = field(document, "base_code", dict)
    if header.get("magic") != "pir":
        raise Refusal("is not a PIR graph")
    version = field(header, "version", int)
    if version > NEWEST_VERSION:
        raise Refusal(f"has format version {version}; phijax reads up to {NEWEST_VERSION}")
    reader, block = _Reader(version), _block(field(document, "program", dict), 0)
    reader.gradients.had_gradients = is_live
    declare_floats(field(block, "ops", list))
    statements = reader.statements(block, ())
    if reader.is_converted:
        reader.assembly.guess_trainable()
    elif unstopped := reader.assembly.trainable - reader.stopped:  # To stop all is to say nothing.
        reader.assembly.trainable = unstopped
    with decoding():  # Written anew: Paddle does not read all that an editor may have made of it.
        source = encode(document)
    return reader.assembly.finish(statements, f"PIR {version}", source, reader.is_converted)


def _block(owner: Json, region: int) -> Json:
    blocks = field(field(field(owner, "regions", list), region, dict), "blocks", list)
    return field(blocks, 0, dict) if blocks else {"ops": []}


class _Reader:
    def __init__(self, version: int) -> None:
        self.version, self.assembly = version, Assembly()
        self.gradients = self.assembly.gradients
        self.variables: dict[int, Value] = {}
        self.items: dict[Value, tuple[Value, ...]] = {}  # of each list that was combined
        self.stopped: set[str] = set()  # the weights with `stop_gradient`
        self.is_converted = False  # from Paddle 2's format

    def statements(self, block: Json, yielded: tuple[Value, ...]) -> tuple[Node, ...]:
        """`yielded` are the variables that get the block's results."""
        return tuple(node for op in field(block, "ops", list) for node in self._op(op, yielded))

    def _operand(self, operand: Json) -> Value | None:
        number = field(operand, "%", int)
        if number and number not in self.variables:
            raise Refusal(f"is damaged: it reads %{number}, which nothing writes")
        return self.variables[number] if number else None

    def _declare(self, value: Json, key: str = "%") -> Value:
        number = field(value, key, int)
        variable = self.variables[number] = value_of(f"%{number}", value)
        return variable

    def _op(self, op: Json, yielded: tuple[Value, ...]) -> list[Node]:
        kind = field(op, "#", str)
        if kind == "p":
            return self._parameter(op)
        operands = [self._operand(x) for x in field(op, "I", list)]
        results = tuple(self._declare(x) for x in field(op, "O", list))
        attributes: Json = {}
        for item in field(op, "A", list):
            name = field(item, "N", str)
            attributes[_KEYWORDS.get(name, name)] = attribute(field(item, "AT", dict))
        match kind, operands, results:
            case ("1.data" | "1.feed", [], [result]):
                self.is_converted |= kind == "1.feed"
                spec = spec_of(field(attributes, "name", str), op["O"][0])
                column, port = expect(attributes.get("col", 0), int, "'col'"), spec.as_value()
                self.assembly.inputs.append((column, spec, port))
                self.gradients.declare(result, stop_gradient_flags(op) == [False])
                return [copy(result, port)]
            case ("1.fetch", [Value() as operand], [result]):
                spec = spec_of(field(attributes, "name", str), op["O"][0])
                self.assembly.outputs.append((field(attributes, "col", int), spec, result))
                return [copy(result, operand)]
            case ("2.yield", _, []):
                for source, variable in zip(operands, yielded, strict=False):
                    self.gradients.declare(variable, self.gradients.reaches(source))
                return [copy(yielded, operands)]
            case ("1.if", [Value() as condition], _):
                return self._branch(op, condition, results)
            case ("1.pylayer", _, _) if BACKWARD_OF in attributes:
                return self._backward(op, operands, field(attributes, BACKWARD_OF, int))
            case ("1.pylayer", _, _):  # Its backward is a Python function, which no file has.
                forward = self._nested(_block(op, 0), results).nodes
                reached = [self.gradients.reaches(*operands)] * len(results)
                return [*forward, without_backward(results, operands), *self._stops(op, reached)]
            case ("1.while", [Value(), *_], _) if len(operands) == len(results) + 1:
                return self._loop(op, operands, results)
            case ("1.data" | "1.feed" | "1.fetch" | "2.yield" | "1.if" | "1.while", _, _):
                raise Refusal(f"is damaged: its {kind[2:]} has the wrong operands or results")
        if kind.endswith("quantize_linear") and operands and operands[0]:
            # Paddle has no gradient for these, and so its layers flag what they are given.
            self.gradients.lift(operands[0])
            self.stopped.discard(operands[0].name)
        is_reached = self.gradients.reaches(*operands) and not kind.startswith("1.share_data")
        release = (2, 6) if self.is_converted else (3, self.version - 1)
        nodes = as_computed_by(release, self._call(op, operands, attributes, list(results)))
        return nodes + self._stops(op, [is_reached] * len(results))

    def _branch(self, op: Json, condition: Value, results: tuple[Value, ...]) -> list[Node]:
        blocks, reached = [], [True] * len(results)
        for i in (0, 1):  # Paddle may flag a result because one branch gives a constant.
            blocks.append(self._nested(_block(op, i), results))
            reached = [
                a and self.gradients.reaches(x) for a, x in zip(reached, results, strict=True)
            ]
        return [Node("if", {"condition": condition}, (), tuple(blocks)), *self._stops(op, reached)]

    def _loop(
        self, op: Json, operands: list[Value | None], results: tuple[Value, ...]
    ) -> list[Node]:
        block = _block(op, 0)
        state = (Value("condition"), *(self._declare(x, "#") for x in field(block, "args", list)))
        # Paddle gives the state, and the results, the flags that the operands have on entry.
        reached = [self.gradients.reaches(operand) for operand in operands]
        for variable, is_reached in zip(state, reached, strict=False):
            self.gradients.declare(variable, is_reached)
        loop = Node("while", {"condition": state[0]}, (), (self._nested(block, state),))
        stops = self._stops(op, reached[1:])
        return [copy(state, operands), loop, copy(results, list(state[1:])), *stops]

    def _backward(self, op: Json, operands: list[Value | None], count: int) -> list[Node]:
        """Its operands are the forward's results, which stand for their gradients, and inputs."""
        outputs, inputs = ([*filter(None, x)] for x in (operands[:count], operands[count:]))
        gradients = tuple(Value("gradient") for _ in inputs)
        nodes = self._nested(_block(op, 0), gradients).nodes
        if not (nodes and nodes[-1].arguments.get("x")):  # It could not be traced.
            return []
        return [with_backward(outputs, inputs, Block(nodes, tuple(outputs), gradients))]

    def _nested(self, block: Json, yielded: tuple[Value, ...]) -> Block:
        with self.assembly.nested():
            return Block(self.statements(block, yielded))

    def _stops(self, op: Json, reached: list[bool]) -> list[Node]:
        """`reached` says for each result whether what it is made of has a gradient."""
        flags, stops = [] if self.is_converted else stop_gradient_flags(op), []
        for i, (result, is_reached) in enumerate(zip(op["O"], reached, strict=True)):
            variable = self.variables[result["%"]]
            # The flags that count for a list are those of its items, once it is taken apart.
            is_list = variable.dtype is None and kind_of(result) == "vec"
            flag = None if is_list or i >= len(flags) else flags[i]
            # Paddle flags whatever is read from a tensor array, since that starts out empty.
            flag = flag if is_list or variable.dtype is not None else True
            stops += self.gradients.result(variable, flag, is_reached)
        return stops

    def _parameter(self, op: Json) -> list[Node]:
        name, result = field(field(op, "A", list), 3, str), field(op, "O", dict)
        flags = op.get("OA", [1, 0, 1])
        is_persistable, is_stopped, is_trainable = (field(flags, i, int) for i in range(3))
        if not is_persistable:
            return [copy(self._declare(result), None)]
        # The variable is the weight itself, so that an in-place op is seen to overwrite it.
        weight = self.assembly.add_weight(spec_of(name, result))
        self.variables[field(result, "%", int)] = weight
        self.gradients.declare(weight, bool(is_trainable and not is_stopped))
        if is_trainable:
            self.assembly.trainable.add(name)
        if is_stopped:
            self.stopped.add(name)
        return []

    def _call(
        self, op: Json, operands: list[Value | None], attributes: Json, results: list[Any]
    ) -> list[Node]:
        match op["#"], operands, results:
            case ("0.combine", _, [result]):
                if None not in operands:
                    self.items[result] = tuple(filter(None, operands))
                return [copy(result, operands)]
            case ("0.split", [operand], _):
                return [copy(tuple(results), operand)]
            case ("0.slice", [operand], _):
                return self.assembly.call("list_item", {"x": operand, **attributes}, results)
            case ("1.select_input", [mask, *items], _):
                return self.assembly.call("select_input", {"mask": mask, "x": items}, results)
            case ("1.select_output", [mask, x], _):
                return self.assembly.select_output(x, mask, results)
        name = op["#"].removeprefix("1.")
        unpacked = []  # To overwrite a list is to overwrite the tensors that it was made of.
        for i, position in overwritten(name, bool(attributes.get("is_test"))).items():
            if i < len(results) and position < len(operands) and (operand := operands[position]):
                results[i] = self.variables[op["O"][i]["%"]] = operand
                unpacked += [copy(self.items[operand], operand)] if operand in self.items else []
        name = _RENAMED.get(name.removesuffix("_"), name.removesuffix("_"))
        name = renamed_since(op_of_kernel(name), attributes)
        if (derivative := derivative_of(name)) and derivative.op in FUNCTIONS:
            forward = OPERANDS.get(derivative.op, parameters_of(derivative.op))
            return pir_gradient(derivative, forward, operands, attributes, results)
        if name == "int_bincount" and isinstance(code := attributes.get("dtype"), int):
            attributes["dtype"] = _COUNT_DTYPES.get(code, code)
        if name == "gru_unit":
            results.reverse()  # Its intermediates come first.
        known = OPERANDS.get(name, parameters_of(name))
        names = itertools.chain(known, map(str, itertools.count(len(known))))
        given: dict[str, Argument] = attributes | dict(zip(names, operands, strict=False))
        given["from_paddle_2"] = self.is_converted
        return self.assembly.call(name, given, results) + unpacked
