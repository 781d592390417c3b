"""Times AdamW over whole models, and message passing, beside Paddle, PyTorch and plain JAX."""

import argparse
import functools
import os
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import paddle
import torch

import phijax as px
from benchmarks.harness import report
from benchmarks.harness.cases import random_array
from benchmarks.harness.timing import Job, keep_freed_memory, race

Shape = tuple[int, ...]
RATE, DECAY = 1e-3, 0.01


def transformer(layers: int, width: int, words: int) -> list[Shape]:
    weights = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width)]
    vectors = [(width,)] * 9 + [(4 * width,)]
    return [(words, width), *(weights + vectors) * layers]


MODELS = {
    "2 layers of 128": transformer(2, 128, 1000),
    "6 layers of 512": transformer(6, 512, 8000),
}
# The nodes, edges and features of Cora with 64 hidden units, and of ogbn-arxiv. Edges are random.
GRAPHS = {"small": (2708, 10_556, 64), "large": (169_343, 1_166_243, 128)}


def adamw_jobs(shapes: list[Shape]) -> dict[str, Job]:
    """Each job takes a step from where it was, and gives its parameters."""
    weights, grads = (
        [random_array("float32", shape, i + seed) for i, shape in enumerate(shapes)]
        for seed in (0, 1000)
    )
    ours = jax.device_put(grads)

    def step(state: Any, grads: list[Any]) -> Any:
        *arrays, powers = state
        steps = [
            px.adamw(p, g, RATE, m, v, None, *powers, coeff=DECAY, use_global_beta_pow=True)[:3]
            for g, p, m, v in zip(grads, *arrays, strict=True)
        ]
        return *zip(*steps, strict=True), (powers[0] * 0.9, powers[1] * 0.999)

    def carrying(function: Any, state: Any) -> Job:
        def job() -> Any:
            nonlocal state
            state = function(state, ours)
            return jax.block_until_ready(state[0])

        return job

    def in_phijax(function: Any) -> Job:
        zeros = tuple(map(np.zeros_like, weights))
        state = (tuple(weights), zeros, zeros, (np.float32(0.9), np.float32(0.999)))
        return carrying(function, jax.tree.map(jnp.array, state))

    adamw = optax.adamw(RATE, weight_decay=DECAY)

    @functools.partial(jax.jit, donate_argnums=0)
    def in_optax(state: Any, grads: list[Any]) -> Any:
        updates, moments = adamw.update(grads, state[1], state[0])
        return optax.apply_updates(state[0], updates), moments

    def in_paddle() -> Job:
        params = [
            paddle.base.framework.EagerParamBase.from_tensor(paddle.to_tensor(x)) for x in weights
        ]
        for param, grad in zip(params, grads, strict=True):
            param.grad = paddle.to_tensor(grad)
        optimizer = paddle.optimizer.AdamW(RATE, parameters=params, weight_decay=DECAY)
        return lambda: optimizer.step() or params

    def in_torch(**options: bool) -> Job:
        params = [torch.tensor(x) for x in weights]
        for param, grad in zip(params, grads, strict=True):
            param.grad = torch.tensor(grad)
        optimizer = torch.optim.AdamW(params, RATE, weight_decay=DECAY, **options)
        return lambda: optimizer.step() or params

    start = jax.tree.map(jnp.array, weights)
    return {
        "phijax, jit": in_phijax(jax.jit(step, donate_argnums=0)),
        "phijax, eager": in_phijax(step),
        "Paddle": in_paddle(),
        "PyTorch": in_torch(),
        "PyTorch, fused": in_torch(fused=True),
        "plain JAX": carrying(in_optax, (start, adamw.init(start))),
    }


