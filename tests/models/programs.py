"""Writes graphs in Paddle 2's format, with Paddle's own messages and op definitions."""

import functools

import numpy as np

_FIELDS = {
    **{"INT": "i", "FLOAT": "f", "STRING": "s", "BOOLEAN": "b", "LONG": "l", "FLOAT64": "float64"},
    **{"INTS": "ints", "FLOATS": "floats", "STRINGS": "strings", "BOOLEANS": "bools"},
    **{"LONGS": "longs", "FLOAT64S": "float64s", "BLOCK": "block_idx"},
}
_TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bfloat16": "BF16"}


@functools.cache
def definitions(paddle):
    return {proto.type: proto for proto in paddle.base.framework.get_all_op_protos()}


class Program:
    def __init__(self, paddle, version=2_006_000):
        self.paddle, self.messages = paddle, paddle.base.proto.framework_pb2
        self.program = self.messages.ProgramDesc(version={"version": version})
        self.block = self.program.blocks.add(idx=0, parent_idx=-1)
        self.inputs, self.fetched = [], 0
        for name, kind in (("feed", "FEED_MINIBATCH"), ("fetch", "FETCH_LIST")):
            self.block.vars.add(name=name, persistable=True, type={"type": kind})

    def code(self, dtype):
        name = np.dtype(dtype).name
        return self.messages.VarType.Type.Value(_TYPES.get(name, name.upper()))

    def variable(self, shape=(), dtype="float32"):
        tensor = {"tensor": {"data_type": self.code(dtype), "dims": shape}}
        kind = {"type": "DENSE_TENSOR", "dense_tensor": tensor}
        return self.block.vars.add(name=f"v{len(self.block.vars)}", type=kind).name

    def feed(self, array):
        name = self.variable(array.shape, array.dtype)
        self.op("feed", {"X": "feed"}, {"Out": name}, col=len(self.inputs))
        self.inputs.append(array)
        return name

    def fetch(self, name):
        self.op("fetch", {"X": name}, {"Out": "fetch"}, col=self.fetched)
        self.fetched += 1

    def op(self, type, inputs, outputs, /, **attributes):
        op = self.block.ops.add(type=type)
        for slots, given in ((op.inputs, inputs), (op.outputs, outputs)):
            for name, variables in given.items():
                slots.add(parameter=name, arguments=np.ravel(variables).tolist())
        known = definitions(self.paddle).get(type)
        kinds = {x.name: self.messages.AttrType.Name(x.type) for x in known.attrs} if known else {}
        for name, value in attributes.items():
            kind = kinds.get(name) or _kind_of(value)
            op.attrs.add(name=name, type=kind, **_fields(kind, value))

    def save(self, folder):
        (folder / "model.pdmodel").write_bytes(self.program.SerializeToString())
        (folder / "model.pdiparams").touch()
        return folder / "model"

    def save_as_pir(self, folder):
        """As Paddle translates it."""
        old = self.paddle.base.core.ProgramDesc(self.program.SerializeToString())
        new = self.paddle.pir.translate_to_pir(old)
        self.paddle.base.core.serialize_pir_program(new, str(folder / "model.json"))
        return folder / "model"


def _kind_of(value):
    if isinstance(value, list):
        return _kind_of(value[0]) + "S"
    return {bool: "BOOLEAN", int: "INT", float: "FLOAT", str: "STRING"}[type(value)]


def _fields(kind, value):
    if kind.startswith("SCALAR"):
        scalars = [{"type": "FLOAT64", "r": float(x)} for x in np.ravel(value)]
        return {"scalars": scalars} if kind == "SCALARS" else {"scalar": scalars[0]}
    if kind.endswith("S"):
        return {_FIELDS[kind]: np.ravel(value).tolist()}
    return {_FIELDS[kind]: str(value) if kind == "STRING" else np.asarray(value).item()}
