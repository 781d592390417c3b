"""A result depends only on the inputs in its formula, in every op with windows, masks or segments.

One place of an operand or a cotangent gets a NaN, an infinity or a huge value, or a region gets
zeros. Whatever does not depend on it must stay as it was, to a few epsilons. What depends on it is
found by giving it ordinary values, with the plain definition in float64.
"""

import functools
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from tests.ops.checks import quick_jit
from tests.support import HAS_INTERPRETER, assert_close, random_array

pytestmark = pytest.mark.usefixtures("x32")

_RNG = np.random.default_rng(0)
_QUERIES, _KEYS = (1, 20, 2, 16), (1, 70, 2, 16)
_MASK = (_RNG.random((1, 1, 20, 70)) < 0.6) | (np.arange(70) < 2)
_OFFSETS = np.int32([0, 7, 10, 30])
_SOURCES, _TARGETS = _RNG.integers(0, 12, (2, 30), "int32")
_SEGMENTS = np.int32([0, 0, 0, 1, 1, 3, 3, 3, 3, 4, 4, 4])
_PICKS = _RNG.random((6, 20)) < 0.5
_BOXES = np.float32([[1, 1, 5, 3], [-1.5, 2.25, 2.5, 7], [0.5, 0, 3, 2.5]])
_IMAGES, _VOLUMES, _WIDE = (2, 2, 7, 8), (1, 2, 5, 6, 4), (1, 24, 24, 16)


def _with(op, *args, **kwargs):
    return lambda *xs: op(*xs, *args, **kwargs)


def _last(op, **attributes):
    return functools.partial(op, data_format="NHWC", **attributes)


def _recurrent(mode, gates):
    weights = [(4 * gates, 3), (4 * gates, 4), (4 * gates,), (4 * gates,)]
    weights = [random_array(shape, "float32", i) / 4 for i, shape in enumerate(weights)]

    def run(x, state):
        own, states = [w.astype(x.dtype) for w in weights], [state] * (1 + (mode == "LSTM"))
        return px.rnn(x, states, own, np.int32([5, 2, 3]), hidden_size=4, mode=mode)

    return run, (5, 3, 3), (1, 3, 4)


def _unpooled(x):
    return px.unpool(x, np.int32([[[[0, 3], [9, 14]]]]), [2, 2], [2, 2])


def _sparse_attention(q, k, v):
    offsets, columns = np.int32([[np.arange(7) * 2]]), np.int32([[[0, 1, 1, 4, 2, 3] * 2]])
    return px.sparse_attention(q, k, v, offsets, columns)


def _transducer(x):
    """Squared and with its classes mixed, so that no gradient within a sequence is a constant."""
    labels, times, lengths = np.int32([[1, 2], [3, 0]]), np.int32([4, 2]), np.int32([2, 1])
    return px.warprnnt(x - x.mean(-1, keepdims=True), labels, times, lengths) ** 2


def _decoded(x, cache):
    return px.masked_multihead_attention(x, cache, sequence_lengths=np.int32([3, 6]))


