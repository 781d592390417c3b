"""Networks with gradients inside them.

The files in `paddle2/derivatives/` come from `python -m tests.models.derivatives FOLDER` with
`paddlepaddle==2.6.2`, with the results of that version's eager mode.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec

from tests.models.zoo import build, drop_call_stacks, normal


def derivative(y, x):
    return paddle.grad(y, x, create_graph=True)[0]


class Physics(nn.Layer):
    """A solution of Burgers' equation, and its residual."""

    specs = (InputSpec([None, 1], name="x"), InputSpec([None, 1], name="t"))
    calls = ([normal(5, 1), normal(5, 1)[::-1] / 2],)

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(2, 4), nn.Linear(4, 1)

    def forward(self, x, t):
        x.stop_gradient = t.stop_gradient = False
        u = self.last(paddle.tanh(self.first(paddle.concat([x, t], 1))))
        u_x = derivative(u, x)
        return u, derivative(u, t) + u * u_x - derivative(u_x, x)


class SecondOrder(nn.Layer):
    specs = (InputSpec([None, 4], name="x"),)
    calls = ([normal(3, 4)],)

    def functions(self, x):
        positive = paddle.square(x) + 1
        return [
            F.sigmoid(x) * paddle.sin(x) - paddle.pow(paddle.cos(x), 3.0),
            (2 * paddle.sqrt(positive)) / (paddle.rsqrt(positive) + paddle.log(positive)[:, :1]),
            paddle.square(paddle.matmul(F.relu(x).transpose([1, 0]), F.elu(x))).mean(0),
            paddle.tanh(paddle.abs(x).reshape([-1, 2]).sum(1) / 4),
        ]

    def forward(self, x):
        x.stop_gradient = False
        firsts = [paddle.sin(derivative(y, x)) for y in self.functions(x)]
        return [paddle.grad(y, x, retain_graph=True)[0] for y in firsts]


class FirstOrder(nn.Layer):
    specs = (InputSpec([None, 2, 4, 4], name="x"),)
    calls = ([normal(2, 2, 4, 4)],)

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(2, 2, 3), nn.BatchNorm2D(2)
        # With a scale, Paddle's gradient of the input alone disagrees with finite differences.
        self.layer_norm = nn.LayerNorm(4, weight_attr=False)

    def functions(self, x):
        first, second = paddle.split(x, 2, 1)
        return [
            F.max_pool2d(F.hardsigmoid(self.norm(self.conv(x))), 2).flatten(1),
            F.softmax(F.gelu(self.layer_norm(x))).max(-1),
            paddle.stack([first.flip(2), paddle.where(first > 0, second, 2 * first)]).cumsum(-1),
            F.interpolate(x, [6, 6], mode="bilinear").tile([1, 2, 1, 1]).unsqueeze(1).clip(-1, 1),
        ]

    def forward(self, x):
        x.stop_gradient = False
        return [paddle.grad(paddle.sin(y), x, retain_graph=True)[0] for y in self.functions(x)]


class ThirdOrder(nn.Layer):
    specs = (InputSpec([2], name="x"),)

    def forward(self, x):
        x.stop_gradient = False
        return derivative(derivative(derivative(paddle.tanh(x), x), x), x)


class StraightThrough(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return paddle.floor(4 * x) / 4

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Rounding(nn.Layer):
    specs = (InputSpec([None, 2], name="x"),)
    calls = ([normal(3, 2)],)

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(2, 2), nn.Linear(2, 1)

    def forward(self, x):
        return [self.last(StraightThrough.apply(self.first(x)))]


class ClippedGradient(paddle.autograd.PyLayer):
    """Its backward is not linear, and reads a value of its forward."""

    @staticmethod
    def forward(ctx, x, w):
        y = paddle.tanh(x * w)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clip(-0.5, 0.5) * ctx.saved_tensor()[0], gradient.sum(0)


class Clipping(nn.Layer):
    specs, calls = Rounding.specs, Rounding.calls

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        return ClippedGradient.apply(self.linear(x), self.linear.bias) + x


def record(prefix, inputs, outputs):
    arrays = (("input", inputs), ("output", outputs))
    recorded = {f"{kind}_0_{i}": np.asarray(x) for kind, xs in arrays for i, x in enumerate(xs)}
    np.savez_compressed(prefix, **recorded)
    Path(f"{prefix}.pdiparams.info").unlink(missing_ok=True)
    drop_call_stacks(Path(f"{prefix}.pdmodel"))


def write_backward_block(prefix):
    """The whole program, which has the block that an export drops."""
    with paddle.utils.unique_name.guard():
        layer, (data,) = build(Clipping), Clipping.calls[0]
    x = paddle.to_tensor(data, stop_gradient=False)
    y = layer(x)
    gradients = paddle.grad((y * y).sum(), [layer.linear.bias, layer.linear.weight, x])
    paddle.jit.save(layer, prefix, list(layer.specs))
    traced = paddle.jit.to_static(layer.forward, layer.specs, full_graph=True).concrete_program
    paddle.enable_static()
    paddle.static.io.prepend_feed_ops(traced.main_program, ["x"])
    paddle.static.io.append_fetch_ops(traced.main_program, [traced.outputs[0].name])
    paddle.disable_static()
    Path(f"{prefix}.pdmodel").write_bytes(traced.main_program.desc.serialize_to_string())
    record(prefix, [data], [y, *gradients])


if __name__ == "__main__":
    for network in (Physics, SecondOrder, FirstOrder, Rounding):
        prefix = f"{sys.argv[1]}/{network.__name__}"
        with paddle.utils.unique_name.guard():
            paddle.jit.save(build(network), prefix, list(network.specs))
        (inputs,) = network.calls
        record(prefix, inputs, build(network)(*map(paddle.to_tensor, inputs)))
    write_backward_block(f"{sys.argv[1]}/backward_block")
