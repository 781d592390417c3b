"""Passes trust the types that a file declares, until one is false."""

import dataclasses
import warnings

import pytest

from phijax.model.ir.graph import Block, Node
from tests.models.support import assert_matches


@pytest.mark.misdeclared
def test_a_file_may_declare_its_values_wrongly(b):
    x = b.conv2d(input=b.input("x", (2, 3, 4, 4)), filter=b.weight("w", (4, 3, 1, 1)))
    y = b.add(x=x, y=b.input("y", (2, 1, 1, 1, 4)))
    graph, lies = (
        b.graph(y),
        {v: dataclasses.replace(v, shape=v.shape[1:]) for v in (b.inputs[1], y)},
    )
    nodes = [
        Node(
            n.op,
            {k: lies.get(x, x) for k, x in n.arguments.items()},
            (lies.get(n.results[0], n.results[0]),),
        )
        for n in b.nodes
    ]
    body = Block(tuple(nodes), tuple(lies.get(x, x) for x in graph.body.parameters), (lies[y],))
    model = b.model_of(graph.with_body(body))
    with pytest.warns(RuntimeWarning, match=r"declares '\w+' as float32\[.*runs unoptimised"):
        assert_matches(model(*b.arrays), b.values[y])
    with warnings.catch_warnings(action="error"):
        assert_matches(model(*b.arrays), b.values[y])
