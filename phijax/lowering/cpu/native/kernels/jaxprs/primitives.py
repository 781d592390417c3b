"""The rules of the primitives that are not elementwise.

A rule takes the type of the first result, views of the operands, and the primitive's parameters.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from phijax.core.dtypes import FLOATING
from phijax.core.eager_kernel import LARGE
from phijax.core.errors import Declined
from phijax.core.variants import require
from phijax.definitions.indexing import take_rows
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.indexing import gather, scatter
from phijax.lowering.cpu.native.kernels.gemm.batches import multiply_batches
from phijax.lowering.cpu.native.kernels.jaxprs.views import View, concatenate, overwrite
from phijax.lowering.cpu.native.kernels.reduce.extrema import extremes_of_rows
from phijax.lowering.cpu.native.kernels.reduce.folds import best_positions, fold
from phijax.lowering.cpu.native.kernels.reduce.sums import sums
from phijax.lowering.cpu.native.language.elementwise import read_elementwise
from phijax.lowering.cpu.native.runtime.launches import can_fuse

_Rule = Callable[..., Any]
_MOST_TERMS = 4096  # of floats that are added one after another
_FEW_FLOATS = 2**20
_FOLDS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or"}
_MODES = lax.GatherScatterMode


def _reshape(result: Any, x: View, dimensions: Any = None, **_: Any) -> View:
    return (x.transposed(dimensions) if dimensions else x).reshaped(result.shape)


def _split(_: Any, x: View, sizes: Sequence[int], axis: int, **__: Any) -> list[View]:
    def part(start: int, size: int) -> View:
        index = [start * (a == axis) for a in range(len(x.shape))]
        return x.sliced(index, (*x.shape[:axis], size, *x.shape[axis + 1 :]))

    return list(map(part, itertools.accumulate(sizes, initial=0), sizes))


def _stack(result: Any, *parts: View, axis: int, **_: Any) -> View:
    shape = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
    return concatenate([x.reshaped(shape) for x in parts], axis)


def _unstack(result: Any, x: View, axis: int, **_: Any) -> list[View]:
    return [part.reshaped(result.shape) for part in _split(None, x, [1] * x.shape[axis], axis)]


def _pad(result: Any, x: View, value: View, padding_config: Any) -> View:
    require(not any(gaps for *_, gaps in padding_config), "it pads between the elements")
    cuts = [(max(-before, 0), max(-after, 0)) for before, after, _ in padding_config]
    shape = tuple(n - sum(cut) for n, cut in zip(x.shape, cuts, strict=True))
    border = value.broadcast(result.shape, ())
    if min(shape, default=1) <= 0:
        return border
    starts = [max(before, 0) for before, _, _ in padding_config]
    return overwrite(border, x.sliced([first for first, _ in cuts], shape), starts)


def _iota(result: Any, dimension: int, **_: Any) -> View:
    nl.prefer(result.shape[dimension] < LARGE, "XLA counts faster than a table is read")
    numbers = np.arange(result.shape[dimension]).astype(result.dtype)
    return View.of(numbers).broadcast(result.shape, [dimension])


def _known_starts(x: View, shape: Sequence[int], starts: Sequence[View]) -> list[int]:
    numbers = [start.tensor.storage.array for start in starts]
    require(all(isinstance(n, np.ndarray) and n.ndim == 0 for n in numbers), "its start varies")
    return [min(max(int(n), 0), a - b) for n, a, b in zip(numbers, x.shape, shape, strict=True)]


def _dynamic_slice(result: Any, x: View, *starts: View, **_: Any) -> Any:
    try:
        return x.sliced(_known_starts(x, result.shape, starts), result.shape)
    except Declined:
        axes = tuple(range(result.ndim))
        numbers = lax.GatherDimensionNumbers(axes, (), axes)
        return gather(result, x, _as_index(starts), numbers, None)


def _dynamic_update_slice(result: Any, x: View, part: View, *starts: View) -> Any:
    try:
        return overwrite(x, part, _known_starts(x, part.shape, starts))
    except Declined:
        axes = tuple(range(result.ndim))
        numbers = lax.ScatterDimensionNumbers(axes, (), axes)
        return scatter(x.in_memory(), _as_index(starts), part.in_memory(), numbers, None, True)


def _as_index(starts: Sequence[View]) -> nl.Tensor:
    return concatenate([x.reshaped((1,)) for x in starts], 0).in_memory()


def _gather(
    result: Any, x: View, index: View, dimension_numbers: Any, mode: Any, fill_value: Any, **_: Any
) -> nl.Tensor:
    fill = fill_value if mode == _MODES.FILL_OR_DROP else None
    return gather(result, x, index.in_memory(), dimension_numbers, fill)


@nl.planner(take_rows, "any")
def _take_rows(result: Any, x: nl.Tensor, index: nl.Tensor) -> nl.Tensor:
    """XLA would work out each row's position again for each of its elements."""
    require(x.dtype in FLOATING, "it is for floats")
    require((size := x.size // len(x)) >= nl.width(), "the rows are shorter than a vector")
    is_slow_in_xla = x.dtype.itemsize < 4 or result.size <= _FEW_FLOATS
    require(is_slow_in_xla or not can_fuse.get(), "XLA copies as fast, and fuses what follows")
    numbers = lax.GatherDimensionNumbers(tuple(range(index.ndim, result.ndim)), (0,), (0,))
    with nl.interleaved(size):
        return gather(result, View.of(x), index.reshape(*index.shape, 1), numbers, np.nan)


def _scatter(
    _: Any, *views: View, dimension_numbers: Any, mode: Any, update_jaxpr: Any, **__: Any
) -> nl.Tensor:
    combine = update_jaxpr and read_elementwise(update_jaxpr)
    x, index, updates = (x.in_memory() for x in views)
    return scatter(x, index, updates, dimension_numbers, combine, mode == _MODES.CLIP)


def _reduce(name: str, result: Any, x: View, axes: Sequence[int], **_: Any) -> nl.Tensor:
    tensor, axes = x.in_memory(), tuple(sorted(axes))
    try:
        require(result.dtype == "float32" and name in ("add", "max", "min"), "it has no kernel")
        if name == "add":
            return sums([result], [None], [tensor], [], axes)[0]
        return extremes_of_rows(result, tensor, axes, name == "max")
    except Declined:
        for _, run in itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0]):
            tensor = _folded(tensor, [axis for _, axis in run], name, is_running=False)
        return tensor.reshape(result.shape)


