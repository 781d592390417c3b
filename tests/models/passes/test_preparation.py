"""Work on weights alone is split off."""

import numpy as np

from phijax.model.passes.preparation import split_preparation


def test_work_on_weights_is_split_off(b):
    x, w = b.input("x", (2, 3)), b.weight("w", (3, 3))
    loop = b.block(
        lambda flag, y: [flag, b.matmul(x=y, y=b.exp(x=w))],
        flag := b.input("flag", np.array(False)),
        x,
    )
    _, y = b.control("while", [loop], state=[flag, x])
    preparation, rest = split_preparation(b.graph(b.reshape(x=y, shape=[-1]), b.shape64(input=w)))
    assert [node.op for node in preparation.nodes] == ["exp"]
    assert [node.op for node in rest.walk()] == ["while", "matmul", "reshape", "shape64"]
