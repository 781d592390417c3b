"""A 1 x 1 convolution moves ahead of the upsampling that it reads."""

import numpy as np
import pytest

from phijax.model.passes.resizing import convolve_before_resizing
from tests.models.passes.support import ops_of


def resized(b, name, shape, scale, op="nearest_interp"):
    return getattr(b, op)(x=b.input(name, shape), scale=[scale] * 2, data_format="NHWC")


def mixed(b, x, channels, **attributes):
    filter = b.weight("w", (5, channels, 1, 1))
    return b.conv2d(input=x, filter=filter, data_format="NHWC", **attributes)


def test_each_part_of_a_concatenation_is_convolved_at_its_own_size(b, check):
    parts = [
        b.input("first", (2, 8, 12, 3)),
        resized(b, "half", (2, 4, 6, 32), 2.0),
        b.input("third", (2, 8, 12, 7)),
        resized(b, "quarter", (2, 2, 3, 40), 4.0, "bilinear_interp"),
    ]
    graph = check([convolve_before_resizing], mixed(b, b.concat(x=parts, axis=3), 82))
    read = [node.arguments["input"].shape for node in graph.body.nodes if node.op == "conv2d"]
    assert read == [(2, 4, 6, 32), (2, 2, 3, 40), (2, 8, 12, 10)]


def test_with_no_concatenation(b, check):
    graph = check([convolve_before_resizing], mixed(b, resized(b, "x", (1, 3, 2, 32), 2.0), 32))
    assert ops_of(graph) == ["conv2d", "nearest_interp"]


@pytest.mark.parametrize(
    ("scale", "attributes"), [(0.5, {}), (2.0, {"paddings": [1]}), (2.0, {"strides": [2, 2]})]
)
def test_what_shrinks_pads_or_strides_stays(b, check, scale, attributes):
    y = mixed(b, resized(b, "x", (1, 4, 6, 32), scale), 32, **attributes)
    assert ops_of(check([convolve_before_resizing], y)) == ["nearest_interp", "conv2d"]


def test_parts_that_do_not_line_up_are_still_refused(b):
    parts = [resized(b, "small", (1, 1, 1, 32), 2.0), b.input("large", (1, 2, 2, 4))]
    model = b.model(mixed(b, b.concat(x=parts, axis=3), 36))
    with pytest.raises(ValueError, match="concat"):
        model(b.arrays[0], np.ones((1, 1, 1, 4), "float32"))
