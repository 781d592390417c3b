"""Times a layer with a mixture of SwiGLU experts, beside the products that it cannot do without.

"Chosen alone" sends as many rows through one expert, with no routing. PyTorch loops over the
experts that have tokens, or calls `grouped_mm`, whichever is faster.
"""

import argparse
import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array

import phijax as px
from benchmarks.harness.timing import Job, keep_freed_memory, race

K, WIDTH, HIDDEN = 2, 512, 512


def layer(x: Array, router: Array, up: Array, down: Array) -> Array:
    tokens, experts = len(x), len(up)
    weights, chosen = px.topk(px.softmax(px.matmul(x, router)), K)
    rows, rowmap, weights, _, _ = px.moe_permute(
        x, None, chosen, weights, experts, [], 1, override_buffer_size=tokens * K
    )
    sizes = px.int_bincount(chosen, 0, experts, "int32")
    rows = px.batched_gemm(px.swiglu(px.batched_gemm(rows, up, sizes)), down, sizes)
    return px.moe_unpermute(rows, rowmap, chosen, weights, tokens, experts, True, True)[0]


def chosen_alone(x: Array, router: Array, up: Array, down: Array) -> Array:
    return px.matmul(px.swiglu(px.matmul(x, up)), down)


def torch_layer(x: Any, router: Any, up: Any, down: Any, is_grouped: bool) -> Any:
    weights, chosen = (x @ router).softmax(1).topk(K)
    order, sizes = chosen.ravel().argsort(), chosen.ravel().bincount(minlength=len(up))

    def expert(rows: Any, first: Any, second: Any, product: Callable[..., Any]) -> Any:
        gate, value = product(rows, first).chunk(2, 1)
        return product(torch.nn.functional.silu(gate) * value, second)

    if is_grouped:
        product = functools.partial(torch._grouped_mm, offs=sizes.cumsum(0).int())
        rows = expert(x[order // K], up, down, product)
    else:
        parts = enumerate(x[order // K].split(sizes.tolist()))
        rows = torch.cat([expert(own, up[i], down[i], torch.mm) for i, own in parts if len(own)])
    return torch.zeros_like(x).index_add(0, order // K, rows * weights.ravel()[order, None])


def jax_job(function: Callable[..., Array], arrays: list[Any], trains: bool) -> Job:
    gradient = jax.grad(lambda *xs: jnp.square(function(*xs)).sum(), (0, 1, 2, 3))
    program, inputs = jax.jit(gradient if trains else function), jax.device_put(arrays)
    return lambda: jax.block_until_ready(program(*inputs))


def torch_job(arrays: list[Any], trains: bool, is_grouped: bool) -> Job:
    """For the loop, each expert has tensors of its own, as the modules of a list do."""
    x, router, up, down = map(torch.from_numpy, arrays)
    inputs = [x, router, up, down] if is_grouped else [x, router, list(up), list(down)]
    leaves = [leaf.requires_grad_(trains) for leaf in jax.tree.leaves(inputs)]

    def job() -> Any:
        out = torch_layer(*inputs, is_grouped=is_grouped)
        return torch.autograd.grad(out.square().sum(), leaves, allow_unused=True) if trains else out

    return job


def jobs_for(tokens: int, experts: int, trains: bool) -> dict[str, Job]:
    """All but "chosen alone" must agree on the result, or on the gradient of the tokens."""
    rng = np.random.default_rng(0)
    shapes = (WIDTH, experts), (experts, WIDTH, 2 * HIDDEN), (experts, HIDDEN, WIDTH)
    weights = [(rng.random(shape, "float32") - 0.5) * 0.1 for shape in shapes]
    x, router, up, down = arrays = [rng.standard_normal((tokens, WIDTH), "float32"), *weights]
    jobs = {
        "phijax": jax_job(layer, arrays, trains),
        "loop": torch_job(arrays, trains, False),
        "grouped_mm": torch_job(arrays, trains, True),
    }
    ours, *theirs = (np.asarray(jax.tree.leaves(job())[0]) for job in jobs.values())
    for expected in theirs:
        np.testing.assert_allclose(ours, expected, atol=1e-4 * abs(expected).max())
    alone = [np.repeat(x, K, 0), router, up[0], down[0]]
    return jobs | {"alone": jax_job(chosen_alone, alone, trains)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experts", type=int, nargs="+", default=(8, 64))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    keep_freed_memory(of_any_size=True)
    jax.config.update("jax_platforms", "cpu")
    torch.set_num_threads(os.cpu_count() or 1)

    print("| Tokens | Experts | phijax, ms | Chosen alone, ms | PyTorch, ms | Speed |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for tokens, trains in ((1, False), (64, False), (2048, False), (2048, True)):
        for experts in options.experts:
            times = race(jobs_for(tokens, experts, trains), options.rounds)
            ours, alone, theirs = times.pop("phijax"), times.pop("alone"), min(times.values())
            figures = " | ".join(f"{seconds * 1e3:.3g}" for seconds in (ours, alone, theirs))
            name = f"{tokens:,}" + ", with gradients" * trains
            print(f"| {name} | {experts} | {figures} | {theirs / ours:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
