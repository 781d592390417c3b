"""The jaxpr of any op is either declined, or planned as launches that give XLA's result."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import phijax as px
from phijax.core.errors import Declined
from phijax.core.variants import require
from phijax.lowering.cpu.backend import NativeLauncher
from phijax.lowering.cpu.native.kernels.jaxprs.planner import plan_jaxpr
from phijax.lowering.cpu.native.runtime.executor import execute
from phijax.lowering.cpu.native.runtime.launches import must_beat_xla, steps
from phijax.lowering.cpu.native.target import use_target
from tests.records import RECORDS
from tests.support import assert_close, assert_same, random_array

PLANNED = {"add", "argmax", "bilinear_interp", "concat", "flip", "tile", "tril_indices", "where"}
PLANNED |= {"all", "cumsum", "floor_divide", "gather_nd", "grid_sample", "matmul", "max", "pad"}
PLANNED |= {"scatter_nd_add", "set_value", "split", "stack", "take_along_axis", "topk", "yolo_box"}


def launches(closed, in_vectors, *operands):
    token = must_beat_xla.set(in_vectors)
    try:
        results = plan_jaxpr(closed, operands)
    finally:
        must_beat_xla.reset(token)
    require(NativeLauncher().can_run(steps.get()), "a step is XLA's")
    return results


@pytest.mark.parametrize(
    "record",
    [pytest.param(r, marks=[] if r.name in PLANNED else pytest.mark.sweep) for r in RECORDS],
    ids=lambda record: record.name,
)
def test_a_plan_gives_what_xla_gives(x64, record):
    planned = 0
    for sample in record.samples:
        arrays = sample.arrays(record.narrow_dtype)
        function = record.traceable(sample, arrays)
        closed = jax.make_jaxpr(function)(*arrays)
        for in_vectors in (False, True):
            with contextlib.suppress(Declined), use_target(width=4, checked=True):
                ours = execute(functools.partial(launches, closed, in_vectors), *arrays)
                with px.lowering.use("xla"):
                    assert_close(ours, jax.tree.leaves(jax.jit(function)(*arrays)))
                planned += 1
    assert planned or record.name not in PLANNED


def planned_and_compiled(function, *arrays):
    closed = jax.make_jaxpr(function)(*arrays)
    ours = execute(functools.partial(launches, closed, False), *arrays)
    return zip(ours, jax.tree.leaves(jax.jit(function)(*arrays)), strict=True)


INDEX = np.int32([[0, -1, 4], [5, -6, 2**31 - 1], [3, 3, 1]])


def indexing(x, i):
    gathers = [
        x.at[i].get(mode="clip"),
        x.at[:, i].get(mode="fill"),
        x.T.at[i, :, i].get(mode="fill"),
    ]
    gathers += [jax.vmap(lambda row, j: row.at[j].get(mode="clip"))(x[:3], i)]
    gathers += [lax.dynamic_slice(x, (i[1, 0], i[0, 1], i[2, 2]), (2, 2, 17))]
    update = x[::-1][:3, None] & x[:3] if x.dtype == bool else x[:3, None] * x[:3]
    scatters = [x.at[i[0]].set(x[:3], mode="drop"), x.at[i].max(update, mode="clip")]
    return gathers, scatters, lax.dynamic_update_slice(x, x[1:3, :2, 2:], tuple(i[0]))


def borders(x, _):
    widths = [(1, -2, 0), (0, 3, 0), (-1, 2, 0)]
    parts = [x[i % 5, :, i:] for i in range(19)]
    return lax.pad(x, x[0, 0, 0], widths), x.at[1:3, 2:, 4:9].set(x[0, :2, :5]), jnp.hstack(parts)


def folds(x, _):
    extremes = [f(axes) for f in (x.max, x.min, x.any) for axes in (0, 2, (0, 2), None)]
    positions = [f(axis) for f in (x.argmax, x.argmin) for axis in range(3)]
    whole = x.astype("int32")
    return extremes, positions, whole.sum((0, 1)), whole.prod(2), lax.cumsum(whole, 1, reverse=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float32"])
@pytest.mark.parametrize("function", [indexing, borders, folds])
def test_general_kernels_at_their_edges(x64, function, dtype):
    x = random_array((5, 4, 19), dtype)
    x[3, 1, 7], x[2, 2, 5] = np.nan if dtype == "float32" else 0, x[0, 2, 5]
    with use_target(width=8, checked=True):
        for ours, expected in planned_and_compiled(function, x, INDEX):
            assert_same(ours, expected)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_no_division_of_integers_traps(x64, dtype):
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 7, limits.max, limits.min, *[-1, -2, -7] * (limits.min < 0)]
    x, y = np.meshgrid(*[np.array(values, dtype)] * 2)

    def arithmetic(x, y):
        return lax.div(x, y), lax.rem(x, y), x // y, x % y, jnp.abs(x), jnp.sign(x)

    for ours, expected in planned_and_compiled(arithmetic, x, y):
        assert_same(ours, expected)
