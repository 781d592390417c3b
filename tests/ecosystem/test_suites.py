"""Models of Paddle's own suites beside eager Paddle. `make test-ecosystem` runs them."""

import contextlib
import functools
import importlib

import jax
import numpy as np
import pytest

import phijax as px
from tests.models.support import cotangent

paddle = pytest.importorskip("paddle")
configurations = importlib.import_module("tests.ecosystem.configurations")
CONFIGURATIONS = configurations.CONFIGURATIONS
REFUSED = "LovaszSoftmaxLoss"
# Paddle's own gradients of these are 1% to 4% off in float32, from ties in pooling and in ReLU.
IN_FLOAT64 = "SegNet", "PPLCNetV2_base", "RepVGG_A0"

pytestmark = [pytest.mark.ecosystem, pytest.mark.filterwarnings("error:The model of")]


def build(name):
    """Without dropout."""
    paddle.seed(0)
    with paddle.utils.unique_name.guard():  # Some networks give their weights the same names.
        layer, inputs_for = CONFIGURATIONS[name]()
    for weight in layer.parameters():  # A head that starts as a constant hides all before it.
        if not weight.stop_gradient and weight.ndim > 1 and not weight.numpy().any():
            weight.set_value(paddle.randn(weight.shape) * 0.05)
    for own in layer.sublayers():
        if isinstance(own, paddle.nn.Dropout | paddle.nn.Dropout2D):
            own.p = 0
        if hasattr(own, "drop_prob"):
            own.drop_prob = 0
    return layer, inputs_for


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
def test_outputs_and_gradients(name, request):
    """At a batch size that the capture has not seen, unless it had to fix that."""
    layer, inputs_for = build(name)
    if name in IN_FLOAT64:
        request.getfixturevalue("x64")
        layer, narrow = layer.to(dtype="float64"), inputs_for
        inputs_for = lambda n: [x.astype(float) for x in narrow(n)]  # noqa: E731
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
    error = relative_error([gradients.pop(k) for k in theirs], theirs.values())
    assert error < (1e-4 if name in IN_FLOAT64 else 2e-2)
    assert not any(x.any() for x in gradients.values())


def test_a_model_of_paddlex_that_gives_numpy_arrays():
    layer, inputs_for = configurations.paddlex("image_classification", "PPLCNet", scale=0.25)
    model, (images,) = px.from_paddle(layer, *inputs_for(2)), inputs_for(3)
    assert relative_error(model(images), layer.eval()(images)) < 1e-4


def test_rt_detr_trains_on_padded_labels():
    """In one jitted step, beside PaddleDetection's own loss and matcher on ragged labels."""
    from ppdet import modeling

    network, images_for = build("RT-DETR")
    matcher = modeling.HungarianMatcher(use_focal_loss=True)
    theirs = modeling.DETRLoss(configurations.CLASSES, matcher, use_focal_loss=True)
    (images,), padded = images_for(2), configurations.padded_labels(2, 0)
    labels = {name: padded[name] for name in ("gt_class", "pad_gt_mask")}
    labels["gt_bbox"] = padded["gt_bbox"] / 96
    counts = labels["pad_gt_mask"].sum((1, 2)).astype(int)
    ragged = [
        [paddle.to_tensor(x[:count]) for x, count in zip(labels[name], counts, strict=True)]
        for name in ("gt_bbox", "gt_class")
    ]

    def by_layer(outputs):
        names = "intermediate_reference_points", "intermediate_logits"
        return [outputs[name].transpose([1, 0, 2, 3]) for name in names]

    def match(outputs):
        matches = np.zeros((2, 2, 3), "int32")
        tensors = {name: paddle.to_tensor(np.array(x)) for name, x in outputs.items()}
        for i, found in enumerate(zip(*by_layer(tensors), strict=True)):
            for image, (queries, boxes) in enumerate(matcher(*found, *ragged)):
                matches[image, i, boxes.numpy()] = queries.numpy()
        return matches

    model = px.from_paddle(network, images)
    loss = functools.partial(configurations.rt_detr_loss, modeling.GIoULoss())
    matches = match(example := model(images))
    criterion = px.from_paddle(configurations.Around(loss), example, labels, matches)

    @jax.jit
    @functools.partial(jax.value_and_grad, has_aux=True)
    def step(params, buffers):
        outputs, buffers = model.apply_train(params, buffers, images, key=jax.random.key(0))
        found = jax.pure_callback(match, matches, jax.lax.stop_gradient(outputs))
        return criterion(outputs, labels, found), buffers

    params, buffers, losses = model.params, model.buffers, []
    optimizer = paddle.optimizer.SGD(1e-4, network.parameters())
    for _ in range(3):
        (ours, buffers), gradients = step(params, buffers)
        params = jax.tree.map(lambda x, gradient: x - 1e-4 * gradient, params, gradients)
        expected = sum(theirs(*by_layer(network(paddle.to_tensor(images))), *ragged).values())
        optimizer.clear_grad(), expected.backward(), optimizer.step()
        losses.append((float(ours), expected.item()))
    print(losses)
    np.testing.assert_allclose(*zip(*losses, strict=True), rtol=1e-3)
    assert losses[-1][0] < 0.99 * losses[0][0]
