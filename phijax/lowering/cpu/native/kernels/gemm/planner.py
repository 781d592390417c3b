"""The planners of matrix products."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from jax import ShapeDtypeStruct

from phijax.core.shapes import Shape
from phijax.core.variants import require
from phijax.definitions.fused import fused_matmul
from phijax.definitions.matmul import dense, outer_sum, stacked_product
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.copies import cast, transposed, widen
from phijax.lowering.cpu.native.kernels.gemm.batches import multiply_batches
from phijax.lowering.cpu.native.kernels.gemm.epilogue import IDENTITY, Epilogue, epilogue_for
from phijax.lowering.cpu.native.kernels.gemm.few_rows import FEW_ROWS, multiply_few_rows
from phijax.lowering.cpu.native.kernels.gemm.matmul import matmul
from phijax.lowering.cpu.native.kernels.gemm.narrow import (
    Levels,
    NotLevels,
    multiplies_pairs,
    narrow_panels,
    pair_rows,
)
from phijax.lowering.cpu.native.kernels.gemm.outer_products import Pixels, sum_outer_products
from phijax.lowering.cpu.native.kernels.gemm.packing import (
    columns_first,
    depth_first,
    is_packed,
    pack,
    unpack,
)
from phijax.lowering.cpu.native.kernels.gemm.panels import packed_shape

_MIN_SIDE = 8  # With a shorter one, packing costs more than the product.


def _require_sides(*sides: int) -> None:
    require(min(sides) >= _MIN_SIDE, "a side is too short")


def in_float32(function: Callable[..., nl.Tensor]) -> Callable[..., nl.Tensor]:
    """For the planner of a product of two arrays. Half precision is widened, and rounded once."""

    @functools.wraps(function)
    def widening(result: ShapeDtypeStruct, a: nl.Tensor, b: nl.Tensor, *static: Any) -> nl.Tensor:
        wide = ShapeDtypeStruct(result.shape, "float32")
        return cast(function(wide, widen(a), widen(b), *static), result.dtype)

    return widening


def pack_matrix(w: nl.Tensor) -> nl.Tensor:
    return pack(w, depth_first(*w.shape), w)


@nl.planner(fused_matmul, "floats")
def _fused(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    w: nl.Tensor,
    packed: Any,
    extras: Sequence[nl.Tensor],
    epilogue: Any,
    dtype: Any = None,
) -> nl.Tensor:
    finish = epilogue_for(epilogue, extras, result.shape)
    panels, finish = weights_for(x, packed, packed_shape(1, *w.shape), finish)
    return matmul(result, x, panels or _packed_for(x, w, transpose_w=False), finish)


def weights_for(
    x: nl.Tensor, packed: Any, shape: Shape, epilogue: Epilogue
) -> tuple[nl.Tensor | None, Epilogue]:
    """The prepared panels if they suit, and what becomes of the sums. Floats have this `shape`."""
    if panels := narrow_panels(packed, x):
        return panels, epilogue.after(packed, x) if isinstance(packed, Levels) else epilogue
    packed = packed.packed if isinstance(packed, NotLevels) else packed
    return packed if is_packed(packed, shape) else None, epilogue


@nl.planner(dense, "floats")
def _dense(result: ShapeDtypeStruct, x: nl.Tensor, w: nl.Tensor, transpose_w: bool) -> nl.Tensor:
    depth = x.shape[-1]
    _require_sides(depth, result.shape[-1])
    if x.size // depth <= FEW_ROWS:
        return multiply_few_rows(result, x, w, transpose_w)
    return matmul(
        result, x, _packed_for(x, w if x.dtype == w.dtype else widen(w), transpose_w), IDENTITY
    )


def _packed_for(x: nl.Tensor, w: nl.Tensor, transpose_w: bool) -> nl.Tensor:
    layout, (depth, size) = (
        (columns_first, w.shape[::-1]) if transpose_w else (depth_first, w.shape)
    )
    if multiplies_pairs(w) and depth % 2 == 0:
        words = w.view("uint32") if transpose_w else pair_rows(w)
        return pack(words, layout(depth // 2, size), x).view(w.dtype)
    return pack(widen(w), layout(depth, size), x)


@nl.planner(outer_sum, "floats")
def _outer_sum(result: ShapeDtypeStruct, x: nl.Tensor, y: nl.Tensor) -> nl.Tensor:
    _require_sides(x.size // x.shape[-1], *result.shape)
    x, y = map(pair_rows if multiplies_pairs(x, y) else widen, (x, y))
    layout, wide = depth_first(*result.shape), ShapeDtypeStruct(result.shape, "float32")
    return cast(unpack(wide, sum_outer_products(x, y, layout, Pixels()), layout), result.dtype)


@nl.planner(stacked_product, "floats")
@in_float32
def _stacked_product(
    result: ShapeDtypeStruct, x: nl.Tensor, y: nl.Tensor, transpose_x: bool, transpose_y: bool
) -> nl.Tensor:
    *leading, rows, columns = x.shape
    _require_sides(rows, columns, result.shape[-1])
    if transpose_x:
        x = transposed(x, math.prod(leading), rows, columns).reshape(*leading, columns, rows)
    return multiply_batches(result, x, y, transpose_y)
