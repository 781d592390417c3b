"""Slices as graphs have them. `x[i]` is `x[i:i + 1]` without that axis, and `i` may be traced."""

import builtins
import sys
from typing import Any

import jax.numpy as jnp
from jax import Array

from phijax import ops
from phijax.core.compat import Tracer
from phijax.core.op import host_op
from phijax.core.parameters import Ints, read_ints
from phijax.core.symbols import has_symbols
from phijax.model.dialect.tensor_arrays import TensorArray, slice_array, slice_array_dense


@host_op
def slice(
    input: Any,
    axes: Ints,
    starts: Ints,
    ends: Ints,
    infer_flags: Ints = (),
    decrease_axis: Ints = (),
) -> Any:
    if isinstance(input, TensorArray):  # in Paddle 2
        is_item = len(decrease_axis) > 0
        return slice_array_dense(input, starts) if is_item else slice_array(input, starts, ends)
    input, starts, ends = _take_indices(input, axes, starts, ends, decrease_axis)
    return ops.slice(input, axes, starts, ends, infer_flags, decrease_axis)


@host_op
def strided_slice(
    x: Any,
    axes: Ints,
    starts: Ints,
    ends: Ints,
    strides: Ints,
    decrease_axis: Ints = (),
    from_paddle_2: bool = False,
) -> Any:
    ends = _as_python_ends(ends, strides) if from_paddle_2 else ends
    if isinstance(x, TensorArray):  # in Paddle 2
        if len(decrease_axis):
            return slice_array_dense(x, starts)
        bounds = map(read_ints, ("starts", "ends", "strides"), (starts, ends, strides))
        return TensorArray(x.listed()[builtins.slice(*(bound[0] for bound in bounds))])
    x, starts, ends = _take_indices(x, axes, starts, ends, decrease_axis)
    out = ops.strided_slice(x, axes, starts, ends, strides)
    return ops.squeeze(out, decrease_axis) if len(decrease_axis) else out


@host_op
def set_value(
    x: Array,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints,
    none_axes: Ints,
    shape: Ints,
    values: Any,
    from_paddle_2: bool = False,
) -> Array:
    block = ops.assign_value(None, shape, x.dtype, values)
    return set_value_with_tensor(
        x, block, starts, ends, steps, axes, decrease_axes, none_axes, from_paddle_2
    )


@host_op
def set_value_with_tensor(
    x: Array,
    values: Array,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints = (),
    none_axes: Ints = (),
    from_paddle_2: bool = False,
) -> Array:
    ends = _as_python_ends(ends, steps) if from_paddle_2 else ends
    starts, ends = _items("starts", starts), _items("ends", ends)
    for i, axis in enumerate(read_ints("axes", axes)):
        if axis in decrease_axes and _is_last(starts[i]):
            ends[i] = sys.maxsize
    return ops.set_value_with_tensor(x, values, starts, ends, steps, axes, decrease_axes, none_axes)


def _as_python_ends(ends: Ints, steps: Ints) -> list[Any]:
    """In Paddle 2, a backward slice that ends at -1 runs through the first element."""

    def backward(end: Any) -> Any:
        if isinstance(end, Tracer):
            return jnp.where(end == -1, jnp.iinfo(end.dtype).min, end)
        return -sys.maxsize if _is_last(end) else end

    pairs = zip(_items("ends", ends), read_ints("steps", steps), strict=True)
    return [backward(end) if step < 0 else end for end, step in pairs]


def _take_indices(x: Any, axes: Ints, starts: Any, ends: Any, dropped: Ints) -> tuple[Any, ...]:
    """`x` at the computed index on each dropped axis, and the bounds that then remain.

    One program then serves every index, which lets a loop be a scan. A symbolic size may be too
    short for its index, so that is taken likewise.
    """
    starts, ends = _items("starts", starts), _items("ends", ends)
    for i, axis in enumerate(read_ints("axes", axes)):
        if axis in dropped and (isinstance(starts[i], Array) or has_symbols(x.shape[axis:][:1])):
            x, starts[i], ends[i] = ops.index_select(x, ops.reshape(starts[i], [1]), axis), 0, 1
        elif axis in dropped and _is_last(starts[i]):
            ends[i] = sys.maxsize
    return x, starts, ends


def _is_last(index: Any) -> bool:
    """Whether it is -1, whose slice would end at 0 if that were computed as the index plus 1."""
    return not isinstance(index, Tracer) and read_ints("starts", index) == (-1,)


def _items(name: str, bounds: Any) -> list[Any]:
    if isinstance(bounds, list):
        return list(bounds)
    if isinstance(bounds, Array) and bounds.size == 1:
        return [bounds]
    return list(bounds if isinstance(bounds, Tracer) else read_ints(name, bounds))
