"""What the records of whole blocks cannot show: generation, long caches, dropout and dtypes."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.lowering.cpu.native.target import is_supported
from tests.ops import attention_reference as formula
from tests.ops.checks import quick_jit
from tests.records import transformer as records
from tests.records.record import Fixed, S, Sample
from tests.support import assert_close, random_array

pytestmark = pytest.mark.usefixtures("x32")


def named(op, sample):
    return sample.bind(inspect.signature(op).bind)(*sample.arrays("float32")).arguments


@pytest.mark.slow
def test_a_decoder_s_steps_continue_prompts_of_different_lengths():
    op, angles = px.fused_multi_transformer, random_array((2, 1, 5, 2), "float32").repeat(2, 3)
    given = named(op, Sample(*records.decoder(S(2, 5, 4), 2, rotary_emb_dims=1)))
    x, table = given["x"], np.stack([np.cos(angles), np.sin(angles)])
    expected = np.asarray(op(**given | {"rotary_tensor": table}).out)
    run = quick_jit(lambda changes: op(**given | changes))
    lengths, caches = np.int32([3, 1]), [np.full((2, 2, 1, 6, 4), np.nan, "float32")] * 2
    caches, _ = run({"cache_kvs": caches, "seq_lengths": lengths, "rotary_tensor": table})
    for steps in (lengths, lengths + 1):
        own = {
            "x": x[[0, 1], steps, None],
            "rotary_tensor": table[:, [0, 1], :, steps].swapaxes(0, 1),
        }
        caches, out = run(own | {"cache_kvs": caches, "seq_lengths": steps, "time_step": steps[:1]})
        assert_close(out[:, 0], expected[[0, 1], steps])


def paged(qkv, keys, values, prompts, cached, starts, tables):
    lengths = prompts, cached, None, None, None, starts, None
    return px.block_multihead_attention(qkv, keys, values, *lengths, tables, block_size=48)


@pytest.mark.slow
def test_a_paged_cache_is_read_in_parts_and_its_free_blocks_hold_anything():
    rng = np.random.default_rng(0)
    sequences = [rng.standard_normal((n, 8, 16), "float32") for n in (289, 6)]
    tables = np.int32([[9, 2, 7, 0, 4, 11, 5, -1, -1], [3, 99, -1, -1, -1, -1, -1, -1, -1]])
    caches = [np.full((12, 2, 48, 16), np.nan, "float32")] * 2
    program = quick_jit(paged)
    for rows, *lengths in (
        (np.s_[:-1], [288, 5], [0, 0], [0, 288, 293]),
        (np.s_[-1:], [0, 0], [288, 5], [0, 1, 2]),
    ):
        qkv = np.vstack([x[rows] for x in sequences]).reshape(-1, 128)
        out, _, *caches = program(qkv, *caches, *map(np.int32, lengths), tables)
        whole = (
            formula.one_sequence(*np.split(x, [4, 6], 1), is_seen=np.tri(len(x), dtype=bool))[0]
            for x in sequences
        )
        assert_close(out, np.vstack([y[rows] for y in whole]).reshape(-1, 64).astype("float32"))


@pytest.mark.parametrize(
    ("prompt", "cached", "block", "error", "message"),
    [
        (0, 48, 1, IndexError, "block_tables: expected room for every token, received 49"),
        (0, 5, 2, IndexError, "block_tables: expected blocks below 2, received 2"),
        (1, 5, 1, ValueError, "seq_lens_decoder: expected 0 for a prompt"),
        (2, 0, 1, ValueError, "cu_seqlens_q: expected room"),
    ],
)
def test_a_bad_sequence_raises_or_if_traced_gives_nan(prompt, cached, block, error, message):
    qkv, cache = np.ones((2, 3), "float32"), np.zeros((2, 1, 48, 1), "float32")
    lengths = [1, prompt], [0, cached], [0, 1, 2], [[0], [block]]
    with pytest.raises(error, match=f"^block_multihead_attention: {message}"):
        paged(qkv, cache, cache, *map(np.int32, lengths))
    out, _, keys, _ = _traced_paged(qkv, cache, cache, *map(np.int32, lengths))
    np.testing.assert_array_equal(out, [[1], [np.nan]])
    assert np.argwhere(keys).tolist() == [[0, 0, 0, 0]]


_traced_paged = quick_jit(paged)


@pytest.mark.slow
def test_a_paged_cache_of_bytes_with_a_quantized_result():
    scales = {f"cache_{x}_quant_scales": Fixed([30, 50], "float32") for x in "kv"}
    scales |= {f"cache_{x}_dequant_scales": Fixed([1 / 32, 1 / 64], "float32") for x in "kv"}
    cache = Fixed(random_array((6, 2, 2, 4), "uint8"))
    for result in ({}, {"out_scale": 0.125, "out_shift": S(16), "out_smooth": S(16)}):
        sample = Sample(*records.paged(cache, **scales, **result))
        arrays = sample.arrays("float32")
        ours = quick_jit(sample.bind(px.block_multihead_attention))(*arrays)
        assert_close(ours, sample.bind(records.paged_attention)(*arrays))


_ONES, _EYE = np.ones((200, 1, 10), "float32"), np.eye(10, dtype="float32")
_BARE = {"pre_layer_norm": True, "add_residual": False}


def _feedforward(first, second, key):
    """The hidden layer is its bias, all ones."""
    weights = 0 * _EYE, _EYE.sum(0), _EYE
    rates = {"dropout1_prob": first, "dropout2_prob": second}
    return px.fused_feedforward(_ONES, None, None, *weights, **rates, **_BARE, key=key).out


def _attention(first, second, key):
    """Each head has one channel, and one value, which is 1."""
    weights = np.zeros((3, 10, 1, 10), "float32"), np.ones((3, 10, 1), "float32"), None, None, _EYE
    rates = {"attn_dropout_rate": first, "dropout_rate": second}
    return px.fused_attention(_ONES, None, None, *weights, **rates, **_BARE, key=key).out


@pytest.mark.parametrize("block", [_feedforward, _attention])
def test_the_two_dropouts_of_a_block_are_independent(block):
    run = functools.partial(quick_jit(block), key=jax.random.key(0))
    for rates in ((0.25, 0.0), (0.0, 0.25), (0.5, 0.5)):
        out, kept = np.asarray(run(*rates)), (1 - rates[0]) * (1 - rates[1])
        np.testing.assert_allclose(np.unique(out), [0, 1 / kept], 1e-6)
        assert abs((out != 0).mean() - kept) < 4 * np.sqrt(kept * (1 - kept) / out.size)


def test_a_residual_norm_drops_as_dropout_does_and_follows_its_seed():
    x, residual = random_array((2, 3, 8), "float32"), random_array((2, 3, 8), "float32", 1)
    expected = px.layer_norm(residual + px.dropout(x, p=0.25, seed=7, fix_seed=True))
    seeded = {"dropout_rate": 0.25, "dropout_fix_seed": True, "dropout_seed": 7}
    assert_close(px.fused_bias_dropout_residual_layer_norm(x, residual, **seeded), expected)


def test_a_norm_has_the_dtype_of_its_scale():
    half, single = (jax.ShapeDtypeStruct([4], dtype) for dtype in (jnp.bfloat16, "float32"))
    for x, scale in ((half, single), (single, half)):
        for op, *bias in ([px.fast_ln, scale], [px.fast_rms_norm], [px.fused_rms_norm_ext]):
            y, *_, invvar = jax.eval_shape(op, x, scale, *bias)
            assert (y.dtype, invvar.dtype) == (scale.dtype, "float32")


@pytest.mark.slow
@pytest.mark.skipif(not is_supported(), reason="XLA itself widens a whole pool of bfloat16")
def test_a_step_does_not_copy_a_donated_pool():
    qkv, pool = (jax.ShapeDtypeStruct(shape, "bfloat16") for shape in [(2, 128), (4000, 2, 48, 16)])
    lengths = [jax.ShapeDtypeStruct(shape, "int32") for shape in [(2,), (2,), (3,), (2, 9)]]
    step = jax.jit(paged, donate_argnums=(1, 2)).lower(qkv, pool, pool, *lengths).compile()
    assert step.memory_analysis().temp_size_in_bytes < pool.size // 10
