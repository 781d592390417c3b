"""The product with int8 and int4 weights, against NumPy."""

import functools

import jax
import numpy as np
import pytest

import phijax as px
from phijax.core.threads import threads
from phijax.definitions.weight_only import Packing, packed_matmul
from tests.lowering.cpu.native.support import assert_close, compile_for_other_targets, run
from tests.records.quantization import weights_in
from tests.support import random_array


def operands(rows, depth, columns, packing):
    packed = random_array(packing.packed_shape(depth, columns), "int8")
    scale = random_array(packing.scale_shape(depth, columns), "float32", 1)
    return random_array((rows, depth), "float32", 2), packed, scale


def product(packing, transposed=False):
    return functools.partial(packed_matmul, packing=packing, transposed=transposed)


@pytest.mark.parametrize("bits", [8, 4])
def test_few_rows_of_any_width(checked, bits):
    cases = [(1, 64, 4, -1), (1, 320, 12, 128), (1, 3, 1, 64), (bits - 1, 200, 261, 32)]
    for *sizes, group in cases:
        x, packed, scale = operands(*sizes, packing := Packing(bits, "tiles", group))
        out = run(product(packing), x, packed, scale)
        assert_close(out, x @ weights_in(packed, scale, f"int{bits}", group))


@pytest.mark.parametrize("bits", [8, 4])
def test_many_rows_and_the_transpose(checked, bits):
    for *sizes, group in [(17, 790, 3, 32), (53, 70, 801, 64), (20, 128, 64, -1)]:
        x, packed, scale = operands(*sizes, packing := Packing(bits, "tiles", group))
        scale = scale.astype("bfloat16")
        weights = weights_in(packed, scale, f"int{bits}", group)
        assert_close(y := run(product(packing), x, packed, scale), x @ weights)
        assert_close(run(product(packing, True), y, packed, scale), y @ weights.T)


@pytest.mark.parametrize("bits", [8, 4])
def test_rows_of_bfloat16(checked, bits):
    """The scales are powers of 2, so that weights in bfloat16 are exact too."""
    for *sizes, group in [(3, 200, 21, 32), (3, 33, 5, 32), (17, 790, 70, 64)]:
        x, packed, scale = operands(*sizes, packing := Packing(bits, "tiles", group))
        x, scale = x.astype("bfloat16"), np.sign(scale) * np.exp2(np.round(scale))
        weights = weights_in(packed, scale, f"int{bits}", group)
        assert_close(run(product(packing), x, packed, scale), x.astype(float) @ weights)


def test_a_gradient_keeps_the_weights_packed():
    x, packed, scale = operands(24, 4096, 2048, Packing(4, "tiles", 32))

    def loss(x, packed, scale):
        return (px.weight_only_linear(x, packed, None, scale, "int4", 80, 32) ** 2).sum()

    program = jax.jit(jax.grad(loss)).lower(x, packed, scale).compile()
    assert program.memory_analysis().temp_size_in_bytes < packed.nbytes / 4 + 2**19 * threads()


def test_other_targets():
    packing = Packing(4, "tiles", -1)
    function = product(packing)
    assert compile_for_other_targets(function, *operands(1, 64, 4, packing)) == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_no_copy_of_the_weights_is_made(dtype):
    x, packed, scale = operands(1, 512, 512, Packing(4, "tiles", 64))
    layer = jax.jit(lambda x, w, s: px.weight_only_linear(x, w, None, s, "int4", 80, 64))
    program = layer.lower(x.astype(dtype), packed, scale.astype(dtype)).compile()
    assert program.memory_analysis().temp_size_in_bytes < packed.nbytes / 4


def test_an_infinity_stays_in_its_row():
    x, packed, scale = operands(5, 64, 4, Packing(8, "tiles", -1))
    x[1, 3] = np.inf
    out = np.asarray(px.weight_only_linear(x, packed, None, scale))
    assert_close(out, x @ weights_in(packed, scale, "int8", -1))
