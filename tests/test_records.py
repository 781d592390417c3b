"""The generic tests, which every record goes through, with 64-bit types on."""

import inspect
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from tests.records import RECORDS
from tests.support import ALL, INEXACT, assert_close, is_inexact, random_array

pytestmark = pytest.mark.usefixtures("x64")

each_record = pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
each_differentiable = pytest.mark.parametrize(
    "record",
    [r for r in RECORDS if r.main_dtype in INEXACT and r.op not in (px.shape, px.shape64)],
    ids=lambda record: record.name,
)


def each_dtype(field):
    pairs = [(record, dtype) for record in RECORDS for dtype in getattr(record, field)]
    return pytest.mark.parametrize(("record", "dtype"), pairs, ids=lambda x: getattr(x, "name", x))


def first_sample(record, seed=0):
    sample = record.samples[0]
    return sample.bind(record.op), sample.arrays(record.main_dtype, seed)


def inexact_results(function):
    return lambda *arrays: [x for x in jax.tree.leaves(function(*arrays)) if is_inexact(x.dtype)]


def test_every_export_has_a_record():
    assert sorted(record.name for record in RECORDS) == sorted(px.ops.__all__ + px.grad.__all__)
    assert all(getattr(px, name) is getattr(px.ops, name) for name in px.ops.__all__)


@each_dtype("dtypes")
def test_matches_numpy(record, dtype):
    inputs = [sample.arrays(dtype) for sample in record.samples]

    @jax.jit
    def run_all(inputs):
        return [s.bind(record.op)(*x) for s, x in zip(record.samples, inputs, strict=True)]

    for sample, arrays, result in zip(record.samples, inputs, run_all(inputs), strict=True):
        assert_close(result, sample.bind(record.reference)(*arrays), repr(sample))


@each_dtype("paddle_dtypes")
def test_matches_paddle(paddle, record, dtype):
    for sample in (sample for sample in record.samples if not sample.unlike_paddle):
        arrays, op = sample.arrays(dtype), sample.bind(record.op)
        tensors = [paddle.to_tensor(x, stop_gradient=not is_inexact(dtype)) for x in arrays]
        expected = sample.bind(getattr(paddle._C_ops, record.name))(*tensors)
        if not is_inexact(expected.numpy().dtype):
            assert_close(op(*arrays), expected.numpy(), repr(sample))
            continue
        out_grad = random_array(tuple(expected.shape), expected.numpy().dtype, seed=9)
        gradients = paddle.grad(expected, tensors, paddle.to_tensor(out_grad), allow_unused=True)
        gradients = [
            np.zeros_like(x) if g is None else g.numpy()
            for g, x in zip(gradients, arrays, strict=True)
        ]

        def value_and_gradients(arrays, out_grad, op=op):
            out, pullback = jax.vjp(op, *arrays)
            return out, [gradient.conj() for gradient in pullback(out_grad.conj())]

        actual = jax.jit(value_and_gradients)(arrays, out_grad)
        assert_close(actual, (expected.numpy(), gradients), repr(sample))


@each_record
def test_plain_definition_matches_numpy(record):
    for sample in record.samples:
        arrays = sample.arrays(record.main_dtype)
        with px.lowering.use("xla"):
            result = sample.bind(record.op)(*arrays)
        assert_close(result, sample.bind(record.reference)(*arrays), repr(sample))


@each_record
def test_takes_jax_arrays_numpy_arrays_lists_and_keywords(record):
    op, arrays = first_sample(record)
    expected = record.samples[0].bind(record.reference)(*arrays)
    for _ in range(2):  # The second call takes the shortcut.
        assert_close(op(*map(jnp.asarray, arrays)), expected)
    assert_close(op(*arrays), expected)
    lists = [x.tolist() for x in arrays]
    assert_close(op(*lists), record.samples[0].bind(record.reference)(*map(np.array, lists)))

    def by_keyword(*args, **kwargs):
        named = inspect.signature(record.op).bind(*args, **kwargs).arguments
        return record.op(**dict(reversed(named.items())))

    assert_close(record.samples[0].bind(by_keyword)(*arrays), expected)


@each_record
def test_transformations(record):
    op, arrays = first_sample(record)
    others = first_sample(record, seed=1)[1]
    expected = op(*arrays)
    batch = jax.tree.map(lambda *x: np.stack(x), arrays, others)
    stacked = jax.tree.map(lambda *x: np.stack(x), expected, op(*others))
    assert_close(jax.jit(op)(*arrays), expected)
    assert_close(jax.checkpoint(op)(*arrays), expected)
    assert_close(jax.export.export(jax.jit(op))(*arrays).call(*arrays), expected)
    assert_close(jax.vmap(op)(*batch), stacked)
    assert_close(jax.lax.scan(lambda _, x: (None, op(*x)), None, batch)[1], stacked)
    chex.assert_trees_all_equal_shapes_and_dtypes(jax.eval_shape(op, *arrays), expected)
    with jax.disable_jit():
        assert_close(op(*arrays), expected)


@each_differentiable
def test_numerical_gradients(record):
    cases = [(sample, record.main_dtype) for sample in record.samples]
    if record.main_dtype != "float64" and "float64" in record.dtypes:
        cases.append((record.samples[0], "float64"))

    arrays, structure = jax.tree.flatten([sample.arrays(dtype) for sample, dtype in cases])

    def run_all(*arrays):
        inputs = jax.tree.unflatten(structure, arrays)
        return [s.bind(record.op)(*x) for (s, _), x in zip(cases, inputs, strict=True)]

    chex.assert_numerical_grads(jax.jit(inexact_results(run_all)), tuple(arrays), order=2)


@each_differentiable
def test_derivatives_compose(record):
    op, arrays = first_sample(record)

    def loss(step):
        results = inexact_results(op)(*(x + step[0] * x * x + step[1] for x in arrays))
        return sum(jnp.sum(x.real**3 + x.imag * x.real) for x in results)

    at, gradient = np.array([0.02, 0.01]), jax.jit(jax.grad(loss))
    nudges = 1e-6 * np.eye(2)
    slopes = [(gradient(at + h) - gradient(at - h)) / 2e-6 for h in nudges]
    np.testing.assert_allclose(jax.jit(jax.hessian(loss))(at), slopes, rtol=1e-6, atol=1e-6)
    for same in (
        jax.jacfwd(loss),
        jax.grad(jax.checkpoint(loss)),
        jax.grad(lambda at: jax.lax.scan(lambda _, x: (None, loss(x)), None, at[None])[1][0]),
        lambda at: jax.vmap(jax.grad(loss))(at[None])[0],
        jax.export.export(gradient)(at).call,
    ):
        np.testing.assert_allclose(jax.jit(same)(at), gradient(at), rtol=1e-12, atol=1e-12)


@each_record
def test_errors(record):
    for sample, exception, message in record.errors:
        arrays = sample.arrays(record.main_dtype)
        for run in (lambda op, *x: op(*x), jax.eval_shape):
            with pytest.raises(exception, match=f"^{record.name}: .*{re.escape(message)}"):
                run(sample.bind(record.op), *arrays)
    sample = record.samples[0]
    for dtype in set(ALL) - set(record.dtypes):
        with pytest.raises(TypeError, match=f"^{record.name}: .*expected .*, received {dtype}"):
            jax.eval_shape(sample.bind(record.op), *sample.arrays(dtype))
