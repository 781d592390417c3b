"""Rounding and packing to the bit, training through quantizers, and packed weights' memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.definitions import quantization
from tests.support import assert_close, assert_same

pytestmark = pytest.mark.usefixtures("x32")

RNG = np.random.default_rng(0)


def near_ties(scales, highest=127):
    """For each scale: itself, and each point between two levels with its neighbours."""
    ties = (scales[:, None] * (np.arange(-highest, highest) + 0.5) / highest).astype("float32")
    near = [ties, np.nextafter(ties, np.float32(np.inf)), np.nextafter(ties, np.float32(-np.inf))]
    return np.hstack([scales[:, None], *near])


SCALES = np.exp(RNG.uniform(-9, 9, 40)).astype("float32")


@pytest.mark.parametrize("round_type", [0, 1])
@pytest.mark.parametrize(
    "name", ["fake_channel_wise_quantize_abs_max", "fake_channel_wise_quantize_dequantize_abs_max"]
)
def test_channels_round_as_in_paddle(paddle, name, round_type):
    x, attributes = near_ties(SCALES), (8, round_type, 0, False)[: 3 + ("dequantize" not in name)]
    expected = getattr(paddle._C_ops, name)(paddle.to_tensor(x), *attributes)
    for ours, theirs in zip(getattr(px, name)(x, *attributes), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs.numpy())
    scale = quantization.against(quantization.abs_max(x, 0), x, 0)
    on_host = quantization.quantize(x, scale, 127, round_type)
    on_host = quantization.dequantize(on_host, scale, 127) if "dequantize" in name else on_host
    np.testing.assert_array_equal(on_host, expected[0].numpy(), strict=True)


@pytest.mark.parametrize("round_type", [0, 1])
def test_a_moving_average_stays_with_paddles(paddle, round_type):
    op = "fake_quantize_dequantize_moving_average_abs_max"
    scale = state = accum = np.ones(1, "float32")
    for peak in np.exp(np.random.default_rng(1).uniform(-1, 1, 30)).astype("float32"):
        upcoming = np.float32((0.9 * accum + peak) / (0.9 * state + 1))
        x = np.append(np.clip(near_ties(upcoming), -peak, peak), peak)
        tensors, attributes = (x, scale, accum, state), (0.9, 8, False, round_type)
        theirs = getattr(paddle._C_ops, op)(*map(paddle.to_tensor, tensors), *attributes)
        ours = jax.device_get(getattr(px, op)(*tensors, *attributes))
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(a, b.numpy())
        _, scale, state, accum = ours


def test_a_constant_scale_rounds_alike():
    """XLA merges the constants of a product, which would round differently."""
    x = near_ties(SCALES[:1])[0]

    def there_and_back(x, scale):
        return px.dequantize_linear(px.quantize_linear(x, scale).y, scale).y

    assert_same(jax.jit(lambda x: there_and_back(x, SCALES[:1]))(x), there_and_back(x, SCALES[:1]))


@pytest.mark.parametrize(("highest", "dtype"), quantization.FLOAT8_FOR.items())
def test_float8_levels(highest, dtype):
    grid = np.arange(127, dtype="uint8").view(dtype).astype("float32")
    grid = grid[grid <= highest]
    x = np.concatenate([grid, (grid[1:] + grid[:-1]) / 2, -1.03 * grid])
    levels = px.quantize_linear(x, np.float32([highest]), qmax=highest).y
    expected = np.clip(x * (highest * (1 / np.float32(highest))), -highest, highest).astype(dtype)
    np.testing.assert_array_equal(levels, expected.astype("float32"))


@pytest.mark.parametrize(
    ("dtype", "algo", "arch", "group_size"),
    [
        ("float16", "weight_only_int8", 80, -1),
        ("bfloat16", "weight_only_int4", 90, 128),
        ("bfloat16", "weight_only_int8", 70, 64),
        ("float16", "weight_only_int4", 70, -1),
        ("float16", "llm.int8", 80, -1),
    ],
)
def test_weights_are_packed_as_by_paddle(paddle, dtype, algo, arch, group_size):
    """The smallest columns have scales that are subnormal in float16."""
    x = (RNG.standard_normal((192, 64)) * np.logspace(-4, 1, 64)).astype(jnp.dtype(dtype))
    given = paddle.to_tensor(x.astype("float32")).astype(dtype)
    packed, scale = paddle._C_ops.weight_quantize(given, algo, arch, group_size)
    ours = px.weight_quantize(x, algo, arch, group_size)
    np.testing.assert_array_equal(ours.out, packed.numpy(), strict=True)
    assert ours.scale.dtype == str(scale.dtype).removeprefix("paddle.")
    np.testing.assert_array_equal(np.float32(ours.scale), scale.astype("float32").numpy())


def test_a_column_of_zeros_comes_back():
    x = np.float32([[0, 7]] * 64).repeat(2, 1)
    assert_same(
        px.weight_dequantize(*px.weight_quantize(x, "weight_only_int4"), "weight_only_int4"), x
    )


@pytest.mark.parametrize(("algo", "group"), [("weight_only_int4", 32), ("weight_only_int8", -1)])
def test_importance_lessens_the_error_of_every_group(algo, group):
    rng = np.random.default_rng(1)
    x, importance = rng.standard_t(4, (96, 50)).astype("f4"), rng.lognormal(0, 2, 96).astype("f4")
    x[:, 0], importance[64:] = 0, 0

    def errors(**options):
        packed = px.weight_quantize(x, algo, group_size=group, **options)
        squares = (np.asarray(px.weight_dequantize(*packed, algo, group)) - x) ** 2
        assert squares.mean() < 0.05  # also where nothing is important
        return (importance[:, None] * squares).reshape(-1, max(group, 96 * (group < 0)), 50).sum(1)

    plain, fitted = errors(), errors(importance=importance)
    assert (fitted <= plain * 1.001).all()
    assert fitted.sum() < 0.9 * plain.sum()


def test_importance_lets_a_group_use_all_levels():
    x = np.float32([np.arange(-8, 8), np.arange(8, -8, -1)]).T * 0.25
    packed, scale = px.weight_quantize(x, "weight_only_int4", importance=np.ones(16, "float32"))
    assert_close(scale, np.float32([0.25, -0.25]))
    assert_close(px.weight_dequantize(packed, scale, "weight_only_int4"), x)


def test_packed_bytes_must_fit():
    assert px.weight_dequantize([[-128, 127]], [1.0], "llm.int8").tolist() == [[-128], [127]]
    with pytest.raises(ValueError, match=r"x: expected values in \[-128, 127\], received 128"):
        px.weight_dequantize([[-128, 128]], [1.0], "llm.int8")


def test_the_range_is_the_largest_of_the_window():
    peaks, scale, window = np.float32([1, 5, 2, 3, 1, 1, 1, 4]), np.zeros(1, "float32"), None
    for step, peak in enumerate(peaks):
        _, scale, window = px.fake_quantize_range_abs_max([-peak], scale, step, 3, in_scales=window)
        assert scale == peaks[max(step - 2, 0) : step + 1].max()


def test_stored_scales_of_channels():
    out = px.fake_channel_wise_quantize_abs_max([[1.0, 9.0]], 4, 1, 1, True, scale=[7.0, 3.0]).out
    assert out.tolist() == [[1, 7]]


def test_a_nan_is_not_quantized_away():
    x = np.float32([np.nan, 1, np.inf])
    assert_same(px.quantize_linear(x, [1.0]).y, np.float32([np.nan, 127, 127]))
    assert np.isnan(px.fake_quantize_dequantize_abs_max(x[:2]).out).all()


def test_a_pair_of_ops_passes_derivatives_straight_through():
    def there_and_back(x):
        levels, scale = px.fake_quantize_abs_max(x)
        return px.fake_dequantize_max_abs(levels, scale, 127)

    x = np.float32([0.3, -2, 1.1])
    for jacobian in (jax.jacfwd, jax.jacrev):
        assert_close(jax.jit(jacobian(there_and_back))(x), np.eye(3, dtype="float32"))


def test_training_finds_weights_on_the_grid():
    x = RNG.standard_normal((64, 6)).astype("float32")
    wanted = np.float32([[3, -1, 2, 0, 1, -2], [1, 3, -3, 2, 0, 0]]).T / 3

    def quantized(w):
        return px.fake_channel_wise_quantize_dequantize_abs_max(w, 3, quant_axis=1).out

    def loss(w, state):
        out, *state = px.fake_quantize_dequantize_moving_average_abs_max(x, *state)
        return jnp.mean((out @ quantized(w) - x @ wanted) ** 2), (state[0], state[2], state[1])

    def step(carry, _):
        gradient, state = jax.grad(loss, has_aux=True)(*carry)
        return (carry[0] - 0.1 * gradient, state), None

    start = jnp.full(wanted.shape, 0.1), (jnp.zeros(1),) * 3
    (w, _), _ = jax.lax.scan(step, start, length=200)
    np.testing.assert_allclose(quantized(w), wanted, atol=0.02)


def test_a_gradient_keeps_the_weights_packed():
    x, packed = jnp.ones((1, 256)), jnp.zeros((64, 256), "int8")

    def layer(x, packed):
        return jax.vjp(
            lambda x: px.weight_only_linear(x, packed, None, np.ones(128, "f4"), "int4"), x
        )

    saved = jax.tree.leaves(jax.eval_shape(layer, x, packed)[1])
    assert max(y.size * y.dtype.itemsize for y in saved) == packed.nbytes
