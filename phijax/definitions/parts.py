"""Splitting, joining and adding any number of arrays, in programs that compile quickly.

XLA's time to compile one operation grows with the square of its operands, but it compiles equal
operations once. So very many parts go in groups, which a barrier keeps it from merging.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.shapes import Shape
from phijax.core.sharding import vary_together
from phijax.core.tuning import tuned

FEW_PARTS = 32
_MOST_UNGROUPED = 128


def in_groups(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[start : start + FEW_PARTS] for start in range(0, len(items), FEW_PARTS)]


def join_parts(parts: Sequence[Array], axis: int) -> Array:
    return lax.concatenate(parts, axis) if len(parts) <= _MOST_UNGROUPED else join_many(parts, axis)


def joined(parts: Sequence[Any], axis: int) -> ShapeDtypeStruct:
    """The type of their concatenation."""
    shape, length = parts[0].shape, sum(x.shape[axis] for x in parts)
    return ShapeDtypeStruct((*shape[:axis], length, *shape[axis + 1 :]), parts[0].dtype)


@tuned(result=joined)
def join_many(parts: Sequence[Array], axis: int) -> Array:
    groups = [lax.concatenate(group, axis) for group in in_groups(parts)]
    return join_parts(lax.optimization_barrier(groups), axis)


def add_parts(parts: Sequence[Array]) -> Array:
    """From the first to the last."""
    return functools.reduce(jnp.add, parts) if len(parts) <= _MOST_UNGROUPED else add_many(parts)


@tuned(result=lambda parts: parts[0])
def add_many(parts: Sequence[Array]) -> Array:
    """XLA fuses sums across a barrier, so these take a loop."""
    first, *others = vary_together(parts)
    stacked = join_parts([part[None] for part in others], 0)
    return lax.scan(lambda total, part: (total + part, None), first, stacked)[0]


def split_parts(x: Array, sizes: Shape, axis: int) -> list[Array]:
    return (
        list(lax.split(x, sizes, axis)) if len(sizes) <= FEW_PARTS else split_many(x, sizes, axis)
    )


@tuned
def split_many(x: Array, sizes: Shape, axis: int) -> list[Array]:
    if len(sizes) <= _MOST_UNGROUPED:
        return list(lax.split(x, sizes, axis))
    groups = in_groups(sizes)
    pieces = lax.optimization_barrier(split_parts(x, tuple(map(sum, groups)), axis))
    pairs = zip(pieces, groups, strict=True)
    return [part for piece, group in pairs for part in lax.split(piece, group, axis)]
