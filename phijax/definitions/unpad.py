"""The transpose of padding: cropping, and adding borders to the elements that they copy."""

import jax.numpy as jnp
from jax import Array, lax

from phijax.core.dtypes import widen_half
from phijax.core.tuning import tuned
from phijax.definitions.pad import PadMode, Widths, padded_axes, resized_by
from phijax.definitions.windows import with_padding


def crop(x: Array, widths: Widths, axes: list[int]) -> Array:
    if all(min(widths[axis]) >= 0 for axis in axes):  # XLA would test each position of a `pad`.
        cuts = [widths[axis] if axis in axes else (0, 0) for axis in range(x.ndim)]
        limits = [size - after for size, (_, after) in zip(x.shape, cuts, strict=True)]
        return lax.slice(x, [before for before, _ in cuts], limits)
    return with_padding(x, tuple(axes), tuple((-widths[a][0], -widths[a][1]) for a in axes))


def fold(x: Array, widths: Widths, axes: list[int], mode: PadMode) -> Array:
    """Crops `axes` and adds their borders back, in at least float32. No width is negative.

    A border of one axis spans the interior of the axes before it and the whole of those after it,
    so each corner is counted once, and nothing but the result is as large as `x`.
    """
    total = widen_half(crop(x, widths, axes))
    for done, axis in enumerate(axes):
        size, before = total.shape[axis], widths[axis][0]
        for at_end, start, stop in ((False, 0, before), (True, before + size, x.shape[axis])):
            if start != stop:
                border = crop(lax.slice_in_dim(x, start, stop, axis=axis), widths, axes[:done])
                border = fold(border, widths, axes[done + 1 :], mode)
                total += _onto_sources(border, axis, size, at_end, mode)
    return total


def _onto_sources(border: Array, axis: int, size: int, at_end: bool, mode: PadMode) -> Array:
    """Moves a border to where its values came from, on an axis of `size` zeros."""
    if mode == "replicate":
        border = border.sum(axis, dtype=border.dtype, keepdims=True)
    elif mode == "reflect":
        border = jnp.flip(border, axis)
    length, inset = border.shape[axis], int(mode == "reflect")
    periods = -(-length // size)
    gaps = (inset, periods * size - length - inset)
    is_low = at_end == (mode == "circular")
    placed = with_padding(border, (axis,), (gaps if is_low else gaps[::-1],))
    if periods == 1:
        return placed
    stacked = placed.reshape(*placed.shape[:axis], periods, size, *placed.shape[axis + 1 :])
    return stacked.sum(axis, dtype=placed.dtype)


@tuned(
    result=lambda out_grad, widths, mode: resized_by(out_grad, widths, -1),
    batched=lambda out_grad, widths, mode: () if 0 in padded_axes(widths) else ("out_grad",),
)
def unpad_axes(out_grad: Array, widths: Widths, mode: PadMode) -> Array:
    axes = padded_axes(widths)
    if mode == "constant":
        return crop(out_grad, widths, axes)
    # Cropping by a negative width puts zeros where the op cropped.
    whole = crop(out_grad, tuple((min(lo, 0), min(hi, 0)) for lo, hi in widths), axes)
    padding = tuple((max(lo, 0), max(hi, 0)) for lo, hi in widths)
    return fold(whole, padding, axes, mode).astype(out_grad.dtype)
