"""Reads Paddle 2's graphs: a protobuf `ProgramDesc`."""

from collections import ChainMap
from typing import Any, NamedTuple

from phijax.model.formats.legacy.gradients import legacy_gradient
from phijax.model.formats.legacy.onednn import unfused
from phijax.model.formats.legacy.ops import OldOp, Slots, translate
from phijax.model.formats.legacy.quantizers import for_inference
from phijax.model.formats.statements.assembly import Assembly, tensor_spec
from phijax.model.formats.statements.old_arithmetic import as_computed_by
from phijax.model.formats.statements.pylayers import with_backward, without_backward
from phijax.model.formats.storage import schema
from phijax.model.ir.errors import Malformed, Refusal, expect, wrong_value
from phijax.model.ir.graph import Block, Graph, Node, TensorSpec, Value, copy, values_in

_UNWANTED = "@EMPTY@"  # in the place of a gradient that nothing needs
_UNREAD = ("op_callstack", "op_device", "op_namescope", "op_role", "op_role_var")


class _Variable(NamedTuple):
    value: Value
    declaration: Any

    @property
    def spec(self) -> TensorSpec:
        if self.declaration.type.kind != schema.DENSE_TENSOR:
            raise Refusal(f"has {self.value.name}, where phijax takes only dense tensors")
        tensor = self.declaration.type.dense.tensor
        return tensor_spec(self.declaration.name, tensor.sizes, schema.dtype_of(tensor.dtype))


Scope = ChainMap[str, _Variable]


def read_legacy(data: bytes) -> Graph:
    reader = _Reader(schema.parse("Program", data))
    statements = reader.statements(0, ChainMap({_UNWANTED: _blank(_UNWANTED)}))
    if not reader.has_flags:
        reader.assembly.guess_trainable()
    return reader.assembly.finish(statements, "ProgramDesc", data, has_nominal_sizes=True)


