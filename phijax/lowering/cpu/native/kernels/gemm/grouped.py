"""Products of groups of rows, as for a mixture of experts. Their sizes are read at run time."""

from collections.abc import Iterator

from jax import ShapeDtypeStruct

from phijax.definitions.grouped import grouped_dense, grouped_outer_sum
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.copies import transposed, widen
from phijax.lowering.cpu.native.kernels.gemm.batches import block_width, multiply_rows, row_blocks
from phijax.lowering.cpu.native.kernels.gemm.matrices import BLOCK_ROWS, Matrix, Right, room_for

_MOST_UNPACKED = 2  # rows
_OVERHEAD = 16  # To fetch or write a group's matrix takes as long as so many of its rows.


def _own_blocks(
    task: nl.Task, sizes: nl.Buffer, size: nl.Int, block: nl.Int, skips_empty: bool
) -> Iterator[tuple[nl.Int, ...]]:
    """This task's even share of the work: each group, first row, rows, first column and columns."""

    def cost(rows: nl.Int) -> nl.Int:
        return rows + (nl.minimum(rows, 1) * _OVERHEAD if skips_empty else _OVERHEAD)

    total, done, first = nl.Var(0), nl.Var(0), nl.Var(0)
    for group in nl.loop(sizes.size):
        total.value += cost(sizes.read(group))
    blocks = nl.ceil_div(size, block)
    start, stop = task.share(total.value * blocks)
    for group in nl.loop(sizes.size):
        rows = sizes.read(group)
        with nl.when(cost(rows) > 0):
            own = (nl.ceil_div(nl.maximum(i - done.value, 0), cost(rows)) for i in (start, stop))
            left, right = (nl.minimum(i * block, size) for i in own)
            for column in nl.loop(left, right, block):
                yield group, first.value, rows, column, nl.minimum(size - column, block)
        done.value += cost(rows) * blocks
        first.value += rows


@nl.kernel
def _multiply(
    task: nl.Task,
    x: nl.Buffer,
    w: nl.Floats,
    sizes: nl.Buffer,
    y: nl.Floats,
    *,
    size: nl.Int,
    block: nl.Int,
    transposed: bool,
) -> None:
    (height, depth), sums, used = x.shape, task.scratch, nl.Var(0)
    for group, first, rows, column, columns in _own_blocks(task, sizes, size, block, True):
        start = w + (group * depth * size + (column * depth if transposed else column))
        matrix = Matrix(start, depth if transposed else size, depth, columns)
        left, out = x + first * depth, y + (first * size + column)
        for packs in nl.branch((rows > _MOST_UNPACKED) | (columns < nl.width())):
            right = Right(matrix, sums + BLOCK_ROWS * block, transposed=transposed, packs=packs)
            multiply_rows(left, depth, row_blocks(rows), right, out, size, columns, sums)
    for group in nl.loop(sizes.size):
        used.value += sizes.read(group)
    begin, end = task.share(height - used.value)
    nl.fill(y + (used.value + begin) * size, (end - begin) * size)


@nl.planner(grouped_dense, "floats")
def _grouped_dense(
    result: ShapeDtypeStruct, x: nl.Tensor, w: nl.Tensor, sizes: nl.Tensor, transpose_w: bool
) -> nl.Tensor:
    (rows, depth), size = x.shape, result.shape[1]
    block, groups = block_width(1, 0, depth, size), min(rows, sizes.size)
    cycles = (rows + _OVERHEAD * groups) * depth * size / (2 * nl.width())
    return _multiply(
        *(widen(x), w, sizes),
        out=result,
        tasks=nl.count_tasks(groups * nl.ceil_div(size, block), cycles),
        scratch=BLOCK_ROWS * block + room_for(depth, block),
        size=size,
        block=block,
        transposed=transpose_w,
    )


@nl.kernel
def _sum_outer_products(
    task: nl.Task,
    x: nl.Buffer,
    y: nl.Floats,
    sizes: nl.Buffer,
    out: nl.Floats,
    *,
    size: nl.Int,
    block: nl.Int,
) -> None:
    """`x` is transposed, so that a group's rows are the depth of a product."""
    (height, stride), sums = x.shape, task.scratch
    for group, first, rows, column, columns in _own_blocks(task, sizes, size, block, False):
        own = out + (group * height * size + column)
        for has_rows in nl.branch(rows > 0):
            if has_rows:
                matrix = Matrix(y + (first * size + column), size, rows, columns)
                right = Right(matrix, sums + BLOCK_ROWS * block, transposed=False, packs=True)
                multiply_rows(
                    x + first, stride, row_blocks(height), right, own, size, columns, sums
                )
            else:
                for line in nl.loop(height):
                    nl.fill(own + line * size, columns)


@nl.planner(grouped_outer_sum, "floats")
def _grouped_outer_sum(
    result: ShapeDtypeStruct, x: nl.Tensor, y: nl.Tensor, sizes: nl.Tensor
) -> nl.Tensor:
    rows, (groups, height, size) = x.shape[0], result.shape
    block = block_width(1, 0, nl.ceil_div(rows, groups), size)
    cycles = (rows + _OVERHEAD * groups) * height * size / (2 * nl.width())
    return _sum_outer_products(
        *(transposed(widen(x), 1, rows, height).reshape(height, rows), y, sizes),
        out=result,
        tasks=nl.count_tasks(groups * nl.ceil_div(size, block), cycles),
        scratch=BLOCK_ROWS * block + room_for(rows, block),
        size=size,
        block=block,
    )
