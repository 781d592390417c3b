"""XLA's gather and scatter, for any dtype and any numbering of the axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import ShapeDtypeStruct

from phijax.core.shapes import Shape
from phijax.core.variants import require
from phijax.definitions.indexing import put_rows
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.strided import (
    Axis,
    Nest,
    as_nest,
    merged,
    strides_of,
    walk,
)

_Limits = tuple[tuple[nl.Int, nl.Int], ...]
"""For each number of an index: the largest that keeps the window inside, and its stride."""

_CYCLES_PER_INDEX = 4


def _locate(index: nl.Pointer, limits: _Limits) -> tuple[nl.Int, nl.Bool]:
    """The offset of the nearest window that lies inside, and whether it is the one meant."""
    offset, is_inside = nl.as_int(0), nl.Bool("true")
    for i, (last, stride) in enumerate(limits):
        start = index.read(i)
        offset += nl.clamp(start, 0, last) * stride
        is_inside &= start.is_index_of(last + 1)
    return offset, is_inside


def _windows(
    shape: Shape, strides: Sequence[int], index: nl.Tensor, windows: Shape, numbers: Any
) -> dict[str, Any]:
    """The `nest` over the operand, the index and the windows, and the `limits`."""
    require(index.dtype != "uint64", "its index may not fit int64")
    window_axes, dropped, indexed, own_batch, index_batch = numbers
    kept = (a for a in range(len(shape)) if a not in (*dropped, *own_batch))
    of_index, batches = enumerate(strides_of(index.shape)), dict(zip(index_batch, own_batch))  # noqa: B905
    axes, spans = [], [1] * len(shape)
    for axis, (size, stride) in enumerate(zip(windows, strides_of(windows), strict=True)):
        if axis in window_axes:
            spans[own := next(kept)] = size
            axes.append(Axis(size, (strides[own], 0, stride)))
        else:
            own, step = next(of_index)
            axes.append(Axis(size, (strides[batches[own]] if own in batches else 0, step, stride)))
    limits = tuple((shape[a] - spans[a], strides[a]) for a in indexed)
    return {"nest": as_nest(merged(axes), 3), "limits": limits}


@nl.kernel
def _gather(
    task: nl.Task,
    source: nl.Pointer,
    indices: nl.Pointer,
    target: nl.Pointer,
    *,
    start: nl.Int,
    fill: nl.Int | None,
    nest: Nest,
    limits: _Limits,
) -> None:
    def filled(value: nl.Vector, is_inside: nl.Bool) -> nl.Vector:
        return value if fill is None else nl.select(is_inside, value, fill.to_vector(value.dtype))

    read, step, _ = map(nl.as_int, nest.strides[-1])
    arrays = [source.as_bits() + start, indices, target.as_bits()]
    for (size,), (x, index, y) in walk(task.number, task.total, nest, arrays):
        for is_row in nl.branch(step.equals(0) & read.equals(1) & (size >= nl.width())):
            if is_row:
                offset, is_inside = _locate(index, limits)
                for i in nl.overlapping(size, nl.width()):
                    y[i] = filled(x[offset + i], is_inside)
            else:
                for i in nl.loop(size):
                    offset, is_inside = _locate(index + i * step, limits)
                    y.store_first(i, filled(x.broadcast(offset + i * read), is_inside))


def gather(
    result: ShapeDtypeStruct, x: Any, index: nl.Tensor, numbers: Any, fill: Any
) -> nl.Tensor:
    """From a strided view. Without a `fill`, a window that lies outside is moved inside."""
    windows = _windows(x.shape, x.strides, index, result.shape, numbers)
    tasks = nl.count_tasks(result.size, result.size / 4 + _CYCLES_PER_INDEX * index.size)
    dtype = result.dtype
    bits = None if fill is None else int(np.array(fill).astype(dtype).view(f"i{dtype.itemsize}"))
    return _gather(x.tensor, index, out=result, tasks=tasks, start=x.start, fill=bits, **windows)


@nl.kernel
def _scatter(
    task: nl.Task,
    source: nl.Pointer,
    indices: nl.Pointer,
    updates: nl.Pointer,
    target: nl.Pointer,
    *,
    count: nl.Int,
    nest: Nest,
    limits: _Limits,
    combine: nl.Elementwise | None,
    clamps: bool,
) -> None:
    """It is one task, since windows may overlap."""
    nl.copy_row(source.as_bits(), target.as_bits(), count)
    write, step, _ = nest.strides[-1]
    for (size,), (y, index, x) in walk(task.number, task.total, nest, [target, indices, updates]):
        for i in nl.loop(size):
            offset, is_inside = _locate(index + i * step, limits)
            with nl.when(nl.Bool("true") if clamps else is_inside):
                place, value = y + (offset + i * write), x.broadcast(i)
                place.store_first(0, combine(place.broadcast(0), value) if combine else value)


def scatter(
    x: nl.Tensor,
    index: nl.Tensor,
    updates: nl.Tensor,
    numbers: Any,
    combine: nl.Elementwise | None,
    clamps: bool,
) -> nl.Tensor:
    """Unless it `clamps`, a window that lies outside is dropped."""
    windows = _windows(x.shape, strides_of(x.shape), index, updates.shape, numbers)
    options = {"count": x.size, "combine": combine, "clamps": clamps, **windows}
    return _scatter(x, index, updates, out=x, tasks=1, **options)


@nl.kernel
def _put_rows(
    task: nl.Task, _: nl.Pointer, index: nl.Buffer, rows: nl.Pointer, table: nl.Buffer
) -> None:
    height = table.size // (size := table.shape[-1])
    for i in nl.loop(*task.share(index.size)):
        with nl.when((row := index.read(i)).is_index_of(height)):
            nl.copy_row(rows + i * size, table + row * size, size)


@nl.planner(put_rows, "floats")
def _put(result: ShapeDtypeStruct, x: nl.Tensor, index: nl.Tensor, rows: nl.Tensor) -> nl.Tensor:
    """XLA would convert the whole of a bfloat16 table to float32, and back."""
    return _put_rows(x, index, rows, out=result, tasks=1, aliases={0: 0})
