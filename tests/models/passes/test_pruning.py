"""What nothing reads is dropped."""

import numpy as np

from phijax.model.passes.pruning import prune
from tests.models.passes.support import ops_of


def test_pruning(b):
    x = b.input("x", (2,))
    blocks = [b.block(lambda: [b.exp(x=x), b.sin(x=x)]) for _ in range(2)]
    _, kept = b.control("if", blocks, condition=b.input("flag", np.array(True)))
    b.cos(x=kept)
    assert ops_of(prune(b.graph(kept))) == ["if", "sin", "sin"]
