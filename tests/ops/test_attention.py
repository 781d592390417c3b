"""What the records cannot show: long sequences, memory, dropout, caches and transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.lowering.cpu.native.target import is_supported
from tests.ops import attention_reference as formula
from tests.ops.checks import quick_jit
from tests.records.attention import RECORDS
from tests.support import assert_close, widest

PLAIN_AND_NATIVE = pytest.mark.parametrize(
    "mode", [pytest.param("xla", marks=pytest.mark.slow), "auto"]
)
KEY = jax.random.key(3)


def normal(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def causal(q, k, v):
    return px.flash_attn(q, k, v, causal=True).out


def gradient_of(function):
    return jax.grad(lambda *xs: jnp.sin(function(*xs)).sum(), (0, 1, 2))


def dense(q, k, v):
    """Causal attention as one would write it, for JAX to differentiate."""
    k, v = (x.repeat(q.shape[2] // k.shape[2], 2) for x in (k, v))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[3] ** 0.5
    scores = jnp.where(formula.band(q.shape[1], k.shape[1], True), scores, -np.inf)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)


@pytest.mark.slow
def test_many_tiles_give_the_formula_and_its_derivatives(x64):
    arrays = normal((1, 1027, 2, 3), (1, 1601, 1, 3), (1, 1601, 1, 2), dtype="float64")

    def everything(function, *arrays):
        return jax.jvp(function, arrays, arrays), gradient_of(function)(*arrays)

    ours, expected = (jax.jit(functools.partial(everything, f))(*arrays) for f in (causal, dense))
    assert_close(ours, expected, loosely=np.sqrt(1601))  # Both round in sums of that many terms.


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_the_native_kernel_gives_the_formula(x64, record):
    """The records' own test has only float64 where Paddle has no kernel, and that runs in XLA."""
    sample = record.samples[0]
    arrays = sample.arrays("float32")
    lowered = quick_jit(sample.bind(record.op)).lower(*arrays)
    assert "custom_call @phijax_attention" in lowered.as_text() or not is_supported()
    assert_close(lowered.compile()(*arrays), sample.bind(record.reference)(*arrays))


def packed(q, k, v):
    offsets = jnp.array([0, 1, 2, 3, 4, 5, 6, 7, q.shape[1]])
    return px.flash_attn_unpadded(q[0], k[0], v[0], offsets, offsets, causal=True).out


def striped(q, k, v):
    ends = jnp.arange(k.shape[1]).reshape(1, 1, -1, 1) + 100
    return px.flashmask_attention(q, k, v, ends, dropout=0.1, causal=True, key=KEY).out


@pytest.mark.slow
@PLAIN_AND_NATIVE
@pytest.mark.parametrize(
    "function",
    [
        causal,
        gradient_of(packed),
        gradient_of(striped),
        lambda *xs: jax.jvp(causal, xs, xs),
        jax.grad(lambda q, k, v: px.flash_attn(q, k, v, None, q[0, :, 0, 0]).out.sum()),
    ],
    ids=["forward", "variable lengths", "mask and dropout", "forward mode", "learned bias"],
)
def test_memory_is_linear(mode, function):
    length = 2**16  # The weights of one head would take 16 GiB.
    x = jax.ShapeDtypeStruct((1, length, 1, 16), "float32")
    with px.lowering.use(mode):
        sizes = jax.jit(function).lower(x, x, x).compile().memory_analysis()
    assert sizes.temp_size_in_bytes < 40 * x.size * 4


@pytest.mark.slow
def test_transformations_keep_the_kernels():
    arrays = normal((3, 1, 5, 2, 4), (1, 6, 1, 4), (1, 6, 1, 4))

    def transformed(function):
        def in_a_loop(q, k, v):
            return jax.lax.map(lambda q: jax.checkpoint(function)(q, k, v), q)

        batched = jax.vmap(function, (0, None, None))
        each = jax.vmap(gradient_of(function), (0, None, None))
        return jax.jit(
            lambda *xs: (each(*xs), gradient_of(batched)(*xs), gradient_of(in_a_loop)(*xs))
        )

    lowered = transformed(causal).lower(*arrays)
    assert lowered.as_text().count("custom_call @phijax_attention_grad") == 3
    assert "dot_general" not in lowered.as_text()
    assert_close(lowered.compile()(*arrays), transformed(dense)(*arrays))


