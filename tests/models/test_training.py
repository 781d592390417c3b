"""Loaded models in training mode, cut down, and in other dtypes."""

import json
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.cli import main
from phijax.model.passes.normal_form import normalize
from tests.models.graphs import Builder
from tests.models.support import (
    IDS,
    PADDLE2,
    X,
    assert_matches,
    edit_ops,
    infer,
    published,
    recorded_calls,
)

KEY = jax.random.key(0)
NAMES = sorted(path.stem for path in PADDLE2.glob("*.npz"))


@pytest.fixture(scope="module")
def model(small):
    return px.load(small[1])


def expected_step(model):
    """The output of the fixture `small` in training, and its new mean and variance."""
    w = {name: np.asarray(x) for name, x in (model.params | model.buffers).items()}
    y = X[:, 1:] @ w["linear_0.w_0"] + w["linear_0.b_0"]
    out = 2 * (y - y.mean(0)) / np.sqrt(y.var(0) + 1e-5) + w["embedding_0.w_0"][IDS]
    return [out, 0.1 * y.mean(0), 0.9 + 0.1 * y.var(0)]


def step(model, x, ids):
    (out, _), buffers = model.apply_train(model.params, model.buffers, x, ids)
    return [out, buffers["batch_norm1d_0.w_1"], buffers["batch_norm1d_0.w_2"]]


def test_batch_norm_takes_and_keeps_the_statistics_of_the_batch(model):
    assert_matches(step(model, X, IDS), expected_step(model))
    _, buffers = model.apply_train(model.params, model.buffers, X, IDS)
    assert buffers["embedding_0.w_0"] is model.buffers["embedding_0.w_0"]
    grads = jax.grad(lambda model: sum(x.var() for x in step(model, X, IDS)[1:]))(model)
    assert not any(x.any() for x in jax.tree.leaves(grads))


@pytest.mark.parametrize("how", ["Auto", "Explicit", "shard_map"])
def test_statistics_are_those_of_the_whole_of_a_sharded_batch(model, how):
    kind = getattr(jax.sharding.AxisType, how, jax.sharding.AxisType.Auto)
    mesh, rows = jax.make_mesh((4,), ("batch",), (kind,)), jax.P("batch")

    def results(model, x, ids):
        grads = jax.grad(lambda model: (step(model, x, ids)[0] ** 3 * x[:, :2]).sum())(model)
        return step(model, x, ids), grads.params["linear_0.w_0"]

    run = results
    if how == "shard_map":
        whole = jax.P()
        specs = {"in_specs": (whole, rows, rows), "out_specs": ([rows, whole, whole], whole)}
        run = jax.shard_map(results, mesh=mesh, **specs)
    expected = jax.device_get(jax.jit(results)(model, X**2, IDS))
    with jax.set_mesh(mesh):
        assert_matches(jax.jit(run)(model, *jax.device_put((X**2, IDS), rows)), expected)


def test_dropout_is_live_and_each_has_its_own_mask():
    b = Builder()
    x = b.input("x", np.ones((50, 40), "float32"))
    first, second = (b.dropout(x=x, p=0.25, is_test=True) for _ in range(2))
    model, x = b.model(first, second), b.arrays[0]
    step = jax.jit(lambda key: model.apply_train({}, {}, x, key=key)[0])
    first, second = step(KEY)
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3])
    assert 0.2 < np.mean(first == 0) < 0.3
    assert 0.3 < np.mean(first != second) < 0.45
    assert (step(KEY)[0] == first).all()
    assert (step(jax.random.key(1))[0] != first).any()
    assert (model(x)[0] == 1).all()
    with pytest.raises(ValueError, match="pass key="):
        jax.jit(model.apply_train)({}, {}, x)


def without_momentum(ops):
    for op in ops:
        op["A"] = [x for x in op["A"] if not isinstance(x, dict) or x["N"] != "momentum"]


def frozen(ops):
    next(op for op in ops if "batch_norm1d_0.w_0" in op["A"])["OA"] = [1, 1, 0]


def folded(ops):
    next(op for op in ops if "linear_0.w_0" in op["A"])["A"][3] = "m/conv2d_eltwise_y_in/0"


@pytest.mark.parametrize(
    ("edit", "loss"),
    [
        (without_momentum, "dropped the momentum"),
        (frozen, "frozen batch norms"),
        (folded, "merged"),
    ],
)
def test_it_says_what_an_export_has_lost(folder, edit, loss):
    edit_ops(folder, edit)
    model = px.load(folder)
    with pytest.raises(px.ModelError, match=f"cannot run in training mode: .*{loss}"):
        model.apply_train(model.params, model.buffers, X, IDS)


