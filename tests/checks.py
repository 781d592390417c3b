"""The checks that records go through. Each compiles one program, since compiling dominates."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from tests import oracle
from tests.records.record import Fixed
from tests.support import assert_close, is_inexact, random_array, widest

_OF_THEIR_OWN_DTYPE = (
    "accuracy",
    "auc",
    "eig",
    "full_batch_size_like",
    "full_with_tensor",
    "uniform_random_batch_size_like",
)

# XLA still rewrites the program. Only LLVM's tuning, which takes most of the time, is left out.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def of_inexact(record, sample, arrays, constrain=lambda x: x):
    """The sample as a function of its inexact arrays, which gives its inexact results and all."""
    op = record.traceable(sample, [constrain(x) if is_inexact(x.dtype) else x for x in arrays])

    def function(moving, arrays=arrays):
        queue = iter(moving)
        inputs = [constrain(next(queue)) if is_inexact(x.dtype) else x for x in arrays]
        results = op(*inputs)
        return list(map(jnp.asarray, inexact(oracle.comparable(record, results)))), results

    return function


def inexact(arrays):
    return [x for x in arrays if is_inexact(x.dtype)]


def check_values(paddle, record, cases):
    """Values, dtypes and gradients under jit, against Paddle and the record's reference."""
    stand_ins = [oracle.stand_in_dtype(paddle, record, dtype) for _, dtype in cases]
    inputs = [_arrays(record, *case, other) for case, other in zip(cases, stand_ins, strict=True)]
    functions = [of_inexact(record, s, x) for (s, _), x in zip(cases, inputs, strict=True)]

    def with_gradients(function, arrays):
        out, pullback, results = jax.vjp(
            lambda x: function(x, arrays), inexact(arrays), has_aux=True
        )
        weights = [g.conj() for g in oracle.cotangents(out, record.differentiated)]
        return results, [g.conj() for g in pullback(weights)[0]]

    computed = quick_jit(lambda inputs: list(map(with_gradients, functions, inputs)))(inputs)
    for case, stand_in, arrays, ours in zip(cases, stand_ins, inputs, computed, strict=True):
        _compare(paddle, record, *case, stand_in, arrays, *ours)


def _compare(paddle, record, sample, dtype, stand_in, arrays, results, gradients):
    context, loosely = f"{dtype} {sample}", record.tolerance[0]
    flat = oracle.comparable(record, results)
    asks_paddle = stand_in and not sample.unlike_paddle
    assert asks_paddle or record.reference, f"{context}: nothing to compare with"
    assert all(np.isfinite(widest(g)).all() for g in gradients) or not sample.is_smooth, context
    if record.reference:
        with np.errstate(all="ignore"):
            expected = oracle.comparable(record, sample.bind(record.reference)(*arrays))
        assert_close(flat, expected, f"NumPy: {context}", loosely)
    is_typical = sample is record.samples[0] and sample.varies
    if is_typical and is_inexact(dtype) and record.name not in _OF_THEIR_OWN_DTYPE:
        widths = [jnp.finfo(x.dtype).bits for x in flat[:1] if x.dtype.kind in "fV"]
        assert widths in ([], [jnp.finfo(dtype).bits]), f"{context}: {widths} bits"
    if not asks_paddle or (stand_in != dtype and record.reference):
        return
    given = _recast(sample, arrays, dtype, stand_in)
    is_same_kind = is_inexact(dtype) and ("complex" in dtype) == ("complex" in stand_in)
    values, derivatives = oracle.ask(paddle, record, sample, given, results, is_same_kind)
    if record.is_random:
        flat, values = jax.tree.map(np.zeros_like, (flat, values))
    assert_close(*_alike(flat, values, dtype, stand_in), f"Paddle: {context}", loosely)
    for ours, theirs in zip(gradients, derivatives, strict=False):
        if theirs is not None:
            pair = _alike([ours], [theirs], dtype, stand_in)
            assert_close(*pair, f"Paddle's gradient: {context}", loosely)


def _arrays(record, sample, dtype, stand_in):
    """Where only a real kernel can judge a complex call, its numbers are real."""
    arrays = sample.arrays(dtype)
    if record.reference or stand_in is None or "complex" in stand_in:
        return arrays
    return [np.asarray(x.real.astype(x.dtype)) for x in arrays]


