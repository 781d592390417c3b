"""Elementwise ops join into formulas."""

import re

import jax
import numpy as np

from tests.models.passes.support import fuse_elementwise


def test_elementwise_ops_join(b, check):
    x, small = b.input("x", (2, 4, 3)), b.input("small", (2, 1, 3))
    gate = b.clip(x=b.add(x=x, y=np.float32([3])), min=0.0, max=6.0)
    shared = b.multiply(x=b.multiply(x=x, y=gate), y=b.sigmoid(x=small))
    graph = check([fuse_elementwise], b.lgamma(x=b.exp(x=shared)), shared)
    formulas = [
        re.findall(r"(\w+)\(", str(node.arguments.get("formula"))) for node in graph.body.nodes
    ]
    assert sorted(formulas) == [[], ["add", "clip", "multiply", "multiply"], ["exp"], ["sigmoid"]]


def test_shape_arithmetic_in_floats_stays_concrete(b):
    x = b.input("x", (4, 6))
    halves = b.ceil(x=b.scale(x=b.cast(x=b.shape64(input=x), dtype=np.dtype("float32")), scale=0.5))
    model = b.model(
        b.full(
            shape=b.cast(x=halves, dtype=np.dtype("int64")), value=1.0, dtype=np.dtype("float32")
        )
    )
    assert jax.jit(model.apply)({}, np.zeros((5, 8), "float32")).shape == (3, 4)
