"""A plain call reads a large input in place, and its caller must not be able to tell."""

import jax
import numpy as np
import pytest

import phijax as px
from phijax.core.conversion import aligned_bytes
from tests.models.graphs import Builder


@pytest.mark.parametrize("mode", ["auto", "xla"])
def test_results_do_not_change_with_the_input(mode):
    x = aligned_bytes(2**19).view("float32").reshape(2, -1)  # XLA would not copy it either.
    x[...] = 1
    b = Builder()
    given = b.input("x", x)
    model = b.model(given, b.reshape(x=given, shape=[-1]), b.abs(x=given))
    with px.lowering.use(mode):
        traced = jax.jit(lambda: model(x))
        results = [*model(x), *traced()]
        x[...] = 2
        assert all((np.asarray(y) == 1).all() for y in [*results, *traced()])
