"""What people write in `forward`, and Paddle's tracer alone gets wrong or refuses.

Each function takes the layer, which has a linear `fc`, and an input with four features.
"""

import random

import paddle
from paddle import nn
from paddle.nn import functional


class Written(nn.Layer):
    def __init__(self, function):
        super().__init__()
        paddle.seed(0)
        self.fc, self.function = nn.Linear(4, 4), function

    def forward(self, x):
        return self.function(self, x)


def distillation(self, x):
    student, teacher = functional.log_softmax(self.fc(x)), functional.softmax(x)
    return functional.kl_div(student, teacher, "batchmean")


def write_to_an_item_of_a_row(self, x):
    y = self.fc(x) * 1
    y[0][1] = 5
    return y


def write_through_a_slice(self, x):
    y = paddle.zeros_like(x)
    left = y[:, :2]
    left[:] = self.fc(x)[:, 2:]
    return y * x, left


def view_sees_a_later_write(self, x):
    y = self.fc(x) * 1
    column, flat = y.transpose([1, 0])[1], y.reshape([-1])
    y[:, 1] = 3 * x[:, 0]
    flat[::4].scale_(2.0)
    return column + 1, y


def write_through_a_view_in_a_branch(self, x):
    y = self.fc(x) * 1
    row = y[1]
    if x.abs().sum() > 0:
        row[:2] = x[0, 2:]
    return y


def views_of_other_shapes(self, x):
    y = self.fc(x)
    return y.view([-1, 2]).tanh().view_as(x), y.unfold(1, 2, 2)


def diagonal_filled(self, x):
    y = self.fc(x)[:2] * 1
    y.fill_diagonal_(7.0)
    return y


def constant_as_a_list(self, x):
    sizes = paddle.to_tensor([1, 3]).tolist()
    return self.fc(x).split(sizes, axis=1)[1]


def branches_of_two_ranks(self, x):
    positives = (x > 0).sum()
    if positives > 0:
        chosen = self.fc(x) * (x > 0).astype("float32")
        loss = chosen.sum() / positives
    else:
        loss = paddle.zeros([1])
    return 2 * loss


class ClippedRound(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, gain, limit):
        ctx.save_for_backward(x)
        ctx.limit, ctx.gain = limit, gain
        return (x * gain).round(), x.exp()

    @staticmethod
    def backward(ctx, first, second):
        (x,) = ctx.saved_tensor()
        return (first * ctx.gain).clip(-ctx.limit, ctx.limit) + second * x, None


def pylayer(self, x):
    rounded, other = ClippedRound.apply(self.fc(x), x.detach().abs(), 0.25)
    return rounded + 2 * other


def numbers_have_no_gradient(self, x):
    y = self.fc(x)
    return y * y.mean().item() * float(y.max()) + y * y.data


def copies_have_no_gradient(self, x):
    y, copy = self.fc(x), paddle.zeros_like(x)
    copy.copy_(y)
    return y * paddle.to_tensor(y) * copy + paddle.to_tensor(y.numpy())


@paddle.no_grad()
def all_without_gradients(self, x):
    return self.fc(x)


def stopped_after_a_use(self, x):
    y = self.fc(x).tanh()
    used = 2 * y
    y.stop_gradient = True
    return used + y * y


def scaled_without_a_gradient(self, x):
    y = self.fc(x) * 1
    with paddle.no_grad():
        y.scale_(2.0)
    return y + x


class Untraceable(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (2 if paddle.in_dynamic_mode() else 3)


def backward_differs_when_traced(self, x):
    return Untraceable.apply(self.fc(x))


def with_an_idle_expert(self, x):
    y = distillation(self, x)
    if x.abs().sum() < 0:
        y = y + self.fc(x).sum()
    return y


def as_numpy(self, x):
    return [self.fc(paddle.to_tensor(x)).cpu().numpy()]


def _derivative(self, x, order, function=lambda y: y.tanh().sin()):
    x.stop_gradient = False
    y = function(self.fc(x))
    for _ in range(order):
        (y,) = paddle.grad(y, x, create_graph=True)
    return y


def second_derivative(self, x):
    return _derivative(self, x, 2)


def activations(y):
    """Paddle lacks the third derivative of all but `silu`, and has that one wrong."""
    return functional.elu(y, 0.5) + nn.Softplus(2)(y) + functional.swish(y)


def third_derivative(self, x):
    return _derivative(self, x, 3, activations)


def third_derivative_of_silu(self, x):
    return _derivative(self, x, 3, functional.silu)


def fourth_derivative(self, x):
    return _derivative(self, x, 4)


class Config:
    """As in the libraries of language models, other names lead to its attributes."""

    aliases = {"width": "hidden_size"}  # noqa: RUF012

    def __init__(self):
        self.hidden_size = 4

    def __getattribute__(self, key):
        if key != "aliases" and key in super().__getattribute__("aliases"):
            key = super().__getattribute__("aliases")[key]
        return super().__getattribute__(key)

    def scale(self):
        return self.__getattribute__("width") ** -0.5


class ModelConfig(Config):
    pass


def config(self, x):
    y = self.fc(x) * ModelConfig().scale()
    if y.abs().sum() > 0:  # It needs Paddle's rewriting, which the config must survive.
        y = y + x
    return y


def shapes_compared(self, x):
    y = self.fc(x)
    assert y.shape == x.shape
    return y + x if y.shape != x[:, :2].shape else y


def short_permutation(self, x):
    return self.fc(x).reshape([-1, 2, 2]).transpose([1, 0]).tanh()


def rows_apart(self, x):
    return sum(self.fc(x).unbind(0))


def covariance(self, x):
    return paddle.linalg.cov(self.fc(x), rowvar=False)


def noisy(self, x):
    """Random in every way, and with a fault that only the values show."""
    kept = paddle.bernoulli(paddle.full_like(x, 0.9)) * paddle.empty_like(x).uniform_(1, 2)
    y = functional.dropout(self.fc(x) + paddle.randn(x.shape), 0.5) * kept * random.random()
    return covariance(self, y)


def differs_when_traced(self, x):
    y = self.fc(x)
    y = y * (2 if paddle.in_dynamic_mode() else 3)
    return y


def needs_labels_to_train(self, x):
    return self.fc(x) * {"eval": 2}["train" if self.training else "eval"]


def only_trains(self, x):
    return self.fc(x) if self.training else paddle.to_tensor(sorted(x.numpy()[:, 0]))


class Cache:
    """The keys of the tokens so far."""

    def __init__(self, keys=None):
        self._keys, self.dtype, self.owners = keys, paddle.float32, [self]

    def update(self, keys):
        self._keys = keys if self._keys is None else paddle.concat([self._keys, keys], 1)
        return self._keys


class Decoder(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)

    def forward(self, x, cache, config):
        keys = cache.update(functional.linear(x, self.weight, self.bias))
        return keys.mean(1) * config.scale(), cache
