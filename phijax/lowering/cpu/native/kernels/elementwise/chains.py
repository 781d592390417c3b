"""Chains of elementwise ops, over operands that broadcast."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from jax import ShapeDtypeStruct

from phijax.core.variants import require
from phijax.definitions.fused_layers import Repeats, fused_elementwise, repeat_counts
from phijax.definitions.storage import NARROW
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.ir.conversions import has_vectors
from phijax.lowering.cpu.native.kernels.copy.copies import copy_along
from phijax.lowering.cpu.native.kernels.copy.strided import (
    Axis,
    Nest,
    as_nest,
    broadcast_axes,
    merged,
    strides_of,
    walk,
)

_FEW_FLOATS = 2**13
_MOST_PERIODS = 64


@nl.kernel
def _chain(
    task: nl.Task,
    operands: tuple[nl.Pointer, ...],
    result: nl.Pointer,
    *flags: nl.Pointer,
    nest: Nest,
    starts: tuple[nl.Int, ...],
    function: nl.Elementwise,
    watch: nl.Elementwise | None,
    varies: tuple[bool, ...],
    widens: bool,
) -> None:
    """`varies` tells which operands are not broadcast along the last axis."""
    arrays = [*(x + start for x, start in zip(operands, starts, strict=True)), result]
    arrays = [x.widened() if widens else x for x in arrays]
    seen = nl.Var(nl.Mask.of(False))
    for (size,), (*xs, y) in walk(task.number, task.total, nest, arrays):
        fixed = [None if own else x.broadcast(0) for x, own in zip(xs, varies, strict=True)]
        for i, count in nl.covering_vectors(size):
            values = [x.load(i, count) if v is None else v for x, v in zip(xs, fixed, strict=True)]
            y.store(i, function(*values), count)
            if watch:
                holds = cast(nl.Mask, watch(*values))
                seen.value |= holds if count is None else holds & nl.first_lanes(count)
    for own in flags:
        own.view("uint8").write(task.number, nl.select(seen.value.any(), 1, 0))


def _lengthened(
    operands: Sequence[nl.Tensor], axes: list[Axis], starts: Sequence[int]
) -> tuple[list[nl.Tensor], list[Axis], list[int]]:
    """Writes out the broadcast operands along the last two axes, so that those merge."""
    *outer, rows, last = axes
    if (periods := math.gcd(rows.size, _MOST_PERIODS)) >= nl.width():
        outer.append(Axis(rows.size // periods, tuple(periods * s for s in rows.strides)))
        rows = rows._replace(size=periods)
    sizes, strides = zip(*outer, rows, last, strict=True)
    arrays, firsts = list(operands), list(starts)
    layouts = [list(own) for own in zip(*strides, strict=True)]
    for i, (x, old) in enumerate(zip(operands, layouts[:-1], strict=True)):
        if old[-2] != old[-1] * last.size:
            shape = (*(n if s else 1 for n, s in zip(sizes, old[:-2], strict=False)), *sizes[-2:])
            layouts[i] = [s if n > 1 else 0 for n, s in zip(shape, strides_of(shape), strict=True)]
            copied = merged(list(map(Axis, shape, zip(old, layouts[i], strict=True))))
            arrays[i] = copy_along(ShapeDtypeStruct(shape, x.dtype), x, copied, starts[i])
            firsts[i] = 0
    return arrays, merged(list(map(Axis, sizes, zip(*layouts, strict=True)))), firsts


@nl.planner(fused_elementwise, "any")
def chain(
    result: ShapeDtypeStruct,
    function: Callable[..., Any],
    operands: Sequence[nl.Tensor],
    repeats: Repeats = None,
    dtype: Any = None,
) -> nl.Tensor:
    dtypes = {result.dtype.name, *(x.dtype.name for x in operands)}
    widens = (
        dtype is not None
        and dtypes <= {"float32", *NARROW}
        and all(map(has_vectors, map(np.dtype, dtypes)))
    )
    require(widens or dtypes == {"float32"}, "it is for float32")
    traced = nl.trace_elementwise(function, len(operands))
    if traced.result == 0 and operands[0].shape == result.shape and len(dtypes) == 1:
        return operands[0]  # as the gradient of a sum does
    return broadcast_chain(result, traced, operands, repeats, widens)


def broadcast_chain(
    result: Any,
    function: nl.Elementwise,
    operands: Sequence[nl.Tensor],
    repeats: Repeats = None,
    widens: bool = False,
) -> nl.Tensor:
    shapes, counts = [x.shape for x in operands], repeat_counts(operands, repeats)
    axes = broadcast_axes(result.shape, strides_of(result.shape), shapes, counts)
    starts = [0] * len(operands)
    return cast(nl.Tensor, launch_chain(result, function, operands, axes, starts, widens=widens))


def launch_chain(
    result: ShapeDtypeStruct,
    function: nl.Elementwise,
    operands: Sequence[nl.Tensor],
    axes: list[Axis],
    starts: Sequence[int],
    watch: nl.Elementwise | None = None,
    widens: bool = False,
) -> Any:
    """Of any dtypes. Along the last axis, each operand has a stride of 0 or 1.

    With a condition to `watch`, it also gives whether that held anywhere, for each task.
    If it `widens`, the function is one of float32, whatever the arrays are.
    """
    if result.size > _FEW_FLOATS and axes[-1].size < nl.width():
        operands, axes, starts = _lengthened(operands, axes, starts)
    nest = as_nest(axes, len(operands) + 1)
    tasks = nl.count_tasks(
        result.size, result.size / nl.width() * (function.cycles + len(operands) + 1)
    )
    varies = tuple(map(bool, nest.strides[-1][:-1]))
    return _chain(
        tuple(operands),
        out=(result, nl.Tensor((tasks,), bool)) if watch else result,
        tasks=tasks,
        nest=nest,
        starts=tuple(starts),
        function=function,
        watch=watch,
        varies=varies,
        widens=widens,
    )
