"""The kernels of whole eager calls, of padding and of activations, in checked mode."""

import functools
import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import phijax as px
from phijax.core.compat import HAS_FAST_ROW_SUMS
from phijax.core.eager_kernel import LARGE, EagerCall, EagerOp, whole_program
from phijax.core.registry import record_of
from phijax.definitions.indexing import take_rows
from phijax.definitions.pad import pad_axes
from phijax.definitions.parts import add_parts, join_parts
from phijax.definitions.reduce import channel_sums
from phijax.definitions.unpad import unpad_axes
from phijax.lowering.cpu.native.target import use_target
from tests.lowering.cpu.native.support import assert_close, compile_for_other_targets, run

RNG = np.random.default_rng(0)
MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def sample(dtype, *shape):
    """Any bits, and for floats ordinary numbers, ties of rounding and the special values."""
    dtype = jnp.dtype(dtype)
    if dtype.kind in "iub":
        bits = RNG.integers(0, 256, (*shape, dtype.itemsize), np.uint8)
        return bits[..., 0] > 127 if dtype.kind == "b" else bits.view(dtype)[..., 0]
    x = RNG.standard_normal(shape)
    odd = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 65520, 3.4e38]
    x.flat[RNG.permutation(x.size)[: len(odd)]] = odd[: x.size]
    with np.errstate(over="ignore"):
        return x.astype(dtype)


def whole(function):
    def as_a_large_eager_call(*arrays):
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
        op = EagerOp(jax.jit(function), False, None, LARGE)
        return whole_program(EagerCall(op, jax.tree.structure(arrays), types), arrays)

    return as_a_large_eager_call


def run_natively(cases):
    """All in one program, which must leave nothing to XLA."""
    arrays = [xs for _, *xs in cases]
    lowered = jax.jit(lambda a: [f(*xs) for (f, *_), xs in zip(cases, a, strict=True)]).lower(
        arrays
    )
    assert set(re.findall(r"stablehlo\.(\w+)", lowered.as_text())) == {"custom_call"}
    return list(map(np.asarray, lowered.compile()(arrays)))


def assert_same(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if got.dtype.kind not in "iubc":
        with np.errstate(invalid="ignore"):
            got, want = got.astype(float), want.astype(float)
        np.testing.assert_array_equal(np.signbit(got) & (got == 0), np.signbit(want) & (want == 0))
    np.testing.assert_array_equal(got, want)


def assert_exact(cases):
    results = run_natively([(whole(f), *xs) for f, *xs in cases])
    expected = jax.jit(lambda a: [f(*xs) for (f, *_), xs in zip(cases, a, strict=True)])
    for got, want in zip(results, expected([xs for _, *xs in cases]), strict=True):
        assert_same(got, np.asarray(want))


def mixed_bits(x, y):
    count = lax.shift_right_arithmetic(y, y.dtype.type(4))
    shifted = lax.shift_left(x, count) ^ lax.shift_right_logical(x, count)
    shifted += lax.shift_right_arithmetic(x, count) * 3 - (-x & ~y)
    return jnp.where((x < y) | (x == 7), shifted, jnp.maximum(x, y) | jnp.minimum(x, 5))


def chains():
    yield mixed_bits, sample("int8", 9, 37), sample("int8", 9, 37)
    yield mixed_bits, sample("uint8", 9, 37), sample("uint8", 1, 37)
    yield lambda x, y: px.bitwise_left_shift(x, y & 63), sample("i4", 9, 37), sample("i4", 9, 1)
    yield lambda x, y: x ^ ~y, sample("bool", 2, 101), sample("bool", 2, 101)
    yield px.multiply, sample("bfloat16", 5, 37), sample("bfloat16", 37)
    yield px.maximum, *np.float32([[0.0, -0.0, np.nan, 1] * 4, [-0.0, 0.0, 1, np.nan] * 4])
    yield px.where, sample("bool", 5, 1), sample("float16", 5, 37), sample("float16")
    yield lambda x: px.expand(x, [2, 3, 19]), sample("int16", 3, 1)
    yield lambda x: x[0][:, None] + x, sample("int32", 35, 35)
    casts = ["f4 f2", "f4 bfloat16", "f2 f4", "i4 f4", "u1 f2", "i1 u4", "i4 i1", "f4 ?", "? i2"]
    for source, target in map(str.split, casts):
        yield lambda x, target=target: x.astype(target), sample(source, 35)


def copies():
    x = sample("float32", 3, 18, 5, 34)
    yield lambda x: px.reshape(x, [54, -1]), x
    yield lambda x: px.transpose(x, [0, 2, 1, 3]), x
    yield lambda x: px.transpose(x, [0, 2, 3, 1]), x
    yield lambda x: px.slice(x, [1, 3], [2, 1], [9, 30]), x
    yield lambda x: lax.slice(x, [1, 0, 0, 0], x.shape, [1, 5, 2, 1]).squeeze(()), x
    yield lambda x, y: px.concat([x, y], -1), sample("bfloat16", 3, 34), sample("bfloat16", 3, 70)
    yield lambda x, y: px.stack([x, y], 1), sample("int8", 3, 68), sample("int8", 3, 68)
    yield lambda x: x[:, 1:], sample("int8", 3, 80)
    yield lambda x: px.transpose(x, [1, 0, 2]), sample("complex64", 3, 2, 9)
    yield lambda x: lax.broadcast_in_dim(x, (3, 2, 17), (0, 2)), sample("int32", 3, 17)


@pytest.mark.parametrize("family", [chains, copies])
def test_whole_programs_give_what_xla_gives(checked, family):
    assert_exact(list(family()))


def test_64_bit_types():
    with jax.enable_x64(True), use_target(checked=True):
        x, y = sample("int64", 2, 35)
        narrow = functools.partial(lax.convert_element_type, new_dtype="f4")
        assert_exact([(mixed_bits, x, y), (narrow, x), (narrow, sample("f8", 35))])


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: x + x.T, "f4"),
        (lambda x: x.astype("bfloat16").T.astype("f4"), "f4"),
        (lambda x: x[:, 990:], "i1"),
        (lambda x: x.astype("bfloat16"), "i4"),
        (lambda x: x * x, "c8"),
        (lambda x: x.argmax(0)[None] + x, "f4"),
    ],
)
def test_other_programs_stay_with_xla(function, dtype):
    x = jax.ShapeDtypeStruct((1000, 1000), dtype)
    assert "custom_call" not in jax.jit(whole(function)).lower(x).as_text()


