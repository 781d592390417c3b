"""A few rows times a matrix, in checked mode, against sums in float64."""

import functools

import jax
import numpy as np
import pytest

import phijax as px
from tests.lowering.cpu.native.support import assert_close, compile_for_other_targets, run
from tests.support import random_array

LAYOUTS = pytest.mark.parametrize("transposed", [False, True])


def product(transposed):
    return functools.partial(px.matmul, transpose_y=transposed)


def operands(rows, depth, columns, dtype, transposed):
    w = random_array((columns, depth) if transposed else (depth, columns), dtype, 1)
    return random_array((rows, depth), dtype), w


@LAYOUTS
def test_any_width_in_either_layout(checked, transposed):
    floats = (1, 8, 9, "f4"), (1, 37, 4200, "f4"), (2, 9001, 21, "f4")
    for *sizes, dtype in [*floats, (7, 130, 77, "bfloat16")]:
        x, w = operands(*sizes, dtype, transposed)
        exact = x.astype(float) @ (w.T if transposed else w).astype(float)
        out = run(product(transposed), x, w)
        assert out.dtype == dtype
        assert_close(out.astype(float), exact, 2e-6 if dtype == "f4" else 2**-8)


@LAYOUTS
def test_a_nan_reaches_only_its_row_and_column(transposed):
    x, w = operands(5, 19, 21, "float32", transposed)
    x[3, 18] = (w.T if transposed else w)[0, 20] = np.nan
    assert_close(run(product(transposed), x, w), x @ (w.T if transposed else w))


@LAYOUTS
def test_the_matrix_is_not_copied(transposed):
    x, w = operands(1, 1024, 1024, "bfloat16", transposed)
    program = jax.jit(product(transposed)).lower(x, w).compile()
    assert program.memory_analysis().temp_size_in_bytes < w.nbytes / 3
    assert compile_for_other_targets(product(transposed), x, w)
