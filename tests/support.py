"""Dtypes, random arrays and comparisons."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

SIGNED = ("int8", "int16", "int32", "int64")
INTEGERS = (*SIGNED, "uint8", "uint16", "uint32", "uint64")
INTEGRAL = ("bool", *INTEGERS)
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
COMPLEXES = ("complex64", "complex128")
INEXACT = (*FLOATS, *COMPLEXES)
ALL = (*INTEGRAL, *INEXACT)
PAD_MODES = ("constant", "reflect", "replicate", "circular")

HAS_INTERPRETER = jax.__version_info__ >= (0, 11, 2)
needs_interpreter = pytest.mark.skipif(
    not HAS_INTERPRETER, reason="the Pallas GPU interpreter needs JAX 0.11.2"
)

_TOLERANCE_IN_EPSILONS = {"float16": 1, "bfloat16": 1, "float32": 8, "float64": 8}


@contextlib.contextmanager
def strict_modes(transfers="disallow"):
    """JAX's strictest settings. An eager call, or one with host arrays, needs its transfers."""
    ranks, dtypes = jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict")
    with ranks, dtypes, jax.transfer_guard(transfers):
        yield


def allowed_error(dtype, loosely=1):
    """The error that `assert_close` allows, as a share of the largest value."""
    info = jnp.finfo(dtype)
    return _TOLERANCE_IN_EPSILONS[info.dtype.name] * float(info.eps) * loosely


def is_inexact(dtype):
    return jnp.issubdtype(dtype, jnp.inexact)


def random_array(shape, dtype, seed=0):
    """Integers span their type; floats keep clear of 0, where abs and angle have a kink."""
    rng, dtype = np.random.default_rng(seed), jnp.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    re, im = rng.uniform(0.5, 2, (2, *shape)) * rng.choice([-1, 1], (2, *shape))
    return np.asarray(re + 1j * im if dtype.kind == "c" else re).astype(dtype)


def widest(x):
    """An inexact array in double precision, for references."""
    x = np.asarray(x)
    return (
        x.astype("complex128" if x.dtype.kind == "c" else "float64") if is_inexact(x.dtype) else x
    )


def assert_same(actual, expected, context=""):
    """The same dtype, shape and values, signs of zero included. NaN equals NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    for part in (np.real, np.imag) if actual.dtype.kind == "c" else (np.asarray,):
        ours, theirs = part(widest(actual)), part(widest(expected))
        np.testing.assert_array_equal(ours, theirs, err_msg=context)
        assert (np.signbit(ours) == np.signbit(theirs))[theirs == 0].all(), context


def assert_close(actual, expected, context="", loosely=1):
    """Arrays, or trees of them, agree to their dtype's precision, relative to the largest value."""
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        types = [f"{x.dtype}{list(x.shape)}" for x in (ours, theirs)]
        assert types[0] == types[1], f"{context}: {types}"
        if not is_inexact(ours.dtype):
            np.testing.assert_array_equal(ours, theirs, err_msg=context)
            continue
        share, ours, theirs = allowed_error(ours.dtype, loosely), widest(ours), widest(theirs)
        tolerance = share * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=context)
