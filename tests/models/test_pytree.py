"""A model as a value: an argument of transformations, a field, a pickle, with changing weights."""

import gc
import pickle
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.model.runtime import segments
from tests.models.graphs import Builder
from tests.models.support import IDS, PADDLE2, X, assert_matches, recorded_calls


@pytest.fixture
def model(small):
    return px.load(small[1])


def loss(model):
    return model(X, IDS)[0].var()


def test_a_model_is_an_argument_of_jit_and_grad(model):
    expected = jax.grad(lambda params: model.apply(params, X, IDS)[0].var())(model.params)
    gradient = jax.jit(jax.grad(loss))(model)
    assert_matches(gradient.params, jax.device_get(expected))
    assert any(x.any() for x in gradient.params.values())
    assert not any(x.any() for x in gradient.buffers.values())
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(model)]
    assert paths[0] == ".params['batch_norm1d_0.b_0']"


def test_a_model_is_trained_as_a_field_of_an_equinox_module(model):
    class Wrapper(eqx.Module):
        inner: px.Model

    wrapper = Wrapper(model)
    gradient = eqx.filter_jit(eqx.filter_grad(lambda wrapper: loss(wrapper.inner)))(wrapper)
    tuned = eqx.apply_updates(wrapper, jax.tree.map(lambda x: -0.01 * x, gradient))
    assert loss(tuned.inner) < loss(model)


def test_two_loads_of_one_file_have_one_structure(model, small):
    mean = jax.tree.map(lambda a, b: (a + b) / 2, model, px.load(small[1]))
    assert_matches(mean(X, IDS), jax.device_get(model(X, IDS)))
    assert jax.tree.structure(px.load(PADDLE2 / "Cell")) != jax.tree.structure(model)


@pytest.mark.parametrize("name", ["Images", "Decoder"])
def test_a_model_pickles(name):
    model, (inputs, outputs) = px.load(PADDLE2 / name), recorded_calls(name)[0]
    assert_matches(pickle.loads(pickle.dumps(model))(*inputs), outputs)


@pytest.fixture
def linear():
    b = Builder()
    y = b.matmul(x=b.input("x", (1, 2)), y=b.weight("w", np.ones((2, 1), "float32")))
    return b.model(b.multiply(x=y, y=b.weight("gain", np.float32([2]))))


def test_a_changed_weight_is_never_stale(linear):
    x = np.ones((1, 2), "float32")
    assert linear(x).item() == 4
    linear.params["gain"] = jnp.float32([3])
    assert linear(x).item() == 6
    linear.params = {"gain": linear.params["gain"], "w": jnp.full((2, 1), 2.0)}
    assert linear(x).item() == 12
    linear.buffers["gain"] = linear.params.pop("gain") * 2
    assert linear(x).item() == 24
    on_host = {"w": np.ones((2, 1), "float32")}
    assert linear.apply(on_host, x).item() == 12
    on_host["w"] *= 5
    assert linear.apply(on_host, x).item() == 60
    assert linear.params.keys() == {"w"}


def test_weights_are_prepared_once(linear, monkeypatch):
    linear(np.ones((1, 2), "float32"))
    monkeypatch.setattr("phijax.model.plan.Plan.prepare", None)
    assert linear(np.ones((3, 2), "float32")).tolist() == [[4]] * 3


def test_only_so_many_programs_are_kept(linear, monkeypatch, small_heap):
    monkeypatch.setattr(segments, "MOST_PROGRAMS", 2)
    made, compile_segment = [], segments.Runner._compiled

    def recording(*args):
        made.append(weakref.ref(program := compile_segment(*args)))
        return program

    monkeypatch.setattr(segments.Runner, "_compiled", recording)
    client = jax.devices()[0].client
    counts = []
    for rows in range(1, 7):
        with px.lowering.use("xla"):
            assert linear(np.ones((rows, 2), "float32")).shape == (rows, 1)
        gc.collect()
        counts.append(len(client.live_executables()))
    assert [program() is not None for program in made] == [False] * 4 + [True] * 2
    assert counts[-1] <= counts[1]
