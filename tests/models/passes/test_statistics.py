"""Batch norm in training is split into its statistics and a formula."""

import functools

import jax
import pytest

from tests.models.support import assert_matches


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_batch_norm_in_training_fuses_with_its_activation(b, order):
    x, names = b.input("x", (3, 5, 4, 6)), ("mean", "variance", "scale", "bias")
    given = {name: b.weight(name, (6,)) for name in names}
    y = b.sync_batch_norm(x=x, **given, is_test=False, data_format="NHWC")
    model = b.model(b.tanh(x=b.add(x=y, y=x)))
    (_, formula) = model._program.plan("differentiable", False, "cpu").body.nodes
    assert formula.arguments["normalised"] == [0, 1, 2]

    def by_formula(p, x):
        unit = (x - x.mean((0, 1, 2))) / (x.var((0, 1, 2)) + 1e-5) ** 0.5
        return jax.numpy.tanh(unit * p["scale"] + p["bias"] + x)

    def derivatives(function, *args):
        gradient = jax.grad(lambda *args: (function(*args) ** 3).sum(), (0, 1))
        return gradient(*args) if order == 1 else jax.jvp(gradient, args, args)[1]

    ours, theirs = (
        jax.jit(functools.partial(derivatives, f))(model.params, *b.arrays)
        for f in (model.apply, by_formula)
    )
    assert_matches(ours, jax.device_get(theirs))