@pytest.mark.sweep
def test_second_derivatives_and_shards(x64):
    q, k, v = normal(*[(2, 3, 1, 2)] * 3)
    mesh = jax.make_mesh((2,), "i", (jax.sharding.AxisType.Auto,), devices=jax.devices()[:2])

    def derivatives(function):
        def shared(q, k, v):
            specs = {"in_specs": (jax.P("i"), jax.P(), jax.P()), "out_specs": jax.P("i")}
            return jax.shard_map(function, mesh=mesh, **specs)(q, k[:1], v[:1])

        hessian = jax.hessian(lambda q: jnp.sin(function(q, *map(widest, (k, v)))).sum())
        return jax.jit(hessian)(widest(q)), jax.jit(gradient_of(shared))(q, k, v)

    (hessian, gradients), expected = derivatives(causal), derivatives(dense)
    assert_close(gradients, expected[1])
    # The Hessian is a difference of terms near 1, so that is the scale of its rounding.
    assert_close(hessian + 1, expected[0] + 1)


@PLAIN_AND_NATIVE
def test_dropout(mode):
    (q, k), v = normal(*[(2, 64, 2, 4)] * 2), np.eye(64, dtype="float32")[None, :, None]
    v = np.broadcast_to(v, (2, 64, 2, 64))  # so that the result is the weights
    weights = formula.batch(q, k, v)[1].astype("float32")
    with px.lowering.use(mode):
        out, softmax, _, seed = px.flash_attn(q, k, v, None, None, 0.25, False, True, key=KEY)
        again, other = (px.flash_attn(q, k, v, x, dropout=0.25).out for x in (seed, seed + 1))
        nothing = px.flash_attn(q, k, v, seed, dropout=1.0).out
    is_kept = np.asarray(softmax) != 0
    assert_close(softmax, weights * is_kept / np.float32(0.75))
    assert_close([out.swapaxes(1, 2), again], [softmax, out])
    assert not nothing.any()
    # Neighbours along each axis, and other seeds, are independent, within 4 standard errors.
    others = [np.roll(is_kept, 1, axis) for axis in range(4)] + [other.swapaxes(1, 2) != 0]
    assert abs(is_kept.mean() - 0.75) < 0.014
    assert all(abs((is_kept & x).mean() - 0.75**2) < 0.022 for x in others)


def test_dropout_needs_a_key_only_if_it_draws():
    (x,) = normal((1, 4, 1, 2))
    jax.eval_shape(lambda x: px.flash_attn(x, x, x, dropout=0.5, is_test=True), x)
    with pytest.raises(ValueError, match="pass dropout_key="):
        jax.eval_shape(lambda x: px.memory_efficient_attention(x, x, x, dropout_p=0.5), x)
    out = px.memory_efficient_attention(x, x, x, dropout_p=0.5, dropout_key=KEY).output
    assert_close(out, px.flash_attn(x, x, x, dropout=0.5, key=KEY).out)


@PLAIN_AND_NATIVE
def test_a_row_that_is_hidden_by_a_finite_mask_has_the_softmax_gradient(mode):
    q, k, v = normal(*[(1, 4, 1, 2)] * 3)
    with px.lowering.use(mode):
        gradient = jax.grad(lambda v: px.flash_attn(q, k, v, None, np.float32([-1e9])).out.sum())(v)
    assert_close(gradient, np.ones_like(v))


@PLAIN_AND_NATIVE
def test_nan_stays_in_its_sequence_and_padding_is_not_read(mode):
    q, k, v = normal(*[(7, 1, 2)] * 3)
    q[6], k[6], v[6], v[2], offsets = np.nan, np.nan, np.nan, np.nan, np.array([0, 2, 4, 6])
    with px.lowering.use(mode):
        out = px.flash_attn_unpadded(q, k, v, offsets, offsets).out
    assert np.isnan(out).any((1, 2)).tolist() == [0, 0, 1, 1, 0, 0, 0]


def test_check_numerics_raises_prints_and_logs(capsys, tmp_path):
    with pytest.raises(ValueError, match=r"check_numerics: x of exp: expected 0 .*received 2"):
        px.check_numerics([np.nan, np.inf, 1], "exp", "x")
    with pytest.raises(
        Exception, match="expected 0 NaN or infinities, received 1"
    ):  # JAX wraps it.
        jax.block_until_ready(
            jax.jit(lambda x: px.check_numerics(x).stats)(np.float32([np.nan, 1]))
        )
    for level, x in [(1, 1e5), (1, -np.inf), (2, 1.0), (2, 1e5), (3, 0.0)]:
        px.check_numerics([x], check_nan_inf_level=level)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split("mean ")[1] for line in lines] == ["-inf", "100000", "0"]
    px.check_numerics([0.0], "", "", 3, -1, str(tmp_path / "new"))
    assert (tmp_path / "new" / "check_numerics.log").read_text() == lines[2] + "\n"