def test_structured_names_come_from_the_info(paddle, tmp_path):
    model = px.load(PADDLE2 / "quirks/Frozen")
    info = pickle.loads(model.graph.weights_info)
    names = {entry["structured_name"]: name for name, entry in info.items()}
    state, weights = model.state_dict(), model.params | model.buffers
    np.testing.assert_equal(state, {key: np.asarray(weights[x]) for key, x in names.items()})

    px.save_params(tmp_path / "new/a.pdparams", {key: x + 1 for key, x in state.items()})
    loaded = paddle.load(str(tmp_path / "new/a.pdparams"))
    np.testing.assert_equal(
        {key: x.numpy() - 1 for key, x in loaded.items()}, {k: x + 1 - 1 for k, x in state.items()}
    )
    checkpoint = px.load_params(tmp_path / "new/a.pdparams") | {"aux.weight": X}
    (inputs, _), shifted = recorded_calls("quirks/Frozen")[0], jax.tree.map(lambda x: x + 1, model)
    assert_matches(model.apply(checkpoint, *inputs), jax.device_get(shifted(*inputs)))
    chex.assert_trees_all_equal(model.with_weights(checkpoint), shifted)


def test_saved_params_keep_their_nesting_and_dtypes(paddle, tmp_path):
    half, path = jnp.bfloat16([1.5, -2]), tmp_path / "state.pdparams"
    px.save_params(path, {"w": half, "more": [np.int64([2**20]), (3, "text", None)]})
    theirs, ours = paddle.load(str(path)), px.load_params(path)
    assert (theirs["w"].dtype, theirs["more"][0].dtype) == (paddle.bfloat16, paddle.int64)
    assert theirs["w"].astype("float32").tolist() == ours["w"].tolist() == [1.5, -2]
    assert theirs["more"][1] == ours["more"][1] == (3, "text", None)


def test_a_failed_save_keeps_the_old_params(tmp_path, monkeypatch):
    def fill_disk(_, file, protocol):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    path = tmp_path / "state.pdparams"
    px.save_params(path, {"w": X})
    for bad in (object(), KEY, {(1, 2): X}):
        with pytest.raises(TypeError, match=r"save_params: state\['w'\]"):
            px.save_params(path, {"w": bad})
    monkeypatch.setattr(pickle, "dump", fill_disk)
    with pytest.raises(OSError, match=r"state\.pdparams"):
        px.save_params(path, {"w": X + 1})
    assert (px.load_params(path)["w"] == X).all()
    assert list(tmp_path.iterdir()) == [path]


def test_a_cut_model_has_only_what_it_needs(model):
    product = next(x for x in model.values if x.shape == (None, 2))
    cut = model.with_outputs(product.name)
    assert (cut.outputs, list(cut.params), cut.buffers) == ((product,), ["linear_0.w_0"], {})
    assert_matches(cut(X), X[:, 1:] @ np.asarray(model.params["linear_0.w_0"]))
    assert_matches(cut.apply(model.params, X, IDS), jax.device_get(cut(X)))
    with pytest.raises(ValueError, match=f"those of model.values.*nearest are {product.name}"):
        model.with_outputs(product.name + "x")


