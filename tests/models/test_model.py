"""What a user does with a loaded model."""

import json

import jax
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec

import phijax as px
from tests.models.programs import Program
from tests.models.support import IDS, PADDLE2, X, assert_matches, infer
from tests.support import strict_modes


@pytest.fixture(scope="module")
def model(small):
    return px.load(small[1])


@pytest.fixture(scope="module")
def expected(paddle, small):
    return tuple(y.numpy() for y in small[0](paddle.to_tensor(X), paddle.to_tensor(IDS)))


def test_every_way_to_name_a_model(folder):
    (folder / "config.json").write_text("{}")
    (folder / "._model.json").write_bytes(b"\0\5\x16\7")
    (folder / "._model.pdiparams").write_bytes(b"\0\5\x16\7")
    for name in ("", "model", "model.json", "model.pdiparams"):
        for path in (folder / name, str(folder / name)):
            assert px.load(path).inputs[0].name == "x"


def test_what_a_model_declares(model):
    assert model.inputs == (("x", (None, 4), np.float32), ("ids", (None,), np.int64))
    assert [(y.shape, y.dtype) for y in model.outputs] == [
        ((None, 2), "float32"),
        ((None,), "int64"),
    ]
    assert [*model.params] == [
        "batch_norm1d_0.b_0",
        "batch_norm1d_0.w_0",
        "linear_0.b_0",
        "linear_0.w_0",
    ]
    assert [*model.buffers] == ["batch_norm1d_0.w_1", "batch_norm1d_0.w_2", "embedding_0.w_0"]
    assert "(x: float32[?, 4], ids: int64[?]) -> (" in repr(model)


def test_statistics_are_known_without_flags():
    buffers = [*px.load(PADDLE2 / "Images").buffers]
    assert buffers[:2] == ["batch_norm2d_0.w_1", "batch_norm2d_0.w_2"]
    assert [name.startswith("generated_tensor") for name in buffers[2:]] == [True]


def test_calls(paddle, model, expected):
    assert isinstance(model(X, IDS), tuple)
    assert_matches(model(X, IDS), expected)
    assert_matches(model(ids=IDS.tolist(), x=X.tolist()), expected)
    assert_matches(model(paddle.to_tensor(X), ids=paddle.to_tensor(IDS)), expected)
    assert_matches(model(X[:1], IDS[:1]), [y[:1] for y in expected])


@pytest.mark.parametrize("name", ["torch", "array_api_strict"])
def test_inputs_of_other_libraries(model, expected, name):
    library = pytest.importorskip(name)
    assert_matches(model(library.asarray(X), library.asarray(IDS)), expected)


def test_64_bits(small, expected, x64):
    y, ids = px.load(small[1])(X, IDS + 0)
    assert ids.dtype == np.int64
    assert_matches(y, expected[0])


@pytest.mark.parametrize(
    ("inputs", "named", "error", "message"),
    [
        ((X,), {}, TypeError, r"expected the inputs \(x: .*ids: .*received 1 by position"),
        ((X, IDS, X), {}, TypeError, "received 3 by position"),
        ((X,), {"id": IDS}, TypeError, "received 1 by position and id"),
        ((X, IDS), {"x": X}, TypeError, "received 2 by position and x"),
        ((X[0], IDS), {}, ValueError, r"x: expected the shape \[\?, 4\], received \[4\]"),
        ((X[:, :3], IDS), {}, ValueError, r"x: expected the shape \[\?, 4\], received \[4, 3\]"),
        ((X.astype("uint8"), IDS), {}, TypeError, "x: expected the dtype float32, received uint8"),
        ((X, X[0]), {}, TypeError, "ids: expected the dtype int64, received float32"),
        ((X, IDS + 2**40), {}, IndexError, r"embedding: x: expected indices in \[0, 4\)"),
        (("page.png", IDS), {}, TypeError, "x: expected an array"),
        (
            (X, IDS[:3]),
            {},
            ValueError,
            r"cannot run on \(x: float32\[4, 4\], ids: int32\[3\]\): add",
        ),
    ],
)
def test_bad_inputs(model, inputs, named, error, message):
    with pytest.raises(error, match=rf"model\.json.*{message}"):
        model(*inputs, **named)


def test_integers_do_not_wrap_around(paddle, tmp_path):
    program = Program(paddle)
    ids, modulus = program.feed(np.array([2**30 + 1])), program.feed(np.array([1000]))
    square, rest = (program.variable([1], "int64") for _ in range(2))
    program.op("elementwise_mul", {"X": ids, "Y": ids}, {"Out": square})
    program.op("elementwise_mod", {"X": square, "Y": modulus}, {"Out": rest})
    program.fetch(rest)
    assert px.load(program.save(tmp_path))(*program.inputs).tolist() == [(2**30 + 1) ** 2 % 1000]
    program.fetch(square)
    with pytest.raises(ValueError, match=r"model\.pdmodel.*fit int32.*JAX_ENABLE_X64"):
        px.load(program.save(tmp_path))(*program.inputs)