def operand_count(op):
    parameters = inspect.signature(op).parameters.values()
    return sum(parameter.default is parameter.empty for parameter in parameters)


POINTWISE = [
    op
    for op in (getattr(px, name) for name in px.ops.__all__)
    if record_of(op).layout == "pointwise" and not record_of(op).draws and operand_count(op) <= 2
]


@pytest.mark.sweep
@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("op", POINTWISE, ids=lambda op: op.__name__)
def test_a_whole_op_agrees_with_its_definition(op, dtype):
    sizes = [
        0,
        1e-30,
        1e-6,
        0.3,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        7,
        20,
        88,
        100,
        1e10,
        3e38,
        np.inf,
        np.nan,
    ]
    values = [*range(-9, 10), -128, 127] if dtype == "int8" else [*sizes, *np.negative(sizes)]
    arrays = np.meshgrid(*[np.array(values, dtype)] * 2)[: operand_count(op)]
    if op is px.sigmoid_cross_entropy_with_logits:  # With larger labels its terms cancel.
        arrays = arrays[0], arrays[1].clip(0, 1).astype(dtype)
    try:
        with px.lowering.use("xla"):
            want = np.asarray(op(*arrays)).astype(complex).real
    except (TypeError, ValueError):
        pytest.skip("the op takes other arguments")
    got = np.asarray(op(*arrays)).astype(complex).real
    np.testing.assert_allclose(got, want, 2**-7 if dtype == "bfloat16" else 5e-6, 1e-37)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def paddings():
    yield (3, 2, 21, 37), ((0, 0), (0, 0), (3, 1), (2, 5))
    yield (2, 30, 25, 3), ((0, 0), (2, 2), (0, 4), (0, 0))
    yield (3, 4, 3, 6, 19), ((1, 2), (0, 0), (2, 2), (5, 0), (0, 0))
    yield (4, 2, 100, 6), ((3, 3), (1, 1), (0, 0), (5, 5))
    yield (5000,), ((0, 9),)