def middle_values(model):
    floats = [x.name for x in model.values if x.dtype == "float32" and len(x.shape) > 1]
    return floats[len(floats) // 2], next(name for name in floats if "'" not in name)


@pytest.mark.parametrize("source", ["small", "Images", "CountedLoop"])
def test_paddle_runs_a_cut_model(paddle, model, tmp_path, source):
    inputs = (X, IDS) if source == "small" else recorded_calls(source)[0][0]
    whole = model if source == "small" else px.load(PADDLE2 / source)
    cut = whole.with_outputs(*middle_values(whole))
    cut.save(tmp_path / "cut")
    assert_matches(cut(*inputs), infer(paddle, tmp_path, *inputs))
    chex.assert_trees_all_equal(px.load(tmp_path).params, cut.params)


def test_a_value_that_the_file_overwrites_is_not_saved_in_its_place(tmp_path):
    cut = px.load(PADDLE2 / "CountedLoop").with_outputs("stack_0.tmp_0", "x_slice_0'1")
    with pytest.raises(px.ModelError, match="cannot be saved as it was cut"):
        cut.save(tmp_path / "cut")


def test_inspect_lists_the_values(model, small, capsys):
    assert main(["inspect", str(small[1]), "--values"]) == 0
    assert "\n  ".join(["Values:", *map(str, model.values)]) in capsys.readouterr().out
    main(["inspect", str(small[1]), "--values", "--json"])
    names = [x["name"] for x in json.loads(capsys.readouterr().out)["values"]]
    assert names == [x.name for x in model.values]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_with_master_weights(model, dtype, tmp_path):
    half = model.astype(dtype)
    assert {x.dtype.name for x in half.params.values()} == {dtype}
    assert half.inputs[0].dtype == half.outputs[0].dtype == half(X, IDS)[0].dtype == dtype

    def loss(params):
        (out, _), buffers = half.apply_train(params, model.buffers, X, IDS)
        return out.astype("float32").var(), (out, buffers)

    grads, (out, buffers) = jax.jit(jax.grad(loss, has_aux=True))(model.params)
    chex.assert_trees_all_equal_dtypes((grads, buffers), (model.params, model.buffers))
    results = out.astype("float32"), buffers["batch_norm1d_0.w_1"], buffers["batch_norm1d_0.w_2"]
    for ours, exact in zip(results, expected_step(model), strict=True):
        np.testing.assert_allclose(
            ours, exact, atol=8 * float(jnp.finfo(dtype).eps) * abs(exact).max()
        )
    np.testing.assert_equal(half.state_dict(model.params | model.buffers), model.state_dict())
    half.save(tmp_path / "model", model.params | model.buffers)
    chex.assert_trees_all_equal(px.load(tmp_path), model)


def test_sums_sizes_and_statistics_stay_accurate_in_bfloat16():
    b = Builder()
    x = b.input("x", np.full((1001, 1), 1.0, "float32"))
    mean, variance = b.weight("mean", np.float32([1000.25])), b.weight("variance", (1,))
    size = b.cast(
        x=b.scale(x=b.cast(x=b.shape64(input=x), dtype=np.dtype("float32")), scale=3.0),
        dtype=np.dtype("int32"),
    )
    out = b.batch_norm(x=x, mean=mean, variance=variance, momentum=0.999)
    half = b.model_of(normalize(b.graph(b.mean(x=x), size, out))).astype("bfloat16")
    (average, size, _), buffers = half.apply_train({}, half.params | half.buffers, b.arrays[0])
    assert (average, size.tolist()) == (1, [3003, 3])
    np.testing.assert_allclose(buffers["mean"], 999.25075, rtol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=pytest.mark.sweep if x == "DetectorHead" else pytest.mark.slow)
        for x in NAMES
    ],
)
def test_networks_in_bfloat16(exported, name):
    inputs, outputs = recorded_calls(name)[0]
    for source in (exported(name)[1], PADDLE2 / name):
        half = px.load(source).astype("bfloat16")
        if name in ("Decoder", "DetectorHead"):  # Their shapes depend on values.
            results = half(*inputs)
        else:
            results = jax.eval_shape(half.apply_train, half.params, half.buffers, *inputs, key=KEY)[
                0
            ]
            assert [y.shape for y in jax.tree.leaves(results)] == [y.shape for y in outputs]
        dtypes = [y.dtype for y in jax.tree.leaves(results)]
        assert [x == "bfloat16" for x in dtypes] == [y.dtype.kind == "f" for y in outputs]


@pytest.mark.slow
def test_chex_checks_the_gradient_of_a_whole_model():
    (x,), _ = recorded_calls("Transformer")[0]
    with jax.enable_x64(True):
        double = px.load(PADDLE2 / "Transformer").astype("float64")
        assert jax.tree.leaves(double(x))[0].dtype == "float64"
        run = jax.jit(
            lambda *weights: double.apply(dict(zip(double.params, weights, strict=True)), x)
        )
        chex.assert_numerical_grads(
            run, (*double.params.values(),), order=1, eps=1e-6, rtol=1e-6, atol=1e-6
        )


def test_astype_takes_only_floats(model):
    with pytest.raises(TypeError, match="dtype: expected one of bfloat16, float16"):
        model.astype("int32")


@pytest.mark.slow
def test_a_published_model_has_a_training_mode():
    model, x = px.load(published("ocr_cls")), np.zeros((2, 3, 48, 192), "float32")
    _, buffers = jax.eval_shape(model.apply_train, model.params, model.buffers, x, key=KEY)
    assert buffers.keys() == model.buffers.keys()
    norms = [node for node in model.graph.body.nodes if node.op == "batch_norm"]
    assert len(model._program.training.graph.updated) == 2 * len(norms) > 0
