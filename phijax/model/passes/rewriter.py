"""The sweep that every pass shares: a rule looks at each node in turn, and may replace it.

A rule sees the node with its arguments already rewritten, so patterns compose in one sweep. What a
rule leaves unused is pruned. Every op is pure, so to absorb a shared value is slow but not wrong.
"""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence

from phijax.model.dialect.operations import can_be_prepared
from phijax.model.ir.graph import Argument, Block, Graph, Node, Target, Value, substitute, values_in
from phijax.model.passes.pruning import prune

Replacement = Sequence[Argument] | None
"""What stands for each of a node's results from the first on, or None to keep the node."""

Rule = Callable[["Rewriter", Node], Replacement]


def rewrite(graph: Graph, rules: Rule | Mapping[str, Rule]) -> Graph:
    """Applies one rule to every node, or to each the rule for its op."""
    if not callable(rules) and graph.body.ops.isdisjoint(rules):
        return graph
    return prune(rewrite_statements(graph, rules))


def rewrite_statements(graph: Graph, rules: Rule | Mapping[str, Rule]) -> Graph:
    """Without the pruning, which needs single assignment."""
    return graph.with_body(Rewriter(graph, rules).block(graph.body))


class Rewriter:
    """What a rule may ask about values, and how it adds nodes."""

    def __init__(self, graph: Graph, rules: Rule | Mapping[str, Rule]) -> None:
        self._rules = rules
        self._nodes: list[Node] = []
        self._replaced: dict[Value, Argument] = {}
        self._producers: dict[Value, tuple[Node, list[Node]]] = {}
        self._constants = set(graph.weight_values)
        self._uses = count_uses(graph.body)

    def producer(self, x: Argument, *ops: str) -> Node | None:
        """The node of one of these ops whose first result is `x`."""
        node = self._producers[x][0] if isinstance(x, Value) and x in self._producers else None
        return node if node and node.op in ops and node.results[0] is x else None

    def sole_producer(self, x: Argument, *ops: str) -> Node | None:
        """Likewise, provided that it lies in this block and that one node reads its result."""
        node = self.producer(x, *ops)
        return (
            node if node and self._uses[x] <= 1 and self._producers[x][1] is self._nodes else None
        )

    def is_read(self, *targets: Target) -> bool:
        return any(self._uses[value] for value in values_in(targets))

    def is_constant(self, *arguments: Argument) -> bool:
        """Whether these follow from weights and literals alone."""
        return self._constants.issuperset(values_in(arguments))

    def emit(self, op: str, like: Value, /, **arguments: Argument) -> Value:
        """Adds a node with one result, which has the name and the type of `like`."""
        result = dataclasses.replace(like, is_relied_on=True)
        self.add(Node(op, arguments, (result,)))
        return result

    def add(self, node: Node) -> None:
        self._nodes.append(node)
        self._producers.update(dict.fromkeys(node.writes, (node, self._nodes)))
        if self._constants.issuperset(node.reads) and can_be_prepared(node):
            self._constants.update(node.writes)

    def replace(self, old: Value, new: Argument) -> None:
        """From here on, what read `old` reads `new`."""
        self._replaced[old] = new
        if isinstance(new, Value):
            self._uses[new] += self._uses[old]

    def block(self, block: Block) -> Block:
        outer, self._nodes = self._nodes, []
        for node in block.nodes:
            self._visit(node)
        nodes, self._nodes = self._nodes, outer
        return Block(tuple(nodes), block.parameters, tuple(map(self.current, block.results)))

    def current(self, argument: Argument) -> Argument:
        """What has come to stand for an argument of the old graph."""
        return substitute(argument, lambda value: self._replaced.get(value, value))

    def _visit(self, node: Node) -> None:
        if node.blocks or not self._replaced.keys().isdisjoint(node.reads):
            blocks = tuple(map(self.block, node.blocks))
            node = Node(node.op, self.current(node.arguments), node.results, blocks)
        rule = self._rules if callable(self._rules) else self._rules.get(node.op)
        replacement = rule(self, node) if rule else None
        if replacement is None:
            self.add(node)
            return
        for old, new in zip(node.results, replacement, strict=False):
            if isinstance(old, Value):
                self.replace(old, new)
                if isinstance(new, Value) and new in node.reads:
                    self._uses[new] -= 1


def count_uses(body: Block) -> collections.Counter[Value]:
    """How many nodes, and ends of blocks, read each value."""
    uses = values_in(body.results)
    for node in body.walk():
        uses += {*values_in(node.arguments.values())} if node.blocks else node.reads
        for block in node.blocks:
            uses += values_in(block.results)
    return collections.Counter(uses)
