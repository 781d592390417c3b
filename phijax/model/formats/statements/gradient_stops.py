"""Finds where `no_grad` or `stop_gradient = True` cut the gradient, from the flags in a file.

Paddle also flags whatever it computes from flagged tensors alone. Only a flagged result of an op
that reads an unflagged tensor is a cut, so gradients still reach inputs and buffers.
"""

import collections

from phijax.model.ir.graph import Block, Node, Value


class GradientStops:
    """Follows a file's variables in the order of its ops."""

    def __init__(self) -> None:
        self._live: set[Value | None] = set()  # those that Paddle gives a gradient
        self._stops: dict[Value, list[Node]] = collections.defaultdict(list)
        self._lifted: set[Node] = set()
        self.had_gradients = False

    def declare(self, variable: Value, is_live: bool) -> None:
        if is_live and variable.may_be_inexact:
            self._live.add(variable)
        else:
            self._live.discard(variable)

    def reaches(self, *operands: Value | None) -> bool:
        """Whether a gradient flows to one of these."""
        return not self._live.isdisjoint(operands)

    def result(self, variable: Value, is_flagged: bool | None, is_reached: bool) -> list[Node]:
        """The statements that follow an op, for one result, which may have no flag of its own."""
        self.declare(variable, is_reached if is_flagged is None else not is_flagged)
        self.had_gradients |= is_flagged is False and is_reached
        if not (is_flagged and is_reached and variable.may_be_inexact) or variable.dtype is None:
            return []
        stop = Node("share_data", {"x": variable}, (variable,))
        self._stops[variable].append(stop)
        return [stop]

    def lift(self, variable: Value) -> None:
        """Takes back the cuts of a variable, whose flag turns out to have another cause."""
        self._lifted.update(self._stops.pop(variable, ()))

    def finish(self, statements: Block) -> Block:
        """An export under `no_grad` has every result flagged, which says nothing of the model."""
        if not self.had_gradients:
            for variable in list(self._stops):
                self.lift(variable)
        return statements.mapped(lambda node: None if node in self._lifted else node)
