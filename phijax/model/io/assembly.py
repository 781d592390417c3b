"""What the two readers share: from calls of Phi ops to a finished graph."""

import collections
import contextlib
import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from phijax.core.dtypes import INEXACT, INTEGER, HostArray, NumpyDtype
from phijax.model.errors import Refusal
from phijax.model.ir import Argument, Block, Graph, Node, Target, TensorSpec, Value, copy, values_in
from phijax.model.passes.pruning import pruned
from phijax.model.passes.single_assignment import single_assignment
from phijax.model.runtime.operations import FUNCTIONS, interface_of

DEEPEST_NESTING = 32
_LARGEST_LITERAL = 64
_COPIES = {"assign", "assign_array", "depend", "print", "shadow_feed"}
_COPIES |= {"memcpy", "memcpy_d2h", "memcpy_h2d"}
_STATISTICS = {"batch_norm": ("mean", "variance"), "spectral_norm": ("u", "v")}
_BUFFER_NAME = re.compile(r"(eager_tmp|generated_tensor)_\d+")  # Paddle's for a nameless tensor

# Attributes that no op here takes, with the only value at which they change nothing.
_NEUTRAL: dict[str, dict[str, Any]] = {
    "hardswish": {"threshold": 6, "scale": 6, "offset": 3},
    "relu6": {"threshold": 6},
    "swish": {"beta": 1},
    "uniform": {"diag_num": 0},
    "unique": {"is_sorted": True},
    "one_hot": {"allow_out_of_range": False},
    "legacy_matmul": {"head_number": 1},
    "fc": {"padding_weights": False},
    "max_pool2d_with_index": {"dilations": [1, 1]},
    "max_pool3d_with_index": {"dilations": [1, 1, 1]},
}
_FUSIONS = (
    "fuse_activation",
    "fuse_relu",
    "fuse_relu_before_depthwise_conv",
    "fuse_residual_connection",
    "fuse_with_relu",
)


class Assembly:
    """Collects a file's tensors, and makes its statements."""

    def __init__(self) -> None:
        self.inputs: list[tuple[int, TensorSpec, Value]] = []
        self.outputs: list[tuple[int, TensorSpec, Value]] = []
        self.weights: dict[str, tuple[TensorSpec, Value]] = {}
        self.trainable: set[str] = set()
        self._key = Value("key")
        self._depth = 0

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > DEEPEST_NESTING:
            raise Refusal(f"nests branches and loops more than {DEEPEST_NESTING} deep")
        yield
        self._depth -= 1

    def add_weight(self, spec: TensorSpec) -> Value:
        if None in spec.shape:
            raise Refusal(f"is damaged: the weight {spec} has no fixed shape")
        return self.weights.setdefault(spec.name, (spec, Value(spec.name)))[1]

    def guess_trainable(self) -> None:
        """For files without flags. `finish` takes out statistics, which it knows by their use."""
        self.trainable = {name for name in self.weights if not _BUFFER_NAME.fullmatch(name)}

    def call(self, op: str, given: dict[str, Argument], results: Sequence[Target]) -> list[Node]:
        """The statements for one op. `given` has Phi's names, and may have more than it takes."""
        if op in _COPIES:
            return [copy(results[0], given["x"])]
        if op not in FUNCTIONS:
            return [Node(op, given, tuple(results))]
        interface = interface_of(op)
        arguments = {k: v for k, v in given.items() if k in interface.parameters and k != "place"}
        if obstacle := _obstacle(op, given, arguments):
            return [Node(f"{op} with {obstacle}", given, tuple(results))]
        if (literal := _literal(op, arguments)) is not None:
            return [copy(results[0], literal)]
        if missing := interface.required - arguments.keys():
            raise Refusal(f"is damaged: its {op} has no {min(missing)}")
        if not interface.takes_key or arguments.get("is_test") or arguments.get("random_u"):
            return [Node(op, arguments, tuple(results))]
        key, seed = Value("key"), given.get("seed", 0) if given.get("fix_seed", True) else 0
        split = Node("next_key", {"key": self._key, "seed": seed}, (self._key, key))
        return [split, Node(op, arguments | {"key": key}, tuple(results))]

    def finish(
        self, statements: Iterable[Node], format: str, source: bytes, has_nominal_sizes: bool
    ) -> Graph:
        inputs, outputs = (sorted(x, key=lambda row: row[0]) for x in (self.inputs, self.outputs))
        if not outputs:
            raise Refusal("has no outputs: it is cut short, or was not exported for inference")
        if len({spec.name for _, spec, _ in inputs}) < len(inputs):
            raise Refusal("is damaged: two inputs have one name")
        weights = [self.weights[name] for name in sorted(self.weights)]
        parameters = (*(row[2] for row in inputs), *(value for _, value in weights), self._key)
        body = Block(tuple(statements), parameters, tuple(row[-1] for row in outputs))
        body = pruned(_with_integers(single_assignment(body), {}))
        statistics = {
            node.arguments.get(name)
            for node in body.walk()
            for name in _STATISTICS.get(node.op, ())
            if isinstance(node.arguments.get(name), Value)
        }
        trainable = (
            spec.name
            for spec, value in weights
            if spec.name in self.trainable and value not in statistics and spec.dtype in INEXACT
        )
        return Graph(
            body,
            tuple(spec for _, spec, _ in inputs),
            tuple(spec for _, spec, _ in outputs),
            tuple(spec for spec, _ in weights),
            frozenset(trainable),
            dict(sorted(collections.Counter(_unsupported(body)).items())),
            has_nominal_sizes,
            format,
            source,
        )