# A function, and the shapes of its operands. A filter's gradient is taken without padding: whether
# a cotangent times the padding's zero is a term of its sum is a matter of convention.
_OPS = {
    "conv2d by Winograd": (_last(px.conv2d), _WIDE, (16, 16, 3, 3)),
    "conv2d by Winograd, NCHW": (px.conv2d, (1, 16, 22, 27), (32, 16, 3, 3)),
    "conv2d, strided": (_last(px.conv2d, strides=2), (1, 15, 15, 16), (8, 16, 3, 3)),
    "conv2d, dilated": (_last(px.conv2d, dilations=3), _WIDE, (8, 16, 3, 3)),
    "conv2d by Winograd, dilated": (_last(px.conv2d, dilations=2), (1, 28, 35, 16), (16, 16, 3, 3)),
    "conv2d by Winograd, 5 x 5": (_last(px.conv2d), (1, 44, 47, 16), (16, 16, 5, 5)),
    "conv2d, pointwise": (_last(px.conv2d), (2, 5, 5, 16), (20, 16, 1, 1)),
    "conv2d, in groups": (_last(px.conv2d, groups=4), (1, 9, 9, 16), (16, 4, 3, 3)),
    "depthwise_conv2d": (_last(px.depthwise_conv2d), (1, 9, 9, 16), (16, 1, 5, 5)),
    "conv2d_transpose": (_last(px.conv2d_transpose, strides=2), (1, 9, 9, 16), (16, 3, 3, 3)),
    "conv3d, in groups": (_with(px.conv3d, 2, groups=2), _VOLUMES, (4, 1, 2, 3, 2)),
    "conv3d": (px.conv3d, _VOLUMES, (3, 2, 2, 3, 2)),
    "conv3d_transpose": (_with(px.conv3d_transpose, 2), _VOLUMES, (2, 3, 2, 3, 2)),
    "max pool2d": (_with(px.pool2d, 3, 2, 1), _IMAGES),
    "max pool2d, NHWC": (_last(px.pool2d, kernel_size=3, strides=2, paddings=1), (1, 9, 9, 16)),
    "average pool2d": (_with(px.pool2d, 3, 2, 1, True, pooling_type="avg"), _IMAGES),
    "max pool3d": (_with(px.pool3d, 2), _VOLUMES),
    "average pool3d": (_with(px.pool3d, 3, 2, 1, pooling_type="avg"), _VOLUMES),
    "lp_pool2d": (_with(px.lp_pool2d, 3, 2), _IMAGES),
    "max_pool2d_with_index": (_with(px.max_pool2d_with_index, 3, 2), _IMAGES),
    "max_pool3d_with_index": (_with(px.max_pool3d_with_index, 2), _VOLUMES),
    "fractional_max_pool2d": (_with(px.fractional_max_pool2d, [3, 3], random_u=0.4), _IMAGES),
    "fractional_max_pool3d": (_with(px.fractional_max_pool3d, [2, 3, 2], random_u=0.4), _VOLUMES),
    "unpool": (_unpooled, (1, 1, 2, 2)),
    "maxout": (_with(px.maxout, 2), (2, 4, 3, 3)),
    "roi_pool": (_with(px.roi_pool, _BOXES, np.int32([2, 1]), 2, 2), _IMAGES),
    "roi_align": (_with(px.roi_align, _BOXES, np.int32([2, 1]), 2, 2), _IMAGES),
    "correlation": (_with(px.correlation, 0, 1, 1, 1, 1), _IMAGES, _IMAGES),
    "temporal_shift": (_with(px.temporal_shift, 2), (4, 4, 2, 2)),
    "tensor_unfold": (_with(px.tensor_unfold, 1, 3, 2), (3, 10)),
    "frame": (_with(px.frame, 4, 3), (2, 20)),
    "stft": (lambda x: px.abs(px.stft(x, jnp.ones(5, x.dtype), 5, 3)), (2, 30)),
    "linear_interp": (_with(px.linear_interp, [13]), (1, 2, 5)),
    "trilinear_interp": (_with(px.trilinear_interp, [7, 4, 9]), _VOLUMES),
    "pad": (_with(px.pad, [1, 2, 3, 0], mode="reflect"), (3, 5)),
    "group_norm": (_with(px.group_norm, groups=2), (2, 4, 3, 3)),
    "instance_norm": (px.instance_norm, _IMAGES),
    "flash_attn, causal": (_with(px.flash_attn, causal=True), _QUERIES, _KEYS, _KEYS),
    "flash_attn, masked": (_with(px.flash_attn, attn_mask=_MASK), _QUERIES, _KEYS, _KEYS),
    "flash_attn, masked by -inf": (
        lambda *xs: px.flash_attn(*xs, attn_mask=np.where(_MASK, 0, -np.inf).astype(xs[0].dtype)),
        *(_QUERIES, _KEYS, _KEYS),
    ),
    "flash_attn_v3": (_with(px.flash_attn_v3, is_causal=True), _QUERIES, _KEYS, _KEYS),
    "flash_attn_unpadded": (_with(px.flash_attn_unpadded, _OFFSETS, _OFFSETS), *[(30, 2, 16)] * 3),
    "flash_attn_qkvpacked": (px.flash_attn_qkvpacked, (2, 9, 3, 2, 16)),
    "flashmask_attention": (
        _with(px.flashmask_attention, np.int32([[[[9, 0]] * 9 + [[20, 9]] * 11]])),
        *[_QUERIES] * 3,
    ),
    "memory_efficient_attention": (
        _with(px.memory_efficient_attention, None, _OFFSETS, _OFFSETS),
        *[(1, 30, 2, 16)] * 3,
    ),
    "sparse_attention": (_sparse_attention, *[(1, 1, 6, 4)] * 3),
    "masked_multihead_attention": (_decoded, (2, 3 * 2 * 16), (2, 2, 2, 9, 16)),
    "fused_softmax_mask": (px.fused_softmax_mask, (2, 2, 4, 32), (2, 1, 4, 32)),
    "fused_softmax_mask_upper_triangle": (px.fused_softmax_mask_upper_triangle, (1, 1, 32, 32)),
    "masked_fill": (_with(px.masked_fill, _PICKS, 2.0), _PICKS.shape),
    "masked_select": (_with(px.masked_select, _PICKS, size=int(_PICKS.sum())), _PICKS.shape),
    "where": (functools.partial(px.where, _PICKS), _PICKS.shape, _PICKS.shape),
    **{
        f"segment_pool, {kind}": (_with(px.segment_pool, _SEGMENTS, kind, size=5), (12, 16))
        for kind in ("SUM", "MEAN", "MAX")
    },
    **{
        f"send_u_recv, {kind}": (_with(px.send_u_recv, _SOURCES, _TARGETS, kind), (12, 16))
        for kind in ("SUM", "MEAN", "MIN")
    },
    "send_ue_recv": (_with(px.send_ue_recv, _SOURCES, _TARGETS, "MUL"), (12, 16), (30, 16)),
    "send_uv": (_with(px.send_uv, _SOURCES, _TARGETS, "MUL"), (12, 16), (12, 16)),
    "scatter": (lambda x, y: px.scatter(x, np.int32([3, 0]), y), (5, 4), (2, 4)),
    "index_add": (lambda x, y: px.index_add(x, np.int32([3, 0, 3]), y), (5, 4), (3, 4)),
    "rnn, LSTM": _recurrent("LSTM", 4),
    "rnn, GRU": _recurrent("GRU", 3),
    "warpctc": (
        _with(px.warpctc, np.int32([[1, 2], [3, 0]]), np.int32([6, 3]), np.int32([2, 1])),
        (6, 2, 5),
    ),
    "warprnnt": (_transducer, (2, 4, 3, 5)),
    "cummax": (_with(px.cummax, 1), (3, 9)),
    "cumprod": (_with(px.cumprod, 1), (3, 9)),
    "logcumsumexp": (_with(px.logcumsumexp, 1), (3, 9)),
}
_WITHOUT_GRADIENT = ("masked_multihead_attention",)
_PALLAS = ("pad",)  # The others have no kernel that the interpreter would run.

