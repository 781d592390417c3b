"""Graphs with the ops that a Paddle with CUDA exports, in both formats."""

import inspect

import jax
import numpy as np
import pytest

import phijax as px
from tests.models.programs import Program
from tests.models.support import assert_matches
from tests.ops import attention_reference as formula
from tests.records import transformer
from tests.support import assert_close, random_array

each_format = pytest.mark.parametrize("save", [Program.save, Program.save_as_pir])


def with_flash_attn(paddle, arrays, **attributes):
    """As `scaled_dot_product_attention` leaves it: any sizes, and three results that are unused."""
    program = Program(paddle)
    names = []
    for i, x in enumerate(arrays):
        names.append(program.variable([-1, -1, *x.shape[2:]], x.dtype))
        program.op("feed", {"X": "feed"}, {"Out": names[-1]}, col=i)
    dtypes = {"out": x.dtype, "softmax": x.dtype, "softmax_lse": "float32", "seed_offset": "int64"}
    outputs = {name: program.variable(dtype=dtype) for name, dtype in dtypes.items()}
    attributes |= {"causal": True, "return_softmax": False, "rng_name": ""}
    program.op("flash_attn", dict(zip("qkv", names, strict=True)), outputs, **attributes)
    program.fetch(outputs["out"])
    return program


@each_format
def test_flash_attn_in_half_precision(paddle, tmp_path, save):
    arrays = [random_array((2, 5, heads, 8), "float16", i) for i, heads in enumerate([4, 2, 2])]
    model = px.load(save(with_flash_attn(paddle, arrays, dropout=0.1, is_test=True), tmp_path))
    expected = formula.batch(*arrays, is_seen=formula.band(5, 5, True))[0]
    assert_close(model(*arrays), expected.astype("float16"))


def test_dropout_takes_the_key_of_the_model(paddle, tmp_path):
    x = random_array((1, 6, 1, 2), "float32")
    program = Program(paddle)
    inputs = {name: program.feed(x) for name in ("query", "key", "value")}
    outputs = {name: program.variable() for name in ("output", "logsumexp", "seed_and_offset")}
    program.op("memory_efficient_attention", inputs, outputs, dropout_p=0.5, is_test=False)
    program.fetch(outputs["output"])
    model = px.load(program.save(tmp_path))
    first, again, other = (model(x, x, x, key=jax.random.key(i)) for i in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).any()


def test_the_rms_norm_of_older_releases(paddle, tmp_path):
    x, weight, program = random_array((2, 4), "float32"), np.float32([1, 2, 3, 4]), Program(paddle)
    inputs, out = {"x": program.feed(x), "norm_weight": program.feed(weight)}, program.variable()
    program.op("rms_norm", inputs, {"out": out}, epsilon=0.5, begin_norm_axis=1, quant_scale=-1.0)
    program.fetch(out)
    expected = x * weight / np.sqrt((x**2).mean(1, keepdims=True) + 0.5)
    assert_matches(px.load(program.save(tmp_path))(x, weight), expected)


def test_fused_linear(paddle, tmp_path):
    class Linear(paddle.nn.Layer):
        def forward(self, x, weight, bias):
            return paddle.incubate.nn.functional.fused_linear(x, weight, bias, True)

    x, weight, bias = (random_array(shape, "float32") for shape in [(2, 3), (4, 3), (4,)])
    specs = [paddle.static.InputSpec(array.shape) for array in (x, weight, bias)]
    static = paddle.jit.to_static(Linear(), input_spec=specs, full_graph=True)
    paddle.jit.save(static, str(tmp_path / "model"))
    assert_matches(px.load(tmp_path)(x, weight, bias), x @ weight.T + bias)


def test_a_check_whose_results_are_unused_still_raises(paddle, tmp_path):
    x, program = np.float32([1, 2]), Program(paddle)
    name, outputs = program.feed(x), {"stats": program.variable(), "values": program.variable()}
    program.op("check_numerics", {"tensor": name}, outputs, op_type="feed", var_name="x")
    program.fetch(name)
    model = px.load(program.save(tmp_path))
    assert_matches(model(x), x)
    with pytest.raises(ValueError, match="x of feed: expected 0 NaN or infinities, received 2"):
        model(x * np.inf)


