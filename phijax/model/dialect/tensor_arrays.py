"""Tensor arrays: the lists in which Paddle's loops collect results."""

import dataclasses
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax import ops
from phijax.core.compat import Tracer
from phijax.core.dtypes import canonical
from phijax.core.errors import ArgumentIndexError, TracedValueError
from phijax.core.op import host_op
from phijax.core.parameters import Ints, read_int, read_ints
from phijax.core.symbols import has_symbols, sizes_array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TensorArray:
    """A list of arrays.

    Attributes:
        items: A tuple, or after a scan one array with the items along its first axis. A write
            beyond the end leaves None for the items that it skips.
        filled: Within a scan, where `items` has room for those to come, how many there are.
    """

    items: Any = ()
    filled: Array | None = None

    @property
    def length(self) -> Any:
        """Within a scan, that of all its room."""
        return len(self.items) if isinstance(self.items, tuple) else self.items.shape[0]

    def stacked(self) -> Array:
        if not isinstance(self.items, tuple):
            return jnp.asarray(self.items)
        kinds = {None if item is None else (item.shape, item.dtype) for item in self.items}
        if len(kinds) != 1 or None in kinds:
            raise TracedValueError("array", "items of one shape, to be indexed freely", "others")
        return ops.stack(list(self.items))

    def with_room(self, capacity: int) -> "TensorArray":
        """The form that a scan can carry."""
        items = self.stacked()
        room = [(0, capacity - items.shape[0])] + [(0, 0)] * (items.ndim - 1)
        return TensorArray(jnp.pad(items, room), jnp.asarray(items.shape[0], "int32"))

    def listed(self) -> tuple[Any, ...]:
        if self.filled is not None:
            raise TracedValueError("array", "a concrete length", "a traced one")
        return self.items if isinstance(self.items, tuple) else tuple(ops.unbind(self.items))


class Joined(NamedTuple):
    out: Array
    out_index: Any


class Popped(NamedTuple):
    array: TensorArray
    out: Array


@host_op
def create_array(dtype: Any = None) -> TensorArray:
    return TensorArray()


@host_op
def array_length(x: TensorArray) -> Any:
    return sizes_array([x.length]) if x.filled is None else x.filled.reshape(1)


@host_op
def array_read(array: TensorArray, i: Any) -> Any:
    if array.filled is not None:
        i = jnp.where(i < 0, i + array.filled, i)
    elif isinstance(array.items, tuple) and not isinstance(i, Tracer):
        return _written(array.items, _position(i, len(array.items), len(array.items)))
    return ops.squeeze(ops.index_select(array.stacked(), ops.reshape(i, [1])), [0])


@host_op
def array_write(array: TensorArray, x: Any, i: Any) -> TensorArray:
    if array.filled is None:
        items = array.listed()
        position = _position(i, len(items), sys.maxsize)
        skipped = (None,) * (position - len(items))
        return TensorArray((*items[:position], *skipped, x, *items[position + 1 :]))
    if (x.shape, canonical(x.dtype)) != (array.items.shape[1:], array.items.dtype):
        raise TracedValueError("x", "the shape of the other items", list(x.shape))
    index = jnp.reshape(i, ()).astype("int32")
    index = jnp.where(index < 0, index + array.filled, index)
    return TensorArray(array.items.at[index].set(x), jnp.maximum(array.filled, index + 1))


@host_op
def array_pop(input: TensorArray, index: int = -1) -> Popped:
    items = list(input.listed())
    item = items.pop(_position(index, len(items), len(items)))
    return Popped(TensorArray(tuple(items)), item)


@host_op
def array_to_tensor(x: TensorArray, axis: int = 0, use_stack: bool = False) -> Joined:
    """The items stacked or concatenated, and the size of each along `axis`."""
    if isinstance(x.items, tuple) or x.filled is not None:
        listed = x.listed()
        items = [_written(listed, i) for i in range(len(listed))]
        out = (ops.stack if use_stack else ops.concat)(items, axis)
        return Joined(out, sizes_array([1 if use_stack else y.shape[axis] for y in items], "int32"))
    first = axis % (x.items.ndim if use_stack else x.items.ndim - 1)
    out, size = jnp.moveaxis(x.items, 0, first), 1 if use_stack else x.items.shape[first + 1]
    sizes = (jnp if has_symbols((x.length, size)) else np).full(x.length, size, "int32")
    return Joined(out if use_stack else ops.flatten(out, first, first + 1), sizes)


@host_op
def slice_array(input: TensorArray, starts: Ints, ends: Ints) -> TensorArray:
    (start,), (end,) = read_ints("starts", starts), read_ints("ends", ends)
    return TensorArray(input.listed()[start:end])


@host_op
def slice_array_dense(input: TensorArray, starts: Any) -> Any:
    return array_read(input, starts[0] if isinstance(starts, list) else starts)


def _written(items: tuple[Any, ...], position: int) -> Any:
    if items[position] is None:
        raise ArgumentIndexError("array", "an item that was written", f"none at {position}")
    return items[position]


def _position(index: Any, length: int, limit: int) -> int:
    position: int = read_int("i", index)
    if not -length <= position < limit:
        raise ArgumentIndexError("i", f"an index into {length} items", position)
    return position + length if position < 0 else position
