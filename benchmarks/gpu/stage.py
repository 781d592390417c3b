"""A stage of the GPU's benchmark: one table, whose rows are printed as they are measured."""

import argparse
import contextlib
import importlib
import itertools
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import jax

from benchmarks.harness import report
from benchmarks.harness.timing import Job, race, repeated

Timer = Callable[[], Sequence[str]]
"""Times what has been compiled and checked, and gives the cells of its row."""

_LAUNCHES = 20


def parser_of_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "-k", "--match", nargs="+", default=[""], help="only what has one of these in its name"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--models", type=Path, help="the folder of PaddleOCR's models")
    parser.add_argument("--update-table", action="store_true", help="make `auto` pick the winners")
    parser.add_argument("--rehearse", action="store_true", help="run at small sizes on the CPU")
    return parser


def torch_on_gpu() -> Any:
    """PyTorch, if it is there with CUDA. Like phijax, it then keeps all bits of float32."""
    with contextlib.suppress(ImportError):
        if jax.default_backend() == "gpu" and (torch := importlib.import_module("torch")):
            torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
            return torch if torch.cuda.is_available() else None
    return None


def time_launches(starts: Mapping[str, Job], torch: Any, rounds: int) -> dict[str, float]:
    """Seconds a call, for jobs that only start their work. One wait serves many calls."""

    def finish(name: str, result: Any) -> None:
        torch.cuda.synchronize() if name.startswith("PyTorch") else jax.block_until_ready(result)

    jobs = {
        name: repeated(start, _LAUNCHES, lambda result, name=name: finish(name, result))
        for name, start in starts.items()
    }
    return {name: t / _LAUNCHES for name, t in race(jobs, rounds, burst=0.005, rest=0).items()}


def cells(times: Mapping[str, float], names: Iterable[str], unit: float) -> list[str]:
    return [f"{float(f'{times[name] / unit:.3g}'):g}" if name in times else "" for name in names]


def print_table(
    header: Sequence[str], rows: Mapping[str, Callable[[], Timer]], match: Sequence[str]
) -> None:
    """Prepares rows side by side, since compiling takes most of the time, and times each alone.

    It goes on past a row that fails, and then ends the process with an error.
    """
    print(report.table(header, []), flush=True)
    names = (name for name in rows if any(part in name for part in match))
    workers, failures = os.cpu_count() or 1, 0
    with ThreadPoolExecutor(workers) as pool:
        while batch := {x: pool.submit(rows[x]) for x in itertools.islice(names, workers)}:
            wait(batch.values())
            for name in list(batch):
                try:
                    row = batch.pop(name).result()()
                except Exception as error:
                    traceback.print_exc()
                    row, failures = [f"failed: {error!r:.100}"], failures + 1
                print(f"| {' | '.join([name, *row])} |", flush=True)
    if failures:
        sys.exit(f"{failures} rows failed.")
