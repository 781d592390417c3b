"""Integer ops with 64-bit types off, beside Python's exact integers."""

import functools
import itertools
import operator
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.core.wide_call import call_wide
from tests.ops.checks import quick_jit
from tests.records import RECORDS
from tests.records.record import S, T
from tests.support import assert_same, random_array

pytestmark = pytest.mark.usefixtures("x32")

LOWEST, HIGHEST = -(2**31), 2**31 - 1
EDGES = [LOWEST, LOWEST + 1, -(2**16), -46341, -2, -1, 0, 1, 2, 46341, 2**16, 2**30, HIGHEST]
ROWS = np.array([1, 1, 0])


def each(function):
    return np.vectorize(function, [object])


def toward_zero(a, b):
    return int(Fraction(a, b))


def combined(x, y, combine=operator.add, start=None):
    """`x` with each row of `y` combined into the row that `ROWS` names."""
    out = x.copy()
    if start is not None:
        out[ROWS] = start
    for row, values in zip(ROWS, y, strict=True):
        out[row] = combine(out[row], values)
    return out


def along(reduce):
    return lambda x, y: px.put_along_axis(x, np.tile(ROWS[:, None], 3), y, 0, reduce)


def sparse(y):
    return px.SelectedRows(ROWS, y, 3)


# Each is an op of two 3 x 3 arrays, and its value for arrays of Python's integers.
CASES = {
    "add": (px.add, operator.add),
    "subtract": (px.subtract, operator.sub),
    "multiply": (px.multiply, operator.mul),
    "floor_divide": (lambda x, y: px.floor_divide(x, y | 1), lambda x, y: x // (y | 1)),
    "trunc_divide": (
        lambda x, y: px.trunc_divide(x, y | 1),
        each(lambda a, b: toward_zero(a, b | 1)),
    ),
    "remainder": (lambda x, y: px.remainder(x, y | 1), lambda x, y: x % (y | 1)),
    "div_scale": (lambda x, _: px.div_scale(x, -1), lambda x, _: -x),
    "scale": (lambda x, y: px.scale(x, y[0, 0], 7, False), lambda x, y: y[0, 0] * (x + 7)),
    "increment": (lambda x, y: px.increment(x, y[0, 0]), lambda x, y: x + y[0, 0]),
    "square": (lambda x, _: px.square(x), lambda x, _: x * x),
    "pow": (lambda x, _: px.pow(x, 4), lambda x, _: x**4),
    "elementwise_pow": (lambda x, y: px.elementwise_pow(x, y % 70), lambda x, y: x ** (y % 70)),
    "abs": (lambda x, _: px.abs(x), lambda x, _: abs(x)),
    "copysign": (px.copysign, each(lambda a, b: -abs(a) if b < 0 else abs(a))),
    "round": (lambda x, _: px.round(x, -2), each(lambda a, _: round(a, -2))),
    "bitwise_left_shift": (
        lambda x, y: px.bitwise_left_shift(x, y & 63),
        lambda x, y: x << (y & 63),
    ),
    "add_n": (lambda x, y: px.add_n([x, y, x]), lambda x, y: x + y + x),
    "sum": (lambda x, _: px.sum(x, 0), lambda x, _: x.sum(0)),
    "nansum": (lambda x, _: px.nansum(x, 0, "int32"), lambda x, _: x.sum(0)),
    "reduce_as": (lambda x, y: px.reduce_as(x, y[0]), lambda x, _: x.sum(0)),
    "cumsum": (lambda x, _: px.cumsum(x, 0), lambda x, _: x.cumsum(0)),
    "prod": (lambda x, _: px.prod(x, 0), lambda x, _: x.prod(0)),
    "cumprod": (lambda x, _: px.cumprod(x, 0), lambda x, _: x.cumprod(0)),
    "mean": (lambda x, _: px.mean(x, 0), lambda x, _: each(toward_zero)(x.sum(0), 3)),
    "mean_all": (lambda x, _: px.mean_all(x), lambda x, _: toward_zero(x.sum(), 9)),
    "median": (
        lambda x, _: px.median(x[:2], 0).out,
        lambda x, _: each(toward_zero)(x[0] + x[1], 2),
    ),
    "matmul": (px.matmul, np.dot),
    "bmm": (lambda x, y: px.bmm(x[None], y[None])[0], np.dot),
    "mv": (lambda x, y: px.mv(x, y[0]), lambda x, y: x.dot(y[0])),
    "dot": (px.dot, lambda x, y: (x * y).sum(1)),
    "addmm": (lambda x, y: px.addmm(x, x, y, 2, 3), lambda x, y: 2 * x + 3 * x.dot(y)),
    "baddbmm": (lambda x, y: px.baddbmm(x, x[None], y[None])[0], lambda x, y: x + x.dot(y)),
    "linear_v2": (lambda x, y: px.linear_v2(x, y, x[0]), lambda x, y: x.dot(y) + x[0]),
    "multi_dot": (lambda x, y: px.multi_dot([x, y, x]), lambda x, y: x.dot(y).dot(x)),
    "einsum": (lambda x, y: px.einsum([x, y], "ij,jk").out, np.dot),
    "matrix_power": (lambda x, _: px.matrix_power(x, 3), lambda x, _: x.dot(x).dot(x)),
    "kron": (px.kron, np.kron),
    "cross": (lambda x, y: px.cross(x, y, 1), np.cross),
    "trace": (lambda x, _: px.trace(x), lambda x, _: x.trace()),
    "overlap_add": (
        lambda x, _: px.overlap_add(x[:2], 1, 0),
        lambda x, _: np.array([x[0, 0], *(x[0, 1:] + x[1, :2]), x[1, 2]], object),
    ),
    "scatter": (lambda x, y: px.scatter(x, ROWS, y, False), functools.partial(combined, start=0)),
    "scatter_nd_add": (lambda x, y: px.scatter_nd_add(x, ROWS[:, None], y), combined),
    "index_add": (lambda x, y: px.index_add(x, ROWS, y), combined),
    "index_put": (lambda x, y: px.index_put(x, [ROWS], y, True), combined),
    "put_along_axis": (along("add"), combined),
    "put_along_axis-mul": (along("mul"), functools.partial(combined, combine=operator.mul)),
    "put_along_axis-mean": (along("mean"), lambda x, y: combined(x, y) // [[2], [3], [1]]),
    "merge_selected_rows": (
        lambda _, y: px.merge_selected_rows(sparse(y)).value,
        lambda x, y: combined(0 * x, y)[:2],
    ),
    "to_dense": (lambda _, y: sparse(y).to_dense(), lambda x, y: combined(0 * x, y)),
    "expand_grad": (lambda x, y: px.grad.expand_grad(y[0], x, [3, 3]), lambda x, _: x.sum(0)),
    "pad_grad": (
        lambda x, _: px.grad.pad_grad(x, [0, 2, 0, 0], mode="replicate"),
        lambda x, _: x.sum(0)[None],
    ),
}


def operands(rng):
    """Mostly small numbers, so that one large one decides; then all at the edges."""
    for bits, count in itertools.product([1, 2, 8, 16, 31], [0, 1, 1, 2, 4, 18]):
        values = rng.integers(-(2**bits), 2**bits, 18)
        values[rng.permutation(18)[:count]] = rng.choice(EDGES, count)
        yield values.reshape(2, 3, 3)
    for a, b in [(LOWEST, -1), (2**16, 64), (2**30, 40), (2**16, 2**16), (HIGHEST, HIGHEST)]:
        yield np.stack([np.full((3, 3), a), np.full((3, 3), b)])
    yield np.array([[[2**30, 0, 0], [0, 2**30, 0], [0, 0, 2**30]]] * 2)


@pytest.mark.broad
@pytest.mark.parametrize("name", CASES)
def test_a_result_is_exact_or_an_error(name):
    """Under jit, where nobody can be told, it has the low 32 bits of the exact one."""
    call, reference = CASES[name]
    pairs = np.stack(list(operands(np.random.default_rng(12))))
    traced = jax.jit(jax.vmap(call))(*pairs.astype("int32").swapaxes(0, 1))
    for pair, low_bits in zip(pairs, np.asarray(traced), strict=True):
        exact = np.asarray(reference(*pair.astype(object)), object)
        wrapped = np.asarray((exact - LOWEST) % 2**32 + LOWEST).astype("int32")
        assert_same(low_bits, wrapped, str(pair))
        x, y = (jnp.asarray(part.astype("int32")) for part in pair)
        if np.array_equal(exact, wrapped):
            assert_same(call(x, y), wrapped, str(pair))
        else:
            with pytest.raises(OverflowError, match="JAX_ENABLE_X64=1"):
                call(x, y)


INTEGER_RECORDS = [r for r in RECORDS if "int32" in r.dtypes and r.samples[0].varies]


def extreme_arrays(sample, rng):
    return [
        rng.choice(EDGES, x.shape).astype("int32")
        if type(slot) in (S, T) and x.dtype == "int32"
        else x
        for slot, x in zip(sample.slots, sample.arrays("int32"), strict=True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("record", INTEGER_RECORDS, ids=lambda record: record.name)
def test_no_other_op_overflows_unseen(record):
    """Each op of int32 gives what it gives for int64, or an error. So none lacks `overflow=`."""
    sample, rng = record.samples[0], np.random.default_rng(3)
    call = sample.bind(record.op)
    with jax.enable_x64(True):
        arrays = sample.arrays("int64")
        types = jax.tree.leaves(jax.eval_shape(record.traceable(sample, arrays), *arrays))
    reads_bytes = record.name == "view_dtype"  # of which int64 has twice as many
    if record.is_random or reads_bytes or not any(x.dtype.kind in "biu" for x in types):
        return
    for _ in range(4):
        arrays = extreme_arrays(sample, rng)
        try:
            with jax.enable_x64(True):
                wide = call(*(x.astype("int64") if x.dtype == "int32" else x for x in arrays))
            narrow = call(*map(jnp.asarray, arrays))
        except (ValueError, IndexError):
            continue
        for a, b in zip(jax.tree.leaves(narrow), jax.tree.leaves(wide), strict=True):
            assert a.dtype.kind == "f" or a.tolist() == b.tolist()


@pytest.mark.sweep
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("record", INTEGER_RECORDS, ids=lambda record: record.name)
def test_every_op_keeps_its_width_when_lowered(record):
    """JAX traces some of its rules again, when the op's 64 bits have been switched off."""
    sample = record.samples[0]
    arrays = extreme_arrays(sample, np.random.default_rng(4))
    wide = [x.astype("int64") if x.dtype == "int32" else x for x in arrays]
    with jax.enable_x64(True):
        call = record.traceable(sample, wide)
        expected = jax.tree.leaves(quick_jit(call)(*wide))
    reads_bytes = record.name == "view_dtype"
    if record.is_random or reads_bytes or not any(x.dtype.kind in "biu" for x in expected):
        return

    def with_host_operands(batch):
        """The first is traced, and the last stays int64."""
        return jax.vmap(lambda x: call(x, *wide[1:]))(batch)

    batch = np.stack(arrays[:1])
    results = quick_jit(jax.export.export(jax.jit(with_host_operands))(batch).call)(batch)
    for ours, theirs in zip(jax.tree.leaves(results), jax.device_get(expected), strict=True):
        if theirs.dtype.kind in "biu":
            assert_same(np.asarray(ours)[0], theirs.astype(ours.dtype))


@pytest.mark.parametrize(
    "make",
    [
        lambda: px.full([], 100000, "int64"),
        lambda: px.cast(np.float32(100000), "int64"),
        lambda: px.arange(100000, 100001),
        lambda: px.add(99999, 1),
        lambda: px.numel(np.ones(100000)),
    ],
)
def test_the_second_op_of_a_chain(make):
    def square():
        return px.multiply(make(), make())

    for call in (square, square, jax.jit(square)):
        with pytest.raises(ValueError, match=r"^multiply: .* 10000000000\. Set JAX_ENABLE_X64=1"):
            call()


def test_casts_within_an_op_are_checked():
    for call in (
        lambda: px.sum(jnp.full(70000, 2**15 - 1, "int16"), dtype="int64"),
        lambda: px.sum(jnp.float32([2e9, 2e9]), dtype="int64"),
        lambda: px.full([], jnp.float32(3e9), "int64"),
        lambda: px.multiply(jnp.int16([-(2**15)] * 2), px.add(jnp.int32(2**17), 0)),
    ):
        with pytest.raises(ValueError, match="JAX_ENABLE_X64=1"):
            call()


def test_other_dtypes_wrap_as_in_paddle():
    big = 2**32 - 5
    assert_same(px.multiply(jnp.uint32(big), jnp.uint32(big)), np.uint32(25))
    assert_same(px.bitwise_left_shift(jnp.uint32(big), 31), np.uint32(2**31))
    assert_same(px.add(jnp.int8(127), jnp.asarray(1)), np.int8(-128))
    with jax.enable_x64(True):
        assert_same(px.add(jnp.int32(HIGHEST), 1), np.int32(LOWEST))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64"])
def test_a_power_wraps_at_any_exponent(x64, dtype):
    x, y = random_array([200], dtype), random_array([200], dtype, 1) & np.iinfo(dtype).max
    exact = [pow(a, b, 2**64) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    assert_same(px.elementwise_pow(x, y), np.uint64(exact).astype(dtype))


TRANSFORMATIONS = {
    "eager": lambda f, x: f(x),
    "jit": lambda f, x: jax.jit(f)(x),
    "vmap": lambda f, x: jax.vmap(f)(jnp.stack([x, x]))[1],
    "grad": lambda f, x: jax.jit(jax.grad(lambda w, x: (w * f(x).sum(), f(x)), has_aux=True))(
        1.0, x
    )[1],
    "scan": lambda f, x: jax.lax.map(f, x[None])[0],
    "export": lambda f, x: jax.export.export(jax.jit(f))(x).call(x),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_one_op_has_paddles_width_within(name):
    run = TRANSFORMATIONS[name]
    assert_same(run(px.mean, jnp.full(3000, 10**6)), np.int32(10**6))
    assert_same(run(px.mean, jnp.full(70000, 2**15 - 1, "int16")), np.int16(2**15 - 1))
    assert_same(run(px.cumsum, jnp.full(100000, 255, "uint8"))[-1], np.int32(25500000))
    is_less = run(lambda x: px.less_than(x, jnp.int32(1)), jnp.uint32([3 * 10**9, 0]))
    assert is_less.tolist() == [False, True]
    shifted = run(lambda n: px.bitwise_right_shift(np.int64([-1]), n, False), jnp.int32([40]))
    assert_same(shifted, np.int32([2**24 - 1]))
    terms = jnp.float32([1e8, 1, -1e8, 1e9, 1, -1e9])
    assert_same(run(lambda x: px.sum(x, dtype="float64"), terms), np.float32(2))
    large = run(lambda x: px.sum(x, dtype="float64"), jnp.int32([2**30 + 1, -(2**30)]))
    assert_same(large, np.float32(1))


@pytest.mark.parametrize("name", TRANSFORMATIONS)
@pytest.mark.filterwarnings("error")
def test_integers_keep_their_digits_within(name):
    def ops(seconds):
        return jnp.concatenate(
            [
                px.histogram(seconds, bins=2),
                px.linspace(seconds[0], seconds[2], 3, "int32") - seconds[0],
                px.bincount([0, 0], seconds[:2] * np.int32([-1, 1]), size=1).astype("int32"),
                px.mv(np.int64([[-1, 0, 1]]), seconds),
            ]
        )

    seconds = 1_700_000_000 + jnp.int32([1, 2, 7])
    assert TRANSFORMATIONS[name](ops, seconds).tolist() == [2, 1, 0, 3, 6, 1, 6]


@pytest.mark.filterwarnings("error")
def test_a_sum_in_float64_has_its_derivatives():
    def total(x):
        return px.nansum(x * x, [1], "float64").sum()

    x, terms = jnp.float32([[1, 2, 3]]), jnp.float32([1e8, 1, -1e8])
    exported = jax.export.export(jax.jit(jax.grad(total)))(x).call
    for gradient in (jax.grad(total), jax.jit(jax.jacfwd(total)), exported):
        assert_same(gradient(x), 2 * x)
    assert_same(jax.hessian(total)(x)[0, :, 0], 2 * np.eye(3, dtype="float32"))
    tangent = jax.jvp(lambda x: px.sum(x, dtype="float64"), [terms], [terms])[1]
    assert_same(tangent, np.float32(1))
    with pytest.raises(OverflowError, match="fit float32"):
        px.sum(jnp.float32([3e38, 3e38]), dtype="float64")


@pytest.mark.parametrize(
    ("op", "usual", "lost"),
    [(px.add, 4, LOWEST - 2), (px.multiply, 4, 2**32), (px.matmul, 600, 2**32 - 596)],
)
def test_one_overflow_in_a_large_array(op, usual, lost):
    x = np.full((150, 150), 2, "int32")
    y, first = -x, x.copy()
    assert_same(op(x, x), np.full_like(x, usual))
    first[70, 9] = LOWEST
    with pytest.raises(OverflowError, match=f"received {lost}"):
        op(first, y)


def test_calls_that_cannot_overflow_have_no_check():
    x, n = np.ones((70, 2), "float32"), np.ones((70, 2), "int32")
    for call in (
        lambda: px.matmul(px.add(x, x), x, True),
        lambda: px.sum(x),
        lambda: px.sum(x > 0),
        lambda: px.maximum(n, 3),
        lambda: px.round(n),
        lambda: px.scatter(n, [0], n[:1]),
        lambda: px.add(n.astype("uint32"), 1),
    ):
        program = str(jax.make_jaxpr(call)())
        assert "i64" not in program
        assert "f64" not in program
        assert "reduce_or" not in program
    for op, wide in ((px.add, "i64"), (functools.partial(px.matmul, transpose_x=True), "f64")):
        assert wide in str(jax.make_jaxpr(functools.partial(op, n, n))())
        assert "64[" not in str(jax.make_jaxpr(op)(n, n))


def test_a_wide_call_holds_primitives_that_jax_expands_late():
    def position(x):
        ends = jnp.arange(4, dtype="int64") * 2**40
        return px.searchsorted(ends, x.astype("int64") * 2**39).astype("float32") * x

    x = np.float32([1, 3, 5])
    function = functools.partial(call_wide, position)
    assert jax.jit(function)(x).tolist() == [1, 6, 15]
    assert jax.jit(jax.vmap(function))(x[:, None]).tolist() == [[1], [6], [15]]
    assert jax.jit(jax.grad(lambda x: function(x).sum()))(x).tolist() == [1, 2, 3]
