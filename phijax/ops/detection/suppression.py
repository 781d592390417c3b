"""Non-maximum suppression. A program marks the boxes to keep, and `kept` gathers them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.lax import stop_gradient

from phijax.core.dtypes import FLOATING, REAL
from phijax.core.op import host_op, op
from phijax.core.parameters import Factor, Flag, Index, Int, Operand, Tensor
from phijax.core.shapes import check_rank, check_shape
from phijax.core.sharding import vary_together
from phijax.core.value_checks import values_for
from phijax.kernels.indexing import from_host, take_found
from phijax.kernels.numerics import divide_or_zero
from phijax.ops.detection.boxes import check_boxes, image_of_each, jaccard_overlap, overlap
from phijax.ops.manipulation.masking import true_positions
from phijax.ops.manipulation.reshaping import flatten
from phijax.ops.reduction.sorting import topk

__all__ = ["matrix_nms", "multiclass_nms3", "nms"]


class Detections(NamedTuple):
    out: Array
    index: Array  # type: ignore[assignment]
    nms_rois_num: Array


class MatrixDetections(NamedTuple):
    out: Array
    index: Array  # type: ignore[assignment]
    roisnum: Array


def kept(is_kept: Array, arrays: Sequence[Array], size: int | None, source: str) -> list[Array]:
    """The rows of `[images, slots, ...]` arrays that are kept, and last how many each image has."""
    if size is None:
        positions: Any = np.flatnonzero(values_for("size", source, is_kept))
    else:
        positions = true_positions(is_kept, size)
    rows = [take_found(flatten(x, 0, 1), positions, 0) for x in arrays]
    return [*rows, _counts(is_kept, size)]


@op
def _counts(is_kept: Tensor, size: Int | None) -> Array:
    ends = jnp.cumsum(is_kept.sum(1))
    return jnp.diff(ends if size is None else jnp.minimum(ends, size), prepend=0).astype("int32")


def survivors(
    boxes: Array,
    is_candidate: Array,
    threshold: Any,
    eta: Any,
    pixel: float,
    limit: int = -1,
    measure: Callable[[Array, Array, float], Array] = jaccard_overlap,
) -> Array:
    """Which of the boxes, best first, overlap no earlier survivor by more than the threshold.

    With `eta` below 1, each survivor multiplies a threshold that is above 0.5 by it.
    """
    boxes, places = stop_gradient(boxes), jnp.arange(len(boxes))
    State = tuple[Array, Array, Array, Array]

    def keep_next(state: State) -> State:
        is_kept, is_open, worst, threshold = state
        best = is_open.argmax()
        worst = jnp.maximum(worst, measure(boxes[best], boxes, pixel))
        threshold = jnp.where((eta < 1) & (threshold > 0.5), threshold * eta, threshold)
        return (
            is_kept | (places == best),
            is_open & (places > best) & (worst <= threshold),
            worst,
            threshold,
        )

    def goes_on(state: State) -> Array:
        return state[1].any() & (limit < 0 or state[0].sum() < limit)

    if not len(boxes):
        return is_candidate
    zeros, threshold = (
        jnp.zeros_like(boxes[:, 0]),
        stop_gradient(jnp.asarray(threshold, boxes.dtype)),
    )
    start = cast(State, tuple(vary_together([zeros > 0, is_candidate, zeros, threshold])))
    return lax.while_loop(goes_on, keep_next, start)[0]


def best_first(scores: Array, count: int) -> Array:
    """The indices of the `count` best scores along the last axis, or of all for -1."""
    count = scores.shape[-1] if count < 0 else min(count, scores.shape[-1])
    return topk(jnp.where(jnp.isnan(scores), -jnp.inf, scores), count).indices


@host_op(data_dependent=True)
def nms(x: Tensor, threshold: Factor = 0.3, *, size: int | None = None) -> Array:
    """The indices of the boxes, given best first, that no kept one overlaps above `threshold`.

    Where `x` is traced, `size` says how many there are, and spare slots hold -1.

    Example:
        >>> px.nms([[0.0, 0.0, 2.0, 2.0], [0.0, 0.0, 2.0, 3.0], [5.0, 5.0, 6.0, 6.0]], 0.5)
        Array([0, 2], dtype=int32)
    """
    is_kept = _nms(x, threshold)
    if size is None:
        return from_host(np.flatnonzero(values_for("size", "x", is_kept)), is_kept)
    positions = true_positions(is_kept, size)
    return jnp.where(positions < len(is_kept), positions, -1)


@op(takes=REAL, to_float=True)
def _nms(x: Operand, threshold: Factor) -> Array:
    check_boxes(2, x=x)
    return survivors(x, jnp.ones(len(x), bool), threshold, 1, 0, measure=overlap)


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
    """`nms` within each class: rows `[label, score, *box]`, flat indices, and counts by image.

    Args:
        bboxes: `[images, m, 4]` with scores `[images, classes, m]`; or `[m, classes, 4]` with
            `[m, classes]`, of which each image has `rois_num`.
        nms_top_k: How many of a class's scores above `score_threshold` take part; -1 for all.
        keep_top_k: How many of an image's results stay. They are ordered by class.
        normalized: If not, a box includes the pixel at its far corner.
        size: The number of rows where the arrays are traced. Spare rows hold zeros.

    Example:
        >>> boxes = [[[0, 0, 2, 2], [0, 0, 2, 2]]]
        >>> px.multiclass_nms3(jnp.float32(boxes), [[[0.5, 0.75]]], background_label=-1).out
        Array([[0.  , 0.75, 0.  , 0.  , 2.  , 2.  ]], dtype=float32)
    """
    is_kept, *arrays = _multiclass(
        bboxes,
        scores,
        rois_num,
        score_threshold,
        nms_top_k,
        keep_top_k,
        nms_threshold,
        normalized,
        nms_eta,
        background_label,
    )
    return Detections(*kept(is_kept, arrays, size, "scores"))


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
) -> list[Array]:
    check_rank((2, 3), scores=scores)
    if scores.ndim == 3:
        boxes, table, index = _shared_boxes(bboxes, scores)
    else:
        check_shape((*scores.shape, 4), bboxes=bboxes)
        images = jnp.arange(1 if rois_num is None else rois_num.size)[:, None, None]
        table = jnp.where(
            image_of_each("rois_num", rois_num, len(scores)) == images, scores.T, -jnp.inf
        )
        boxes, index = (
            bboxes.swapaxes(0, 1)[None],
            jnp.arange(scores.size).reshape(scores.shape).T[None],
        )
    rows, index, is_candidate = _candidates(
        boxes, table, index, score_threshold, nms_top_k, background_label
    )
    suppress = functools.partial(
        survivors,
        threshold=nms_threshold,
        eta=nms_eta,
        pixel=float(not normalized),
        limit=keep_top_k,
    )
    is_kept = jax.vmap(jax.vmap(suppress))(rows[..., 2:], is_candidate)
    rows, index, is_kept = (lax.collapse(x, 1, 3) for x in (rows, index, is_kept))
    # Within a class, Phi orders by score if the classes share their boxes, and otherwise by index.
    order = jnp.sort(best_first(jnp.where(is_kept, rows[..., 1], -jnp.inf), keep_top_k))
    is_kept, rows, index = _reordered(order, is_kept, rows, index)
    if scores.ndim == 3:
        return [is_kept, rows, index]
    return _reordered(
        jnp.lexsort([index[..., 0], stop_gradient(rows[..., 0])]), is_kept, rows, index
    )


def _shared_boxes(bboxes: Array, scores: Array) -> tuple[Array, Array, Array]:
    check_rank(3, scores=scores)
    images, _, count = scores.shape
    check_shape((images, count, 4), bboxes=bboxes)
    return bboxes[:, None], scores, jnp.arange(images * count).reshape(images, 1, count)


def _candidates(
    boxes: Array, scores: Array, index: Array, threshold: Array, count: int, background: int
) -> tuple[Array, Array, Array]:
    """The best of each image and class: their rows, their indices, and whether they take part."""
    order = best_first(scores, count)
    best = jnp.take_along_axis(scores, order, 2)
    labels = lax.broadcasted_iota(int, best.shape, 1)
    columns = [
        labels[..., None].astype(best.dtype),
        best[..., None],
        jnp.take_along_axis(boxes, order[..., None], 2),
    ]
    index = jnp.take_along_axis(index, order, 2)[..., None].astype("int32")
    return jnp.concatenate(columns, -1), index, (best > threshold) & (labels != background)


def _reordered(order: Array, *arrays: Array) -> list[Array]:
    return [x[jnp.arange(len(x))[:, None], order] for x in arrays]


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

    The factor is the least `f(overlap) / f(that box's own largest)`, where `f(u)` is `1 - u`
    or `exp(-gaussian_sigma * u²)`. The rest is as for `multiclass_nms3`, but ordered by score.

    Example:
        >>> boxes = jnp.float32([[[0, 0, 2, 2], [0, 0, 2, 4]]])
        >>> px.matrix_nms(boxes, [[[0.75, 0.5]]], 0, -1, -1, background_label=-1).out[:, 1]
        Array([0.75, 0.25], dtype=float32)
    """
    is_kept, *arrays = _matrix(
        bboxes,
        scores,
        score_threshold,
        nms_top_k,
        keep_top_k,
        post_threshold,
        use_gaussian,
        gaussian_sigma,
        background_label,
        normalized,
    )
    return MatrixDetections(*kept(is_kept, arrays, size, "scores"))


