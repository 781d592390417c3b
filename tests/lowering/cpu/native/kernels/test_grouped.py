"""The products of groups of rows, in checked mode, against NumPy."""

import jax
import numpy as np
import pytest

import phijax as px
from phijax.lowering.cpu.native.target import use_target
from tests.lowering.cpu.native.support import assert_close, compile_for_other_targets
from tests.records.experts import batched_gemm
from tests.support import random_array, widest

# With empty groups, rows that are left over, and groups on either side of a block and of packing.
SIZES = [
    [0, 1, 2, 3, 0, 97],
    [110, 0, 0, 0, 0, 0],
    [0, 0, 0, 0, 0, 1],
    [0] * 6,
    [49, 48, 5, 2, 2, 4],
]
FORMS = (False, False), (False, True), (True, False)


def operands(depth, size, dtype):
    shapes = (110, depth), (6, depth, size), (6, size, depth), (110, size)
    return [random_array(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def products(function, sizes, x, *rights):
    return [function(x, w, sizes, *form) for w, form in zip(rights, FORMS, strict=True)]


def check(shapes, dtype, tolerance):
    program = jax.jit(lambda *arrays: products(px.batched_gemm, *arrays))
    for depth, size in shapes:
        arrays = operands(depth, size, dtype)
        lowered = program.lower(np.int32(SIZES[0]), *arrays)
        assert "stablehlo.while" not in lowered.as_text()
        compiled = lowered.compile()
        for sizes in map(np.int32, SIZES):
            expected = products(batched_gemm, sizes, *map(widest, arrays))
            for ours, exact in zip(compiled(sizes, *arrays), expected, strict=True):
                assert ours.dtype == dtype
                assert_close(widest(ours), exact, tolerance)


def test_float32(checked):
    check([(3, 2), (530, 261)], "float32", 2e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "width"), [("bfloat16", 16), ("float16", 8)])
def test_half_precision_is_rounded_once(dtype, width):
    with use_target(width=width, checked=True):
        check([(37, 83)], dtype, float(jax.numpy.finfo(dtype).eps) / 2 + 2e-6)


@pytest.mark.slow
def test_other_targets():
    arrays = np.int32(SIZES[0]), *operands(20, 20, "float32")
    assert compile_for_other_targets(lambda *xs: products(px.batched_gemm, *xs), *arrays) >= 3
