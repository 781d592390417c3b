"""Times each op and its gradient on the CPU, beside Paddle, PyTorch, NumPy and plain jax.numpy."""

import argparse
import os
from pathlib import Path

import jax
import paddle
import torch
from tqdm import tqdm

from benchmarks import network_cases, overheads, report, sparse, tensor_cases
from benchmarks.cases import cases
from benchmarks.jobs import Task, tasks
from benchmarks.timing import Job, keep_freed_memory, race

_FIRST = "Bits, complex numbers and padding"
SUITES = {
    "The 30 most used ops": tensor_cases.most_used,
    "Chains": tensor_cases.chains,
    "Sorting, scattering and other hard cases": tensor_cases.hard,
    "Network layers": network_cases.layers,
    _FIRST: cases,
}


def jobs_for(task: Task) -> dict[str, Job]:
    jobs = {
        "phijax": task.jax_job(task.case.phijax),
        "Paddle": task.paddle_job(paddle),
        "PyTorch": task.torch_job(torch),
        "plain JAX": task.plain_job(),
    }
    if task.case.has_numpy:
        jobs["NumPy"] = task.numpy_job()
    for library, job in jobs.items():
        task.check(library, job())
    return jobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-k", "--match", default="", help="only the cases whose suite or name has this"
    )
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    options = parser.parse_args()
    suites = {
        title: [case for case in make() if options.match in f"{title}: {case.name}"]
        for title, make in SUITES.items()
    }
    if not any(suites.values()) and options.match not in sparse.NAME:
        parser.error(f"no case has {options.match!r} in its name")

    jax.config.update("jax_platforms", "cpu")
    cores = os.cpu_count() or 1
    torch.set_num_threads(cores)
    paddle.base.core.set_num_threads(cores)
    keep_freed_memory()

    times: dict[str, dict[str, dict[str, float]]] = {title: {} for title in suites}
    chosen = [(title, case) for title, suite in suites.items() for case in suite]
    for title, case in tqdm(chosen, "speed"):
        for task in tasks(case):
            times[title][task.name] = race(jobs_for(task), options.rounds)
    if options.match in f"{_FIRST}: {sparse.NAME}":
        times[_FIRST][sparse.NAME] = race(sparse.jobs(paddle, torch), options.rounds)
    times = {title: rows for title, rows in times.items() if rows}
    versions = {"JAX": jax, "Paddle": paddle, "PyTorch": torch}
    sections = [report.setting(versions), report.speed(times)]
    if not options.match:
        sections += [overheads.eager(options.rounds), overheads.growth(options.rounds)]

    options.out.mkdir(parents=True, exist_ok=True)
    text = "\n\n".join(sections) + "\n"
    (options.out / "cpu.md").write_text(text, encoding="utf-8")
    report.chart(
        {name: row for rows in times.values() for name, row in rows.items()},
        options.out / "cpu.png",
    )
    print(f"{text}\nWrote cpu.md and cpu.png in {options.out}")


if __name__ == "__main__":
    main()
