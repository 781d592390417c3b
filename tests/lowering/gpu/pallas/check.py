"""Runs kernels: on the GPU if JAX has one, and otherwise in the interpreter, which finds races."""

import jax
import pytest

import phijax as px
from tests.gpu.support import ON_GPU
from tests.support import HAS_INTERPRETER, assert_same

runs_kernels = pytest.mark.skipif(
    not (ON_GPU or HAS_INTERPRETER), reason="the Pallas GPU interpreter needs JAX 0.11.2"
)


def assert_kernel(op, arrays, expected, compare=assert_same):
    """The kernel is what runs, and it agrees with NumPy's `expected` and with its XLA twin."""
    with px.lowering.use("pallas" if ON_GPU else "interpret"):
        assert {choice.variant for choice in px.lowering.explain(op, *arrays)} == {"pallas"}
        actual = op(*arrays)
    with px.lowering.use("xla"):
        twin = op(*arrays)
    compare(actual, expected)
    compare(twin, expected)
    compare(actual, twin)
    assert_lowers(op, *arrays)  # The interpreter also takes kernels that no GPU would.


def assert_lowers(op, *arrays):
    with px.lowering.use("pallas"):
        lowered = jax.jit(op).trace(*arrays).lower(lowering_platforms=("cuda",))
    assert "custom_call @mosaic_gpu" in lowered.as_text()
