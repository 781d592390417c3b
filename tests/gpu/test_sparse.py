"""Sparse products and a small point-cloud network on a GPU, against the CPU."""

import jax
import pytest

import phijax as px
from tests.gpu.support import on_both
from tests.sparse.support import array, tensor
from tests.support import assert_close

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x32")]


def test_values_and_gradients():
    def loss(w, kernel, matrix, cloud):
        scores = px.sparse.softmax(px.sparse.masked_matmul(w, w.T, matrix))
        cloud = px.sparse.conv3d(px.sparse.conv3d(cloud, kernel, subm=True), kernel, 1, size=500)
        return ((scores @ w) ** 2).mean() + (cloud.values**2).mean()

    def run():
        arrays = array((40, 8), dtype="float32"), array((3, 3, 3, 4, 4), dtype="float32") - 0.5
        matrix = tensor("padded csr", (40, 40), dtype="float32")
        cloud = tensor("messy coo", (2, 5, 6, 7, 4), dense_axes=1, dtype="float32")
        return jax.jit(jax.value_and_grad(loss, (0, 1)))(*arrays, matrix, cloud)

    assert_close(*on_both(run), loosely=8)
