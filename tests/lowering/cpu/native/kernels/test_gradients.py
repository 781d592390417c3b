"""Products, norms and pooling with their gradients, in checked mode, against XLA in float64."""

import functools

import jax
import numpy as np
import pytest

import phijax as px
from phijax.grad.fused import differentiable_elementwise
from phijax.lowering.cpu.native.target import use_target
from tests.lowering.cpu.native.kernels.test_products import normal
from tests.lowering.cpu.native.support import assert_close, run


def with_gradients(function):
    def both(*arrays):
        out, pullback = jax.vjp(function, *arrays)
        cotangent = normal(np.random.default_rng(1), *out.shape).astype(out.dtype)
        return out, *pullback(cotangent)

    return both


def check(function, arrays, kernel, tolerance=3e-6):
    both = with_gradients(function)
    assert f"@phijax_{kernel}_" in jax.jit(both).lower(*arrays).as_text()
    with jax.enable_x64(True), px.lowering.use("xla"):
        want = run(both, *(x.astype(np.float64) for x in arrays))
    for got, expected in zip(run(both, *arrays), want, strict=True):
        assert_close(got, expected, tolerance)


def batch_norm(layout):
    def train(x, scale, bias):
        old = np.ones(len(scale), x.dtype)
        return px.batch_norm(x, old, old, scale, bias, is_test=False, data_format=layout).out

    return train


def group_norm(layout):
    return functools.partial(px.group_norm, groups=5, data_format=layout)


def pool(layout, kind, *args, **options):
    return lambda x: px.pool2d(x, *args, pooling_type=kind, data_format=layout, **options)


def depthwise(groups, padding):
    return functools.partial(px.conv2d, paddings=padding, groups=groups, data_format="NHWC")


def volumes(strides, paddings, dilations=1, groups=1, layout="NCDHW"):
    options = {"dilations": dilations, "groups": groups, "data_format": layout}
    return functools.partial(px.conv3d, strides=strides, paddings=paddings, **options)


def matmul(*flags):
    return lambda x, y: px.matmul(x, y, *flags)


CASES = {
    "dense": (px.linear_v2, [(3, 67, 45), (45, 70), (70,)], "sum_outer_products"),
    "dense, transposed": (matmul(False, True), [(210, 130), (9, 130)], "sum_outer_products"),
    "outer sum": (matmul(True), [(33, 150), (33, 140)], "sum_outer_products"),
    "stacks": (matmul(), [(2, 3, 17, 20), (2, 3, 20, 35)], "batched_matmul"),
    "stacks, transposed": (matmul(True, True), [(2, 20, 17), (2, 35, 20)], "batched_matmul"),
    "depthwise": (depthwise(19, [1, 0]), [(2, 6, 11, 19), (19, 1, 3, 5)], "depthwise"),
    "depthwise, few": (depthwise(3, 1), [(2, 5, 7, 3), (3, 1, 3, 2)], "depthwise"),
    "volumes": (volumes(1, 1), [(2, 3, 4, 5, 6), (20, 3, 3, 3, 2)], "convolve"),
    "volumes, NDHWC": (
        volumes([2, 1, 2], [2, 0, 0, 1, 1, 1], [2, 1, 1], 2, "NDHWC"),
        [(2, 8, 4, 5, 6), (34, 3, 2, 2, 3)],
        "convolve",
    ),
    "volumes, transposed": (
        lambda x, filter: px.conv3d_transpose(x, filter, 2),
        [(1, 17, 3, 2, 4), (17, 5, 3, 2, 2)],
        "transposed",
    ),
    "signals": (
        lambda x, filter: px.conv2d(x, filter, [1, 2], [0, 4]),
        [(2, 5, 1, 3001), (18, 5, 1, 9)],
        "convolve",
    ),
    "batch norm, NHWC": (batch_norm("NHWC"), [(5, 23, 21, 37), (37,), (37,)], "sum_columns"),
    "batch norm, NCHW": (batch_norm("NCHW"), [(5, 3, 61, 47), (3,), (3,)], "sum_planes"),
    "batch norm, tiny planes": (batch_norm("NCHW"), [(9, 7, 3, 1), (7,), (7,)], "sum_columns"),
    "group norm, NCHW": (group_norm("NCHW"), [(2, 15, 7, 9), (15,), (15,)], "sum_planes"),
    "group norm, NHWC": (group_norm("NHWC"), [(2, 17, 9, 15), (15,), (15,)], "sum_columns"),
    "layer norm": (px.layer_norm, [(3, 70, 83), (83,), (83,)], "norm_grad"),
    "layer norm, plain": (px.layer_norm, [(2, 1100)], "norm_grad"),
    "RMS norm": (lambda *xs: px.rms_norm(*xs).y, [(40, 3), (3,)], "norm_grad"),
    "softmax": (px.softmax, [(5, 7, 43)], "softmax_grad"),
    "log-softmax": (px.log_softmax, [(5, 1043)], "log_normaliser"),
    "resizing": (
        lambda x: px.bilinear_interp(x, out_h=11, out_w=4),
        [(2, 3, 5, 9)],
        "narrow_pixels",
    ),
    "max pool, NHWC": (pool("NHWC", "max", 3, 2, 1), [(1, 37, 250, 19)], "pool_grad"),
    "max pool, NCHW": (pool("NCHW", "max", 2, 3, ceil_mode=True), [(1, 3, 9, 7)], "pool_grad"),
    "mean pool, NHWC": (pool("NHWC", "avg", [3, 2], 1, 1), [(2, 8, 9, 3)], "pool_grad"),
    "mean pool, in bands": (pool("NCHW", "avg", 3, adaptive=True), [(1, 2, 23, 400)], "pool_grad"),
    "mean pool, NCHW": (pool("NCHW", "avg", 5, adaptive=True), [(3, 7, 43, 99)], "pool_grad"),
}


