"""No native sum loses more digits than XLA's, from a thousand terms to ten million.

Terms have a large mean, which is when a running sum rounds most. Float64 gives the right values.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.lowering.cpu.native.target import is_supported

pytestmark = pytest.mark.usefixtures("x32")

_EPSILON = float(np.finfo(np.float32).eps)


def gradient(op, by=0):
    """Of `op` by one operand, for a cotangent that comes last."""
    return lambda *xs: jax.vjp(op, *xs[:-1])[1](xs[-1])[by]


def conv(x, filter, **attributes):
    return px.conv2d(x, filter, data_format="NHWC", **attributes)


def padded_conv(x, filter):
    return conv(x, filter, paddings=1, groups=x.shape[-1] // filter.shape[1])


def batch_norm(x, scale, layout):
    return px.batch_norm(x, scale, scale, scale, scale, False, data_format=layout).out


def attention(q, k, v):
    return px.flash_attn(q / 1e4, k / 1e3, v).out


def average(x, size, layout="NHWC"):
    return px.pool2d(x, size, pooling_type="avg", adaptive=True, data_format=layout)


def whole_box(op, x, *attributes):
    return op(x, np.float32([[0, 0, x.shape[3] - 1, x.shape[2] - 1]]), [1], *attributes)


def quantized_linear(x):
    weights = np.random.default_rng(1).integers(1, 127, (64, x.shape[1]), "int8")
    return px.weight_only_linear(x, weights, None, jnp.ones(64, x.dtype))


def side(n):
    return 2 * round(n**0.5 / 2)


def image(n, channels):
    return 1, side(n), side(n), channels


def planes(n, channels):
    return 1, channels, side(n), side(n)


# A function, the shapes of its operands for so many terms, and the most terms that are tried.
_SUMS = {
    "sum of rows": (lambda x: px.sum(x, 1), lambda n: [(2, n)], 7),
    "sum of columns": (lambda x: px.sum(x, 0), lambda n: [(n, 64)], 6),
    "mean of rows": (lambda x: px.mean(x, 1), lambda n: [(2, n)], 7),
    "mean of columns": (lambda x: px.mean(x, 0), lambda n: [(n, 3)], 7),
    "cumsum of rows": (lambda x: px.cumsum(x, 1), lambda n: [(5, n)], 7),
    "cumsum of columns": (lambda x: px.cumsum(x, 0), lambda n: [(n, 16)], 6),
    "softmax of rows": (px.softmax, lambda n: [(2, n)], 7),
    "softmax of columns": (lambda x: px.softmax(x, 0), lambda n: [(n, 16)], 6),
    "log_softmax": (px.log_softmax, lambda n: [(5, n)], 7),
    "softmax's gradient": (gradient(px.softmax), lambda n: [(2, n)] * 2, 7),
    "layer_norm": (lambda x: px.layer_norm(x), lambda n: [(2, n)], 7),
    "rms_norm": (lambda x: px.rms_norm(x)[0], lambda n: [(2, n)], 7),
    "layer_norm's gradient": (gradient(lambda x: px.layer_norm(x)), lambda n: [(2, n)] * 2, 7),
    "layer_norm's gradient by the bias": (
        gradient(lambda x, b: px.layer_norm(x, None, b), 1),
        lambda n: [(n, 16), (16,), (n, 16)],
        6,
    ),
    "batch_norm, NHWC": (lambda x, s: batch_norm(x, s, "NHWC"), lambda n: [image(n, 3), (3,)], 7),
    "batch_norm, NCHW": (lambda x, s: batch_norm(x, s, "NCHW"), lambda n: [planes(n, 2), (2,)], 7),
    "group_norm": (lambda x: px.group_norm(x), lambda n: [planes(n, 2)], 7),
    "matmul": (px.matmul, lambda n: [(16, n), (n, 16)], 6),
    "matmul of a row": (px.matmul, lambda n: [(1, n), (n, 16)], 6),
    "matmul of a row, transposed": (
        lambda x, y: px.matmul(x, y, transpose_y=True),
        lambda n: [(1, n), (16, n)],
        6,
    ),
    "matmul of stacks": (px.matmul, lambda n: [(2, 8, n), (2, n, 8)], 6),
    "weight_only_linear": (quantized_linear, lambda n: [(2, n // 64 * 64)], 6),
    "matmul's gradient": (gradient(px.matmul, 1), lambda n: [(n, 16), (16, 16), (n, 16)], 6),
    "conv2d": (conv, lambda n: [(1, 3, 3, n // 9), (3, n // 9, 3, 3)], 7),
    "a filter's gradient": (
        gradient(padded_conv, 1),
        lambda n: [image(n, 3), (2, 3, 3, 3), image(n, 2)],
        7,
    ),
    "a filter's gradient by Winograd": (
        gradient(padded_conv, 1),
        lambda n: [image(n, 16), (16, 16, 3, 3), image(n, 16)],
        6,
    ),
    "a depthwise filter's gradient": (
        gradient(padded_conv, 1),
        lambda n: [image(n, 16), (16, 1, 3, 3), image(n, 16)],
        6,
    ),
    "global pooling": (lambda x: average(x, 1), lambda n: [image(n, 3)], 7),
    "pooling of long rows": (lambda x: average(x, [1, 2]), lambda n: [(1, 2, n, 16)], 6),
    "pooling of large planes": (lambda x: average(x, 2, "NCHW"), lambda n: [planes(n, 16)], 6),
    "antialiased resizing": (
        lambda x: px.interp_antialias(x, [1, 2], data_format="NHWC"),
        lambda n: [(1, 1, n, 16)],
        5,
    ),
    "the gradient of replicated borders": (
        gradient(lambda x, y: px.pad(x, [0, 0, 0, 0, 0, y.shape[2] - 2, 0, 0], mode="replicate")),
        lambda n: [(1, 1, 2, 16), *[(1, 1, n, 16)] * 2],
        6,
    ),
    "roi_align": (lambda x: whole_box(px.roi_align, x), lambda n: [planes(n, 16)], 6),
    "psroi_pool": (lambda x: whole_box(px.psroi_pool, x), lambda n: [planes(n, 2)], 7),
    "attention": (attention, lambda n: [(1, 4, 1, 16), *[(1, n, 1, 16)] * 2], 6),
    "attention of one query": (attention, lambda n: [(1, 1, 1, 16), *[(1, n, 1, 16)] * 2], 6),
    "attention's gradient by the values": (
        gradient(attention, 2),
        lambda n: [(1, n, 1, 16), *[(1, 4, 1, 16)] * 2, (1, n, 1, 16)],
        6,
    ),
    "attention's gradient by the queries": (
        gradient(attention),
        lambda n: [(1, 4, 1, 16), *[(1, n, 1, 16)] * 2, (1, 4, 1, 16)],
        6,
    ),
    "segment_pool": (
        lambda x: px.segment_pool(x, jnp.zeros(len(x), "int32"), size=1)[0],
        lambda n: [(n, 16)],
        6,
    ),
    "embedding's gradient": (
        gradient(lambda w, x: px.embedding(jnp.zeros(len(x), "int32"), w)),
        lambda n: [(2, 16), (n, 1), (n, 16)],
        6,
    ),
}

# They leave long sums to XLA: always, or on a JAX whose own are as fast.
_MAY_DECLINE = {"sum of rows", "sum of columns", "pooling of long rows", "antialiased resizing"}
_MAY_DECLINE |= {"the gradient of replicated borders"}
# Their terms cancel, so a large mean would leave only rounding to compare.
_CENTRED = {"softmax's gradient", "attention's gradient by the queries"}


def cases():
    for name, (*_, most) in _SUMS.items():
        for power in range(3, most + 1):
            yield pytest.param(name, 10**power, marks=[] if power == 5 else pytest.mark.sweep)


def run(function, arrays, mode, dtype):
    with px.lowering.use(mode), jax.enable_x64(dtype == "float64"):
        return np.asarray(jax.jit(function)(*(x.astype(dtype) for x in arrays)), "float64")


@pytest.mark.broad
@pytest.mark.parametrize(("name", "terms"), list(cases()))
def test_a_native_sum_is_as_exact_as_xlas(name, terms):
    function, shapes, _ = _SUMS[name]
    rng, mean = np.random.default_rng(0), np.float32(0 if name in _CENTRED else 100.1)
    arrays = [rng.standard_normal(shape, "float32") + mean for shape in shapes(terms)]
    right = run(function, arrays, "xla", "float64")
    ours, xlas = (
        np.abs(run(function, arrays, mode, "float32") - right).max()
        / np.abs(right).max()
        / _EPSILON
        for mode in ("auto", "xla")
    )
    if terms == 10**5 and name not in _MAY_DECLINE and is_supported():
        assert "@phijax_" in jax.jit(function).lower(*arrays).as_text()
    # Two orders of summing differ by chance, and XLA's order depends on the processor.
    assert ours <= 2 * xlas + 8, f"{ours:.1f} epsilons against XLA's {xlas:.1f}"


@pytest.mark.parametrize(
    ("shape", "axis"), [((1, 151_936), 1), ((1, 2**22), 1), ((2**19, 16), 0)], ids=str
)
def test_softmax_of_a_peaked_vocabulary_adds_up_to_1(shape, axis):
    logits = np.random.default_rng(0).standard_normal(shape, "float32")
    np.moveaxis(logits, axis, 0)[0] = 18
    totals = np.asarray(px.softmax(logits, axis)).sum(axis, "float64")
    np.testing.assert_allclose(totals, 1, atol=16 * _EPSILON)


@pytest.mark.skipif(not is_supported(), reason="no kernels are written for this machine")
def test_layer_norm_keeps_its_digits_at_any_mean():
    """A mean below the deviation takes one pass, and a larger one takes two."""
    means = np.float32([0, 0.9, 1.1, -3, 30, 1e3, -1e5])[:, None]
    x = np.random.default_rng(0).standard_normal((len(means), 200), "float32") + means
    centred = x - x.mean(1, "float64", keepdims=True)
    right = centred / centred.std(1, keepdims=True)
    np.testing.assert_allclose(px.layer_norm(x, epsilon=0), right, 4 * _EPSILON, 4 * _EPSILON)


@pytest.mark.parametrize(("size", "value"), [(4096, 1000.1), (200_704, 10.1)])
def test_layer_norm_of_a_constant_is_0(size, value):
    assert not px.layer_norm(np.full((2, size), value, "float32")).any()
