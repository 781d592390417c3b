"""Metrics of classifiers."""

from __future__ import annotations

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import FLOATING, INTEGER, check_dtype, widen_half
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Index, Int, Shaped, Tensor
from phijax.core.selected_rows import sum_rows
from phijax.core.shapes import check_at_least, check_rank, check_shape
from phijax.core.value_checks import check_within
from phijax.definitions.indexing import without_unit_column
from phijax.definitions.numerics import divide_exactly, divide_or_zero

__all__ = ["accuracy", "auc"]


class Accuracy(NamedTuple):
    accuracy: Array
    correct: Array
    total: Array


class AUC(NamedTuple):
    auc: Array
    stat_pos_out: Array
    stat_neg_out: Array


@op
def accuracy(x: Shaped, indices: Index, label: Index) -> Accuracy:
    """The share of samples whose label is among their `k` best classes.

    Args:
        x: The values from `topk`, which are not read.
        indices: `[batch, k]`, the indices from `topk`.
        label: `[batch]` or `[batch, 1]`.

    Returns:
        Three scalars: the share `accuracy`, the number that are `correct`, and the `total`.

    Example:
        >>> px.accuracy(*px.topk([[0.1, 0.9], [0.8, 0.2]]), [[1], [1]]).accuracy
        Array(0.5, dtype=float32)
    """
    check_dtype(INTEGER, indices=indices, label=label)
    check_rank(2, indices=indices)
    label = without_unit_column(label)
    check_shape(indices.shape[:1], label=label)
    correct, total = (indices == label[:, None]).any(1).sum(dtype="int32"), indices.shape[0]
    return Accuracy(
        divide_exactly(correct.astype("float32"), max(total, 1)), correct, jnp.int32(total)
    )


@op
def auc(
    x: Tensor,
    label: Index,
    stat_pos: Tensor,
    stat_neg: Tensor,
    ins_tag_weight: Tensor | None = None,
    curve: Literal["ROC"] = "ROC",
    num_thresholds: Int = 4095,
    slide_steps: Int = 1,
) -> AUC:
    """The area under the ROC curve, from histograms of scores that are kept across batches.

    Args:
        x: `[batch, classes]`, whose last column is the probability of a positive.
        label: `[batch]` or `[batch, 1]`: 0 for a negative, and above 0 for a positive.
        stat_pos: The histogram of the positives, as `stat_neg` is of the negatives. Both are
            integers, and start as zeros.
        ins_tag_weight: A first element of 0 marks a batch not to count.
        slide_steps: With 0, all batches count, and a histogram has `n = num_thresholds + 1`
            elements. Otherwise the last so many count, and it has `(slide_steps + 1) * n + 1`: `n`
            for each batch, `n` for their sum, and a counter.

    Returns:
        The scalar `auc`, and the histograms for the next call, `stat_pos_out` and `stat_neg_out`.

    Example:
        >>> px.auc([[0.2], [0.8]], [[0], [1]], [0, 0, 0], [0, 0, 0], None, "ROC", 2, 0).auc
        Array(1., dtype=float32)
    """
    check_dtype(FLOATING, x=x)
    check_dtype(INTEGER, label=label, stat_pos=stat_pos, stat_neg=stat_neg)
    check_rank(2, x=x)
    check_at_least(0, num_thresholds=num_thresholds, slide_steps=slide_steps)
    check_within("x", 0, 1)
    label, scores, count = without_unit_column(label), widen_half(x[:, -1]), num_thresholds + 1
    check_shape(scores.shape, label=label)
    bins = jnp.where((scores >= 0) & (scores <= 1), (scores * num_thresholds).astype(int), count)
    counts = True if ins_tag_weight is None else ins_tag_weight.ravel()[0] != 0
    is_positive, is_negative = (label > 0) & counts, (label == 0) & counts
    new_pos, positives = _updated("stat_pos", stat_pos, bins, is_positive, count, slide_steps)
    new_neg, negatives = _updated("stat_neg", stat_neg, bins, is_negative, count, slide_steps)
    above = jnp.cumsum(positives[::-1])[::-1] - positives / 2
    area = divide_or_zero((negatives * above).sum(), positives.sum() * negatives.sum())
    return AUC(area, new_pos, new_neg)


def _updated(
    name: str, state: Array, bins: Array, is_counted: Array, count: int, steps: int
) -> tuple[Array, Array]:
    """The new state, and the histogram that counts."""
    batch = sum_rows(bins, is_counted.astype(state.dtype), count)
    size = (steps + 1) * count + (steps > 0)
    if state.size != size:
        raise ArgumentValueError(name, f"{size} counts", f"shape {list(state.shape)}")
    flat = state.ravel()
    if steps == 0:
        return (flat + batch).reshape(state.shape), (flat + batch).astype(float)
    rows, slot = flat[:-1].reshape(steps + 1, -1), flat[-1] % steps
    rows = rows.at[-1].add(batch - rows[slot]).at[slot].set(batch)
    return jnp.append(rows, flat[-1] + 1).reshape(state.shape), rows[-1].astype(float)
