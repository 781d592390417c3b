"""Times whole models: loaded ones, and training steps beside PyTorch's."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

import phijax as px
from benchmarks.gpu import stage
from benchmarks.harness.timing import Job, race
from benchmarks.training_steps.libraries import check, phijax_step, torch_step
from benchmarks.training_steps.networks import NETWORKS, Network

_SCALE = 8  # times the batch that is timed on a CPU
_LOADED = {"ocr_det": (8, 3, 640, 640), "ocr_rec": (64, 3, 32, 320)}
_COLUMNS = ("forward", "in bfloat16", "with gradients", "PyTorch")


def loaded_model(path: Path, shape: tuple[int, ...], rounds: int) -> stage.Timer:
    model = px.load(path)
    x = jax.device_put(np.random.default_rng(0).uniform(-1, 1, shape).astype("float32"))
    gradient = jax.jit(jax.grad(lambda params, x: (model.apply(params, x) ** 2).mean()))
    functions = model, model.astype("bfloat16"), functools.partial(gradient, model.params)
    jobs: dict[str, Job] = {
        name: lambda function=function: jax.block_until_ready(function(x))
        for name, function in zip(_COLUMNS, functions, strict=False)
    }
    for job in jobs.values():
        assert all(np.isfinite(y).all() for y in jax.tree.leaves(job()))
    return lambda: stage.cells(race(jobs, rounds, rest=0), _COLUMNS, 1e-3)


def training_step(network: Network, layout: str, torch: Any, rounds: int) -> stage.Timer:
    steps = {"with gradients": phijax_step(network, layout)}
    if torch:
        with torch.device("cuda"):
            steps["PyTorch"] = torch_step(torch, network, layout)
        check(steps)
    return lambda: stage.cells(race(steps, rounds, rest=0), _COLUMNS, 1e-3)


def main() -> None:
    options, torch = stage.parser_of_options(__doc__).parse_args(), stage.torch_on_gpu()
    rows = {}
    for name, (batch, *sizes) in _LOADED.items() if options.models else ():
        shape = (1 if options.rehearse else batch, *sizes)
        rows[name] = functools.partial(loaded_model, options.models / name, shape, options.rounds)
    for network in (x for x in NETWORKS if x.classes):
        batch, *sizes = network.shape
        large = network._replace(shape=(1 if options.rehearse else batch * _SCALE, *sizes))
        for layout in ("NCHW", "NHWC")[: len(sizes) - 1]:
            name = network.name + f", {layout}" * (len(sizes) == 3)
            rows[name] = functools.partial(training_step, large, layout, torch, options.rounds)
    stage.print_table(("Milliseconds", *_COLUMNS), rows, options.match)


if __name__ == "__main__":
    main()
