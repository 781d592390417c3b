"""Times each op and its gradient on the CPU, beside Paddle, PyTorch, NumPy and plain jax.numpy."""

import argparse
import collections
import os
import re
from pathlib import Path

import jax
import paddle
import torch
from tqdm import tqdm

from benchmarks.cpu import network_cases, overheads, sparse, tensor_cases
from benchmarks.harness import report
from benchmarks.harness.cases import cases
from benchmarks.harness.jobs import Task, tasks
from benchmarks.harness.timing import Job, keep_freed_memory, race

_PAGE = Path(__file__).parents[2] / "docs" / "op_timings.md"
_INTRODUCTION = """# Timings of every op case

`python -m benchmarks.cpu` writes this page. [Performance](performance.md#ops) has the method.
"copy" is a plain copy of as many bytes as the case reads and writes. A case that is behind a peer
is marked "(copy)" where it takes at most 15% longer than that."""
_BURST, _FAR_BEHIND = 0.015, 3
_FIRST = "Bits, complex numbers and padding"
SUITES = {
    "The 30 most used ops": tensor_cases.most_used,
    "Chains": tensor_cases.chains,
    "Sorting, scattering and other hard cases": tensor_cases.hard,
    "Network layers": network_cases.layers,
    _FIRST: cases,
}


def jobs_for(task: Task) -> dict[str, Job]:
    jobs = {"phijax": task.jax_job(task.case.phijax)}
    if task.out_grad is None:
        jobs["eager"] = task.eager_job()
    jobs |= {
        "plain JAX": task.plain_job(),
        "Paddle": task.paddle_job(paddle),
        "PyTorch": task.torch_job(torch),
    }
    if task.case.has_numpy:
        jobs["NumPy"] = task.numpy_job()
    for library, job in jobs.items():
        task.check(library, job())
    return jobs if task.case.on_host else jobs | {"copy": task.copy_job(torch)}


def measure(jobs: dict[str, Job], rounds: int) -> dict[str, float]:
    """A peer that is far behind the others after one round takes no further part."""
    first = race(jobs, 1, _BURST)
    limit = _FAR_BEHIND * min(first[peer] for peer in report.PEERS if peer in first)
    out = [peer for peer in report.PEERS if peer != "PyTorch" and first.get(peer, 0) > limit]
    return first | race({k: x for k, x in jobs.items() if k not in out}, rounds, _BURST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-k", "--match", default="", help="only the cases in which this regular expression is found"
    )
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    parser.add_argument(
        "--overheads", action="store_true", help="instead, the cost of a call and its growth"
    )
    options = parser.parse_args()
    chosen = [
        (title, case)
        for title, make in SUITES.items()
        for case in make()
        if re.search(options.match, f"{title}: {case.name}")
    ]
    has_sparse = re.search(options.match, f"{_FIRST}: {sparse.NAME}")
    if not (chosen or has_sparse):
        parser.error(f"no case has {options.match!r} in its name")

    jax.config.update("jax_platforms", "cpu")
    cores = os.cpu_count() or 1
    torch.set_num_threads(cores)
    paddle.base.core.set_num_threads(cores)
    keep_freed_memory(of_any_size=True)
    setting = report.setting({"JAX": jax, "Paddle": paddle, "PyTorch": torch})
    if options.overheads:
        print(setting, overheads.new_shapes(), overheads.eager(options.rounds), sep="\n\n")
        print(f"\n{overheads.growth(options.rounds)}")
        return

    times: dict[str, dict[str, dict[str, float]]] = collections.defaultdict(dict)
    for title, case in tqdm(chosen, "speed"):
        for task in tasks(case):
            times[title][task.name] = measure(jobs_for(task), options.rounds)
    if has_sparse:
        times[_FIRST][sparse.NAME] = measure(sparse.jobs(paddle, torch), options.rounds)

    options.out.mkdir(parents=True, exist_ok=True)
    page = options.out / "cpu.md" if options.match else _PAGE
    text = f"{_INTRODUCTION}\n\n{setting}\n\n{report.speed(times)}\n"
    page.write_text(text, encoding="utf-8")
    report.chart(
        {name: row for rows in times.values() for name, row in rows.items()},
        options.out / "cpu.png",
    )
    print(f"{text}\nWrote {page} and {options.out / 'cpu.png'}")


if __name__ == "__main__":
    main()
