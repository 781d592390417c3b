"""Saves models and checkpoints in every way that an earlier release of phijax could.

The files in `saved/` come from `python tests/models/earlier_saves.py tests/models/saved`, with
Paddle 3.3.1 and that release first on `PYTHONPATH`. Beside each model is what the release computed
before it saved.
"""

import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import paddle
from changed_ops import drop_call_stacks
from paddle import nn

import phijax as px

PADDLE2 = Path(__file__).parent / "paddle2"


def save(folder, model, *inputs):
    """With other weights, as after tuning."""
    params = jax.tree.map(lambda weight: 0.5 * weight + 0.1, model.params)
    outputs = jax.tree.leaves(model.apply(params, *inputs))
    model.save(folder / "model", params)
    arrays = {f"input.{i}": x for i, x in enumerate(inputs)}
    arrays |= {f"output.{i}": y for i, y in enumerate(outputs)}
    arrays |= {f"params.{name}": weight for name, weight in params.items()}
    np.savez_compressed(folder / "results", **arrays)


def main(folder):
    paddle.seed(0)
    random = np.random.default_rng(0)
    layer = nn.Sequential(nn.Conv2D(2, 3, 3), nn.BatchNorm2D(3), nn.Flatten(), nn.Linear(12, 2))
    images = random.standard_normal((3, 2, 4, 4), "float32")
    layer(paddle.to_tensor(images))  # So that the running statistics are not the initial ones.
    with tempfile.TemporaryDirectory() as export:
        paddle.jit.save(layer, f"{export}/model", [paddle.static.InputSpec([None, 2, 4, 4])])
        drop_call_stacks(Path(export, "model.json"))
        exported = px.load(export)
    save(folder / "pir", exported, images)
    save(folder / "legacy", px.load(PADDLE2 / "GrowingLoop"), *recorded_inputs("GrowingLoop"))
    if px.__version__ == "0.3.0":
        return

    frozen = px.load(PADDLE2 / "quirks/Frozen")
    save(folder / "frozen", frozen, *recorded_inputs("quirks/Frozen"))
    captured = px.from_paddle(layer, images)
    save(folder / "captured", captured, images)
    save(folder / "cut", captured.with_outputs("1"), images)
    weight = jnp.arange(6.0).reshape(2, 3)
    state = {"model": {"w": weight, "half": weight.astype("bfloat16")}, "epoch": 3}
    px.save_params(folder / "nested.pdparams", state)
    px.save_params(folder / "flat.safetensors", state["model"])


def recorded_inputs(name):
    with np.load(PADDLE2 / f"{name}.npz") as arrays:
        return [arrays[key] for key in arrays if key.startswith("input_0_")]


if __name__ == "__main__":
    main(Path(sys.argv[1], px.__version__))
