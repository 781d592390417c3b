"""Completes each gradient op with the arguments of the call whose results it has saved."""

from phijax.model.dialect.gradients import TANGENTS
from phijax.model.dialect.operations import record_named
from phijax.model.ir.graph import Argument, Graph, Node, Value, values_in
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite_statements

_GRADIENTS = ("grad", "double_grad")


def link_gradients(graph: Graph) -> Graph:
    """One that still lacks an argument gets a name that says so, and is unsupported."""
    if graph.body.ops.isdisjoint(_GRADIENTS):
        return graph
    producers = {value: node for node in graph.body.walk() for value in node.writes}

    def producer(link: Value) -> Node | None:
        node = producers.get(link)
        while node and node.op in ("at_least_1d", "copy", "share_data"):
            node = next((producers.get(x) for x in node.reads), None)
        return node

    def complete(rewriter: Rewriter, node: Node) -> Replacement:
        arguments = dict(node.arguments)
        if (links := arguments.pop("links", None)) is None:
            return None
        op, given = arguments["op"], dict[str, Argument]()
        for source in filter(None, map(producer, values_in(links))):
            given |= _arguments_of(source, op)
        given |= {k: x for k, x in _arguments_of(node, op).items() if x is not None}
        if node.op == "grad":  # It has a parameter of its own for that.
            del given["out_grad"]
        completed = Node(node.op, arguments | {"operands": given}, node.results)
        if lacking := _lacking(completed, is_linear=not links):
            completed = Node(f"{op}_{node.op} without {lacking}", {}, node.results)
        producers.update(dict.fromkeys(node.writes, completed))
        rewriter.add(completed)
        return ()

    return rewrite_statements(graph, dict.fromkeys(_GRADIENTS, complete))


def _arguments_of(node: Node, op: str) -> dict[str, Argument]:
    """Those for `op`, if the node is that op or a gradient of it."""
    given = node.arguments
    if node.op not in _GRADIENTS or given.get("op") != op:
        return given if node.op == op else {}
    out_grad = {"out_grad": given["out_grad"]} if "out_grad" in given else {}
    return {**given["operands"], **out_grad}


def _lacking(node: Node, is_linear: bool) -> str | None:
    """An op that saves neither an operand nor its result is linear in it, so any value will do."""
    op, known = node.arguments["op"], set(node.arguments["operands"])
    if is_linear:
        known.update(node.arguments.get("tangents", node.arguments["wrt"][:1]), ["num", "shape"])
    required = [name for name, p in record_named(op).parameters.items() if p.required]
    if node.op == "double_grad" and node.arguments["wrt"] != ("out_grad",):
        required.append("out_grad")
    if node.op == "double_grad" and op in TANGENTS:
        required.append("out")
    return next((name for name in required if name not in known), None)
