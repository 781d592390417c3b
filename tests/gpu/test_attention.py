"""Attention in half precision, which cuDNN takes on a GPU, against the formula in float32."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from tests.gpu.support import ON_GPU, on_gpu
from tests.ops.attention_reference import band
from tests.support import assert_close

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x32")]

# The weights and their gradient are rounded to half precision before they are multiplied.
_ROUNDINGS = 4
_CAUSAL, _WINDOW = {"is_causal": True}, {"is_causal": True, "window_size_left": 17}


def operands(dtype, queries, keys, groups, depth):
    """Queries, keys, values and a cotangent."""
    rng, own, shared = np.random.default_rng(0), (2, queries, 4, depth), (2, keys, groups, depth)
    return [rng.standard_normal(shape).astype(dtype) for shape in (own, shared, shared, own)]


def with_gradients(function, q, k, v, cotangent):
    out, pullback = jax.vjp(function, q, k, v)
    return out, *pullback(cotangent)


def ours(options):
    attend = functools.partial(px.flash_attn_v3, **options)
    return jax.jit(functools.partial(with_gradients, lambda *qkv: attend(*qkv).out))


def formula(q, k, v, is_causal=False, window_size_left=-1, softmax_scale=None):
    k, v = (x.repeat(q.shape[2] // k.shape[2], 2) for x in (k, v))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * (softmax_scale or q.shape[3] ** -0.5)
    is_seen = band(q.shape[1], k.shape[1], is_causal, window_size_left)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.where(is_seen, scores, -np.inf)), v)


@pytest.mark.parametrize(
    ("dtype", "sizes", "options"),
    [
        ("bfloat16", (256, 256, 4, 64), {}),
        ("float16", (131, 131, 2, 128), _CAUSAL),
        ("bfloat16", (200, 200, 1, 8), _WINDOW),
        ("float16", (37, 301, 4, 40), {"softmax_scale": 0.3}),
        ("bfloat16", (1, 77, 2, 64), {}),
        ("bfloat16", (128, 128, 4, 256), _CAUSAL),
        ("float16", (64, 64, 4, 192), {}),
    ],
    ids=str,
)
def test_values_and_gradients(dtype, sizes, options):
    arrays = operands(dtype, *sizes)
    with on_gpu():
        program = ours(options).lower(*arrays)
    assert ("cudnn" in program.as_text()) == ON_GPU
    with jax.default_matmul_precision("highest"):
        exact = jax.jit(functools.partial(with_gradients, functools.partial(formula, **options)))
        expected = [y.astype(dtype) for y in exact(*(x.astype("float32") for x in arrays))]
    assert_close(program.compile()(*arrays), expected, loosely=_ROUNDINGS)


@pytest.mark.parametrize("options", [_CAUSAL, _WINDOW], ids=str)
def test_a_nan_reaches_only_what_sees_it(options):
    arrays, program = operands("bfloat16", 160, 160, 4, 64), ours(options)
    for spoilt in range(len(arrays)):
        given = [x.copy() for x in arrays]
        given[spoilt][0, 100, 1, 3] = np.nan
        with on_gpu():
            actual = jax.device_get(program(*given))
        with jax.default_device(jax.devices("cpu")[0]):
            expected = jax.device_get(program(*given))
        assert 0 < sum(np.isnan(y).sum() for y in expected) < 3 * 160 * 64
        assert_close(actual, expected, f"operand {spoilt}", _ROUNDINGS)
