"""Writing slices. Their bounds are Python's, and may be traced."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.axes import Axes, normal_axes
from phijax.core.compat import Tracer
from phijax.core.dtypes import INTEGER, canonical, check_dtype, widen_half
from phijax.core.errors import ArgumentIndexError, ArgumentValueError, ErrorTemplate
from phijax.core.op import host_op, op
from phijax.core.parameters import (
    Checked,
    Filler,
    Indices,
    Ints,
    Operand,
    Tensor,
    read_int,
    read_ints,
)
from phijax.core.shapes import Shape, as_shape, broadcast_into
from phijax.core.size_arithmetic import moving
from phijax.core.symbols import slice_limits
from phijax.core.transforms import has_tracer
from phijax.core.value_checks import report_fault
from phijax.core.width import converted
from phijax.definitions.windows import along_axis
from phijax.ops.manipulation.slicing import Region, check_lengths, region_of, unit_axes

__all__ = ["set_value", "set_value_with_tensor"]

_OPEN_END = 2**63 - 1


@host_op
def set_value(
    x: Operand,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints,
    none_axes: Ints,
    shape: Ints,
    values: Tensor,
) -> Array:
    """`set_value_with_tensor` for a flat list of `values`, which are given `shape`.

    Example:
        >>> px.set_value([1, 2, 3, 4], [0], [4], [2], [0], [], [], [2], [8, 9])
        Array([8, 2, 9, 4], dtype=int32)
    """
    return _set(x, values, starts, ends, steps, axes, decrease_axes, none_axes, shape)


@host_op
def set_value_with_tensor(
    x: Operand,
    values: Filler,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints = (),
    none_axes: Ints = (),
) -> Array:
    """A copy of `x` whose `x[start:end:step]` along each of `axes` is `values`, cast to its dtype.

    Args:
        values: It broadcasts to the slice as Python's indexing would shape it.
        starts: One for each of `axes`, as are `ends` and `steps`. Starts and ends may be traced,
            as for a cache of fixed size. What then lies outside `x` or the slice is not written.
        decrease_axes: Those that had an integer index, and so are no axes of the slice.
        none_axes: Where the slice has new axes, for an index of None.

    Returns:
        An array with the shape and dtype of `x`.

    Example:
        >>> px.set_value_with_tensor([[1, 2], [3, 4]], [8, 9], [1], [2], [1], [1], [1])
        Array([[1, 8],
               [3, 9]], dtype=int32)
        >>> import jax
        >>> write = jax.jit(lambda x, i: px.set_value_with_tensor(x, [8, 9], i, i + 2, 1, 0))
        >>> write(jnp.zeros(4, int), 1)
        Array([0, 8, 9, 0], dtype=int32)
    """
    return _set(x, values, starts, ends, steps, axes, decrease_axes, none_axes, None)


def _set(x: Any, values: Any, starts: Any, ends: Any, steps: Ints, axes: Ints, *form: Any) -> Array:
    if not has_tracer((starts, ends)):
        return _set_within(x, values, starts, ends, steps, axes, *form)
    starts, ends = _read_bounds("starts", starts), _read_bounds("ends", ends)
    check_lengths(len(read_ints("axes", axes)), starts=starts, ends=ends)
    is_traced = tuple(has_tracer(pair) for pair in zip(starts, ends, strict=True))
    fixed = tuple(
        (0, _OPEN_END) if traced else (start, end)
        for start, end, traced in zip(starts, ends, is_traced, strict=True)
    )
    firsts, lasts = (list(map(_as_operand, bounds)) for bounds in (starts, ends))
    return _set_between(x, values, firsts, lasts, fixed, is_traced, steps, axes, *form)


def _read_bounds(name: str, bounds: Any) -> list[Any]:
    if not isinstance(bounds, list | tuple):
        bounds = list(bounds.ravel()) if isinstance(bounds, Tracer) else read_ints(name, bounds)
    for bound in (x for x in bounds if isinstance(x, Tracer)):
        check_dtype(INTEGER, **{name: bound})
        if bound.size != 1:
            raise ArgumentValueError(name, "one integer for each axis", list(bound.shape))
    return [x.reshape(()) if isinstance(x, Tracer) else read_int(name, x) for x in bounds]


def _as_operand(bound: Any) -> Any:
    limit = np.iinfo(canonical("int64")).max
    return max(-limit, min(bound, limit)) if isinstance(bound, int) else bound


@op(on_sizes=moving("x", "values"))
def _set_within(
    x: Operand,
    values: Filler,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints,
    none_axes: Ints,
    shape: Ints | None,
) -> Array:
    region = region_of(x, axes, starts, ends, steps, "steps")
    sizes = _shape_of(x, region)
    dropped = unit_axes(sizes, decrease_axes, "decrease_axes")
    block = _block(_with_shape(values, shape), x, sizes, dropped, none_axes)
    if any(part.step not in (None, 1) for part in region) or not block.size:
        return x.at[region].set(block)
    corner = [slice_limits(part.start, None, n)[0] for part, n in zip(region, x.shape, strict=True)]
    return lax.dynamic_update_slice(x, block, corner)


@op
def _set_between(
    x: Operand,
    values: Filler,
    starts: Indices,
    ends: Indices,
    fixed: Checked[tuple[tuple[int, int], ...]],
    is_traced: Checked[tuple[bool, ...]],
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints,
    none_axes: Ints,
    shape: Ints | None,
) -> Array:
    """Along a traced axis, the shape of `values` says how many elements are written.

    Where they broadcast, the slice may have any length, so a mask of the whole axis picks them.
    """
    lows, highs = zip(*fixed, strict=True)
    sizes = list(_shape_of(x, region_of(x, axes, lows, highs, steps, "steps")))
    values = _with_shape(values, shape)
    dropped = normal_axes(decrease_axes, x.ndim, "decrease_axes")
    order = _axes_of_slice(x.ndim, dropped, none_axes)
    lengths = dict(zip(order[::-1], values.shape[::-1], strict=False))
    positions, masks = {}, []
    for i, axis in enumerate(normal_axes(axes, x.ndim, "axes")):
        size, step, length = x.shape[axis], int(steps[i]), lengths.get(axis, 1)
        if not is_traced[i]:
            positions[axis] = _clamped(starts[i], step, size) + step * jnp.arange(sizes[axis])
        elif axis in dropped:
            positions[axis], sizes[axis] = _one_position(starts[i], size), 1
        elif length == 1:
            masks.append(along_axis(_mask(starts[i], ends[i], step, size), axis, x.ndim))
            sizes[axis] = size
        else:
            positions[axis] = _positions(starts[i], ends[i], step, size, length)
            sizes[axis] = length
    unit_axes(tuple(sizes), decrease_axes, "decrease_axes")
    return _write(x, _block(values, x, tuple(sizes), dropped, none_axes), positions, masks)


def _write(x: Array, block: Array, positions: dict[int, Array], masks: Sequence[Array]) -> Array:
    """Writes `block` at these positions along each axis, where all masks hold."""
    if x.size == 0:
        return x
    axes = range(min(positions, default=0), max(positions, default=-1) + 1)
    vectors = [positions.get(axis, jnp.arange(x.shape[axis])) for axis in axes]
    grid = [along_axis(vector, i, len(axes)) for i, vector in enumerate(vectors)]
    at = x.at[(slice(None),) * axes.start + tuple(grid)]
    for mask in masks:
        block = jnp.where(mask, block, at.get(mode="fill", fill_value=0, unique_indices=True))
    return at.set(block, mode="drop", unique_indices=True) if positions else block


def _from_front(bound: Array, size: int) -> Array:
    if bound.dtype.kind == "u":
        largest = min(np.iinfo(bound.dtype).max, np.iinfo(canonical("int64")).max)
        bound = jnp.minimum(bound, np.array(largest, bound.dtype))
    bound = bound.astype(int)
    return jnp.where(bound < 0, bound + size, bound)


def _clamped(bound: Array, step: int, size: int) -> Array:
    before = int(step < 0)
    return jnp.clip(_from_front(bound, size), -before, jnp.asarray(size - before))


def _is_between(at: Array, first: Array, end: Array, step: int) -> Array:
    return (first <= at) & (at < end) if step > 0 else (first >= at) & (at > end)


def _mask(start: Array, end: Array, step: int, size: int) -> Array:
    first, end, positions = _clamped(start, step, size), _clamped(end, step, size), jnp.arange(size)
    return _is_between(positions, first, end, step) & ((positions - first) % step == 0)


def _positions(start: Array, end: Array, step: int, size: int, length: int) -> Array:
    """Where each of `length` values goes, or `size` for one that is not written."""
    first, end = _clamped(start, step, size), _clamped(end, step, size)
    count = jnp.maximum(-((first - end) // step), 0)
    expected = f"a slice of {length} elements, as values has"
    error = ErrorTemplate(ArgumentValueError, "starts and ends", expected)
    report_fault(count != length, count, error)
    # A slice that starts outside the axis must not move the values to its edge.
    origin = jnp.where(count == length, first, _from_front(start, size))
    positions = origin + step * jnp.arange(length)
    return jnp.where(_is_between(positions, first, end, step), positions, size)


def _one_position(index: Array, size: int) -> Array:
    position = _from_front(index, size)
    is_outside = (position < 0) | (position >= size)
    error = ErrorTemplate(ArgumentIndexError, "starts", f"indices in [{-size}, {size})")
    report_fault(is_outside, index, error)
    return jnp.where(is_outside, size, position)[None]


def _shape_of(x: Array, region: Region) -> Shape:
    shape: Shape = jax.eval_shape(lambda: x[region]).shape
    return shape


def _with_shape(values: Array, shape: Ints | None) -> Array:
    if shape is not None and values.size != math.prod(as_shape(shape)):
        raise ArgumentValueError("values", f"as many as shape {list(shape)} has", values.size)
    return values if shape is None else values.reshape(as_shape(shape))


def _axes_of_slice(rank: int, dropped: Axes, none_axes: Ints) -> list[int | None]:
    """For each axis that Python's indexing would give, that of `x`, or None for a new one."""
    axes: list[int | None] = [*range(rank)]
    for axis in sorted(as_shape(none_axes)):
        axes.insert(axis, None)
    return [axis for axis in axes if axis not in dropped]


def _block(values: Array, x: Array, sizes: Shape, dropped: Axes, none_axes: Ints) -> Array:
    """`values` with the dtype of `x`, and the `sizes` of the slice along all of its axes."""
    axes = _axes_of_slice(x.ndim, dropped, none_axes)
    indexed = tuple(1 if axis is None else sizes[axis] for axis in axes)
    block = broadcast_into(indexed, "values", widen_half(converted("values", values, x.dtype)))
    return block.reshape(sizes).astype(x.dtype)
