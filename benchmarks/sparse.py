"""Times sparse products and submanifold convolution beside SciPy, PyTorch, Paddle and JAX's BCOO.

Each library gets float32 and the index dtype that suits it. SciPy has no gradients, so it runs the
products that they are made of. A peer that is far behind at its first call is not timed again.
"""

import argparse
import functools
import os
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import paddle
import scipy
import torch
from jax.experimental import sparse as jax_sparse

import phijax as px
from benchmarks.harness import report
from benchmarks.harness.cases import random_array
from benchmarks.harness.timing import Job, keep_freed_memory, race

OURS, PEERS = ("phijax, jit", "phijax, eager"), ("SciPy", "PyTorch", "Paddle", "BCOO")
SIZES = {"small": (4096, 12), "large": (50_000, 16)}  # rows, and entries in each
BREADTH = 64
GRID = (1, 40, 1600, 1400)
CLOUDS = {"small": [(2000, 16)], "large": [(8000, 64), (100_000, 32)]}  # voxels and channels
_MOST_FOR_PADDLE = 10_000  # voxels. Its time grows with their square.
_FAR_BEHIND = 0.1  # seconds more than thrice the fastest peer's
_LONGEST = 0.3  # seconds


@functools.cache
def matrix(pattern: str, size: str) -> Any:
    (height, each), random = SIZES[size], np.random.default_rng(0)
    rows, columns = random.integers(0, height, (2, height * each))
    if pattern == "banded":
        rows = np.arange(height * each) // each
        columns = (rows + np.arange(height * each) % each - each // 2).clip(0, height - 1)
    if pattern == "power law":
        weights = 1 / np.arange(1, height + 1) ** 0.8
        rows, columns = random.choice(height, (2, height * each), p=weights / weights.sum())
        columns = random.permutation(height)[columns]
    at = rows.astype("int32"), columns.astype("int32")
    out = scipy.sparse.csr_array((random_array("float32", rows.shape, 0), at), (height, height))
    out.sum_duplicates()
    return out


def in_jax(function: Any, fixed: Any, arrays: Any, cotangent: Any, jit: Any = jax.jit) -> Job:
    """`function(fixed, *arrays)`, and with a cotangent the gradients of the arrays."""

    def run(fixed: Any, arrays: Any, cotangent: Any) -> Any:
        if cotangent is None:
            return [function(fixed, *arrays)]
        out, pullback = jax.vjp(functools.partial(function, fixed), *arrays)
        return [out, *pullback(cotangent)]

    program, given = jit(run), jax.device_put((arrays, cotangent))
    return lambda: [x.block_until_ready() for x in program(fixed, *given)]


def in_phijax(*arguments: Any) -> dict[str, Job]:
    return dict(zip(OURS, (in_jax(*arguments), in_jax(*arguments, lambda f: f)), strict=True))


def with_gradients(library: Any, forward: Job, leaves: list[Any], cotangent: Any) -> Job:
    if cotangent is None:
        return lambda: [forward()]
    for leaf in leaves:
        if library is torch:
            leaf.requires_grad_()
        else:
            leaf.stop_gradient = False
    grad = torch.autograd.grad if library is torch else paddle.grad
    return lambda: [out := forward(), *grad([out], leaves, [cotangent])]


def in_torch(a: Any, values: Any) -> Any:
    return torch.sparse_csr_tensor(*map(torch.tensor, (a.indptr, a.indices, values)), a.shape)


def product_jobs(a: Any, breadth: tuple[int, ...], backward: bool) -> dict[str, Job]:
    """The gradient is that of the dense operand, which is all that the peers compute sparsely."""
    x, g = (random_array("float32", (a.shape[0], *breadth), seed) for seed in (1, 2))
    g = g if backward else None
    theirs, leaf = in_torch(a, a.data), torch.tensor(x)
    return in_phijax(px.sparse.matmul, px.sparse.asarray(a), [x], g) | {
        "SciPy": lambda: [a @ x, a.T @ g] if backward else [a @ x],
        "PyTorch": with_gradients(
            torch, lambda: theirs @ leaf, [leaf], torch.tensor(g) if backward else None
        ),
        "BCOO": in_jax(lambda a, x: a @ x, jax_sparse.BCOO.from_scipy_sparse(a), [x], g),
    }


def masked_jobs(a: Any, backward: bool) -> dict[str, Job]:
    """Both dense operands have a row for each node, as in attention."""
    x, y = (random_array("float32", (a.shape[0], BREADTH), seed) for seed in (1, 2))
    g, mask, leaves = (
        a.data if backward else None,
        in_torch(a, a.data),
        [*map(torch.tensor, (x, y))],
    )

    def in_bcoo(indices: Any, x: Any, y: Any) -> Any:
        numbers = (((1,), (1,)), ((), ()))
        return jax_sparse.bcoo_dot_general_sampled(x, y, indices, dimension_numbers=numbers)

    def ours(mask: Any, x: Any, y: Any) -> Any:
        return px.sparse.masked_matmul(x, y.T, mask).values

    def sampled() -> Any:
        return torch.sparse.sampled_addmm(mask, leaves[0], leaves[1].T, beta=0)

    jobs = in_phijax(ours, px.sparse.asarray(a), [x, y], g)
    jobs["PyTorch"] = with_gradients(torch, sampled, leaves, mask if backward else None)
    if a.shape[0] ** 2 < 1e8:  # It makes the whole product.
        jobs["BCOO"] = in_jax(in_bcoo, jax_sparse.BCOO.from_scipy_sparse(a).indices, [x, y], g)
    return jobs


def convolution_jobs(voxels: int, channels: int, backward: bool) -> dict[str, Job]:
    """A rough surface, as a lidar sees it. Each call makes its rulebook."""
    random, side = np.random.default_rng(0), int((voxels * 1.5) ** 0.5)
    y, x = np.divmod(random.choice(side * side, voxels, replace=False), side)
    z = (20 + 8 * np.sin(x / 20) * np.cos(y / 30) + random.random(voxels)).astype(int)
    at = np.unique(np.stack([0 * z, z, y, x]), axis=1).astype("int32")
    values, g = (random_array("float32", (voxels, channels), seed) for seed in (1, 2))
    kernel, shape = random_array("float32", (3, 3, 3, channels, channels), 3), (*GRID, channels)

    def ours(cloud: Any, values: Any, kernel: Any) -> Any:
        return px.sparse.conv3d(cloud.with_values(values), kernel, subm=True).values

    cloud, cotangent = (paddle.sparse.sparse_coo_tensor(at, own, shape) for own in (values, g))
    weight = paddle.to_tensor(kernel)
    theirs = functools.partial(paddle.sparse.nn.functional.subm_conv3d, cloud, weight, padding=1)
    fixed = px.sparse.SparseCooTensor(at, values, shape)
    jobs = in_phijax(ours, fixed, [values, kernel], g if backward else None)
    if voxels <= _MOST_FOR_PADDLE:
        cotangent = cotangent if backward else None
        jobs["Paddle"] = with_gradients(paddle, theirs, [cloud, weight], cotangent)
    return jobs


def cases() -> Iterator[tuple[str, Callable[[], dict[str, Job]]]]:
    kinds = {
        "by a matrix": lambda a, backward: product_jobs(a, (BREADTH,), backward),
        "by a vector": lambda a, backward: product_jobs(a, (), backward),
        "masked_matmul": masked_jobs,
    }
    for backward, way in ((False, "forward"), (True, "with gradient")):
        for size in SIZES:
            for kind, make in kinds.items():
                for pattern in ("uniform", "banded", "power law"):
                    jobs = functools.partial(make, matrix(pattern, size), backward)
                    yield f"{kind}, {pattern}, {size}, {way}", jobs
            for voxels, channels in CLOUDS[size]:
                jobs = functools.partial(convolution_jobs, voxels, channels, backward)
                yield f"submanifold convolution, {voxels} x {channels}, {way}", jobs


def _array(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return (x.values() if x.is_sparse_csr else x).detach().numpy()
    return np.array(x.values() if isinstance(x, paddle.Tensor) and x.is_sparse() else x)


def check(name: str, jobs: dict[str, Job]) -> None:
    expected = [*map(_array, jobs[OURS[0]]())]
    for library, job in jobs.items():
        for actual, own in zip(map(_array, job()), expected, strict=True):
            assert abs(actual - own).max() < 1e-4 * abs(own).max(), f"{name}: {library} disagrees"


def measure(jobs: dict[str, Job], rounds: int) -> dict[str, float]:
    once = {}
    for library in jobs.keys() - OURS:
        start = time.perf_counter()
        jobs[library]()
        once[library] = time.perf_counter() - start
    limit = min(3 * min(once.values(), default=0) + _FAR_BEHIND, _LONGEST)
    return once | race({k: jobs[k] for k in jobs if once.get(k, 0) < limit}, rounds, burst=0.02)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--match", default="", help="only the cases whose name has this")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    chosen = [(name, make) for name, make in cases() if options.match in name]
    if not chosen:
        parser.error(f"no case has {options.match!r} in its name")

    warnings.filterwarnings("ignore", "Sparse")  # PyTorch's are in beta.
    jax.config.update("jax_platforms", "cpu")
    torch.set_num_threads(os.cpu_count() or 1)
    paddle.base.core.set_num_threads(os.cpu_count() or 1)
    keep_freed_memory()
    rows = []
    for name, make in chosen:
        check(name, jobs := make())
        times = measure(jobs, options.rounds)
        lead = min((times[x] for x in PEERS if x in times), default=0) / times[OURS[0]]
        figures = (f"{times[x] * 1e3:.3g}" if x in times else "" for x in (*OURS, *PEERS))
        rows.append([name, *figures, f"{lead:.2f}x" if lead else ""])
    libraries = {"JAX": jax, "SciPy": scipy, "PyTorch": torch, "Paddle": paddle}
    print(report.setting(libraries), end="\n\n")
    print(report.table(["Milliseconds", *OURS, *PEERS, "jit against the fastest peer"], rows))


if __name__ == "__main__":
    main()
