"""Softmax, log-softmax, and the gradient of softmax."""

import math
from collections.abc import Sequence

from jax import ShapeDtypeStruct

from phijax.core.axes import Axes
from phijax.core.variants import require
from phijax.definitions.norms import log_normaliser, softmax_axes, softmax_axes_grad
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.copies import transposed
from phijax.lowering.cpu.native.kernels.copy.strided import (
    FEW_ROWS,
    around,
    long_rows,
    own_columns,
    require_long_rows,
)

_CYCLES_PER_ROW = 60


def exponentiate_row(x: nl.Pointer, y: nl.Pointer, size: nl.Int) -> nl.Vector:
    """Writes `exp(x - max(x))` in whole vectors, and gives the reciprocal of its sum."""
    peak = nl.reduce_row(x, size, nl.greater, -math.inf)

    def weights(i: nl.Int, count: nl.Int | None) -> list[nl.Vector]:
        y[i] = weight = nl.exp(x.load(i, count) - peak)
        return [weight]

    return 1.0 / nl.sum_row(size, weights)[0]


@nl.kernel
def _softmax_rows(task: nl.Task, x: nl.Floats, y: nl.Floats, *, rows: nl.Int, size: nl.Int) -> None:
    for row in nl.loop(*task.share(rows)):
        factor = exponentiate_row(x + row * size, task.scratch, size)
        for i, count in nl.covering_vectors(size):
            y.store(row * size + i, task.scratch[i] * factor, count)


@nl.kernel
def _softmax_columns(
    task: nl.Task, x: nl.Floats, y: nl.Floats, *, shape: tuple[nl.Int, nl.Int, nl.Int]
) -> None:
    """Along the middle of three axes, the last of which is at least a vector long."""
    outer, size, inner = shape
    weights = task.scratch
    for row, column in own_columns(task, outer, inner):
        first = row * size * inner + column
        peak = nl.Var(-math.inf)
        for i in nl.loop(size):
            weights[i * nl.width()] = value = x[first + i * inner]
            peak.value = nl.greater(peak.value, value)

        def exponentiate(i: nl.Int) -> list[nl.Vector]:
            weights[i * nl.width()] = weight = nl.exp(weights[i * nl.width()] - peak.value)
            return [weight]

        factor = 1.0 / nl.sum_over(size, exponentiate)[0]
        for i in nl.loop(size):
            y[first + i * inner] = weights[i * nl.width()] * factor


@nl.planner(softmax_axes, "floats")
def softmax(result: ShapeDtypeStruct, x: nl.Tensor, axes: Axes) -> nl.Tensor:
    outer, size, inner = shape = around(x.shape, axes)
    if inner > 1:
        require(inner >= nl.width(), "the axes after it are shorter than a vector")
        tasks = nl.count_tasks(x.size // size // nl.width(), 2.0 * x.size)
        return _softmax_columns(x, out=result, tasks=tasks, scratch=size * nl.width(), shape=shape)
    if size < nl.width() and outer > FEW_ROWS:
        columns = transposed(x, 1, outer, size)
        weights = softmax(ShapeDtypeStruct(columns.shape, result.dtype), columns, (1,))
        return transposed(weights, 1, size, outer).reshape(x.shape)
    tasks = nl.count_tasks(outer, 2.0 * x.size + outer * _CYCLES_PER_ROW)
    return _softmax_rows(
        x, out=result, tasks=tasks, scratch=size + nl.width(), rows=outer, size=size
    )


@nl.kernel
def _log_normaliser(
    task: nl.Task, x: nl.Pointer, peaks: nl.Pointer, logs: nl.Pointer, *, rows: nl.Int, size: nl.Int
) -> None:
    for row in nl.loop(*task.share(rows)):
        peak = nl.reduce_row(own := x + row * size, size, nl.greater, -math.inf)
        (total,) = nl.sum_row(size, lambda i, count: [nl.exp(own.load(i, count) - peak)])
        peaks.store_first(row, peak)
        logs.store_first(row, nl.log(total))


@nl.planner(log_normaliser)
def normaliser(result: Sequence[ShapeDtypeStruct], x: nl.Tensor, axes: Axes) -> list[nl.Tensor]:
    rows, size = long_rows(x, axes)
    tasks = nl.count_tasks(rows, x.size + rows * _CYCLES_PER_ROW)
    return _log_normaliser(x, out=list(result), tasks=tasks, rows=rows, size=size)


@nl.kernel
def _softmax_grad(
    task: nl.Task,
    out: nl.Floats,
    out_grad: nl.Floats,
    x_grad: nl.Floats,
    *,
    rows: nl.Int,
    size: nl.Int,
    rescales: bool,
) -> None:
    for row in nl.loop(*task.share(rows)):
        y, g, target = (array + row * size for array in (out, out_grad, x_grad))

        def terms(i: nl.Int, count: nl.Int | None) -> list[nl.Vector]:
            weight = y.load(i, count)
            return [weight * g.load(i, count), weight]

        total, weights = nl.sum_row(size, terms, 2)
        mean = total / weights if rescales else total
        for i, count in nl.covering_vectors(size):
            target.store(i, y.load(i, count) * (g.load(i, count) - mean), count)


@nl.planner(softmax_axes_grad, "floats")
def softmax_grad(
    result: ShapeDtypeStruct, out: nl.Tensor, out_grad: nl.Tensor, axes: Axes, rescales: bool
) -> nl.Tensor:
    rows, size, inner = around(out.shape, axes)
    require(inner == 1, "it is for the last axes")
    require_long_rows(rows, size)
    tasks = nl.count_tasks(rows, 0.3 * out.size + rows * _CYCLES_PER_ROW)
    return _softmax_grad(
        out, out_grad, out=result, tasks=tasks, rows=rows, size=size, rescales=rescales
    )
