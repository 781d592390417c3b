"""Adds weights and a few kinds of ops to the outermost block of a graph's file, or cuts it."""

import collections
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from phijax.core.dtypes import HostArray
from phijax.model.formats.legacy.reader import read_legacy
from phijax.model.formats.pir.document import Document, numbers_in, results_of
from phijax.model.formats.pir.in_place import overwritten
from phijax.model.formats.pir.reader import read_pir
from phijax.model.formats.storage import schema
from phijax.model.ir.graph import Graph
from phijax.model.passes.patterns import CONVOLUTIONS, MATRIX_PRODUCTS

Attributes = Mapping[str, Any]

_OLD_NAMES = {"add": "elementwise_add", "divide": "elementwise_div", "multiply": "elementwise_mul"}
# Of Paddle 2's ops, those whose operands can be rewired, and those that can be added.
_SLOTS = {
    **dict.fromkeys(("conv2d", "conv2d_transpose", "depthwise_conv2d"), ("Input", "Filter")),
    **dict.fromkeys(("matmul", "matmul_v2", "mul", *_OLD_NAMES.values()), ("X", "Y")),
    **dict.fromkeys(("abs", "reduce_max"), ("X",)),
    **dict.fromkeys(("quantize_linear", "dequantize_linear"), ("X", "Scale", "ZeroPoint")),
}
_PIR_OPS = {"add", "conv2d_transpose", *CONVOLUTIONS, *MATRIX_PRODUCTS}
_LAST_AXIS = [
    {"AT": {"#": "0.a_array", "D": [{"#": "0.a_i64", "D": -1}]}, "N": "value"},
    {"AT": {"#": "1.a_dtype", "D": "int64"}, "N": "dtype"},
    {"AT": {"#": "1.a_place", "D": [1, 0, ""]}, "N": "place"},
]
_KINDS = {bool: "0.a_bool", int: "0.a_i32", float: "0.a_f32", str: "0.a_str", list: "0.a_array"}
_FLOAT32 = 5


class Editor(Protocol):
    """Its ops and variables mean nothing outside it."""

    _ops: list[Any]

    def maker_of(self, name: str) -> Any:
        """The sum or product that alone writes the value of this name, or None."""

    def position(self, op: Any) -> int:
        return next(i for i, own in enumerate(self._ops) if own is op)

    def operand(self, op: Any, position: int) -> Any: ...
    def rewire(self, op: Any, position: int, variable: Any) -> None: ...
    def weight(self, name: str, like: HostArray) -> Any:
        """Declares one of float32."""

    def insert(self, before: Any, kind: str, operands: Sequence[Any], **attributes: Any) -> Any:
        """Gives its result, which has the type of the first operand."""

    def dequantize(self, op: Any, scales: Sequence[Any], axis: int) -> None:
        """Takes the weights of a product for levels of 8 bits, with a scale and a zero point."""

    def row_maxima(self, before: Any, x: Any) -> Any:
        """Along the last axis, which stays with one element."""

    def apply_to_result(self, op: Any, kind: str, variable: Any) -> None:
        """Adds or multiplies, before whatever was applied so far."""

    def cut(self, variables: Sequence[str], names: Sequence[str]) -> None:
        """Makes it end in the values of these names, as outputs with those, and drops the rest."""

    def read(self) -> Graph:
        """The statements of the file as it is now."""


def editor_for(graph: Graph) -> Editor:
    return (_PirEditor if graph.is_pir else _LegacyEditor)(graph.source)


