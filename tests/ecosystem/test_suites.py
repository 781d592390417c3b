"""Models of Paddle's own suites beside eager Paddle. `make test-ecosystem` runs them."""

import contextlib
import importlib

import jax
import numpy as np
import pytest

import phijax as px
from tests.models.support import cotangent

paddle = pytest.importorskip("paddle")
CONFIGURATIONS = importlib.import_module("tests.ecosystem.configurations").CONFIGURATIONS
REFUSED = "LovaszSoftmaxLoss"

pytestmark = pytest.mark.ecosystem


def without_dropout(layer):
    for own in layer.sublayers():
        if isinstance(own, paddle.nn.Dropout | paddle.nn.Dropout2D):
            own.p = 0
        if hasattr(own, "drop_prob"):
            own.drop_prob = 0


def relative_error(ours, theirs):
    """Over all arrays, in the Euclidean norm."""
    flat = [np.concatenate([np.ravel(x) for x in xs]).astype(float) for xs in (ours, theirs)]
    return np.linalg.norm(flat[0] - flat[1]) / np.linalg.norm(flat[1])


def weighted_sum(outputs, wrap=lambda x: x):
    floats = (y for y in outputs if "float" in str(y.dtype).lower())
    return sum((y * wrap(cotangent(y, i))).sum() for i, y in enumerate(floats))


def test_a_loss_with_paddles_legacy_ops_is_refused():
    layer, inputs_for = CONFIGURATIONS[REFUSED]()
    with pytest.raises(px.ModelError, match=r"_legacy_C_ops\.argsort"):
        px.from_paddle(layer, *inputs_for(2))


@pytest.mark.parametrize("name", [name for name in CONFIGURATIONS if name != REFUSED])
def test_outputs_and_gradients(name):
    """At a batch size that the capture has not seen, unless it had to fix that."""
    paddle.seed(0)
    layer, inputs_for = CONFIGURATIONS[name]()
    without_dropout(layer)
    for weight in layer.parameters():  # A head that starts as a constant hides all before it.
        if not weight.stop_gradient and weight.ndim > 1 and not weight.numpy().any():
            weight.set_value(paddle.randn(weight.shape) * 0.05)
    model = px.from_paddle(layer, *inputs_for(2))
    print(model.graph.why_fixed, model.graph.training.why_fixed)

    def call(graph):
        inputs = inputs_for(2 if graph.why_fixed else 4)
        tensors = jax.tree.map(lambda x: paddle.to_tensor(x) if np.ndim(x) else x, inputs)
        patches = importlib.import_module("phijax.model.formats.live.patches")
        with patches.decomposed_gradients() if name == "plate" else contextlib.nullcontext():
            return inputs, jax.tree.leaves(layer(*tensors))

    layer.eval()
    inputs, expected = call(model.graph)
    assert relative_error(jax.tree.leaves(model(*inputs)), expected) < 1e-4

    def loss(params):
        outputs, _ = model.apply_train(params, model.buffers, *inputs, key=jax.random.key(0))
        return weighted_sum(jax.tree.leaves(outputs)), jax.tree.leaves(outputs)

    layer.train()
    inputs, expected = call(model.graph.training)
    weighted_sum(expected, paddle.to_tensor).backward()
    gradients, outputs = jax.grad(loss, has_aux=True)(model.params)
    assert relative_error(outputs, expected) < 1e-3
    theirs = {k: x.grad for k, x in layer.named_parameters() if x.grad is not None}
    assert relative_error([gradients.pop(k) for k in theirs], theirs.values()) < 2e-2
    assert not any(x.any() for x in gradients.values())
