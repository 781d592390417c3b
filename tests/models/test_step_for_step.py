"""Whole networks train as they do in Paddle, and on two processes as on one."""

import importlib
import json
import os
import pickle
import socket
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest

import phijax as px
from tests.test_package import ROOT

STEPS, RATE, MOMENTUM = 3, 2**-10, 0.875
TOLERANCE = 1e-6  # Paddle keeps attributes, such as a scale, as float32 in a graph.


@pytest.fixture
def layers(paddle):
    paddle.set_default_dtype("float64")
    with jax.enable_x64(True):
        yield importlib.import_module("tests.models.live_layers")
    paddle.set_default_dtype("float32")


def pictures(rng):
    return rng.standard_normal((4, 3, 32, 32)), rng.integers(5, size=4)


def sentences(rng):
    return tuple(rng.integers(11, size=(2, length)) for length in (5, 4, 4))


def signals(rng):
    labels = rng.integers(1, 5, (2, 3), "int32")
    return rng.standard_normal((2, 3, 10)), labels, np.int64([8, 7]), np.int64([3, 2])


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        pytest.param("resnet", pictures, marks=pytest.mark.slow),
        pytest.param("mobilenet", pictures, marks=pytest.mark.sweep),
        pytest.param("translator", sentences, marks=pytest.mark.slow),
        pytest.param("Recogniser", signals, marks=pytest.mark.slow),
    ],
)
def test_training_follows_paddle(paddle, layers, tmp_path, name, draw):
    rng, layer = np.random.default_rng(0), layers.build(getattr(layers, name))
    batches = [draw(rng) for _ in range(STEPS)]
    model = px.from_paddle(layer, *batches[0])
    start = model.state_dict()
    ours = optax.sgd(RATE, MOMENTUM)
    theirs = paddle.optimizer.Momentum(RATE, MOMENTUM, layer.parameters())

    @jax.jit
    def step(params, buffers, state, batch):
        loss_and_grad = jax.value_and_grad(model.apply_train, has_aux=True)
        (loss, buffers), grads = loss_and_grad(params, buffers, *batch)
        updates, state = ours.update(grads, state)
        return optax.apply_updates(params, updates), buffers, state, loss

    params, buffers, state = model.params, model.buffers, ours.init(model.params)
    for batch in batches:
        params, buffers, state, loss = step(params, buffers, state, batch)
        expected = layer(*map(paddle.to_tensor, batch))
        expected.backward()
        theirs.step()
        theirs.clear_grad()
        np.testing.assert_allclose(loss, expected.item(), TOLERANCE)

    px.save_params(tmp_path / "trained.pdparams", model.state_dict(params | buffers))
    fresh = getattr(layers, name)()
    assert fresh.set_state_dict(paddle.load(str(tmp_path / "trained.pdparams"))) == ([], [])
    trained = fresh.state_dict()
    # What is compared is the change, which is far smaller than a weight.
    changes = {key: x.numpy() - start[key] for key, x in layer.state_dict().items()}
    floor = np.median([abs(change).max() for change in changes.values()])
    assert floor > 0
    for key, change in changes.items():
        limit = TOLERANCE * max(abs(change).max(), floor)
        np.testing.assert_allclose(trained[key].numpy() - start[key], change, 0, limit, err_msg=key)


@pytest.mark.slow
def test_two_processes_give_the_losses_of_one(paddle, tmp_path):
    from tests.models import data_parallel, live_layers

    rng = np.random.default_rng(0)
    batches = [(rng.standard_normal((8, 4), "float32"), rng.integers(3, size=8)) for _ in range(4)]
    model = px.from_paddle(live_layers.build(live_layers.Classifier), *batches[0])
    (tmp_path / "job").write_bytes(pickle.dumps((model, batches)))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = {k: x for k, x in os.environ.items() if "proxy" not in k.lower()}
    command = [sys.executable, "-m", "tests.models.data_parallel", tmp_path / "job", address]
    workers = [
        subprocess.Popen([*command, rank], cwd=ROOT, env=environment, stdout=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        printed = [worker.communicate(timeout=600)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    expected = data_parallel.train(model, batches)
    for lines in printed:
        np.testing.assert_allclose(json.loads(lines.splitlines()[-1]), expected, 1e-5)
