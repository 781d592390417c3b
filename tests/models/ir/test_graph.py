"""How a graph prints."""

import textwrap

import numpy as np


def test_the_print_of_a_graph(b):
    x, w = b.input("x", (2, 3)), b.weight("w", (3, 4))
    y = b.scale(x=b.matmul(x=x, y=w), scale=np.float32([0.5]))
    branches = [b.block(lambda: [b.relu(x=y)]), b.block(lambda: [y])]
    (out,) = b.control("if", branches, condition=b.input("flag", np.array(True)))
    assert str(b.graph(out)) == textwrap.dedent("""\
        graph:
          takes x: float32[2, 3]
          takes flag: bool[]
          takes w: float32[3, 4]
          v0: float32[2, 4] = matmul(x=x, y=w)
          v1: float32[2, 4] = scale(x=v0, scale=[0.5])
          if0: float32[2, 4] = if(condition=flag)
            then:
              v0'1: float32[2, 4] = relu(x=v1)
              gives v0'1
            else:
              gives v1
          gives if0""")
