"""Each op of the library, as a model of its own in each format."""

import functools
import inspect

import jax
import numpy as np
import pytest

import phijax as px
from docs.reference import members
from phijax.model.dialect import operations
from phijax.model.dialect.operations import FUNCTIONS, parameters_of, record_named
from phijax.model.formats.legacy import ops as legacy_ops
from phijax.model.formats.pir import in_place
from phijax.model.formats.statements import legacy_names
from tests.models.programs import Program, definitions
from tests.models.support import assert_matches, infer
from tests.ops import oracle
from tests.records import RECORDS
from tests.records.record import Fixed, S, Sample

pytestmark = pytest.mark.slow

OPS = [record for record in RECORDS if record.name in px.ops.__all__]
# Graphs have other ops in their place, or they need a SelectedRows.
IN_NO_GRAPH = {"div_scale", "merge_selected_rows", "tensor_unfold"}
IN_NO_GRAPH |= {"ones", "ones_like", "zeros", "zeros_like"}
NEED_A_GPU = {"correlation", "margin_cross_entropy", "max_with_index", "min_with_index"}
NEED_A_GPU |= {"rms_norm", "sync_batch_norm", "top_p_sampling"}
IN_NO_GRAPH |= {"linear"}
# A Paddle without CUDA cannot call these, but it translates them from the old format.
TRANSLATED = {*members("attention"), "fused_bias_act", "fused_dropout_add", "gemm_epilogue"}
TRANSLATED |= {"fused_rotary_position_embedding"}
TRANSLATED |= {"apply_per_channel_scale", "llm_int8_linear"}
TRANSLATED |= {"weight_dequantize", "weight_only_linear"}
TRANSLATED |= {
    *members("experts"),
    "fast_ln",
    "fast_rms_norm",
    "fused_rms_norm_ext",
    "int_bincount",
}
TRANSLATED |= {"depthwise_conv2d_bias", "depthwise_conv3d_bias", "fused_partial_rope"}
TRANSLATED |= {"fused_bias_dropout_residual_layer_norm", "restrict_nonzero"}
# It has not even their old definitions. `formats/test_cuda_exports.py` writes them.
UNDEFINED = {"fused_attention", "fused_feedforward"}
NEED_A_GPU |= TRANSLATED | UNDEFINED
TRANSLATED -= UNDEFINED
NOT_IN_PIR = IN_NO_GRAPH | NEED_A_GPU
NOT_IN_PADDLE_2 = IN_NO_GRAPH | UNDEFINED | {"empty_like", "full_with_tensor", "sync_batch_norm"}
# Paddle Inference takes no complex or ragged tensors, and makes no views.
NOT_RUN_BY_PADDLE = NEED_A_GPU | {"as_complex", "as_real", "complex", "eig", "eigvals", "imag"}
NOT_RUN_BY_PADDLE |= {"fft_c2c", "fft_c2r", "fft_r2c", "real", "stft", "box_clip", "empty"}
NOT_RUN_BY_PADDLE |= {"as_strided", "index_select_strided", "view_dtype", "view_shape"}
NOT_RUN_BY_PADDLE |= {"fused_softmax_mask_upper_triangle"}  # Its CPU kernel only raises.
NOT_RUN_BY_PADDLE |= {"full_int_array", "set_value"}  # It crashes, and reads stray memory.

# As Paddle's Python would write them: with axes from the front, and sizes that are worked out.
SAMPLES = {
    "bitwise_left_shift": Sample(Fixed([1, -3, 7]), Fixed([0, 2, 20]), True),  # no overflow
    "crop": Sample(S(3, 4), [2, 2], [1, 1]),
    "fill_diagonal_tensor": Sample(S(3, 2, 4), S(2, 3), 1, 0, 2),
    "full_int_array": Sample([2, 3], "int64"),
    "repeat_interleave": Sample(S(2, 3), 2, 1, -1),
    # In the old format, these have 2.6's arithmetic where `test_releases.py` shows it.
    "sigmoid_cross_entropy_with_logits": Sample(S(2, 3), S(2, 3, within=(0, 1)), None, False, -100),
    "strided_slice": Sample(S(4, 5), [0, 1], [0, 4], [3, 0], [2, -2]),
    "split": Sample(S(2, 6), [1, -1, 2], 1),
    "split_with_num": Sample(S(2, 6), 3, 1),
    "take_along_axis": Sample(S(2, 3), Fixed([[2, 2, 0], [1, 0, 1]]), 1),
}
DTYPES = {
    **dict.fromkeys(("fft_c2c", "fft_c2r", "imag", "real"), "complex64"),
    **dict.fromkeys(("dequantize_abs_max", "dequantize_log"), "int8"),
    "edit_distance": "int64",
    "weight_quantize": "float16",
}
OLD_ATTRIBUTES = {
    "cast": {"in_dtype": 5},
    "strided_slice": {"infer_flags": [1, 1]},
    "tril": {"lower": True},
    "triu": {"lower": False},
    "unique": {"is_sorted": True},
    "unpool": {"unpooling_type": "max"},
}


