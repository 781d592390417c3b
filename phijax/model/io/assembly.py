"""What the two readers share: from calls of Phi ops to a graph of statements."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from phijax.core.dtypes import NumpyDtype
from phijax.model.errors import Refusal
from phijax.model.ir import Argument, Block, Graph, Node, Target, TensorSpec, Value, copy, values_in
from phijax.model.runtime.operations import FUNCTIONS, parameters_of, record_named

DEEPEST_NESTING = 32
_COPIES = {"assign", "assign_array", "depend", "print", "shadow_feed"}
_COPIES |= {"memcpy", "memcpy_d2h", "memcpy_h2d"}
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
        return self.weights.setdefault(spec.name, (spec, spec.as_value()))[1]

    def guess_trainable(self) -> None:
        """For files without flags. `normalize` takes out the statistics."""
        self.trainable = {name for name in self.weights if not _BUFFER_NAME.fullmatch(name)}

    def call(self, op: str, given: dict[str, Argument], results: Sequence[Target]) -> list[Node]:
        """The statements for one op. `given` has Phi's names, and may have more than it takes."""
        if op in _COPIES:
            return [copy(results[0], given["x"])]
        if op not in FUNCTIONS:
            return [Node(op, given, tuple(results))]
        arguments = {k: v for k, v in given.items() if k in parameters_of(op) and k != "place"}
        if obstacle := _obstacle(op, given, arguments):
            return [Node(f"{op} with {obstacle}", given, tuple(results))]
        parameters = record_named(op).parameters
        if missing := [k for k, p in parameters.items() if p.required and k not in arguments]:
            raise Refusal(f"is damaged: its {op} has no {min(missing)}")
        return [Node(op, arguments, tuple(results))]

    def finish(
        self, statements: Iterable[Node], format: str, source: bytes, has_nominal_sizes: bool
    ) -> Graph:
        inputs, outputs = (sorted(x, key=lambda row: row[0]) for x in (self.inputs, self.outputs))
        if not outputs:
            raise Refusal("has no outputs: it is cut short, or was not exported for inference")
        if len({spec.name for _, spec, _ in inputs}) < len(inputs):
            raise Refusal("is damaged: two inputs have one name")
        weights = [self.weights[name] for name in sorted(self.weights)]
        parameters = (*(row[2] for row in inputs), *(value for _, value in weights), Value("key"))
        body = Block(tuple(statements), parameters, tuple(row[-1] for row in outputs))
        return Graph(
            body,
            tuple(spec for _, spec, _ in inputs),
            tuple(spec for _, spec, _ in outputs),
            tuple(spec for spec, _ in weights),
            frozenset(self.trainable),
            {},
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
