"""Times loaded models on the CPU, beside OpenVINO, ONNX Runtime and Paddle with oneDNN."""

import argparse
import functools
import importlib
import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

import phijax as px
from benchmarks.harness import report
from benchmarks.harness.timing import Job, race
from benchmarks.models import files as model_files
from benchmarks.models.files import Shape, Subject
from benchmarks.models.fresh_process import FREE_PEERS
from benchmarks.models.peers import PEERS
from phijax.core.threads import threads
from phijax.lowering.cpu.native.language import Int, Pointer, Task, Var, fma, kernel, loop, width

Row = dict[str, float]

_REST = 0.25  # OpenMP's threads spin for 0.2 s after a call.
_FEW, _MANY = 12, 60  # pictures
_TOLERANCE = 2e-3
_CHAINS = 12  # independent sums, which keep every unit busy
_PADDLES = ("Paddle", "oneDNN")
_FIRST_TABLES = {
    "Milliseconds to start": ["starting JAX", "load", "first call", "first call ever"],
    "Milliseconds at a new shape": ["phijax", "of that, added", *FREE_PEERS],
}


def page_faults(job: Job, calls: int = 10) -> float:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(calls):
        job()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) / calls


def flops(model: px.Model, x: np.ndarray) -> float:
    """XLA's count for the plain definitions, which takes no credit for Winograd's shortcut."""
    with px.lowering.use("xla"):
        return float(jax.jit(model.apply).lower(model.params, x).cost_analysis()["flops"])


def peak() -> float:
    """FLOP/s of all cores, in a loop of nothing but multiplications and additions."""
    x, count = np.ones(threads() * width(), "float32"), 1_000_000
    job = jax.jit(lambda x: _multiply_add(x, out=x, tasks=threads(), count=count))
    return 2 * _CHAINS * count * x.size / race({"peak": lambda: np.asarray(job(x))}, 8)["peak"]


@kernel
def _multiply_add(task: Task, x: Pointer, y: Pointer, *, count: Int) -> None:
    factor, totals = x[0], [Var(float(i)) for i in range(_CHAINS)]
    for _ in loop(count):
        for total in totals:
            total.value = fma(factor, factor, total.value)
    y[task.number * width()] = sum((total.value for total in totals), factor)


def steady(subject: Subject, shape: Shape, folder: Path, rounds: int) -> Row:
    """Each call goes from a NumPy array to a NumPy array."""
    x = np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")
    model = px.load(subject.graph)
    jobs = {"phijax": lambda: np.asarray(model(x))}
    result = jobs["phijax"]()
    for peer, prepare in PEERS.items():
        try:
            job = functools.partial(prepare(subject.graph, shape, folder), x)
            theirs = job()
        except Exception as error:  # Each has errors of its own. Its cell stays empty.
            print(f"{peer} cannot run {subject.name}: {error!s:.200}", file=sys.stderr)
            continue
        if (error := np.abs(theirs - result).max() / np.abs(result).max()) > _TOLERANCE:
            assert peer != "oneDNN", f"phijax disagrees with Paddle on {subject.name}"
            print(f"{peer} is {error:.0e} off Paddle's result for {subject.name}", file=sys.stderr)
        jobs[peer] = job
    times = race(jobs, rounds, burst=0.15, rest=_REST)
    return times | {"faults": page_faults(jobs["phijax"]), "flops": flops(model, x)}


def lead(row: Row) -> float:
    return min(row[peer] for peer in PEERS if peer in row) / row["phijax"]


def steady_table(rows: dict[str, Row]) -> str:
    def mean(ratios: Any) -> str:
        ratios = list(ratios)
        return f"{statistics.geometric_mean(ratios):.2f}x" if ratios else ""

    lines = [
        [
            name,
            *(f"{row[column] * 1e3:.3g}" if column in row else "" for column in ("phijax", *PEERS)),
            f"{lead(row):.2f}x",
            f"{row['flops'] / row['phijax'] / 1e9:.0f}",
            f"{row['faults']:.0f}",
        ]
        for name, row in rows.items()
    ]
    means = [
        mean(row[peer] / row["phijax"] for row in rows.values() if peer in row) for peer in PEERS
    ]
    lines.append(
        ["phijax's speed, geometric mean", "", *means, mean(map(lead, rows.values())), "", ""]
    )
    header = ["Milliseconds", "phijax", *PEERS, "against the fastest", "GFLOP/s", "page faults"]
    return report.table(header, lines)


