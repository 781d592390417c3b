"""Networks in which Paddle 2 differs from Paddle 3, or records something in its own way.

The files in `paddle2/quirks/` come from `python tests/models/quirks.py tests/models/paddle2/quirks`
with `paddlepaddle==2.6.2`, with the results that this version computed from them.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec
from zoo import build, drop_call_stacks, normal, run


class Resizing(nn.Layer):
    specs = (InputSpec([1, 1, None, None], name="x"), InputSpec([2], name="scale"))
    calls = ([normal(1, 1, 10, 20), np.float32([0.9, 0.7])],)

    def forward(self, x, scale):
        return (
            F.interpolate(x, scale_factor=[0.7, 1.3], mode="bilinear"),
            F.interpolate(x.transpose([0, 2, 3, 1]), scale_factor=0.9, data_format="NHWC"),
            F.interpolate(x, scale_factor=scale, mode="bicubic"),
        )


class Picking(nn.Layer):
    specs = (InputSpec([None, None], name="x"), InputSpec([], "int32", "k"))
    calls = tuple([np.arange(-10, 10, dtype="float32").reshape(4, 5), np.int32(k)] for k in (-1, 1))

    def forward(self, x, k):
        return x[k, ::2], paddle.round(paddle.static.Print(x) / 2)


class Lists(nn.Layer):
    specs = (InputSpec([None, 2], name="x"),)
    calls = ([normal(5, 2)], [normal(2, 2)])

    def forward(self, x):
        items, spaced = [], paddle.tensor.create_array("float32")
        for i in range(paddle.shape(x)[0]):
            items.append(x[i] * 2)
            paddle.tensor.array_write(x[i], (2 * i + 1).astype("int64").reshape([1]), spaced)
        return (
            paddle.concat(items[::-1]),
            paddle.concat(items[1::2]),
            paddle.tensor.array_read(spaced, paddle.full([1], 3, "int64")),
            paddle.tensor.array_length(spaced),
        )


class Frozen(nn.Layer):
    specs = (InputSpec([None, 2], name="x"),)
    calls = ([normal(3, 2)],)

    def __init__(self):
        super().__init__()
        self.trunk, self.head = nn.Linear(2, 2), nn.Linear(2, 2)
        self.trunk.weight.trainable, self.trunk.bias.stop_gradient = False, True
        self.register_buffer("mean", paddle.to_tensor(normal(2)))
        self.mean.name = "mean"

    def forward(self, x):
        return self.head(self.trunk(x - self.mean))


class Counting(nn.Layer):
    specs = (InputSpec([1], name="x"),)
    calls = ([normal(1)],) * 2

    def __init__(self):
        super().__init__()
        self.register_buffer("count", paddle.zeros([1]))
        self.count.name = "count"

    def forward(self, x):
        paddle.assign(self.count + 1, self.count)
        return x + self.count


if __name__ == "__main__":
    for network in (Resizing, Picking, Lists, Frozen, Counting):
        prefix = f"{sys.argv[1]}/{network.__name__}"
        with paddle.utils.unique_name.guard():
            paddle.jit.save(build(network), prefix, list(network.specs))
        loaded = paddle.jit.load(prefix)
        recorded = {
            f"{kind}_{call}_{i}": np.asarray(array)
            for call, inputs in enumerate(network.calls)
            for kind, arrays in (("input", inputs), ("output", run(loaded, inputs)))
            for i, array in enumerate(arrays)
        }
        np.savez_compressed(prefix, **recorded)
        drop_call_stacks(Path(f"{prefix}.pdmodel"))
