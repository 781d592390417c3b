"""Quantized models, and those that oneDNN's passes have fused. `quantized.py` made the files."""

import jax
import numpy as np
import pytest

import phijax as px
from benchmarks.quantization import float_twin, seeded
from phijax.lowering.cpu.native.target import current_target
from tests.models.graphs import Builder
from tests.models.programs import Program
from tests.models.support import PADDLE2, assert_matches, infer, published, recorded_calls
from tests.support import random_array

QUANTIZED = ["Aware", "AwareByTensor", "AwareOnnx"]
QUANTIZED += ["PostTraining", "PostTrainingByTensor", "PostTrainingOnnx"]


def loaded(name):
    ((inputs, outputs),) = recorded_calls(f"quantized/{name}")
    return px.load(PADDLE2 / "quantized" / name), inputs, outputs


def ops_at_run_time(model):
    return [node.op for node in model._program.plan("fused", True, "cpu").body.nodes]


@pytest.mark.parametrize("name", [*QUANTIZED, "Fused"])
def test_outputs_are_those_of_paddle_2(name):
    model, inputs, outputs = loaded(name)
    assert_matches(model(*inputs), outputs)
    assert not [op for op in ops_at_run_time(model) if "quant" in op or "level" in op]


@pytest.mark.parametrize("name", QUANTIZED)
def test_all_layers_multiply_integers(name):
    model, inputs, _ = loaded(name)
    choices = str(px.lowering.explain(model, *inputs))
    assert choices.count("Levels(") == 4


@pytest.mark.parametrize("name", QUANTIZED)
def test_only_the_weights_of_layers_are_trained(name):
    layers = ["batch_norm2d_0", "conv2d_0", "conv2d_1", "conv2d_2", "linear_0"]
    expected = {f"{layer}.{kind}_0" for layer in layers for kind in "wb"} - {"conv2d_0.b_0"}
    assert loaded(name)[0].params.keys() == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Aware", "PostTraining", "PostTrainingOnnx"])
def test_tuning_and_saving(paddle, tmp_path, name):
    model, (x,), (y,) = loaded(name)
    step = jax.jit(jax.value_and_grad(lambda params: ((model.apply(params, x) - 1) ** 2).mean()))
    params, (first, gradients) = model.params, step(model.params)
    assert_matches(first, ((y - 1) ** 2).mean())
    assert_matches(jax.jit(lambda model, x: model(x))(model, x), y)
    assert all(gradient.any() for gradient in gradients.values())
    for _ in range(20):
        loss, gradients = step(params)
        params = jax.tree.map(lambda w, g: np.asarray(w) - 0.02 * np.asarray(g), params, gradients)
    assert loss < first / 2
    model.save(tmp_path / "tuned", params)
    assert_matches(model.apply(params, x), infer(paddle, tmp_path, x))


@pytest.mark.slow
def test_gradients_are_those_of_paddles_quantizers(paddle):
    model, (x,), _ = loaded("Aware")
    ours = jax.jit(jax.grad(lambda params: (model.apply(params, x) ** 2).sum()))(model.params)
    w = {k: paddle.to_tensor(np.array(v), stop_gradient=False) for k, v in model.params.items()}
    w |= {k: paddle.to_tensor(np.array(v)) for k, v in model.buffers.items()}
    f, scales = paddle.nn.functional, [n.arguments.get("in_scale") for n in model.graph.body.nodes]
    scales = (w[scale.name] for scale in scales if scale)

    def layer(function, name, x, axis=0, **attributes):
        scale, ops = next(scales), paddle._C_ops
        state = (scale, scale, scale, 0.9, 8, True, 1)
        x = ops.fake_quantize_dequantize_moving_average_abs_max(x, *state)[0]
        weight = ops.fake_channel_wise_quantize_dequantize_abs_max(w[f"{name}.w_0"], 8, 1, axis)[0]
        return function(x, weight, w.get(f"{name}.b_0"), **attributes)

    norm = (w[f"batch_norm2d_0.{name}"] for name in ("w_1", "w_2", "w_0", "b_0"))
    y = f.relu(f.batch_norm(layer(f.conv2d, "conv2d_0", paddle.to_tensor(x), padding=1), *norm))
    z = f.hardswish(layer(f.conv2d, "conv2d_1", y, padding=1, groups=4))
    y = f.avg_pool2d(y + layer(f.conv2d, "conv2d_2", z), 2).flatten(1)
    (layer(f.linear, "linear_0", y, axis=1) ** 2).sum().backward()
    assert_matches(ours, {name: w[name].grad.numpy() for name in ours})