def first_sample(record):
    sample = SAMPLES.get(record.name, record.samples[0])
    dtype = "float32" if record.main_dtype == "float64" else record.main_dtype
    return sample, sample.arrays(DTYPES.get(record.name, dtype))


def assert_same_results(record, actual, expected):
    if record.is_random:
        actual, expected = (jax.tree.map(np.zeros_like, x) for x in (actual, expected))
    actual, expected = (oracle.comparable(record, x) for x in (actual, expected))
    assert_matches(actual, [np.asarray(x) for x in expected])


@pytest.mark.parametrize(
    "record", [r for r in OPS if r.name not in NOT_IN_PIR], ids=lambda record: record.name
)
def test_pir(paddle, tmp_path, record):
    sample, arrays = first_sample(record)
    expected = sample.bind(record.op)(*arrays)
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            inputs = [paddle.static.data(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
            call = functools.partial(oracle.call, paddle, record)
            if record.name == "unique":  # In a graph it has one more attribute, is_sorted.
                call = lambda *args: paddle._C_ops.unique(*args[:5], paddle.int64, True)  # noqa: E731
            outputs = sample.bind(call)(*inputs)
            if hasattr(expected, "_fields"):
                outputs = [
                    y for y, own in zip(outputs, expected, strict=False) if jax.tree.leaves(own)
                ]
            outputs = jax.tree.leaves(outputs)[: len(jax.tree.leaves(expected))]
            for i, output in enumerate(outputs):
                paddle._C_ops.fetch(output, f"y{i}", i)
            paddle.base.core.serialize_pir_program(program, str(tmp_path / "model.json"))
    finally:
        paddle.disable_static()
    assert_same_results(record, px.load(tmp_path)(*arrays), expected)


def old_name(paddle, op):
    """The newest of the old ops that stand for Phi's."""
    op = {"split_with_num": "split", "triu": "tril"}.get(op, op)
    op = next((old for old, (_, new) in legacy_names.WITH_TENSOR.items() if new == op), op)
    names = [old for old in definitions(paddle) if legacy_names.OPS.get(old, old) == op]
    return max(
        names, key=lambda name: (name.endswith(("2", "3")) or name == op, name), default=None
    )


def as_old_op(paddle, record, sample, arrays, expected):
    """The sample under the names that the reader expects. Paddle shows whether they are right."""
    op, program = record.name, Program(paddle)
    definition = definitions(paddle)[old_name(paddle, op)]
    bound = sample.bind(inspect.signature(record.op).bind)(*arrays)
    bound.apply_defaults()
    given = {name: x for name, x in bound.arguments.items() if x is not None}
    inputs, attributes = {}, dict(OLD_ATTRIBUTES.get(op, {}))
    is_tensor = {
        name: any(isinstance(x, np.ndarray) for x in jax.tree.leaves(value))
        for name, value in given.items()
    }
    for attribute in definition.attrs:
        name = legacy_ops.parameter_for(op, attribute.name)
        if name in given and not is_tensor[name]:
            value = given.pop(name)
            is_dtype = name.endswith("dtype") and name not in ("compute_dtype", "weight_dtype")
            attributes[attribute.name] = program.code(value) if is_dtype else value
    for slot in definition.inputs:
        if (name := legacy_ops.parameter_for(op, slot.name)) in given:
            value = given.pop(name)
            inputs[slot.name] = jax.tree.map(
                program.feed,
                value
                if is_tensor[name]
                else np.array([value], "int32" if isinstance(value, int) else "float32"),
            )
    assert given.keys() <= {"arch", "dtype", "fix_seed", "key", "mode", "seed", "size", "sparse"}

    results = list(expected) if hasattr(expected, "_fields") else [expected]
    variables = jax.tree.map(lambda y: program.variable(y.shape, y.dtype), results)
    outputs = {}
    for slot in definition.outputs:
        i = legacy_ops.result_for(op, slot.name, len(definition.outputs) == 1)
        outputs[slot.name] = (i is not None and variables[i]) or program.variable()
    if op == "batch_norm":  # It updates its statistics in place.
        variables = variables[:1]
        outputs |= {"MeanOut": inputs["Mean"], "VarianceOut": inputs["Variance"]}
    if op == "masked_multihead_attention":  # It updates its cache in place.
        variables[1] = outputs["cache_kv_out"] = inputs["cache_kv"]
        outputs["beam_cache_offset_out"] = []
    if op in ("block_multihead_attention", "fused_multi_transformer"):  # So do these.
        for i, position in in_place.overwritten(f"{op}_").items():
            variables[i] = outputs[definition.outputs[i].name] = inputs[parameters_of(op)[position]]
    if ".optimizer." in record_named(op).definition.__module__ and op != "clip_by_norm":
        slots = {legacy_ops.parameter_for(op, slot): names for slot, names in inputs.items()}
        for i, position in in_place.overwritten(f"{op}_").items():
            variables[i] = slots.get(parameters_of(op)[position])
        outputs = {x: variables[legacy_ops.result_for(op, x, False)] or [] for x in outputs}
    if op.startswith("set_value"):  # It works in place.
        variables = [inputs["Input"]]
        outputs = {"Out": inputs["Input"]}
    program.op(definition.type, inputs, outputs, **attributes)
    for name in jax.tree.leaves(variables):
        program.fetch(name)
    return program


@pytest.mark.parametrize(
    "record", [r for r in OPS if r.name not in NOT_IN_PADDLE_2], ids=lambda record: record.name
)
def test_paddle_2(paddle, tmp_path, record):
    sample, arrays = first_sample(record)
    expected = sample.bind(record.op)(*arrays)
    program = as_old_op(paddle, record, sample, arrays, expected)
    actual = px.load(program.save(tmp_path))(*program.inputs)
    assert_same_results(record, actual, expected.out if record.name == "batch_norm" else expected)
    if record.name not in NOT_RUN_BY_PADDLE and oracle.runs_here(paddle, record.name):
        assert_same_results(record, actual, infer(paddle, tmp_path, *program.inputs))


@pytest.mark.parametrize(
    "record", [r for r in OPS if r.name in TRANSLATED], ids=lambda record: record.name
)
def test_pir_of_ops_for_a_gpu(paddle, tmp_path, record):
    sample, arrays = first_sample(record)
    expected = sample.bind(record.op)(*arrays)
    program = as_old_op(paddle, record, sample, arrays, expected)
    assert_same_results(record, px.load(program.save_as_pir(tmp_path))(*program.inputs), expected)


def test_no_op_of_a_pass_hides_one_of_the_library():
    assert not FUNCTIONS.keys() & operations._FROM_PASSES.keys()


ACCOUNTED_FOR = " ".join(
    [
        # Without effect on a result.
        "op_role op_role_var op_namescope op_callstack op_device with_quant_attr in_dtype X_W",
        "use_mkldnn use_quantizer use_cudnn mkldnn_data_type force_fp32_output",
        "force_cpu place_type",
        "Scale_x Scale_y Scale_out is_sparse is_distributed remote_prefetch entry_config entry",
        "slot is_test table_class table_names trainer_id grad_inplace epmap height_sections",
        "infer_flags out_dtype dtype unpooling_type interp_method data_format diag_step diag_val",
        # Read apart from the parameters.
        "reduce_all num axis str_value lower seed",
        # Refused, unless they have their neutral values.
        "padding_weights allow_out_of_range is_sorted head_number diag_num threshold scale offset",
        "Bias Y",
    ]
)


def test_no_old_input_or_attribute_is_overlooked(paddle):
    found = {}
    for old, definition in definitions(paddle).items():
        op = legacy_names.OPS.get(old, old)
        if op in FUNCTIONS:
            forms = [op, *legacy_names.WITH_TENSOR.get(op, ())[1:]]
            for slot in (*definition.inputs, *definition.attrs):
                if not any(legacy_ops.parameter_for(form, slot.name) for form in forms):
                    found.setdefault(slot.name, []).append(old)
    overlooked = {name: ops for name, ops in found.items() if name not in ACCOUNTED_FOR.split()}
    assert overlooked == {}
