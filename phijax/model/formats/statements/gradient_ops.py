"""What the two readers share for the ops of `paddle.grad`: their names, and their one statement."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from phijax.model.dialect.gradients import TANGENTS
from phijax.model.dialect.operations import FUNCTIONS, parameters_of, record_named
from phijax.model.formats.statements.attributes import check_types, obstacle
from phijax.model.ir.graph import Argument, Node, Target, Value, copy


class Derivative(NamedTuple):
    op: str
    order: int

    def __str__(self) -> str:
        return f"{self.op}_{'double_' * (self.order - 1)}grad"


class GradientCall(NamedTuple):
    """The operands and results of a gradient op, by the names of the forward op's parameters.

    Attributes:
        given: Arguments of the forward op, and `out_grad`, the gradient of its result.
        saved: Results of the forward op or of its first gradient, which lead to those nodes.
        tangents: For the second order, the gradients of what the first order gave.
        targets: Where the gradient of each argument goes. In the second order, `out` may have one.
        result: Which of the forward op's results `out_grad` belongs to.
    """

    given: dict[str, Argument]
    saved: list[Argument]
    tangents: dict[str, Argument]
    targets: dict[str, Target]
    result: int = 0


def derivative_of(name: str) -> Derivative | None:
    match = re.fullmatch(r"(\w+?)_(double_|grad_)?grad", name)
    return Derivative(match[1], 2 if match[2] else 1) if match and name not in FUNCTIONS else None


def refused(derivative: Derivative, cause: str, targets: Sequence[Target]) -> list[Node]:
    return [Node(f"{derivative} {cause}".strip(), {}, tuple(targets))]


def gradient_statements(derivative: Derivative, call: GradientCall) -> list[Node]:
    """`link_gradients` completes the node, once it is known what made each value."""
    op, targets = derivative.op, list(call.targets.values())
    given = {name: x for name, x in call.given.items() if name in parameters_of(op)}
    check_types(record_named(op), given)
    for name, value in call.given.items():
        if name in ("out_grad", "broadcast_axis"):
            given[name] = value
        elif name not in given and (found := obstacle(op, name, value)):
            return refused(derivative, f"with {found}", targets)
    tangents = {name: x for name, x in call.tangents.items() if x is not None}
    own = ["out_grad", *(["out"] if op in TANGENTS else [])] if derivative.order == 2 else []
    is_complete = bool(tangents) if own else given.get("out_grad") is not None
    if not (is_complete and targets and {*call.targets, *tangents} <= {*parameters_of(op), *own}):
        return refused(derivative, "with other operands than Paddle's", targets)
    more = (
        {"tangents": tangents}
        if own
        else {"out_grad": given.pop("out_grad"), "result": call.result}
    )
    if "out" in own and call.saved:
        given["out"] = call.saved[0]
    results = tuple(x if isinstance(x, Value) else Value() for x in targets)
    arguments = {
        "op": op,
        "operands": given,
        "wrt": tuple(call.targets),
        **more,
        "links": call.saved,
    }
    lists = [copy(x, r) for x, r in zip(targets, results, strict=True) if isinstance(x, tuple)]
    return [Node("double_grad" if own else "grad", arguments, (results,)), *lists]