@pytest.mark.parametrize("round_type", [0, 1])
def test_a_fused_quantizer_keeps_ties_and_limits(round_type):
    """The scales are such that the steps are exact."""
    b, attributes = Builder(), {"bit_length": 4, "is_test": True, "round_type": round_type}
    x = b.input("x", np.float32([[*np.arange(-9, 9, 0.5), 0.49999997, np.inf, np.nan]]))
    scales = [b.weight(f"s{i}", np.float32([scale])) for i, scale in enumerate((7, 0))]
    outputs = [
        b.fake_quantize_moving_average_abs_max(x=y, in_scale=scale, **attributes)
        for y, scale in ((x, scales[0]), (b.relu(x=x), scales[0]), (b.tanh(x=x), scales[1]))
    ]
    model = b.model(*outputs)
    for ours, value in zip(model(*b.arrays), outputs, strict=True):
        np.testing.assert_array_equal(ours, b.values[value])
    assert set(ops_at_run_time(model)) == {"fused_elementwise", "narrow"}


def test_quantizers_between_products_cost_no_kernel():
    b = Builder()
    x, scale = b.input("x", (3, 5)), b.weight("scale", np.float32([2.0]))
    for i in range(2):
        levels = b.quantize_linear(x=x, scale=scale)
        w = b.fake_quantize_dequantize_abs_max(x=b.weight(f"w{i}", (5, 5)))
        x = b.relu(x=b.matmul(x=b.dequantize_linear(x=levels, scale=scale), y=w))
    model = b.model(x)
    assert_matches(model(*b.arrays), b.values[x])
    first, product, _, _ = model._program.plan("fused", True, "cpu").body.nodes
    assert first.op == "fused_elementwise"
    assert [op.__name__ for op, _ in product.arguments["epilogue"].steps] == ["nearest_level"]


def rounded(b, x, name, gain, shift):
    """Powers of two and whole numbers keep every step exact."""
    gain, shift = (np.float32(own).reshape(1, -1, 1, 1) for own in (gain, shift))
    x = b.multiply(x=x, y=b.weight(f"{name} gain", gain))
    x, scale = b.add(x=x, y=b.weight(f"{name} shift", shift)), b.weight(name, np.float32([127]))
    return b.dequantize_linear(x=b.quantize_linear(x=x, scale=scale), scale=scale)


def layer(b, x, name, size, paddings):
    levels = b.weight(name, np.float32(b.rng.integers(-3, 4, (4, x.shape[1], size, size))))
    w = b.dequantize_linear(x=levels, scale=b.weight(f"{name} scale", np.float32([127])))
    y = b.conv2d(input=x, filter=w, paddings=paddings)
    return b.add(x=y, y=b.weight(f"{name} bias", np.float32([1, 2, 3, 4]).reshape(1, 4, 1, 1)))