def _recast(sample, arrays, dtype, stand_in):
    return [
        np.asarray((x if "complex" in stand_in else x.real).astype(stand_in))
        if type(slot) is not Fixed and stand_in != dtype
        else x
        for slot, x in zip(sample.slots, arrays, strict=True)
    ]


def _alike(ours, theirs, dtype, stand_in):
    """Where Paddle had to use another dtype, both sides are rounded to the coarser."""
    if stand_in == dtype:
        return ours, theirs
    is_coarser = stand_in == "float32" and dtype in ("float64", "complex128")
    pairs = list(zip(ours, theirs, strict=True))
    theirs = [np.rint(y) if is_inexact(y.dtype) and x.dtype.kind in "iu" else y for x, y in pairs]
    types = [y.dtype if is_coarser and is_inexact(x.dtype) else x.dtype for x, y in pairs]
    with np.errstate(all="ignore"):
        return [
            [np.asarray(x).astype(t) for x, t in zip(side, types, strict=True)]
            for side in (ours, theirs)
        ]


def check_batching(record, samples):
    """`vmap` gives what a loop gives."""
    pairs = [[sample.arrays(record.main_dtype, seed) for seed in (0, 1)] for sample in samples]
    pairs = [pair for pair in pairs if pair[0]]
    samples = [sample for sample in samples if sample.slots]
    ops = [record.traceable(sample, pair[0]) for sample, pair in zip(samples, pairs, strict=True)]

    @quick_jit
    def both_ways(batches):
        ways = []
        for op, batch in zip(ops, batches, strict=True):

            def function(arrays, op=op):
                return oracle.comparable(record, op(*arrays))

            ways.append((jax.vmap(function)(batch), jax.lax.map(function, batch)))
        return ways

    batches = [[np.stack(x) for x in zip(*pair, strict=True)] for pair in pairs]
    for sample, (batched, looped) in zip(samples, both_ways(batches), strict=True):
        assert_close(batched, looped, repr(sample), record.tolerance[0])


def check_derivatives(record, cases):
    """Forward mode agrees with finite differences, and reverse mode with forward mode."""
    cases = [(sample, sample.arrays(dtype)) for sample, dtype in cases if sample.is_smooth]
    functions = [of_inexact(record, *case, record.constrain) for case in cases]
    points = [inexact(arrays) for _, arrays in cases]
    directions = jax.tree.map(lambda x: random_array(x.shape, x.dtype, seed=5), points)

    def run_all(points):
        return [function(point)[0] for function, point in zip(functions, points, strict=True)]

    @quick_jit
    def both_modes(points):
        out, forward = jax.jvp(run_all, [points], [directions])
        weights = [oracle.cotangents(results) for results in out]
        return out, forward, weights, jax.vjp(run_all, points)[1](weights)[0]

    step = 1e-6
    _, forward, weights, reverse = both_modes(points)
    above, below = (
        both_modes(jax.tree.map(lambda x, d, h=h: np.asarray(x + h * d), points, directions))[0]
        for h in (step, -step)
    )
    for i, (sample, _) in enumerate(cases):
        for derivative, high, low in zip(forward[i], above[i], below[i], strict=True):
            if jnp.finfo(derivative.dtype).bits == 64:
                high, low = np.asarray(high), np.asarray(low)
                is_finite = np.isfinite(high) & np.isfinite(low)
                numerical = (high[is_finite] - low[is_finite]) / (2 * step)
                scale = np.abs(high[is_finite]).max(initial=1)
                np.testing.assert_allclose(
                    np.asarray(derivative)[is_finite],
                    numerical,
                    1e-6,
                    1e-7 * scale,
                    err_msg=repr(sample),
                )
        np.testing.assert_allclose(
            _inner(reverse[i], directions[i]),
            _inner(weights[i], forward[i]),
            1e-6,
            1e-9,
            err_msg=repr(sample),
        )


def _inner(xs, ys):
    return sum((widest(x) * widest(y)).real.sum() for x, y in zip(xs, ys, strict=True))
