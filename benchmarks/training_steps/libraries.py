"""A training step in each library: the loss, its gradients, running statistics and plain SGD."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

import phijax as px
from benchmarks.training_steps.networks import Network, Shape

Step = Callable[[], tuple[Any, Any]]
"""Updates the weights. Gives the loss, and the gradient of the first weight."""

_RATE = 1e-4


class _Layers:
    """Hands out the weights and the statistics in the order in which a network asks for them."""

    def __init__(self, params: Iterable[Any], buffers: Iterable[Any], layout: str) -> None:
        self._params, self._buffers, self.layout = iter(params), iter(buffers), layout

    def weight(self, shape: Shape, deviation: float) -> Any:
        return next(self._params)

    def constant(self, size: int, value: float) -> Any:
        return next(self._params)

    def statistics(self, size: int) -> tuple[Any, Any]:
        return next(self._buffers), next(self._buffers)


class _Phijax(_Layers):
    relu, relu6, gelu = map(staticmethod, (px.relu, px.relu6, px.gelu))
    linear, layer_norm = map(staticmethod, (px.linear_v2, px.layer_norm))
    matmul, softmax, transpose = map(staticmethod, (px.matmul, px.softmax, px.transpose))

    def __init__(self, params: Iterable[Any], buffers: Iterable[Any], layout: str) -> None:
        super().__init__(params, buffers, layout)
        self.channel_axis, self.new_buffers = 1 if layout == "NCHW" else -1, []

    def conv(self, x: Any, filter: Any, stride: Any, padding: Any, groups: int) -> Any:
        if x.ndim == 5:
            layout = self.layout.replace("H", "DH")
            return px.conv3d(x, filter, stride, padding, groups=groups, data_format=layout)
        if x.ndim == 4:
            return px.conv2d(x, filter, stride, padding, groups=groups, data_format=self.layout)
        height = self.layout.index("H")  # As in Paddle, a signal is an image of one row.
        x, filter = px.unsqueeze(x, height), px.unsqueeze(filter, 2)
        return px.squeeze(self.conv(x, filter, [1, stride], [0, padding], groups), height)

    def batch_norm(self, *arrays: Any) -> Any:
        results = px.batch_norm(*arrays, is_test=False, data_format=self.layout)
        self.new_buffers += [results.mean_out, results.variance_out]
        return results.out

    def max_pool(self, x: Any) -> Any:
        return px.pool2d(x, 3, 2, 1, data_format=self.layout)

    def global_pool(self, x: Any) -> Any:
        return px.mean(x, [self.layout.index("H"), self.layout.index("W")])

    def attention(self, *qkv: Any) -> Any:
        return px.flash_attn(*qkv).out


class _Initialiser(_Phijax):
    def __init__(self) -> None:
        super().__init__((), (), "NCHW")
        self.rng, self.params, self.buffers = np.random.default_rng(0), [], []

    def weight(self, shape: Shape, deviation: float) -> Any:
        self.params.append(self.rng.standard_normal(shape, np.float32) * deviation)
        return self.params[-1]

    def constant(self, size: int, value: float) -> Any:
        self.params.append(np.full(size, value, np.float32))
        return self.params[-1]

    def statistics(self, size: int) -> tuple[Any, Any]:
        self.buffers += [np.zeros(size, np.float32), np.ones(size, np.float32)]
        return self.buffers[-2], self.buffers[-1]


class _Peer(_Layers):
    """What PyTorch and Paddle spell alike."""

    channel_axis = 1

    def __init__(self, library: Any, params: Iterable[Any], buffers: Iterable[Any]) -> None:
        super().__init__(params, buffers, "NCHW")
        self.f = library.nn.functional
        self.relu, self.relu6, self.gelu = self.f.relu, self.f.relu6, self.f.gelu
        self.matmul, self.softmax, self.transpose = library.matmul, self.f.softmax, library.permute

    def conv(self, x: Any, filter: Any, stride: int, padding: int, groups: int) -> Any:
        conv = getattr(self.f, f"conv{x.ndim - 2}d")
        return conv(x, filter, stride=stride, padding=padding, groups=groups)

    def batch_norm(self, *tensors: Any) -> Any:
        return self.f.batch_norm(*tensors, training=True)

    def layer_norm(self, x: Any, scale: Any, bias: Any) -> Any:
        return self.f.layer_norm(x, [x.shape[-1]], scale, bias)

    def max_pool(self, x: Any) -> Any:
        return self.f.max_pool2d(x, 3, 2, 1)

    def global_pool(self, x: Any) -> Any:
        return self.f.adaptive_avg_pool2d(x, 1).flatten(1)

    def linear(self, x: Any, weight: Any, bias: Any) -> Any:
        return self.f.linear(x, weight, bias)

    def attention(self, q: Any, k: Any, v: Any) -> Any:
        return self.f.scaled_dot_product_attention(q, k, v)


class _Torch(_Peer):
    def linear(self, x: Any, weight: Any, bias: Any) -> Any:
        return self.f.linear(x, weight.T, bias)

    def attention(self, *qkv: Any) -> Any:
        return super().attention(*(x.transpose(1, 2) for x in qkv)).transpose(1, 2)


@functools.cache
def _start(network: Network) -> tuple[list[Any], list[Any], Any, Any]:
    """The weights, the statistics, the input and the labels."""
    layers = _Initialiser()
    x = layers.rng.standard_normal(network.shape, np.float32)
    out = jax.eval_shape(functools.partial(network.forward, layers), x)
    return (
        layers.params,
        layers.buffers,
        x,
        layers.rng.integers(network.classes or 1, size=out.shape[0]),
    )


def phijax_step(network: Network, layout: str, mesh: Any = None) -> Step:
    """With a mesh, its axis `batch` shards the batch."""
    params, buffers, x, labels = _start(network)
    x = np.moveaxis(x, 1, -1) if layout == "NHWC" else x

    def loss_of(params: Any, buffers: Any, x: Any, labels: Any) -> Any:
        layers = _Phijax(params, buffers, layout)
        y = network.forward(layers, x)
        losses = px.cross_entropy_with_softmax(y, labels).loss if network.classes else y * y
        return px.mean(losses), layers.new_buffers

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: Any, labels: Any) -> Any:
        (loss, buffers), grads = jax.value_and_grad(loss_of, has_aux=True)(*state, x, labels)
        return (
            ([p - _RATE * g for p, g in zip(state[0], grads, strict=True)], buffers),
            loss,
            grads[0],
        )

    def placed(arrays: Any, *spec: str) -> Any:
        if mesh is None:
            return jax.tree.map(jax.numpy.array, arrays)
        sharding = jax.NamedSharding(mesh, jax.P(*spec))
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, lambda i: x[i].copy()), arrays
        )

    state, batch = placed((params, buffers)), placed((x, labels), "batch")

    def step() -> tuple[Any, Any]:
        nonlocal state
        state, loss, gradient = jax.block_until_ready(update(state, *batch))
        return loss, gradient

    return step


def _peer_step(
    network: Network, layers: Callable[[], _Peer], batch: Any, update: Callable[[], Any]
) -> tuple[Any, Any]:
    own = layers()
    y = network.forward(own, batch[0])
    loss = own.f.cross_entropy(y, batch[1]) if network.classes else (y * y).mean()
    loss.backward()
    return loss.item(), update()


def torch_step(torch: Any, network: Network, layout: str) -> Step:
    def tensor(x: Any) -> Any:
        last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim)
        return torch.tensor(x).to(memory_format=last if layout == "NHWC" else None)

    params, buffers, *batch = jax.tree.map(tensor, _start(network))
    optimiser = torch.optim.SGD([p.requires_grad_() for p in params], _RATE, fused=True)

    def update() -> Any:
        gradient = params[0].grad.cpu().numpy()
        optimiser.step()
        optimiser.zero_grad()
        return gradient

    return lambda: _peer_step(network, lambda: _Torch(torch, params, buffers), batch, update)


def paddle_step(paddle: Any, network: Network) -> Step:
    params, buffers, *batch = jax.tree.map(paddle.to_tensor, _start(network))
    for p in params:
        p.stop_gradient = False
    optimiser = paddle.optimizer.SGD(_RATE, params)

    def update() -> Any:
        gradient = params[0].grad.numpy()
        optimiser.step()
        optimiser.clear_grad(set_to_zero=False)
        return gradient

    return lambda: _peer_step(network, lambda: _Peer(paddle, params, buffers), batch, update)


# A rounding error can flip a ReLU, and batch norm over few values magnifies that on the way back.
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 1e-4, 5e-2


def check(steps: dict[str, Step]) -> None:
    """Takes each library's first step, and compares it with PyTorch's."""
    results = {name: step() for name, step in steps.items()}
    for name, result in results.items():
        tolerances = _LOSS_TOLERANCE, _GRADIENT_TOLERANCE
        for got, want, tolerance in zip(result, results["PyTorch"], tolerances, strict=True):
            error = np.linalg.norm(np.asarray(got) - want) / np.linalg.norm(want)
            assert error < tolerance, f"{name} disagrees with PyTorch by {error:.1e}"
