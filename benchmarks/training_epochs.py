"""Times an epoch of `from_paddle` models on the CPU, beside the same layers in Paddle.

Each library trains in a process of its own, on the same batches, with SGD and momentum.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.vision import models

from benchmarks import report

Batch = tuple[np.ndarray, ...]
Step = Callable[[Batch], Any]

RATE, MOMENTUM, CLASSES = 1e-3, 0.9, 10
LIBRARIES = ("phijax", "Paddle", "Paddle with oneDNN")


class Classifier(nn.Layer):
    def __init__(self, *stages: nn.Layer) -> None:
        super().__init__()
        self.stages = nn.Sequential(*stages)

    def forward(self, x: Any, labels: Any) -> Any:
        return nn.functional.cross_entropy(self.stages(x), labels)


class Recogniser(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(64, 128, 2, "bidirect"), nn.Linear(256, 40)

    def forward(self, x: Any, labels: Any, lengths: Any, label_lengths: Any) -> Any:
        logits = self.head(self.lstm(x)[0]).transpose([1, 0, 2])
        return nn.functional.ctc_loss(logits, labels, lengths, label_lengths)


def transformer() -> nn.Layer:
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024, 0.1), 4)
    return Classifier(nn.Embedding(5000, 256), encoder, nn.Linear(256, CLASSES))


def pictures(count: int, side: int) -> Callable[[Any], Batch]:
    shape = (count, 3, side, side)
    return lambda rng: (rng.standard_normal(shape, "float32"), rng.integers(CLASSES, size=count))


def sentences(rng: Any) -> Batch:
    return rng.integers(5000, size=(16, 64)), rng.integers(CLASSES, size=(16, 64))


def signals(rng: Any) -> Batch:
    x, labels = rng.standard_normal((32, 64, 64), "float32"), rng.integers(1, 40, (32, 12), "int32")
    return x, labels, np.full(32, 64), np.full(32, 12)


SUBJECTS = {
    "ResNet-18, 64x3x32x32": (
        lambda: Classifier(models.resnet18(num_classes=CLASSES)),
        pictures(64, 32),
    ),
    "MobileNetV3 small, 16x3x128x128": (
        lambda: Classifier(models.mobilenet_v3_small(num_classes=CLASSES)),
        pictures(16, 128),
    ),
    "Transformer of 4 layers, 16x64x256": (transformer, sentences),
    "LSTM with CTC, 32x64x64": (Recogniser, signals),
}


def phijax_step(layer: nn.Layer, example: Batch) -> Step:
    import jax
    import optax

    import phijax as px

    model, optimiser = px.from_paddle(layer, *example), optax.sgd(RATE, MOMENTUM)

    def update(state: Any, batch: Batch) -> Any:
        params, buffers, moments, key = state
        key, own = jax.random.split(key)
        loss_and_grad = jax.value_and_grad(model.apply_train, has_aux=True)
        (loss, buffers), grads = loss_and_grad(params, buffers, *batch, key=own)
        updates, moments = optimiser.update(grads, moments)
        return (optax.apply_updates(params, updates), buffers, moments, key), loss

    compiled = jax.jit(update, donate_argnums=0)
    state = model.params, model.buffers, jax.jit(optimiser.init)(model.params), jax.random.key(0)

    def step(batch: Batch) -> Any:
        nonlocal state
        state, loss = compiled(state, batch)
        return loss

    return step


def paddle_step(layer: nn.Layer, with_onednn: bool) -> Step:
    paddle.base.core.set_num_threads(os.cpu_count())
    paddle.set_flags({"FLAGS_use_onednn": with_onednn})
    optimiser = paddle.optimizer.Momentum(RATE, MOMENTUM, layer.parameters())

    def step(batch: Batch) -> Any:
        loss = layer(*map(paddle.to_tensor, batch))
        loss.backward()
        optimiser.step()
        optimiser.clear_grad()
        return loss

    return step


def measure(library: str, subject: str, steps: int) -> dict[str, float]:
    """The first step is timed apart, with the capture and the compilation. Each loss is read."""
    (build, draw), rng = SUBJECTS[subject], np.random.default_rng(0)
    first, *batches = (draw(rng) for _ in range(1 + steps))
    paddle.seed(0)
    layer, start = build(), time.perf_counter()
    is_ours = library == "phijax"
    step = phijax_step(layer, first) if is_ours else paddle_step(layer, "oneDNN" in library)
    del layer
    float(step(first))
    warm = time.perf_counter()
    losses = [float(step(batch)) for batch in batches]
    times = {"first": warm - start, "epoch": time.perf_counter() - warm}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return times | {
        "loss": losses[-1],
        "peak": peak / 2 ** (20 if sys.platform == "darwin" else 10),
    }


def in_fresh_process(library: str, subject: str, steps: int) -> dict[str, float] | None:
    command = [
        sys.executable,
        "-m",
        "benchmarks.training_epochs",
        "-k",
        subject,
        "--steps",
        str(steps),
    ]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": str(os.cpu_count())}
    run = subprocess.run([*command, "--only", library], env=environment, capture_output=True)
    if run.returncode:  # Its cells stay empty.
        print(f"{library} cannot train {subject}: {run.stderr.decode()[-200:]}", file=sys.stderr)
    return None if run.returncode else json.loads(run.stdout.splitlines()[-1])


def row(subject: str, steps: int) -> list[str]:
    ours, *theirs = results = [in_fresh_process(x, subject, steps) for x in LIBRARIES]
    best = min(filter(None, theirs), key=lambda result: result["epoch"])
    if ours is None:
        sys.exit(1)
    return [
        subject,
        *(f"{x['epoch']:.2f}" if x else "" for x in results),
        f"{best['epoch'] / ours['epoch']:.2f}x",
        *(
            f"{ours[x]:.{n}f} / {best[x]:.{n}f}"
            for x, n in (("first", 1), ("peak", 0), ("loss", 3))
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--match", default="", help="only the models whose name has this")
    parser.add_argument("--steps", type=int, default=50, help="in an epoch")
    parser.add_argument("--only", choices=LIBRARIES, help="one library, in this process, as JSON")
    options = parser.parse_args()
    subjects = [name for name in SUBJECTS if options.match in name]
    if options.only:
        for subject in subjects:
            print(json.dumps(measure(options.only, subject, options.steps)), flush=True)
        return
    print(report.setting({"Paddle": paddle}), "Pairs are phijax / the faster Paddle.\n")
    header = [f"Seconds for {options.steps} steps", *LIBRARIES, "against the faster"]
    header += ["first step, seconds", "peak MiB", "last loss"]
    print(report.table(header, [row(subject, options.steps) for subject in subjects]))


if __name__ == "__main__":
    main()
