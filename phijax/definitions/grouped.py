"""Products in which each group of neighbouring rows has a matrix of its own.

The sizes of the groups may be traced. They are int32, 0 or more, and add up to at most the rows. A
loop takes a tile of one group's rows at a time, since `lax.ragged_dot` on a CPU multiplies every
row by every matrix.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.dtypes import widen_half, widened
from phijax.core.sharding import vary_together
from phijax.core.tuning import tuned
from phijax.definitions.matmul import dense, outer_sum

_HIGHEST_TILE = 256


class _Tile(NamedTuple):
    """The rows from `start` on, of which those with `is_own` belong to `group`."""

    group: Array
    start: Array
    is_own: Array

    def rows(self, x: Array) -> Array:
        return lax.dynamic_slice_in_dim(x, self.start, len(self.is_own))


def _dense_result(x: Array, w: Array, sizes: Array, transpose_w: bool) -> ShapeDtypeStruct:
    return ShapeDtypeStruct((x.shape[0], w.shape[1 if transpose_w else 2]), x.dtype)


def _dense_transpose(y: Array, x: Any, w: Any, sizes: Array, transpose_w: bool) -> Array:
    if isinstance(x, ShapeDtypeStruct):
        return grouped_dense(y, w, sizes, not transpose_w)
    return grouped_outer_sum(y, x, sizes) if transpose_w else grouped_outer_sum(x, y, sizes)


@tuned(result=_dense_result, transpose=_dense_transpose)
def grouped_dense(x: Array, w: Array, sizes: Array, transpose_w: bool) -> Array:
    """`[rows, k]` times `[groups, k, n]`. The rows after the last group give zeros."""

    def write(tile: _Tile, out: Array) -> Array:
        products = dense(tile.rows(x), w[tile.group], transpose_w)
        rows = jnp.where(tile.is_own, products, tile.rows(out))
        return lax.dynamic_update_slice_in_dim(out, rows, tile.start, 0)

    return _over_tiles(write, _dense_result(x, w, sizes, transpose_w), x, w, sizes)


def _outer_sum_result(x: Array, y: Array, sizes: Array) -> ShapeDtypeStruct:
    return ShapeDtypeStruct((sizes.shape[0], x.shape[1], y.shape[1]), x.dtype)


def _outer_sum_transpose(w: Array, x: Any, y: Any, sizes: Array) -> Array:
    if isinstance(x, ShapeDtypeStruct):
        return grouped_dense(y, w, sizes, True)
    return grouped_dense(x, w, sizes, False)


@tuned(result=_outer_sum_result, transpose=_outer_sum_transpose)
def grouped_outer_sum(x: Array, y: Array, sizes: Array) -> Array:
    """`[groups, m, n]` from `[rows, m]` and `[rows, n]`: the gradient of the matrices."""

    def add(tile: _Tile, out: Array) -> Array:
        left, right = (widen_half(jnp.where(tile.is_own, tile.rows(z), 0)) for z in (x, y))
        total = out[tile.group] + outer_sum(left, right)
        new: Array = lax.dynamic_update_index_in_dim(out, total, tile.group, 0)
        return new

    sums = _outer_sum_result(x, y, sizes).update(dtype=widened(x.dtype))
    return _over_tiles(add, sums, x, y, sizes).astype(x.dtype)


def _over_tiles(
    step: Callable[[_Tile, Array], Array], result: ShapeDtypeStruct, *operands: Array
) -> Array:
    """Runs `step` from zeros, for each tile that has rows. So an empty group costs nothing."""
    x, other, sizes = operands
    zeros = vary_together([jnp.zeros(result.shape, result.dtype), *operands])[0]
    if not (x.size and other.size and sizes.size):
        return zeros
    # A group's last tile is half empty on average, and each tile reads the whole matrix.
    height = int(np.clip(len(x) // (2 * len(sizes)), 1, _HIGHEST_TILE))
    counts = -(-sizes // height)
    stops, tiles_so_far = jnp.cumsum(sizes), jnp.cumsum(counts)

    def of_tile(i: Array, out: Array) -> Array:
        group = (tiles_so_far <= i).sum(dtype=np.int32)
        first = stops[group] - sizes[group] + (i - tiles_so_far[group] + counts[group]) * height
        start = jnp.minimum(first, len(x) - height)
        rows = start + jnp.arange(height, dtype=np.int32)[:, None]
        return step(_Tile(group, start, (first <= rows) & (rows < stops[group])), out)

    out: Array = lax.fori_loop(0 * tiles_so_far[-1], tiles_so_far[-1], of_tile, zeros)
    return out
