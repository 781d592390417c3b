"""Ops of Paddle 1 and 2 that have no successor in Phi's API."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax import ops
from phijax.core.dtypes import HostArray
from phijax.core.errors import ArgumentValueError
from phijax.core.op import host_op
from phijax.core.registry import record_of

_FOR_INFINITY = 1e20


class Anchors(NamedTuple):
    out: Array
    variances: Array


@host_op(layout="data_format")
def lrn(
    x: Array,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: str = "NCHW",
) -> Array:
    """AlexNet's local response norm: `x / (k + alpha * sum(x^2 over n channels)) ** beta`."""
    _check(x.ndim == 4, "x", "4 axes", list(x.shape))
    _check(n > 0 and n % 2 == 1, "n", "an odd number of channels", n)
    axis = 3 if data_format == "NHWC" else 1
    reach, squares = min(n // 2, x.shape[axis]), ops.square(x)
    padded = jnp.pad(squares, [(reach, reach) if a == axis else (0, 0) for a in range(4)])
    for i in (*range(reach), *range(reach + 1, 2 * reach + 1)):
        squares += lax.slice_in_dim(padded, i, i + x.shape[axis], axis=axis)
    return ops.multiply(x, ops.pow(ops.scale(squares, alpha, k), -beta))


@host_op
def anchor_generator(
    input: Array,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> Anchors:
    """Faster R-CNN's anchors `[height, width, ratios * sizes, 4]`, in pixels."""
    _check(len(stride) == 2 and min(stride) > 0, "stride", "two positive numbers", stride)
    _check(min(aspect_ratios, default=0) > 0, "aspect_ratios", "positive numbers", aspect_ratios)
    steps, ratios = np.array(stride, "float32"), np.array(aspect_ratios, "float32")
    widths = np.floor(np.sqrt(steps.prod() / ratios) + 0.5)
    bases = np.stack([widths, np.floor(widths * ratios + 0.5)], -1)
    sides = (bases[:, None] * (np.array(anchor_sizes)[:, None] / steps)).reshape(-1, 2)
    centres = _cells(input) * steps + offset * (steps - 1)
    corners = np.concatenate([centres - (sides - 1) / 2, centres + (sides - 1) / 2], -1)
    return _anchors(corners, variances, input)


@host_op
def density_prior_box(
    input: Array,
    image: Array,
    variances: Sequence[float],
    densities: Sequence[int] = (),
    fixed_sizes: Sequence[float] = (),
    fixed_ratios: Sequence[float] = (),
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    flatten_to_2d: bool = False,
) -> Anchors:
    """FaceBoxes' anchors, as shares of the image: `density ** 2` a cell for each size and ratio."""
    _check(image.ndim == 4, "image", "4 axes", list(image.shape))
    is_paired = len(densities) == len(fixed_sizes) and min(densities, default=0) > 0
    _check(is_paired, "densities", "a positive one for each of fixed_sizes", densities)
    _check(min(fixed_ratios, default=0) > 0, "fixed_ratios", "positive numbers", fixed_ratios)
    cells, pixels = _cells(input), np.array(image.shape[:1:-1], "float32")
    steps = np.array([step_w, step_h] if step_w and step_h else pixels / input.shape[:1:-1], "f4")
    step, boxes = int(steps.mean()), []
    for size, density in zip(fixed_sizes, densities, strict=True):
        shifts = (_grid(density, density).reshape(-1, 2) + 0.5) * (step // density) - step / 2
        for ratio in fixed_ratios:
            half = size / 2 * ratio ** np.array([0.5, -0.5])
            boxes.append(np.concatenate([shifts - half, shifts + half], -1))
    corners = (np.tile((cells + offset) * steps, 2) + np.concatenate(boxes)) / np.tile(pixels, 2)
    # Even without `clip`, the first corner is at least 0 and the second at most 1.
    corners = (
        corners.clip(0, 1)
        if clip
        else corners.clip([0, 0, -np.inf, -np.inf], [np.inf, np.inf, 1, 1])
    )
    return _anchors(corners.reshape(-1, 4) if flatten_to_2d else corners, variances, input)


def _grid(width: int, height: int) -> HostArray:
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)


def _cells(input: Array) -> HostArray:
    """The column and the row of each, `[height, width, 1, 2]`."""
    _check(input.ndim == 4, "input", "4 axes", list(input.shape))
    return _grid(input.shape[3], input.shape[2])[:, :, None]


def _anchors(corners: HostArray, variances: Sequence[float], like: Array) -> Anchors:
    _check(len(variances) == 4, "variances", "4 numbers", variances)
    out = jnp.asarray(corners, like.dtype)
    return Anchors(out, jnp.broadcast_to(jnp.asarray(variances, like.dtype), out.shape))


@host_op
def cross_entropy(
    x: Array, label: Array, soft_label: bool = False, ignore_index: int = -100
) -> Array:
    """Of probabilities along the last axis, where Phi's op takes logits. `-log(0)` is 1e20."""

    def surprise(p: Array) -> Array:
        return ops.clip(ops.scale(ops.log(p), -1), -_FOR_INFINITY, _FOR_INFINITY)

    if soft_label:
        return ops.sum(ops.multiply(label, surprise(x)), [-1], keepdim=True)
    labels = ops.reshape(label, [-1, 1])
    is_ignored = ops.equal(labels, ignore_index)
    rows = ops.reshape(x, [-1, x.shape[-1]])
    chosen = ops.index_sample(rows, ops.where(is_ignored, 0, labels))
    return ops.reshape(surprise(ops.where(is_ignored, 1, chosen)), label.shape)


@host_op(draws=record_of(ops.dropout).draws)
def dropout_nd(
    x: Array,
    seed_tensor: Array | None = None,
    p: float = 0.5,
    is_test: bool = False,
    mode: Any = "downscale_in_infer",
    seed: int = 0,
    fix_seed: bool = False,
    axis: Sequence[int] = (),
    *,
    key: Array | None = None,
) -> Array:
    """Dropout whose mask varies only along `axis`."""
    _check(all(0 <= a < x.ndim for a in axis), "axis", f"axes below {x.ndim}", axis)
    ones = jnp.ones([n if a in axis else 1 for a, n in enumerate(x.shape)], x.dtype)
    factors = ops.dropout(ones, None, p, is_test, mode, key=key)
    return ops.where(ops.equal(factors, 0), 0, ops.multiply(x, factors))


def _check(holds: bool, name: str, expected: str, received: Any) -> None:
    if not holds:
        raise ArgumentValueError(name, expected, received)