def fused_encoder_layer(paddle, attention, feedforward):
    """As `FusedTransformerEncoderLayer` writes it, with the names of Paddle's Python functions."""
    program, modes = Program(paddle), {"is_test": True, "add_residual": True, "ring_id": -1}
    modes |= {"pre_layer_norm": False}

    def block(op, x, inputs, result, unused, dropouts, **attributes):
        inputs = {"X": x, **{name: program.feed(array) for name, array in inputs.items()}}
        outputs = {name: program.variable() for name in unused.split()}
        outputs[result] = program.variable([2, 3, 4])
        for name in dropouts:
            attributes |= {f"{name}_rate": 0.25, f"{name}_fix_seed": False, f"{name}_seed": 0}
            attributes |= {f"{name}_implementation": "downgrade_in_infer"}
        program.op(op, inputs, outputs, **attributes, **modes)
        return outputs[result]

    unused = """LnMean LnVariance LnOut QKVOut QKVBiasOut TransposeOut2 QKOut QKTVOut SoftmaxOut
        AttnDropoutMaskOut AttnDropoutOut SrcMaskOut FMHAOut OutLinearOut DropoutMaskOut Ln2Mean
        Ln2Variance BiasDropoutResidualOut CacheKVOut"""
    own = {"epsilon": 0.5, "ln_epsilon": 0.125, "num_heads": 2, "transpose_qkv_wb": False}
    x, dropouts = program.feed(attention.pop("X")), ["dropout", "attn_dropout"]
    y = block("fused_attention", x, attention, "Y", unused, dropouts, **own)
    unused = """Dropout1Mask Dropout2Mask Ln1Mean Ln1Variance Ln2Mean Ln2Variance Linear1Out Ln1Out
        Dropout1Out Dropout2Out"""
    own = {"act_method": "gelu", "ln1_epsilon": 0.5, "ln2_epsilon": 0.25}
    dropouts = ["dropout1", "dropout2"]
    program.fetch(block("fused_feedforward", y, feedforward, "Out", unused, dropouts, **own))
    return program


@each_format
def test_a_fused_encoder_layer(paddle, tmp_path, save):
    records = {record.name: record for record in transformer.RECORDS}

    def arrays(op, slots, **attributes):
        """By their old names, and the reference as a function of `x`."""
        sample, signature = records[op].samples[0], inspect.signature(records[op].op)
        given = sample.bind(signature.bind)(*sample.arrays("float32")).arguments | attributes
        tensors = [x for x in given.values() if isinstance(x, np.ndarray)]
        reference = lambda x: records[op].reference(*(given | {"x": x}).values())  # noqa: E731
        return dict(zip(slots.split(), tensors, strict=True)), reference

    mode = "downgrade_in_infer"
    slots = "X LnScale LnBias QKVW QKVBias SrcMask OutLinearW OutLinearBias Ln2Scale Ln2Bias"
    attention, attend = arrays(
        "fused_attention", slots, dropout_rate=0.25, dropout_implementation=mode, ln_epsilon=0.125
    )
    slots = (
        "X Linear1Weight Linear1Bias Linear2Weight Linear2Bias Ln1Scale Ln1Bias Ln2Scale Ln2Bias"
    )
    feedforward, feed = arrays(
        "fused_feedforward",
        slots,
        dropout1_prob=0.25,
        dropout2_implementation=mode,
        ln2_epsilon=0.25,
    )
    expected = feed(attend(attention["X"])[1])
    del feedforward["X"]
    program = fused_encoder_layer(paddle, attention, feedforward)
    model = px.load(save(program, tmp_path))
    assert_matches(model(*program.inputs), expected)
    first, again, other = (
        model.apply_train({}, {}, *program.inputs, key=jax.random.key(i))[0] for i in (0, 0, 1)
    )
    assert (first == again).all()
    assert (first != other).any()
