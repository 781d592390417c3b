"""Reads Paddle 2's graphs: a protobuf `ProgramDesc`."""

from collections import ChainMap
from typing import Any, NamedTuple

from phijax.model.errors import Refusal
from phijax.model.io import schema
from phijax.model.io.assembly import Assembly, tensor_spec
from phijax.model.io.legacy_ops import Slots, translate
from phijax.model.ir import Block, Graph, Node, TensorSpec, Value, copy

_UNREAD = ("op_callstack", "op_device", "op_namescope", "op_role", "op_role_var")
_NO_0D_BEFORE = 2_005_000  # Until Paddle 2.5, one number had the shape [1].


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
    statements = reader.statements(0, ChainMap())
    if not reader.has_flags:
        reader.assembly.guess_trainable()
    return reader.assembly.finish(statements, "ProgramDesc", data, has_nominal_sizes=True)


class _Reader:
    def __init__(self, program: Any) -> None:
        self.assembly = Assembly()
        self.unread_blocks = dict(enumerate(program.blocks))
        self.lacks_0d = program.version.version < _NO_0D_BEFORE
        self.has_flags = False  # Exporting for inference usually clears them.

    def statements(self, index: int, outer: Scope) -> tuple[Node, ...]:
        if index not in self.unread_blocks:
            raise Refusal(f"is damaged: its block {index} is missing, or is used twice")
        block, scope, nodes = self.unread_blocks.pop(index), outer.new_child(), []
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
        if declaration.is_parameter and not declaration.stop_gradient:
            self.assembly.trainable.add(declaration.name)
        return variable._replace(value=self.assembly.add_weight(variable.spec))

    def _op(self, op: Any, scope: Scope) -> list[Node]:
        attributes = {x.name: _attribute(x, scope) for x in op.attributes if x.name not in _UNREAD}
        if op.type in ("feed", "fetch", "fetch_v2"):
            return self._port(op, attributes.get("col", 0), scope)
        if op.type in ("while", "conditional_block", "conditional_block_infer"):
            return self._control_flow(op, attributes, scope)
        inputs, outputs = _slots(op.inputs, scope), _slots(op.outputs, scope)
        if op.type in ("batch_norm", "sync_batch_norm"):  # The statistics stay as they are.
            outputs.pop("MeanOut", None)
            outputs.pop("VarianceOut", None)
        if op.type in ("range", "range_v2"):
            attributes["dtype"] = scope[op.outputs[0].variables[0]].spec.dtype
        nodes = translate(self.assembly, op.type, inputs, attributes, outputs)
        return nodes + self._one_number_fixes(outputs, scope)

    def _port(self, op: Any, column: int, scope: Scope) -> list[Node]:
        is_input = op.type == "feed"
        variable = scope[(op.outputs if is_input else op.inputs)[0].variables[0]]
        port = variable.spec.as_value()
        ports = self.assembly.inputs if is_input else self.assembly.outputs
        ports.append((int(column), variable.spec, port))
        return [copy(variable.value, port) if is_input else copy(port, variable.value)]

    def _control_flow(self, op: Any, attributes: dict[str, Any], scope: Scope) -> list[Node]:
        inputs = _slots((slot for slot in op.inputs if slot.name.startswith("Cond")), scope)
        with self.assembly.nested():
            block = Block(self.statements(attributes["sub_block"], scope))
        if op.type == "while":
            return [Node("while", {"condition": inputs["Condition"][0]}, (), (block,))]
        if not attributes.get("is_scalar_condition"):
            raise Refusal("has a conditional_block on a batch of conditions, which phijax lacks")
        return [Node("if", {"condition": inputs["Cond"][0]}, (), (block, Block(())))]

    def _one_number_fixes(self, outputs: Slots, scope: Scope) -> list[Node]:
        return [
            Node("at_least_1d", {"x": value}, (value,))
            for name, values in outputs.items()
            for value in values
            if self.lacks_0d
            and name in ("Out", "Loss")
            and scope[value.name].declaration.type.dense.tensor.sizes == [1]
        ]


def _declared(declaration: Any) -> Value:
    """No sizes may mean a 0-d tensor, or one whose shape was never inferred."""
    tensor = declaration.type.dense.tensor
    if declaration.type.kind != schema.DENSE_TENSOR or tensor.dtype not in schema.DTYPES:
        return Value(declaration.name)
    spec = tensor_spec(declaration.name, tensor.sizes, schema.DTYPES[tensor.dtype])
    return Value(spec.name, spec.dtype, spec.shape or None)


def _slots(slots: Any, scope: Scope) -> Slots:
    return {s.name: [scope[name].value for name in s.variables] for s in slots if s.variables}


def _attribute(attribute: Any, scope: Scope) -> Any:
    field = schema.ATTRIBUTE_FIELDS[attribute.kind]
    value = getattr(attribute, field)

    def convert(item: Any) -> Any:
        if field.startswith("variable"):
            return scope[item].value
        return _scalar(item) if field.startswith("scalar") else item

    return [convert(item) for item in value] if field.endswith("s") else convert(value)


def _scalar(scalar: Any) -> Any:
    values = (
        scalar.bool,
        scalar.long,
        scalar.double,
        complex(scalar.complex.real, scalar.complex.imag),
    )
    return values[scalar.kind - 1]
