"""`model.quantize`, and what it saves."""

import math
import pickle

import jax
import numpy as np
import pytest

import phijax as px
from benchmarks.models import peers
from phijax.cli import main
from phijax.lowering.cpu.native.target import current_target
from phijax.model.formats.files import read_graph
from phijax.model.profiling import nodes_left_to_xla
from tests.models.programs import Program
from tests.models.support import PADDLE2, assert_matches, infer, published, recorded_calls

SHAPE = 2, 3, 12, 12
BYTE = current_target().byte


def images(seed, count=4):
    return list(np.random.default_rng(seed).uniform(-1, 1, (count, *SHAPE)).astype("float32"))


def error(ours, exact):
    return np.linalg.norm(np.asarray(ours) - exact) / np.linalg.norm(exact - np.mean(exact))


def products(model):
    """The dtype that each convolution and linear layer reads."""
    found = []
    for node in model._program.plan("fused", True, "cpu").body.nodes:
        if node.op in ("fused_conv", "fused_conv_sequence", "fused_matmul"):
            layers = node.arguments.get("layers", [{}])
            found += [
                str(node.arguments["x"].dtype),
                *(x.get("dtype", "float32") for x in layers[:-1]),
            ]
    return found


@pytest.fixture(scope="module")
def network(paddle):
    nn = paddle.nn

    class Network(nn.Layer):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2D(3, 32, 3, 2, 1), nn.BatchNorm2D(32), nn.ReLU())
            self.block = nn.Sequential(
                *(nn.Conv2D(32, 32, 3, padding=2, dilation=2, groups=2), nn.Hardswish()),
                *(nn.Conv2D(32, 32, 3, padding=1, groups=32), nn.Conv2D(32, 32, 1)),
            )
            self.head = nn.Linear(32, 640)

        def forward(self, x):
            x = self.stem(x)
            return self.head((x + self.block(x)).flatten(2).transpose([0, 2, 1]))

    paddle.seed(0)
    layer = Network()
    # One scale for all of these channels would round the quiet ones to 0.
    layer.stem[1].weight.set_value(np.geomspace(0.02, 2, 32, dtype="float32"))
    layer.eval()
    return px.from_paddle(layer, images(0)[0])


@pytest.fixture(scope="module")
def quantized(network):
    return network.quantize(iter(images(0)), tolerance=math.inf, verbose=False)


def test_new_inputs_give_nearly_the_same_on_integer_kernels(network, quantized):
    (x,) = images(1, 1)
    assert 0 < error(quantized(x), np.asarray(network(x))) < 0.02
    assert products(quantized) == ["int8", "int8", "int8", BYTE, BYTE]
    assert not nodes_left_to_xla(quantized)
    choices = [str(own) for own in px.lowering.explain(quantized, x)]
    assert sum(own.count("Levels(") for own in choices) == 5


def test_paddle_runs_what_is_saved_in_far_fewer_bytes(paddle, tmp_path, network, quantized):
    network.save(tmp_path / "float" / "model")
    quantized.save(tmp_path / "model")
    sizes = [(x / "model.pdiparams").stat().st_size for x in (tmp_path, tmp_path / "float")]
    assert sizes[0] < 0.4 * sizes[1]  # Layers this narrow have many scales for their weights.
    (x,), loaded = images(1, 1), px.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded(x), quantized(x))
    assert loaded.params.keys() == network.params.keys()
    assert error(loaded(x), infer(paddle, tmp_path / "model", x)[0]) < 1e-3  # A few levels differ.


def test_each_layer_reads_a_symmetric_quantizer_of_8_bits(quantized):
    nodes = quantized.graph.body.nodes
    makers = {x: node for node in nodes for x in node.writes}
    layers = [node for node in nodes if node.op in ("conv2d", "depthwise_conv2d", "matmul")]
    assert len(layers) == 5
    for layer in layers:
        x, weights = (makers[own] for own in layer.reads)
        assert "dequantize" in x.op
        assert "dequantize" in weights.op
        quantizer = makers[x.arguments["x"]]
        limits = [quantizer.arguments[name] for name in ("bit_length", "qmin", "qmax")]
        assert (quantizer.op, limits) == ("quantize_linear", [8, -128, 127])