class _Reader:
    def __init__(self, program: Any) -> None:
        self.assembly = Assembly()
        self.unread_blocks = dict(enumerate(program.blocks))
        self.release = divmod(program.version.version // 1000, 1000)  # 2.6.2 is 2_006_002.
        self.has_flags = False  # Exporting for inference usually clears them.

    def statements(self, index: int, scope: Scope) -> tuple[Node, ...]:
        """It declares the block's variables in `scope`."""
        if index not in self.unread_blocks:
            raise Refusal(f"is damaged: its block {index} is missing, or is used twice")
        block, nodes = self.unread_blocks.pop(index), []
        for declaration in block.variables:
            variable = scope[declaration.name] = self._declare(declaration)
            if declaration.type.kind == schema.TENSOR_ARRAY:
                nodes.append(Node("create_array", {}, (variable.value,)))
        for op in block.ops:
            nodes += self._op(op, scope)
        return tuple(nodes)

    def _declare(self, declaration: Any) -> _Variable:
        variable = _Variable(_declared(declaration), declaration)
        if not (declaration.persistable and declaration.type.kind == schema.DENSE_TENSOR):
            return variable
        self.has_flags |= declaration.is_parameter
        weight = self.assembly.add_weight(variable.spec)
        if declaration.is_parameter and not declaration.stop_gradient:
            self.assembly.trainable.add(declaration.name)
            self.assembly.gradients.declare(weight, True)
        return variable._replace(value=weight)

    def _op(self, op: Any, scope: Scope) -> list[Node]:
        kind = expect(op.type, str, "the name of an op")
        attributes = {
            expect(name, str, "the name of an attribute"): _attribute(x, scope)
            for x in op.attributes
            if (name := x.name) not in _UNREAD
        }
        if kind in ("feed", "fetch", "fetch_v2"):
            return self._port(op, expect(attributes.get("col", 0), int, "a column"), scope)
        if kind in ("while", "conditional_block", "conditional_block_infer"):
            return self._control_flow(op, attributes, scope)
        inputs, outputs = _slots(op.inputs, scope), _slots(op.outputs, scope)
        if kind == "pylayer":
            return self._pylayer(inputs, attributes, outputs, scope)
        if kind == "select_output":
            x, mask = (_only(op, op.inputs, name, scope).value for name in ("X", "Mask"))
            return self.assembly.select_output(x, mask, outputs.get("Out", ()))
        self.assembly.state.update(value.name for value in values_in(outputs.values()))
        if kind in ("batch_norm", "sync_batch_norm"):  # The statistics stay as they are.
            outputs.pop("MeanOut", None)
            outputs.pop("VarianceOut", None)
        if kind in ("range", "range_v2"):
            attributes["dtype"] = _only(op, op.outputs, "Out", scope).spec.dtype
        if "XShape" in inputs and (operand := _differentiated(outputs.get("X@GRAD", []), scope)):
            inputs["X"] = [operand]  # An export drops XShape from the forward op.
            del inputs["XShape"]
        old = for_inference(OldOp(kind, inputs, attributes, outputs))
        outputs, steps = old.outputs, (translate(self.assembly, *step) for step in unfused(old))
        gradient = legacy_gradient(kind, inputs, attributes, outputs)
        nodes = as_computed_by(self.release, gradient or [node for step in steps for node in step])
        if self.has_flags:
            nodes += self._stops(inputs, outputs, scope)
        if self.release < (2, 5):  # One number had the shape [1].
            nodes += _one_number_fixes(outputs, scope)
        return nodes

    def _stops(self, inputs: Slots, outputs: Slots, scope: Scope) -> list[Node]:
        gradients, stops = self.assembly.gradients, []
        is_reached = gradients.reaches(*values_in(inputs.values()))
        for value in values_in(outputs.values()):
            stops += gradients.result(
                value, scope[value.name].declaration.stop_gradient, is_reached
            )
        return stops

    def _port(self, op: Any, column: int, scope: Scope) -> list[Node]:
        is_input = op.type == "feed"
        variable = (
            _only(op, op.outputs, "Out", scope) if is_input else _only(op, op.inputs, "X", scope)
        )
        if is_input:
            self.assembly.gradients.declare(variable.value, not variable.declaration.stop_gradient)
        port = variable.spec.as_value()
        ports = self.assembly.inputs if is_input else self.assembly.outputs
        ports.append((column, variable.spec, port))
        return [copy(variable.value, port) if is_input else copy(port, variable.value)]

    def _control_flow(self, op: Any, attributes: dict[str, Any], scope: Scope) -> list[Node]:
        condition = _only(op, op.inputs, "Condition" if op.type == "while" else "Cond", scope).value
        with self.assembly.nested():
            index = expect(attributes.get("sub_block"), int, "the number of a block")
            block = Block(self.statements(index, scope.new_child()))
        if op.type == "while":
            return [Node("while", {"condition": condition}, (), (block,))]
        if not attributes.get("is_scalar_condition"):
            raise Refusal("has a conditional_block on a batch of conditions, which phijax lacks")
        return [Node("if", {"condition": condition}, (), (block, Block(())))]

    def _pylayer(
        self, inputs: Slots, attributes: dict[str, Any], outputs: Slots, scope: Scope
    ) -> list[Node]:
        """Its blocks know each other's values by name. Exporting drops the second."""
        operands, results = inputs.get("Input", []), outputs.get("Out", [])
        blocks = attributes.get("blocks")
        if not (isinstance(blocks, list) and 0 < len(blocks) <= 2):
            raise wrong_value("the blocks of pylayer", blocks)
        with self.assembly.nested():
            forward = self.statements(blocks[0], scope := scope.new_child())
            if not blocks[1:]:
                return [*forward, without_backward(results, operands)]
            given = {name: _blank(name) for name in (f"{x.name}@GRAD" for x in results)}
            backward = self.statements(blocks[1], scope := scope.new_child(dict(given)))
        cotangents = [variable.value for variable in given.values()]
        gradients = [scope.maps[0].get(f"{x.name}@GRAD") for x in operands]
        block = Block(backward, tuple(cotangents), tuple(x and x.value for x in gradients))
        return [*forward, with_backward(results, operands, block)]


def _differentiated(gradients: list[Value], scope: Scope) -> Value | None:
    """The variable `x` for a gradient with a name such as `grad/grad/x@GRAD@RENAME@block0@1`."""
    name = gradients[0].name.rpartition("@GRAD")[0] if gradients else ""
    bare = name.rpartition("grad/")[2]
    return next((scope[x].value for x in (name, bare) if x in scope), None)


def _blank(name: str) -> _Variable:
    return _Variable(Value(name), schema.message_class("Variable")())


def _one_number_fixes(outputs: Slots, scope: Scope) -> list[Node]:
    return [
        Node("at_least_1d", {"x": value}, (value,))
        for name, values in outputs.items()
        for value in values
        if name in ("Out", "Loss") and scope[value.name].declaration.type.dense.tensor.sizes == [1]
    ]


def _declared(declaration: Any) -> Value:
    """No sizes may mean a 0-d tensor, or one whose shape was never inferred."""
    tensor = declaration.type.dense.tensor
    if declaration.type.kind != schema.DENSE_TENSOR or tensor.dtype not in schema.DTYPES:
        return Value(expect(declaration.name, str, "the name of a variable"))
    spec = tensor_spec(declaration.name, tensor.sizes, schema.DTYPES[tensor.dtype])
    return Value(spec.name, spec.dtype, spec.shape or None)


def _variable(name: str, scope: Scope) -> _Variable:
    try:
        return scope[name]
    except KeyError:
        raise Malformed(f"it does not declare the variable {name!r}") from None


def _only(op: Any, slots: Any, name: str, scope: Scope) -> _Variable:
    """The variable in a slot that an op cannot do without."""
    for slot in slots:
        if slot.name == name and slot.variables:
            return _variable(slot.variables[0], scope)
    raise Malformed(f"its {op.type} lacks {name}")


def _slots(slots: Any, scope: Scope) -> Slots:
    return {
        expect(slot.name, str, "the name of a slot"): [_variable(x, scope).value for x in names]
        for slot in slots
        if (names := slot.variables)
    }


def _attribute(attribute: Any, scope: Scope) -> Any:
    if not 0 <= attribute.kind < len(schema.ATTRIBUTE_FIELDS):
        raise wrong_value("the type of an attribute", attribute.kind)
    field = schema.ATTRIBUTE_FIELDS[attribute.kind]
    value = getattr(attribute, field)
    if not field.startswith(("variable", "scalar")):
        return list(value) if field.endswith("s") else value

    def convert(item: Any) -> Any:
        return _scalar(item) if field.startswith("scalar") else _variable(item, scope).value

    return [convert(item) for item in value] if field.endswith("s") else convert(value)


def _scalar(scalar: Any) -> Any:
    pair = complex(scalar.complex.real, scalar.complex.imag)
    values = scalar.bool, scalar.long, scalar.double, pair
    if not 1 <= scalar.kind <= len(values):
        raise wrong_value("the type of a number", scalar.kind)
    return values[scalar.kind - 1]
