"""Reading images at positions that are computed."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.dtypes import REAL
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Flag, Ints, Operand
from phijax.core.shapes import as_shape, check_at_least, check_rank, check_shape
from phijax.definitions.indexing import read_at
from phijax.definitions.numerics import weighted
from phijax.definitions.windows import along_axis

__all__ = ["affine_grid", "grid_sample"]


def read_pixels(images: Array, which: Array, position: Sequence[Array]) -> Array:
    """All channels of `images[which, *position]`, which has them last, and zeros outside it."""
    sizes = images.shape[1:-1]
    inside = [
        jnp.where((at >= 0) & (at < size), at, size).astype(int)
        for at, size in zip(position, sizes, strict=True)
    ]
    return read_at(images, [which, *inside], fill=0)


def interpolate_pixels(images: Array, which: Array, position: Sequence[Array]) -> Array:
    """`read_pixels` between the pixels, linear along each axis."""
    floors = [jnp.floor(at) for at in position]
    terms = []
    for corner in itertools.product((0, 1), repeat=len(position)):
        shares = [
            at - low if up else low + 1 - at
            for at, low, up in zip(position, floors, corner, strict=True)
        ]
        pixels = read_pixels(images, which, list(map(operator.add, floors, corner)))
        terms.append(weighted(pixels, [share[..., None] for share in shares]))
    return functools.reduce(jnp.add, terms)


@op(takes=REAL, to_float=True)
def grid_sample(
    x: Operand,
    grid: Operand,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: Flag = True,
) -> Array:
    """Reads images, or volumes, at the positions that a grid gives.

    Args:
        x: `[batch, channels, height, width]`, or `[batch, channels, depth, height, width]`.
        grid: `[batch, *out sizes, 2]` of `(x, y)`, or `[batch, *out sizes, 3]` of `(x, y, z)`,
            where `x` runs along the width. The image spans -1 to 1.
        padding_mode: What lies outside it: zeros, the nearest edge pixel, or its mirror image.
        align_corners: Puts -1 and 1 at the centres of the edge pixels, not at their outer edges.

    Returns:
        `[batch, channels, *out sizes]`.

    Example:
        >>> px.grid_sample([[[[1.0, 3.0]]]], [[[[0.0, 0.0], [1.0, 0.0]]]])
        Array([[[[2., 3.]]]], dtype=float32)
    """
    rounding = jnp.rint if mode == "nearest" else None
    return sample_grid(x, grid, rounding, padding_mode, align_corners)


def sample_grid(
    x: Array,
    grid: Array,
    rounding: Callable[[Array], Array] | None,
    padding_mode: str,
    align_corners: bool,
) -> Array:
    """`rounding` picks the nearest pixel. Without one, it interpolates."""
    check_rank((4, 5), x=x)
    check_rank(x.ndim, grid=grid)
    check_shape((x.shape[0], *grid.shape[1:-1], x.ndim - 2), grid=grid)
    position = [
        _in_pixels(grid[..., -1 - i], size, padding_mode, align_corners)
        for i, size in enumerate(x.shape[2:])
    ]
    images = jnp.moveaxis(x, 1, -1)
    which = along_axis(jnp.arange(x.shape[0]), 0, x.ndim - 1) if x.size else jnp.zeros((), int)
    if rounding is None:
        return jnp.moveaxis(interpolate_pixels(images, which, position), -1, 1)
    out = read_pixels(images, which, [rounding(at) for at in position])
    return jnp.moveaxis(jnp.where(jnp.isnan(grid).any(-1, keepdims=True), jnp.nan, out), -1, 1)


def _in_pixels(at: Array, size: int, padding_mode: str, align_corners: bool) -> Array:
    span, edge = (size - 1, 0.0) if align_corners else (size, -0.5)
    at = (at + 1) / 2 * span
    if padding_mode == "zeros":
        return jnp.clip(at + edge, -2, size + 1)  # An infinity reads zeros too.
    if padding_mode == "reflection" and span:
        at = span - jnp.abs(jnp.abs(at) % (2 * span) - span)
    at += edge
    return jnp.where(at <= 0, 0, jnp.where(at >= size - 1, size - 1, at))


@op(takes=REAL, to_float=True)
def affine_grid(input: Operand, output_shape: Ints, align_corners: Flag = True) -> Array:
    """Makes the grid with which `grid_sample` applies an affine map.

    Each pixel gets `input @ [x, y, 1]`, or `input @ [x, y, z, 1]`, for its own position in -1 to 1.

    Args:
        input: `[batch, 2, 3]`, or `[batch, 3, 4]` for volumes.
        output_shape: `[batch, channels, *sizes]`, that of the images or volumes to be made.
        align_corners: As for `grid_sample`.

    Returns:
        `[batch, height, width, 2]`, or `[batch, depth, height, width, 3]`.

    Example:
        >>> px.affine_grid([[[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]], [1, 1, 1, 2], False)
        Array([[[[-0.5,  0. ],
                 [ 0.5,  0. ]]]], dtype=float32)
    """
    if len(output_shape) not in (4, 5):
        raise ArgumentValueError("output_shape", "4 or 5 sizes", list(output_shape))
    check_at_least(0, output_shape=as_shape(output_shape)[2:])
    batch, _, *sizes = as_shape(output_shape)
    check_shape((batch, len(sizes), len(sizes) + 1), input=input)
    grid = input[(slice(None), *[None] * len(sizes), slice(None), -1)]
    for axis, size in enumerate(sizes, 1):
        steps = (2 * np.arange(size) + 1 - size) / max(size - align_corners, 1)
        column = input[(slice(None), *[None] * len(sizes), slice(None), len(sizes) - axis)]
        grid += weighted(column, [along_axis(jnp.asarray(steps, input.dtype), axis, grid.ndim)])
    return grid
