"""The axes along which devices can share out a call of a tuned definition."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from phijax.core.tuned_call import Call
from phijax.core.vmap_folding import Batched, batched_operands

SplitAxes = tuple[int | None, ...]
"""For each operand and then each result: which axis is split, or None if it has no such axis."""


class Split(NamedTuple):
    """Parts of some operands give the same parts of the results, or terms of a sum.

    Attributes:
        operands: The axis, for the arrays of each parameter that has it. A size of 1 broadcasts.
        results: The axis of each result, or of all. With None, or a size of 1, it is a sum.
    """

    operands: Mapping[str, int]
    results: int | Sequence[int | None] | None


Splits = Callable[..., Iterable[Split]]


def along(axes: Iterable[int], *names: str) -> list[Split]:
    """For axes that these parameters and all results have in the same place."""
    return [Split(dict.fromkeys(names, axis), axis) for axis in axes]


def split_axes(call: Call, splits: Splits | None, batched: Batched) -> list[SplitAxes]:
    """Without `splits`, a call is split along its batch."""
    if splits is None:
        first = [0 if has_batch else None for has_batch in batched_operands(call, batched)]
        found = [_without_broadcasts(call, first, 0)]
    else:
        found = [
            _without_broadcasts(call, [*map(split.operands.get, call.parameters)], split.results)
            for split in call.apply(splits, call.operands)
        ]
    return [axes for axes in found if axes]


def _without_broadcasts(
    call: Call, operands: Sequence[int | None], results: int | Sequence[int | None] | None
) -> SplitAxes:
    """It is empty if there is nothing to split, or if the sizes disagree."""
    axes = [
        *operands,
        *(results if isinstance(results, Sequence) else [results] * len(call.results)),
    ]
    arrays = [*call.operands, *call.results]
    sizes = [1 if i is None else x.shape[i] for x, i in zip(arrays, axes, strict=True)]
    if len({*sizes} - {1}) != 1 or max(sizes[: len(operands)], default=1) == 1:
        return ()
    return tuple(None if size == 1 else i for i, size in zip(axes, sizes, strict=True))
