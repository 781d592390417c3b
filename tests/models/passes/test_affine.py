"""Scales and shifts fold into the product before them."""

import pytest

from phijax.model.passes.affine import fold_affine
from tests.models.passes.support import ops_of


def batch_norm(b, x, channels):
    given = {
        name: b.weight(f"{name}{len(b.nodes)}", (channels,))
        for name in ("mean", "variance", "scale", "bias")
    }
    return b.batch_norm(x=x, **given, data_format="NHWC")


@pytest.mark.parametrize("product", ["conv2d", "conv2d_transpose", "matmul", "matmul transposed"])
def test_affine_layers_fold(b, check, product):
    x = b.input("x", (2, 4, 4, 3))
    if product == "conv2d":
        x = b.conv2d(input=x, filter=b.weight("w", (5, 3, 2, 2)), data_format="NHWC")
    elif product == "conv2d_transpose":
        x = b.conv2d_transpose(x=x, filter=b.weight("w", (3, 5, 2, 2)), data_format="NHWC")
    else:
        is_transposed = product != "matmul"
        x = b.matmul(
            x=x, y=b.weight("w", (5, 3) if is_transposed else (3, 5)), transpose_y=is_transposed
        )
    x = batch_norm(b, b.add(x=x, y=b.weight("b", (1, 1, 1, 5))), 5)
    x = b.scale(
        x=b.multiply(x=b.weight("gain", (1,)), y=x), scale=3.0, bias=0.5, bias_after_scale=False
    )
    assert ops_of(check([fold_affine], x)) == [product.split()[0], "add"]


def test_what_does_not_fold(b, check):
    x = b.conv2d(
        input=b.input("x", (2, 4, 4, 3)), filter=b.weight("w", (1, 3, 1, 1)), data_format="NHWC"
    )
    shared = b.conv2d(input=x, filter=b.weight("v", (4, 1, 1, 1)), data_format="NHWC")
    by_row = b.multiply(
        x=b.conv2d(input=x, filter=b.weights[-1], data_format="NHWC"), y=b.weight("r", (4, 1))
    )
    widened = b.multiply(x=b.matmul(x=x, y=b.weight("m", (1, 1))), y=b.weight("c", (4,)))
    graph = check([fold_affine], shared, batch_norm(b, shared, 4), by_row, widened)
    assert ops_of(graph).count("multiply") == 3
