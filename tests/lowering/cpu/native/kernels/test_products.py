"""The fused products, in checked mode, against sums in float64."""

import jax
import numpy as np
import pytest

import phijax as px
from phijax.definitions.conv import Geometry
from phijax.definitions.fused import (
    fused_conv,
    fused_conv_sequence,
    fused_conv_transpose,
    fused_matmul,
)
from phijax.lowering.cpu.backend import BACKEND
from phijax.lowering.cpu.native.kernels.conv import grouping, planner, winograd
from phijax.lowering.cpu.native.target import use_target
from tests.lowering.cpu.native.support import assert_close, compile_for_other_targets, run


def mixed(y, bias, residual, factor, gate):
    return px.add(px.multiply(px.relu(px.add(px.add(y, bias), residual)), factor), gate)


def mixed_in_numpy(y, bias, residual, factor, gate):
    return np.maximum(y + bias + residual, 0) * factor + gate


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def extras_for(rng, shape):
    """One of each kind."""
    per_image = (shape[0], *[1] * (len(shape) - 2), shape[-1])
    return [normal(rng, shape[-1]), normal(rng, *shape), normal(rng), normal(rng, *per_image)]


def spoil(rng, x):
    """In one case of three, puts in a NaN and infinities."""
    if rng.integers(3) == 0:
        x.flat[rng.integers(x.size, size=3)] = [np.nan, np.inf, -np.inf]
    return x


