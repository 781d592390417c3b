"""An eager call with new shapes compiles nothing, and later calls give the same bits."""

import re
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.core import eager_kernel
from phijax.core.conversion import aligned_bytes, snapshot
from phijax.core.lending import call_on_lent
from phijax.lowering.cpu.backend import NativeLauncher
from phijax.lowering.cpu.native.kernels.jaxprs.eager import plan_eager
from phijax.lowering.cpu.native.runtime.launches import steps
from phijax.lowering.cpu.native.target import is_supported
from tests.records import RECORDS
from tests.support import assert_close, assert_same, random_array

pytestmark = [
    pytest.mark.usefixtures("x32"),
    pytest.mark.skipif(not is_supported(), reason="no kernels are written for this machine"),
]

W, FILTER = random_array((48, 24), "float32", 1), random_array((8, 3, 3, 3), "float32", 2)
CALLS = {
    "add": lambda x: px.add(x, np.asarray(x)[0]),
    "gelu": px.gelu,
    "scale": lambda x: px.scale(x, 0.3, 2.0),
    "a shift": lambda x: px.bitwise_left_shift(px.cast(x, "int32"), 3),
    "softmax": px.softmax,
    "layer_norm": lambda x: px.layer_norm(x, W[:, 0], W[:, 1]),
    "linear": lambda x: px.linear(x, W, W[0]),
    "conv2d": lambda x: px.conv2d(px.reshape(x, [1, 3, -1, 16]), FILTER),
    "mean": lambda x: px.mean(x, [1]),
    "transpose": lambda x: px.transpose(x, [1, 0]),
    "concat": lambda x: px.concat([x, x], 1),
    "gather": lambda x: px.gather(x, np.int32([3, 0, 3]), 1),
    "complex numbers": lambda x: px.imag(px.conj(px.complex(x, px.real(px.complex(x, 2.0))))),
    "pairs": lambda x: px.as_complex(px.reshape(x, [-1, 3, 2])),
    "pad": lambda x: px.pad(x, [1, 2, 1, 3], 0.5),
    "pad3d": lambda x: px.pad3d(px.reshape(x, [1, 1, 2, -1, 24]), [1, 1, 2, 0, 0, 1]),
    "topk": lambda x: px.topk(x, 3),
}


@pytest.fixture
def fresh_calls(monkeypatch):
    """Calls that nothing has made before are compiled from their second time on."""
    monkeypatch.setattr(eager_kernel, "UNCOMPILED_CALLS", 1)
    eager_kernel._call_for.cache_clear()
    yield
    eager_kernel._call_for.cache_clear()


@pytest.mark.parametrize("rows", [43, 4001])
@pytest.mark.parametrize("name", CALLS)
def test_a_new_shape_compiles_nothing(compilations, fresh_calls, name, rows):
    rows += 2 * list(CALLS).index(name)
    call, x = CALLS[name], jax.device_put(random_array((rows, 48), "float32"))
    call(jax.device_put(np.ones((rows + 1, 48), "float32")))
    compilations.clear()
    first = call(x)
    assert not compilations
    later = call(x)
    assert compilations
    jax.tree.map(assert_same, first, later)
    with px.lowering.use("xla"):
        assert_close(first, call(x))


KERNELS = {
    "pad": (CALLS["pad"], "pad"),
    "pad3d": (CALLS["pad3d"], "pad"),
    "embedding": (lambda x: px.embedding(np.arange(300, dtype="int32"), x), "gather"),
    "arange": (lambda x: px.arange(3, 3 + x.size), "count"),
    "cross entropy": (
        lambda x: px.cross_entropy_with_softmax(x, np.ones(777, "i4")),
        "softmax_rows",
    ),
}


@pytest.mark.parametrize(("call", "kernel"), KERNELS.values(), ids=KERNELS)
def test_a_large_call_has_its_kernel_first_and_last(fresh_calls, monkeypatch, call, kernel):
    plans = []

    def noting(call, *rest):
        results, lasts = plan_eager(call, *rest)
        plans.append((lasts, [step.code.name.rpartition("_")[0] for step in steps.get()]))
        return results, lasts

    monkeypatch.setattr(NativeLauncher, "plan_eager", staticmethod(noting))
    x = jax.device_put(random_array((777, 48), "float32"))
    first, (lasts, kernels) = call(x), plans[-1]
    assert lasts
    assert f"phijax_{kernel}" in kernels
    with px.lowering.use("xla"):
        assert_close(first, call(x))


@pytest.mark.parametrize(
    ("start", "step", "dtype"), [(-(2**31), 7, "int32"), (9, -3, "int32"), (0.5, 0.25, "float32")]
)
def test_a_range_is_counted_exactly(start, step, dtype):
    limits = start, start + 20_003 * step, step
    assert_same(px.arange(*limits, dtype), np.arange(*limits).astype(dtype))


def test_launches_that_xla_would_beat_give_way_sooner_for_large_arrays(compilations, monkeypatch):
    x = jax.device_put(random_array((5003, 4), "float32"))
    monkeypatch.setattr(eager_kernel, "_SLOW_ELEMENTS", 2 * x.size)
    counts = []
    for _ in range(4):
        assert_same(px.flip(x, [1]), np.asarray(x)[:, ::-1])
        counts.append(len(compilations))
    assert counts[0] == counts[2] < counts[3]


