"""Random chains of ops under jit against NumPy, since XLA's faults show only in what it fuses."""

import jax
import numpy as np
import pytest

import phijax as px
from tests.ops.chains import draw_chain

pytestmark = pytest.mark.usefixtures("x32")

# A variant could hide a fault of XLA's, or be wrong itself. JAX 0.10.2 crashes on seed 46.
_QUICK, _ALL = {"xla": 50, "auto": 8}, 400
_RUNS = 4  # A race between threads does not show every time.


@pytest.fixture
def mode(request):
    with px.lowering.use(request.param):
        yield


@pytest.mark.broad
@pytest.mark.parametrize(
    ("mode", "seed"),
    [
        pytest.param(mode, seed, marks=[pytest.mark.sweep] * (seed >= quick))
        for mode, quick in _QUICK.items()
        for seed in range(_ALL)
    ],
    indirect=["mode"],
)
def test_a_random_chain(mode, seed):
    chain = draw_chain(seed)
    values, gradients, _ = chain.in_numpy()

    def backward(cotangent, *arrays):
        return jax.vjp(chain.in_phijax, *arrays)[1](cotangent)

    # Two programs, because XLA fuses less where the gradient needs a value too.
    for program, arrays, expected in (
        (jax.jit(chain.in_phijax), chain.arrays, values[-1:]),
        (jax.jit(backward), [chain.cotangent, *chain.arrays], gradients),
    ):
        arrays, expected = jax.device_put(arrays), [x.astype("float32") for x in expected]
        for _ in range(_RUNS):
            for ours, theirs in zip(jax.tree.leaves(program(*arrays)), expected, strict=True):
                if not np.array_equal(ours, theirs):
                    message = f"{program.__name__} of {chain}"
                    np.testing.assert_array_equal(ours, theirs, message, strict=True)
