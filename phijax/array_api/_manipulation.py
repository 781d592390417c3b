"""Functions that rearrange or pick elements."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from phijax import ops
from phijax.array_api._from_jax import from_jax
from phijax.core.axes import normal_axis
from phijax.core.errors import ArgumentIndexError, ArgumentValueError, with_error_context
from phijax.core.parameters import read_abstract, read_ints
from phijax.core.value_checks import concrete
from phijax.definitions.indexing import read_index
from phijax.ops import expand as broadcast_to

__all__ = [
    "broadcast_arrays",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flip",
    "moveaxis",
    "permute_dims",
    "repeat",
    "reshape",
    "roll",
    "squeeze",
    "stack",
    "take",
    "take_along_axis",
    "unstack",
]

moveaxis = from_jax(jnp.moveaxis)
reshape = from_jax(jnp.reshape)
squeeze = from_jax(jnp.squeeze)

Axes = int | tuple[int, ...]


@with_error_context
def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Each array in the shape that they broadcast to."""
    return tuple(ops.broadcast_tensors(arrays)) if arrays else ()


@with_error_context
def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """Joins arrays along an axis that they have. With None, they are flattened first."""
    if axis is None:
        return ops.concat([ops.flatten(x) for x in arrays])
    return ops.concat(arrays, axis)


@with_error_context
def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Joins arrays of one shape along a new axis."""
    return ops.stack(arrays, axis)


@with_error_context
def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices along `axis`."""
    return tuple(ops.unstack(x, axis))


@with_error_context
def expand_dims(x: Array, /, axis: Axes = 0) -> Array:
    """Inserts axes of size 1, at these positions of the result."""
    axes = read_ints("axis", axis)
    rank = read_abstract("x", x).ndim + len(axes)
    if not all(-rank <= a < rank for a in axes):
        raise ArgumentIndexError("axis", f"axes in [{-rank}, {rank})", list(axes))
    positions = sorted({a % rank for a in axes})
    if len(positions) < len(axes):
        raise ArgumentValueError("axis", "distinct axes", list(axes))
    return ops.unsqueeze(x, positions)


@with_error_context
def flip(x: Array, /, *, axis: Axes | None = None) -> Array:
    """Reverses the order along these axes, or along all."""
    return ops.flip(
        x, read_ints("axis", range(read_abstract("x", x).ndim) if axis is None else axis)
    )


@with_error_context
def permute_dims(x: Array, /, axes: tuple[int, ...]) -> Array:
    """Axis `i` of the result is axis `axes[i]` of `x`."""
    return ops.transpose(x, axes)


@with_error_context
def roll(x: Array, /, shift: Axes, *, axis: Axes | None = None) -> Array:
    """Moves the elements around each axis. One shift serves for all."""
    shifts, axes = read_ints("shift", shift), None if axis is None else read_ints("axis", axis)
    if axes == ():
        return ops.share_data(x)
    return ops.roll(x, shifts * len(axes) if axes and len(shifts) == 1 else shifts, axes)


@with_error_context
def repeat(x: Array, repeats: Any, /, *, axis: int | None = None, size: int | None = None) -> Array:
    """Repeats each slice along `axis`, or each element. Traced counts need the result's `size`."""
    if isinstance(repeats, int) and size is None:
        return ops.repeat_interleave(x, repeats, axis)
    abstract, counts = read_abstract("x", x), read_index("repeats", repeats)
    length = abstract.size if axis is None else abstract.shape[normal_axis(axis, abstract.ndim)]
    if counts.size == 1:
        known = concrete(counts)
        counts = (counts if known is None else known).reshape(1).repeat(length)
    return ops.repeat_interleave_with_tensor_index(x, counts, axis, size=size)


@with_error_context
def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """The slices along `axis` at a vector of indices. A vector needs no axis."""
    if axis is None and (rank := read_abstract("x", x).ndim) != 1:
        raise ArgumentValueError("axis", f"an axis for an array of rank {rank}", None)
    if len(shape := read_abstract("indices", indices).shape) != 1:
        raise ArgumentValueError("indices", "rank 1", f"shape {list(shape)}")
    return ops.index_select(x, indices, axis or 0)


@with_error_context
def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """The elements at `indices` along `axis`. The other axes broadcast."""
    shape, index = list(read_abstract("x", x).shape), read_index("indices", indices)
    if index.ndim != len(shape):
        raise ArgumentValueError("indices", f"rank {len(shape)}", f"shape {list(index.shape)}")
    axis = normal_axis(axis, len(shape))
    sizes = [shape[a] if n == 1 and a != axis else n for a, n in enumerate(index.shape)]
    return ops.take_along_axis(
        x, index if index.shape == tuple(sizes) else ops.expand(index, sizes), axis
    )
