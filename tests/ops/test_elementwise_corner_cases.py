"""Inputs on which Paddle or plain JAX goes wrong, with the right values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import inf, nan, pi
from scipy import special

import phijax as px
from tests.ops import references
from tests.support import INTEGERS, PAD_MODES, assert_close, assert_same

f32, c64 = np.float32, np.complex64


@pytest.fixture(autouse=True, params=["auto", "xla"])
def _mode(request, x32):
    with px.lowering.use(request.param):
        yield


def paddle_gradient(op, x, out_grad=None):
    out, pullback = jax.vjp(op, x)
    return pullback(jnp.ones_like(out) if out_grad is None else out_grad.conj())[0].conj()


def test_expanding_to_nothing_has_a_zero_gradient():
    gradient = paddle_gradient(lambda x: px.expand_as(x, np.zeros((3, 0))), jnp.ones((3, 1)))
    assert_same(gradient, np.zeros((3, 1), f32))


@pytest.mark.parametrize(
    ("shape", "target"),
    [((1,), (10**6,)), ((1, 3), (10**6, 3)), ((3, 1), (3, 10**6)), ((2048,), (4096, 2048))],
)
def test_long_sums_keep_their_digits(shape, target):
    out_grad = jnp.full(target, 0.1, f32)
    gradient = paddle_gradient(lambda x: px.expand_as(x, out_grad), jnp.ones(shape), out_grad)
    np.testing.assert_allclose(gradient, 0.1 * out_grad.size / gradient.size, rtol=2e-6)


@pytest.mark.parametrize(("dtype", "large"), [("bfloat16", 256), ("float16", 2048)])
def test_half_precision_gradients_accumulate_in_float32(dtype, large):
    out_grad, x = jnp.array([large] + [1] * 16, dtype), jnp.ones(1, dtype)
    for op in (
        lambda x: px.expand(x, [17]),
        lambda x: px.pad(x, [0, 16], mode="replicate"),
        lambda x: px.pad(x, [8, 8], mode="circular"),
    ):
        assert_same(paddle_gradient(op, x, out_grad), np.array([large + 16], dtype))
    dense = px.SelectedRows([0] * 17, out_grad, 1).to_dense()
    assert_same(dense, np.array([large + 16], dtype))


def test_sizes_past_int32():
    huge = jax.eval_shape(lambda x: px.expand(x, [2**31 + 1]), np.zeros(1, "int8"))
    assert huge.shape == (2**31 + 1,)
    assert_same(px.shape64(huge), np.array([2**31 + 1]))
    with pytest.raises(ValueError, match=r"^shape: .*shape64"):
        px.shape(huge)


@pytest.mark.parametrize("mode", PAD_MODES[1:])
def test_padding_an_axis_too_long_for_int32(mode, monkeypatch):
    def lowered(size):
        x = jax.ShapeDtypeStruct((size,), "int8")
        return jax.jit(lambda x: px.pad(x, [2, 2], mode=mode)).lower(x).as_text()

    indices, text = f"tensor<{2**31 + 4}xi64>", lowered(2**31)
    with px.lowering.use("xla"):
        assert indices in lowered(2**31)
    assert indices in text or "@phijax_pad" in text  # Kernels count in 64 bits.
    monkeypatch.setattr("phijax.definitions.pad.INT32_LIMIT", 10)
    x = np.arange(13, dtype="int8")
    assert_same(px.pad(x, [2, 2], mode=mode), references.pad(x, [2, 2], mode=mode))


@pytest.mark.parametrize("mode", PAD_MODES)
def test_padding_a_scalar_changes_nothing(mode):
    assert_same(px.pad(f32(3), [], 9, mode=mode), f32(3))


def test_circular_padding_crops_and_wraps_repeatedly():
    x = np.array([1, 2, 3, 4]).reshape(1, 1, 1, 1, 4)
    assert px.pad3d(x, [-1, 2, 0, 0, 0, 0], "circular").ravel().tolist() == [2, 3, 4, 1, 2]
    assert px.pad([1, 2], [3, 4], mode="circular").tolist() == [2, 1, 2, 1, 2, 1, 2, 1, 2]


def test_an_int64_pad_value_is_exact():
    with jax.enable_x64(True):
        assert px.pad([0], [1, 0], 2**53 + 1).tolist() == [2**53 + 1, 0]


@pytest.mark.parametrize("mode", PAD_MODES)
def test_padding_copies_special_values_untouched(mode):
    x = np.array([[-0.0, inf, 1], [nan, -inf, -0.0]], f32)
    numpy_mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    assert_same(px.pad(x, [1] * 4, mode=mode), np.pad(x, 1, numpy_mode))


def test_the_pad_value_leaves_no_trace_in_derivatives():
    def op(x):
        return px.pad(x, [1, 1], 9.0)

    x = jnp.array([1.0, 2.0])
    assert jax.jvp(op, [x], [x])[1].tolist() == [0, 1, 2, 0]
    pullback = jax.vjp(op, x)[1]
    assert jax.vjp(pullback, jnp.ones(4))[1]((x,))[0].tolist() == [0, 1, 2, 0]
    assert jax.hessian(lambda x: (op(x) ** 2).sum())(x).tolist() == [[2, 0], [0, 2]]


def test_the_pad_value_has_a_gradient_of_its_own():
    gradients = jax.grad(lambda x, v: px.pad(x, [1, 2], v).sum(), (0, 1))(jnp.ones(2), 5.0)
    assert [g.tolist() for g in gradients] == [[1, 1], 3]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifting_every_bit_out(dtype):
    with jax.enable_x64(True):
        bits, x = np.iinfo(dtype).bits, np.array(-8).astype(dtype)
        for count in (np.array([-1, bits, bits + 1]).astype(dtype), -1, bits, 256, 2**40):
            assert not px.bitwise_left_shift(x, count).any()
            assert not px.bitwise_right_shift(x, count, False).any()
            assert (px.bitwise_right_shift(x, count) == (-1 if x < 0 else 0)).all()
        assert jax.jit(px.bitwise_left_shift)(x, 256) == 0


def test_a_logical_shift_of_a_negative():
    assert_same(px.bitwise_right_shift(np.int32(-8), 1, False), np.int32(2147483644))


def test_bitwise_promotion():
    assert_same(px.bitwise_and(np.uint8(255), np.int8(-1)), np.int16(255))
    assert_same(px.bitwise_and(np.int8([-1]), 0x8F), np.int8([-113]))
    assert_same(px.bitwise_and(~1, np.uint8([255])), np.uint8([254]))
    assert_same(px.bitwise_or([True], 2), np.int32([3]))
    with pytest.raises(ValueError, match="y: expected a value that fits int8, received 256"):
        px.bitwise_or(np.int8([1]), 256)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_abs_gradient_at_special_values(dtype):
    gradient = paddle_gradient(px.abs, jnp.array([0, nan, inf, -inf], dtype))
    assert_same(gradient, np.array([0, nan, 1, -1], dtype))


def test_complex_abs_at_special_values():
    z = c64([0, complex(inf, 0), complex(5, -inf), 3e-30 + 4e-30j, 3e37 + 4e37j])
    assert_same(paddle_gradient(px.abs, z)[:3].real, f32([0, 1, 0]))
    assert_close(paddle_gradient(px.abs, z), c64([0, 1, -1j, 0.6 + 0.8j, 0.6 + 0.8j]))
    np.testing.assert_allclose(px.abs(z), [0, inf, inf, 5e-30, 5e37], rtol=1e-6)
    assert_same(px.abs(c64([complex(inf, nan), complex(1, nan)])), f32([inf, nan]))


def test_abs_double_grad_is_real():
    assert_close(px.grad.abs_double_grad([3 + 4j, 0j], [1 + 2j, 1j]), f32([2.2, 0]))


@pytest.mark.parametrize("op", [px.abs, px.angle])
def test_no_derivative_is_nan_at_zero(op):
    hessian = jax.hessian(lambda pair: op(px.as_complex(pair)))(jnp.zeros(2))
    assert not hessian.any()


@pytest.mark.parametrize(
    ("z", "gradient"),
    [(0j, 0), (3e-25 + 4e-25j, -1.6e24 + 1.2e24j), (3e20 + 4e20j, -1.6e-21 + 1.2e-21j), (inf, 0)],
)
def test_angle_gradient_at_any_scale(z, gradient):
    assert_close(paddle_gradient(px.angle, c64(z)), c64(gradient))


def test_angle_of_real_numbers():
    assert_same(px.angle([-2, -0.0, nan, -inf]), f32([pi, 0, nan, pi]))


def test_complex_angle_at_every_special_value():
    parts = f32([0, -0.0, 1, -1, 3e38, -3e38, inf, -inf, nan])
    z = np.stack(np.meshgrid(parts, parts), -1).view(c64)[..., 0]
    expected = np.angle(z.astype("complex128")).astype(f32)
    expected[np.abs(expected) < np.finfo(f32).tiny] *= 0  # XLA flushes subnormal results.
    actual = np.asarray(px.angle(z))
    np.testing.assert_allclose(actual, expected, rtol=2 * 2**-23)  # Each side may be off by an ulp.
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def test_complex_angle_is_within_4_ulp():
    rng = np.random.default_rng(0)
    parts = rng.standard_normal((2, 10**6, 2))
    parts[1] *= 10.0 ** rng.uniform(-15, 15, (10**6, 2))
    z = parts.astype(f32).view(c64)[..., 0]
    exact = np.angle(z.astype("complex128"))
    assert (
        np.abs(np.asarray(px.angle(z)) - exact) <= 4 * np.spacing(np.abs(exact).astype(f32))
    ).all()


def test_infinite_parts_stay_apart():
    expected = c64(complex(1, inf))
    assert_same(px.complex(1.0, inf), expected)
    assert_same(px.as_complex([1.0, inf]), expected)
    assert_same(px.as_real(expected), f32([1, inf]))
    assert_same(px.grad.imag_grad(inf), c64(complex(0, inf)))


@pytest.mark.parametrize("op", [px.lgamma, px.gammaln])
def test_the_zeros_of_log_gamma_are_exact(op):
    values, tangents = jax.jvp(op, [np.float32([1, 2])], [np.float32([1, 1])])
    assert values.tolist() == [0, 0]
    np.testing.assert_allclose(tangents, [-np.euler_gamma, 1 - np.euler_gamma], rtol=1e-5)


@pytest.mark.parametrize("n", [1, 2, 5])
def test_polygamma_has_no_bias(n):
    x = np.linspace(0.5, 6, 101, dtype="float32")
    derivative = jax.grad(lambda x: px.polygamma(x, n - 1).sum())(x)
    for got in (px.polygamma(x, n), derivative):
        np.testing.assert_allclose(got, special.polygamma(n, x.astype(float)), 8 * 2**-23)


@pytest.mark.parametrize("copies", [1, 1000])
def test_a_power_that_float32_can_hold_is_exact(copies):
    bases = np.tile(np.arange(1, 41, dtype="float32"), copies)
    for x, y in [(bases, 2), (bases, 3), (bases, 4), (bases**2, 0.5), (bases**2, 1.5)]:
        expected = (x.astype(float) ** y).astype("float32")
        for function in (px.pow, jax.jit(px.pow), px.elementwise_pow):
            np.testing.assert_array_equal(function(x, np.float32(y)), expected)