@pytest.mark.parametrize("mode", MODES)
def test_padding_and_its_gradient(checked, mode):
    cases, expected = [], []
    wrapping = [((3, 700, 2), ((7, 4), (0, 0), (5, 3))), ((1, 4100), ((2, 3), (1, 0)))]
    for shape, widths in [*paddings(), *wrapping * (mode != "reflect")]:
        x = sample("float32", *shape)
        sources = np.pad(np.arange(x.size).reshape(shape), widths, MODES[mode])
        out_grad = sample("float32", *sources.shape).clip(-np.inf, 9)
        options = {"widths": widths, "mode": mode}
        cases += [(functools.partial(pad_axes, **options), x, np.float32(0))]
        cases += [(functools.partial(unpad_axes, **options), out_grad)]
        expected += [x.flat[sources], np.bincount(sources.ravel(), out_grad.ravel()).reshape(shape)]
    results = run_natively(cases)
    for got, want in zip(results[::2], expected[::2], strict=True):
        assert_same(got, want)
    for got, want in zip(results[1::2], expected[1::2], strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_constant_padding(checked, dtype):
    cases = [(sample(dtype, *shape), sample(dtype), widths) for shape, widths in paddings()]
    calls = [
        (whole(functools.partial(pad_axes, widths=w, mode="constant")), *xs) for *xs, w in cases
    ]
    for got, (x, value, widths) in zip(run_natively(calls), cases, strict=True):
        assert_same(got, np.pad(x, widths, constant_values=value))


def test_rows_of_a_table(checked):
    index = np.int32([[4, 0, 5], [4, 4, 2]])
    tables = [sample("float32", 5, 2, 19), sample("bfloat16", 5, 16), sample("float16", 5, 131)]
    for got, x in zip(run_natively([(take_rows, x, index) for x in tables]), tables, strict=True):
        assert_same(got, np.concat([x, np.full_like(x[:1], np.nan)])[index])


def test_very_many_parts():
    parts = [*RNG.standard_normal((131, 2, 19), np.float32)]
    uneven = [x[:, : 1 + i % 19] for i, x in enumerate(parts)]
    joined, total = run_natively(
        [(lambda *xs: join_parts(xs, 1), *uneven), (lambda *xs: add_parts(xs), *parts)]
    )
    assert_same(joined, np.concatenate(uneven, 1))
    assert_same(total, functools.reduce(np.add, parts))


def test_half_precision_is_widened_in_registers(checked):
    x, widths = sample("bfloat16", 2, 67, 71), ((0, 0), (1, 2), (3, 1))
    finite = RNG.standard_normal(x.shape).astype("float16")
    cases = [
        (functools.partial(pad_axes, widths=widths, mode="reflect"), x, x[0, 0, 0]),
        (px.gelu, x),
    ]
    padded, activated = run_natively(cases)
    assert_same(padded, np.pad(x, widths, "reflect"))
    with px.lowering.use("xla"):
        want = run(px.gelu, x.astype("f"))
    np.testing.assert_allclose(activated.astype("f"), want, 2**-8, 1e-37)
    for axis in (1, 2):
        (total,) = run(lambda x, a=axis: channel_sums([jnp.positive], [x], [], (a,)), finite)
        np.testing.assert_allclose(total, finite.sum(axis, float, keepdims=True), 2**-11, 1e-5)


def test_a_mapped_sum_keeps_its_kernel():
    x = RNG.standard_normal((5, 2, 9, 99), np.float32)
    mapped = jax.jit(jax.vmap(lambda x: px.sum(x, -1)))
    assert HAS_FAST_ROW_SUMS or "phijax_sum_planes" in mapped.lower(x).as_text()
    assert_close(np.asarray(mapped(x)), x.sum(-1, float))


def layer(x):
    return px.sin(px.gelu(px.pad(x, [0, 0, 1, 2, 2, 1], mode="reflect")))


@pytest.mark.slow
def test_transformations_agree_with_the_definitions():
    def derivatives(xs):
        gradient = jax.grad(lambda x: layer(x).sum())
        return jax.vmap(gradient)(xs), *jax.jvp(gradient, (xs[0],), (xs[1],)), layer(xs[0])

    xs = RNG.standard_normal((2, 3, 40, 40), np.float32)
    assert "phijax_unpad" in jax.jit(derivatives).lower(xs).as_text()
    with px.lowering.use("xla"):
        expected = run(derivatives, xs)
    for got, want in zip(run(derivatives, xs), expected, strict=True):
        assert_close(got, want, 1e-5)
    assert_close(np.asarray(jax.export.export(jax.jit(layer))(xs[0]).call(xs[0])), expected[-1])


@pytest.mark.slow
def test_compiles_for_other_processors():
    cases = [*chains()][:6]

    def program(x):
        return [whole(f)(*xs) for f, *xs in cases], whole(px.cos)(x), jax.vjp(layer, x)[1]

    compile_for_other_targets(program, np.ones((3, 40, 40), "f"))
