"""Sums, softmax and batch norm, over the stored entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax import ops
from phijax.core.axes import normal_axis, reduced_axes, reduced_shape
from phijax.core.compat import stop_gradient
from phijax.core.dtypes import FLOATING, check_dtype, widen_half
from phijax.core.errors import ArgumentValueError
from phijax.core.op import host_op, op
from phijax.core.parameters import (
    Factor,
    Flag,
    Index,
    Int,
    Operand,
    Tensor,
    Text,
    choice,
    read_flag,
    read_int,
    read_ints,
)
from phijax.core.shapes import check_shape
from phijax.definitions.indexing import read_at, write_at
from phijax.ops.nn.normalisation import spanned_devices
from phijax.sparse.conversion import values as values_of
from phijax.sparse.coordinates import flat_index, group, padded_where
from phijax.sparse.entries import (
    S,
    as_coo,
    coordinates_of,
    distinct,
    make_coo,
    map_values,
    masked,
    merge,
    presence,
    sparse_sizes,
    stored_like,
)
from phijax.sparse.manipulation import reshape
from phijax.sparse.tensors import SparseCooTensor, SparseCsrTensor, SparseTensor, check_sparse

__all__ = ["batch_norm", "softmax", "sum", "sync_batch_norm"]


@host_op(data_dependent=True)
def sum(
    x: SparseTensor,
    axis: int | Sequence[int] | None = None,
    dtype: Any = None,
    keepdim: bool = False,
    *,
    size: int | None = None,
) -> Any:
    """The sum over `axis`, by default all, as a sparse tensor. Dtypes are those of `phijax.sum`.

    Args:
        keepdim: Whether the summed axes stay, with size 1. As in Paddle, a COO result otherwise has
            at least the shape `[1]`, and a CSR result keeps its last two axes if it needs them.
        size: The number of entries of the result. Traced indices need it where some of the sparse
            axes are summed and some are not.

    Example:
        >>> px.sparse.sum(px.sparse.to_sparse_coo([[1, 2], [0, 0]]), 1).to_dense()
        Array([3, 0], dtype=int32)
    """
    check_sparse(x=x)
    axes = reduced_axes(x, None if axis is None else read_ints("axis", axis))  # type: ignore[arg-type]
    x = x if dtype is None else distinct(x)  # Repeats add up before the cast.
    count, kept = x.sparse_dim, reduced_shape(x.shape, axes, True)
    is_summed = np.array([a in axes for a in range(count)])
    within = [a - count + 2 for a in axes if a >= count]
    along = [0, *[1] * is_summed.all().item(), *within]
    values = ops.sum(values_of(x)[None], along, dtype, True)[0]
    if is_summed.all():
        total = make_coo(np.zeros((count, 1), int), values, kept, x, is_coalesced=True)
    elif is_summed.any():
        old = coordinates_of(x)
        new = padded_where(old[0] >= x.shape[0], old * ~is_summed[:, None], kept[:count])
        total = merge(make_coo(new, values, kept, x), size)
    else:
        total = as_coo(x).with_values(values)
    shape = reduced_shape(x.shape, axes, read_flag("keepdim", keepdim))
    if isinstance(x, SparseCsrTensor) and len(shape) < 2:
        shape = kept[-2:] if 0 in axes or x.ndim == 2 else (*shape, 1)
    return stored_like(x, total if shape == kept else reshape(total, shape or (1,)))


@host_op
def softmax(x: S, axis: int = -1) -> S:
    """The softmax of the stored values along `axis`. What is not stored counts as minus infinity.

    Example:
        >>> px.sparse.softmax(px.sparse.to_sparse_csr([[3.0, 0.0, 3.0]])).values
        Array([0.5, 0.5], dtype=float32)
    """
    check_sparse(x=x)
    axis, x = normal_axis(read_int("axis", axis), x.ndim), distinct(x)
    if axis >= x.sparse_dim:
        return map_values(x, lambda values: ops.softmax(values, axis - x.sparse_dim + 1))
    coordinates, sizes = coordinates_of(x), sparse_sizes(x)
    lines = reduced_shape(sizes, (axis,), True)
    is_other = np.arange(len(sizes))[:, None] != axis
    starts = padded_where(coordinates[0] >= sizes[0], coordinates * is_other, lines)
    if (count := math.prod(lines)) <= x.nnz:  # Numbering all lines spares a sort.
        return x.with_values(softmax_by_line(x.values, flat_index(starts, lines), count))
    firsts, slots = group(starts, lines, most=x.nnz)
    return x.with_values(softmax_by_line(x.values, slots, len(firsts)))


@op(takes=FLOATING)
def softmax_by_line(x: Operand, lines: Index, count: Int) -> Array:
    """Over the entries of each of `count` lines. An entry of no line gets 0."""
    is_present, zeros = lines < count, jnp.zeros((count, *x.shape[1:]), x.dtype)
    peaks = write_at(zeros - jnp.inf, [lines], stop_gradient(x), "max")
    weights = jnp.exp(masked(x, is_present) - read_at(peaks, [lines], fill=0))
    totals = write_at(zeros, [lines], weights, "add")
    return masked(weights / read_at(totals, [lines], fill=1), is_present)


class BatchNorm(NamedTuple):
    out: SparseCooTensor
    mean_out: Array
    variance_out: Array
    saved_mean: Array | None = None
    saved_variance: Array | None = None
    reserve_space: None = None


@host_op
def batch_norm(
    x: SparseCooTensor,
    mean: Any,
    variance: Any,
    scale: Any = None,
    bias: Any = None,
    is_test: bool = True,
    momentum: Any = 0.9,
    epsilon: Any = 1e-5,
    data_format: str = "NHWC",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> BatchNorm:
    """`phijax.batch_norm` of the stored values. Empty sites take no part in the statistics.

    Args:
        x: `[..., channels]`, whose only dense axis is the channels.
        mean: `[channels]`, as are `variance`, `scale` and `bias`.
        data_format: No effect: the values are `[nnz, channels]`.

    Returns:
        The results of `phijax.batch_norm`, where `out` has the entries of `x`.

    Example:
        >>> x = px.sparse.to_sparse_coo([[2.0], [0.0], [4.0]], 1)
        >>> px.sparse.batch_norm(x, [0.0], [1.0], is_test=False).saved_mean
        Array([3.], dtype=float32)
    """
    flags = is_test, data_format, use_global_stats, trainable_statistics
    return _batch_norm(x, (mean, variance, scale, bias, momentum, epsilon), *flags, False, None)


@host_op
def sync_batch_norm(
    x: SparseCooTensor,
    mean: Any,
    variance: Any,
    scale: Any = None,
    bias: Any = None,
    is_test: bool = True,
    momentum: Any = 0.9,
    epsilon: Any = 1e-5,
    data_format: str = "NHWC",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    *,
    axis_name: str | None = None,
) -> BatchNorm:
    """`batch_norm` with the statistics of the entries on all devices, as `phijax.sync_batch_norm`.

    Each device may have another number of entries, with padding for the rest.
    """
    flags = is_test, data_format, use_global_stats, trainable_statistics
    return _batch_norm(x, (mean, variance, scale, bias, momentum, epsilon), *flags, True, axis_name)


def _batch_norm(
    x: SparseCooTensor,
    operands: tuple[Any, ...],
    is_test: bool,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
    is_synced: bool,
    axis_name: str | None,
) -> BatchNorm:
    check_channels_last(x)
    choice(("NHWC", "NDHWC", "NCHW", "NCDHW")).read("data_format", data_format)
    x = distinct(x)
    results: tuple[Any, ...]
    is_present = presence(x)
    mean, variance, scale, bias, momentum, epsilon = operands
    if use_global_stats or (is_test and not trainable_statistics):
        results = ops.batch_norm(values_of(x), mean, variance, scale, bias, epsilon=epsilon)
    elif is_present is None and not is_synced:
        results = ops.batch_norm(x.values, mean, variance, scale, bias, False, momentum, epsilon)
    else:
        is_present = np.ones(x.nnz, bool) if is_present is None else is_present
        results = _train(x.values, is_present, is_synced, axis_name, *operands)
    return BatchNorm(x.with_values(masked(results[0], is_present)), *results[1:])


def check_channels_last(x: SparseCooTensor) -> None:
    check_sparse(SparseCooTensor, x=x)
    if x.values.ndim != 2:
        received = f"values of shape {list(x.values.shape)}"
        raise ArgumentValueError("x", "the channels as its only dense axis", received)


@op
def _train(
    x: Operand,
    is_present: Index,
    is_synced: Flag,
    axis_name: Text | None,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    momentum: Factor,
    epsilon: Factor,
) -> tuple[Array, ...]:
    """As in Phi, a single entry passes through, and with fewer than two nothing is learned."""
    check_dtype(FLOATING, x=x, mean=mean, variance=variance)
    check_shape(x.shape[1:], mean=mean, variance=variance)
    devices = (axis_name,) if axis_name else spanned_devices(x, mean) if is_synced else ()
    count, wide = lax.psum(is_present.sum(), devices), masked(widen_half(x), is_present)

    def average(terms: Array) -> Array:
        total: Array = lax.psum(ops.sum(terms, 0), devices)
        return total / jnp.maximum(count, 1).astype(total.dtype)

    centre = average(wide)
    spread = average(jnp.square(masked(wide - centre, is_present)))
    out = ops.batch_norm(wide, centre, spread, scale, bias, epsilon=epsilon).out.astype(x.dtype)
    running = [
        jnp.where(count > 1, momentum * old + (1 - momentum) * new, old).astype(old.dtype)
        for old, new in ((mean, centre), (variance, spread))
    ]
    factor = jnp.where(count == 1, 0, lax.rsqrt(spread + epsilon))
    return jnp.where(count == 1, x, out), *running, centre, factor
