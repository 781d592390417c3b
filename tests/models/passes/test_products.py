"""Products take the steps around them."""

from phijax.model.passes.products import fuse_products
from tests.models.passes.support import fuse_elementwise


def test_products_take_their_neighbours(b, check):
    image = b.transpose(x=b.input("x", (2, 3, 4, 4)), perm=[0, 2, 3, 1])
    x = b.relu(
        x=b.conv2d(
            input=image, filter=b.weight("w", (8, 3, 3, 3)), paddings=[1], data_format="NHWC"
        )
    )
    scaled = b.multiply(x=b.input("excite", (2, 1, 1, 8)), y=x)
    y = b.tanh(
        x=b.scale(
            x=b.add(
                x=x,
                y=b.conv2d(input=scaled, filter=b.weight("v", (8, 8, 1, 1)), data_format="NHWC"),
            ),
            scale=0.01,
        )
    )
    y = b.add(
        x=b.matmul(x=y, y=b.weight("m", (5, 8)), transpose_y=True), y=b.weight("by row", (4, 5))
    )
    first, second, third = check([fuse_elementwise, fuse_products], y).body.nodes
    assert first.arguments["from_nchw"]
    assert second.arguments["input_scale"].name == "excite"
    assert third.op == "fused_matmul"
