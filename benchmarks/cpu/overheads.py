"""What a call costs beyond its arithmetic: dispatch, temporary memory, and growth with size."""

import statistics
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

import phijax as px
from benchmarks.harness.cases import cases
from benchmarks.harness.jobs import Task, memory_of, tasks
from benchmarks.harness.report import table
from benchmarks.harness.timing import Job, race, repeated

_CALLS = 50


def eager(rounds: int) -> str:
    """Each op on 2 x 3 arrays, beside a bare jitted function that traces the same arguments.

    `n` is int32, whose arithmetic waits to see that it has not overflowed. `h` is NumPy's.
    """
    x, n = jnp.ones((2, 3)), jnp.ones((2, 3), int)
    h = np.ones((2, 3), "float32")
    absolute, both = jax.jit(jnp.abs), jax.jit(jnp.bitwise_and)
    add, total = jax.jit(jnp.add), jax.jit(jnp.sum)
    spread = jax.jit(lambda x: jnp.broadcast_to(x, (2, 2, 3)))
    framed = jax.jit(lambda x, value=0: jnp.pad(x, 1, constant_values=value))
    pairs = {
        "abs(x)": (lambda: px.abs(x), lambda: absolute(x)),
        "add(x, x)": (lambda: px.add(x, x), lambda: add(x, x)),
        "add(x, h)": (lambda: px.add(x, h), lambda: add(x, h)),
        "add(n, n)": (lambda: px.add(n, n), lambda: add(n, n)),
        "sum(n)": (lambda: px.sum(n), lambda: total(n)),
        "bitwise_and(n, n)": (lambda: px.bitwise_and(n, n), lambda: both(n, n)),
        "bitwise_and(n, 1)": (lambda: px.bitwise_and(n, 1), lambda: both(n, 1)),
        "expand(x, [2, 2, 3])": (lambda: px.expand(x, [2, 2, 3]), lambda: spread(x)),
        "pad(x, [1, 1, 1, 1])": (lambda: px.pad(x, [1, 1, 1, 1]), lambda: framed(x)),
        "pad(x, [1, 1, 1, 1], 9.0)": (lambda: px.pad(x, [1, 1, 1, 1], 9.0), lambda: framed(x, 9.0)),
        "shape(x)": (lambda: px.shape(x), lambda: absolute(x)),
    }
    rows = []
    for name, (op, bare_jit) in tqdm(pairs.items(), "eager calls"):
        calls = {"phijax": op, "bare": bare_jit}
        jobs = {side: repeated(call, _CALLS, jax.block_until_ready) for side, call in calls.items()}
        ours, bare = (seconds / _CALLS * 1e6 for seconds in race(jobs, rounds, rest=0).values())
        rows.append([f"`{name}`", f"{ours:.1f}", f"{bare:.1f}", f"{ours / bare:.2f}x"])
    return table(["Microseconds an eager call", "phijax", "bare jax.jit", "ratio"], rows)


def new_shapes() -> str:
    """The median first call at each of 20 further counts of rows, beside a bare jitted function."""
    w = jnp.ones((256, 256))
    pairs: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
        "add(x, x)": (lambda x: px.add(x, x), lambda x: x + x),
        "gelu(x)": (px.gelu, lambda x: jax.nn.gelu(x, approximate=False)),
        "softmax(x)": (px.softmax, jax.nn.softmax),
        "layer_norm(x)": (px.layer_norm, jax.nn.standardize),
        "matmul(x, w)": (lambda x: px.matmul(x, w), lambda x: x @ w),
        "sum(x, 1)": (lambda x: px.sum(x, 1), lambda x: x.sum(1)),
        "argmax(x, 1)": (lambda x: px.argmax(x, 1), lambda x: x.argmax(1)),
        "transpose(x, [1, 0])": (lambda x: px.transpose(x, [1, 0]), jnp.transpose),
        "concat([x, x])": (lambda x: px.concat([x, x]), lambda x: jnp.concatenate([x, x])),
    }
    arrays = [jax.device_put(np.ones((rows, 256), "float32")) for rows in range(64, 85)]

    def median(function: Callable[..., Any]) -> str:
        _, *times = (timeit.timeit(lambda x=x: np.asarray(function(x)), number=1) for x in arrays)  # type: ignore[misc]
        return f"{statistics.median(times) * 1e3:.2f}"

    rows = ([f"`{name}`", median(op), median(jax.jit(bare))] for name, (op, bare) in pairs.items())
    return table(["Milliseconds at a new shape", "phijax", "bare jax.jit"], rows)


def growth(rounds: int) -> str:
    """Temporary memory, and the time for ten times the data, at sizes that no cache holds."""
    rows = []
    for small, large in tqdm(list(zip(cases(5), cases(50), strict=True)), "growth"):
        for task, larger in zip(tasks(small, _ones), tasks(large, _ones), strict=True):
            operands = [x for x in (*task.inputs, task.out_grad) if x is not None]
            share = memory_of(task).temp_size_in_bytes / max(x.nbytes for x in operands)
            jobs = {"small": _reusing_results(task), "large": _reusing_results(larger)}
            seconds = race(jobs, max(1, rounds // 4), rest=0)
            rows.append([task.name, f"{share:.2f}", f"{seconds['large'] / seconds['small']:.1f}x"])
    return table(["Growth", "temporaries / largest operand", "time for 10x the data"], rows)


def _ones(dtype: str, shape: tuple[int, ...], seed: int) -> jax.Array:
    return jnp.ones(shape, dtype)


def _reusing_results(task: Task) -> Job:
    """Each call writes over the last one's results: new ones would mostly time page faults."""
    program, arrays = task.jax_program(task.case.phijax)
    overwrite = jax.jit(lambda _, *arrays: program(*arrays), donate_argnums=0, keep_unused=True)
    results = jax.jit(program)(*arrays)

    def job() -> None:
        nonlocal results
        results = jax.block_until_ready(overwrite(results, *arrays))

    return job