def test_bad_params(model):
    wrong = {
        "a dict without": {},
        r"also \['typo'\]": model.params | {"typo": X},
        r"linear_0.w_0: expected the shape \[3, 2\]": model.params | {"linear_0.w_0": X},
    }
    for message, params in wrong.items():
        with pytest.raises(ValueError, match=message):
            model.apply(params, X, IDS)


def test_transformations(model, expected):
    inputs = jax.device_put((X, IDS))
    with strict_modes():
        results = jax.jit(model.apply)(model.params, *inputs)
    assert_matches(results, expected)
    each = jax.vmap(model.apply, (None, 0, 0))(model.params, X[:, None], IDS[:, None])
    assert_matches(each, [y[:, None] for y in expected])
    exported = jax.export.export(jax.jit(model.apply))(model.params, X, IDS)
    assert_matches(exported.call(model.params, X, IDS), expected)


@pytest.mark.parametrize("kind", ["Auto", "Explicit", "shard_map"])
def test_sharded_batches(model, expected, kind):
    axis_type = getattr(jax.sharding.AxisType, kind, jax.sharding.AxisType.Explicit)
    mesh, rows = jax.make_mesh((4,), ("batch",), (axis_type,)), PartitionSpec("batch")
    apply = model.apply
    if kind == "shard_map":
        apply = jax.shard_map(apply, in_specs=(PartitionSpec(), rows, rows), out_specs=rows)
    with jax.set_mesh(mesh):
        results = jax.jit(apply)(model.params, *jax.device_put((X, IDS), rows))
    assert results[0].addressable_data(0).shape == (1, 2)
    assert_matches(results, expected)


def test_weights_are_arguments(model):
    program = jax.make_jaxpr(model.apply)(model.params | model.buffers, X, IDS)
    assert len(program.in_avals) == 9
    assert all(np.size(constant) == 1 for constant in program.consts)


def test_optax_takes_the_params(model):
    def loss(params):
        return (model.apply(params, X, IDS)[0] ** 2).mean()

    optimiser = optax.sgd(0.01)
    updates, _ = optimiser.update(jax.grad(loss)(model.params), optimiser.init(model.params))
    assert loss(optax.apply_updates(model.params, updates)) < loss(model.params)


def test_a_state_dict_fits_its_graph(paddle, small, model, expected, tmp_path):
    paddle.save(small[0].state_dict(), str(tmp_path / "model.pdparams"))
    params = px.load_params(tmp_path / "model.pdparams", graph_names=True)
    assert_matches(model.apply(params, X, IDS), expected)


def test_random_ops_take_a_key(paddle, tmp_path):
    program = Program(paddle)
    for seed in (0, 0, 7):
        program.op(
            "gaussian_random", {}, {"Out": (y := program.variable([9]))}, shape=[9], seed=seed
        )
        program.fetch(y)
    model, key = px.load(program.save(tmp_path)), jax.random.key(0)
    first, second, keyed = map(np.array, (model(), model(), model(key=key)))
    assert (first == second).all(1).tolist() == [False, False, True]
    assert (keyed[0] != keyed[1]).all()
    assert_matches(np.array(jax.jit(model.apply)({}, key=key)), keyed)
    with pytest.raises(ValueError, match="key: expected a JAX key under a transformation"):
        jax.jit(model.apply)({})


def test_an_input_may_change_right_after_the_call(model, expected):
    for _ in range(20):
        x = X.copy()
        results = model(x, IDS)
        x[:] = 0
        assert_matches(results, expected)


def as_javascript_does(text):
    """It has only doubles, writes 1.0 as 1, and rounds the largest int64 up."""
    numbers = {"parse_float": lambda x: int(y) if (y := float(x)).is_integer() else y}
    return json.dumps(json.loads(text, parse_int=lambda x: int(float(x)), **numbers)).encode()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: (
            json.dumps(json.loads(text), indent="\t", sort_keys=True).replace("\n", "\r\n").encode()
        ),
        as_javascript_does,
    ],
    ids=["with a BOM", "UTF-16", "indented and sorted", "as JavaScript does"],
)
def test_json_that_an_editor_saved(paddle, folder, expected, resave, tmp_path):
    text = (folder / "model.json").read_text().replace("2147483647", str(2**63 - 1))
    assert str(2**63 - 1) in text
    (folder / "model.json").write_bytes(resave(text))
    model = px.load(folder)
    assert_matches(model(X, IDS), expected)
    model.save(tmp_path / "saved")
    assert_matches(model(X, IDS), infer(paddle, tmp_path / "saved", X, IDS))


def test_a_symbolic_batch_with_64_bits_off(small):
    model, (batch,) = px.load(small[1]), jax.export.symbolic_shape("batch")
    types = jax.ShapeDtypeStruct((batch, 4), "float32"), jax.ShapeDtypeStruct((batch,), "int32")
    assert_matches(
        jax.export.export(jax.jit(lambda *xs: model(*xs)))(*types).call(X, IDS), model(X, IDS)
    )
