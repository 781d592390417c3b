"""The checks that records go through. Each compiles one program, since compiling dominates.

Those programs run under JAX's strict modes, which so cost no compilation of their own.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from tests.ops import finite_differences, oracle
from tests.records.record import FINITE_DIFFERENCES, GRADIENT, VALUE, Fixed
from tests.support import is_inexact, random_array, strict_modes, widest

_OF_THEIR_OWN_DTYPE = (
    "accuracy",
    "auc",
    "calc_reduced_attn_scores",
    "eig",
    "full_batch_size_like",
    "full_with_tensor",
    "uniform_random_batch_size_like",
)

# XLA still rewrites the program. Only LLVM's tuning, which takes most of the time, is left out.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def strict_jit(function, jit=quick_jit):
    """A program that is traced, lowered and run under JAX's strict modes."""
    program = strict_modes()(jit(function))
    return lambda *args: program(*jax.device_put(args))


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
    """Values, dtypes and gradients under jit, against Paddle and the record's reference.

    A gradient that Paddle does not supply is judged by the same in a wider dtype, and in the widest
    by finite differences.
    """
    stand_ins = [oracle.stand_in_dtype(paddle, record, dtype) for _, dtype in cases]
    inputs = [_arrays(record, *case, other) for case, other in zip(cases, stand_ins, strict=True)]
    program = with_gradients(record, [sample for sample, _ in cases], inputs)
    narrow = []
    for i, (results, gradients) in enumerate(jax.device_get(program(inputs))):
        (sample, dtype), arrays = cases[i], inputs[i]
        judged = _compare(paddle, record, sample, dtype, stand_ins[i], arrays, results, gradients)
        if all(is_judged or not g.size for g, is_judged in zip(gradients, judged, strict=True)):
            continue
        out = inexact(oracle.comparable(record, results))
        weights = oracle.cotangents(out, record.differentiated)
        if not any(w.any() for w in weights):
            assert not any(g.any() for g in gradients), f"{dtype} {sample}: a gradient of nothing"
        elif is_inexact(dtype) and _wider(record, dtype) != dtype and sample.varies:
            narrow.append((sample, dtype, arrays, weights, gradients))
        else:

            def run(arrays, i=i):
                return program([*inputs[:i], arrays, *inputs[i + 1 :]])[i][0]

            _check_by_differences(record, sample, dtype, run, arrays, weights, gradients, judged)
    if narrow:
        _check_by_wider_dtype(record, *zip(*narrow, strict=True))


def with_gradients(record, samples, inputs, weights=None, jit=quick_jit):
    """One program that gives each sample's results, and its gradients in Paddle's convention."""
    functions = [of_inexact(record, *case) for case in zip(samples, inputs, strict=True)]

    def one(function, arrays, weights):
        out, pullback, results = jax.vjp(
            lambda x: function(x, arrays), inexact(arrays), has_aux=True
        )
        weights = weights or oracle.cotangents(out, record.differentiated)
        cotangents = [w.conj().astype(x.dtype) for w, x in zip(weights, out, strict=True)]
        return results, [g.conj() for g in pullback(cotangents)[0]]

    weights = weights or [None] * len(samples)
    return strict_jit(lambda inputs: list(map(one, functions, inputs, weights)), jit)


def _compare(paddle, record, sample, dtype, stand_in, arrays, results, gradients):
    """Gives, for each gradient, whether Paddle has judged it."""
    context = f"{dtype} {sample}"
    flat = oracle.comparable(record, results)
    asks_paddle = stand_in and not sample.unlike_paddle
    assert asks_paddle or record.reference, f"{context}: nothing to compare with"
    assert all(np.isfinite(widest(g)).all() for g in gradients) or not sample.is_smooth, context
    if record.reference:
        with np.errstate(all="ignore"):
            expected = oracle.comparable(record, sample.bind(record.reference)(*arrays))
        record.assert_close(VALUE, flat, expected, f"NumPy: {context}")
    is_typical = sample is record.samples[0] and sample.varies
    if is_typical and is_inexact(dtype) and record.name not in _OF_THEIR_OWN_DTYPE:
        widths = [jnp.finfo(x.dtype).bits for x in flat[:1] if x.dtype.kind in "fV"]
        assert widths in ([], [jnp.finfo(dtype).bits]), f"{context}: {widths} bits"
    judged = [False] * len(gradients)
    if not asks_paddle or (stand_in != dtype and record.reference):
        return judged
    given = _recast(sample, arrays, dtype, stand_in)
    is_same_kind = is_inexact(dtype) and ("complex" in dtype) == ("complex" in stand_in)
    values, derivatives = oracle.ask(paddle, record, sample, given, results, is_same_kind)
    if record.is_random:
        flat, values = jax.tree.map(np.zeros_like, (flat, values))
    record.assert_close(VALUE, *_alike(flat, values, dtype, stand_in), f"Paddle: {context}")
    for i, theirs in enumerate(derivatives):
        if theirs is not None:
            pair = _alike([gradients[i]], [theirs], dtype, stand_in)
            record.assert_close(GRADIENT, *pair, f"Paddle: {context}")
            judged[i] = True
    return judged