def check_case(name):
    function, shapes, kernel = CASES[name]
    rng = np.random.default_rng(0)
    check(function, [normal(rng, *shape) + 1 for shape in shapes], kernel)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_at_the_host_width(name):
    with use_target(checked=True):
        check_case(name)


@pytest.mark.sweep
@pytest.mark.parametrize("name", CASES)
def test_at_each_width(checked, name):
    check_case(name)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -0.0])
def test_the_first_maximum_or_nan_gets_the_gradient(odd):
    rng = np.random.default_rng(0)
    x = rng.choice(np.float32([0, 1, 1, -np.inf, -np.inf, -np.inf, odd]), (2, 9, 9, 20))
    check(pool("NHWC", "max", 3, 2, 1), [x], "pool_grad")


def gated(x, gate, residual, bias, factor, skip):
    return px.hardswish(px.add(px.add(px.multiply(x, gate), residual), bias)) * factor + skip


@pytest.mark.slow
@pytest.mark.parametrize("channels", [21, 6, 1])
def test_a_run_of_elementwise_ops(channels):
    """Rows of 6 channels are joined into whole vectors, and those of 1 are summed as planes."""
    rng, full = np.random.default_rng(0), (3, 9, 80, channels)
    shapes = full, (3, 1, 1, channels), full, (channels,), (1,), full
    arrays = [normal(rng, *shape) for shape in shapes]
    with use_target(checked=True):
        got = run(with_gradients(lambda *xs: differentiable_elementwise(gated, xs)), *arrays)
    with jax.enable_x64(True):
        exact = run(with_gradients(gated), *(x.astype("float64") for x in arrays))
    jax.tree.map(lambda x, y: assert_close(x, np.float32(y)), got, exact)


def test_batch_statistics_keep_their_digits_over_many_rows():
    x = normal(np.random.default_rng(0), 500_000, 2) + 1000
    old = np.zeros(2, np.float32)
    results = px.batch_norm(x, old, old, is_test=False, momentum=0.0)
    np.testing.assert_allclose(results.mean_out, x.mean(0, float), rtol=3e-7)
    np.testing.assert_allclose(results.variance_out, x.var(0, float), rtol=1e-6)
