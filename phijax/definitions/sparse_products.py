"""The products of sparse matrices. Each one's transposes are the others.

An entry whose row or column is out of range is padding, and takes no part.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.shapes import Shape
from phijax.core.sharding import vary_together
from phijax.core.tuning import tuned
from phijax.definitions.indexing import read_at, write_at
from phijax.definitions.scan import running_sum

_MOST_GATHERED = 1 << 22  # elements of a dense operand, at a time


class Pattern(NamedTuple):
    """Where a matrix has entries.

    Attributes:
        rows: The row of each entry, or if `is_compressed`, where each row starts and the last ends.
    """

    rows: Any
    columns: Any
    shape: Shape
    is_compressed: bool


def expand_rows(offsets: Array, count: int) -> Array:
    """The row of each of `count` entries. Those past the last offset get the number of rows."""
    starts = write_at(jnp.zeros(count, int), [offsets[1:]], jnp.ones(len(offsets) - 1, int), "add")
    return running_sum(starts, 0, False)


def _coordinates(pattern: Pattern) -> tuple[Array, Array]:
    """Padding is out of range in both."""
    rows, columns, (height, width), is_compressed = pattern
    rows = expand_rows(rows, len(columns)) if is_compressed else rows
    is_present = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return jnp.where(is_present, rows, height), jnp.where(is_present, columns, width)


def _in_blocks(step: Callable[..., Any], start: Any, breadth: int, *entries: Array) -> Any:
    """`lax.scan` over blocks of entries, so that few rows of this `breadth` are read at once."""
    count = len(entries[0])
    size = max(_MOST_GATHERED // max(breadth, 1), 1)
    if count <= size:
        return step(start, entries)
    whole = count - count % size
    carry, parts = lax.scan(step, start, [x[:whole].reshape(-1, size) for x in entries])
    carry, rest = step(carry, [x[whole:] for x in entries])
    return carry, jax.tree.map(lambda a, b: jnp.concatenate([a.ravel(), b]), parts, rest)


def _product_type(pattern: Pattern, values: Any, dense: Any, transposed: bool) -> Any:
    return ShapeDtypeStruct((pattern.shape[transposed], dense.shape[1]), dense.dtype)


def _transpose_product(
    cotangent: Array, pattern: Pattern, values: Any, dense: Any, transposed: bool
) -> Array:
    if isinstance(dense, ShapeDtypeStruct):
        return sparse_product(pattern, values, cotangent, not transposed)
    return sampled_product(pattern, *((dense, cotangent) if transposed else (cotangent, dense)))


@tuned(result=_product_type, transpose=_transpose_product)
def sparse_product(pattern: Pattern, values: Array, dense: Array, transposed: bool) -> Array:
    """A sparse matrix, or its transpose, times a dense one."""

    def add(total: Array, block: Any) -> tuple[Array, None]:
        targets, sources, factors = block
        terms = factors[:, None] * read_at(dense, [sources], fill=0)
        return write_at(total, [targets], terms, "add"), None

    ends = _coordinates(pattern)[:: -1 if transposed else 1]
    zeros = jnp.zeros((pattern.shape[transposed], dense.shape[1]), dense.dtype)
    zeros = vary_together([zeros, values, dense, *ends])[0]
    total: Array = _in_blocks(add, zeros, dense.shape[1], *ends, values)[0]
    return total


def _transpose_samples(cotangent: Array, pattern: Pattern, left: Any, right: Any) -> Array:
    is_right = isinstance(right, ShapeDtypeStruct)
    return sparse_product(pattern, cotangent, left if is_right else right, is_right)


@tuned(
    result=lambda pattern, left, right: ShapeDtypeStruct(pattern.columns.shape, left.dtype),
    transpose=_transpose_samples,
)
def sampled_product(pattern: Pattern, left: Array, right: Array) -> Array:
    """The elements of `left @ right.T` at the entries, and 0 for padding."""

    def sample(_: None, block: Any) -> tuple[None, Array]:
        a, b = (read_at(x, [index], fill=0) for x, index in zip((left, right), block, strict=True))
        return None, (a * b).sum(1, left.dtype)

    values: Array = _in_blocks(sample, None, left.shape[1], *_coordinates(pattern))[1]
    return values
