"""Times training steps on the CPU, beside PyTorch and Paddle, and gradients of loaded models."""

import argparse
import os
import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import phijax as px
from benchmarks.harness import report
from benchmarks.harness.timing import Job, keep_freed_memory, race
from benchmarks.training_steps.libraries import Step, check, paddle_step, phijax_step, torch_step
from benchmarks.training_steps.networks import NETWORKS, Network

_MODELS = {"ocr_cls": (16, 3, 48, 192), "ocr_rec": (8, 3, 32, 320), "ocr_det": (2, 3, 320, 320)}
_COLUMNS = ["phijax", "phijax, NHWC", "PyTorch", "PyTorch, NHWC", "Paddle"]


def steps_for(network: Network, torch: Any, paddle: Any) -> dict[str, Step]:
    steps = {"phijax": phijax_step(network, "NCHW"), "PyTorch": torch_step(torch, network, "NCHW")}
    if len(network.shape) >= 4:
        steps["phijax, NHWC"] = phijax_step(network, "NHWC")
        steps["PyTorch, NHWC"] = torch_step(torch, network, "NHWC")
    return steps | ({"Paddle": paddle_step(paddle, network)} if paddle else {})


def _best(times: dict[str, float], library: str) -> float:
    return min(seconds for name, seconds in times.items() if name.startswith(library))


def _steps_table(times: dict[str, dict[str, float]]) -> str:
    def leads(row: dict[str, float]) -> list[float]:
        return [_best(row, "PyTorch") / own for own in (row["phijax"], _best(row, "phijax"))]

    rows = [
        [
            name,
            *(f"{row[column] * 1e3:.1f}" if column in row else "" for column in _COLUMNS),
            *(f"{lead:.2f}x" for lead in leads(row)),
        ]
        for name, row in times.items()
    ]
    means = map(statistics.geometric_mean, zip(*map(leads, times.values()), strict=True))
    rows.append(["geometric mean", *[""] * len(_COLUMNS), *(f"{mean:.2f}x" for mean in means)])
    header = ["A step, ms", *_COLUMNS, "NCHW against PyTorch's best", "best against best"]
    return report.table(header, rows)


def _model_row(folder: Path, name: str, rounds: int) -> list[str]:
    model, shape = px.load(folder / name), _MODELS[name]
    x = jax.device_put(np.random.default_rng(0).standard_normal(shape, np.float32))
    gradient = jax.jit(jax.grad(lambda params, x: (model.apply(params, x) ** 2).mean()))
    jobs: dict[str, Job] = {
        "step": lambda: jax.block_until_ready(gradient(model.params, x)),
        "forward": lambda: jax.block_until_ready(model(x)),
    }
    start = time.perf_counter()
    jobs["step"]()
    first, times = time.perf_counter() - start, race(jobs, rounds)
    return [
        f"{name}, {'x'.join(map(str, shape))}",
        f"{first:.1f}",
        *(f"{seconds * 1e3:.1f}" for seconds in times.values()),
        f"{times['step'] / times['forward']:.1f}",
    ]


def _network_sections(networks: list[Network], rounds: int, has_paddle: bool) -> Iterator[str]:
    import paddle
    import torch

    torch.set_num_threads(os.cpu_count() or 1)
    paddle.base.core.set_num_threads(os.cpu_count() or 1)
    yield report.setting({"JAX": jax, "Paddle": paddle, "PyTorch": torch})
    times = {}
    for network in networks:
        steps = steps_for(network, torch, paddle if has_paddle else None)
        check(steps)
        times[network.name] = race(steps, rounds)
    yield _steps_table(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--match", default="", help="only the cases whose name matches")
    parser.add_argument("--models", type=Path, help="the folder of ocr_cls, ocr_rec and ocr_det")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-paddle", action="store_true", help="it takes most of the time")
    parser.add_argument("--keep-memory", action="store_true", help="so that no page is fresh")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    options = parser.parse_args()
    networks = [network for network in NETWORKS if re.search(options.match, network.name)]
    models = [name for name in _MODELS if options.models and re.search(options.match, name)]
    if not networks and not models:
        parser.error(f"no case has {options.match!r} in its name")

    jax.config.update("jax_platforms", "cpu")
    if options.keep_memory:
        keep_freed_memory(of_any_size=True)
    sections = []
    if networks:
        sections += _network_sections(networks, options.rounds, not options.no_paddle)
    if models:
        jax.config.update("jax_enable_compilation_cache", False)
        header = ["Gradient of a model", "first call, s", "step, ms", "forward, ms", "forwards"]
        rows = [_model_row(options.models, name, options.rounds) for name in models]
        sections.append(report.table(header, rows))

    options.out.mkdir(parents=True, exist_ok=True)
    text = "\n\n".join(sections) + "\n"
    (options.out / "training_steps.md").write_text(text, encoding="utf-8")
    print(f"{text}\nWrote training_steps.md in {options.out}")


if __name__ == "__main__":
    main()
