"""Equivalent nodes get one form."""

import numpy as np

from phijax.model.passes.simplification import simplify
from tests.models.passes.support import ops_of


def test_a_state_for_each_example_is_a_plain_fill(b, check):
    x, dtype = b.input("x", (7, 3, 4)), np.dtype("float32")
    state = b.full_batch_size_like(
        input=x, shape=[2, 5, -1], dtype=dtype, value=1.5, input_dim_idx=1, output_dim_idx=2
    )
    assert ops_of(check([simplify], state)) == ["shape64", "slice", "full"]


def test_simplification(b, check):
    x = b.transpose(
        x=b.transpose(x=b.input("x", (2, 6, 3, 3)), perm=[1, 0, 2, 3]), perm=[1, 0, -2, -1]
    )
    x = b.dropout(x=b.scale(x=x), p=0.25, is_test=True, mode="downscale_in_infer")
    x = b.transpose(x=b.reshape(x=x, shape=[0, 2, 3, 3, 3]), perm=[0, 2, 1, 3, 4])
    x = b.legacy_matmul(x=b.reshape(x=x, shape=[-1, 6, 3, 3]), y=b.weight("w", (3, 2)), alpha=2.0)
    x = b.matmul_with_flatten(x=x, y=b.weight("fc", (36, 4)))
    assert ops_of(check([simplify], x)) == [
        "scale",
        "channel_shuffle",
        "matmul",
        "scale",
        "flatten",
        "matmul",
    ]