@pytest.mark.parametrize("padding", [0, 1])
def test_bytes_are_pooled_joined_and_upsampled(padding):
    """A negative gain turns a maximum into a minimum. Padding must stay at the level 0."""
    b = Builder()
    x = layer(b, b.input("x", np.float32(b.rng.integers(-9, 10, (2, 3, 8, 8)))), "stem", 1, [0, 0])
    pooled = b.pool2d(x=x, kernel_size=[3, 3], strides=[2, 2], paddings=[1, 1])
    small = layer(b, b.input("y", np.float32(b.rng.integers(-9, 10, (2, 3, 2, 2)))), "y", 1, [0, 0])
    joined = b.concat(
        x=[pooled, b.nearest_interp(x=small, scale=[2.0, 2.0], align_corners=False)], axis=1
    )
    levels = rounded(b, joined, "levels", [1, -2, 0.5, -0.5, 4, -1, 1, 8], np.arange(8) - 50)
    out = layer(b, levels, "head", 3, [padding] * 2)
    model = b.model(out)
    np.testing.assert_array_equal(model(*b.arrays), b.values[out])
    nodes = model._program.plan("fused", True, "cpu").body.nodes
    moved = [x.writes[0].dtype for x in nodes if x.op in ("fused_max_pool", "fused_concat")]
    assert moved == ["int8" if padding else current_target().byte] * 2
    assert not {"cast", "nearest_interp", "pool2d"} & {*ops_at_run_time(model)}
    if padding:
        mapped = jax.jit(jax.vmap(lambda *xs: model(*xs)))(*(x[:, None] for x in b.arrays))
        np.testing.assert_array_equal(mapped[:, 0], b.values[out])
        types = jax.export.symbolic_args_specs(b.arrays, ["n, 3, 4*h, 8", "n, 3, h, 2"])
        exported = jax.export.export(jax.jit(lambda *xs: model(*xs)))(*types)
        np.testing.assert_array_equal(exported.call(*b.arrays), b.values[out])


@pytest.mark.parametrize("activation", ["relu", "relu6", "hardswish"])
def test_activations_before_a_quantizer_give_the_same_levels(activation):
    b = Builder()
    x = b.input("x", np.float32([-np.inf, *np.arange(-8, 8, 0.37), np.inf]).reshape(1, 1, 1, -1))
    out = layer(b, rounded(b, getattr(b, activation)(x=x), "levels", [16], [-9]), "w", 1, [0, 0])
    np.testing.assert_array_equal(b.model(out)(*b.arrays), b.values[out])


def test_scales_that_follow_from_the_input():
    b = Builder()
    x = b.input("x", (3, 5))
    w = b.dequantize_linear(
        x=b.weight("w", np.int8(np.arange(10).reshape(5, 2))),
        scale=b.weight("scale", (2,)),
        quant_axis=1,
    )
    y = b.matmul(x=b.fake_quantize_dequantize_abs_max(x=x), y=w)
    assert_matches(b.model(y)(*b.arrays), b.values[y])


def floats(*shape):
    return random_array(shape, "float32", sum(shape))


def single(paddle, folder, op, inputs, slot, **attributes):
    program = Program(paddle)
    out = program.variable()
    program.op(op, {k: program.feed(x) for k, x in inputs.items()}, {slot: out}, **attributes)
    program.fetch(out)
    return px.load(program.save(folder))(*program.inputs)


