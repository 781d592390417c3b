"""Checks phijax on a GPU, and then times it, within nine minutes. Run it from the root.

Each stage is a process of its own with a share of the time, so a crash or a hang ends only that
stage. It needs pytest and pytest-xdist, and times PyTorch too if that is there.
"""

import importlib.metadata
import os
import platform
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import TextIO

import jax

from benchmarks.gpu.stage import parser_of_options

_CHECKS = "tests/gpu", "tests/lowering/gpu/pallas", "tests/ops/test_locality.py"
# When each stage must end, as a share of the time. What one leaves, the next may use.
_ENDS = {"checks": 0.5, "kernels": 0.67, "models": 0.85, "ops": 1.0}
_SECONDS_TO_STOP = 10


def run_stage(command: list[str], seconds: float, report: TextIO) -> bool:
    """Copies its output to the report as it comes. Gives whether it passed, and in time."""
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        # An interrupt lets pytest list its failures.
        interrupt = threading.Timer(
            seconds - _SECONDS_TO_STOP, process.send_signal, [signal.SIGINT]
        )
        timers = interrupt, threading.Timer(seconds, process.kill)
        for timer in timers:
            timer.start()
        for line in process.stdout or ():
            _write(report, line)
    outcome = "Out of time" if interrupt.finished.is_set() else "FAILED"
    for timer in timers:
        timer.cancel()
    outcome = outcome if process.returncode else "Passed"
    _write(report, f"\n{outcome} after {time.monotonic() - start:.0f} s.\n")
    return not process.returncode


def _write(report: TextIO, text: str) -> None:
    for file in (sys.stdout, report):
        print(text, end="", file=file, flush=True)


def _setting() -> str:
    installed = {x.name: x.version for x in importlib.metadata.distributions()}
    names = "jax", "torch", "nvidia-cudnn-cu13", "nvidia-cudnn-cu12"
    versions = ", ".join(f"{name} {installed[name]}" for name in names if name in installed)
    cores, python = os.cpu_count(), platform.python_version()
    return f"{jax.devices()[0].device_kind}, {cores} cores, Python {python}, {versions}.\n"


def main() -> None:
    parser = parser_of_options(__doc__)
    parser.add_argument("--stages", nargs="+", choices=_ENDS, default=list(_ENDS))
    parser.add_argument("--minutes", type=float, default=8.9)
    parser.add_argument("--report", type=Path, default=Path("benchmarks/results/gpu.md"))
    options, start = parser.parse_args(), time.monotonic()

    # Many processes share the card.
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONUNBUFFERED": "1"}
    if (jax.default_backend() == "gpu") == options.rehearse:
        parser.error("it needs either a GPU or --rehearse")
    os.environ["JAX_PLATFORMS"] = "cpu" if options.rehearse else "cuda,cpu"
    shared = ["-k", *options.match, "--rounds", str(options.rounds)]
    shared += ["--update-table"] * options.update_table + ["--rehearse"] * options.rehearse
    if options.models:
        os.environ["PHIJAX_MODELS"] = str(options.models)
        shared += ["--models", str(options.models)]
    checks = ["pytest", "-q", "-n", "auto", "--tb=short", "-p", "no:cacheprovider", *_CHECKS]
    checks += ["--dist", "worksteal", "-m", "not lowering and not sweep"]
    checks += ["-k", " or ".join(filter(str.isidentifier, options.match))]

    options.report.parent.mkdir(parents=True, exist_ok=True)
    passed = []
    with options.report.open("w", encoding="utf-8") as report:
        _write(report, _setting())
        for name in (name for name in _ENDS if name in options.stages):
            _write(report, f"\n## {name.capitalize()}\n\n")
            module = checks if name == "checks" else [f"benchmarks.gpu.{name}", *shared]
            seconds = start + 60 * options.minutes * _ENDS[name] - time.monotonic()
            passed.append(run_stage([sys.executable, "-m", *module], seconds, report))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
