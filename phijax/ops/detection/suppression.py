"""Non-maximum suppression. One program chooses among the boxes, and another gathers the rows."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import FLOATING, REAL
from phijax.core.op import host_op, op
from phijax.core.parameters import Factor, Flag, Index, Int, Ints, Operand, Tensor
from phijax.core.shapes import check_at_least, check_rank, check_shape
from phijax.core.value_checks import concrete, values_for
from phijax.definitions.boxes import jaccard_overlap
from phijax.definitions.indexing import from_host, read_at, read_index
from phijax.definitions.numerics import straight_through
from phijax.definitions.suppression import (
    Decayed,
    Ranking,
    decay,
    decay_factor,
    rank_above,
    survivors,
)
from phijax.ops.detection.boxes import check_boxes, image_of_each
from phijax.ops.detection.ragged import choose_by_image, gather_rows, locate_rows, padded_length

__all__ = ["matrix_nms", "multiclass_nms3", "nms"]


class Detections(NamedTuple):
    out: Array
    index: Array  # type: ignore[assignment]
    nms_rois_num: Array


class MatrixDetections(NamedTuple):
    out: Array
    index: Array  # type: ignore[assignment]
    roisnum: Array


@host_op(data_dependent=True)
def nms(x: Tensor, threshold: Factor = 0.3, *, size: int | None = None) -> Array:
    """Non-maximum suppression: keeps each box that no better, kept box overlaps too much.

    Args:
        x: `[n, 4]`, each `[x1, y1, x2, y2]`, best first.
        threshold: The largest intersection over union that is allowed.
        size: The number of results, needed where `x` is traced. Spare slots hold -1.

    Returns:
        The indices of the kept boxes, `[kept]` or `[size]`.

    Example:
        >>> px.nms([[0.0, 0.0, 2.0, 2.0], [0.0, 0.0, 2.0, 3.0], [5.0, 5.0, 6.0, 6.0]], 0.5)
        Array([0, 2], dtype=int32)
    """
    positions = _nms(x, threshold, size)
    if size is not None:
        return positions
    found = values_for("size", "x", positions)
    return from_host(found[found >= 0], positions)


@op(takes=REAL, to_float=True)
def _nms(x: Operand, threshold: Factor, size: Int | None) -> Array:
    check_boxes(2, x=x)
    size = len(x) if size is None else size
    check_at_least(0, size=size)
    every = Ranking(jnp.arange(len(x), dtype="int32")[None, None], jnp.full((1, 1, 1), len(x)))
    kept = survivors(x[None, None], every, threshold, 1, size, None)
    positions = jnp.where(kept.is_taken, kept.positions, -1).ravel().astype(int)
    return jnp.pad(positions, (0, size - len(positions)), constant_values=-1)


@host_op(data_dependent=True, mistaken_for={"rois_num": "score_threshold"})
def multiclass_nms3(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Index | None = None,
    score_threshold: Factor = 0.0,
    nms_top_k: Int = -1,
    keep_top_k: Int = -1,
    nms_threshold: Factor = 0.3,
    normalized: Flag = True,
    nms_eta: Factor = 1.0,
    background_label: Int = 0,
    *,
    size: int | None = None,
) -> Detections:
    """Non-maximum suppression within each class of each image.

    Args:
        bboxes: `[images, m, 4]` with `scores` of `[images, classes, m]`; or `[m, classes, 4]` with
            `[m, classes]`, of which each image has `rois_num`.
        nms_top_k: How many of a class's scores above `score_threshold` take part; -1 for all.
        keep_top_k: How many of an image's results stay; -1 for all. They are ordered by class.
        nms_threshold: The threshold of `nms`.
        normalized: If not, a box includes the pixel at its far corner.
        nms_eta: Below 1, multiplies the threshold after each kept box, while that is above 0.5.
        background_label: A class to leave out; -1 for none.
        size: The number of rows, needed where the arrays are traced. Spare rows hold zeros.

    Returns:
        `out`, `[rows, 6]`, each `[label, score, x1, y1, x2, y2]`; `index`, `[rows, 1]`, into the
        flattened boxes; and the counts `nms_rois_num`, `[images]`.

    Example:
        >>> boxes = [[[0, 0, 2, 2], [0, 0, 2, 2]]]
        >>> px.multiclass_nms3(jnp.float32(boxes), [[[0.5, 0.75]]], background_label=-1).out
        Array([[0.  , 0.75, 0.  , 0.  , 2.  , 2.  ]], dtype=float32)
    """
    known = None if rois_num is None else concrete(read_index("rois_num", rois_num))
    windows = None if known is None else sorted(set(map(padded_length, known.ravel().tolist())))
    limits = score_threshold, nms_top_k, keep_top_k, nms_threshold, normalized, nms_eta
    kept = _multiclass(bboxes, scores, rois_num, *limits, background_label, windows)
    gather = functools.partial(_multiclass_rows, bboxes, scores, *kept)
    return Detections(*gather_rows(gather, kept, size))


@op(takes=FLOATING)
def _multiclass(
    bboxes: Operand,
    scores: Operand,
    rois_num: Index | None,
    score_threshold: Factor,
    nms_top_k: Int,
    keep_top_k: Int,
    nms_threshold: Factor,
    normalized: Flag,
    nms_eta: Factor,
    background_label: Int,
    windows: Ints | None,
) -> Ranking:
    """The boxes that stay of each image and class, in Phi's order.

    Where classes have boxes of their own, that is by index, and all images share one row of
    positions for each class.
    """
    check_rank((2, 3), scores=scores)
    bboxes, scores = stop_gradient((bboxes, scores))

    def choose(boxes: Array, table: Array) -> Ranking:
        candidates = _candidates(table, score_threshold, nms_top_k, background_label)
        pixel = float(not normalized)
        kept = survivors(boxes, candidates, nms_threshold, nms_eta, keep_top_k, pixel)
        return _best_of_each_image(table, kept, keep_top_k) if keep_top_k >= 0 else kept

    if scores.ndim == 3:
        return choose(_shared_boxes(bboxes, scores), scores)
    check_shape((*scores.shape, 4), bboxes=bboxes)
    images = image_of_each("rois_num", rois_num, len(scores))
    count, windows = (1, [len(scores)]) if rois_num is None else (rois_num.size, windows)
    starts = jnp.searchsorted(images, jnp.arange(count + 1)).astype("int32")
    return choose_by_image(choose, bboxes, scores, starts, windows)


def _shared_boxes(bboxes: Array, scores: Array) -> Array:
    check_rank(3, scores=scores)
    check_shape((scores.shape[0], scores.shape[2], 4), bboxes=bboxes)
    return bboxes[:, None]


def _candidates(scores: Array, threshold: Array, count: int, background: int) -> Ranking:
    floors = jnp.where(np.arange(scores.shape[1]) == background, np.inf, threshold)
    return rank_above(scores, floors, count)


def _best_of_all_classes(scores: Array, floor: Array | float, count: int) -> Ranking:
    images, classes, slots = scores.shape
    return rank_above(scores.reshape(images, 1, classes * slots), floor, count)


def _best_of_each_image(scores: Array, kept: Ranking, count: int) -> Ranking:
    """Each class has its best first, so only the counts change."""
    images, classes, slots = kept.positions.shape
    own = jnp.where(kept.is_taken, jnp.take_along_axis(scores, kept.positions, 2), -np.inf)
    best = _best_of_all_classes(own, -np.inf, count)
    labels = jnp.where(best.is_taken, best.positions // max(slots, 1), classes)
    at = jnp.arange(images)[:, None, None], labels
    return kept._replace(counts=jnp.zeros_like(kept.counts).at[at].add(1, mode="drop"))


@op(takes=FLOATING)
def _multiclass_rows(
    bboxes: Operand, scores: Operand, positions: Tensor, counts: Tensor, size: Int
) -> list[Array]:
    image, label, slot, by_image = locate_rows(counts, size)
    is_found = image < len(counts)
    if scores.ndim == 3:
        at = read_at(positions, [image, label, slot], fill=0)
        score = read_at(scores, [image, label, at], fill=0)
        box = read_at(bboxes, [image, at], fill=0)
        index = image * scores.shape[2] + at
    else:
        earlier = read_at((counts.cumsum(0) - counts)[..., 0], [image, label], fill=0)
        row = jnp.where(is_found, read_at(positions[0], [label, earlier + slot]), len(scores))
        score, box = (read_at(x, [row, label], fill=0) for x in (scores, bboxes))
        index = row * scores.shape[1] + label
    return [*_as_rows(is_found, label, score, box, index), by_image]


def _as_rows(is_found: Array, label: Array, score: Array, box: Array, index: Array) -> list[Array]:
    out = jnp.concatenate([label[:, None].astype(box.dtype), score[:, None], box], 1)
    return [jnp.where(is_found[:, None], x, 0) for x in (out, index[:, None].astype("int32"))]


@host_op(data_dependent=True)
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: Factor,
    nms_top_k: Int,
    keep_top_k: Int,
    post_threshold: Factor = 0.0,
    use_gaussian: Flag = False,
    gaussian_sigma: Factor = 2.0,
    background_label: Int = 0,
    normalized: Flag = True,
    *,
    size: int | None = None,
) -> MatrixDetections:
    """Lowers each score by the overlap with better boxes, and keeps those above `post_threshold`.

    The factor is the least `f(overlap) / f(that box's own largest)` over the better boxes of its
    class, where `f(u)` is `1 - u`, or `exp(-gaussian_sigma * u²)` if `use_gaussian`.

    Args:
        bboxes: `[images, m, 4]`.
        scores: `[images, classes, m]`. The other attributes are those of `multiclass_nms3`.

    Returns:
        `out`, `[rows, 6]`, `index`, `[rows, 1]`, and the counts `roisnum`, `[images]`, as from
        `multiclass_nms3`, but with each image's rows ordered by score.

    Example:
        >>> boxes = jnp.float32([[[0, 0, 2, 2], [0, 0, 2, 4]]])
        >>> px.matrix_nms(boxes, [[[0.75, 0.5]]], 0, -1, -1, background_label=-1).out[:, 1]
        Array([0.75, 0.25], dtype=float32)
    """
    limits = score_threshold, nms_top_k, keep_top_k, post_threshold, background_label
    rule: tuple[Any, ...] = gaussian_sigma, use_gaussian, normalized
    kept, positions, lowered = _matrix(bboxes, scores, *limits, *rule)
    gather = functools.partial(_matrix_rows, bboxes, scores, *kept, positions, *lowered, *rule)
    return MatrixDetections(*gather_rows(gather, kept, size))


@op(takes=FLOATING)
def _matrix(
    bboxes: Operand,
    scores: Operand,
    score_threshold: Factor,
    nms_top_k: Int,
    keep_top_k: Int,
    post_threshold: Factor,
    background_label: Int,
    gaussian_sigma: Factor,
    use_gaussian: Flag,
    normalized: Flag,
) -> tuple[Ranking, Array, Decayed]:
    """The best of each image among the slots of all its classes, and what is in those slots."""
    boxes, scores = stop_gradient((_shared_boxes(bboxes, scores), scores))
    candidates = _candidates(scores, score_threshold, nms_top_k, background_label)
    sigma = gaussian_sigma if use_gaussian else None
    lowered = decay(boxes, scores, candidates, sigma, float(not normalized))
    kept = _best_of_all_classes(lowered.scores, post_threshold, keep_top_k)
    return kept, candidates.positions, lowered


@op(takes=FLOATING)
def _matrix_rows(
    bboxes: Operand,
    scores: Operand,
    kept: Tensor,
    counts: Tensor,
    positions: Tensor,
    lowered: Operand,
    rivals: Tensor,
    nearest: Tensor,
    gaussian_sigma: Factor,
    use_gaussian: Flag,
    normalized: Flag,
    size: Int,
) -> list[Array]:
    image, group, turn, by_image = locate_rows(counts, size)
    label, own = jnp.divmod(read_at(kept, [image, group, turn], fill=0), max(rivals.shape[2], 1))

    def read(array: Array, slot: Array) -> Array:
        return read_at(array, [image, label, slot], fill=0)

    # A lowered score depends on three boxes alone, from which it gets its derivatives.
    rival = read(rivals, own)
    slots = jnp.stack([own, rival, read(nearest, rival)])
    at = read(positions, slots)
    boxes = read_at(bboxes, [image, at], fill=0)
    overlaps = jaccard_overlap(boxes[1:], boxes[:2], float(not normalized))
    overlaps = jnp.where((slots[1:] < slots[:2]) & (rival < own)[None], overlaps, 0)
    factor = decay_factor(overlaps[0], overlaps[1], gaussian_sigma if use_gaussian else None)
    score = straight_through(read(lowered, own), read(scores, at[0]) * factor)
    index = image * scores.shape[2] + at[0]
    return [*_as_rows(image < len(scores), label, score, boxes[0], index), by_image]
