"""Turns statements that overwrite variables into nodes that make each value once.

Both formats overwrite: Paddle 2 by name, and PIR with its in-place ops. In a statement, an `if`
or a `while` has only a `condition`, and its blocks work on the variables around them.
"""

import dataclasses
from collections import ChainMap
from collections.abc import Iterator, Sequence

from phijax.model.ir.errors import Refusal
from phijax.model.ir.graph import (
    Argument,
    Block,
    Graph,
    Node,
    Target,
    Value,
    copy,
    retarget,
    substitute,
    values_in,
)

Scope = ChainMap[Value, Argument]


def single_assignment(graph: Graph) -> Graph:
    """The same computation, in which no value is written twice."""
    statements = graph.body
    scope: Scope = ChainMap({variable: variable for variable in statements.parameters})
    nodes = _convert(statements, scope)
    results = tuple(_read(result, scope) for result in statements.results)
    return graph.with_body(Block(nodes, statements.parameters, results))


def as_statements(graph: Graph) -> Graph:
    """The way back, for a pass that has more to overwrite."""
    return graph.with_body(dataclasses.replace(graph.body, nodes=(*_statements(graph.body),)))


def _statements(block: Block) -> Iterator[Node]:
    def body(inner: Block, targets: Sequence[Target]) -> Block:
        return Block((*_statements(inner), *_assignments(targets, inner.results)))

    for node in block.nodes:
        if node.op == "if":
            yield Node("if", node.arguments, (), tuple(body(x, node.results) for x in node.blocks))
        elif node.op == "while":
            state = node.blocks[0].parameters
            yield from _assignments(state, node.arguments["state"])
            yield Node("while", {"condition": state[0]}, (), (body(node.blocks[0], state),))
            yield from _assignments(node.results, state)
        else:
            yield node


def _assignments(targets: Sequence[Target], sources: Sequence[Argument]) -> Iterator[Node]:
    """All at once, since a target may be a source too."""
    temporaries = [Value() for _ in sources]
    yield from map(copy, temporaries, sources)
    yield from map(copy, targets, temporaries)


def _convert(statements: Block, scope: Scope) -> tuple[Node, ...]:
    convert = {"if": _branch, "while": _loop}
    nodes = (convert.get(node.op, _call)(node, scope) for node in statements.nodes)
    return tuple(node for node in nodes if node)


def _read(argument: Argument, scope: Scope) -> Argument:
    def lookup(variable: Value) -> Argument:
        if variable not in scope:
            raise Refusal(f"is damaged: it reads {variable.name}, which nothing writes")
        return scope[variable]

    return substitute(argument, lookup)


def _fresh(targets: Sequence[Target], scope: Scope) -> tuple[Target, ...]:
    scope.update({variable: dataclasses.replace(variable) for variable in values_in(targets)})
    return retarget(targets, scope.__getitem__)


def _call(statement: Node, scope: Scope) -> Node | None:
    arguments = _read(statement.arguments, scope)
    if statement.op == "copy":
        target, source = statement.results[0], arguments["x"]
        if isinstance(target, Value):
            scope[target] = _flat(source)
            return None
        if isinstance(target, tuple) and isinstance(source, list):
            if len(target) != len(source):
                raise Refusal(f"is damaged: it has {len(source)} tensors in place of {len(target)}")
            scope.update(zip(target, source, strict=True))
            return None
    return Node(statement.op, arguments, _fresh(statement.results, scope))


def _flat(source: Argument) -> Argument:
    """Lists of lists could double in size with each statement."""
    if isinstance(source, list) and any(isinstance(item, list) for item in source):
        raise Refusal("is damaged: it has a list of lists of tensors")
    return source


def written(blocks: Sequence[Block]) -> list[Value]:
    """The variables to which these statements assign."""
    nodes = (node for block in blocks for node in block.walk())
    return list(dict.fromkeys(variable for node in nodes for variable in node.writes))


def _branch(statement: Node, scope: Scope) -> Node:
    condition = _read(statement.arguments["condition"], scope)
    variables = written(statement.blocks)
    blocks = []
    for block in statement.blocks:
        inner = scope.new_child()
        blocks.append(Block(_convert(block, inner), (), tuple(map(inner.get, variables))))
    return Node("if", {"condition": condition}, _fresh(variables, scope), tuple(blocks))


def _loop(statement: Node, scope: Scope) -> Node:
    condition = statement.arguments["condition"]
    variables = list(dict.fromkeys([condition, *written(statement.blocks)]))
    state = [_read(condition, scope), *map(scope.get, variables[1:])]
    parameters = tuple(dataclasses.replace(variable) for variable in variables)
    inner = scope.new_child(dict(zip(variables, parameters, strict=True)))
    body = Block(_convert(statement.blocks[0], inner), parameters, tuple(map(inner.get, variables)))
    return Node("while", {"state": state}, _fresh(variables, scope), (body,))
