"""Networks for the training benchmark, each written once over the layers of any library."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

Shape = tuple[int, ...]


class Network(NamedTuple):
    """`forward(layers, x)`. With `classes` its loss is the cross entropy, else the mean square."""

    name: str
    forward: Callable[[Any, Any], Any]
    shape: Shape
    classes: int = 0


def _conv(f: Any, x: Any, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Any:
    """With its batch norm."""
    shape = (outputs, x.shape[f.channel_axis] // groups, *[size] * (x.ndim - 2))
    filter = f.weight(shape, math.sqrt(2 / math.prod(shape[1:])))
    y = f.conv(x, filter, stride, size // 2, groups)
    return f.batch_norm(y, *f.statistics(outputs), f.constant(outputs, 1), f.constant(outputs, 0))


def _linear(f: Any, x: Any, outputs: int) -> Any:
    weight = f.weight((x.shape[-1], outputs), x.shape[-1] ** -0.5)
    return f.linear(x, weight, f.constant(outputs, 0))


def _basic_block(f: Any, x: Any, channels: int, stride: int = 1) -> Any:
    y = _conv(f, f.relu(_conv(f, x, channels, 3, stride)), channels, 3)
    return f.relu(y + (x if stride == 1 else _conv(f, x, channels, 1, stride)))


def _bottleneck(f: Any, x: Any, channels: int, stride: int = 1, expansion: int = 6) -> Any:
    wide = x.shape[f.channel_axis] * expansion
    y = f.relu6(_conv(f, x, wide, 1)) if expansion > 1 else x
    y = _conv(f, f.relu6(_conv(f, y, wide, 3, stride, wide)), channels, 1)
    return y + x if tuple(y.shape) == tuple(x.shape) else y


def _written_attention(f: Any, *qkv: Any) -> Any:
    q, k, v = (f.transpose(x, (0, 2, 1, 3)) for x in qkv)
    weights = f.softmax(f.matmul(q, f.transpose(k, (0, 1, 3, 2))) * q.shape[-1] ** -0.5, -1)
    return f.transpose(f.matmul(weights, v), (0, 2, 1, 3))


def _transformer_block(f: Any, x: Any, is_written_out: bool = False) -> Any:
    batch, length, size = x.shape

    def normalised(x: Any) -> Any:
        return f.layer_norm(x, f.constant(size, 1), f.constant(size, 0))

    y = normalised(x)
    q, k, v = (_linear(f, y, size).reshape((batch, length, size // 64, 64)) for _ in range(3))
    mixed = _written_attention(f, q, k, v) if is_written_out else f.attention(q, k, v)
    x = x + _linear(f, mixed.reshape((batch, length, size)), size)
    return x + _linear(f, f.gelu(_linear(f, normalised(x), 4 * size)), size)


def _signal_blocks(f: Any, x: Any) -> Any:
    x = _basic_block(f, f.relu(_conv(f, x, 64, 9, 2)), 64)
    return _conv(f, f.relu(_conv(f, x, 64, 15, groups=64)), 128, 1)


def _volume_blocks(f: Any, x: Any) -> Any:
    return _basic_block(f, _basic_block(f, f.relu(_conv(f, x, 16, 3)), 16), 32, 2)


def _resnet18(f: Any, x: Any) -> Any:
    x = f.max_pool(f.relu(_conv(f, x, 64, 7, 2)))
    for channels in (64, 128, 256, 512):
        x = _basic_block(f, _basic_block(f, x, channels, 1 if channels == 64 else 2), channels)
    return _linear(f, f.global_pool(x), 1000)


def _mobilenet_v2(f: Any, x: Any) -> Any:
    x = _bottleneck(f, f.relu6(_conv(f, x, 32, 3, 2)), 16, expansion=1)
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for channels, count, stride in stages:
        for i in range(count):
            x = _bottleneck(f, x, channels, 1 if i else stride)
    return _linear(f, f.global_pool(f.relu6(_conv(f, x, 1280, 1))), 1000)


def _transformer(f: Any, x: Any) -> Any:
    for _ in range(4):
        x = _transformer_block(f, x)
    return _linear(f, x.reshape((-1, x.shape[-1])), 2000)


NETWORKS = [
    Network("residual block", lambda f, x: f.max_pool(_basic_block(f, x, 64)), (8, 64, 56, 56)),
    Network("inverted bottleneck", lambda f, x: _bottleneck(f, x, 24), (8, 24, 56, 56)),
    Network("transformer block", _transformer_block, (8, 128, 384)),
    Network(
        "block of matmul, softmax, matmul",
        lambda f, x: _transformer_block(f, x, is_written_out=True),
        (8, 128, 384),
    ),
    Network("1-D blocks", _signal_blocks, (8, 12, 4000)),
    Network("3-D blocks", _volume_blocks, (2, 4, 24, 40, 40)),
    Network("ResNet-18", _resnet18, (8, 3, 224, 224), 1000),
    Network("MobileNetV2", _mobilenet_v2, (8, 3, 224, 224), 1000),
    Network("small transformer", _transformer, (8, 128, 256), 2000),
]
