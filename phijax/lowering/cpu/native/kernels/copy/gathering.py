"""Rows of a table. XLA would work out each row's position again for each of its elements."""

import math

from jax import ShapeDtypeStruct

from phijax.core.dtypes import FLOATING
from phijax.core.variants import require
from phijax.definitions.indexing import put_rows, take_rows
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.strided import can_fuse

_AHEAD = 4  # rows
_FEW_FLOATS = 2**20


@nl.kernel
def _take_rows(
    task: nl.Task,
    table: nl.Pointer,
    index: nl.Pointer,
    out: nl.Pointer,
    *,
    shape: tuple[nl.Int, nl.Int, nl.Int],
) -> None:
    count, rows, size = shape
    for i in nl.loop(*task.share(count)):
        table.prefetch(index.read(nl.minimum(i + _AHEAD, count - 1)) * size)
        row = index.read(i)
        for is_inside in nl.branch(row.is_index_of(rows)):
            for j in nl.overlapping(size, nl.width()):
                out[i * size + j] = table[row * size + j] if is_inside else math.nan


@nl.planner(take_rows, "any")
def _rows(result: ShapeDtypeStruct, x: nl.Tensor, index: nl.Tensor) -> nl.Tensor:
    require(x.dtype in FLOATING, "it is for floats")
    require((size := x.size // len(x)) >= nl.width(), "the rows are shorter than a vector")
    is_slow_in_xla = x.dtype.itemsize < 4 or result.size <= _FEW_FLOATS
    require(is_slow_in_xla or not can_fuse.get(), "XLA copies as fast, and fuses what follows")
    tasks = nl.count_tasks(index.size, result.size * x.dtype.itemsize / 16)
    with nl.interleaved(size):
        return _take_rows(x, index, out=result, tasks=tasks, shape=(index.size, len(x), size))


@nl.kernel
def _put_rows(
    task: nl.Task,
    _: nl.Pointer,
    index: nl.Buffer,
    rows: nl.Pointer,
    table: nl.Buffer,
) -> None:
    height = table.size // (size := table.shape[-1])
    for i in nl.loop(*task.share(index.size)):
        with nl.when((row := index.read(i)).is_index_of(height)):
            nl.copy_row(rows + i * size, table + row * size, size)


@nl.planner(put_rows, "floats")
def _put(result: ShapeDtypeStruct, x: nl.Tensor, index: nl.Tensor, rows: nl.Tensor) -> nl.Tensor:
    """XLA would convert the whole of a bfloat16 table to float32, and back."""
    return _put_rows(x, index, rows, out=result, tasks=1, aliases={0: 0})