def geometry(sizes, kernel, strides=(1, 1), padding=None, dilations=(1, 1), groups=1):
    padding = padding or tuple((k // 2, k // 2) for k in kernel)
    return Geometry(sizes, kernel, strides, padding, dilations, groups, "NHWC")


def random_geometry(rng, kernel, strides, groups=1, dilations=None):
    dilations = dilations or tuple(rng.choice([1, 1, 2, 3], 2).tolist())
    padding = tuple(tuple(rng.integers(0, k + 1, 2).tolist()) for k in kernel)
    spans = [(k - 1) * d + 1 - sum(p) for k, d, p in zip(kernel, dilations, padding, strict=True)]
    sizes = tuple(max(span, 1) + int(rng.integers(14)) for span in spans)
    return geometry(sizes, kernel, strides, padding, dilations, groups)


def each_tap(g):
    for tap in np.ndindex(g.kernel):
        rows = zip(tap, g.dilations, g.strides, g.out_shape, strict=True)
        yield tap, (slice(None), *(slice(k * d, k * d + n * s, s) for k, d, s, n in rows))


def convolved(x, filter, g):
    padded = np.pad(x.astype(float), [(0, 0), *g.padding, (0, 0)])
    padded = padded.reshape(*padded.shape[:3], g.groups, -1)
    weights = filter.reshape(g.groups, -1, *filter.shape[1:])
    terms = (np.einsum("nhwgi,goi->nhwgo", padded[w], weights[..., *t]) for t, w in each_tap(g))
    return sum(terms).reshape(len(x), *g.out_shape, -1)


def convolved_back(y, filter, g):
    sizes = [size + sum(pair) for size, pair in zip(g.sizes, g.padding, strict=True)]
    padded = np.zeros((len(y), *sizes, g.groups, filter.shape[1]))
    weights = filter.reshape(g.groups, -1, *filter.shape[1:])
    grouped = y.astype(float).reshape(*y.shape[:3], g.groups, -1)
    for tap, window in each_tap(g):
        padded[window] += np.einsum("nhwgo,goi->nhwgi", grouped, weights[..., *tap])
    inside = (slice(p[0], p[0] + size) for size, p in zip(g.sizes, g.padding, strict=True))
    return padded[:, *inside].reshape(len(y), *g.sizes, -1)


def run_natively(function, *arrays):
    compiled = jax.jit(lambda *xs: function(*xs)).lower(*arrays)
    assert "custom_call @phijax_" in compiled.as_text()
    return np.asarray(compiled.compile()(*arrays))


def check_conv(rng, g, inputs, outputs, images=2, scaled=False, from_nchw=False, tolerance=2e-6):
    x = spoil(rng, normal(rng, images, *g.sizes, inputs))
    filter = normal(rng, outputs, inputs // g.groups, *g.kernel)
    extras = extras_for(rng, (images, *g.out_shape, outputs))
    scale = normal(rng, images, 1, 1, inputs) if scaled else None
    packed = (
        BACKEND.pack_filter(filter, g.strides, g.dilations, g.groups) if rng.integers(3) else None
    )
    got = run_natively(
        lambda x, f, p, e, s: fused_conv(x, f, p, e, g, mixed, s, from_nchw=from_nchw),
        np.moveaxis(x, -1, 1) if from_nchw else x,
        *(filter, packed, extras, scale),
    )
    want = mixed_in_numpy(convolved(x * scale if scaled else x, filter, g), *extras)
    assert_close(got, want, tolerance)


@pytest.fixture
def rng(checked):
    with np.errstate(invalid="ignore"):
        yield np.random.default_rng(checked)


def test_matmul(rng):
    sizes = [(1, 1, 3), (1, 70, 200), (7, 3, 18), (53, 1100, 42), (400, 12, 88), (29, 600, 8)]
    for rows, depth, columns in sizes:
        x, w = spoil(rng, normal(rng, 2, rows, depth)), normal(rng, depth, columns)
        extras = extras_for(rng, (2, rows, columns))
        got = run_natively(
            lambda *xs: fused_matmul(*xs, mixed), x, w, BACKEND.pack_matrix(w), extras
        )
        assert_close(got, mixed_in_numpy(x.astype(float) @ w, *extras))


def test_matmul_with_a_long_epilogue_and_no_packed_weights(rng):
    x, w = normal(rng, 19, 5), normal(rng, 5, 30)
    got = run_natively(lambda x, w: fused_matmul(x, w, None, (), px.tanh), x, w)
    assert_close(got, np.tanh(x.astype(float) @ w))


def test_pointwise(rng):
    for inputs, outputs, scaled in [(3, 18, False), (42, 3, True), (19, 88, True)]:
        check_conv(rng, geometry((9, 11), (1, 1)), inputs, outputs, scaled=scaled)


def test_dense_and_grouped(rng):
    for inputs, outputs, groups in [(3, 18, 1), (5, 3, 1), (12, 54, 3), (4, 12, 4), (530, 18, 1)]:
        for _ in range(2):
            kernel, strides = (tuple(rng.integers(1, most, 2).tolist()) for most in (5, 4))
            check_conv(rng, random_geometry(rng, kernel, strides, groups), inputs, outputs)
    check_conv(rng, geometry((5, 5), (3, 3), (2, 2)), 70, 288, images=1, scaled=True)


@pytest.mark.parametrize("planes", [1, 3, 5])
def test_from_nchw(rng, planes):
    check_conv(rng, geometry((21, 37), (3, 3), (2, 2)), planes, 18, from_nchw=True)


@pytest.mark.parametrize(
    ("kernel", "stride", "channels"),
    [((3, 3), 1, 42), ((5, 5), 2, 18), ((2, 7), 3, 17), ((3, 1), 2, 3)],
)
def test_depthwise(rng, kernel, stride, channels):
    for _ in range(4):
        g = random_geometry(rng, kernel, (int(rng.integers(1, 4)), stride), channels)
        check_conv(rng, g, channels, channels)


def test_winograd(rng):
    for inputs, outputs in [(16, 18), (42, 18), (19, 88), (17, 288)] * 2:
        g = random_geometry(rng, (3, 3), (1, 1), dilations=(1, 1))
        g = g._replace(sizes=tuple(size + 9 for size in g.sizes))
        check_conv(rng, g, inputs, outputs, tolerance=1e-5)


@pytest.mark.parametrize(
    ("kernel", "strides", "dilations", "inputs"),
    [
        ((3, 3), (1, 1), (2, 5), 19),
        ((5, 5), (1, 1), (1, 2), 16),
        ((9, 7), (1, 1), (1, 1), 67),
        ((5, 6), (2, 2), (1, 3), 16),
        ((3, 8), (2, 3), (2, 1), 16),
        ((2, 2), (1, 1), (1, 2), 48),
        ((4, 7), (2, 2), (1, 1), 48),
    ],
)
def test_winograd_in_parts(rng, monkeypatch, kernel, strides, dilations, inputs):
    tried = []
    monkeypatch.setattr(winograd, "pays", lambda *_: not tried.append(True))
    for _ in range(2):
        g = random_geometry(rng, kernel, strides, dilations=dilations)
        g = g._replace(sizes=tuple(size + 9 for size in g.sizes))
        check_conv(rng, g, inputs, max(inputs, 18), tolerance=1e-5)
    assert tried


def random_sequence(rng, sizes, channels, kinds):
    layers = []
    for kind, outputs in kinds:
        kernel, strides = (1, 1), (1, 1)
        if kind != "pointwise":
            kernel, strides = (int(rng.integers(1, 5)), 3), (int(rng.choice([1, 1, 2, 3])), 1)
        groups = channels if kind == "depthwise" else 1
        dilations = (int(rng.integers(1, 3)) if groups > 1 else 1, 1)
        padding = tuple(tuple(rng.integers(0, k + (k > 1), 2).tolist()) for k in kernel)
        g = geometry(sizes, kernel, strides, padding, dilations, groups)
        layers.append((normal(rng, outputs, channels // groups, *kernel) / 3, g))
        sizes, channels = g.out_shape, outputs
    return layers


@pytest.mark.parametrize(
    ("first", "kinds"),
    [
        ("nchw", [("dense", 18), ("depthwise", 18), ("pointwise", 3), ("dense", 18)]),
        ("scaled", [("pointwise", 18), ("depthwise", 18), ("depthwise", 18), ("pointwise", 3)]),
    ],
)
def test_sequences(rng, monkeypatch, first, kinds):
    def one_group(layers, images):
        yield grouping.Group(layers, band=int(rng.integers(1, 5)), tasks=int(rng.integers(1, 8)))

    monkeypatch.setattr(planner, "group_layers", one_group)
    for _ in range(3):
        x = spoil(rng, normal(rng, 2, 150, 11, 3))
        scale = normal(rng, 2, 1, 1, 3) if first == "scaled" else None
        check_sequence(rng, x, scale, random_sequence(rng, x.shape[1:3], 3, kinds), first == "nchw")


def check_sequence(rng, x, scale, layers, from_nchw):
    filters, geometries = zip(*layers, strict=True)
    packed = [BACKEND.pack_filter(f, g.strides, g.dilations, g.groups) for f, g in layers]
    extras = [extras_for(rng, (len(x), *g.out_shape, len(f))) for f, g in layers]
    rest = geometries, [mixed] * len(layers)
    got = run_natively(
        lambda s, *xs: fused_conv_sequence(*xs, *rest, s, from_nchw=from_nchw),
        *(scale, np.moveaxis(x, -1, 1) if from_nchw else x, filters, packed, extras),
    )
    want = x if scale is None else x * scale
    for (filter, g), own in zip(layers, extras, strict=True):
        want = mixed_in_numpy(convolved(want, filter, g), *own)
    assert_close(got, want)


def test_a_long_sequence_is_grouped_by_its_sizes():
    rng, kinds = np.random.default_rng(0), [("depthwise", 18), ("pointwise", 18)] * 4
    x = normal(rng, 2, 400, 40, 18)
    with use_target(width=16, checked=True):
        check_sequence(rng, x, None, random_sequence(rng, x.shape[1:3], 18, kinds), False)


def test_transposed(rng):
    tiling = geometry((10, 70), (2, 2), (2, 2), ((0, 0), (0, 0)))
    cases = [(tiling, 24, 1), (tiling, 7, 9), (tiling._replace(groups=2), 6, 18)]
    for groups in (1, 1, 1, 3, 3):
        kernel, strides = (tuple(rng.integers(1, most, 2).tolist()) for most in (5, 4))
        cases.append((random_geometry(rng, kernel, strides, groups), 6, 21))
    for g, inputs, outputs in cases:
        y = spoil(rng, normal(rng, 2, *g.out_shape, inputs))
        filter = normal(rng, inputs, outputs // g.groups, *g.kernel)
        packed = BACKEND.pack_transposed_filter(filter, g.groups)
        packed = packed if rng.integers(3) else None
        extras = extras_for(rng, (2, *g.sizes, outputs))
        got = run_natively(
            lambda *xs, g=g: fused_conv_transpose(*xs, g, mixed), y, filter, packed, extras
        )
        assert_close(got, mixed_in_numpy(convolved_back(y, filter, g), *extras))


@pytest.mark.parametrize(("rows", "depth", "columns"), [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_empty_arrays(rows, depth, columns):
    x, w = np.ones((rows, depth), np.float32), np.ones((depth, columns), np.float32)
    got = run(
        lambda x, w, packed: fused_matmul(x, w, packed, (), None), x, w, BACKEND.pack_matrix(w)
    )
    np.testing.assert_array_equal(got, x @ w)


def test_weights_that_were_packed_for_another_processor_are_packed_again():
    rng = np.random.default_rng(0)
    x, w = normal(rng, 9, 5), normal(rng, 5, 40)
    with use_target(width=4):
        packed = BACKEND.pack_matrix(w)
    with use_target(width=8, checked=True):
        assert_close(run_natively(lambda *xs: fused_matmul(*xs, (), None), x, w, packed), x @ w)


def test_every_kernel_compiles_for_other_processors():
    def layers(x):
        ones = jax.numpy.ones
        x = fused_conv(
            x, ones((18, 3, 3, 3)), None, (), geometry((20, 20), (3, 3)), None, from_nchw=True
        )
        for kernel, groups in [(3, 1), (3, 18), (1, 1)]:
            g = geometry((20, 20), (kernel, kernel), groups=groups)
            filter = ones((18, 18 // groups, kernel, kernel))
            x = fused_conv(x, filter, None, (), g, px.relu, ones((2, 1, 1, 18)))
        x = fused_conv_transpose(x, filter, None, (), g, px.relu)
        filters = [ones((18, 18, 2, 2)), ones((18, 1, 1, 1)), filter]
        steps = [geometry((20, 20), (2, 2), padding=((0, 1), (0, 1))), g._replace(groups=18), g]
        return fused_conv_sequence(x, filters, [None] * 3, [()] * 3, steps, [px.relu] * 3)

    with jax.enable_x64(False):
        x = np.ones((2, 3, 20, 20), np.float32)
        compile_for_other_targets(layers, x)
        text = jax.jit(layers).lower(x).as_text()
    for name in ("convolve", "winograd", "depthwise", "matmul", "transposed", "pipeline", "move"):
        assert f"custom_call @phijax_{name}_" in text
