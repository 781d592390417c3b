"""A sharded input stays sharded, on 4 simulated devices, in every lowering mode."""

import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import phijax as px
from tests.support import PAD_MODES, assert_close, is_inexact, needs_interpreter, random_array

ROWS = P("rows")
STYLES = {"automatic": AxisType.Auto, "explicit": AxisType.Explicit, "shard_map": AxisType.Explicit}
CASES = {
    "expand": (lambda x: px.expand(x[:, :1], [-1, 5]), "float32"),
    "expand_as": (lambda x: px.expand_as(x[:, :1], x), "float32"),
    **{m: (lambda x, m=m: px.pad(x, [0, 0, 1, 2], 3, mode=m), "float32") for m in PAD_MODES},
    "pad3d": (
        lambda x: px.pad3d(x[:, None, None, :, None], [1, 0, 2, 1, 0, 0], "circular"),
        "float32",
    ),
    "logic": (
        lambda x: px.bitwise_xor(px.bitwise_not(x), px.bitwise_and(x, px.bitwise_or(x, 5))),
        "int8",
    ),
    "shifts": (
        lambda x: px.bitwise_right_shift(px.bitwise_left_shift(x, 1), x & 7, False),
        "int32",
    ),
    "activations": (lambda x: px.softmax(px.gelu(px.scale(px.relu(x), 2, 1))), "float32"),
    "rows": (lambda x: px.cumsum(px.divide(x, px.sum(x, 1, keepdim=True)), 1), "float32"),
    "columns": (lambda x: px.concat([px.gather(x, [2, 0], 1), px.roll(x, 1, 1)], 1), "float32"),
    "depthwise": (
        lambda x: px.depthwise_conv2d(x[:, :, None, None], np.ones((3, 1, 3, 3), "float32"), 2, 2),
        "float32",
    ),
    "pooling": (
        lambda x: px.bilinear_interp(px.pool2d(x[:, None, None], [1, 2], 1), [2, 5]),
        "float32",
    ),
    "abs": (px.abs, "complex64"),
    "angle": (px.angle, "complex64"),
    "parts": (lambda z: px.complex(px.imag(px.conj(z)), px.real(z)[:, :1]), "complex64"),
    "pairs": (lambda z: px.as_complex(2 * px.as_real(z)), "complex64"),
}


def mesh_of(style):
    return Mesh(np.array(jax.devices("cpu")), ("rows",), axis_types=(STYLES[style],))


def with_gradient(op):
    def run(x):
        if not is_inexact(x.dtype):
            return [op(x)]
        out, pullback = jax.vjp(op, x)
        return [out, *pullback(out)]

    return run


def collectives(compiled):
    return set(
        re.findall("all-gather|all-reduce|all-to-all|collective-permute", compiled.as_text())
    )


@pytest.mark.broad
@pytest.mark.parametrize(
    "mode", ["auto", "xla", pytest.param("interpret", marks=[needs_interpreter, pytest.mark.sweep])]
)
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", CASES)
def test_devices_exchange_nothing(name, style, mode):
    (op, dtype), mesh = CASES[name], mesh_of(style)
    x = random_array((8, 3), dtype)
    expected, sharding = jax.jit(with_gradient(op))(x), NamedSharding(mesh, ROWS)
    if style == "shard_map":
        op = jax.shard_map(op, mesh=mesh, in_specs=ROWS, out_specs=ROWS)
    with jax.set_mesh(mesh), px.lowering.use(mode):
        sharded = jax.device_put(x, sharding)
        compiled = jax.jit(with_gradient(op)).lower(sharded).compile()
        results = compiled(sharded)
    assert not collectives(compiled)
    assert all(out.sharding.is_equivalent_to(sharding, out.ndim) for out in results)
    assert_close(results, expected, loosely=2)  # A kernel and its definition both round.