class _PirEditor(Editor):
    """It writes older ops for `dequantize_linear`, which Paddle gets wrong in this format."""

    def __init__(self, source: bytes) -> None:
        self._document = Document(source)
        self._ops = self._document.ops
        self._types = {x["%"]: x["TT"] for op in self._ops for x in results_of(op)}
        known = (op for op in self._ops if op["#"].removeprefix("1.") in _PIR_OPS)
        self._makers = {f"%{op['O'][0]['%']}": op for op in known}

    def maker_of(self, name: str) -> Any:
        return self._makers.get(name)

    def operand(self, op: Any, position: int) -> Any:
        return op["I"][position]["%"]

    def rewire(self, op: Any, position: int, variable: Any) -> None:
        op["I"][position] = {"%": variable}

    def weight(self, name: str, like: HostArray) -> Any:
        result = self._declare(self._floats(like.shape))
        op = {"#": "p", "A": [0, 1, 1, name], "DA": [], "O": result, "OA": [1, 1, 0], "QA": []}
        self._ops.insert(0, op)
        return result["%"]

    def insert(self, before: Any, kind: str, operands: Sequence[Any], **attributes: Any) -> Any:
        results = [self._declare(self._types[operands[0]])]
        if kind == "dequantize_linear":
            kind, operands = "fake_dequantize_max_abs", operands[:2]
            attributes = {"max_range": float(attributes["qmax"])}
        elif kind == "quantize_linear":
            # Paddle wants a state, although it reads none in a test. The zero point stands in.
            operands = [*operands, operands[2], operands[2]]
            results += [self._declare(self._floats(())) for _ in range(3)]
        self._ops.insert(self.position(before), self._op(kind, operands, results, attributes))
        return results[0]["%"]

    def dequantize(self, op: Any, scales: Sequence[Any], axis: int) -> None:
        listed = self._declare({"#": "0.t_vec", "D": [self._types[scales[0]]]})
        self._ops.insert(
            self.position(op), self._op("", scales[:1], [listed], {}) | {"#": "0.combine"}
        )
        attributes = {"quant_bits": [8], "quant_axis": axis, "x_num_col_dims": 1}
        kind, operands = "fake_channel_wise_dequantize_max_abs", [self.operand(op, 1), listed["%"]]
        self.rewire(op, 1, self.insert(op, kind, operands, **attributes))

    def row_maxima(self, before: Any, x: Any) -> Any:
        axes = self._declare({"#": "0.t_dtensor", "D": [{"#": "0.t_i64"}, [1], "NCHW", [], 0]})
        constant = self._op("full_int_array", [], [axes], {}) | {"A": _LAST_AXIS}
        result = self._declare(self._floats([*self._types[x]["D"][1][:-1], 1]))
        maximum = self._op("max", [x, axes["%"]], [result], {"keepdim": True})
        self._ops[self.position(before) : self.position(before)] = constant, maximum
        return result["%"]

    def apply_to_result(self, op: Any, kind: str, variable: Any) -> None:
        result, op["O"][0] = op["O"][0], self._declare(op["O"][0]["TT"])
        applied = self._op(kind, [op["O"][0]["%"], variable], [result], {})
        self._ops.insert(self.position(op) + 1, applied)

    def cut(self, variables: Sequence[str], names: Sequence[str]) -> None:
        numbers, fetches = {f"%{number}": number for number in self._types}, []
        for column, (variable, name) in enumerate(zip(variables, names, strict=True)):
            if x := numbers.get(variable):
                result, attributes = self._declare(self._types[x]), {"name": name, "col": column}
                new = self._op("fetch", [x], [result], attributes)
                old = next(op for op in self._ops if op["#"] == "1.fetch")
                fetches.append(old | {key: new[key] for key in "AIO"})
        needed, kept = set(numbers_in(fetches)), []
        for op in reversed(self._ops):
            positions = overwritten(op["#"].removeprefix("1.")).values()
            written = results_of(op) + [x for i, x in enumerate(op.get("I", ())) if i in positions]
            if op["#"] in ("1.data", "1.feed") or any(x["%"] in needed for x in written):
                needed.update(filter(None, numbers_in(op)))
                kept.append(op)
        self._ops[:] = *reversed(kept), *fetches

    def read(self) -> Graph:
        return read_pir(bytes(self._document))

    def _declare(self, type: Any) -> dict[str, Any]:
        value = self._document.new_value(type)
        self._types[value["%"]] = type
        return value

    @staticmethod
    def _floats(shape: Sequence[int]) -> Any:
        return {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, list(shape), "NCHW", [], 0]}

    @staticmethod
    def _op(kind: str, operands: Sequence[int], results: list[Any], attributes: Attributes) -> Any:
        def encoded(x: Any) -> Any:
            return {"#": _KINDS[type(x)], "D": [*map(encoded, x)] if isinstance(x, list) else x}

        return {
            "#": f"1.{kind}",
            "A": [{"AT": encoded(x), "N": name} for name, x in attributes.items()],
            "I": [{"%": x} for x in operands],
            "O": results,
            "OA": [{"AT": encoded([False] * len(results)), "N": "stop_gradient"}],
        }


