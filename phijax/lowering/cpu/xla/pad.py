"""CPU variants of padding: one loop over the result, which reads whole rows."""

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.compat import FUSES_BFLOAT16_WIDENING
from phijax.core.dtypes import widen_half
from phijax.core.variants import require, variant
from phijax.definitions.pad import (
    PadMode,
    Widths,
    needs_64_bits,
    pad_axes,
    pad_by_gather,
    padded_axes,
    take_along,
)
from phijax.definitions.unpad import fold, unpad_axes

_MAX_SELECTS = 16


@variant("cpu", pad_axes)
def _pad(result: ShapeDtypeStruct, x: Array, value: Array, widths: Widths, mode: PadMode) -> Array:
    """Pads the last axis, and gathers whole rows along the others."""
    require(mode == "constant", "the definition's gathers are as fast")
    _require_plain(result, widths)
    out = lax.pad(x, value, [(0, 0, 0)] * (x.ndim - 1) + [(*widths[-1], 0)])
    for axis in padded_axes(widths[:-1]):
        out = pad_by_gather(out, axis, *widths[axis], "replicate")
    for axis in padded_axes(widths[:-1]):
        position = _positions(result, axis) - widths[axis][0]
        out = jnp.where((position >= 0) & (position < x.shape[axis]), out, value)
    return out


@variant("cpu", unpad_axes)
def _unpad(result: ShapeDtypeStruct, out_grad: Array, widths: Widths, mode: PadMode) -> Array:
    """Selects each border column into place, and reads at most one more row for each axis."""
    require(mode != "constant", "a crop is one copy already")
    _require_plain(out_grad, widths)
    is_widened = result.dtype == jnp.bfloat16 and not FUSES_BFLOAT16_WIDENING
    require(not is_widened, "this JAX would keep a float32 copy of a bfloat16 array")
    size, (before, after) = result.shape[-1], widths[-1]
    total = widen_half(out_grad[..., before : before + size])
    for column, source in _border_sources(size, before, after, mode).items():
        term = widen_half(out_grad[..., before + column, None])
        total += jnp.where(_positions(result, result.ndim - 1) == source, term, 0)
    if mode == "replicate":
        return fold(total, widths, padded_axes(widths[:-1]), mode).astype(result.dtype)
    for axis in padded_axes(widths[:-1]):
        total = _fold_rows(total, axis, *widths[axis], mode)
    return total.astype(result.dtype)


def _fold_rows(x: Array, axis: int, before: int, after: int, mode: PadMode) -> Array:
    inner = lax.slice_in_dim(x, before, x.shape[axis] - after, axis=axis)
    sources = _border_sources(inner.shape[axis], before, after, mode)
    require(len({*sources.values()}) == len(sources), "a row has more than one copy")
    copy = position = _positions(inner, axis)
    for row, source in sources.items():
        copy = jnp.where(position == source, row, copy)
    return inner + jnp.where(copy != position, take_along(x, before + copy.ravel(), axis), 0)


def _require_plain(padded: Array | ShapeDtypeStruct, widths: Widths) -> None:
    require(padded.ndim > 0, "there is no axis")
    require(min(map(min, widths)) >= 0, "a width is negative")
    require(not needs_64_bits(max(padded.shape)), "an axis is too long for 32-bit positions")


def _border_sources(size: int, before: int, after: int, mode: PadMode) -> dict[int, int]:
    require(before + after <= _MAX_SELECTS, "the borders are wide")
    columns = [*range(-before, 0), *range(size, size + after)]
    nearest = {column: min(max(column, 0), size - 1) for column in columns}
    if mode == "circular":
        return {column: column % size for column in columns}
    return {c: 2 * edge - c for c, edge in nearest.items()} if mode == "reflect" else nearest


def _positions(x: Array | ShapeDtypeStruct, axis: int) -> Array:
    return lax.iota(int, x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