@pytest.mark.parametrize("style", ["automatic", "explicit"])
@pytest.mark.parametrize("mode", PAD_MODES)
@pytest.mark.parametrize("paddings", [[2, 2, 1, 0], [1, 2, 0, 0]], ids=["even", "uneven"])
def test_padding_the_sharded_axis(style, mode, paddings):
    run, x = (
        with_gradient(lambda x: px.pad(x, paddings, mode=mode)),
        random_array((8, 3), "float32"),
    )
    assert_close(run(jax.device_put(x, NamedSharding(mesh_of(style), ROWS))), run(x))


@pytest.mark.parametrize("style", STYLES)
def test_the_gradient_of_a_shared_operand_is_summed_without_gathering(style):
    mesh, bias = mesh_of(style), random_array((2048,), "float32")
    x = random_array((512, 2048), "int8").astype("float32")

    def weigh(bias, x):
        return px.expand_as(bias, x) * x

    if style == "shard_map":
        weigh = jax.shard_map(weigh, mesh=mesh, in_specs=(P(), ROWS), out_specs=ROWS)
    with jax.set_mesh(mesh):
        arguments = jax.device_put([bias, x], [P(), ROWS])
        compiled = jax.jit(jax.grad(lambda *a: weigh(*a).sum())).lower(*arguments).compile()
        assert_close(compiled(*arguments), x.sum(0))
    assert collectives(compiled) == {"all-reduce"}


@pytest.mark.parametrize("style", ["automatic", "explicit"])
@pytest.mark.parametrize(("dtype", "rows"), [("float32", 384), ("float16", 8), ("float16", 260)])
def test_sums_whose_groups_would_straddle_shards(style, dtype, rows):
    out_grad = jax.device_put(np.ones((rows, 2048), dtype), NamedSharding(mesh_of(style), ROWS))
    total = jax.jit(lambda out_grad: px.grad.expand_as_grad(np.zeros(2048), out_grad))
    assert collectives(total.lower(out_grad).compile()) == {"all-reduce"}
    assert_close(total(out_grad), np.full(2048, rows, dtype))


@pytest.mark.parametrize(
    ("of_y", "expected"),
    [(P(None, "b"), P("a", "b")), (P(None, "a"), P("a", None)), (P("b"), P("a", None))],
    ids=str,
)
def test_expand_as_keeps_the_sharding_of_x(of_y, expected):
    devices = np.reshape(jax.devices("cpu"), (2, 2))
    with jax.set_mesh(Mesh(devices, ("a", "b"), axis_types=(AxisType.Explicit,) * 2)):
        x, y = jax.device_put([np.ones((4, 1), "float32"), np.ones((4, 6))], [P("a"), of_y])
        assert not collectives(jax.jit(px.expand_as).lower(x, y).compile())
        assert px.expand_as(x, y).sharding.spec == expected
        assert_close(jax.grad(lambda x: px.expand_as(x, y).sum())(x), np.full((4, 1), 6, "float32"))


@pytest.mark.parametrize("style", ["automatic", "explicit"])
def test_selected_rows_with_sharded_columns(style):
    value, sharding = (
        random_array((3, 8), "float32"),
        NamedSharding(mesh_of(style), P(None, "rows")),
    )
    sparse = px.SelectedRows([4, 1, 4], jax.device_put(value, sharding), 6)
    dense = px.merge_selected_rows(sparse).to_dense()
    assert dense.sharding.is_equivalent_to(sharding, 2)
    assert_close(dense, px.SelectedRows([4, 1, 4], value, 6).to_dense())


def test_a_kernel_runs_per_shard_or_not_at_all():
    mesh = mesh_of("automatic")
    x = jax.device_put(np.ones((8, 256), "float32"), NamedSharding(mesh, ROWS))
    per_shard = jax.shard_map(px.abs, mesh=mesh, in_specs=ROWS, out_specs=ROWS)
    with px.lowering.use("pallas"):
        (whole,), (shard,) = (
            px.lowering.explain(f, x, platform="cuda") for f in (px.abs, per_shard)
        )
    assert (whole.variant, shard.variant, shard.call) == ("xla", "pallas", "abs(float32[2,256])")
    assert "shard_map" in whole.reason
