"""Networks that Paddle exports, in both formats, for their outputs and gradients."""

import jax
import numpy as np
import pytest

import phijax as px
from phijax.lowering.cpu.native.target import is_supported
from phijax.model.runtime import executor
from tests.models import support
from tests.models.support import PADDLE2, assert_gradients_match, assert_matches
from tests.support import strict_modes

pytestmark = pytest.mark.slow

NAMES = sorted(path.stem for path in PADDLE2.glob("*.npz"))
# JAX cannot reverse a loop that runs for as long as its values say, and this one has no weights.
DIFFERENTIABLE = [name for name in NAMES if name != "Converging"]
WHOLE = [name for name in NAMES if name not in ("Decoder", "DetectorHead")]


def test_each_network_has_files_of_paddle_2(zoo):
    assert sorted(network.__name__ for network in zoo.NETWORKS) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_outputs_from_pir(zoo, exported, name):
    layer, prefix = exported(name)
    model = px.load(prefix)
    for inputs in layer.calls:
        assert_matches(model(*inputs), [y.numpy() for y in zoo.run(layer, inputs)])


@pytest.mark.parametrize("name", NAMES)
def test_outputs_from_paddle_2(name):
    model = px.load(PADDLE2 / name)
    for inputs, outputs in support.recorded_calls(name):
        with strict_modes(transfers="allow"):
            results = model(*inputs)
        assert_matches(results, outputs)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(paddle, zoo, exported, name):
    layer, prefix = exported(name)
    inputs = layer.calls[0]
    if name == "Lstm":  # Paddle's rnn has a gradient only in training. It has no dropout here.
        layer.train()
    expected = support.paddle_gradients(paddle, layer, zoo.run(layer, inputs))
    layer.eval()
    new, old = px.load(prefix), px.load(PADDLE2 / name)
    old.params, old.buffers = new.params, dict(zip(old.buffers, new.buffers.values(), strict=True))
    for model in (new, old):
        assert_gradients_match(support.gradients(model, model.params, inputs), expected)


@pytest.mark.parametrize("name", WHOLE)
def test_a_model_is_one_program(exported, name):
    """Unless the shapes within it depend on values."""
    inputs, outputs = support.recorded_calls(name)[0]
    for model in map(px.load, (exported(name)[1], PADDLE2 / name)):
        with strict_modes():
            results = jax.eval_shape(model.apply, model.params, *inputs)
        assert [y.shape for y in jax.tree.leaves(results)] == [y.shape for y in outputs]


@pytest.mark.parametrize("name", ["Cell", "CountedLoop"])
def test_a_program_does_not_grow_with_the_trips(exported, name):
    features = support.recorded_calls(name)[0][0][0].shape[-1]
    for model in map(px.load, (exported(name)[1], PADDLE2 / name)):
        short, long = (
            jax.jit(model.apply)
            .lower(model.params, np.zeros((2, n, features), "float32"))
            .as_text()
            for n in (70, 300)
        )
        assert short.count("\n") == long.count("\n")


def test_a_model_in_pieces_says_why_it_cannot_be_traced():
    model, (inputs, _) = (
        px.load(PADDLE2 / "DetectorHead"),
        support.recorded_calls("DetectorHead")[0],
    )
    with pytest.raises(ValueError, match=r"DetectorHead.pdmodel: its nonzero depends on values"):
        jax.jit(model.apply)(model.params, *inputs)


@pytest.mark.parametrize("name", ["Decoder", "DetectorHead", "Images"])
def test_a_repeated_call_compiles_nothing(name, compilations):
    model, (inputs, _) = px.load(PADDLE2 / name), support.recorded_calls(name)[0]
    for mode in ("xla", "auto"):
        with px.lowering.use(mode):
            compilations.clear()
            model(*inputs)
            assert compilations or mode == "auto"
            compilations.clear()
            model(*inputs)
        assert not compilations


@pytest.mark.skipif(not is_supported(), reason="no kernels are written for this machine")
@pytest.mark.parametrize("name", [name for name in NAMES if name != "Images"])
def test_branches_loops_and_new_shapes_compile_nothing(name, compilations):
    model, (first, *others) = px.load(PADDLE2 / name), support.recorded_calls(name)
    model(*first[0])
    compilations.clear()
    for inputs, _ in others:
        model(*inputs)
    assert not compilations


@pytest.mark.parametrize("name", ["Cell", "CountedLoop", "GrowingLoop", "Converging", "Decoder"])
def test_a_loop_that_keeps_coming_is_compiled(name, monkeypatch, compilations):
    monkeypatch.setattr(executor, "UNCOMPILED_TRIPS", 1)
    model = px.load(PADDLE2 / name)
    for inputs, outputs in support.recorded_calls(name) * 2:
        assert_matches(model(*inputs), outputs)
    assert any("model" in x for x in compilations)


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_that_paddle_3_converted(paddle, tmp_path, name):
    """It has `feed` in place of `data`, and no flags for what is trainable."""
    old = px.load(PADDLE2 / name)
    old.save(tmp_path / "model")
    graph = tmp_path / "model.pdmodel"
    program = paddle.pir.translate_to_pir(paddle.base.core.ProgramDesc(graph.read_bytes()))
    paddle.base.core.serialize_pir_program(program, str(graph.with_suffix(".json")))
    new, (inputs, outputs) = px.load(graph.with_suffix(".json")), support.recorded_calls(name)[0]
    assert new.params.keys() == old.params.keys()
    assert_matches(new(*inputs), outputs)
