"""What the two readers share: from calls of Phi ops to a graph of statements."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

from phijax.core.dtypes import NumpyDtype
from phijax.model.dialect.operations import FUNCTIONS, parameters_of, record_named
from phijax.model.formats.statements.attributes import check_types, obstacle
from phijax.model.formats.statements.gradient_stops import GradientStops
from phijax.model.ir.errors import Refusal, expect, wrong_value
from phijax.model.ir.graph import Argument, Block, Graph, Node, Target, TensorSpec, Value, copy

DEEPEST_NESTING = 32
_COPIES = {"assign", "assign_array", "copy", "depend", "print", "shadow_feed"}
_COPIES |= {"memcpy", "memcpy_d2h", "memcpy_h2d", "moving_average_abs_max_scale"}
# Paddle's for a nameless tensor, or ours for what goes with a quantizer.
BUFFER_NAME = re.compile(r"(eager_tmp|generated_tensor)_\d+|.+@(un)?(correction|equaliser|shift)")


class Assembly:
    """Collects a file's tensors, and makes its statements."""

    def __init__(self) -> None:
        self.inputs: list[tuple[int, TensorSpec, Value]] = []
        self.outputs: list[tuple[int, TensorSpec, Value]] = []
        self.weights: dict[str, tuple[TensorSpec, Value]] = {}
        self.trainable: set[str] = set()
        self.state: set[str] = set()  # the variables that some op names as its result
        self.gradients = GradientStops()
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
        self.trainable = {
            name for name in self.weights.keys() - self.state if not BUFFER_NAME.fullmatch(name)
        }

    def call(self, op: str, given: dict[str, Argument], results: Sequence[Target]) -> list[Node]:
        """The statements for one op. `given` has Phi's names, and may have more than it takes."""
        if op in _COPIES and results and "x" in given:
            return [copy(results[0], given["x"])]
        if op in _COPIES or op in ("if", "while"):
            raise Refusal(f"is damaged: its {op} is incomplete")
        if op not in FUNCTIONS:
            return [Node(op, given, tuple(results))]
        taken, record, arguments = parameters_of(op), record_named(op), {}
        for name, value in given.items():
            if name in taken and name != "place":
                arguments[name] = value
            elif found := obstacle(op, name, value):
                return [Node(f"{op} with {found}", given, tuple(results))]
        for name in taken:  # An older form may do without it, as with LoD in place of counts.
            if name not in arguments and record.parameters[name].required:
                return [Node(f"{op} without {name}", given, tuple(results))]
        check_types(record, arguments)
        return [Node(op, arguments, tuple(results))]

    def select_output(self, x: Argument, mask: Argument, outputs: Sequence[Value]) -> list[Node]:
        """Assigns `x` to the output that `mask` names, and leaves the others as they are."""
        statements = []
        for i, output in enumerate(outputs):
            is_chosen, branch = Value("is_chosen"), Block((copy(output, x),))
            statements += [
                Node("equal", {"x": mask, "y": i}, (is_chosen,)),
                Node("if", {"condition": is_chosen}, (), (branch, Block(()))),
            ]
        return statements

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
        body = Block(tuple(statements), parameters, tuple(x[-1] for x in outputs))
        return Graph(
            self.gradients.finish(body),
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
    shape = []
    for size in sizes:
        if not (isinstance(size, int) and size < 2**63):
            raise wrong_value("a size", size)
        shape.append(None if size < 0 else int(size))
    return TensorSpec(expect(name, str, "the name of a tensor"), tuple(shape), dtype)
