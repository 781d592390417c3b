"""Whole layers with a mixture of experts, and what the records cannot show."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from tests.ops.checks import quick_jit
from tests.support import assert_close, random_array

pytestmark = pytest.mark.usefixtures("x32")

TOKENS, EXPERTS, K = 30, 5, 2


def by_permuting(x, gates, w, size=TOKENS * K):
    weights, chosen = px.topk(gates, K)
    rows, rowmap, weights, _, _ = px.moe_permute(
        x, None, chosen, weights, EXPERTS, [], 1, override_buffer_size=size
    )
    rows = px.batched_gemm(rows, w, px.int_bincount(chosen, 0, EXPERTS))
    return px.moe_unpermute(rows, rowmap, chosen, weights, TOKENS, EXPERTS, True, True)[0]


def by_capacity(x, gates, w, capacity=TOKENS):
    rows, weights, places, _, _ = px.moe_gate_dispatch(x, gates, None, K, capacity, True)
    rows = px.bmm(rows.reshape(EXPERTS, capacity, -1), w)
    return px.moe_combine(rows.reshape(EXPERTS * capacity, -1), weights, places.T)


def operands():
    """No token chooses expert 1."""
    gates = np.random.default_rng(0).random((TOKENS, EXPERTS), "float32") * np.float32(
        [1, 0, 1, 1, 1]
    )
    return random_array((TOKENS, 6), "float32"), gates, random_array((EXPERTS, 6, 7), "float32", 1)


def by_every_expert(x, gates, w, cotangent):
    """The result and its gradients, in NumPy."""
    is_chosen = gates >= np.sort(gates)[:, -K, None]
    x, weights, w = (array.astype(float) for array in (x, gates * is_chosen, w))
    return (
        np.einsum("ti,te,eio->to", x, weights, w),
        np.einsum("to,te,eio->ti", cotangent, weights, w),
        np.einsum("ti,to,eio->te", x, cotangent, w) * is_chosen,
        np.einsum("ti,te,to->eio", x, weights, cotangent),
    )


@pytest.mark.parametrize(
    ("layer", "mode"), [(by_permuting, "auto"), (by_permuting, "xla"), (by_capacity, "auto")]
)
def test_a_layer_and_its_gradients(layer, mode):
    (x, gates, w), cotangent = operands(), random_array((TOKENS, 7), "float32", 2)
    expected = [y.astype("float32") for y in by_every_expert(x, gates, w, cotangent)]
    if layer is by_permuting:  # An expert that has no tokens is not read.
        w[1] = np.nan

    def with_gradients(*arrays):
        out, pullback = jax.vjp(layer, *arrays)
        return out, *pullback(cotangent)

    with px.lowering.use(mode):
        assert_close(quick_jit(with_gradients)(x, gates, w), expected)


def test_a_traced_buffer_that_is_too_small_gives_nan_for_the_tokens_that_it_lacks():
    x, gates, w = operands()
    out = np.asarray(quick_jit(functools.partial(by_permuting, size=TOKENS * K - 3))(x, gates, w))
    lost = np.flatnonzero(gates[:, -1] >= np.sort(gates)[:, -K])[-3:]
    assert np.flatnonzero(np.isnan(out).any(1)).tolist() == lost.tolist()
    expected = by_every_expert(x, gates, w, out)[0].astype("float32")
    assert_close(np.delete(out, lost, 0), np.delete(expected, lost, 0))


def test_the_choice_of_experts_ignores_the_sign_of_a_zero_and_of_a_nan():
    gates = np.float32([[-0.0, 0.0], [1.0, np.nan], [1.0, -np.nan]])
    chosen = px.moe_gate_dispatch(np.ones([3, 1], "float32"), gates, None, 1, 3, True).expert_id
    assert chosen.ravel().tolist() == [0, 1, 1]


def test_of_equal_gates_the_first_wins_and_a_dropped_token_reads_no_other():
    x = jnp.array([[np.nan], [2.0]])
    rows, weights, places, _, chosen = px.moe_gate_dispatch(x, jnp.ones([2, 3]), None, 1, 1, True)
    assert (chosen.tolist(), weights.tolist()) == ([[0], [0]], [[1], [0]])
    np.testing.assert_array_equal(px.moe_combine(rows, weights, places.T), [[np.nan], [0]])
