"""Lets an op or a model on a CPU read large NumPy inputs where they lie, and not from a copy.

The caller may write to them as soon as the call returns. So it waits for its results, and copies
any that is a view of an input.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.conversion import Borrowed, address_of
from phijax.core.transforms import is_within_trace

_LARGE = 2**18  # bytes, whose copy takes longer than these checks


def is_worth_lending(x: Any) -> bool:
    return type(x) is np.ndarray and x.nbytes >= _LARGE


def call_on_lent(function: Callable[..., Any], *inputs: Any) -> Any:
    """`function(*inputs)`, with `Borrowed` views for the large arrays."""
    given, lent = list(inputs), []
    for i, x in enumerate(inputs):
        if is_worth_lending(x) and x.flags.c_contiguous:
            given[i] = x.view(Borrowed)
            lent.append(range(start := address_of(x), start + x.nbytes))
    if not lent or is_within_trace() or jax.default_backend() != "cpu":
        return function(*inputs)
    results, structure = jax.tree.flatten(function(*given))
    return jax.tree.unflatten(structure, [_apart_from(lent, y) for y in results])


def _apart_from(lent: list[range], y: Any) -> Any:
    if not isinstance(y, Array):
        return y
    is_whole = isinstance(y.block_until_ready().device, jax.Device)
    parts = [y] if is_whole else [shard.data for shard in y.addressable_shards]
    is_view = any(x.unsafe_buffer_pointer() in memory for x in parts for memory in lent)
    return jnp.copy(y).block_until_ready() if is_view else y
