"""The statement that follows the forward block of a `PyLayer`, and gives it its gradient."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from phijax.model.ir.graph import Block, Graph, Node, TensorSpec, Value
from phijax.model.passes.normal_form import normalize
from phijax.model.runtime.segments import Caller, Runner


@dataclasses.dataclass(frozen=True, eq=False)
class Backward:
    """A block that reads nothing from around it, as a function. To passes it is a literal."""

    block: Block

    def __call__(self, *arrays: Any) -> list[Any]:
        return Runner(())(self.block, [*arrays, None], Caller())

    def __str__(self) -> str:
        return f"<{', '.join(node.op for node in self.block.nodes)}>"


def with_backward(outputs: Sequence[Value], inputs: Sequence[Value], statements: Block) -> Node:
    """`statements` take a gradient for each output, and give one, or None, for each input."""
    saved = statements.captured
    parameters = (*statements.parameters, *saved, Value("key"))
    body = dataclasses.replace(statements, parameters=parameters)
    specs = tuple(TensorSpec(x.name, (), np.dtype("float32")) for x in parameters[:-1])
    graph = normalize(Graph(body, specs))
    if graph.unsupported or graph.is_random:
        obstacle = next(iter(graph.unsupported), "a random op")
        return Node(f"pylayer with {obstacle} in its backward", {"x": [*inputs]}, (tuple(outputs),))
    given = {"inputs": [*inputs], "saved": [*saved], "backward": Backward(graph.body)}
    return Node("with_backward", {"outputs": [*outputs], **given}, (tuple(outputs),))


def without_backward(outputs: Sequence[Value], inputs: Sequence[Value | None]) -> Node:
    """To differentiate the forward block in its place might be wrong, so that is refused."""
    given = {"outputs": [*outputs], "inputs": [*inputs, *outputs]}  # It may use other weights too.
    return Node("with_backward", given, (tuple(outputs),))