def _folded(x: nl.Tensor, axes: Sequence[int], name: str, is_running: bool) -> nl.Tensor:
    nl.prefer(False, "XLA's loop is faster")
    rounds = name in ("add", "mul") and x.dtype.kind not in "biu"
    require(
        not rounds or math.prod(x.shape[a] for a in axes) <= _MOST_TERMS, "it would lose digits"
    )
    return fold(x, tuple(axes), name, is_running)


def _reduce_several(_: Any, *views: View, jaxpr: Any, dimensions: Any, **__: Any) -> list[Any]:
    """As `fault_where` makes: each array has one step of its own, and starts from its identity."""
    body, count = jaxpr.jaxpr, len(views) // 2
    pairs = zip(body.invars[:count], body.invars[count:], body.outvars, strict=True)
    steps = [(*step.invars, *step.outvars) for step in body.eqns]
    require(steps == list(pairs), "its arrays depend on each other")
    results = []
    for step, x, start in zip(body.eqns, views[:count], views[count:], strict=True):
        name, first = step.primitive.name, start.tensor.storage.array
        require(name in ("or", "max") and _is_lowest(first), "it has a start of its own")
        shape = [n for a, n in enumerate(x.shape) if a not in dimensions]
        results.append(_reduce(name, nl.Tensor(shape, x.tensor.dtype), x, dimensions))
    return results


def _is_lowest(x: Any) -> bool:
    if not isinstance(x, np.ndarray):
        return False
    return bool(x == {"b": 0, "i": -(2 ** (8 * x.itemsize - 1)), "u": 0}.get(x.dtype.kind, -np.inf))


def _accumulate(name: str, _: Any, x: View, axis: int, reverse: bool) -> View:
    axes = [axis] * reverse
    return View.of(_folded(x.reversed(axes).in_memory(), [axis], name, True)).reversed(axes)


def _position(largest: bool, result: Any, x: View, axes: Sequence[int], **_: Any) -> nl.Tensor:
    return best_positions(result, x.in_memory(), axes[0], largest)


def _dot(result: Any, x: View, y: View, dimension_numbers: Any, **_: Any) -> nl.Tensor:
    require(result.dtype == x.tensor.dtype == y.tensor.dtype == "float32", "it is for float32")

    def matrices(x: View, summed: Sequence[int], batch: Sequence[int]) -> nl.Tensor:
        own = [a for a in range(len(x.shape)) if a not in (*summed, *batch)]
        sizes = [math.prod(x.shape[a] for a in axes) for axes in (batch, own, summed)]
        return x.transposed([*batch, *own, *summed]).in_memory().reshape(sizes)

    left, right = map(matrices, (x, y), *dimension_numbers)
    product: Any = nl.Tensor((*left.shape[:2], right.shape[1]), "float32")
    return multiply_batches(product, left, right, True).reshape(result.shape)


MOVES: dict[str, _Rule] = {
    "broadcast_in_dim": lambda out, x, **p: x.broadcast(out.shape, p["broadcast_dimensions"]),
    "reshape": _reshape,
    "rev": lambda _, x, dimensions: x.reversed(dimensions),
    "slice": lambda out, x, **p: x.sliced(p["start_indices"], out.shape, p["strides"]),
    "squeeze": lambda out, x, **_: x.reshaped(out.shape),
    "tile": lambda _, x, reps: x.tiled(reps),
    "transpose": lambda _, x, permutation: x.transposed(permutation),
}
"""They take one array, and only choose among its elements."""

COPIES: dict[str, _Rule] = {
    "concatenate": lambda _, *parts, dimension: concatenate(parts, dimension),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "iota": _iota,
    "pad": _pad,
    "split": _split,
    "stack": _stack,
    "unstack": _unstack,
}

GENERAL: dict[str, _Rule] = {
    **{f"reduce_{own}": functools.partial(_reduce, name) for own, name in _FOLDS.items()},
    **{f"cum{own}": functools.partial(_accumulate, _FOLDS[own]) for own in ("sum", "prod")},
    **{f"scatter{kind}": _scatter for kind in ("", "-add", "_add", "-mul", "-max", "-min")},
    "argmax": functools.partial(_position, True),
    "argmin": functools.partial(_position, False),
    "dot_general": _dot,
    "gather": _gather,
    "reduce": _reduce_several,
}
"""Their kernels spare a compilation, but are no faster than what XLA compiles."""
