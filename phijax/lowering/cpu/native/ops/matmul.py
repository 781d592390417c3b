"""The native variants of matrix products whose operands arrive unpacked."""

import math

from jax import Array, ShapeDtypeStruct

from phijax.core.variants.registry import require, variant
from phijax.kernels.matmul import dense, outer_sum, stacked_product
from phijax.lowering.cpu.native.layers.batches import multiply_batches
from phijax.lowering.cpu.native.layers.copies import transposed
from phijax.lowering.cpu.native.ops.filter_grad import sum_outer_products
from phijax.lowering.cpu.native.ops.packing import columns_first, depth_first, pack, unpack
from phijax.lowering.cpu.native.ops.widening import in_float32
from phijax.lowering.cpu.native.products.epilogue import IDENTITY
from phijax.lowering.cpu.native.products.matmul import matmul

_MIN_SIDE = 8  # With a shorter one, packing costs more than the product.


def _require_sides(*sides: int) -> None:
    require(min(sides) >= _MIN_SIDE, "a side is too short")


@variant("native", dense)
@in_float32
def _dense(result: ShapeDtypeStruct, x: Array, w: Array, transpose_w: bool) -> Array:
    depth, columns = x.shape[-1], result.shape[-1]
    _require_sides(x.size // depth, depth, columns)
    layout = (columns_first if transpose_w else depth_first)(depth, columns)
    return matmul(result, x, pack(w, layout, x), IDENTITY)


@variant("native", outer_sum)
@in_float32
def _outer_sum(result: ShapeDtypeStruct, x: Array, y: Array) -> Array:
    _require_sides(x.size // x.shape[-1], *result.shape)
    layout = depth_first(*result.shape)
    return unpack(result, sum_outer_products(x, y, layout), layout)


@variant("native", stacked_product)
@in_float32
def _stacked_product(
    result: ShapeDtypeStruct, x: Array, y: Array, transpose_x: bool, transpose_y: bool
) -> Array:
    *leading, rows, columns = x.shape
    _require_sides(rows, columns, result.shape[-1])
    if transpose_x:
        x = transposed(x, math.prod(leading), rows, columns).reshape(*leading, columns, rows)
    return multiply_batches(result, x, y, transpose_y)
