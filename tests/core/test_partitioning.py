"""Native kernels in a program for 4 devices. The reference is XLA alone, on one device."""

import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import phijax as px
from phijax.lowering.cpu.native.target import is_supported
from tests.support import assert_close, is_inexact

pytestmark = pytest.mark.skipif(not is_supported(), reason="there are no kernels for this machine")

RNG = np.random.default_rng(0)
WHOLE, ROWS, SECOND = P(), P("batch"), P(None, "batch")


def floats(*shape):
    return RNG.standard_normal(shape, "float32")


def integers(limit, *shape):
    return RNG.integers(1, limit, shape, "int32")


def convolution(x, filter, scale):
    y = px.conv2d(x, filter, 1, 1)
    y = px.batch_norm(y, scale * 0, scale * 0 + 1, scale, scale, is_test=False).out
    return px.pool2d(y, 3, 2, 1)


def transformer(ids, table, scale, w):
    x = px.layer_norm(px.embedding(ids, table), scale, scale, begin_norm_axis=2)
    q = px.linear_v2(x, w, scale).reshape(*ids.shape, 2, -1) / 8
    return px.gelu(px.flash_attn(q, q, q, causal=True).out)


def recurrence(x, lengths, *weights):
    zeros = np.zeros((1, len(lengths), 16), "float32")
    return px.rnn(
        x, [zeros, zeros], weights, lengths, input_size=16, hidden_size=16, mode="LSTM"
    ).out


LSTM = [(floats(*shape) / 4, WHOLE) for shape in [(64, 16), (64, 16), (64,), (64,)]]
CASES = {
    "convolution": (
        convolution,
        [(floats(8, 16, 12, 12), ROWS), (floats(16, 16, 3, 3), WHOLE), (floats(16), WHOLE)],
    ),
    "transformer": (
        transformer,
        [(integers(40, 8, 24), ROWS), *((floats(*n), WHOLE) for n in [(40, 64), (64,), (64, 64)])],
    ),
    "stacks": (
        lambda x: px.softmax(px.matmul(x, x, False, True) / 32) * x,
        [(floats(8, 32, 32), ROWS)],
    ),
    "time first": (
        lambda x, scale: px.softmax(px.layer_norm(x, scale)),
        [(floats(5, 8, 32), SECOND), (floats(32), WHOLE)],
    ),
    "recurrence": (recurrence, [(floats(9, 8, 16), SECOND), (integers(10, 8), ROWS), *LSTM]),
    "ctc": (
        lambda x, label, lengths: px.warpctc(x, label, lengths + 6, lengths),
        [(floats(10, 8, 6), SECOND), (integers(6, 8, 3), ROWS), (integers(4, 8), ROWS)],
    ),
    "dropout": (lambda x: px.dropout(x, p=0.3, key=jax.random.key(1)), [(floats(8, 99), ROWS)]),
}


def with_gradients(function):
    def run(*arrays):
        out, pullback = jax.vjp(lambda *xs: jax.tree.leaves(function(*xs))[0], *arrays)
        return [out, *(x for x in pullback(jax.numpy.cos(out)) if is_inexact(x.dtype))]

    return run


def kernels_of(program):
    return set(re.findall(r'custom_call(?:_target="| @)(phijax\w+)_', program.as_text()))


def collectives_of(compiled):
    return set(
        re.findall("all-gather|all-reduce|all-to-all|collective-permute", compiled.as_text())
    )


def run_sharded(function, operands, mesh=None, kind=AxisType.Auto, loosely=10):
    """Checks the results, and gives the compiled program."""
    mesh = mesh or {"batch": 4}
    mesh = jax.make_mesh(tuple(mesh.values()), tuple(mesh), (kind,) * len(mesh))
    with px.lowering.use("xla"):
        expected = jax.jit(function)(*(x for x, _ in operands))
    arrays = [jax.device_put(x, NamedSharding(mesh, spec)) for x, spec in operands]
    with jax.set_mesh(mesh if kind == AxisType.Explicit else None):
        compiled = jax.jit(function).lower(*arrays).compile()
        assert_close(compiled(*arrays), expected, loosely=loosely)
    return compiled


@pytest.mark.broad
@pytest.mark.parametrize(
    "kind", [AxisType.Auto, pytest.param(AxisType.Explicit, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", CASES)
def test_a_sharded_batch_has_the_kernels_of_one_device(name, kind):
    function, operands = with_gradients(CASES[name][0]), CASES[name][1]
    compiled = run_sharded(function, operands, kind=kind)
    parts = [x[tuple(slice(2 if name else None) for name in spec)] for x, spec in operands]
    assert kernels_of(compiled) >= kernels_of(jax.jit(function).lower(*parts)) != set()
    assert collectives_of(compiled) <= {"all-reduce"}
    assert not re.search(r" (dot|convolution|while)\(", compiled.as_text())


@pytest.mark.slow
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_model_keeps_its_kernels_in_both_modes(paddle, kind):
    nn, x = paddle.nn, floats(32, 16, 6, 6)
    layers = nn.Conv2D(16, 16, 3), nn.BatchNorm2D(16), nn.Hardswish(), nn.MaxPool2D(2)
    model = px.from_paddle(nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 16)), x)

    def loss(params, x):
        out, buffers = model.apply_train(params, model.buffers, x)
        return (out**2).mean(), buffers

    def both(x):
        grads, buffers = jax.grad(loss, has_aux=True)(model.params, x)
        return [model(x), grads["0.weight"], grads["1.bias"], *buffers.values()]

    compiled = run_sharded(both, [(x, ROWS)], kind=kind)
    assert {"phijax_sum_outer_products", "phijax_pool_grad"} <= kernels_of(compiled)
    assert collectives_of(compiled) == {"all-reduce"}
    assert not re.search(r" (dot|convolution)\(", compiled.as_text())


PRODUCT = with_gradients(lambda x, w: px.matmul(x, w) / 64)


@pytest.mark.parametrize(
    ("mesh", "rows", "matrix"),
    [
        ({"batch": 4}, WHOLE, WHOLE),
        ({"batch": 4}, ROWS, ROWS),
        ({"other": 2, "batch": 2}, ROWS, WHOLE),
        ({"a": 2, "b": 2}, P(("b", "a")), WHOLE),
        ({"a": 2, "b": 2}, P("b", "a"), WHOLE),
    ],
    ids=["whole", "sharded weights", "copies", "two mesh axes", "batch and sequence"],
)
def test_other_meshes(mesh, rows, matrix):
    assert kernels_of(
        run_sharded(PRODUCT, [(floats(8, 64, 64), rows), (floats(64, 64), matrix)], mesh)
    )


def test_xla_keeps_the_work_that_is_shared_out_along_channels():
    compiled = run_sharded(px.matmul, [(floats(64, 64), WHOLE), (floats(64, 256), SECOND)])
    assert not kernels_of(compiled) | collectives_of(compiled)


@pytest.mark.parametrize("shape", [(2, 4, 64), (6, 64)], ids=["part of a mesh axis", "uneven"])
def test_shardings_that_only_xla_can_express(shape):
    def function(x):
        return px.softmax(x[: np.prod(shape[:-1])].reshape(shape))

    run_sharded(function, [(floats(8, 64), ROWS)])


def test_a_sum_in_half_precision_is_rounded_once():
    x = np.repeat(np.float16([600, 600, -600, -599]), 128)[:, None] * np.ones(64, "float16")
    gradient = jax.grad(lambda w, x: px.matmul(x, w).astype("float32").sum())
    assert kernels_of(run_sharded(gradient, [(x[:64] * 0, WHOLE), (x, ROWS)], loosely=1))