def in_fresh_process(cache: Path, *arguments: object) -> Any:
    """`cache` is the folder for phijax's compiled kernels. JAX's own cache is off."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"PHIJAX_CACHE_DIR": str(cache), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "benchmarks.models.fresh_process", *map(str, arguments)]
    run = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    return json.loads(run.stdout.splitlines()[-1])


def first_calls(subject: Subject, folder: Path) -> Row:
    def run(command: str, *arguments: object) -> Any:
        cache = folder / f"{subject.name} cache"
        return in_fresh_process(cache, command, subject.graph, [*subject.shapes[0]], *arguments)

    ever = run("first_calls")["first call"]
    return run("first_calls") | run("new_shapes", folder) | {"first call ever": ever}


def first_calls_table(rows: dict[str, Row], title: str, columns: list[str]) -> str:
    """A mean is given where each model has a figure."""
    whole = (c for c in columns if all(row.get(c, 0) > 0 for row in rows.values()))
    means = {c: statistics.geometric_mean(row[c] for row in rows.values()) for c in whole}
    lines = (
        [name, *(f"{row[c] * 1e3:.{int(row[c] < 0.1)}f}" if c in row else "" for c in columns)]
        for name, row in (rows | {"geometric mean": means}).items()
    )
    return report.table([title, *columns], lines)


def decoding(folder: Path) -> list[str]:
    heads, graph = model_files.HEADS, model_files.decoder(folder)
    sizes = heads, model_files.WIDTH // heads, 2 * model_files.DECODER_LAYERS
    times = (
        in_fresh_process(folder, "decode", x, graph.parent, *sizes) for x in ("phijax", *_PADDLES)
    )
    return ["A token of a decoder whose cache grows", *(f"{x * 1e3:.1f} ms" for x in times), ""]


def reading(published: Path, folder: Path) -> list[list[str]]:
    """`examples/ocr.py` on pictures of different sizes, from the start of its process."""
    page, pictures = Image.open(published / "page.png"), []
    for lap, i in itertools.product(range(_MANY // _FEW), range(_FEW)):
        pictures.append(folder / f"page {len(pictures)}.png")
        size = 480 + 40 * i + 7 * lap, 300 + 33 * ((i + 5 * lap) % _FEW)
        page.resize(size).save(pictures[-1])

    def seconds(count: int, library: str) -> str:
        start = time.perf_counter()
        arguments = *pictures[:count], "--models", published, "--out", folder / "boxes"
        in_fresh_process(folder / "ocr cache", "ocr", library, *arguments)
        return f"{time.perf_counter() - start:.1f} s"

    rows = [[f"Reading {_FEW} pictures, first run ever", seconds(_FEW, "phijax"), "", "", ""]]
    for count in (_FEW, _MANY):
        title, own = f"Reading {count} pictures", functools.partial(seconds, count)
        rows.append([title, *map(own, ("phijax", *_PADDLES, "OpenVINO"))])
        rows.append([f"{title} through phijax.inference", own("phijax.inference"), "", "", ""])
    ours, theirs = (
        in_fresh_process(folder / "ocr cache", "scan", library, published / "ocr_det")
        for library in ("phijax", "OpenVINO")
    )
    return [
        *rows,
        ["Peak memory for an A4 page at 300 dpi", f"{ours} MiB", "", "", f"{theirs} MiB"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="the folder of PaddleOCR's models")
    parser.add_argument("--suites", type=Path, help="the folder that `suites.py` has filled")
    parser.add_argument(
        "-k", "--match", default="", help="time only the models whose name has this"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["steady", "first", "programs"], help="one of the tables")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    names = {
        "JAX": "jax",
        "OpenVINO": "openvino",
        "ONNX Runtime": "onnxruntime",
        "Paddle": "paddle",
    }
    print(
        report.setting({name: importlib.import_module(x) for name, x in names.items()}), flush=True
    )

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        subjects = list(model_files.subjects(options.models, folder, options.match))
        if options.only in (None, "first"):
            first = {x.name: first_calls(x, folder) for x in subjects}
            for title, columns in _FIRST_TABLES.items():
                print("\n" + first_calls_table(first, title, columns), flush=True)
        if options.only in (None, "programs"):
            rows = [decoding(folder), *(reading(options.models, folder) if options.models else [])]
            print(
                "\n"
                + report.table(["New shapes all the time", "phijax", *_PADDLES, "OpenVINO"], rows),
                flush=True,
            )
        if options.only in (None, "steady"):
            times = {
                f"{x.name}, {'x'.join(map(str, shape))}": steady(x, shape, folder, options.rounds)
                for x in (*subjects, *model_files.of_suites(options.suites, options.match))
                for shape in x.shapes
            }
            print(f"\n{steady_table(times)}\n\nThe machine's peak is {peak() / 1e9:.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
