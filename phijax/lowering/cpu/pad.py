"""CPU variants of padding: one loop over the result, which reads whole rows."""

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.dtypes import widen_half
from phijax.core.folding import fold
from phijax.core.padding import PadMode, Widths, padded_axes, source_index, take_along
from phijax.lowering.variants import require, variant

_MAX_SELECTS = 16


@variant("cpu", "pad_axes")
def _pad(result: ShapeDtypeStruct, x: Array, value: Array, widths: Widths, mode: PadMode) -> Array:
    """Gathers rows, but no single elements: those take a slow instruction."""
    require(x.ndim > 0 and min(map(min, widths)) >= 0, "there is no axis, or a width is negative")
    out = _pad_rows(x, value, *widths[-1], mode)
    for axis in padded_axes(widths[:-1]):
        size, (before, after) = x.shape[axis], widths[axis]
        row_mode = "replicate" if mode == "constant" else mode
        out = take_along(out, source_index(-before, size + after, size, row_mode), axis)
    for axis in padded_axes(widths[:-1]) if mode == "constant" else []:
        position = _positions(result, axis) - widths[axis][0]
        out = jnp.where((position >= 0) & (position < x.shape[axis]), out, value)
    return out


def _pad_rows(x: Array, value: Array, before: int, after: int, mode: PadMode) -> Array:
    """Pads the last axis with `value`, and then selects each column of the margins into place."""
    out = lax.pad(x, value, [(0, 0, 0)] * (x.ndim - 1) + [(before, after, 0)])
    size, position = x.shape[-1], _positions(out, x.ndim - 1) - before
    if mode == "constant" or before == after == 0:
        return out
    if mode == "replicate":
        return jnp.where(position < 0, x[..., :1], jnp.where(position >= size, x[..., -1:], out))
    for column, source in _margin_sources(size, before, after, mode).items():
        out = jnp.where(position == column, x[..., source : source + 1], out)
    return out


@variant("cpu", "unpad_axes")
def _unpad(result: ShapeDtypeStruct, out_grad: Array, widths: Widths, mode: PadMode) -> Array:
    """Adds the margin columns while cropping, since scattering them would touch every row again."""
    require(mode != "constant" and result.ndim > 0, "a crop is one copy already")
    require(min(map(min, widths)) >= 0, "a width is negative")
    size, (before, after) = result.shape[-1], widths[-1]
    terms, position = widen_half(out_grad), _positions(result, result.ndim - 1)
    total = terms[..., before : before + size]
    for column, source in _margin_sources(size, before, after, mode).items():
        total += jnp.where(position == source, terms[..., before + column, None], 0)
    return fold(total.astype(result.dtype), widths, padded_axes(widths[:-1]), mode)


def _margin_sources(size: int, before: int, after: int, mode: PadMode) -> dict[int, int]:
    require(before + after <= _MAX_SELECTS, "the margins of the last axis are wide")
    columns = [*range(-before, 0), *range(size, size + after)]
    nearest = {column: min(max(column, 0), size - 1) for column in columns}
    if mode == "circular":
        return {column: column % size for column in columns}
    return {c: 2 * edge - c for c, edge in nearest.items()} if mode == "reflect" else nearest


def _positions(x: Array | ShapeDtypeStruct, axis: int) -> Array:
    return lax.iota(int, x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
