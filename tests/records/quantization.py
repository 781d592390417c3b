"""Quantization. `tests/ops/test_quantization.py` holds the rounding and the layouts to the bit."""

import functools
import itertools

import numpy as np

import phijax as px
from tests.records.record import Fixed, Record, S, Sample, T, V, bad
from tests.support import FLOATS, SIGNED, random_array, widest

_TIES = V([-9.0, -7, -2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 6.5, 7, 9])  # for a scale of 7 and 4 bits
_SEVEN, _ZERO = V([7.0]), Fixed([0.0], "float32")


def _scales(*shape):
    return S(*shape, within=(1, 1.5))


def _times(gain):
    """The surrogate whose first result is the first array times `gain(results)`."""

    def surrogate(arrays, results):
        return lambda new: type(results)(widest(new[0]) * gain(results), *results[1:])

    return surrogate


def _in_units(*args, **kwargs):
    return Sample(*args, surrogate=_times(lambda _: 1), **kwargs)


def _in_levels(highest, *args, axis=0, **kwargs):
    def gain(results):
        scale, rank = results.out_scale, results[0].ndim
        return highest / scale.reshape([-1 if a == axis else 1 for a in range(rank)])

    return Sample(*args, surrogate=_times(gain), **kwargs)


def _by_average(name, sample):
    def in_paddle(paddle, x, scale, accum, state, *attributes):
        """In tests it leaves the memory of the state as it finds it."""
        results = getattr(paddle._C_ops, name)(x, scale, accum, state, *attributes)
        return (results[0], scale, state, accum) if attributes[2] else results

    return Record(
        getattr(px, name),
        FLOATS,
        [
            sample(127, S(2, 3), _scales(1), _scales(1), _scales(1), 0.75, 8, False, 1),
            sample(7, S(5), _scales(1), _scales(1), _scales(1), 0.5, 4, True, 0),
            sample(7, _TIES, _SEVEN, None, None, 0.5, 4, True, 0),
            sample(7, _TIES, _SEVEN, None, None, 0.5, 4, True, 1),
        ],
        errors=[
            bad("in_accum: expected an array, unless is_test", S(3), S(1)),
            bad("in_scale: expected one number, received shape [3]", S(3), S(3), is_test=True),
        ],
        in_paddle=in_paddle,
        differentiated=(0,),
    )


def _by_range(paddle, x, scale, step, size, bits, is_test, round_type):
    """Its window is what happens to be in memory, but for this step's place."""
    results = paddle._C_ops.fake_quantize_range_abs_max(
        x, scale, step, size, bits, is_test, round_type
    )
    if is_test:
        return results[0], scale, None
    is_written = paddle.arange(size) == step % size
    return *results[:2], paddle.where(is_written, results[2], paddle.zeros([size]))


def _node(paddle, name, *arguments):
    """These two exist only in graphs, and their Python functions give only the first result."""
    return getattr(paddle._C_ops, name)(*arguments)[0].get_defining_op().results()


def _quantize_linear(paddle, *arguments):
    """What it does not update, it leaves unwritten."""
    if not paddle.in_dynamic_mode():
        return _node(paddle, "quantize_linear", *arguments)
    (_, scale, _, accum, state), attributes = arguments[:5], arguments[5:]
    feed, trains = {f"x{i}": x.numpy() for i, x in enumerate(arguments[:5])}, not attributes[5]
    is_written = [True, *[trains and attributes[0] < 0] * 2, trains]
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            data = [paddle.static.data(key, x.shape, x.dtype) for key, x in feed.items()]
            results = _node(paddle, "quantize_linear", *data, *attributes)
        wanted = list(itertools.compress(results, is_written))
        values = iter(paddle.static.Executor().run(program, feed, wanted))
    finally:
        paddle.disable_static()
    pairs = zip(is_written, (None, state, accum, scale), strict=True)
    return [paddle.to_tensor(next(values)) if is_new else old for is_new, old in pairs]


def _dequantize_linear(paddle, *arguments):
    """A PIR graph runs the kernel of `quantize_linear` for it, so the old op is asked."""
    if not paddle.in_dynamic_mode():
        return _node(paddle, "dequantize_linear", *arguments)
    axis, _, _, highest, *_, observes = arguments[5:]
    attributes = ("quant_axis", axis, "qmax", highest, "only_observer", observes)
    y = paddle._legacy_C_ops.dequantize_linear(*arguments[:3], *attributes)
    return y.detach(), None, None, None


def _linear(x, scale, axis=-1, highest=127, round_type=0, is_test=True, observes=False):
    attributes = (axis, 8, -highest - 1, highest, round_type, is_test, observes)
    return x, scale, _ZERO, _scales(1), _scales(1), *attributes


