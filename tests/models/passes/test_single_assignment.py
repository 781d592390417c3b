"""Overwritten variables become new values."""

import numpy as np

from phijax.model.ir.graph import Block, Node, Value, copy
from phijax.model.passes.single_assignment import single_assignment
from tests.models.passes.support import statements


def test_single_assignment(b):
    x, flag = b.input("x", (2,)), b.input("flag", np.array(True))
    overwrite = Block((Node("relu", {"x": x}, (x,)),))
    b.nodes += [
        Node("exp", {"x": x}, (x,)),
        Node("if", {"condition": flag}, (), (overwrite, Block(()))),
    ]
    b.nodes.append(copy(out := Value("out"), x))
    assert statements(
        single_assignment(b.graph(x).with_body(Block(tuple(b.nodes), (x, flag), (out,))))
    ) == [
        "x'1 = exp(x=x)",
        "x'2 = if(condition=flag)",
        "  then:",
        "    x'3 = relu(x=x'1)",
        "    gives x'3",
        "  else:",
        "    gives x'1",
        "gives x'2",
    ]
