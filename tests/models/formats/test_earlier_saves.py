"""What earlier releases of phijax saved still opens. `earlier_saves.py` made the files."""

from pathlib import Path

import numpy as np
import pytest

import phijax as px
from tests.models.support import assert_matches

SAVED = Path(__file__).parents[1] / "saved"
MODELS = ["0.3.0/pir", "0.3.0/legacy"]
MODELS += [f"0.4.0/{name}" for name in ("pir", "legacy", "frozen", "captured", "cut")]


def recorded(name, kind):
    with np.load(SAVED / name / "results.npz") as arrays:
        return [arrays[key] for key in arrays if key.startswith(kind)]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_has_the_same_results_and_trainable_weights(name):
    model = px.load(SAVED / name)
    assert_matches(model(*recorded(name, "input")), recorded(name, "output"))
    # By their values, since a captured model's names become the graph's.
    weights = sorted(np.asarray(weight).tobytes() for weight in model.params.values())
    assert weights == sorted(weight.tobytes() for weight in recorded(name, "params"))


def test_checkpoints():
    nested = px.load_params(SAVED / "0.4.0/nested.pdparams")
    assert nested["epoch"] == 3
    for state in (nested["model"], px.load_params(SAVED / "0.4.0/flat.safetensors")):
        assert {name: x.dtype for name, x in state.items()} == {"w": "float32", "half": "bfloat16"}
        assert state["w"].tolist() == state["half"].tolist() == [[0, 1, 2], [3, 4, 5]]
