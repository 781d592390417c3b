"""A few rows times a matrix that is read once, as it lies, in either layout."""

from jax import ShapeDtypeStruct

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.copies import widen
from phijax.lowering.cpu.native.kernels.gemm.matrices import (
    Matrix,
    dot_lines,
    even_height,
    mix_lines,
    panel_width,
)
from phijax.lowering.cpu.native.kernels.gemm.microkernel import add_to_waiting

FEW_ROWS = 7
_BLOCK = 2048  # columns whose sums are kept at once
_DEPTH = 4096  # terms that are summed without compensation


def multiply_few_rows(
    result: ShapeDtypeStruct, x: nl.Tensor, w: nl.Tensor, transposed: bool
) -> nl.Tensor:
    depth, size = x.shape[-1], result.shape[-1]
    rows, grain = x.size // depth, nl.width() if transposed else panel_width()
    parts = nl.ceil_div(size, grain)
    if not transposed:  # A task reads a piece of each row, and short pieces come slowly.
        parts = min(parts, nl.round_up(nl.ceil_div(size, _BLOCK), nl.threads()))
    return _multiply(
        *(widen(x), w),
        out=result,
        tasks=nl.count_tasks(parts, (rows + 4) * w.size / nl.width() / 2),
        scratch=rows * _BLOCK * (3 if depth > _DEPTH else 1),
        shape=(rows, depth, size),
        grain=grain,
        height=even_height(rows),
        transposed=transposed,
    )


@nl.kernel
def _multiply(
    task: nl.Task,
    x: nl.Pointer,
    w: nl.Floats,
    y: nl.Floats,
    *,
    shape: tuple[nl.Int, nl.Int, nl.Int],
    grain: nl.Int,
    height: int,
    transposed: bool,
) -> None:
    (rows, depth, size), sums = shape, task.scratch
    totals, product = sums + rows * _BLOCK, dot_lines if transposed else mix_lines
    start, stop = (nl.minimum(i * grain, size) for i in task.share(nl.ceil_div(size, grain)))
    for column in nl.loop(start, stop, _BLOCK):
        columns = nl.minimum(stop - column, _BLOCK)
        for k in nl.loop(0, depth, _DEPTH):
            own = w + (column * depth + k if transposed else k * size + column)
            matrix = Matrix(
                own, depth if transposed else size, nl.minimum(depth - k, _DEPTH), columns
            )
            product(x + k, depth, rows, matrix, sums, _BLOCK, height=height)
            with nl.when(depth > _DEPTH):
                for row in nl.loop(rows):
                    waiting = totals + 2 * row * _BLOCK
                    add_to_waiting(
                        sums + row * _BLOCK, waiting, nl.round_up(columns, nl.width()), k
                    )
        for row in nl.loop(rows):
            done = (totals + 2 * row * _BLOCK).where(depth > _DEPTH, sums + row * _BLOCK)
            for i, count in nl.covering_vectors(columns):
                y.store(row * size + column + i, done[i], count)
