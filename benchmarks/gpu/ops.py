"""Times attention, layers and the most used ops under jit, beside PyTorch's."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import phijax as px
from benchmarks.cpu import network_cases, tensor_cases
from benchmarks.gpu import stage
from benchmarks.harness.jobs import Task, lazy_tasks
from benchmarks.harness.timing import Job

_SCALE = 4
_TOKENS, _HEADS, _DEPTH = 16384, 16, 64
_COLUMNS = ("phijax", "PyTorch")


def _timer(starts: dict[str, Job], torch: Any, rounds: int) -> stage.Timer:
    def timer() -> list[str]:
        times = stage.time_launches(starts, torch, rounds)
        lead = f"{times['PyTorch'] / times['phijax']:.2f}x" if torch else ""
        return [*stage.cells(times, _COLUMNS, 1e-6), lead]

    return timer


def op(make_task: Callable[[], Task], torch: Any, rounds: int) -> stage.Timer:
    task = make_task()
    starts = {"phijax": task.jax_start(task.case.phijax)}
    if torch:
        starts["PyTorch"] = task.torch_job(torch, "cuda")
    with jax.default_matmul_precision("highest"):  # for a reference in plain JAX
        task.expected  # noqa: B018
    for name, start in starts.items():
        task.check(name, start())
    return _timer(starts, torch, rounds)


def attention(
    dtype: str, shape: tuple[int, ...], causal: bool, torch: Any, rounds: int
) -> stage.Timer:
    """Forward and backward, with each library in its own layout."""
    hosts = np.random.default_rng(0).standard_normal((4, *shape), "float32")

    @jax.jit
    def ours(q: Any, k: Any, v: Any, out_grad: Any) -> Any:
        out, pullback = jax.vjp(lambda *xs: px.flash_attn(*xs, causal=causal).out, q, k, v)
        return out, *pullback(out_grad)

    starts: dict[str, Job] = {"phijax": functools.partial(ours, *jnp.asarray(hosts, dtype))}
    results = starts["phijax"]()
    if torch:
        tensors = torch.tensor(hosts, device="cuda").to(getattr(torch, dtype)).transpose(2, 3)
        *qkv, out_grad = (x.contiguous().requires_grad_() for x in tensors)

        def theirs() -> Any:
            out = torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=causal)
            return out.detach(), *torch.autograd.grad(out, qkv, out_grad)

        starts["PyTorch"] = theirs
        for actual, tensor in zip(results, theirs(), strict=True):
            expected = tensor.transpose(1, 2).float().cpu().numpy()
            error = np.linalg.norm(np.asarray(actual, "float32") - expected)
            assert error < 16 * float(jnp.finfo(dtype).eps) * np.linalg.norm(expected)
    return _timer(starts, torch, rounds)


def main() -> None:
    options, torch = stage.parser_of_options(__doc__).parse_args(), stage.torch_on_gpu()
    scale, shrinking = (1, 64) if options.rehearse else (_SCALE, 1)
    rows = {}
    for dtype, length, causal in itertools.product(("bfloat16", "float32"), (512, 4096), (0, 1)):
        shape = (_TOKENS // length, length // shrinking, _HEADS, _DEPTH)
        name = f"{'causal ' * causal}attention of {length} in {dtype}, with its gradient"
        rows[name] = functools.partial(attention, dtype, shape, bool(causal), torch, options.rounds)
    tensors = tensor_cases.most_used, tensor_cases.chains, tensor_cases.hard
    cases = [*network_cases.layers(), *(case for suite in tensors for case in suite(scale))]
    for name, make_task in lazy_tasks(x for x in cases if x.inputs and not x.on_host).items():
        rows[name] = functools.partial(op, make_task, torch, options.rounds)
    stage.print_table(("Microseconds", *_COLUMNS, "speed"), rows, options.match)


if __name__ == "__main__":
    main()