_ORDINARY = 0.3, -9.0, 9.0
_POISONS = np.nan, np.inf, -1e9, 1e6
_PLACES = 3


def _program(name):
    """From the operands and a cotangent to the first result, twice, and the gradients."""
    op, *shapes = _OPS[name]

    def first(*xs):
        return jax.tree.leaves(op(*xs))[0]

    if name in _WITHOUT_GRADIENT:
        return quick_jit(lambda *xs: [first(*xs)]), shapes

    def with_gradients(*arrays):
        out, pullback = jax.vjp(first, *arrays[:-1])
        return first(*arrays[:-1]), out, *pullback(arrays[-1])

    out = jax.eval_shape(first, *(np.zeros(shape, "float32") for shape in shapes))
    return quick_jit(with_gradients), [*shapes, out.shape]


def _results(program, arrays, mode, dtype, which=0, region=(), value=None):
    arrays = [x.astype(dtype) for x in arrays]
    if value is not None:
        arrays[which][region] = value
    with px.lowering.use(mode), jax.enable_x64(dtype == "float64"):
        return jax.device_get(program(*arrays))


def _changes(name, arrays):
    """Which array, where in it, and the values that are tried there."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    for which, x in enumerate(arrays):
        # A filter multiplies the zeros around an image too, and Winograd mixes its taps.
        is_filter = "conv" in name and which == 1
        for _ in range(0 if is_filter and "Winograd" in name else _PLACES):
            yield which, tuple(rng.integers(x.shape)), _POISONS[2 * is_filter :]
        starts = [rng.integers(size // 2 + 1) for size in x.shape]
        region = tuple(slice(a, a + (n + 1) // 2) for a, n in zip(starts, x.shape, strict=True))
        yield which, region, (0.0,)


@pytest.mark.broad
@pytest.mark.parametrize("name", _OPS)
def test_only_what_depends_on_a_value_changes_with_it(name):
    program, shapes = _program(name)
    arrays = [random_array(shape, "float32", seed) for seed, shape in enumerate(shapes)]
    run = functools.partial(_results, program, arrays)
    modes = ["auto", "xla"] + ["interpret"] * (name in _PALLAS and HAS_INTERPRETER)
    exact, clean = run("xla", "float64"), {mode: run(mode, "float32") for mode in modes}
    # A tile of Winograd's that is redone directly rounds otherwise.
    spared, loosely = 0, 16 if "Winograd" in name else 1
    for which, region, poisons in _changes(name, arrays):
        # Zeros tie, and a tie can move a maximum's gradient where no other value would.
        values = (*_ORDINARY, *(x for x in poisons if x == 0))
        others = [run("xla", "float64", which, region, value) for value in values]
        depends = [
            ~np.isclose(own, right, rtol=1e-12, atol=1e-13).all(0)
            for right, *own in zip(exact, *others, strict=True)
        ]
        spared += sum((~x).sum() for x in depends)
        for mode in modes:
            for poison in poisons[: 1 if mode == "interpret" else None]:  # A call takes seconds.
                results = run(mode, "float32", which, region, poison)
                for i, (out, was) in enumerate(zip(results, clean[mode], strict=True)):
                    context = f"{mode}: {poison} at {region} of array {which}, in result {i}"
                    if not np.array_equal(rest := np.where(depends[i], was, out), was):
                        assert_close(rest, was, context, loosely)
    assert spared


def _conv(x, filter):
    return px.conv2d(x, filter, paddings=1)


_X, _FILTER = random_array((1, 16, 64, 64), "float32"), random_array((16, 16, 3, 3), "float32", 1)


def test_a_window_of_zeros_gives_zero():
    mask = np.ones_like(_X)
    mask[..., 17:46, 18:47] = 0
    assert (_conv(mask, np.ones_like(_FILTER)) == 0).sum() == 16 * 27 * 27


@pytest.mark.parametrize("value", [-9999, 1e6, -1e9])
def test_an_outlier_changes_only_its_window(value):
    x, window = _X.copy(), np.s_[..., 29:32, 20:23]
    x[0, :, 30, 21] = value
    out, was = np.array(_conv(x, _FILTER)), np.asarray(_conv(_X, _FILTER))
    out[window] = was[window]
    assert_close(out, was, loosely=16)


def test_relu_passes_no_gradient_where_the_image_is_empty():
    x = _X * (np.random.default_rng(0).random((64, 64)) < 0.02)
    gradient = jax.grad(lambda bias: px.relu(_conv(x, _FILTER) + bias).sum())
    bias = np.zeros((16, 1, 1), "float32")
    with px.lowering.use("xla"):
        expected = gradient(bias)
    np.testing.assert_allclose(gradient(bias), expected, atol=2)  # A sum may round across 0.


def test_an_outlier_under_a_zero_cotangent_spares_the_gradient_of_the_filter():
    x, cotangent = _X.copy(), random_array(_X.shape, "float32", 2)
    cotangent[..., 29:32, 20:23] = 0
    (expected,) = jax.vjp(functools.partial(_conv, x), _FILTER)[1](cotangent)
    x[0, :, 30, 21] = 1e6
    (gradient,) = jax.vjp(functools.partial(_conv, x), _FILTER)[1](cotangent)
    assert_close(gradient, expected, loosely=16)


def test_the_highest_precision_gives_direct_sums():
    """Sums of small integers are exact, but not Winograd's, which divides by 6 and 24."""
    x, filter = np.round(_X * 4), np.round(_FILTER * 4)

    def with_gradients(conv):
        out, pullback = jax.vjp(conv, x, filter)
        return np.concatenate([np.ravel(y) for y in (conv(x, filter), out, *pullback(x))])

    @jax.jit
    def precise(x, filter):
        with jax.default_matmul_precision("highest"):
            return _conv(x, filter)

    with px.lowering.use("xla"):
        exact = with_gradients(_conv)
    with jax.default_matmul_precision("highest"):
        np.testing.assert_array_equal(with_gradients(_conv), exact)
    np.testing.assert_array_equal(with_gradients(precise), exact)


@pytest.mark.parametrize("mode", ["auto", "xla"])
def test_the_counts_of_spoilt_results(mode):
    x, (q, k, v) = _X.copy(), (random_array((1, 100, 1, 16), "float32", i) for i in range(3))
    x[0, 3, 30, 21], v[0, -1] = np.inf, np.nan
    with px.lowering.use(mode):
        assert np.isinf(px.conv2d_transpose(x, _FILTER[:, :3], 2)).sum() == 27
        assert not np.isnan(px.conv2d_transpose(x, _FILTER[:, :3], 2)).any()
        assert np.isnan(px.flash_attn(q, k, v, causal=True).out).sum() == 16