def _check_by_differences(record, sample, dtype, run, arrays, weights, gradients, judged):
    if sample.surrogate:
        run = sample.surrogate(arrays, jax.device_get(run(arrays)))

    def function(moving):
        queue = iter(moving)
        results = run([next(queue) if is_inexact(x.dtype) else x for x in arrays])
        return inexact(oracle.comparable(record, jax.device_get(results)))

    moving = inexact(arrays)
    along = finite_differences.directions(moving, judged, sample.is_smooth)
    along = [list(map(record.constrain, direction)) for direction in along]
    loosely = record.loosely(FINITE_DIFFERENCES, "float64")
    with np.errstate(all="ignore"):
        finite_differences.assert_is_gradient(
            function, moving, weights, gradients, along, f"{dtype} {sample}", loosely
        )


def _wider(record, dtype):
    """Random numbers differ in double precision, so theirs stops at single."""
    return jnp.promote_types(dtype, "float32" if record.is_random else "float64")


def _check_by_wider_dtype(record, samples, dtypes, inputs, weights, gradients):
    wide = [
        _recast(sample, arrays, dtype, _wider(record, dtype).name)
        for sample, arrays, dtype in zip(samples, inputs, dtypes, strict=True)
    ]
    computed = with_gradients(record, samples, wide, weights)(wide)
    for sample, dtype, ours, (_, exact) in zip(samples, dtypes, gradients, computed, strict=True):
        rounded = [np.asarray(y).astype(x.dtype) for x, y in zip(ours, exact, strict=True)]
        record.assert_close(GRADIENT, ours, rounded, f"a wider dtype: {dtype} {sample}")


def _arrays(record, sample, dtype, stand_in):
    """Where only a real kernel can judge a complex call, its numbers are real."""
    arrays = sample.arrays(dtype)
    if record.reference or stand_in is None or "complex" in stand_in:
        return arrays
    return [np.asarray(x.real.astype(x.dtype)) for x in arrays]


def _recast(sample, arrays, dtype, stand_in):
    def recast(x):
        if "complex" in stand_in and "complex" in str(dtype) and x.dtype.kind != "c":
            return x.astype(jnp.finfo(stand_in).dtype)  # It is real by design.
        return np.asarray((x if "complex" in stand_in else x.real).astype(stand_in))

    return [
        recast(x) if type(slot) is not Fixed and stand_in != dtype else x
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

    @strict_jit
    def both_ways(batches):
        ways = []
        for op, batch in zip(ops, batches, strict=True):

            def function(arrays, op=op):
                return oracle.comparable(record, op(*arrays))

            ways.append((jax.vmap(function)(batch), jax.lax.map(function, batch)))
        return ways

    batches = [[np.stack(x) for x in zip(*pair, strict=True)] for pair in pairs]
    for sample, (batched, looped) in zip(samples, both_ways(batches), strict=True):
        record.assert_close(VALUE, batched, looped, repr(sample))


def check_derivatives(record, cases):
    """Forward mode agrees with finite differences, and reverse mode with forward mode."""
    cases = [(sample, sample.arrays(dtype)) for sample, dtype in cases if sample.is_smooth]
    functions = [of_inexact(record, *case, record.constrain) for case in cases]
    points = [inexact(arrays) for _, arrays in cases]
    directions = jax.tree.map(lambda x: random_array(x.shape, x.dtype, seed=5), points)

    def run_all(points):
        return [function(point)[0] for function, point in zip(functions, points, strict=True)]

    @strict_jit
    def both_modes(points):
        out, forward = jax.jvp(run_all, [points], [directions])
        weights = [oracle.cotangents(results) for results in out]
        return out, forward, weights, jax.vjp(run_all, points)[1](weights)[0]

    step, loosely = 1e-6, record.loosely(FINITE_DIFFERENCES, "float64")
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
                    1e-6 * loosely,
                    1e-7 * loosely * scale,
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
