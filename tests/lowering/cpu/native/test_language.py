"""The kernel language and its runtime."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from phijax.core.errors import Declined
from phijax.lowering.cpu.native.jit import compiler
from phijax.lowering.cpu.native.language import (
    Buffer,
    Int,
    Pointer,
    Task,
    Var,
    Vector,
    as_floats,
    bisect,
    branch,
    cases,
    float_dtype,
    kernel,
    local,
    loop,
    maximum,
    routine,
    transpose,
    vectors,
    width,
)
from phijax.lowering.cpu.native.runtime import loading
from phijax.lowering.cpu.native.target import use_target
from tests.lowering.cpu.native.support import assert_close, compile_for_other_targets, run


@routine
def copy(source: Pointer, destination: Pointer, size: Int):
    for i, count in vectors(size):
        destination.store(i, source.load(i, count), count)


@kernel
def summarize(task: Task, x: Buffer, sums: Buffer, peaks: Buffer, *, factor: Vector):
    rows, columns = x.shape
    for row in loop(*task.share(rows)):
        copy(x + row * columns, task.scratch, columns)
        total, peak = Var(0.0), Var(-np.inf)
        for i, count in vectors(columns):
            total.value += task.scratch.load(i, count)
            peak.value = maximum(peak.value, task.scratch.load(i, count, -np.inf))
        sums.store_first(row, total.value.sum() * factor)
        peaks.store_first(row, peak.value.max())


def summary(x, tasks=5):
    out = jax.ShapeDtypeStruct(x.shape[:1], x.dtype)
    return summarize(x, out=(out, out), tasks=tasks, scratch=x.shape[1] + 1, factor=0.5)


@pytest.mark.parametrize("shape", [(1, 1), (7, 37), (40, 16), (0, 3), (3, 0)])
def test_reductions_with_tails_scratch_and_several_results(checked, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    x[2:3, 5:6] = np.nan
    sums, peaks = run(summary, x)
    assert_close(sums, x.sum(1) / 2)
    np.testing.assert_array_equal(peaks, x.max(1, initial=-np.inf))


def test_compiles_for_other_processors():
    compile_for_other_targets(summary, np.ones((3, 5), np.float32))


@kernel
def transposed(task: Task, x: Buffer, y: Buffer):
    for i, column in enumerate(transpose([x[i * width()] for i in range(width())])):
        y[i * width()] = column


def test_transposes_a_square_of_vectors(checked):
    x = np.arange(checked**2, dtype=np.float32).reshape(checked, -1)
    np.testing.assert_array_equal(run(lambda x: transposed(x, out=x, tasks=1), x), x.T)


@kernel
def touch(task: Task, x: Buffer, y: Buffer, *, how: Int, place: tuple[Int, Int]):
    offset, count = place
    for case in cases(how, range(5)):
        pointer = [x, y, task.scratch, local(32), x][case]
        for reads in branch(how.equals(0)):
            if case == 4:
                copy(x + offset, y, count)
            elif reads:
                y.store(0, pointer.load(offset, count), count)
            else:
                pointer.store(offset, 1.0, count)


@pytest.mark.parametrize("how", range(5), ids=["load", "store", "scratch", "stack", "routine"])
def test_checked_mode_catches_an_overrun(how):
    def attempt(*place):
        x = np.zeros(32, np.float32)
        with use_target(checked=True):
            run(lambda x: touch(x, out=x, tasks=1, scratch=32, how=how, place=place), x)

    attempt(29, 3)
    attempt(1000, 0)
    for place in [(30, 3), (-1, 1), (2**40, 1)]:
        with pytest.raises(jax.errors.JaxRuntimeError, match="out of bounds"):
            attempt(*place)


def test_a_new_shape_compiles_nothing(monkeypatch):
    run(summary, np.ones((3, 5), np.float32))
    monkeypatch.setattr(compiler, "build", None)
    assert run(summary, np.ones((9, 70), np.float32))[0].tolist() == [35] * 9


def test_eight_threads_trace_and_call_at_once_inside_scan_and_cond():
    def step(total, x):
        return total + jax.lax.cond(x[0, 0] > 0, lambda: summary(x, 16)[0], lambda: x[:, 0]), None

    def work(i):
        xs = np.full((20, 64, 100 + i), i + 1, np.float32)
        with use_target(width=4 << i % 3):
            function = jax.jit(lambda xs: jax.lax.scan(step, jnp.zeros(64), xs)[0])
            return all((function(xs) == 10 * (100 + i) * (i + 1)).all() for _ in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_declines_where_llvmlite_cannot_run_code(monkeypatch):
    monkeypatch.setattr(loading, "runtime", lambda: None)
    with pytest.raises(Declined, match="cannot run"):
        run(summary, np.ones((3, 5), np.float32))


@kernel
def first_fields(task: Task, x: Pointer, y: Pointer):
    for i, field in enumerate(x.load_fields(0, 8)):
        y.store_first(i, field)


def test_packed_integers_are_decoded():
    x = np.tile(np.uint8([0, 127, 128, 255]), 16).view("uint32")
    out = jax.ShapeDtypeStruct((4,), "float32")
    assert run(lambda x: first_fields(x, out=out, tasks=1), x).tolist() == [-128, -1, 0, 127]


@kernel
def search(task: Task, table: Buffer, wanted: Buffer, places: Buffer):
    for i in loop(wanted.size):
        goal = wanted.read(i)
        places.write(i, bisect(table.size, lambda j, goal=goal: table.read(j) < goal))


def test_bisect_finds_the_first_of_equal_entries_and_both_ends(checked):
    table, wanted = np.int32([1, 3, 3, 3, 7]), np.arange(9, dtype="int32")
    places = run(lambda a, b: search(a, b, out=b, tasks=1), table, wanted)
    np.testing.assert_array_equal(places, np.searchsorted(table, wanted))


@kernel
def triple(task: Task, x: Buffer, y: Buffer, *, dtype: str):
    source, target = as_floats(dtype, x, y)
    for i, count in vectors(x.size):
        target.store(i, source.load(i, count) * 3.0, count)


def test_as_floats_converts_half_precision():
    x = np.arange(21).astype(jnp.bfloat16)
    y = run(lambda x: triple(x, out=x, tasks=1, dtype=float_dtype(x)), x)
    np.testing.assert_array_equal(y.astype("float32"), 3 * np.arange(21))
    with pytest.raises(Declined, match="float32 and half"):
        float_dtype(np.int32([1]))
