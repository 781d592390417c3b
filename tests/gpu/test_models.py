"""Loaded models on a GPU, against what Paddle recorded of them and against the CPU."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from tests.gpu.support import ON_GPU, on_both, on_gpu
from tests.models import support
from tests.models.support import PADDLE2, assert_gradients_match, assert_matches

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x32")]


def recorded(folder):
    """With no GPU, other tests run them all."""
    names = sorted(path.stem for path in (PADDLE2 / folder).glob("*.npz"))
    return [f"{folder}/{name}" for name in (names if ON_GPU else names[:1])]


@pytest.mark.parametrize("name", [*recorded("."), *recorded("quantized"), *recorded("derivatives")])
def test_outputs_are_those_of_paddle(name):
    model = px.load(PADDLE2 / name)
    for inputs, outputs in support.recorded_calls(name):
        with on_gpu():
            results = model(*inputs)
        assert {x.device for x in jax.tree.leaves(results)} == {jax.devices()[0]}
        assert_matches(results, outputs)


@pytest.mark.parametrize("name", ["Lstm", "Transformer", "quantized/Aware"])
def test_gradients(name):
    def run():
        model = px.load(PADDLE2 / name)
        return support.gradients(model, model.params, support.recorded_calls(name)[0][0])

    assert_gradients_match(*on_both(run))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["Images", "Transformer"])
def test_half_precision(name, dtype):
    inputs, outputs = support.recorded_calls(name)[0]
    with on_gpu():
        results = jax.tree.leaves(px.load(PADDLE2 / name).astype(dtype)(*inputs))
    for actual, expected in zip(results, outputs, strict=True):
        assert actual.dtype == dtype
        tolerance = 4 * float(jnp.finfo(dtype).eps) * abs(expected).max()
        np.testing.assert_allclose(np.asarray(actual, "float32"), expected, 0, tolerance)


def test_a_training_step():
    inputs = support.recorded_calls("Images")[0][0]

    def loss(params, model):
        outputs, buffers = model.apply_train(params, model.buffers, *inputs, key=jax.random.key(0))
        return sum((y**2).mean() for y in jax.tree.leaves(outputs)), buffers

    def step():
        model = px.load(PADDLE2 / "Images")
        return jax.jit(jax.value_and_grad(loss, has_aux=True))(model.params, model)

    (results, gradients), (expected, expected_gradients) = on_both(step)
    assert_matches(results, jax.tree.leaves(expected))
    assert_gradients_match(gradients, expected_gradients)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("ocr_det", (1, 3, 96, 160)), ("ocr_cls", (2, 3, 48, 192)), ("ocr_rec", (2, 3, 32, 200))],
)
def test_published_models(name, shape):
    path, x = support.published(name), np.random.default_rng(0).uniform(-1, 1, shape)
    assert_matches(*on_both(lambda: px.load(path)(x.astype("float32"))))


def test_one_model_runs_where_its_input_lies():
    model, (inputs, outputs) = px.load(PADDLE2 / "Images"), support.recorded_calls("Images")[0]
    for device in (jax.devices("cpu")[-1], jax.devices()[0]) * 2:
        results = model(*jax.device_put(inputs, device))
        assert {x.device for x in jax.tree.leaves(results)} == {device}
        assert_matches(results, outputs)


_WITH_ONE_PLATFORM = """
import jax, numpy as np, pytest, phijax as px
from phijax import inference
from tests.models.support import PADDLE2, assert_matches, recorded_calls

for name in "DetectorHead", "Transformer":
    model, (inputs, outputs) = px.load(PADDLE2 / name), recorded_calls(name)[0]
    assert_matches(model(*inputs), outputs)
with pytest.raises(Exception, match="received 7777"):
    jax.block_until_ready(jax.jit(model)(inputs[0] * 0 + 7777, *inputs[1:]))
config = inference.Config(*(str(PADDLE2 / name) + end for end in (".pdmodel", ".pdiparams")))
if jax.default_backend() == "gpu":
    config.enable_use_gpu(100, 0)
assert_matches(inference.create_predictor(config).run(inputs), outputs)
assert px.nonzero(np.float32([0, 2, 0, 1])).tolist() == [[1], [3]]
assert px.softmax(px.zeros([2, 4])).tolist() == [[0.25] * 4] * 2
"""


def test_jax_may_have_no_other_platform():
    environment = os.environ | {"JAX_PLATFORMS": "cuda" if ON_GPU else "cpu"}
    subprocess.run([sys.executable, "-c", _WITH_ONE_PLATFORM], env=environment, check=True)
