"""Ops as earlier Paddles computed them. `statements/old_arithmetic.py` says until when."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from phijax import ops
from phijax.core.axes import normal_axis
from phijax.core.compat import Tracer, stop_gradient
from phijax.core.dtypes import FLOATING, REAL
from phijax.core.op import elementwise, host_op, op
from phijax.core.parameters import Factor, Flag, Int, Ints, Operand, Text
from phijax.core.registry import record_of
from phijax.core.shapes import check_shape
from phijax.definitions.numerics import divide_exactly, straight_through
from phijax.definitions.quantization import round_away
from phijax.definitions.windows import spatial_axes
from phijax.ops.nn.sampling import sample_grid

WITH_OLD_GRADIENT = "legacy_clip", "legacy_max", "legacy_maximum", "legacy_min", "legacy_minimum"
Function = Callable[..., Array]


def _with_signature_of(newer: Function, prefix: str = "legacy") -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        record = record_of(newer)
        functools.update_wrapper(function, record.definition, updated=())
        function.__name__, function.__module__ = f"{prefix}_{record.name}", __name__
        return host_op(layout=record.layout)(function)

    return declare


@host_op(layout="pointwise")
def legacy_round(x: Array, decimals: Int = 0) -> Array:
    """Halves go away from zero."""
    if x.dtype not in FLOATING:
        return x
    away = functools.partial(lax.round, rounding_method=lax.RoundingMethod.AWAY_FROM_ZERO)
    if not decimals:
        return away(x)
    unit = 10.0 ** abs(decimals)
    if decimals < 0:
        return away(divide_exactly(x, unit)) * unit
    return jnp.where(jnp.isinf(x * unit), x, divide_exactly(away(x * unit), unit))


@op(takes=REAL, to_float=True)
def legacy_grid_sample(
    x: Operand,
    grid: Operand,
    mode: Text = "nearest",
    padding_mode: Text = "zeros",
    align_corners: Flag = True,
) -> Array:
    """Halfway between two pixels, the nearest is the one further from zero."""
    return sample_grid(x, grid, round_away, padding_mode, align_corners)


@elementwise(REAL, to_float=True)
def legacy_hardshrink(x: Operand, threshold: Factor = 0.5) -> Array:
    """The threshold itself gives 0."""
    return jnp.where(jnp.abs(x) <= threshold, 0, x)


@host_op
def legacy_trace(x: Array, offset: Int = 0, axis1: Int = 0, axis2: Int = 1) -> Array:
    """The earlier axis is that of the rows, whichever is named first."""
    return ops.trace(x, offset, *sorted(normal_axis(axis, x.ndim) for axis in (axis1, axis2)))


@_with_signature_of(ops.put_along_axis)
def legacy_put_along_axis(arr: Array, values: Array, **rest: Any) -> Array:
    """The mean of integers is rounded toward zero."""
    down = ops.put_along_axis(arr, values=values, **rest)
    if down.dtype.kind != "i":
        return down
    return jnp.where(down < 0, -ops.put_along_axis(-arr, values=-values, **rest), down)


@op(takes=FLOATING)
def legacy_sigmoid_cross_entropy_with_logits(
    x: Operand,
    label: Operand,
    pos_weight: Operand,
    normalize: Flag = False,
    ignore_index: Int = -100,
) -> Array:
    """`pos_weight` multiplies only the term `log(1 + exp(-|x|))`."""
    check_shape(x.shape, pos_weight=pos_weight)
    counts = label != ignore_index
    more = jnp.where(counts, (1 - pos_weight) * ops.logsigmoid(jnp.abs(x)), 0)
    loss = ops.sigmoid_cross_entropy_with_logits(x, label, None, False, ignore_index) + more
    return loss / jnp.maximum(counts.sum(dtype=int), 1).astype(x.dtype) if normalize else loss


@host_op(layout="shape")
def legacy_slice_ends(x: Array, axes: Ints, ends: Ints, strides: Ints) -> Any:
    """A backward slice that ends before the axis begins leaves out the first element."""
    rows = zip(axes, ends, strides, strict=True)
    return [0 if step < 0 and end < min(-x.shape[axis], -1) else end for axis, end, step in rows]


def _from_the_corner(resize: Function) -> Function:
    """An axis that shrinks to one element takes its first, where later it takes its middle."""

    @_with_signature_of(resize, "corner")
    def from_the_corner(x: Array, **rest: Any) -> Array:
        out, firsts = resize(x, **rest), x
        for axis in spatial_axes(x, rest.get("data_format", "NCHW")):
            if out.shape[axis] == 1:
                firsts = jnp.broadcast_to(lax.slice_in_dim(firsts, 0, 1, axis=axis), x.shape)
        return out if firsts is x else resize(firsts, **rest)

    return from_the_corner


def _with_gradient(newer: Function, surrogate: Function) -> Function:
    """The same values. `surrogate` takes the result and the arguments, and sets the gradient."""

    @_with_signature_of(newer)
    def with_gradient(**given: Any) -> Array:
        out = newer(**given)
        if not (isinstance(out, Tracer) and out.dtype in FLOATING):
            return out
        return straight_through(out, surrogate(stop_gradient(out), **given).astype(out.dtype))

    return with_gradient


def _none_at_a_bound(out: Array, x: Array, min: Any = None, max: Any = None) -> Array:
    for bound, is_within in ((min, ops.greater_than), (max, ops.less_than)):
        if bound is not None:
            x = ops.where(is_within(out, jnp.asarray(bound, out.dtype).reshape(())), x, out)
    return x


def _whole_for_each_tie(_: Array, x: Array, extreme: Function, **rest: Any) -> Array:
    is_tied = ops.equal(x, extreme(stop_gradient(x), **rest | {"keepdim": True}))
    return ops.sum(ops.where(is_tied, x, 0), rest.get("axis"), keepdim=rest.get("keepdim", False))


corner_linear_interp = _from_the_corner(ops.linear_interp)
corner_trilinear_interp = _from_the_corner(ops.trilinear_interp)
legacy_clip = _with_gradient(ops.clip, _none_at_a_bound)
legacy_max = _with_gradient(ops.max, functools.partial(_whole_for_each_tie, extreme=ops.max))
legacy_min = _with_gradient(ops.min, functools.partial(_whole_for_each_tie, extreme=ops.min))
# At a tie, `y` gets it all.
legacy_maximum = _with_gradient(
    ops.maximum, lambda _, x, y: ops.where(ops.greater_than(x, y), x, y)
)
legacy_minimum = _with_gradient(ops.minimum, lambda _, x, y: ops.where(ops.less_than(x, y), x, y))
