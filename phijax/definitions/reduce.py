"""Sums and extremes over axes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from phijax.core.axes import Axes, count_along
from phijax.core.compat import MAX_KEEPS_NAN, stop_gradient
from phijax.core.dtypes import FLOATING, SUMMABLE, check_dtype, widen_half
from phijax.core.shapes import Shape
from phijax.core.splits import Split, along
from phijax.core.tuning import tuned
from phijax.definitions.numerics import divide_exactly
from phijax.definitions.windows import resized


def unbroadcast(gradient: Array, shape: Shape) -> Array:
    """The gradient of broadcasting an array of `shape`."""
    check_dtype(SUMMABLE, out_grad=gradient)
    aligned = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(aligned) if size != gradient.shape[axis])
    return (sum_axes(gradient, axes) if axes else gradient).reshape(shape)


@tuned
def sum_axes(x: Array, axes: tuple[int, ...]) -> Array:
    terms = widen_half(x)
    return terms.sum(axes, dtype=terms.dtype).astype(x.dtype)


def _reduced(x: Array, axes: Axes) -> ShapeDtypeStruct:
    return resized(x, axes, [1] * len(axes))


def unless_first(x: Array, axes: Axes, *_: Any) -> tuple[str, ...]:
    """The parameters that have a batch, for work along `axes`."""
    return () if 0 in axes else ("x",)


@tuned(result=_reduced, batched=unless_first, splits=lambda x, _: along(range(x.ndim), "x"))
def total_axes(x: Array, axes: Axes) -> Array:
    """`sum_axes` whose axes stay, so that `jax.vmap` can hand its kernel a larger batch."""
    return jnp.expand_dims(sum_axes(x, axes), axes)


@tuned(result=_reduced, batched=unless_first)
def mean_axes(x: Array, axes: Axes) -> Array:
    """The mean of inexact numbers. The axes stay, with a size of 1."""
    return divide_exactly(jnp.expand_dims(sum_axes(x, axes), axes), count_along(x, axes))


def _sums_result(
    terms: Sequence[Any], arrays: Sequence[Array], centres: Any, axes: Axes
) -> list[ShapeDtypeStruct]:
    return [resized(arrays[0], axes, [1] * len(axes)) for _ in terms]


def _sums_splits(*arguments: Any) -> list[Split]:
    *_, arrays, _, _ = arguments
    return along(range(arrays[0].ndim), "arrays", "centres")


@tuned(result=_sums_result, splits=_sums_splits)
def channel_sums(
    terms: Sequence[Callable[..., Array]],
    arrays: Sequence[Array],
    centres: Sequence[Array],
    axes: Axes,
) -> list[Array]:
    """The sum of each `term(*arrays, *centres)`, for hashable functions of elementwise ops.

    The arrays have one shape. The centres and the results have it too, with 1 along the axes.
    """
    return [term(*arrays, *centres).sum(axes, keepdims=True) for term in terms]


@tuned(
    result=lambda maps, terms, arrays, *rest: (
        [arrays[0]] * len(maps) + _sums_result(terms, arrays, *rest)
    ),
    splits=_sums_splits,
)
def maps_and_sums(
    maps: Sequence[Callable[..., Array]],
    terms: Sequence[Callable[..., Array]],
    arrays: Sequence[Array],
    centres: Sequence[Array],
    axes: Axes,
) -> list[Array]:
    """Each `map(*arrays, *centres)`, and then the `channel_sums`: for a kernel, one pass."""
    return [own(*arrays, *centres) for own in maps] + channel_sums(terms, arrays, centres, axes)


@tuned(
    result=lambda x, axis, _: ShapeDtypeStruct(x.shape[:axis] + x.shape[axis + 1 :], int),
    batched=lambda x, axis, _: ("x",) if axis else (),
    widens=True,
)
def first_extreme(x: Array, axis: int, largest: bool) -> Array:
    return x.argmax(axis) if largest else x.argmin(axis)


@tuned(
    result=lambda x, axes, largest: resized(x, axes, [1] * len(axes)),
    batched=lambda x, axes, largest: () if 0 in axes else ("x",),
    widens=True,
)
def extreme_axes(x: Array, axes: Axes, largest: bool) -> Array:
    """The axes stay, with a size of 1."""
    return extreme_of(x, axes, largest, keepdims=True)


def extreme_of(x: Array, axes: tuple[int, ...], largest: bool, **options: Any) -> Array:
    """The maximum or minimum. On a CPU, JAX 0.10 would drop a NaN from a large array."""
    out = (jnp.max if largest else jnp.min)(x, axes, **options)
    if x.dtype not in FLOATING or MAX_KEEPS_NAN:
        return out
    has_nan = jnp.isnan(jnp.abs(stop_gradient(x)).sum(axes)).reshape(out.shape)
    return jnp.where(has_nan, jnp.nan, out)
