"""Vector code generated from jaxprs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import phijax as px
from phijax.lowering.cpu.native.language import (
    Buffer,
    Elementwise,
    Task,
    kernel,
    loop,
    trace_elementwise,
    width,
)
from phijax.lowering.cpu.native.language.elementwise import can_emit
from tests.lowering.cpu.native.support import compile_for_other_targets, run

PRIMITIVES = [
    *(lax.exp, lax.expm1, lax.log, lax.log1p, lax.tanh, lax.logistic, lax.erf, lax.erfc),
    *(
        lax.sin,
        lax.cos,
        lax.sqrt,
        lax.rsqrt,
        lax.sign,
        lax.floor,
        lax.ceil,
        lax.round,
        jnp.rint,
        lambda x: x**-2,
        lambda x: x**3.0,
    ),
    *(lambda x: jnp.maximum(x, 1), lambda x: jnp.minimum(1 / x, x), lambda x: (x > 0) + x),
]
OPS = [
    *(px.relu, px.relu6, px.hardswish, px.gelu, px.sigmoid, px.swish, px.mish, px.elu),
    *(px.hardsigmoid, px.leaky_relu, px.softplus, lambda x: px.gelu(x, True)),
    lambda x: px.divide(px.clip(px.scale(x, 2.0, 1.0), 0.0, 6.0), px.add(x, x)),
]


@kernel
def apply_each(task: Task, x: Buffer, y: Buffer, *, functions: tuple[Elementwise, ...]):
    for i in loop(0, x.size, width()):
        for row, function in enumerate(functions):
            y.store(row * x.size + i, function(x.load(i, x.size - i)), x.size - i)


def native(functions):
    traced = tuple(trace_elementwise(f, 1) for f in functions)
    return lambda x: apply_each(
        x, out=jax.ShapeDtypeStruct((len(traced), x.size), x.dtype), tasks=1, functions=traced
    )


def samples():
    sizes = np.concatenate([np.geomspace(1e-12, 1e12, 3001), np.linspace(0, 90, 9001), [np.inf]])
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)


def in_float64(functions, x):
    with jax.enable_x64(True), px.lowering.use("xla"), np.errstate(over="ignore"):
        return run(lambda x: jnp.stack([f(x) for f in functions]), x.astype(float)).astype(x.dtype)


def test_primitives_are_within_four_ulp(checked):
    x = samples()
    for got, want in zip(run(native(PRIMITIVES), x), in_float64(PRIMITIVES, x), strict=True):
        np.testing.assert_allclose(got, want, rtol=4 * 2.0**-23, atol=2e-38)


def test_ops_are_read_from_their_definitions(checked):
    x = samples()
    for got, want in zip(run(native(OPS), x), in_float64(OPS, x), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-7)


def test_compiles_for_other_processors():
    compile_for_other_targets(native(PRIMITIVES), samples())


@pytest.mark.parametrize(
    "function",
    [
        lax.lgamma,
        lambda x: x > 0,
        lambda x: x % 2.0,
        lambda x: x + np.ones(3, "f"),
    ],
)
def test_declines_what_has_no_rule(function):
    assert not can_emit(function, 1)


def test_traces_a_function_once():
    calls = []

    def function(y, bias):
        calls.append(None)
        return px.relu(px.add(y, bias))

    assert can_emit(function, 2)
    jax.eval_shape(lambda: trace_elementwise(function, 2).cycles)
    assert len(calls) == 1
