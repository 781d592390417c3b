"""Convolutions join into sequences."""

from phijax.model.passes.products import fuse_products
from phijax.model.passes.sequences import fuse_sequences
from tests.models.passes.support import fuse_elementwise


def test_convolutions_that_feed_only_each_other_join(b, check):
    def conv(x, name, size, groups=1):
        filter = b.weight(name, b.rng.uniform(-0.3, 0.3, (8, 8 // groups, size, size)).astype("f"))
        given = {"paddings": [size // 2], "groups": groups, "data_format": "NHWC"}
        return b.conv2d(input=x, filter=filter, **given)

    x = b.input("x", (2, 90, 40, 8))
    block = b.add(x=x, y=conv(b.relu(x=conv(conv(x, "a", 3), "b", 3, 8)), "c", 1))
    shared = conv(block, "d", 1)
    y = b.multiply(x=shared, y=conv(shared, "e", 1))
    by_row = b.add(x=conv(y, "f", 1), y=b.weight("no kernel takes this", (40, 1)))
    passes = [fuse_elementwise, fuse_products, fuse_sequences]
    first, second = check(passes, conv(by_row, "g", 1)).body.nodes
    assert [layer["filter"].name for layer in first.arguments["layers"]] == [*"abcd"]
    assert [layer["filter"].name for layer in second.arguments["layers"]] == [*"efg"]
