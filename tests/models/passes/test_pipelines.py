"""All passes together, for each device and under each transformation."""

import jax
import numpy as np
import pytest

import phijax as px
from phijax.model.dialect import operations
from tests.models.support import assert_matches


@pytest.fixture
def network(b):
    x = b.conv2d(input=b.input("x", (2, 3, 8, 8)), filter=b.weight("w", (8, 3, 3, 3)), paddings=[1])
    y = b.depthwise_conv2d(
        input=b.hardswish(x=x), filter=b.weight("d", (8, 1, 3, 3)), paddings=[1], groups=8
    )
    y = b.add(
        x=x, y=b.batch_norm(x=y, mean=b.weight("mean", (8,)), variance=b.weight("variance", (8,)))
    )
    return b.model(y), b.values[y]


def variants(function, *args):
    choices = px.lowering.explain(function, *args, platform="cpu")
    return {x.variant for x in choices if x.call.startswith("fused_")}


def test_a_gpu_gets_only_the_fusions_that_it_has_kernels_for(b, network):
    model, expected = network
    plan = model._program.plan("fused", False, "gpu")
    assert not [node.op for node in plan.body.nodes if node.op.startswith("fused_")]
    model._program._plans["fused", True, "cpu"] = plan
    assert_matches(model(*b.arrays), expected)


def test_no_file_can_call_what_passes_make():
    assert not operations.FUNCTIONS.keys() & operations._FROM_PASSES.keys()


def test_fused_models_under_every_transformation(b, network):
    (model, expected), (x,) = network, b.arrays
    assert_matches(jax.jit(model.apply)(model.params, x), expected)
    assert_matches(jax.jit(model)(x), expected)
    each = jax.vmap(model.apply, (None, 1), 1)
    assert_matches(each(model.params, np.stack([x, x], 1))[:, 1], expected)
    many = jax.tree.map(lambda w: np.stack([2 * w, w]), model.params)
    assert_matches(jax.vmap(model.apply, (0, None))(many, x)[1], expected)
    assert_matches(
        jax.export.export(jax.jit(model.apply))(model.params, x).call(model.params, x), expected
    )
    assert variants(model.apply, model.params, x) == {"native"}
    assert "native" in variants(each, model.params, x[:, None])
    with px.lowering.use("xla"):
        assert variants(model.apply, model.params, x) == {"xla"}
        assert_matches(model(x), expected)


def test_gradients_reach_the_files_own_weights(b, network):
    (model, _), (x,) = network, b.arrays

    def by_ops(p):
        y = px.conv2d(x, p["w"], paddings=1)
        z = px.depthwise_conv2d(px.hardswish(y), p["d"], paddings=1)
        return y + px.batch_norm(z, p["mean"], p["variance"]).out

    expected = jax.device_get(jax.jit(jax.grad(lambda p: by_ops(p).var()))(model.params))
    assert_matches(jax.grad(lambda p: jax.jit(model.apply)(p, x).var())(model.params), expected)
    ours, theirs = (
        jax.jvp(f, [model.params], [model.params])[1] for f in (lambda p: model.apply(p, x), by_ops)
    )
    assert_matches(ours, np.asarray(theirs))
