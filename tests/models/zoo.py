"""Small Paddle networks with their inputs. It imports Paddle, which may be of version 2 or 3.

Paddle 3 cannot write most of them in Paddle 2's format. The files in `paddle2/` come from
`python tests/models/zoo.py tests/models/paddle2` with `paddlepaddle==2.6.2`, with the results that
this version computed.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.base.proto import framework_pb2
from paddle.static import InputSpec


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Transformer(nn.Layer):
    specs = (InputSpec([None, None], "int64", "ids"),)
    calls = ([np.array([[3, 1, 4, 0], [5, 9, 2, 6]])], [np.array([[2, 7, 1]])])

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(10, 8, padding_idx=0), nn.Embedding(6, 8)
        self.core = nn.Transformer(8, 2, 1, 1, 12, activation="gelu")

    def forward(self, ids):
        length = paddle.shape(ids)[1]
        x = self.words(ids) + self.places(paddle.arange(length))
        padding = ((ids == 0).astype("float32") * -1e9).unsqueeze([1, 2])
        future = paddle.triu(paddle.full([length, length], -1e9), 1)
        return F.log_softmax(self.core(x, x, padding, future))


class Lstm(nn.Layer):
    specs = (InputSpec([None, None, 3], name="x"), InputSpec([None], "int32", "lengths"))
    calls = (
        [normal(2, 5, 3), np.array([5, 3], "int32")],
        [normal(1, 2, 3), np.array([2], "int32")],
    )

    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 4, 2, "bidirect"), nn.Linear(8, 2)

    def forward(self, x, lengths):
        out, (hidden, cell) = self.lstm(x, sequence_length=lengths)
        return self.head(out), hidden + cell


class Cell(nn.Layer):
    """Paddle writes this loop with in-place ops and tensor arrays."""

    specs = (InputSpec([None, None, 3], name="x"),)
    calls = ([normal(2, 9, 3)], [normal(1, 2, 3)])

    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(nn.GRUCell(3, 4))

    def forward(self, x):
        return self.rnn(x)[0]


class CountedLoop(nn.Layer):
    specs = (InputSpec([None, None, 4], name="x"),)
    calls = ([normal(2, 7, 4)], [normal(3, 1, 4)])

    def __init__(self):
        super().__init__()
        self.step = nn.Linear(4, 4)

    def forward(self, x):
        state, states, table = x[:, 0], [], paddle.zeros_like(x)
        for i in range(paddle.shape(x)[1]):
            state = paddle.tanh(self.step(state) + x[:, i])
            states.append(state)
            table[:, i] = 2 * state
        table[:, 0, 2::-2] = 0.5
        table = table[..., ::-1]
        return paddle.stack(states, 1) + table, paddle.concat(states, 1), states[-1]


class GrowingLoop(nn.Layer):
    specs = (InputSpec([None, 4], name="x"),)
    calls = ([normal(1, 4)], [normal(4, 4)], [normal(7, 4)])

    def __init__(self):
        super().__init__()
        self.step = nn.Linear(4, 4)

    def forward(self, x):
        while paddle.shape(x)[0] < 6:
            x = paddle.concat([x, paddle.tanh(self.step(x.mean(0, keepdim=True)))])
        return x


class Branches(nn.Layer):
    specs = (InputSpec([None, 2, 4, 4], name="x"),)
    calls = tuple([sign * abs(normal(n, 2, 4, 4))] for n in (1, 2) for sign in (1, -1))

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2D(2, 2, 3, padding=1), nn.Conv2D(2, 2, 1)

    def forward(self, x):
        y = self.first(x)
        if x.sum() > 0:
            y = self.second(y)
            if paddle.shape(x)[0] > 1:
                y = y * y
        else:
            y = F.sigmoid(y) - x
        return y


class Converging(nn.Layer):
    """The number of trips depends on the values."""

    specs = (InputSpec([None, 4], name="x"),)
    calls = ([normal(2, 4)], [100 * normal(2, 4)])

    def forward(self, x):
        trips = paddle.zeros([1], "int64")
        while x.abs().max() < 50:
            x, trips = 2 * x + 0.1, trips + 1
        return x, trips


class Decoder(nn.Layer):
    """Likewise, and so does the shape of the result."""

    specs = (InputSpec([None, 4], name="x"),)
    calls = ([normal(2, 4)], [3 * normal(2, 4)])

    def __init__(self):
        super().__init__()
        self.step = nn.Linear(4, 4)

    def forward(self, x):
        steps = []
        while x.abs().max() < 50:
            x = 2 * x + 0.1 * paddle.tanh(self.step(x))
            steps.append(x)
        y = paddle.stack(steps)
        if y[0].abs().max() > 4:
            y = y[1:]
        return y


class DetectorHead(nn.Layer):
    specs = (InputSpec([1, 3, None, None], name="image"), InputSpec([1, 2], "int32", "size"))
    calls = tuple([normal(1, 3, 24, n, seed=n), np.array([[96, 4 * n]], "int32")] for n in (24, 32))

    def __init__(self):
        super().__init__()
        self.trunk, self.head = nn.Conv2D(3, 4, 4, 4), nn.Conv2D(4, 2 * (5 + 2), 1)
        self.refine = nn.Linear(4, 4)

    def forward(self, image, size):
        features = self.head(F.leaky_relu(self.trunk(image)))
        boxes, scores = paddle.vision.ops.yolo_box(
            features.detach(), size, [8, 9, 12, 7], 2, 0.0, 4
        )
        best = scores[0].max(-1)
        confident = paddle.nonzero(best > 0.3).reshape([-1])
        order = paddle.gather(
            confident, paddle.argsort(paddle.gather(best, confident), descending=True)
        )
        kept = paddle.gather(order, paddle.vision.ops.nms(paddle.gather(boxes[0], order), 0.3))
        cells = features.reshape([2, 7, -1]).transpose([0, 2, 1]).reshape([-1, 7])
        return paddle.gather(boxes[0], kept), self.refine(paddle.gather(cells, kept)[:, :4]), kept


class Images(nn.Layer):
    """Each way in which an op meets an image that is stored with its channels last."""

    specs = (InputSpec([None, 4, 6, 6], name="x"),)
    calls = ([normal(2, 4, 6, 6)],)

    def __init__(self):
        super().__init__()
        self.conv, self.up = nn.Conv2D(4, 4, 3, padding=1, groups=2), nn.Conv2DTranspose(4, 4, 2, 2)
        self.norm, self.groups, self.prelu = nn.BatchNorm2D(4), nn.GroupNorm(2, 4), nn.PReLU(4)
        self.row, self.plane = self.create_parameter([6]), self.create_parameter([4, 6, 1])
        self.register_buffer("offset", paddle.to_tensor(normal(1, 4, 1, 6)))

    def forward(self, x):
        y = self.prelu(self.groups(self.norm(self.conv(x))))
        y = F.dropout(y * self.row + self.plane - self.offset + x, training=self.training)
        left, right = paddle.split(y, [2, -1], -1)
        y = paddle.concat([F.softmax(right, 1), F.softmax(left, 2)], 3)
        y = F.interpolate(F.channel_shuffle(y, 2), scale_factor=1.5, mode="bilinear")
        return F.pixel_shuffle(self.up(F.max_pool2d(y, [3, 2], 2, [1, 0])), 2), y[:, -1, 1:]


NETWORKS = (
    *(Transformer, Lstm, Cell, CountedLoop, GrowingLoop, Branches),
    *(Converging, Decoder, DetectorHead, Images),
)


def build(network):
    paddle.seed(1)
    layer = network()
    layer.eval()
    for i, (name, weight) in enumerate(layer.state_dict().items()):
        if weight.ndim == 1:  # They start as zeros and ones, which would hide a fault.
            noise = 0.3 * normal(*weight.shape, seed=i)
            weight.set_value(weight.numpy() + (abs(noise) if "variance" in name else noise))
    return layer


def run(layer, inputs):
    results = layer(*map(paddle.to_tensor, inputs))
    return list(results) if isinstance(results, tuple | list) else [results]


def drop_call_stacks(path):
    """They are most of the file, and hold the paths of whoever made it."""
    program = framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for op in (op for block in program.blocks for op in block.ops):
        for attribute in [x for x in op.attrs if x.name == "op_callstack"]:
            op.attrs.remove(attribute)
    path.write_bytes(program.SerializeToString())


if __name__ == "__main__":
    for network in NETWORKS:
        with paddle.utils.unique_name.guard():
            layer, prefix = build(network), f"{sys.argv[1]}/{network.__name__}"
        recorded = {
            f"{kind}_{call}_{i}": np.asarray(array)
            for call, inputs in enumerate(network.calls)
            for kind, arrays in (("input", inputs), ("output", run(layer, inputs)))
            for i, array in enumerate(arrays)
        }
        paddle.jit.save(layer, prefix, list(network.specs))
        np.savez(prefix, **recorded)
        Path(f"{prefix}.pdiparams.info").unlink(missing_ok=True)
        drop_call_stacks(Path(f"{prefix}.pdmodel"))
