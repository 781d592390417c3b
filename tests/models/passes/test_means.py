"""Global average pooling becomes a mean."""

import functools

from phijax.model.passes.means import fuse_means
from tests.models.passes.support import ops_of


def test_global_pooling_is_a_mean(b, check):
    x = b.input("x", (2, 5, 4, 3))
    pool = functools.partial(b.pool2d, x=x, pooling_type="avg", data_format="NHWC")
    whole = [pool(kernel_size=[1, 1], adaptive=True), pool(kernel_size=[2], global_pooling=True)]
    others = [
        pool(kernel_size=[1, 1]),
        pool(kernel_size=[1, 2], adaptive=True),
        pool(kernel_size=[1, 1], adaptive=True, global_pooling=True),
        pool(kernel_size=[1, 1], adaptive=True, pooling_type="max"),
    ]
    assert ops_of(check([fuse_means], *whole, *others)) == ["fused_image_mean"] * 2 + ["pool2d"] * 4
