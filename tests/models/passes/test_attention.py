"""Attention is found in each of its forms."""

import numpy as np
import pytest

from phijax.model.passes.attention import fuse_attention
from tests.models.passes.support import ops_of


@pytest.mark.parametrize("form", ["scaled queries", "scaled scores", "masked", "one head of keys"])
def test_attention(b, check, form):
    heads = 1 if form == "one head of keys" else 3
    q, k, v = (
        b.input(n, s)
        for n, s in zip("qkv", [(2, 3, 5, 4), (2, heads, 7, 4), (2, heads, 7, 6)], strict=True)
    )
    if form == "scaled queries":
        scores = b.matmul(x=b.scale(x=q, scale=3.0), y=b.transpose(x=k, perm=[0, 1, 3, 2]))
    else:
        scores = b.divide(x=b.matmul(x=q, y=k, transpose_y=True), y=np.float32([0.25]))
    if form == "masked":
        scores = b.add(x=b.input("mask", np.float32([0, 0, -np.inf, 2, 0, 0, -1e9])), y=scores)
    graph = check([fuse_attention], b.matmul(x=b.softmax(x=scores), y=v))
    assert set(ops_of(graph)) == {"transpose", "fused_scaled_attention"}
