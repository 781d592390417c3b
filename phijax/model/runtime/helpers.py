"""The functions that a graph calls although they stand for no op of its file."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from phijax import ops
from phijax.core.op import host_op
from phijax.core.randomness import key_for_seed

__all__ = ["align", "at_least_1d", "copy", "list_item", "next_key", "seeded_key"]


class Pair(NamedTuple):
    first: Array
    second: Array


@host_op
def copy(x: Any) -> Any:
    return x


@host_op
def list_item(x: Sequence[Array], index: int) -> Array:
    return x[index]


@host_op
def at_least_1d(x: Array) -> Array:
    return x if x.ndim else x[None] if isinstance(x, np.ndarray) else ops.reshape(x, [1])


@host_op
def next_key(key: Array) -> Pair:
    """The key that goes on, and the key of one random op."""
    return Pair(*jax.random.split(key))


@host_op
def seeded_key(seed: Any) -> Array:
    return key_for_seed(seed)


@host_op
def align(x: Array, y: Array, axis: int) -> Pair:
    """Paddle 2's broadcasting, which starts the array of lower rank at `axis` of the other."""
    if x.ndim < y.ndim:
        return Pair(*reversed(align(y, x, axis)))
    if x.ndim == y.ndim or axis + y.ndim == x.ndim:
        return Pair(x, y)
    return Pair(x, ops.reshape(y, (*y.shape, *[1] * x.ndim)[: x.ndim - axis]))