def test_a_nan_gives_what_paddle_gives(paddle, tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (5, 20)).astype("float32")
    model = px.from_paddle(paddle.nn.Linear(20, 3), x)
    quantized = model.quantize([x], tolerance=math.inf, verbose=False)
    quantized.save(tmp_path / "model")
    x[1, 7] = np.nan
    (theirs,) = infer(paddle, tmp_path / "model", x)
    assert np.isnan(theirs).sum() == 3
    with pytest.warns(RuntimeWarning, match="NaN, which 8 bits cannot hold"):
        np.testing.assert_allclose(quantized(x), theirs, atol=1e-5)
    with px.lowering.use("xla"):
        np.testing.assert_allclose(quantized(x), theirs, atol=1e-5)
    with pytest.raises(jax.errors.JaxRuntimeError, match="call the model outside"):
        jax.jit(lambda x: quantized(x))(x).block_until_ready()


def test_a_decoder_keeps_bytes_from_its_input_to_its_last_layer(paddle, tmp_path):
    nn = paddle.nn

    class Decoder(nn.Layer):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2D(3, 8, 3, padding=1), nn.ReLU())
            self.low = nn.Sequential(nn.Conv2D(3, 6, 1), nn.MaxPool2D(2), nn.Conv2D(6, 12, 1))
            self.up = nn.Sequential(nn.Conv2DTranspose(20, 8, 3, 2), nn.Conv2DTranspose(8, 2, 2, 2))

        def forward(self, x):
            low = nn.functional.interpolate(self.low(x), scale_factor=2)
            return self.up(paddle.concat([self.stem(x), low], 1))

    paddle.seed(0)
    (x,), model = images(1, 1), px.from_paddle(Decoder(), images(0)[0])
    quantized = model.quantize(images(0), tolerance=math.inf, verbose=False)
    assert 0 < error(quantized(x), np.asarray(model(x))) < 0.03
    assert not nodes_left_to_xla(quantized)
    nodes = quantized._program.plan("fused", True, "cpu").body.nodes
    assert {"fused_max_pool", "fused_concat"} <= {node.op for node in nodes}
    last = max(i for i, node in enumerate(nodes) if node.op == "fused_conv_transpose")
    assert {node.writes[0].dtype.itemsize for node in nodes[:last]} == {1}
    assert str(px.lowering.explain(quantized, x)).count("Levels(") == 5
    quantized.save(tmp_path / "model")
    assert error(quantized(x), infer(paddle, tmp_path / "model", x)[0]) < 2e-3


@pytest.mark.parametrize("is_legacy", [False, True])
def test_rows_of_uneven_size_are_scaled_at_run_time(paddle, tmp_path, capsys, is_legacy):
    rng = np.random.default_rng(0)
    x, y = np.float32(rng.normal(size=(2, 3, 40, 16)) * np.geomspace(1e-3, 10, 40)[:, None])
    y[0, 0], y[1] = 0, 100 * y[1]  # beyond the samples
    if is_legacy:
        program = Program(paddle)
        w, out = program.variable((16, 8)), program.variable((3, 40, 8))
        program.block.vars[-2].persistable = True
        program.op("matmul_v2", {"X": program.feed(x), "Y": w}, {"Out": out})
        program.fetch(out)
        path = program.save(tmp_path).with_suffix(".pdmodel")
        model = px.Model(read_graph(path), {w: np.float32(rng.normal(size=(16, 8)))}, path)
    else:
        paddle.seed(0)
        model = px.from_paddle(paddle.nn.Linear(16, 8), x)
    quantized = model.quantize([x], tolerance=0.05)
    assert "Each row is scaled at run time" in capsys.readouterr().err
    ours, exact = np.asarray(quantized(y)), np.asarray(model(y))
    assert (abs(ours - exact).max(-1) <= 0.05 * abs(exact).max(-1) + 1e-15).all()
    assert "Levels(" in str(px.lowering.explain(quantized, y))
    assert not nodes_left_to_xla(quantized)
    quantized.save(tmp_path / "model")
    assert error(ours, infer(paddle, tmp_path / "model", y)[0]) < 1e-3


