"""Lets a plain call on a CPU read large host inputs where they lie, and not from a copy.

The caller may write to them as soon as the call returns. So it waits for its results, and copies
any that is a view of an input.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.conversion import Borrowed
from phijax.core.dtypes import HostArray
from phijax.core.sharding import is_sharded
from phijax.core.transforms import is_within_trace

_LARGE = 2**18  # bytes, whose copy takes longer than these checks


def lend(inputs: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[HostArray]]:
    """The inputs to call with, and those of them that need `given_back`."""
    lends = [type(x) is np.ndarray and x.nbytes >= _LARGE and x.flags.c_contiguous for x in inputs]
    if not any(lends) or is_within_trace() or jax.default_backend() != "cpu":
        return inputs, []
    pairs = list(zip(inputs, lends, strict=True))
    return tuple(x.view(Borrowed) if own else x for x, own in pairs), [x for x, own in pairs if own]


def given_back(lent: list[HostArray], results: list[Any]) -> list[Any]:
    def own(y: Any) -> Any:
        if not isinstance(y, Array):
            return y
        address = 0 if is_sharded(y) else y.block_until_ready().unsafe_buffer_pointer()
        if address and not any(0 <= address - x.ctypes.data < x.nbytes for x in lent):
            return y
        return jnp.copy(y).block_until_ready()

    return list(jax.tree.map(own, results)) if lent else results
