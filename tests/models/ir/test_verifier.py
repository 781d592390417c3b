"""The verifier, on graphs that were damaged on purpose."""

import dataclasses

import pytest

from phijax.model.dialect.operations import record_for
from phijax.model.ir.verifier import InvalidGraph, verify


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda nodes: nodes[::-1], "reads an unmade value"),
        (lambda nodes: (*nodes, nodes[0]), "makes a value again"),
        (lambda nodes: nodes[:1], "gives an unmade value"),
        (lambda nodes: (nodes[0].with_arguments(axis=1), nodes[1]), "has an unknown argument"),
        (lambda nodes: (nodes[0], nodes[1].with_arguments(perm=[0, 1])), r"the shape \[2, 3\]"),
    ],
)
def test_the_verifier_finds_what_a_pass_could_break(b, damage, fault):
    graph = b.graph(b.transpose(x=b.relu(x=b.input("x", (2, 3))), perm=[1, 0]))
    verify(graph, record_for)
    body = dataclasses.replace(graph.body, nodes=damage(graph.body.nodes))
    with pytest.raises(InvalidGraph, match=fault):
        verify(graph.with_body(body), record_for)