@pytest.mark.slow
def test_it_can_be_tuned_and_saved(tmp_path, quantized):
    (x,) = images(1, 1)
    gradients = jax.grad(lambda params: (quantized.apply(params, x) ** 2).mean())(quantized.params)
    assert all(gradient.any() for gradient in gradients.values())
    params = {name: w - 0.1 * gradients[name] for name, w in quantized.params.items()}
    quantized.save(tmp_path / "tuned", params)
    tuned = pickle.loads(pickle.dumps(px.load(tmp_path / "tuned")))
    np.testing.assert_array_equal(tuned(x), quantized.apply(params, x))
    assert "no whole levels" in str(px.lowering.explain(tuned, x))


def test_a_layer_that_would_spoil_the_result_stays_float32(paddle, capsys):
    """The second layer takes the small difference of two large numbers."""
    layer = paddle.nn.Sequential(*(paddle.nn.Linear(2, 2, bias_attr=False) for _ in range(2)))
    layer[0].weight.set_value(np.float32([[1, 1], [0, 1 / 127]]))
    layer[1].weight.set_value(np.float32([[1, -1], [-1, 1]]))
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 500, 2)).astype("float32")
    model = px.from_paddle(layer, x)
    assert error(model.quantize([x], tolerance=0.05)(y), np.asarray(model(y))) < 0.05
    report = capsys.readouterr().err
    assert "1 of 2 layers are in int8" in report
    assert "Left in float32: 1.weight" in report
    assert "the output out moved by" in report
    assert error(model.quantize([x], tolerance=math.inf)(y), np.asarray(model(y))) > 0.2


@pytest.mark.parametrize(
    ("samples", "kind", "message"),
    [
        ([], ValueError, "at least one input"),
        ([images(0)[0][:0]], ValueError, "at least one input"),
        (images(0)[0], ValueError, r"the shape \[\?, 3, 12, 12\], received \[3, 12, 12\]"),
        ([{"y": images(0)[0]}], TypeError, "expected the inputs"),
        ({"x": images(0)}, TypeError, "an iterable of inputs"),
        ([images(0)[0], np.nan * images(0)[0]], ValueError, "sample 1, which brings NaN"),
    ],
)
def test_bad_samples(network, samples, kind, message):
    with pytest.raises(kind, match=message):
        network.quantize(samples)


def test_what_has_no_float_layers_is_refused(quantized):
    with pytest.raises(px.ModelError, match="nothing to quantize"):
        quantized.quantize(images(0))


@pytest.mark.slow
def test_the_command_on_a_graph_of_paddle_2(paddle, tmp_path, capsys):
    path, ((inputs, outputs), *_) = PADDLE2 / "Transformer", recorded_calls("Transformer")
    options = []
    for spec, x in zip(px.load(path).inputs, inputs, strict=True):
        np.save(tmp_path / f"{spec.name}.npy", x)
        options += ["--input", f"{spec.name}={tmp_path / spec.name}.npy"] * 2
    command = ["quantize", str(path), "--output", f"{tmp_path}/out/", "--tolerance", "inf"]
    assert main(command) == 1
    assert "at least one NAME=FILE.npy" in capsys.readouterr().err
    assert main(command + options) == 0
    model = px.load(tmp_path / "out")
    assert BYTE in products(model)
    ours = jax.tree.leaves(model(*inputs))
    assert error(ours[0], outputs[0]) < 0.05
    assert_matches(ours, infer(paddle, tmp_path / "out", *inputs))


@pytest.mark.slow
def test_paddle_runs_a_published_model_with_onednn(paddle, tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (4, 3, 48, 192)).astype("float32")
    quantized = px.load(published("ocr_cls")).quantize([x], tolerance=math.inf, verbose=False)
    quantized.save(tmp_path / "model")
    theirs = peers.predict(peers.paddle_inference(tmp_path / "model.pdmodel"), x)
    assert np.abs(quantized(x) - theirs).max() < 0.02  # A level moves here and there.


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_gets_the_same_kernels(network, dtype):
    (x,), half = images(1, 1), network.astype(dtype)
    y = half(x)
    assert y.dtype == dtype
    assert error(y.astype("float32"), np.asarray(network(x))) < 2 * jax.numpy.finfo(dtype).eps
    assert len(products(half)) == len(products(network))
    assert not nodes_left_to_xla(half)
    *_, head, _ = half._program.plan("fused", True, "cpu").body.nodes
    assert head.arguments["w"].dtype == head.arguments["dtype"] == dtype