class _LegacyEditor(Editor):
    def __init__(self, source: bytes) -> None:
        self._program = schema.parse("Program", source)
        self._block = self._program.blocks[0]
        self._ops = [copy.deepcopy(op) for op in self._block.ops]
        self._variables = {x.name: x for x in self._block.variables}
        self._writers = collections.defaultdict(list)
        for op in self._ops:
            for name in (name for slot in op.outputs for name in slot.variables):
                self._writers[name].append(op)

    def maker_of(self, name: str) -> Any:
        """A convolution that oneDNN has fused with more is none."""
        ops = self._writers[name]
        if len(ops) != 1 or ops[0].type not in _SLOTS:
            return None
        return ops[0] if sum(len(x.variables) for x in ops[0].inputs) == 2 else None

    def operand(self, op: Any, position: int) -> Any:
        return self._slot(op, position).variables[0]

    def rewire(self, op: Any, position: int, variable: Any) -> None:
        self._slot(op, position).variables[0] = variable

    def weight(self, name: str, like: HostArray) -> Any:
        self._declare(name, like.shape).persistable = True
        return name

    def insert(self, before: Any, kind: str, operands: Sequence[Any], **attributes: Any) -> Any:
        result = self._like(operands[0], kind)
        self._ops.insert(self.position(before), self._op(kind, operands, result, attributes))
        return result

    def dequantize(self, op: Any, scales: Sequence[Any], axis: int) -> None:
        operands = [self.operand(op, 1), *scales]
        self.rewire(
            op, 1, self.insert(op, "dequantize_linear", operands, quant_axis=axis, bit_length=8)
        )

    def row_maxima(self, before: Any, x: Any) -> Any:
        result = self.insert(before, "reduce_max", [x], dim=[-1], keep_dim=True, reduce_all=False)
        self._variables[result].type.dense.tensor.sizes[-1] = 1
        return result

    def apply_to_result(self, op: Any, kind: str, variable: Any) -> None:
        """A sum goes after a bias, which oneDNN can run only as a part of its convolution."""
        (names,) = (slot.variables for slot in op.outputs if slot.variables)
        readers = [own for own in self._ops if any(names[0] in x.variables for x in own.inputs)]
        if kind == "add" and len(readers) == 1 and self._adds_bias(readers[0], names[0]):
            op, names = readers[0], readers[0].outputs[0].variables
        result, names[0] = names[0], self._like(names[0], "uncorrected")
        self._ops.insert(self.position(op) + 1, self._op(kind, [names[0], variable], result, {}))

    def cut(self, variables: Sequence[str], names: Sequence[str]) -> None:
        """In this format an output has the name of its variable."""
        fetch = next(op for op in self._ops if op.type.startswith("fetch"))
        needed = {*variables, *fetch.outputs[0].variables}
        for i, op in reversed([*enumerate(self._ops)]):
            is_needed = any(name in needed for slot in op.outputs for name in slot.variables)
            if op.type == "feed" or (is_needed and not op.type.startswith("fetch")):
                needed.update(self._mentioned(op))
            else:
                del self._ops[i]
        for i, declaration in reversed([*enumerate(self._block.variables)]):
            if declaration.name not in needed:
                del self._block.variables[i]
        for column, name in enumerate(variables):
            fetch.inputs[0].variables[:] = [name]
            next(x for x in fetch.attributes if x.name == "col").int = column
            self._ops.append(copy.deepcopy(fetch))

    def _mentioned(self, op: Any) -> Iterator[str]:
        for slot in (*op.inputs, *op.outputs):
            yield from slot.variables
        for attribute in op.attributes:
            yield from (attribute.variable, *attribute.variables)
            if attribute.name == "sub_block":
                for inner in self._program.blocks[attribute.block].ops:
                    yield from self._mentioned(inner)

    def read(self) -> Graph:
        del self._block.ops[:]
        self._block.ops.extend(self._ops)
        return read_legacy(self._program.SerializeToString())

    def _adds_bias(self, op: Any, x: str) -> bool:
        if op.type != "elementwise_add" or self.operand(op, 0) != x:
            return False
        bias = self._variables[self.operand(op, 1)]
        return bool(bias.persistable) and len(bias.type.dense.tensor.sizes) == 1

    @staticmethod
    def _slot(op: Any, position: int) -> Any:
        return next(x for x in op.inputs if x.name == _SLOTS[op.type][position])

    def _declare(self, name: str, sizes: Sequence[int]) -> Any:
        type = {
            "kind": schema.DENSE_TENSOR,
            "dense": {"tensor": {"dtype": _FLOAT32, "sizes": sizes}},
        }
        self._variables[name] = self._block.variables.add(name=name, type=type)
        return self._variables[name]

    def _like(self, other: str, suffix: str) -> str:
        name = f"{other.partition('@')[0]}@{suffix}_{len(self._variables)}"
        self._declare(name, self._variables[other].type.dense.tensor.sizes)
        return name

    @staticmethod
    def _op(kind: str, operands: Sequence[str], result: str, attributes: Attributes) -> Any:
        op = schema.message_class("Op")(type=_OLD_NAMES.get(kind, kind))
        for name, variable in zip(_SLOTS[op.type], operands, strict=True):
            op.inputs.add(name=name, variables=[variable])
        op.outputs.add(name="Y" if kind.endswith("quantize_linear") else "Out", variables=[result])
        for name, x in ({"axis": -1} if kind in _OLD_NAMES else attributes).items():
            field = "ints" if isinstance(x, list) else type(x).__name__
            op.attributes.add(name=name, kind=schema.ATTRIBUTE_FIELDS.index(field), **{field: x})
        return op
