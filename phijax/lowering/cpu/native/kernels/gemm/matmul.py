"""Matrix products with packed weights, which 1 x 1 convolutions are too."""

import math

from jax import ShapeDtypeStruct

from phijax.definitions.storage import BYTES
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.gemm.epilogue import Epilogue
from phijax.lowering.cpu.native.kernels.gemm.microkernel import (
    L1_FLOATS,
    Output,
    Rows,
    multiply,
    partial_size,
)
from phijax.lowering.cpu.native.kernels.gemm.narrow import convert_rows, operand_dtype, per_word
from phijax.lowering.cpu.native.kernels.gemm.panels import (
    Columns,
    Panels,
    split_columns,
    tile_height,
)
from phijax.lowering.cpu.native.kernels.gemm.prefetching import Span
from phijax.lowering.cpu.native.kernels.gemm.splitting import (
    Split,
    own_blocks,
    own_panels,
    split_product,
)

_L2_FLOATS = 65536  # what a block may take of that cache


def block_rows(depth: int, columns: int) -> int:
    """With few weights, a block's inputs and results stay in L1. Many must serve many rows."""
    if depth * columns <= L1_FLOATS:
        return max(24, L1_FLOATS // (depth + columns))
    return min(max(_L2_FLOATS // depth, 144), 288)


def product_cycles(rows: int, depth: int, columns: int, epilogue: Epilogue) -> float:
    return nl.ceil_div(columns, nl.width()) * (
        rows * (depth / 2 + epilogue.function.cycles + 2) + depth
    )


def matmul(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    packed: nl.Tensor,
    epilogue: Epilogue,
    scale: nl.Tensor | None = None,
) -> nl.Tensor:
    """`scale` has a factor for each element of the first axis and the last axis of `x`."""
    depth, size = x.shape[-1], result.shape[-1]
    images = result.shape[0] if scale is not None or "image" in epilogue.kinds else 1
    rows = math.prod(result.shape[:-1]) // images
    columns, panels = split_columns(size)
    words = nl.ceil_div(depth, per_word(packed))
    cycles = product_cycles(images * rows, words, size, epilogue)
    grain = math.lcm(tile_height(panels.vectors), tile_height(panels.vectors - panels.has_narrow))
    split, tasks = split_product(
        images, rows, grain, block_rows(words, size), columns.panels, size, cycles
    )
    is_in_place = scale is None and x.dtype == packed.dtype and x.dtype not in BYTES
    return _matmul(
        *(x, packed, scale, epilogue),
        out=result,
        tasks=tasks,
        scratch=partial_size(split.block) + (0 if is_in_place else min(split.block, rows) * words),
        depth=depth,
        copy_start=partial_size(split.block),
        split=split,
        columns=columns,
        panels=panels,
    )


@nl.kernel
def _matmul(
    task: nl.Task,
    x: nl.Pointer,
    weights: nl.Pointer,
    scale: nl.Pointer | None,
    epilogue: Epilogue,
    y: nl.Pointer,
    *,
    depth: nl.Int,
    copy_start: nl.Int,
    split: Split[nl.Int],
    columns: Columns[nl.Int],
    panels: Panels,
) -> None:
    size, chosen = columns.size, own_panels(task, split, columns.panels)
    for image, row, count in own_blocks(task, split):
        first = image * split.rows + row
        factors = None if scale is None else scale + image * depth
        left = left_rows(
            x + first * depth, factors, weights, task.scratch + copy_start, count, depth
        )
        own = epilogue.of_image(image, size, split.rows * size).moved(row * size)
        output = Output(y + first * size, size, size, own)
        later = nl.minimum(count, split.images * split.rows - first - count)
        upcoming = Span.of(x + (first + count) * depth, later * depth)
        multiply(left, count, weights, output, columns, panels, chosen, task.scratch, upcoming)


def left_rows(
    x: nl.Pointer,
    scale: nl.Pointer | None,
    weights: nl.Pointer,
    scratch: nl.Pointer,
    count: nl.Int,
    depth: nl.Int,
) -> Rows:
    """Rows of `x * scale` that suit the weights: as they lie, or else in the scratch."""
    copy = scratch.view(operand_dtype(weights))
    if scale is not None or x.dtype != copy.dtype:
        convert_rows(x, scale, copy, count, depth)
        x = copy
    elif x.dtype in BYTES:
        with nl.when(is_ragged := (depth % 4).differs(0)):  # The last word may reach beyond `x`.
            convert_rows(x, None, copy, count, depth)
        x = copy.where(is_ragged, x)
    return Rows(x, depth, nl.ceil_div(depth, per_word(weights)))
