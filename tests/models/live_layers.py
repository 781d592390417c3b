"""Layers for `from_paddle`, each with something that an export for inference would lose."""

import collections

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

Pair = collections.namedtuple("Pair", "first second")


def build(kind, *args, **kwargs):
    paddle.seed(0)
    return kind(*args, **kwargs)


class Classifier(nn.Layer):
    """It has an auxiliary head, a loss in `forward`, and shared, frozen and unused weights."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1D(6, momentum=0.7), nn.Tanh())
        self.mix, self.head, self.aux = nn.Linear(6, 6), nn.Linear(6, 3), nn.Linear(6, 3)
        self.again, self.unused = self.mix, nn.Linear(1, 1)
        self.mix.bias.stop_gradient = True
        self.register_buffer("gain", paddle.full([6], 1.5), persistable=False)

    def forward(self, x, label=None):
        features = self.body(x)
        logits = self.head(self.again(self.mix(features) * self.gain))
        if not self.training:
            return functional.softmax(logits)
        with paddle.no_grad():
            weight = logits.abs().mean()
        losses = [functional.cross_entropy(y, label) for y in (logits, self.aux(features))]
        return {"loss": losses[0] + weight * losses[1], "parts": losses}


class Nested(nn.Layer):
    def forward(self, batch, pair, power=1, *, mode="sum"):
        total = batch["image"] ** power + batch["extra"][0] * pair.second
        reduced = total.sum(1) if mode == "sum" else total.max(1)
        return {"z": [reduced], "a": Pair(total, (pair.first, None)), "count": 2}


class Counting(nn.Layer):
    """It updates a buffer in each way that Paddle has."""

    def __init__(self):
        super().__init__()
        for name in ("assigned", "added", "method", "function", "item", "copied", "branch"):
            self.register_buffer(name, paddle.ones([2]))
        for name in ("set", "filled", "detached", "out"):
            self.register_buffer(name, paddle.ones([2]))
        self.register_buffer("steps", paddle.zeros([], "int64"))

    def forward(self, x):
        y = x * 2
        y.add_(x)
        before = self.assigned
        if self.training:
            mean = y.mean(0)
            self.assigned = 0.5 * self.assigned + mean
            self.added += mean
            self.method.scale_(0.5).add_(mean)
            paddle.tanh_(self.function)
            self.item[0] = mean[1]
            paddle.assign(mean, self.copied)
            if mean[0] > 0:
                self.branch = self.branch * 3
            self.set.set_value(mean)
            self.filled.fill_(4.0)
            self.detached.detach().add_(mean)
            paddle.add(self.out, mean, out=self.out)
            self.steps += 1
        self.last = y
        return y * self.assigned + before + self.method + self.item + self.function


class Looping(nn.Layer):
    """One batch norm, in a loop and in a branch."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1D(2)

    def forward(self, x):
        y = paddle.zeros([x.shape[0], 2])
        for i in range(x.shape[1]):
            y = y + self.norm(x[:, i])
        if x.mean() > 0:
            y = self.norm(y)
        return y


class Probing(nn.Layer):
    """It notes whether two views of its loop's state are one object, as references would be."""

    def __init__(self, notes):
        super().__init__()

        def probe():
            if paddle.in_dynamic_mode():
                return
            body = paddle.pir.get_current_insertion_point().block()
            notes.append(body.args()[0] is body.args()[0])

        self.probe = paddle.jit.not_to_static(probe)

    def forward(self, x):
        while x.sum() < 9:
            self.probe()
            x = x + 1
        return x


class Averaging(nn.Layer):
    """Paddle does not rewrite its lambda, where a free size would be -1."""

    def __init__(self):
        super().__init__()
        self.mean = lambda x: x.sum(0) / x.shape[0]

    def forward(self, x):
        return self.mean(x)


class NeedsItsSize(nn.Layer):
    def forward(self, x):
        return x + paddle.to_tensor(np.ones(x.shape, "float32"))


class Hopeless(nn.Layer):
    def forward(self, x):
        if self.training:
            return paddle.to_tensor(np.sort(x.numpy()))
        return paddle._C_ops.sequence_softmax(x), paddle._C_ops.sequence_softmax(-x)


class FailsInBranch(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)

    def forward(self, x):
        if x.mean() > 0:
            x = x @ self.weight
        return x


class Translator(nn.Layer):
    """A transformer whose output layer shares the table of words."""

    def __init__(self, words=11, width=8, heads=2, layers=1, dropout=0.0):
        super().__init__()
        self.table = nn.Embedding(words, width)
        self.transformer = nn.Transformer(width, heads, layers, layers, 4 * width, dropout)

    def forward(self, source, target):
        length = target.shape[1]
        mask = paddle.triu(paddle.full([length, length], -1e9, self.table.weight.dtype), 1)
        out = self.transformer(self.table(source), self.table(target), tgt_mask=mask)
        return paddle.matmul(out, self.table.weight, transpose_y=True)


class Recogniser(nn.Layer):
    """A convolution and an LSTM, which give their CTC loss in training."""

    def __init__(self, features=3, width=4, classes=5):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1D(features, width, 3), nn.BatchNorm1D(width), nn.ReLU())
        self.lstm = nn.LSTM(width, width, 2, "bidirect")
        self.head = nn.Linear(2 * width, classes)

    def forward(self, x, labels, lengths, label_lengths):
        logits = self.head(self.lstm(self.front(x).transpose([0, 2, 1]))[0])
        if self.training:
            return functional.ctc_loss(logits.transpose([1, 0, 2]), labels, lengths, label_lengths)
        return logits


class Supervised(nn.Layer):
    """A network with its loss, and without dropout. The last input has the labels."""

    def __init__(self, network):
        super().__init__()
        self.network = network
        for layer in network.sublayers():
            if isinstance(layer, nn.Dropout):
                layer.p = 0

    def forward(self, *inputs):
        return functional.cross_entropy(self.network(*inputs[:-1]), inputs[-1])


def resnet():
    return Supervised(paddle.vision.models.resnet18(num_classes=5))


def mobilenet():
    return Supervised(paddle.vision.models.mobilenet_v3_small(num_classes=5))


def translator():
    return Supervised(Translator())
