"""Kernels in other processes: a forked worker, and one that is given a compiled program."""

import subprocess
import sys

import pytest

from phijax.lowering.cpu.native.target import is_supported
from tests.models.support import PADDLE2

pytestmark = [
    pytest.mark.skipif(not is_supported(), reason="no kernels are written for this machine"),
    pytest.mark.slow,
]

FORKING = """
import os, signal, sys
import numpy as np
from phijax import inference

def predict(predictor, x):
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(x)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

predictor = inference.create_predictor(inference.Config(*sys.argv[1:]))
x = np.random.default_rng(0).random((2048, 30, 4), "float32")
expected = predict(predictor, x)
if not os.fork():
    signal.alarm(100)
    for rows in [2048] * 40 + [100]:
        np.testing.assert_allclose(predict(predictor, x[:rows]), expected[:rows], atol=1e-5)
    os._exit(0)
sys.exit(os.wait()[1] != 0)
"""

SAVING = """
import pickle, sys
import jax, numpy as np, phijax as px
from jax.experimental.serialize_executable import serialize

x = np.ones((64, 64), "float32")
programs = {}
for mode in ("auto", "xla"):
    with px.lowering.use(mode):
        programs[mode] = serialize(jax.jit(px.matmul).lower(x, x).compile())
with open(sys.argv[1], "wb") as file:
    pickle.dump(programs, file)
"""

LOADING = """
import pickle, sys
import jax, numpy as np
from jax.experimental.serialize_executable import deserialize_and_load

x = np.ones((64, 64), "float32")
with open(sys.argv[1], "rb") as file:
    for program in pickle.load(file).values():
        try:
            print(deserialize_and_load(*program, execution_devices=jax.devices()[:1])(x, x)[0, 0])
        except jax.errors.JaxRuntimeError as error:
            print(error)
"""


def run_python(code, *arguments):
    return subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)


def test_a_forked_worker_answers():
    run_python(FORKING, PADDLE2 / "CountedLoop.pdmodel", PADDLE2 / "CountedLoop.pdiparams")


def test_a_serialized_program_runs_or_says_what_to_do(tmp_path):
    run_python(SAVING, tmp_path / "programs")
    *refusal, result = run_python(LOADING, tmp_path / "programs").splitlines()
    assert "to_serialize_a_program_set_PHIJAX_LOWERING_to_xla" in "".join(refusal)
    assert result == "64.0"
