"""Each sparse op against dense arithmetic and Paddle, eagerly and under transformations."""

import inspect
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import phijax as px
from tests.sparse.records import RECORDS
from tests.sparse.support import dense, is_sparse, traced
from tests.support import assert_close

pytestmark = pytest.mark.usefixtures("x64")


def cases(fast=0, slow=0):
    """One in so many is fast, and as many are slow. The forms take turns, from record to record."""
    for i, record in enumerate(RECORDS):
        for j, form in enumerate(record.forms):
            is_fast, is_slow = (n and (i + j + k) % n == 0 for k, n in enumerate((fast, slow)))
            marks = [] if is_fast else [pytest.mark.slow, *[pytest.mark.sweep] * (not is_slow)]
            yield pytest.param(record, form, id=f"{record.name} {i} {form}", marks=marks)


def call(record, *operands, **keywords):
    out = getattr(px.sparse, record.name)(*operands, *record.attributes, **keywords)
    return out[0] if isinstance(out, tuple) else out


def sized(record):
    keywords = {} if record.size is None else {"size": record.size}
    return lambda *operands: call(record, *operands, **keywords)


def floats_of(operands):
    return [np.asarray(x.values if is_sparse(x) else x) for x in operands if x.dtype.kind == "f"]


def with_floats(operands, floats):
    given = iter(floats)
    new = [next(given) if x.dtype.kind == "f" else x for x in operands]
    return [x.with_values(y) if is_sparse(x) else y for x, y in zip(operands, new, strict=True)]


def test_the_functions_are_those_of_the_header(paddle):
    header = Path(paddle.__file__).parent / "include/paddle/phi/api/include/sparse_api.h"
    declared = dict(re.findall(r"PADDLE_API .*? (\w+?)_?\((.*)\);", header.read_text()))
    assert declared.keys() == {record.name for record in RECORDS}
    for name, text in declared.items():
        ours = inspect.signature(getattr(px.sparse, name)).parameters.values()
        names = [own.partition(" =")[0].split()[-1] for own in text.split(", ")]
        assert [p.name for p in ours if p.kind != p.KEYWORD_ONLY] == names


@pytest.mark.parametrize(("record", "form"), list(cases(fast=5)))
def test_eagerly(record, form):
    operands = record.operands(form)
    assert_close(dense(call(record, *operands)), record.reference(*operands, *record.attributes))


@pytest.mark.parametrize(("record", "form"), list(cases(fast=17)))
def test_with_traced_indices(record, form):
    operands = record.operands(form)
    out = traced(sized(record), *operands)
    assert_close(dense(out), record.reference(*operands, *record.attributes))
    if record.name not in ("reshape", "to_sparse_coo", "to_sparse_csr", "transpose"):
        # Those only move the values, and with them the NaN that the test has put in the padding.
        assert not np.isnan(out.values if is_sparse(out) else out).any()


@pytest.mark.parametrize(("record", "form"), list(cases(slow=13)))
def test_derivatives_and_vmap(record, form):
    """Against finite differences of the reference, with traced indices."""
    operands, random = record.operands(form), np.random.default_rng(0)
    floats = floats_of(operands)
    if record.name.startswith("to_sparse") and not is_sparse(operands[0]):
        steps = [random.normal(size=x.shape) * (x != 0) for x in floats]
    else:
        steps = [random.normal(size=x.shape) for x in floats]
    ends = [[x + h * step for x, step in zip(floats, steps, strict=True)] for h in (1e-6, -1e-6)]
    a, b = (record.reference(*with_floats(operands, own), *record.attributes) for own in ends)
    weights = random.normal(size=a.shape)

    def everything(operands):
        def function(*floats):
            out = sized(record)(*with_floats(operands, floats))
            return (out.to_dense() if is_sparse(out) else out).astype(float)

        mapped = jax.vmap(function)(*map(np.stack, zip(*ends, strict=True)))
        return mapped, jax.jvp(function, floats, steps)[1], jax.vjp(function, *floats)[1](weights)

    mapped, tangent, grads = traced(everything, operands)
    assert_close(mapped, np.stack([a, b]).astype(float))
    expected = (a.astype(float) - b) / 2e-6
    np.testing.assert_allclose(tangent, expected, 1e-6, 1e-7)
    along = sum(np.vdot(grad, step) for grad, step in zip(grads, steps, strict=True))
    np.testing.assert_allclose(along, np.vdot(expected, weights), 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("record", "form"),
    [pytest.param(x, form, id=f"{x.name} {form}") for x in RECORDS for form in x.in_paddle],
)
def test_entries_are_those_of_paddle(record, form, paddle):
    def in_paddle(x):
        if hasattr(x, "crows"):
            return paddle.sparse.sparse_csr_tensor(
                *map(np.array, (x.crows, x.cols, x.values)), x.shape
            )
        if is_sparse(x):
            return paddle.sparse.sparse_coo_tensor(np.array(x.indices), np.array(x.values), x.shape)
        return paddle.to_tensor(x)

    operands, name = record.operands(form), record.name.replace("batch_norm", "batch_norm_")
    theirs = getattr(paddle._C_ops, f"sparse_{name}")(*map(in_paddle, operands), *record.attributes)
    ours, theirs = (
        call(record, *operands),
        theirs[0] if isinstance(theirs, tuple | list) else theirs,
    )
    assert (ours.shape, is_sparse(ours)) == (tuple(theirs.shape), theirs.is_sparse())
    parts = (
        [] if not is_sparse(ours) else ["crows", "cols"] if theirs.is_sparse_csr() else ["indices"]
    )
    for part in parts:
        np.testing.assert_array_equal(
            np.ravel(getattr(ours, part)), np.ravel(getattr(theirs, part)())
        )
    assert_close(
        *((ours.values, np.atleast_1d(theirs.values())) if parts else (ours, theirs.numpy()))
    )
