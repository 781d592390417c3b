"""Folds the axis that `jax.vmap` maps into the batch axis that a definition already has."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from phijax.core.tuned_call import Call

Batched = tuple[str, ...] | Callable[..., tuple[str, ...]]


def fold_into_batch(
    function: Callable[..., Any],
    call: Call,
    batched: Batched,
    arrays: Sequence[Array],
    axes: Sequence[int | None],
) -> list[Array] | None:
    """The results with the mapped axis first, or None if an array without a batch is mapped."""
    first, follows = call.results[0], batched_operands(call, batched)
    if any(axis is not None and not own for axis, own in zip(axes, follows, strict=True)):
        return None
    count = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)

    def folded(x: Array, axis: int | None) -> Array:
        x = x[None] if axis is None else jnp.moveaxis(x, axis, 0)
        return lax.collapse(jnp.broadcast_to(x, (count, first.shape[0], *x.shape[2:])), 0, 2)

    operands = [
        folded(x, axis) if has_batch and (axis is not None or len(x) == first.shape[0]) else x
        for x, axis, has_batch in zip(arrays, axes, follows, strict=True)
    ]
    results = jax.tree.leaves(call.apply(function, operands))
    return [x.reshape(count, *own.shape) for x, own in zip(results, call.results, strict=True)]


def batched_operands(call: Call, batched: Batched) -> list[bool]:
    """Whether each operand has the first axis of the result."""
    names = call.apply(batched, call.operands) if callable(batched) else batched
    return [
        name in names and x.ndim >= call.results[0].ndim > 1
        for name, x in zip(call.parameters, call.operands, strict=True)
    ]