def test_a_call_with_many_operands_is_compiled_at_once(compilations):
    parts = [jnp.ones((3, 17))] * 200
    compilations.clear()
    assert (np.asarray(px.add_n(parts)) == 200).all()
    assert compilations


@pytest.mark.sweep
@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_every_op_keeps_its_bits_once_compiled(fresh_calls, x64, record):
    for sample in record.samples:
        arrays, op = sample.arrays(record.narrow_dtype), sample.bind(record.op)
        eager_kernel._call_for.cache_clear()
        first = op(*arrays)
        jax.tree.map(assert_same, first, op(*arrays))


@pytest.mark.parametrize("size", [35, 100_003])
@pytest.mark.parametrize("place", [0, 17, -1])
def test_the_kernel_finds_an_overflow_anywhere(fresh_calls, size, place):
    x = np.ones(size + place, "int32")
    assert (px.subtract(x - 2, np.int32(-(2**31))) == 2**31 - 1).all()
    x[place] = 2**20
    for _ in range(2):
        with pytest.raises(OverflowError, match=str(2**40)):
            px.bitwise_left_shift(x, 20)


@pytest.mark.parametrize("x", [0, 1, -1, 3, -3, 2**30 - 1, -(2**30), 2**31 - 1, -(2**31)])
def test_a_left_shift_overflows_just_where_bits_are_lost(x):
    for count in (-1, 0, 1, 29, 30, 31, 32, 63, 64):
        exact = x << count if 0 <= count < 64 else 0
        operands = np.full(19, x, "int32"), np.full(19, count, "int32")
        if -(2**31) <= exact < 2**31:
            assert (px.bitwise_left_shift(*operands) == exact).all()
        else:
            with pytest.raises(OverflowError, match=re.escape(str(float(exact)))):
                px.bitwise_left_shift(*operands)


@pytest.mark.parametrize("op", [px.add, px.atan2], ids=["by launches", "by XLA"])
@pytest.mark.parametrize("offset", [0, 4], ids=["aligned", "unaligned"])
def test_a_large_numpy_operand_may_be_overwritten_after_the_call(op, offset):
    x = aligned_bytes(2**20 + offset)[offset:].view("float32")
    y = jax.device_put(random_array(x.shape, "float32"))
    for value in (1, -1, 2):  # The first call has no entry in the dispatch cache.
        x[...] = value
        expected = np.array(op(jnp.array(x), jnp.sort(y)))
        traced = jax.jit(lambda y: op(x, y)).trace(y)
        eager = op(x, jnp.sort(y))  # XLA reads `x` only once the sort is done.
        x[...] = 7
        assert_same(eager, expected)
        assert_close(traced.lower().compile()(jnp.sort(y)), expected)


@pytest.mark.parametrize("is_sharded", [False, True])
def test_a_result_that_is_a_view_of_a_lent_array_is_copied(is_sharded):
    x = aligned_bytes(2**20).view("float32")
    mesh = jax.sharding.Mesh(jax.devices()[:2], "a")
    place = jax.NamedSharding(mesh, jax.P("a")) if is_sharded else None
    x[...] = 1
    y = call_on_lent(lambda x: jax.device_put(snapshot(x), place), x)
    x[...] = 7
    assert (y == 1).all()


def test_launches_read_a_large_numpy_operand_in_place():
    x = random_array((1000, 1000), "float32")
    for _ in range(2):
        px.sum(x, 1)
    tracemalloc.start()
    try:
        sums, (_, peak) = px.sum(x, 1), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4
    np.testing.assert_allclose(sums, x.sum(1, "float64"), atol=1e-3)


@pytest.mark.parametrize("device", [None, 2])
def test_a_repeated_call_on_numpy_gives_results_of_xla(fresh_calls, monkeypatch, device):
    x = aligned_bytes(4 * 700 * 129 + 4)[4:].view("float32").reshape(700, 129)
    x[...], index = random_array(x.shape, "float32"), np.int32([699, 0, 5])
    placed = jax.device_put(index, device and jax.devices()[device])
    for _ in range(3):
        rows, _ = px.gather(x, placed), px.topk(x, 1)
    assert (rows.device, rows.committed) == (placed.device, placed.committed)
    assert_same(rows, x[index])
    with pytest.raises(IndexError, match="700"):
        px.gather(x, placed + 1)
    monkeypatch.setattr(jax, "device_put", None)  # It would take longer than the call.
    best, where = px.topk(x, 1)
    np.testing.assert_array_equal(best[:, 0], x.max(1))
    np.testing.assert_array_equal(where[:, 0], x.argmax(1))


def test_results_and_operands_can_be_donated():
    x = jnp.ones((300, 301))
    y, doubled = px.reshape(x, [-1]), jax.jit(lambda x: 2 * x, donate_argnums=0)
    address = x.unsafe_buffer_pointer()
    assert doubled(x).unsafe_buffer_pointer() == address
    assert (y == 1).all()
    assert (doubled(y) == 2).all()


def test_a_result_lies_with_its_operands():
    for x in jax.device_put(np.ones(11, "float32"), jax.devices()[2]), jnp.ones(11):
        y = px.exp(x)
        assert (y.device, y.committed) == (x.device, x.committed)


def test_under_jit_xla_fuses_the_op():
    x = jnp.ones((263, 257))
    px.relu(x)
    assert "custom_call" not in jax.jit(lambda y: px.relu(y) + px.relu(x)).lower(x).as_text()