@op(takes=FLOATING)
def _matrix(
    bboxes: Operand,
    scores: Operand,
    score_threshold: Factor,
    nms_top_k: Int,
    keep_top_k: Int,
    post_threshold: Factor,
    use_gaussian: Flag,
    gaussian_sigma: Factor,
    background_label: Int,
    normalized: Flag,
) -> list[Array]:
    def decay(boxes: Array) -> Array:
        overlaps = jaccard_overlap(boxes[:, None], boxes, float(not normalized))
        is_counted = ~jnp.tri(len(boxes), dtype=bool) & ~jnp.isnan(overlaps)
        overlaps = jnp.where(is_counted, overlaps, 0)
        worst = overlaps.max(0, initial=0)[:, None]
        if use_gaussian:
            factors = jnp.exp((worst**2 - overlaps**2) * gaussian_sigma)
        else:
            factors = jnp.where(worst == 1, 1, divide_or_zero(1 - overlaps, 1 - worst))
        return jnp.where(is_counted & ~jnp.isnan(factors), factors, 1).min(0, initial=1)

    rows, index, is_candidate = _candidates(
        *_shared_boxes(bboxes, scores), score_threshold, nms_top_k, background_label
    )
    factors = lax.map(decay, lax.collapse(rows[..., 2:], 0, 2)).reshape(
        is_candidate.shape
    )  # one class at a time
    rows = rows.at[..., 1].set(rows[..., 1] * factors)
    rows, index, is_kept = (
        lax.collapse(x, 1, 3) for x in (rows, index, is_candidate & (rows[..., 1] > post_threshold))
    )
    return _reordered(
        best_first(jnp.where(is_kept, rows[..., 1], -jnp.inf), keep_top_k), is_kept, rows, index
    )
