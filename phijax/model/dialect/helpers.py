"""The functions that a graph calls although they stand for no op of its file."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from phijax import ops
from phijax.core.op import host_op
from phijax.core.parameters import Ints, read_ints, read_number
from phijax.core.randomness import key_for_seed
from phijax.core.symbols import is_symbol, sizes_array
from phijax.core.tuned_call import is_abstract
from phijax.core.variants import require
from phijax.definitions.draws import split_key
from phijax.definitions.symbolic import scaled_size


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
def reshape_channels_last(x: Array, shape: Ints) -> Array:
    """`reshape`, where both `x` and the result have their second axis moved to the end."""
    images, *sizes, channels = x.shape
    new = ops.reshape(ops.reshape(x, (images, channels, *sizes)), shape).shape
    if new[:2] == (images, channels):
        return ops.reshape(x, (images, *new[2:], channels))
    require(not is_abstract(x), "it transposes")
    planes = ops.reshape(ops.transpose(x, (0, x.ndim - 1, *range(1, x.ndim - 1))), new)
    return ops.transpose(planes, (0, *range(2, len(new)), 1))


@host_op
def minus_one_if_empty(x: Array) -> Array:
    """How NMS says that it found nothing, where it gives no indices."""
    return x if len(x) else ops.full([1, 1], -1, x.dtype)


@host_op
def next_key(key: Array) -> Pair:
    """The key that goes on, and the key of one random op."""
    return Pair(*split_key(key))


@host_op
def seeded_key(seed: Any) -> Array:
    return key_for_seed(seed)


@host_op
def scaled_sizes(shape: Any, scale: Any, data_format: str = "NCHW") -> Any:
    """The spatial sizes of `shape` times `scale`, in float32: 10 by 0.7 is 7, and in doubles 6."""
    sizes = read_ints("shape", shape[2:] if data_format.startswith("NC") else shape[1:-1])
    items = scale if isinstance(scale, list) else [*ops.flatten(scale)]
    factors = np.array([read_number("scale", item) for item in items], "float32")
    pairs = zip(sizes, np.broadcast_to(factors, len(sizes)), strict=True)
    return sizes_array([scaled_in_float32(size, factor) for size, factor in pairs])


def scaled_in_float32(size: Any, factor: Any) -> Any:
    if is_symbol(size):
        return scaled_size(size, factor)
    return int(np.float32(size) * np.float32(factor))


@host_op
def align(x: Array, y: Array, axis: int) -> Pair:
    """Paddle 2's broadcasting, which starts the array of lower rank at `axis` of the other."""
    if x.ndim < y.ndim:
        return Pair(*reversed(align(y, x, axis)))
    if x.ndim == y.ndim or axis + y.ndim == x.ndim:
        return Pair(x, y)
    return Pair(x, ops.reshape(y, (*y.shape, *[1] * x.ndim)[: x.ndim - axis]))
