"""A prompt and the steps after it: their results, their rotary convention and their memory."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.lowering.cpu.native.target import is_supported, use_target
from tests.ops import attention_reference as formula
from tests.ops.test_attention import PLAIN_AND_NATIVE, dense, normal
from tests.support import assert_close

NATIVE = pytest.mark.skipif(not is_supported(), reason="it needs the native kernels")


def joined(q, k, v):
    return jnp.concatenate([q, k, v], 2).reshape(*q.shape[:2], -1)


def extend(cache, x, steps, **options):
    return px.masked_multihead_attention(x, cache, sequence_lengths=steps, **options)[:2]


@PLAIN_AND_NATIVE
def test_decoding_gives_causal_attention_whatever_the_cache_held(mode):
    q, k, v = normal((2, 5, 6, 4), (2, 5, 2, 4), (2, 5, 2, 4))
    tokens = np.concatenate([q, k, v], 2).reshape(2, 5, -1).swapaxes(0, 1)

    def step(cache, token):
        x, i = token
        out, cache, _ = px.masked_multihead_attention(x, cache, sequence_lengths=jnp.stack([i, i]))
        return cache, out.reshape(2, 6, 4)

    with px.lowering.use(mode):
        start = jnp.full((2, 2, 2, 4, 4), np.nan, "float32")
        out = jax.lax.scan(step, start, (tokens, jnp.arange(5)))[1].swapaxes(0, 1)
    expected = formula.batch(q, k, v, is_seen=formula.band(5, 5, True))[0].astype("float32")
    assert_close(out[:, :4], expected[:, :4])
    assert np.isnan(out[:, 4]).all()  # past the capacity


def check_prompts_and_steps(dtype, heads, length):
    """Two examples read a prompt, and go on from different places by three tokens, and by one."""
    q, k, v = normal(*((2, length + 4, n, 20) for n in (heads, 1, 1)))
    k, v = (x.astype(dtype).astype("float32") for x in (k, v))
    x, starts, rows = np.asarray(joined(q, k, v)), np.int32([length, 2]), np.arange(2)[:, None]
    places = starts[:, None] + np.arange(4)

    def run(cache, prompt, later):
        first, cache = extend(cache, prompt, np.int32([0, 0]))
        some, cache = extend(cache, later[:, :3], starts)
        last, cache = extend(cache, later[:, 3], starts + 3)
        return first, jnp.concatenate([some, last[:, None]], 1), cache

    empty = np.full((2, 2, 1, length + 9, 20), np.nan, dtype)
    first, later, cache = jax.jit(run)(empty, x[:, :length], x[rows, places])
    band = formula.band(length + 4, length + 4, True)
    expected = formula.batch(q, k, v, is_seen=band)[0].astype("float32").reshape(2, length + 4, -1)
    assert_close((first, later), (expected[:, :length], expected[rows, places]))
    empty[:, 0, 0, : length + 4] = k[0, :, 0], v[0, :, 0]
    empty[:, 1, 0, :length] = k[1, :length, 0], v[1, :length, 0]
    np.testing.assert_array_equal(np.float32(cache), np.float32(empty))


@PLAIN_AND_NATIVE
def test_a_prompt_fills_the_cache_for_the_steps_after_it(mode):
    with px.lowering.use(mode):
        check_prompts_and_steps("bfloat16", heads=2, length=70)


@NATIVE
@pytest.mark.parametrize(("width", "dtype", "heads"), [(4, "float32", 1), (16, "float16", 3)])
def test_threads_that_share_the_keys_stay_in_bounds(monkeypatch, width, dtype, heads):
    monkeypatch.setattr(
        "phijax.lowering.cpu.native.kernels.attention.forward.row_parts", lambda *_: 3
    )
    with use_target(width=width, checked=True):
        check_prompts_and_steps(dtype, heads, length=530)


@pytest.mark.parametrize("pairs_halves", [True, False])
def test_a_step_rotates_as_the_other_op_does_with_the_opposite_flag(pairs_halves):
    q, k, v = normal((1, 6, 2, 8), (1, 6, 1, 8), (1, 6, 1, 8))
    angles = np.arange(6)[:, None] * 1e4 ** -(np.arange(4) / 4)
    angles = np.tile(angles, 2) if pairs_halves else angles.repeat(2, 1)
    table = np.float32([np.cos(angles), np.sin(angles)])[:, None, :, None]

    @jax.jit
    def both(q, k, v):
        rotary = functools.partial(extend, rotary_emb_dims=1, use_neox_rotary_style=pairs_halves)
        x, cache = joined(q, k, v), jnp.zeros((2, 1, 1, 6, 8), "float32")
        prompt, cache = rotary(cache, x[:, :5], [0], rotary_tensor=table[:, :, :5])
        step, _ = rotary(cache, x[:, 5], [5], rotary_tensor=table[:, :, 5:])
        q, k, _ = px.fused_rotary_position_embedding(q, k, use_neox_rotary_style=not pairs_halves)
        return jnp.vstack([prompt[0], step]), dense(q, k, v).reshape(6, 16).astype("float32")

    assert_close(*both(q, k, v))


def test_a_prompt_takes_a_mask_and_has_a_gradient():
    q, k, v, mask = normal((1, 3, 4, 4), (1, 3, 2, 4), (1, 3, 2, 4), (1, 4, 3, 3))

    def ours(q, k, v):
        return extend(jnp.zeros((2, 1, 2, 5, 4), q.dtype), joined(q, k, v), None, src_mask=mask)[0]

    def theirs(q, k, v):
        hiding = np.where(np.tri(3), mask, -np.inf)
        return px.flash_attn(q, k, v, attn_mask=hiding).out.reshape(1, 3, 16)

    def results(function):
        return jax.jit(jax.value_and_grad(lambda xs: jnp.sin(function(*xs)).sum()))((q, k, v))

    assert_close(results(ours), results(theirs))


def test_a_prompt_must_fit():
    x, cache = np.ones((1, 3, 3), "float32"), np.zeros((2, 1, 1, 4, 1), "float32")
    with pytest.raises(IndexError, match="leaves room for 3 tokens in a cache of 4, received 2"):
        extend(cache, x, [2])
    out, cache = jax.jit(extend)(cache, x, np.int32([2]))
    np.testing.assert_allclose(out.ravel(), [1 / (1 + 2 / np.e), 1 / (1 + 1 / np.e), np.nan], 1e-6)
    assert cache[1].ravel().tolist() == [0, 0, 1, 1]


@NATIVE
@pytest.mark.parametrize(("batch", "dtype"), [(1, "float32"), (1, "bfloat16"), (3, "float16")])
def test_a_step_copies_no_cache(batch, dtype):
    def spare_bytes(capacity):
        cache = jax.ShapeDtypeStruct((2, batch, 2, capacity, 64), dtype)
        operands = cache, np.zeros((batch, 8 * 64), dtype), np.zeros(batch, "int32")
        program = jax.jit(extend, donate_argnums=0).lower(*operands).compile()
        assert not [
            x for x in program.as_text().splitlines() if " copy(" in x and str(capacity) in x
        ]
        return program.memory_analysis().temp_size_in_bytes

    assert spare_bytes(2**17) < 2**17 * 64 * 2