@functools.cache
def _places(depth, columns, bits, arch):
    """The row and the column of each stored integer, in the steps that Paddle's packing takes."""
    places, per_word = np.arange(depth * columns).reshape(depth, columns), 32 // bits
    if arch != 70:
        run = 4 * per_word
        rows = [8 * (t % per_word // 2) + t % 2 + 2 * (t // per_word) for t in range(run)]
        by_column = places.reshape(-1, run, columns)[:, rows].reshape(depth, columns).T
        places = by_column.reshape(-1, per_word // 2, depth // 64, 64).swapaxes(1, 2)
    words = places.reshape(-1, per_word)
    return np.hstack([words[:, ::2], words[:, 1::2]]).ravel()


def _filled(depth, columns, bits, arch):
    grains = (1, 32 // bits) if arch == 70 else (64, 16 // bits)
    return [-(-size // grain) * grain for size, grain in zip((depth, columns), grains, strict=True)]


def _bits(algo):
    return 4 if algo.endswith("4") else 8


def _quantized(x, algo, arch, group_size):
    bits, size = _bits(algo), len(x) if group_size < 0 else group_size
    wide = x.astype(np.promote_types(x.dtype, "float32"))
    scale = np.stack([abs(wide[i : i + size]).max(0) for i in range(0, len(x), size)])
    scale = (scale / (2 ** (bits - 1) - 1)).astype(wide.dtype if algo == "llm.int8" else x.dtype)
    ratio = widest(wide / scale.astype(wide.dtype)[np.arange(len(x)) // size])
    levels = np.sign(ratio) * np.minimum(np.floor(abs(ratio) + 0.5), 2 ** (bits - 1) - 1)
    stored = levels.T.astype(int)
    if algo != "llm.int8":
        whole = np.zeros(_filled(*x.shape, bits, arch), int)
        whole[: len(x), : x.shape[1]] = levels
        stored = whole.ravel()[_places(*whole.shape, bits, arch)] + 2 ** (bits - 1)
        stored = stored if bits == 8 else stored[::2] + 16 * stored[1::2]
        stored = np.pad(stored, (0, -len(stored) % len(x)))
    return stored.astype("int8").reshape(-1, len(x)), scale[0] if group_size < 0 else scale


def weights_in(packed, scale, algo, group_size, arch=80):
    """The matrix, in float64."""
    bits, depth, levels = _bits(algo), packed.shape[1], packed.T
    if algo != "llm.int8":
        stored = packed.view("uint8").ravel().astype(int)
        stored = stored if bits == 8 else np.stack([stored % 16, stored // 16], 1).ravel()
        levels = np.empty(_filled(depth, scale.shape[-1], bits, arch))
        levels.flat[_places(*levels.shape, bits, arch)] = stored[: levels.size] - 2 ** (bits - 1)
        levels = levels[:depth, : scale.shape[-1]]
    return levels * widest(scale if group_size < 0 else scale[np.arange(depth) // group_size])


def _weight_only(x, packed, bias, scale, kind, arch, group_size):
    out = widest(x) @ weights_in(packed, scale, kind, group_size, arch)
    return (out + (0 if bias is None else widest(bias))).astype(x.dtype)


def _llm_int8(x, weight, bias, scale, threshold):
    """As in the paper: a product of integers, and one of floats for the outliers."""
    rows, scale = widest(x).reshape(-1, x.shape[-1]), widest(scale)
    ranges = np.where(abs(rows) > threshold, 0, abs(rows)).max(1, keepdims=True)
    outliers = (abs(rows) > threshold).any(0)
    levels = np.nan_to_num(np.rint(rows[:, ~outliers] * 127 / ranges)).astype(int)
    out = levels @ weight.T[~outliers].astype(int) * ranges * scale / 127
    out += rows[:, outliers] @ (weight.T[outliers] * scale) + (0 if bias is None else widest(bias))
    return out.reshape(*x.shape[:-1], -1).astype(x.dtype)


def _with_fixed_rounding(threshold):
    def surrogate(arrays, _):
        x, weight = arrays[:2]
        identity = np.eye(x.shape[-1], dtype="int8")
        error = _llm_int8(x, identity, None, np.ones(len(identity)), threshold) - x
        return lambda new: (new[0] + error) @ weight.T * new[-1] + new[2]

    return surrogate


def _bytes(*shape):
    return Fixed(random_array(shape, "int8", 3))


_BAD_BITS = bad("bit_length: expected 2 to 16 bits, received 17", S(2, 3), 17)
_BAD_ROUNDING = bad("round_type: expected 0 for ties to even, or 1", S(2, 3), 8, 2)
_BAD_AXIS = bad("quant_axis: expected an axis in [0, 2), received 2", S(2, 3), 8, 1, 2)
_BAD_SCALES = bad("scale: expected 3 numbers, for axis 1 of x", S(2, 3), S(2), quant_axis=1)
_MAGNITUDES = Fixed(random_array((128,), "float32"))
_EVEN_TIES = V([-7.0, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5])

RECORDS = [
    Record(
        px.fake_quantize_abs_max,
        FLOATS,
        [_in_levels(127, S(2, 3), 8, 1), *(_in_levels(7, _EVEN_TIES, 4, how) for how in (0, 1))],
        errors=[_BAD_BITS, _BAD_ROUNDING],
        differentiated=(0,),
    ),
    Record(
        px.fake_quantize_dequantize_abs_max,
        FLOATS,
        [_in_units(S(2, 3), 8, 1), _in_units(_EVEN_TIES, 4, 0), _in_units(V([0.0, 0.0]), 8, 1)],
        errors=[_BAD_BITS, _BAD_ROUNDING],
        differentiated=(0,),
    ),
    Record(
        px.fake_channel_wise_quantize_abs_max,
        FLOATS,
        [
            _in_levels(127, S(2, 3, 2), 8, 1, 0, False),
            _in_levels(15, S(2, 3, 2), 5, 0, 1, False, axis=1),
        ],
        errors=[_BAD_AXIS, bad("scale: expected the stored scales", S(2, 3), is_test=True)],
        differentiated=(0,),
    ),
    Record(
        px.fake_channel_wise_quantize_dequantize_abs_max,
        FLOATS,
        [_in_units(S(2, 3, 2), 8, 1, 0), _in_units(S(2, 3, 2), 3, 0, 1)],
        errors=[_BAD_BITS, _BAD_AXIS],
        differentiated=(0,),
    ),
    _by_average("fake_quantize_moving_average_abs_max", _in_levels),
    _by_average("fake_quantize_dequantize_moving_average_abs_max", lambda _, *a: _in_units(*a)),
    Record(
        px.fake_quantize_range_abs_max,
        FLOATS,
        [
            _in_levels(127, S(2, 3), S(1, within=(0.1, 0.4)), Fixed([0]), 1, 8, False, 1),
            _in_levels(127, S(2, 3), S(1, within=(0.1, 0.4)), Fixed([7]), 3, 8, False, 0),
            _in_levels(7, _TIES, _SEVEN, None, 3, 4, True, 0),
        ],
        errors=[
            bad("iter: expected the number of the step", S(3), S(1)),
            bad("window_size: expected 1 or more", S(3), S(1), 0, 0),
            bad("in_scales: expected shape [3]", S(3), S(1), 0, 3, in_scales=[1.0]),
        ],
        in_paddle=_by_range,
        differentiated=(0,),
    ),
    Record(
        px.quantize_linear,
        FLOATS,
        [
            _in_levels(127, *_linear(S(2, 3), _scales(1), is_test=False)),
            _in_levels(127, *_linear(S(2, 3), _scales(3), 1), axis=1),
            _in_levels(127, *_linear(S(2, 3), _scales(2), 0, is_test=False)),
            *(_in_levels(7, *_linear(_TIES, _SEVEN, -1, 7, how)) for how in (0, 1)),
            *(
                _in_levels(top, *_linear(S(9), S(1, within=(2, 3)), -1, top))
                for top in (448, 57344)
            ),
            _in_units(*_linear(S(3), _scales(1), observes=True)),
        ],
        errors=[_BAD_SCALES, bad("qmax: expected 1 or more", S(3), S(1), qmax=0)],
        in_paddle=_quantize_linear,
        differentiated=(0,),
    ),
    Record(
        px.dequantize_linear,
        FLOATS,
        [
            Sample(*_linear(S(2, 3), _scales(1))),
            Sample(*_linear(_bytes(2, 3), _scales(3), 1)),
            Sample(*_linear(S(2, 3), _scales(2), 0, 7)),
            Sample(*_linear(S(3), _scales(1), observes=True)),
        ],
        errors=[_BAD_SCALES],
        in_paddle=_dequantize_linear,
    ),
    Record(
        px.fake_dequantize_max_abs,
        FLOATS,
        [Sample(S(2, 3), _scales(1), 127.0)],
        errors=[bad("scale: expected one number", S(2), S(2), 127)],
    ),
    Record(
        px.fake_channel_wise_dequantize_max_abs,
        FLOATS,
        [
            Sample(S(2, 3, 2), [_scales(3), _scales(1)], [8, 4], 0, 1),
            Sample(S(2, 3, 4), [_scales(4), _scales(1)], [8, 8], 0, 2),
            Sample(S(2, 3, 2), [_scales(2)], [8], 0, 1),
            Sample(S(2, 3, 2), [_scales(3)], [5], 1, 1),
        ],
        errors=[
            bad("scales: expected one or two arrays", S(2), [S(2)] * 3),
            bad("quant_bits: expected a number for each", S(2, 2), [S(2), S(1)], [8]),
            bad("scales[0]: expected 2 numbers, for axis 0", S(2, 3), [S(3)]),
        ],
    ),
    Record(
        px.dequantize_abs_max,
        SIGNED,
        [Sample(S(2, 3), Fixed([1.5], "float32"), 127.0)],
        lambda x, scale, highest: x.astype(scale.dtype) * scale / np.float32(highest),
        [bad("scale: expected one number", S(2), [1.0, 2.0], 127)],
    ),
    Record(
        px.dequantize_log,
        SIGNED,
        [Sample(T(4, 5, adapt=lambda x: x.astype("int8").astype(x.dtype)), _MAGNITUDES)],
        lambda x, table: np.concatenate([table, -table])[x],
        [bad("dict: expected shape [128]", S(2), [1.0, 2.0])],
    ),
    Record(
        px.weight_quantize,
        FLOATS,
        [
            Sample(S(64, 16), "weight_only_int8", 80, -1),
            Sample(S(192, 4), "weight_only_int4", 90, 128),
            Sample(S(70, 5), "weight_only_int4", 80, 32),
            Sample(S(3, 7), "weight_only_int4", 70, -1),
            Sample(S(5, 3), "llm.int8", 80, -1),
        ],
        _quantized,
        [
            bad("arch: expected one of [70, 75", S(64, 2), arch=0),
            bad("group_size: expected -1, 32, 64 or 128", S(64, 2), group_size=16),
            bad("algo: expected one of", S(64, 2), "w4a8"),
            bad("importance: expected shape [64]", S(64, 2), importance=[1.0]),
            bad("importance: expected no negative values", S(2, 2), importance=[1.0, -1.0]),
        ],
    ),
    Record(
        px.weight_dequantize,
        FLOATS,
        [
            Sample(_bytes(2, 64), S(2), "weight_only_int8", -1),
            Sample(_bytes(2, 192), S(2, 4), "weight_only_int4", 128),
            Sample(_bytes(4, 3), S(4), "weight_only_int8", -1, arch=70),
            Sample(_bytes(3, 5), S(3), "llm.int8", -1),
        ],
        lambda x, scale, *args, **kwargs: weights_in(x, scale, *args, **kwargs).astype(scale.dtype),
        [
            bad(
                "x: expected 4 rows, for 4 bits and the 8", _bytes(2, 64), S(8), "weight_only_int4"
            ),
            bad("scale: expected shape [2, 2]", _bytes(2, 64), S(2), group_size=32),
        ],
    ),
    Record(
        px.weight_only_linear,
        FLOATS,
        [
            Sample(S(2, 64), _bytes(4, 64), S(4), S(4), "int8", 80, -1),
            Sample(S(2, 1, 128), _bytes(2, 128), None, S(2, 4), "int4", 86, 64),
            Sample(S(3), _bytes(4, 3), None, S(8), "int4", 70, -1),
            Sample(S(2, 40), _bytes(4, 40), None, S(2, 3), "int4", 80, 32),
        ],
        _weight_only,
        [
            bad("weight_scale: expected the scales that", S(64), _bytes(2, 64)),
            bad("x: expected shape [2, 64], received [2, 3]", S(2, 3), _bytes(2, 64), None, S(2)),
            bad("bias: expected shape [2]", S(64), _bytes(2, 64), S(3), S(2)),
            bad("weight: expected a signed integer", S(64), S(2, 64), None, S(2), error=TypeError),
        ],
    ),
    Record(
        px.llm_int8_linear,
        FLOATS,
        [
            Sample(S(2, 2, 9), _bytes(3, 9), S(3), S(3), top, surrogate=_with_fixed_rounding(top))
            for top in (1.75, 6.0, 0.0)
        ],
        _llm_int8,
        [bad("weight: expected 3 rows", S(3), _bytes(2, 3), None, S(3))],
    ),
    Record(
        px.apply_per_channel_scale,
        FLOATS,
        [Sample(S(2, 3), S(3)), Sample(S(2, 0, 3), S(3))],
        lambda x, scales: (widest(x) * widest(scales)).astype(x.dtype),
        [bad("scales: expected shape [3]", S(2, 3), S(2))],
    ),
]
