"""The three products of a convolution, in checked mode, against sums in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.definitions.conv import conv_filter_grad, convolve, convolve_back
from phijax.lowering.cpu.native.target import use_target
from tests.lowering.cpu.native.kernels.test_products import (
    convolved,
    convolved_back,
    each_tap,
    geometry,
    normal,
    random_geometry,
    spoil,
)
from tests.lowering.cpu.native.support import assert_close, compile_for_other_targets, run


def filter_gradient(x, y, g):
    padded = np.pad(x.astype(float), [(0, 0), *g.padding, (0, 0)])
    padded, y = (a.reshape(*a.shape[:3], g.groups, -1) for a in (padded, y))
    taps = [np.einsum("nhwgi,nhwgo->goi", padded[window], y) for _, window in each_tap(g)]
    return np.stack(taps, -1).reshape(-1, padded.shape[-1], *g.kernel)


def products(g):
    return lambda x, w, y: (convolve(x, w, g), convolve_back(y, w, g), conv_filter_grad(x, y, g))


def operands(rng, g, images, inputs, outputs):
    x = normal(rng, images, *g.sizes, g.groups * inputs)
    y = normal(rng, images, *g.out_shape, g.groups * outputs)
    return x, normal(rng, g.groups * outputs, inputs, *g.kernel), y


def check(g, x, w, y, layout="NHWC", tolerance=2e-6):
    with np.errstate(invalid="ignore"):
        want = [convolved(x, w, g), convolved_back(y, w, g), filter_gradient(x, y, g)]
    if layout == "NCHW":
        x, y, *want[:2] = (np.moveaxis(a, -1, 1) for a in (x, y, *want[:2]))
    function = products(g._replace(layout=layout))
    assert {choice.variant for choice in px.lowering.explain(function, x, w, y)} == {"native"}
    for got, expected in zip(run(function, x, w, y), want, strict=True):
        assert_close(got, expected, tolerance)


def check_random(seed, kind):
    rng = np.random.default_rng(seed)
    groups, inputs, outputs = {
        "dense": (1, *rng.integers(1, 90, 2)),
        "few inputs": (1, rng.integers(1, 5), rng.integers(1, 40)),
        "large groups": (2, *rng.integers(2, 24, 2)),
        "depthwise": (rng.integers(2, 40), 1, 1),
        "small groups": (rng.integers(4, 24), *rng.integers(1, 4, 2)),
    }[kind]
    kernel, strides = (tuple(rng.choice(n, 2).tolist()) for n in ([1, 2, 3, 3, 7], [1, 1, 1, 2, 3]))
    g = random_geometry(rng, kernel, strides, int(groups))
    x, w, y = operands(rng, g, rng.integers(1, 5), inputs, outputs)
    check(g, spoil(rng, x), w, y, ["NHWC", "NCHW"][seed % 2])


KINDS = ["dense", "few inputs", "large groups", "depthwise", "small groups"]


@pytest.mark.parametrize("kind", KINDS)
def test_some_geometries(kind):
    with use_target(checked=True):
        for seed in range(2):
            check_random(seed, kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dense", "depthwise", "small groups"])
def test_each_width(checked, kind):
    check_random(checked, kind)
    check_random(checked + 1, kind)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", KINDS)
def test_many_geometries(checked, kind):
    for seed in range(16):
        check_random(100 * checked + seed, kind)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("g", "images", "inputs", "outputs"),
    [
        (geometry((21, 19), (1, 1)), 3, 70, 37),
        (geometry((9, 8), (1, 1)), 2, 530, 128),
        (geometry((5, 6), (3, 3), (2, 2)), 50, 18, 20),
        (geometry((15, 12), (7, 4), (2, 3), ((3, 0), (5, 2))), 2, 2, 20),
        (geometry((70, 90), (3, 3), (2, 2), groups=20), 2, 1, 1),
        (geometry((9, 12), (13, 13), groups=33), 1, 1, 1),
    ],
    ids=["pointwise", "many weights", "many images", "phases", "many bands", "a large kernel"],
)
def test_jobs_of_several_blocks_and_tasks(g, images, inputs, outputs):
    with use_target(checked=True):
        for layout in ("NHWC", "NCHW"):
            check(g, *operands(np.random.default_rng(0), g, images, inputs, outputs), layout)


@pytest.mark.parametrize("width", [pytest.param(n, marks=pytest.mark.slow) for n in (4, 8)] + [16])
@pytest.mark.parametrize("dilations", [(1, 1), (2, 3)])
def test_winograd_also_with_an_infinity(width, dilations):
    g = geometry((23, 26), (3, 3), padding=((1, 1), (0, 2)), dilations=dilations)
    rng = np.random.default_rng(0)
    x, w, y = operands(rng, g, 4, 19, 35)
    with use_target(width=width, checked=True):
        assert "sum_tiles" in jax.jit(products(g)).lower(x, w, y).as_text()
        check(g, x, w, y, tolerance=1e-5)
        x[1, 5, 5, 3], y[2, 7, 9, 20] = np.inf, np.nan
        check(g, x, w, y, tolerance=1e-5)


def test_bfloat16_is_rounded_once():
    g = geometry((6, 7), (3, 3))
    arrays = [a.astype(jnp.bfloat16) for a in operands(np.random.default_rng(0), g, 2, 20, 17)]
    wide = run(products(g), *(a.astype(np.float32) for a in arrays))
    for got, want in zip(run(products(g), *arrays), wide, strict=True):
        np.testing.assert_array_equal(got, want.astype(jnp.bfloat16), strict=True)


def loss(w, x):
    return jnp.sin(px.conv2d(x, w, paddings=1, data_format="NHWC")).sum()


TRANSFORMED = {
    "grad": jax.grad(loss, (0, 1)),
    "jvp": lambda w, x: jax.jvp(loss, (w, x), (w, x)),
    "grad of grad": jax.grad(lambda w, x: (jax.grad(loss, 1)(w, x) ** 2).sum(), (0, 1)),
    "grad of vmap": jax.grad(lambda w, x: jax.vmap(loss, (None, 0))(w, x[:, None]).sum(), (0, 1)),
}


@pytest.mark.parametrize("name", TRANSFORMED)
def test_transformations_keep_the_kernels(name):
    x, w, _ = operands(np.random.default_rng(0), geometry((4, 5), (3, 3)), 2, 20, 17)
    function, w = TRANSFORMED[name], w / 10
    text = jax.jit(function).lower(w, x).as_text()
    assert "@phijax_" in text
    assert not any(name in text for name in ("stablehlo.convolution", "dot_general"))
    with px.lowering.use("xla"):
        want = run(function, w, x)
    jax.tree.map(lambda a, b: assert_close(a, b, 2e-5), run(function, w, x), want)


@pytest.mark.sweep
def test_other_processors():
    for g, channels in [(geometry((24, 24), (3, 3)), 32), (geometry((8, 8), (3, 3), groups=20), 1)]:
        arrays = operands(np.random.default_rng(0), g, 4, channels, channels)
        assert compile_for_other_targets(products(g), *arrays) >= 5