X, W, BIAS = floats(2, 3, 2, 2), 3 * floats(3, 3, 1, 1), floats(3)
CONVOLVED = np.einsum("nchw,oc->nohw", X, W[..., 0, 0]) + BIAS[:, None, None]
CONVOLUTION = {"Input": X, "Filter": W, "Bias": BIAS}
MOVES = {"fused_transpose_Out": [0, 2, 1, 3], "fused_reshape_Out": [0, 0, 6]}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("conv2d", CONVOLUTION, {"fuse_relu": True}, CONVOLVED.clip(0)),
        ("conv2d", CONVOLUTION, {"fuse_brelu": True}, CONVOLVED.clip(0, 6)),
        (
            "conv2d",
            CONVOLUTION | {"ResidualData": X},
            {"fuse_activation": "relu6", "fuse_alpha": 5.0, "fuse_residual_connection": True},
            (CONVOLVED + X).clip(0, 5),
        ),
        ("matmul", {"X": X, "Y": X}, MOVES, (X @ X).swapaxes(1, 2).reshape(2, 2, 6)),
        (
            "fused_matmul",
            {"X": X, "Y": X, "ResidualData": X},
            {"matmul_alpha": 2.0, "fuse_activation": "abs", "fused_output_scale": 3.0},
            3 * abs(2 * X @ X + X),
        ),
        (
            "fused_transpose",
            {"X": W},
            {"axis": [1, 0, 2], "fused_squeeze2_axes": [3], "fused_unsqueeze2_axes": [0]},
            W[..., 0].swapaxes(0, 1)[None],
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_fusions_of_earlier_releases(paddle, tmp_path, op, inputs, attributes, expected):
    slot = "Output" if op == "conv2d" else "Out"
    assert_matches(
        single(paddle, tmp_path, op, inputs, slot, use_mkldnn=True, **attributes), expected
    )


@pytest.mark.parametrize("attributes", [{"Scale_in": 12.5}, {"fuse_activation": "erf"}], ids=str)
def test_what_is_no_plain_composition_is_refused(paddle, tmp_path, attributes):
    with pytest.raises(px.ModelError, match=f"conv2d with {next(iter(attributes))}="):
        single(paddle, tmp_path, "fused_conv2d", CONVOLUTION, "Output", **attributes)


def test_an_observer_and_stored_scales_of_channels(paddle, tmp_path):
    program, scale = Program(paddle), np.float32([0.5, 1, 4])
    x, seen, out, scales = program.feed(X), *[program.variable() for _ in "ab"], program.feed(scale)
    outputs = {"Out": seen, "OutScale": program.variable()}
    program.op("moving_average_abs_max_scale", {"X": x}, outputs, is_test=True)
    outputs = {"Out": out, "OutScale": scales}
    program.op(
        "fake_channel_wise_quantize_abs_max", {"X": seen}, outputs, is_test=True, quant_axis=1
    )
    program.fetch(out)
    expected = np.rint(127 * (X / scale[:, None, None]).clip(-1, 1))
    assert_matches(px.load(program.save(tmp_path))(X, scale), expected)


@pytest.mark.slow
def test_paddle_3s_quantization(paddle, tmp_path):
    from paddle.quantization import PTQ, QuantConfig, observers

    observer = observers.AbsmaxObserver()
    tool, nn = PTQ(QuantConfig(observer, observer)), paddle.nn
    paddle.seed(0)
    layer = nn.Sequential(nn.Conv2D(3, 4, 1), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2))
    layer.eval()
    layer = tool.quantize(layer)
    layer(paddle.to_tensor(X))
    layer = tool.convert(layer)
    paddle.jit.save(layer, str(tmp_path / "model"), [paddle.static.InputSpec(X.shape)])
    model = px.load(tmp_path)
    assert_matches(model(X), layer(paddle.to_tensor(X)).numpy())
    gradients = jax.grad(lambda params: model.apply(params, X).sum())(model.params)
    assert len(gradients) == 4
    assert all(gradient.any() for gradient in gradients.values())


@pytest.mark.slow
def test_a_published_recogniser(paddle, tmp_path):
    """A rounding error moves some value by a level, and that moves more in each of 64 layers.

    So the whole is held to what Paddle's own output moves by when the weights do so by 1e-6.
    """
    model, x = seeded(published("quantized/ocr_rec_qat")), floats(4, 3, 32, 100)
    model.save(tmp_path / "same")
    model.save(tmp_path / "moved", {k: np.asarray(w) * 1.000001 for k, w in model.params.items()})
    (theirs,), (moved,) = (infer(paddle, tmp_path / name, x) for name in ("same", "moved"))
    error, noise, unquantized = (
        np.std(y - theirs) for y in (model(x), moved, float_twin(model)(x))
    )
    assert error < 2 * noise < unquantized / 2


@pytest.mark.slow
def test_a_published_fused_network(paddle, tmp_path):
    """Paddle runs the steps one by one, since its later releases drop the bias of such a conv2d."""
    model, x = seeded(published("quantized/mobilenet_int8")), floats(1, 3, 32, 32)
    weights = {name: paddle.to_tensor(np.array(w)) for name, w in model.params.items()}
    y, f = paddle.to_tensor(x), paddle.nn.functional
    for i in range(27):
        w, bias = weights[f"conv2d_{i}.w_0"], weights[f"fuse_conv_bn/conv2d_eltwise_y_in/{i}"]
        stride, groups = 1 + (i in (0, 3, 7, 11, 23)), y.shape[1] // w.shape[1]
        y = f.relu(f.conv2d(y, w, bias, stride, w.shape[2] // 2, groups=groups))
    y = f.linear(y.mean([2, 3]), weights["linear_0.w_0"], weights["linear_0.b_0"])
    assert_matches(model(x), y.numpy())
