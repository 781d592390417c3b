"""Reductions and running reductions of any dtype, which take one term after another."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from phijax.core.axes import Axes
from phijax.core.variants import require
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.strided import around, own_columns

_Sizes = tuple[nl.Int, nl.Int, nl.Int]
_COMBINE: dict[str, Callable[..., nl.Vector]] = {
    "add": operator.add,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "max": nl.maximum,
    "min": nl.minimum,
}


def _lines(task: nl.Task, x: nl.Pointer, y: nl.Pointer, shape: _Sizes) -> Iterator[Any]:
    """For a task's lines along the middle axis: their outer and inner index, and load and store."""
    outer, _, inner = shape
    x, y = (own.view("uint8") if own.dtype == "bool" else own for own in (x, y))
    x = x.widened() if x.dtype in ("bfloat16", "float16") else x
    for has_vectors in nl.branch(inner >= nl.width()):
        if has_vectors:
            for row, column in own_columns(task, outer, inner):
                yield row, column, x.load, y.store
        else:
            for _, row, column in nl.each_pair(*task.share(outer * inner), inner):
                yield row, column, x.broadcast, y.store_first


@nl.kernel
def _fold(
    task: nl.Task, x: nl.Pointer, y: nl.Pointer, *, shape: _Sizes, name: str, is_running: bool
) -> None:
    _, size, inner = shape
    for row, column, load, store in _lines(task, x, y, shape):
        first = row * size * inner + column
        total = nl.Var(load(first))
        for place in nl.loop(first + inner, first + size * inner, inner):
            if is_running:
                store(place - inner, total.value)
            total.value = _COMBINE[name](total.value, load(place))
        store(first + (size - 1) * inner if is_running else row * inner + column, total.value)


@nl.kernel
def _best(task: nl.Task, x: nl.Pointer, y: nl.Pointer, *, shape: _Sizes, largest: bool) -> None:
    """The first NaN beats every number."""
    _, size, inner = shape
    for row, column, load, store in _lines(task, x, y, shape):
        first = row * size * inner + column
        best, winner = nl.Var(load(first)), nl.Var(nl.as_vector(0, "int32"))
        for i in nl.loop(1, size):
            value, old = load(first + i * inner), best.value
            wins = ~(value <= old if largest else value >= old) & ~old.is_nan()
            best.value = nl.select(wins, value, old)
            winner.value = nl.select(wins, i.to_vector("int32"), winner.value)
        store(row * inner + column, nl.convert(winner.value, y.dtype))


def _launch(kernel: Any, result: Any, x: nl.Tensor, axes: Axes, **options: Any) -> nl.Tensor:
    outer, _, inner = shape = around(x.shape, axes)
    cycles = x.size * (0.5 if inner >= nl.width() else 2)
    tasks = nl.count_tasks(outer * nl.ceil_div(inner, nl.width()), cycles)
    with nl.interleaved(inner):
        made: nl.Tensor = kernel(x, out=result, tasks=tasks, shape=shape, **options)
    return made


def fold(x: nl.Tensor, axes: Axes, name: str, is_running: bool) -> nl.Tensor:
    """Along neighbouring axes, which stay with a size of 1 unless it `is_running`."""
    require(x.dtype.kind in "biu" or x.dtype.itemsize > 2, "half precision has no arithmetic")
    shape = [1 if a in axes and not is_running else n for a, n in enumerate(x.shape)]
    return _launch(_fold, nl.Tensor(shape, x.dtype), x, axes, name=name, is_running=is_running)


def best_positions(result: Any, x: nl.Tensor, axis: int, largest: bool) -> nl.Tensor:
    require(x.shape[axis] < 2**31, "the axis is too long")
    return _launch(_best, result, x, (axis,), largest=largest)