def tensor_spec(name: str, sizes: Iterable[int], dtype: NumpyDtype) -> TensorSpec:
    if not isinstance(name, str):
        raise Refusal("is damaged: the name of a tensor is no text")
    return TensorSpec(name, tuple(None if size < 0 else int(size) for size in sizes), dtype)


def _obstacle(op: str, given: dict[str, Argument], arguments: dict[str, Argument]) -> str:
    """What the op is given and would ignore, although Paddle does not."""
    neutral = _NEUTRAL.get(op, {})
    for name, value in given.items():
        if name in arguments:
            continue
        if any(values_in([value])):
            return f"the input {name}"
        if value != neutral.get(name, value) or (name in _FUSIONS and value):
            return f"{name}={value!r:.40}"
    return ""


def _literal(op: str, arguments: dict[str, Argument]) -> HostArray | None:
    """A constant stays on the host with all 64 bits, since most are the attributes of other ops."""
    if op not in ("assign_value", "full", "full_int_array"):
        return None
    values, dtype = arguments.get("values", arguments.get("value")), arguments.get("dtype")
    shape = arguments.get("shape", [-1])
    if dtype is None or values is None or any(values_in([values, shape])):
        return None
    if op == "full" and not 0 <= math.prod(shape) <= _LARGEST_LITERAL:
        return None
    numbers = np.ravel(np.array(values, object)).tolist()
    if dtype in INTEGER:  # PIR stores them as doubles, which round the largest int64 up.
        numbers = [min(int(number), np.iinfo(dtype).max) for number in numbers]
    with np.errstate(over="ignore"):
        array = np.array(numbers).astype(dtype)
    return np.full(shape, array.reshape(())) if op == "full" else array.reshape(shape)


def _with_integers(block: Block, stacks: dict[Value, Argument]) -> Block:
    nodes = []
    for node in block.nodes:
        if node.op == "stack" and isinstance(node.arguments["x"], list):
            stacks.update(dict.fromkeys(node.writes, node.arguments["x"]))
        takes_ints = interface_of(node.op).takes_ints if node.op in FUNCTIONS else frozenset()
        arguments = {
            name: _as_integers(argument, stacks) if name in takes_ints else argument
            for name, argument in node.arguments.items()
        }
        blocks = tuple(_with_integers(inner, stacks) for inner in node.blocks)
        nodes.append(Node(node.op, arguments, node.results, blocks))
    return dataclasses.replace(block, nodes=tuple(nodes))


def _as_integers(argument: Argument, stacks: dict[Value, Argument]) -> Argument:
    """The argument of a parameter that takes integers."""
    if isinstance(argument, Value) and (items := stacks.get(argument)):
        # One item may be the largest int64, and another be traced.
        return items if len(items) > 1 else items[0]
    if isinstance(argument, np.ndarray) and argument.dtype.kind == "f" and argument.size == 1:
        return int(argument.item())  # PIR gives some sizes as floats.
    return argument


def _unsupported(block: Block) -> Iterator[str]:
    for node in block.nodes:
        for inner in node.blocks:
            yield from _unsupported(inner)
        if node.op in FUNCTIONS:
            count = len(interface_of(node.op).results)
            if any(value in block.last_reads for value in values_in(node.results[count:])):
                yield f"{node.op} with a use of its intermediate results"
        elif not node.blocks:
            yield node.op