def message_jobs(graph: tuple[int, int, int], kind: str, backward: bool) -> dict[str, Job]:
    """`kind` is a reduction, or "weighted" for a sum with a factor on each edge."""
    nodes, edges, features = graph
    src, dst = np.random.default_rng(0).integers(0, nodes, (2, edges))
    x, cotangent = (random_array("float32", (nodes, features), seed) for seed in (1, 2))
    arrays = (x, random_array("float32", (edges, 1), 3), src, dst, cotangent)

    wanted = 2 if kind == "weighted" else 1  # gradients

    def send(ops: Any, x: Any, y: Any, src: Any, dst: Any) -> Any:
        if kind == "weighted":
            return ops.send_ue_recv(x, y, src, dst, "MUL", "SUM", [0])
        return ops.send_u_recv(x, src, dst, kind.upper(), [0])

    def plain(x: Any, y: Any, src: Any, dst: Any) -> Any:
        messages = x[src] * y if kind == "weighted" else x[src]
        counts = jnp.bincount(dst, length=nodes)[:, None]
        if kind == "max":
            return jnp.where(counts > 0, jax.ops.segment_max(messages, dst, nodes), 0)
        total = jax.ops.segment_sum(messages, dst, nodes)
        return total / jnp.maximum(counts, 1) if kind == "mean" else total

    def in_jax(function: Any, transform: Any) -> Job:
        def run(x: Any, y: Any, src: Any, dst: Any, cotangent: Any) -> Any:
            if not backward:
                return [function(x, y, src, dst)]
            out, pullback = jax.vjp(lambda x, y: function(x, y, src, dst), x, y)
            return [out, *pullback(cotangent)[:wanted]]

        program, given = transform(run), jax.device_put(arrays)
        return lambda: jax.block_until_ready(program(*given))

    def in_paddle() -> Job:
        x, y, src, dst, cotangent = map(paddle.to_tensor, arrays)
        x.stop_gradient = y.stop_gradient = not backward

        def job() -> Any:
            out = send(paddle._C_ops, x, y, src, dst)
            return [out, *paddle.grad(out, [x, y][:wanted], cotangent)] if backward else [out]

        return job

    def in_torch() -> Job:
        x, y, src, dst, cotangent = map(torch.tensor, arrays)
        leaves = [leaf.requires_grad_(backward) for leaf in (x, y)[:wanted]]

        def job() -> Any:
            messages = x.index_select(0, src)
            messages = messages * y if kind == "weighted" else messages
            reduction = {"weighted": "sum", "max": "amax"}.get(kind, kind)
            index = dst[:, None].expand(-1, features)
            out = x.new_zeros(x.shape).scatter_reduce_(
                0, index, messages, reduction, include_self=reduction == "sum"
            )
            return [
                out.detach(),
                *(torch.autograd.grad(out, leaves, cotangent) if backward else ()),
            ]

        return job

    return {
        "phijax, jit": in_jax(functools.partial(send, px), jax.jit),
        "phijax, eager": in_jax(functools.partial(send, px), lambda function: function),
        "Paddle": in_paddle(),
        "PyTorch": in_torch(),
        "plain JAX": in_jax(plain, jax.jit),
    }


def cases() -> Iterator[tuple[str, Any]]:
    for name, shapes in MODELS.items():
        yield f"AdamW, {name}", functools.partial(adamw_jobs, shapes)
    for name, graph in GRAPHS.items():
        for kind in ("sum", "mean", "max", "weighted"):
            for backward in (False, True):
                label = f"messages, {name}, {kind}, {'with gradient' if backward else 'forward'}"
                yield label, functools.partial(message_jobs, graph, kind, backward)


def check(name: str, jobs: dict[str, Job]) -> None:
    """Where an edge repeats, only phijax and Paddle give each copy all of a maximum's gradient."""
    results = {library: [np.array(x) for x in job()] for library, job in jobs.items()}
    for library, arrays in results.items():
        count = 1 if "max" in name and "phijax" not in library else None
        for ours, theirs in zip(arrays[:count], results["Paddle"], strict=False):
            error = abs(ours - theirs).max() / abs(theirs).max()
            assert error < 1e-6, f"{name}: {library} disagrees with Paddle"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--match", default="", help="only the cases whose name has this")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    chosen = [(name, make) for name, make in cases() if options.match in name]
    if not chosen:
        parser.error(f"no case has {options.match!r} in its name")

    jax.config.update("jax_platforms", "cpu")
    torch.set_num_threads(os.cpu_count() or 1)
    paddle.base.core.set_num_threads(os.cpu_count() or 1)
    keep_freed_memory()
    columns = ["phijax, jit", "phijax, eager", "Paddle", "PyTorch", "PyTorch, fused", "plain JAX"]
    rows = []
    for name, make in chosen:
        check(name, jobs := make())
        times = race(jobs, options.rounds)
        rows.append([name, *(f"{times[x] * 1e3:.3g}" if x in times else "" for x in columns)])
    print(report.setting({"JAX": jax, "Paddle": paddle, "PyTorch": torch}), end="\n\n")
    print(report.table(["Milliseconds", *columns], rows))


if __name__ == "__main__":
    main()
