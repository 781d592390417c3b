"""The kernels of sparse products and convolution, against dense arithmetic."""

import jax
import numpy as np
import pytest

from phijax.definitions.sparse_conv import convolve_sites, find_neighbors
from phijax.definitions.sparse_products import Pattern, sparse_product
from phijax.lowering.cpu.native.target import use_target
from tests.lowering.cpu.native.support import assert_close, compile_for_other_targets, run

pytestmark = pytest.mark.usefixtures("x32")
_SWEPT = [pytest.mark.slow, pytest.mark.sweep]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def product_and_gradients(shape, is_compressed):
    def function(rows, columns, values, dense, cotangent):
        pattern = Pattern(rows, columns, shape, is_compressed)
        out, pullback = jax.vjp(lambda *xs: sparse_product(pattern, *xs, False), values, dense)
        return out, *pullback(cotangent)

    return function


@pytest.mark.parametrize("is_compressed", [True, False])
@pytest.mark.parametrize(
    ("width", "breadth"),
    [(4, 1), (4, 37), (16, 64)]
    + [pytest.param(w, n, marks=_SWEPT) for w in (8, 16) for n in (1, 3, 16, 130, 1500)],
)
def test_products(width, breadth, is_compressed):
    """One row has a third of the entries, many have none, and padding holds NaN."""
    random, shape, count = np.random.default_rng(0), (300, 200), 30_000 if breadth < 99 else 3000
    rows = np.sort(np.where(random.random(count) < 0.3, 7, random.integers(2, 99, count) * 3))
    columns, values = random.integers(0, 199, count), normal(count)
    columns[::50], columns[1::50] = 200, -1
    is_present, dense, cotangent = (
        columns % 200 == columns,
        normal(200, breadth),
        normal(300, breadth),
    )
    matrix = np.zeros(shape)
    np.add.at(matrix, (rows[is_present], columns[is_present]), values[is_present])
    samples = np.where(is_present, (cotangent @ dense.T.astype(float))[rows, columns % 200], 0)
    expected = matrix @ dense, samples, matrix.T @ cotangent
    values[~is_present], dense[199], cotangent[0] = np.nan, np.inf, np.nan
    index = np.searchsorted(rows, np.arange(301)) if is_compressed else rows
    with use_target(width=width, checked=True):
        function = product_and_gradients(shape, is_compressed)
        results = run(function, index, columns, values, dense, cotangent)
    for actual, own in zip(results, expected, strict=True):
        assert_close(actual, own, 1e-5)


def test_any_offsets_stay_within_the_buffers():
    random = np.random.default_rng(0)
    offsets = random.choice([-(2**31), -1, 0, 9, 2000, 4999, 5001, 2**31 - 1], 301)
    arrays = random.integers(-9, 209, 5000), normal(5000), normal(200, 37), normal(300, 37)
    with use_target(width=4, checked=True):
        results = run(product_and_gradients((300, 200), True), offsets, *arrays)
    assert all(np.isfinite(x).all() for x in results)


def convolution_and_gradients(sites, corners, taps, x, filter, cotangent):
    rulebook = find_neighbors(sites, corners, taps)
    out, pullback = jax.vjp(lambda *xs: convolve_sites(*xs, rulebook), x, filter)
    return rulebook, out, *pullback(cotangent)


def convolution_operands(channels, out_channels):
    random = np.random.default_rng(0)
    sites, corners = (random.choice(4000, count, replace=False) for count in (1500, 1300))
    sites[:3] = corners[:3] = -1
    arrays = normal(1500, channels), normal(4, channels, out_channels), normal(1300, out_channels)
    return sites, corners, np.array([0, 1, 70, 9000]), *arrays


@pytest.mark.parametrize(
    ("width", "channels", "out_channels"),
    [(4, 5, 19), (16, 16, 32), *(pytest.param(w, 1, 70, marks=_SWEPT) for w in (8, 16))],
)
def test_convolution(width, channels, out_channels):
    sites, corners, taps, x, filter, cotangent = operands = convolution_operands(
        channels, out_channels
    )
    meets = ((corners + taps[:, None])[..., None] == sites) & (corners >= 0)[:, None]
    gathered, spread = meets @ x.astype(float), meets.swapaxes(1, 2) @ cotangent.astype(float)
    expected = [np.where(meets.any(2), meets.argmax(2), 1500), (gathered @ filter).sum(0)]
    expected += [(spread @ filter.swapaxes(1, 2)).sum(0), gathered.swapaxes(1, 2) @ cotangent]
    x[:3] = cotangent[:3] = filter[3] = np.nan  # Nothing meets these.
    with use_target(width=width, checked=True):
        results = run(convolution_and_gradients, *operands)
    for actual, own in zip(results, expected, strict=True):
        assert_close(actual, own)


@pytest.mark.slow
def test_kernels_take_the_calls_on_other_processors():
    assert compile_for_other_targets(convolution_and_gradients, *convolution_operands(3, 5)) >= 6
    arrays = np.arange(4), np.arange(3), normal(3), normal(3, 5), normal(3, 5)
    assert compile_for_other_targets(product_and_gradients((3, 3), True), *arrays) == 3
