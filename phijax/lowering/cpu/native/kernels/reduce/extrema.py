"""The extreme of each row, or its first position."""

import math

from jax import ShapeDtypeStruct

from phijax.core.axes import Axes
from phijax.definitions.reduce import extreme_axes, first_extreme
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.strided import long_rows
from phijax.lowering.cpu.native.kernels.reduce.folds import best_positions

_BLOCK = 1024  # floats, of which only the winning ones are read again


def _extreme_of(x: nl.Pointer, size: nl.Int, largest: bool) -> nl.Vector:
    """NaNs are noted apart, so that a step is one instruction and waits for no other."""
    identity, has_nan = -math.inf if largest else math.inf, nl.Var(nl.Mask.of(False))

    def noted(value: nl.Vector) -> nl.Vector:
        has_nan.value |= value.is_nan()
        return value

    def better(best: nl.Vector, value: nl.Vector) -> nl.Vector:
        return nl.select(value > best if largest else value < best, value, best)

    best = nl.reduce_row(x, size, better, identity, noted)
    return nl.select(has_nan.value.any(), math.nan, best)


@nl.kernel
def _extremes(
    task: nl.Task,
    source: nl.Floats,
    y: nl.Pointer,
    *,
    rows: nl.Int,
    size: nl.Int,
    largest: bool,
) -> None:
    """The positions if `y` is of integers, and otherwise the values."""
    combine, identity = (nl.maximum, -math.inf) if largest else (nl.minimum, math.inf)
    for row in nl.loop(*task.share(rows)):
        x, best, winner = source + row * size, nl.Var(identity), nl.Var(0)
        for start in nl.loop(0, size, _BLOCK):
            length, old = nl.minimum(size - start, _BLOCK), best.value
            best.value = combine(old, _extreme_of(x + start, length, largest))
            wins = best.value.differs(old) & ~old.is_nan()
            winner.value = nl.select(wins.any(), start, winner.value)
        if "int" not in y.dtype:
            y.widened().store_first(row, best.value)
            continue
        first, positions = nl.Var(float(_BLOCK)), nl.Var(nl.lane_numbers())
        for i, count in nl.vectors(nl.minimum(size - winner.value, _BLOCK)):
            value = x.load(winner.value + i, count, identity)
            found = nl.select(value.equals(best.value) | value.is_nan(), positions.value, math.inf)
            first.value = nl.select(found < first.value, found, first.value)
            positions.value += float(nl.width())
        y.write(row, winner.value + first.value.reduce(nl.minimum).to_int())


@nl.planner(extreme_axes, "floats")
def extremes_of_rows(
    result: ShapeDtypeStruct, x: nl.Tensor, axes: Axes, largest: bool
) -> nl.Tensor:
    rows, size = long_rows(x, axes)
    tasks = nl.count_tasks(rows, 0.15 * x.size + 40 * rows)
    with nl.interleaved(size if result.dtype == x.dtype else 0):
        return _extremes(x, out=result, tasks=tasks, rows=rows, size=size, largest=largest)


@nl.planner(first_extreme, "floats")
def _positions(result: ShapeDtypeStruct, x: nl.Tensor, axis: int, largest: bool) -> nl.Tensor:
    if math.prod(x.shape[axis + 1 :]) < nl.width():
        return extremes_of_rows(result, x, (axis,), largest)
    return best_positions(result, x, axis, largest)
