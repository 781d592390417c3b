"""Images keep their channels last."""

import pytest

from phijax.model.passes.layout import to_channels_last
from tests.models.passes.support import ops_of


def test_images_stay_channels_last(b, check):
    x = b.conv2d(input=b.input("x", (2, 3, 6, 5)), filter=b.weight("w", (4, 3, 1, 1)))
    x = b.add(x=b.relu(x=x), y=b.weight("bias", (4, 1, 1)))
    left, right = b.split_with_num(x=b.pool2d(x=x, kernel_size=[2, 2]), num=2, axis=1)
    x = b.softmax(x=b.concat(x=[right, left, b.input("y", b.values[left])], axis=1), axis=-1)
    graph = check(
        [to_channels_last], b.depthwise_conv2d(input=x, filter=b.weight("d", (6, 1, 1, 1)))
    )
    transposed = [node.arguments["x"].name for node in graph.body.nodes if node.op == "transpose"]
    assert transposed == ["x", "y", "v7"]


@pytest.mark.parametrize("images", [2, 1], ids=["the batch stays", "the batch changes"])
def test_sequences_become_images_with_no_copy(b, check, images):
    x = b.transpose(x=b.input("x", (2, 12, 4)), perm=[0, 2, 1])
    x = b.conv2d(input=b.reshape(x=x, shape=[images, 4, -1, 3]), filter=b.weight("w", (5, 4, 2, 2)))
    x = b.unsqueeze(x=b.flatten(x=x, start_axis=2), axis=[-2])
    x = b.squeeze(x=b.conv2d(input=x, filter=b.weight("v", (5, 5, 1, 3))), axis=[2])
    graph = check([to_channels_last], b.transpose(x=x, perm=[0, 2, 1]))
    assert "transpose" not in ops_of(graph)


def test_reshapes_that_touch_the_channels_keep_their_layout(b, check):
    x = b.conv2d(input=b.input("x", (1, 3, 1, 4)), filter=b.weight("w", (4, 3, 1, 1)))
    check(
        [to_channels_last],
        b.flatten(x=x, start_axis=1, stop_axis=2),
        b.squeeze(x=x, axis=[0]),
        b.unsqueeze(x=x, axis=[1]),
        b.reshape(x=x, shape=[1, 2, 8]),
    )
