"""Products of bytes and of half precision, in checked mode, against NumPy and the definitions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.definitions.fused import (
    fused_conv,
    fused_conv_sequence,
    fused_conv_transpose,
    fused_matmul,
)
from phijax.definitions.fused_layers import fused_elementwise, max_pool_levels
from phijax.definitions.spans import Spans
from phijax.lowering.cpu import backend
from phijax.lowering.cpu.backend import BACKEND
from phijax.lowering.cpu.native.kernels.conv import gradient_planner, planner
from phijax.lowering.cpu.native.kernels.conv.weights import PackedFilter
from phijax.lowering.cpu.native.kernels.gemm import narrow
from phijax.lowering.cpu.native.target import AARCH64, AVX512, host, use_target
from tests.lowering.cpu.native.kernels.test_products import (
    convolved,
    convolved_back,
    each_tap,
    geometry,
    normal,
    random_geometry,
    run_natively,
)
from tests.lowering.cpu.native.support import assert_close, run


@pytest.fixture(params=[(16, True), (8, False), (4, False)], ids=str)
def rng(request):
    """The narrower ones go without VNNI, as on AVX2."""
    width, has_dots = request.param
    kept = [
        x for x in host().features.split(",") if has_dots or not x.endswith(("vnni", "dotprod"))
    ]
    with use_target(host()._replace(features=",".join(kept)), width=width, checked=True):
        yield np.random.default_rng(width)


@pytest.fixture
def in_pairs(monkeypatch):
    """Without the instruction, it is emulated."""
    for module in (narrow, backend, planner, gradient_planner):
        monkeypatch.setattr(module, "multiplies_pairs", lambda x, *_: x.dtype == jnp.bfloat16)


def levels(rng, dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def rounded(x, dtype):
    return np.rint(x).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def both_ways(function, *arrays):
    got = run_natively(function, *arrays)
    with px.lowering.use("xla"):
        np.testing.assert_array_equal(got, run(function, *arrays))
    return got


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_sums_of_bytes_are_exact(rng, dtype):
    for rows, depth, columns in [(1, 1, 3), (53, 70, 3), (29, 2500, 42), (7, 128, 42)]:
        x, w = levels(rng, dtype, rows, depth), levels(rng, "int8", depth, columns)
        x[0], w[:, 0], w[:, 1] = np.iinfo(dtype).max, -128, 127  # These would saturate 16 bits.
        packed = BACKEND.pack_matrix(w.astype("float32"), w)
        # The float weights are not read.
        got = run_natively(lambda *xs: fused_matmul(*xs, (), None), x, np.float32(0 * w), packed)
        np.testing.assert_array_equal(got, (x.astype(int) @ w).astype("float32"))


def test_convolutions_of_bytes(rng):
    """The scales are powers of two, so every step is exact, ties included."""
    for kernel, inputs, outputs, groups, dtype, from_nchw in [
        ((3, 3), 3, 18, 1, "int8", True),
        ((2, 3), 7, 18, 1, "uint8", False),
        ((3, 1), 10, 36, 2, "uint8", False),
        ((3, 3), 18, 18, 18, "int8", False),
        ((5, 2), 3, 3, 3, "uint8", False),
    ]:
        g = random_geometry(rng, kernel, (1, 2), groups)
        x, w = (
            levels(rng, dtype, 2, *g.sizes, inputs),
            levels(rng, "int8", outputs, inputs // groups, *kernel),
        )
        filter = np.float32(w * rng.choice([2.0**-8, -(2.0**-9)], (outputs, 1, 1, 1)))
        residual = levels(rng, "uint8", 2, *g.out_shape, outputs)
        got = both_ways(
            lambda *xs, g=g, t=dtype, n=from_nchw: fused_conv(*xs, g, px.add, from_nchw=n, dtype=t),
            np.moveaxis(x, -1, 1) if from_nchw else x,
            *(filter, BACKEND.pack_filter(filter, g.strides, g.dilations, groups, w), [residual]),
        )
        np.testing.assert_array_equal(got, rounded(convolved(x, filter, g) + residual, dtype))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_depthwise_sums_are_those_of_integers(rng, dtype):
    for _ in range(4):
        g = random_geometry(rng, (7, 3), (2, 1), 18)
        x, w = levels(rng, dtype, 2, *g.sizes, 18), levels(rng, "int8", 18, 1, 7, 3)
        packed = BACKEND.pack_filter(np.float32(w), g.strides, g.dilations, 18, w)
        got = run_natively(
            lambda *xs, g=g: fused_conv(*xs, (), g, None), x, np.float32(0 * w), packed
        )
        np.testing.assert_array_equal(got, convolved(x, w, g))


def test_transposed_convolutions_of_bytes(rng):
    tiling = geometry((6, 10), (2, 2), (2, 2), ((0, 0), (0, 0)))
    for g, inputs, outputs, dtype, result in [
        (tiling, 7, 18, "uint8", "int8"),
        (random_geometry(rng, (3, 4), (2, 2), 2), 16, 6, "int8", "uint8"),
        (random_geometry(rng, (3, 2), (1, 2), 3), 3, 3, "int8", "float32"),
    ]:
        y = levels(rng, dtype, 2, *g.out_shape, inputs)
        w = levels(rng, "int8", inputs, outputs // g.groups, *g.kernel)
        filter, bias = np.float32(w * 2.0**-8), np.arange(outputs, dtype="float32")
        packed = BACKEND.pack_transposed_filter(filter, g.groups, w)
        assert isinstance(packed, narrow.Levels) == (inputs > 3)
        got = both_ways(
            lambda *xs, g=g, t=result: fused_conv_transpose(*xs, g, px.add, dtype=t),
            *(y, filter, packed, [bias]),
        )
        want = convolved_back(y, filter, g) + bias
        np.testing.assert_array_equal(got, want if result == "float32" else rounded(want, result))


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 5), ("int8", 70)])
def test_max_pooling_of_bytes(rng, dtype, channels):
    x, is_flipped = levels(rng, dtype, 2, 7, 9, channels), np.arange(channels) % 3 == 0
    spans = Spans.sliding(7, 3, 2, 1, 4), Spans.adaptive(9, 4)
    got = both_ways(lambda *xs: max_pool_levels(*xs, spans), x, (-1 * is_flipped).astype(dtype))
    for i, j in np.ndindex(4, 4):
        window = x[:, max(2 * i - 1, 0) : 2 * i + 2, 9 * j // 4 : 9 * j // 4 + 3]
        want = np.where(is_flipped, window.min((1, 2)), window.max((1, 2)))
        np.testing.assert_array_equal(got[:, i, j], want)


def test_bytes_pass_between_the_stages_of_a_pipeline(rng, monkeypatch):
    calls, original = [], planner.convolve_in_bands
    monkeypatch.setattr(planner, "convolve_in_bands", lambda *xs: calls.append(xs) or original(*xs))
    sizes, dtypes = (96, 40), ["int8", None, "uint8", None]
    shapes = [(18, 5, 3, 3), (18, 18, 1, 1), (18, 1, 3, 3), (18, 18, 1, 1)]
    geometries = [geometry(sizes, shape[2:], groups=18 if shape[1] == 1 else 1) for shape in shapes]
    whole = [rng.integers(-4, 5, shape).astype("float32") for shape in shapes]
    packed = [
        BACKEND.pack_filter(w / 16, (1, 1), (1, 1), g.groups, w)
        for w, g in zip(whole, geometries, strict=True)
    ]
    want = x = levels(rng, "uint8", 2, *sizes, 5)
    for w, g, dtype in zip(whole, geometries, dtypes, strict=True):
        want = convolved(want, w / 16, g)
        want = rounded(want, dtype) if dtype else want
    got = run_natively(
        lambda *xs: fused_conv_sequence(*xs, [()] * 4, geometries, [None] * 4, dtypes=dtypes),
        *(x, [w / 16 for w in whole], packed),
    )
    assert calls
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_store_rounds_to_even_and_saturates(rng, dtype):
    x = np.float32([*np.arange(-300, 300, 0.5), 0.49999997, 1e30, np.inf, -np.inf])
    got = both_ways(lambda x: fused_elementwise(px.abs, [x], None, dtype), x)
    np.testing.assert_array_equal(got, rounded(abs(x), dtype))
    for place in (0, -1):
        spoiled = x.copy()
        spoiled[place] = np.nan
        with pytest.raises(jax.errors.JaxRuntimeError, match="NaN, which 8 bits cannot hold"):
            run_natively(lambda x: fused_elementwise(px.abs, [x], None, dtype), spoiled)


def test_lanes_beyond_the_end_are_no_nan(rng):
    x = np.float32([1, 2, 3])
    got = both_ways(lambda x: fused_elementwise(px.divide, [x, x], None, "int8"), x)
    np.testing.assert_array_equal(got, [1, 1, 1])


@pytest.mark.parametrize("change", [0.5, 300], ids=["between levels", "beyond 8 bits"])
def test_weights_that_are_no_levels_are_multiplied_as_floats(change):
    rng = np.random.default_rng(0)
    x, w = levels(rng, "uint8", 5, 9), np.float32(levels(rng, "int8", 9, 20))
    w[3, 4] += change
    arrays = x, w, BACKEND.pack_matrix(w, w)

    def product(*arrays):
        return fused_matmul(*arrays, (), None)

    np.testing.assert_array_equal(run_natively(product, *arrays), x @ w)
    assert "no whole levels" in str(*px.lowering.explain(product, *arrays))


def test_a_sum_that_would_overflow_32_bits_is_left_to_floats():
    x, w = np.full((1, 70_000), 255, "uint8"), np.full((70_000, 1), -128, "float32")
    got = run_natively(lambda *xs: fused_matmul(*xs, (), None), x, w, BACKEND.pack_matrix(w, w))
    assert_close(got, x.astype(float) @ w)


@pytest.mark.usefixtures("in_pairs")
def test_convolutions_of_bfloat16(rng):
    """An odd run must not meet its neighbour, which may be NaN. A single one stays float32."""
    for kernel, inputs, dtype in [
        ((2, 3), 6, "float32"),
        ((1, 1), 1100, "bfloat16"),
        ((1, 3), 3, "bfloat16"),
        ((2, 3), 3, "bfloat16"),
        ((2, 1), 1025, "bfloat16"),
    ]:
        g = geometry((5, 9), kernel)
        x, w = (
            normal(rng, *own).astype(jnp.bfloat16)
            for own in [(2, 5, 9, inputs), (18, inputs, *kernel)]
        )
        x[0, 2, 4, 0], x[1, 2, 4, -2] = np.nan, np.inf
        packed = BACKEND.pack_filter(w, g.strides, g.dilations, 1)
        assert (packed.narrow is None) == (kernel == (1, 3))
        got = run_natively(
            lambda *xs, g=g: fused_conv(*xs, (), g, None), x.astype(dtype), w, packed
        )
        assert_close(got, convolved(x, w.astype(float), g))


@pytest.mark.usefixtures("in_pairs")
@pytest.mark.parametrize(("kernel", "groups"), [((1, 1), 1), ((3, 2), 2)])
def test_the_op_multiplies_bfloat16_in_pairs(kernel, groups):
    """Small whole numbers make every sum exact."""
    rng, g = (
        np.random.default_rng(0),
        geometry((5, 7), kernel, padding=((0, 0),) * 2, groups=groups),
    )
    x, w = (rng.integers(-2, 3, own) for own in [(2, 5, 7, 6 * groups), (36, 6, *kernel)])
    with use_target(checked=True):
        got = run_natively(
            lambda x, w: px.conv2d(x, w, groups=groups),
            *(own.astype(jnp.bfloat16) for own in (np.moveaxis(x, -1, 1), w)),
        )
    np.testing.assert_array_equal(np.moveaxis(got, 1, -1).astype(float), convolved(x, w, g))


@pytest.mark.usefixtures("in_pairs")
@pytest.mark.parametrize(
    ("kernel", "strides", "groups", "layout"),
    [
        ((1, 1), (1, 1), 1, "NCHW"),
        ((1, 1), (1, 1), 1, "NHWC"),
        ((3, 2), (1, 1), 2, "NHWC"),
        ((3, 3), (2, 2), 1, "NCHW"),
    ],
    ids=str,
)
def test_gradients_multiply_bfloat16_in_pairs(monkeypatch, kernel, strides, groups, layout):
    """Each exact sum is rounded once. The odd image is paired with zeros."""
    rng, g = (
        np.random.default_rng(0),
        geometry((9, 8), kernel, strides, ((0, 0),) * 2, (1, 1), groups),
    )
    shapes = (3, 9, 8, 18 * groups), (20 * groups, 18, *kernel), (3, *g.out_shape, 20 * groups)
    x, w, y = (rng.integers(-3, 4, own).astype(float) for own in shapes)
    dw = np.zeros_like(w)
    for tap, window in each_tap(g):
        grouped = (own.reshape(-1, groups, own.shape[-1] // groups) for own in (y, x[window]))
        dw[..., *tap] = np.einsum("ngo,ngi->goi", *grouped).reshape(w.shape[:2])

    def moved(x):
        return np.moveaxis(x, -1, 1) if layout == "NCHW" else x

    def pullback(x, w, y):
        conv = functools.partial(px.conv2d, strides=strides, groups=groups, data_format=layout)
        out, back = jax.vjp(conv, x, w)
        return jnp.concatenate([own.ravel() for own in (out, *back(y))])

    monkeypatch.setattr(gradient_planner, "in_float32", None)
    monkeypatch.setattr(gradient_planner, "widen", None)
    with use_target(checked=True):
        got = run_natively(pullback, *(own.astype(jnp.bfloat16) for own in (moved(x), w, moved(y))))
    want = moved(convolved(x, w, g)), moved(convolved_back(y, w, g)), dw
    np.testing.assert_array_equal(got, np.concatenate([*map(np.ravel, want)]).astype(got.dtype))


@pytest.mark.usefixtures("in_pairs")
@pytest.mark.parametrize("outlier", [1, 2**20])
def test_winograd_reads_bfloat16(monkeypatch, outlier):
    """An outlier makes it sum directly."""
    rng = np.random.default_rng(0)
    x, w = (normal(rng, *own).astype(jnp.bfloat16) for own in [(2, 23, 24, 32), (32, 32, 3, 3)])
    x[0, 5, 5, 0] *= outlier

    def pullback(x, w):
        out, back = jax.vjp(functools.partial(px.conv2d, paddings=1, data_format="NHWC"), x, w)
        return jnp.concatenate([own.ravel() for own in (out, *back(x))])

    with px.lowering.use("xla"):
        want = run(pullback, np.float32(x), np.float32(w))
    monkeypatch.setattr(planner, "convolve_directly", None)
    with use_target(checked=True):
        np.testing.assert_allclose(np.float32(run_natively(pullback, x, w)), want, 2**-7, 1e-3)


@pytest.mark.parametrize(
    "target",
    [
        AVX512._replace(features="+avx512vnni"),
        AVX512._replace(cpu="alderlake", features="+avxvnni", width=8),
        AVX512._replace(cpu="haswell", width=8),
        AARCH64._replace(features="+neon,+dotprod"),
        AARCH64,
    ],
    ids=lambda target: f"{target.cpu} {target.features}",
)
def test_bytes_compile_for_other_processors(target):
    x, w = np.zeros((9, 8), "uint8"), np.zeros((8, 16), "float32")
    panels = np.zeros((1, 2 * 16 // target.width, 4 * target.width), "int8")
    packed = narrow.Levels(panels, w[0], w[0].astype("int32"))
    with use_target(target):
        lowered = jax.jit(lambda *xs: fused_matmul(*xs, (), None, dtype="int8")).lower(x, w, packed)
    assert lowered.as_text().count("custom_call @phijax_") == 1  # Floats would be packed first.

    def depthwise(x, w, packed):
        y = fused_conv(x, w, PackedFilter(None, narrow=packed), (), g, None, dtype="uint8")
        return max_pool_levels(y, x[0, 0, 0], [Spans.adaptive(3, 2)] * 2)

    g, x = geometry((3, 3), (3, 3), groups=16), np.zeros((1, 3, 3, 16), "uint8")
    arrays = (
        x,
        np.zeros((16, 1, 3, 3), "float32"),
        packed._replace(panels=np.zeros((3, 64), "int8")),
    )
    with use_target(target):
        assert jax.jit(depthwise).lower(*arrays).as_text().count("custom_call @phijax_") == 2
