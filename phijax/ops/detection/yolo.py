"""The head of YOLOv3. Each anchor has channels for x, y, width, height, objectness and classes."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import FLOATING, NumpyDtype
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Factor, Flag, Index, Int, Ints, Operand
from phijax.core.shapes import check_rank, check_shape
from phijax.core.sharding import vary_together
from phijax.definitions.boxes import overlap
from phijax.definitions.indexing import read_at, write_at
from phijax.definitions.numerics import magnitude
from phijax.ops.activation.smooth import logsigmoid
from phijax.ops.detection.boxes import check_boxes, from_centres

__all__ = ["yolo_box", "yolo_loss"]


class YoloBoxes(NamedTuple):
    boxes: Array
    scores: Array


def _anchor_sizes(anchors: Ints, dtype: NumpyDtype) -> Array:
    if not len(anchors) or len(anchors) % 2:
        raise ArgumentValueError("anchors", "pairs of width and height", list(anchors))
    return jnp.asarray(anchors, dtype).reshape(-1, 2)


def _by_anchor(x: Array, count: int, class_num: int) -> Array:
    """`[images, anchors, height, width, 5 + classes]`."""
    return jnp.moveaxis(x.reshape(x.shape[0], count, 5 + class_num, *x.shape[2:]), 2, -1)


def _predicted(heads: Array, sizes: Array, cells: Any, stride: int, scale: Array) -> Array:
    """The boxes, as shares of an image of `cells` across and down."""
    grid = jnp.stack([lax.broadcasted_iota(heads.dtype, heads.shape[2:4], a) for a in (1, 0)], -1)
    centres = (grid + lax.logistic(heads[..., :2]) * scale - (scale - 1) / 2) / cells
    return from_centres(centres, jnp.exp(heads[..., 2:4]) * sizes[:, None, None] / (cells * stride))


@op(takes=FLOATING)
def yolo_box(
    x: Operand,
    img_size: Index,
    anchors: Ints,
    class_num: Int,
    conf_thresh: Factor = 0.01,
    downsample_ratio: Int = 32,
    clip_bbox: Flag = True,
    scale_x_y: Factor = 1.0,
    iou_aware: Flag = False,
    iou_aware_factor: Factor = 0.5,
) -> YoloBoxes:
    """Decodes the output of a YOLOv3 head into boxes and class scores.

    Args:
        x: `[images, a * (5 + class_num), height, width]`. Each of the `a` anchors has channels for
            x, y, width, height, objectness and the classes.
        img_size: `[images, 2]`, heights and widths.
        anchors: The width and height of each anchor in turn, in pixels of the network's input.
        conf_thresh: A box whose confidence is below it gives zeros.
        downsample_ratio: The pixels of that input to a cell of `x`.
        scale_x_y: Stretches the range of a box's centre about the middle of its cell.
        iou_aware: `x` starts with one more channel for each anchor, whose sigmoid takes the share
            `iou_aware_factor` in the confidence's geometric mean.

    Returns:
        `boxes`, `[images, a * height * width, 4]`, as `[x1, y1, x2, y2]` in pixels, and `scores`,
        `[images, a * height * width, class_num]`.

    Example:
        >>> px.yolo_box(jnp.zeros([1, 6, 1, 1]), [[32, 32]], [8, 16], 1).boxes
        Array([[[12.,  8., 20., 24.]]], dtype=float32)
    """
    check_rank(4, x=x)
    sizes, images = _anchor_sizes(anchors, x.dtype), x.shape[0]
    check_shape((images, len(sizes) * (5 + class_num + iou_aware), *x.shape[2:]), x=x)
    check_shape((images, 2), img_size=img_size)
    heads = _by_anchor(x[:, len(sizes) * iou_aware :], len(sizes), class_num)
    confidence = lax.logistic(heads[..., 4])
    if iou_aware:
        objectness, quality = logsigmoid(heads[..., 4]), logsigmoid(x[:, : len(sizes)])
        confidence = jnp.exp((1 - iou_aware_factor) * objectness + iou_aware_factor * quality)
    pixels = jnp.tile(img_size[:, ::-1], 2).astype(x.dtype)[:, None, None, None]
    cells = jnp.array(x.shape[:1:-1], x.dtype)
    boxes = _predicted(heads, sizes, cells, downsample_ratio, scale_x_y) * pixels
    if clip_bbox:
        boxes = jnp.concatenate(
            [jnp.maximum(boxes[..., :2], 0), jnp.minimum(boxes[..., 2:], pixels[..., 2:] - 1)], -1
        )
    results = boxes, confidence[..., None] * lax.logistic(heads[..., 5:])
    return YoloBoxes(
        *(lax.collapse(jnp.where(confidence[..., None] < conf_thresh, 0, a), 1, 4) for a in results)
    )


@op(takes=FLOATING)
def yolo_loss(
    x: Operand,
    gt_box: Operand,
    gt_label: Index,
    gt_score: Operand | None,
    anchors: Ints,
    anchor_mask: Ints,
    class_num: Int,
    ignore_thresh: Factor = 0.7,
    downsample_ratio: Int = 32,
    use_label_smooth: Flag = True,
    scale_x_y: Factor = 1.0,
) -> Array:
    """The loss of a YOLOv3 head: of position, size, objectness and class.

    A true box trains the anchor that fits it best, if that is in `anchor_mask`. Any other
    prediction that overlaps a true box by more than `ignore_thresh` is left alone.

    Args:
        x: `[images, len(anchor_mask) * (5 + class_num), side, side]`, laid out as for `yolo_box`.
        gt_box: `[images, n, 4]`: centre, width and height as shares of the image. A box with no
            area is padding.
        gt_label: `[images, n]`.
        gt_score: `[images, n]`, the weight of each box. None means ones.
        anchors: The width and height of each anchor of all heads in turn.
        anchor_mask: The indices of this head's anchors.
        use_label_smooth: Moves the classes' targets from 0 and 1 by `min(1 / class_num, 1 / 40)`.

    Returns:
        `[images]`.

    Example:
        >>> px.yolo_loss(jnp.zeros([1, 6, 2, 2]), [[[0.5] * 4]], [[0]], None, [8, 8], [0], 1).shape
        (1,)
    """
    check_rank(4, x=x)
    check_boxes(3, gt_box=gt_box)
    sizes, mask, cells = _anchor_sizes(anchors, x.dtype), np.array(anchor_mask, int), x.shape[2]
    if not mask.size or mask.min() < 0 or mask.max() >= len(sizes):
        raise ArgumentValueError("anchor_mask", f"indices in [0, {len(sizes)})", list(anchor_mask))
    check_shape((gt_box.shape[0], len(mask) * (5 + class_num), cells, cells), x=x)
    weights = jnp.ones(gt_box.shape[:2], x.dtype) if gt_score is None else gt_score
    check_shape(gt_box.shape[:2], gt_label=gt_label, gt_score=weights)
    heads, is_real = _by_anchor(x, len(mask), class_num), (gt_box[..., 2:] >= 1e-6).all(-1)
    gt_box = jnp.where(is_real[..., None], gt_box, 0.5)
    centres, sides, shares = gt_box[..., :2], gt_box[..., 2:], sizes / (cells * downsample_ratio)

    own, anchored = from_centres(0 * sides, sides), from_centres(0 * shares, shares)
    best = overlap(own[:, :, None], anchored, 0).argmax(-1)
    is_mine = best[..., None] == mask
    is_trained = is_real & is_mine.any(-1)
    cell = jnp.clip(jnp.floor(centres * cells), 0, cells - 1)
    slot = jnp.where(is_trained, is_mine.argmax(-1), len(mask))
    at = [jnp.arange(x.shape[0])[:, None], slot, cell[..., 1].astype(int), cell[..., 0].astype(int)]
    chosen, smoothing = read_at(heads, at, fill=0), min(1 / class_num, 1 / 40) * use_label_smooth
    position = _cross_entropy(chosen[..., :2], centres * cells - cell)
    position += magnitude(chosen[..., 2:4] - jnp.log(sides / shares[best]))
    targets = jnp.where(gt_label[..., None] == jnp.arange(class_num), 1 - smoothing, smoothing)
    per_box = position.sum(-1) * (2 - sides.prod(-1))
    per_box += _cross_entropy(chosen[..., 5:], targets).sum(-1)

    predicted = stop_gradient(_predicted(heads, sizes[mask], cells, downsample_ratio, scale_x_y))
    is_ignored = _overlaps_any(predicted, from_centres(centres, sides), is_real, ignore_thresh)
    presence = write_at(-is_ignored.astype(x.dtype), at, weights, "set")
    objectness = jnp.where(
        presence > 1e-5,
        -presence * logsigmoid(heads[..., 4]),
        jnp.where(presence > -0.5, -logsigmoid(-heads[..., 4]), 0),
    )
    return jnp.where(is_trained, weights * per_box, 0).sum(1) + objectness.sum((1, 2, 3))


def _overlaps_any(predicted: Array, boxes: Array, is_real: Array, threshold: Array) -> Array:
    """One true box of each image at a time, so that no array has all the pairs."""

    def meet(found: Array, true: tuple[Array, Array]) -> tuple[Array, None]:
        box, counts = (jnp.expand_dims(x, (1, 2, 3)) for x in true)
        return found | (counts & (overlap(predicted, box, 0) > threshold)), None

    start = vary_together([jnp.zeros(predicted.shape[:-1], bool), predicted, boxes, threshold])[0]
    return lax.scan(meet, start, (stop_gradient(boxes).swapaxes(0, 1), is_real.T))[0]


def _cross_entropy(logits: Array, targets: Array) -> Array:
    return (1 - targets) * logits - logsigmoid(logits)
