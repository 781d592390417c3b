"""Region proposals, and their way through a feature pyramid."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.axes import check_not_empty
from phijax.core.compat import stop_gradient
from phijax.core.conversion import to_array
from phijax.core.dtypes import FLOATING, REAL_NUMBER
from phijax.core.errors import ArgumentValueError
from phijax.core.op import host_op, op
from phijax.core.parameters import (
    Factor,
    Flag,
    Float,
    Index,
    Indices,
    Int,
    Operand,
    Operands,
    Tensor,
)
from phijax.core.promotion import by_name
from phijax.core.selected_rows import sum_rows
from phijax.core.shapes import check_at_least, check_rank, check_shape
from phijax.core.sharding import vary_together
from phijax.core.value_checks import values_for
from phijax.definitions.boxes import area, extent
from phijax.definitions.indexing import read_at, take_found
from phijax.definitions.suppression import Ranking, rank_above, survivors
from phijax.ops.detection.boxes import check_boxes, clip_to_image, decode, image_of_each
from phijax.ops.detection.ragged import gather_rows, locate_rows
from phijax.ops.manipulation.masking import true_positions
from phijax.ops.reduction.sorting import topk

__all__ = [
    "bipartite_match",
    "collect_fpn_proposals",
    "distribute_fpn_proposals",
    "generate_proposals",
]

_LARGEST_GROWTH = math.log(1000 / 16)


class Proposals(NamedTuple):
    rpn_rois: Array
    rpn_roi_probs: Array
    rpn_rois_num: Array


class Distributed(NamedTuple):
    multi_fpn_rois: list[Array]
    multi_level_rois_num: list[Array]
    restore_index: Array


class Collected(NamedTuple):
    fpn_rois: Array
    rois_num: Array


class Matches(NamedTuple):
    col_to_row_match_indices: Array
    col_to_row_match_dist: Array


@host_op(data_dependent=True)
def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: Int = 6000,
    post_nms_top_n: Int = 1000,
    nms_thresh: Float = 0.5,
    min_size: Factor = 0.1,
    eta: Factor = 1.0,
    pixel_offset: Flag = False,
    *,
    size: int | None = None,
) -> Proposals:
    """Turns the outputs of a region proposal network into boxes.

    It decodes the best anchors, clips them to the image, drops small ones, and suppresses overlaps.
    As in Phi, an image with no box gets one of zeros.

    Args:
        scores: `[images, a, height, width]`, for `a` anchors in each cell.
        bbox_deltas: `[images, 4 * a, height, width]`, offsets as for `box_coder`.
        im_shape: `[images, 2]`, heights and widths.
        anchors: `[height, width, a, 4]`, as are `variances`.
        pre_nms_top_n: How many of an image's boxes take part, of which `post_nms_top_n` may stay.
        nms_thresh: The threshold of `nms`. With 0, all that are large enough stay.
        min_size: The shortest side that stays, taken as at least 1.
        eta: Below 1, multiplies the threshold after each kept box, while that is above 0.5.
        pixel_offset: A box includes the pixel at its far corner.
        size: The number of rows, needed where the arrays are traced. Spare rows hold zeros.

    Returns:
        The boxes `rpn_rois`, `[rows, 4]`, image after image; their scores `rpn_roi_probs`,
        `[rows, 1]`; and the counts `rpn_rois_num`, `[images]`.

    Example:
        >>> anchors, deltas = jnp.array([[1.0, 1.0, 3.0, 9.0]]), jnp.zeros([1, 4, 1, 1])
        >>> px.generate_proposals([[[[0.5]]]], deltas, [[8.0, 8.0]], anchors, anchors).rpn_rois
        Array([[1., 1., 3., 8.]], dtype=float32)
    """
    arrays = scores, bbox_deltas, im_shape, anchors, variances
    limits = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta
    kept, boxes, probabilities = _propose(*arrays, *limits, pixel_offset)
    gather = functools.partial(_proposal_rows, boxes, probabilities, *kept)
    return Proposals(*gather_rows(gather, kept, size))


@op(takes=FLOATING)
def _propose(
    scores: Operand,
    bbox_deltas: Operand,
    im_shape: Tensor,
    anchors: Operand,
    variances: Operand,
    pre_nms_top_n: Int,
    post_nms_top_n: Int,
    nms_thresh: Float,
    min_size: Factor,
    eta: Factor,
    pixel_offset: Flag,
) -> tuple[Ranking, Array, Array]:
    """Which of the best boxes stay, and those boxes and their scores."""
    check_rank(4, scores=scores)
    check_not_empty(scores, (1, 2, 3))
    images, kinds, height, width = scores.shape
    count, pixel = kinds * height * width, float(pixel_offset)
    check_shape((images, 4 * kinds, height, width), bbox_deltas=bbox_deltas)
    check_shape((images, 2), im_shape=im_shape)
    for name, array in (("anchors", anchors), ("variances", variances)):
        if array.size != 4 * count:
            raise ArgumentValueError(name, f"{count} rows of 4", f"shape {list(array.shape)}")

    def for_image(scores: Array, deltas: Array, sides: Array) -> tuple[Array, Array]:
        scores = jnp.moveaxis(scores, 0, -1).ravel()
        best = _best_first(scores, pre_nms_top_n or -1)
        rows = jnp.moveaxis(deltas, 0, -1), anchors, variances
        offsets, priors, units = (x.reshape(count, 4)[best] for x in rows)
        most = jnp.array([[jnp.inf] * 2 + [_LARGEST_GROWTH] * 2], offsets.dtype)
        boxes = decode(priors, jnp.minimum(offsets * units, most), pixel)
        return clip_to_image(boxes, sides[None], pixel), scores[best, None]

    boxes, best = jax.vmap(for_image)(scores, bbox_deltas, im_shape.astype(scores.dtype))
    is_large = (extent(boxes, pixel) >= jnp.maximum(min_size, 1)).all(2)
    kept = rank_above(is_large[:, None].astype("float32"), 0, -1)
    if nms_thresh > 0:
        kept = survivors(boxes[:, None], kept, nms_thresh, eta, post_nms_top_n or -1, pixel)
    positions = jnp.where(kept.is_taken, kept.positions, boxes.shape[1])
    return Ranking(positions, jnp.maximum(kept.counts, 1)), boxes, best


@op(takes=FLOATING)
def _proposal_rows(
    boxes: Operand, scores: Operand, positions: Tensor, counts: Tensor, size: Int
) -> list[Array]:
    image, group, slot, by_image = locate_rows(counts, size)
    at = read_at(positions, [image, group, slot], fill=0)
    return [*(read_at(x, [image, at], fill=0) for x in (boxes, scores)), by_image]


def _best_first(scores: Array, count: int) -> Array:
    """The indices of the `count` best scores along the last axis, or of all for -1."""
    count = scores.shape[-1] if count < 0 else min(count, scores.shape[-1])
    return topk(jnp.where(jnp.isnan(scores), -jnp.inf, scores), count).indices


@host_op(data_dependent=True)
def distribute_fpn_proposals(
    fpn_rois: Tensor,
    rois_num: Index | None,
    min_level: Int,
    max_level: Int,
    refer_level: Int,
    refer_scale: Int,
    pixel_offset: Flag = False,
    *,
    size: int | None = None,
) -> Distributed:
    """Sorts boxes into the levels of a feature pyramid, by their size.

    A box's level is `floor(refer_level + log2(sqrt(area) / refer_scale))`, clipped to the range
    from `min_level` to `max_level`.

    Args:
        fpn_rois: `[n, 4]`, image after image.
        rois_num: `[images]`, how many boxes each has. None means one image.
        pixel_offset: A box includes the pixel at its far corner.
        size: The rows of each level, needed where the boxes are traced.

    Returns:
        For each level, its boxes `[rows, 4]` in `multi_fpn_rois` and their counts `[images]` in
        `multi_level_rois_num`. `restore_index`, `[n, 1]`, is each box's row among the levels
        joined, or -1 for a box past `size`.

    Example:
        >>> boxes = [[0, 0, 300, 300], [0, 0, 9, 9]]
        >>> px.distribute_fpn_proposals(boxes, [2], 3, 4, 4, 224).restore_index
        Array([[1],
               [0]], dtype=int32)
    """
    masks, counts, rows = _levels(
        fpn_rois, rois_num, min_level, max_level, refer_level, refer_scale, pixel_offset, size
    )
    boxes = to_array("fpn_rois", fpn_rois)
    if size is None:
        found: list[Any] = [np.flatnonzero(values_for("size", "fpn_rois", x)) for x in masks]
    else:
        found = [true_positions(mask, size) for mask in masks]
    return Distributed([take_found(boxes, positions, 0) for positions in found], counts, rows)


@op(takes=REAL_NUMBER, to_float=True)
def _levels(
    fpn_rois: Operand,
    rois_num: Index | None,
    min_level: Int,
    max_level: Int,
    refer_level: Int,
    refer_scale: Int,
    pixel_offset: Flag,
    size: Int | None,
) -> tuple[list[Array], list[Array], Array]:
    """For each level, which boxes it has and how many of each image; and the row of each box."""
    check_boxes(2, fpn_rois=fpn_rois)
    check_at_least(min_level, max_level=max_level)
    check_at_least(1, refer_scale=refer_scale)
    sides = jnp.sqrt(area(stop_gradient(fpn_rois), float(pixel_offset)))
    level = jnp.floor(jnp.log2(sides / refer_scale + 1e-6) + refer_level).clip(min_level, max_level)
    images = image_of_each("rois_num", rois_num, len(fpn_rois))
    count, levels = 1 if rois_num is None else rois_num.size, np.arange(min_level, max_level + 1)
    is_here = (images < count)[None] & (level[None] == levels[:, None].astype(level.dtype))
    if size is None:
        rows = jnp.cumsum(is_here).reshape(is_here.shape) - 1
    else:
        turns = jnp.cumsum(is_here, 1) - 1
        rows = jnp.where(turns < size, turns + size * jnp.arange(len(levels))[:, None], -1)
    rows = jnp.where(is_here, rows, -1).astype("int32")
    counts = sum_rows(images, (rows.T >= 0).astype("int32"), count)
    return list(is_here), list(counts.T), rows.max(0)[:, None]


@op(takes=FLOATING)
def collect_fpn_proposals(
    multi_level_rois: Operands,
    multi_level_scores: Operands,
    multi_level_rois_num: Indices | None,
    post_nms_topn: Int,
) -> Collected:
    """Keeps the best boxes among all levels of a feature pyramid and all images.

    Args:
        multi_level_rois: For each level, boxes `[n, 4]`, image after image.
        multi_level_scores: For each level, `[n]` or `[n, 1]`.
        multi_level_rois_num: For each level, the counts `[images]`. None means one image.
        post_nms_topn: The most boxes to keep.

    Returns:
        The boxes `fpn_rois`, `[kept, 4]`, ordered by image, and their counts `rois_num`,
        `[images]`.

    Example:
        >>> px.collect_fpn_proposals([jnp.ones([2, 4])], [[[0.1], [0.9]]], [[1, 1]], 1).rois_num
        Array([0, 1], dtype=int32)
    """
    check_at_least(0, post_nms_topn=post_nms_topn)
    check_boxes(2, **by_name({"multi_level_rois": multi_level_rois}))
    counts = multi_level_rois_num or [None] * len(multi_level_rois)
    lengths = [len(x) for x in multi_level_rois]
    if [x.size for x in multi_level_scores] != lengths or len(counts) != len(lengths):
        received = [[x.size for x in multi_level_scores], len(counts)]
        expected = f"{lengths} scores, and counts for each level"
        raise ArgumentValueError("multi_level_scores and multi_level_rois_num", expected, received)
    images = jnp.concatenate(
        [image_of_each(f"multi_level_rois_num[{i}]", counts[i], n) for i, n in enumerate(lengths)]
    )
    count = 1 if counts[0] is None else len(counts[0])
    scores = jnp.concatenate([x.ravel() for x in multi_level_scores])
    best = _best_first(jnp.where(images < count, scores, -jnp.inf), post_nms_topn)
    best = best[jnp.argsort(images[best])]
    by_image = sum_rows(images[best], jnp.ones(best.shape, "int32"), count)
    return Collected(jnp.concatenate(multi_level_rois)[best], by_image)


@op(takes=FLOATING)
def bipartite_match(
    dist_mat: Operand,
    match_type: Literal["bipartite", "per_prediction"] = "bipartite",
    dist_threshold: Factor = 0.5,
) -> Matches:
    """Pairs the rows and columns of a matrix greedily, largest entry first.

    Args:
        dist_mat: `[rows, columns]`, such as the overlaps of true boxes with predicted ones.
        match_type: With `"per_prediction"`, a column that is left takes its best row, if that entry
            reaches `dist_threshold`.

    Returns:
        Each column's row or -1, and that entry or 0, both `[1, columns]`.

    Example:
        >>> px.bipartite_match([[0.1, 0.9, 0.6], [0.8, 0.7, 0.0]]).col_to_row_match_indices
        Array([[ 1,  0, -1]], dtype=int32)
    """
    check_rank(2, dist_mat=dist_mat)
    check_not_empty(dist_mat, (0, 1))
    rows, columns = jnp.indices(dist_mat.shape, sparse=True)
    entries = jnp.where(dist_mat >= 1e-6, stop_gradient(dist_mat), 0)

    def pair(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        left, partners = state
        row, column = jnp.divmod(left.argmax(), left.shape[1])
        partners = jnp.where((columns == column) & (left[row, column] > 0), row, partners)
        return jnp.where((rows == row) | (columns == column), 0, left), partners

    start = tuple(vary_together([entries, jnp.full(columns.shape, -1)]))
    _, partners = lax.fori_loop(0, min(entries.shape), pair, start)
    if match_type == "per_prediction":
        best = entries.max(0)
        takes_best = (partners < 0) & (best >= dist_threshold) & (best > 0)
        partners = jnp.where(takes_best, entries.argmax(0), partners)
    distances = jnp.where(partners < 0, 0, dist_mat[partners, columns])
    return Matches(partners.astype("int32"), distances)
