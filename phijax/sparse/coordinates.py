"""Arithmetic on the coordinates of entries, `[axes, count]`, in which padding has the axes' sizes.

Concrete coordinates are NumPy's. They give exact counts, compile nothing, and stay concrete under
jit. The same code takes traced ones, with JAX.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.errors import ArgumentValueError, ErrorTemplate, TracedValueError
from phijax.core.parameters import read_int
from phijax.core.shapes import Shape, check_at_least
from phijax.core.value_checks import concrete, report_fault
from phijax.definitions.indexing import from_host, read_at
from phijax.definitions.scan import running_sum
from phijax.definitions.sort import sort_order
from phijax.definitions.sparse_products import expand_rows


def known(x: Any) -> Any:
    """`x` on the host, if its values are known."""
    values = concrete(x)
    return x if values is None else values


def namespace(*arrays: Any) -> Any:
    return np if all(isinstance(x, np.ndarray) for x in arrays) else jnp


def on_device(x: Any, beside: Any = None) -> Array:
    return from_host(x, beside) if isinstance(x, np.ndarray) else x


def column(sizes: Sequence[int], like: Any) -> Any:
    return np.array(sizes, like.dtype).reshape(-1, 1)


def padded_where(is_padding: Any, coordinates: Any, sizes: Shape) -> Any:
    xp = namespace(is_padding, coordinates)
    return xp.where(is_padding, column(sizes, coordinates), coordinates)


def picked(coordinates: Any, positions: Any, sizes: Shape) -> Any:
    """Those at `positions`. The one past the end is padding."""
    if namespace(coordinates, positions) is np:
        return np.concatenate([coordinates, column(sizes, coordinates)], 1)[:, positions]
    if not coordinates.size:
        return jnp.tile(column(sizes, coordinates), (1, len(positions)))
    pairs = zip(jnp.asarray(coordinates), sizes, strict=True)
    return jnp.stack([read_at(index, [positions], fill=size) for index, size in pairs])


def positions_of(is_kept: Any, size: Any, most: int | None = None) -> Any:
    """Where `is_kept` holds, and then its length, up to `size` positions.

    Without a `size`, a concrete count is exact, and a traced one is `most`.
    """
    xp, size = namespace(is_kept), None if size is None else read_int("size", size)
    if size is None and xp is np:
        return np.flatnonzero(is_kept)
    if (size := most if size is None else size) is None:
        raise missing_size()
    check_at_least(0, size=size)
    count = is_kept.sum()
    if xp is np and count > size:
        raise ArgumentValueError("size", f"at least {count}", size)
    if xp is np:
        return np.pad(np.flatnonzero(is_kept), (0, size - count), constant_values=len(is_kept))
    report_fault(count > size, count, ErrorTemplate(ArgumentValueError, "size", "no more entries"))
    places = jnp.where(is_kept, _count_up(is_kept) - 1, size)
    return scattered(size, len(is_kept), places, jnp.arange(len(is_kept)))


def missing_size() -> TracedValueError:
    hint = "The number of entries of the result depends on them, so pass size="
    return TracedValueError("size", "an integer where the entries are traced", None, hint)


def scattered(size: int, fill: int, places: Any, numbers: Any) -> Any:
    """An array of `fill`, with `numbers` at the `places`. A place of `size` is dropped."""
    if namespace(places, numbers) is jnp:
        return jnp.full(size, fill, int).at[places].set(numbers, mode="drop")
    out = np.full(size + 1, fill)
    out[places] = numbers
    return out[:size]


def _count_up(flags: Any) -> Any:
    return flags.cumsum() if namespace(flags) is np else running_sum(flags.astype(int), 0, False)


def _sort_keys(coordinates: Any, sizes: Shape) -> list[Any]:
    """As few integers as will order the entries, the most significant first."""
    narrowest = "int64" if namespace(coordinates) is np else "int32"
    keys, span, limit = list[Any](), 0, np.iinfo(narrowest).max
    for index, size in zip(coordinates, sizes, strict=True):
        if keys and (span := span * (size + 1)) <= limit:
            keys[-1] = keys[-1] * (size + 1) + index.astype(narrowest)
        else:
            keys.append(index.astype(narrowest) if size <= limit else index)
            span = size + 1
    return keys


def is_ascending(coordinates: Any, sizes: Shape) -> bool:
    """Whether they are known to be sorted, with no repeats."""
    if namespace(coordinates) is not np:
        return False
    rises: Any = np.False_
    for key in reversed(_sort_keys(coordinates, sizes)):
        rises = (key[1:] > key[:-1]) | ((key[1:] == key[:-1]) & rises)
    return bool(rises.all())


class Groups(NamedTuple):
    """The entries that have equal coordinates, in the order of those.

    Attributes:
        firsts: The first entry of each group, or the number of entries for a spare group.
        slots: The group of each entry. For padding it is the number of groups.
    """

    firsts: Any
    slots: Any


def group(coordinates: Any, sizes: Shape, size: Any = None, most: int | None = None) -> Groups:
    """`size` and `most` are those of `positions_of`."""
    xp, count, keys = namespace(coordinates), coordinates.shape[1], _sort_keys(coordinates, sizes)
    if xp is np:
        order = np.lexsort(keys[::-1])
    else:
        order = sort_order(keys[-1], 0, False)
        for key in keys[-2::-1]:
            order = order[sort_order(key[order], 0, False)]
    is_first, is_present = xp.arange(count) == 0, coordinates[0][order] < sizes[0]
    for key in keys:
        is_first |= (ordered := key[order]) != xp.roll(ordered, 1)
    is_first &= is_present
    firsts = xp.append(order, count)[positions_of(is_first, size, most)]
    numbers = xp.where(is_present, xp.minimum(_count_up(is_first) - 1, len(firsts)), len(firsts))
    return Groups(firsts, scattered(count, 0, order, numbers))


def flat_index(coordinates: Any, sizes: Shape) -> Any:
    """The position in the flattened axes, which must fit an `int`. Padding is past the end."""
    xp = namespace(coordinates)
    flat = xp.zeros(coordinates.shape[1], int)
    for index, size in zip(coordinates, sizes, strict=True):
        flat = flat * size + index
    return xp.where(coordinates[0] < sizes[0], flat, math.prod(sizes)) if sizes else flat


def unflattened(flat: Any, sizes: Shape) -> Any:
    """The inverse of `flat_index`."""
    rows, rest = list[Any](), flat
    for size in reversed(sizes):
        rest, index = divmod(rest, max(size, 1))
        rows.insert(0, index)
    return padded_where(flat >= math.prod(sizes), namespace(flat).stack(rows), sizes)


def row_offsets(crows: Any, shape: Shape) -> Any:
    """Where each row starts, with the matrices of a batch one below the other."""
    if len(shape) == 2:
        return crows
    xp, table = namespace(crows), crows.reshape(shape[0], shape[1] + 1)
    starts = xp.concatenate([xp.zeros(1, int), table[:, -1].cumsum(dtype=int)])
    return xp.concatenate([(table[:, :-1] + starts[:-1, None]).ravel(), starts[-1:]])


def csr_coordinates(crows: Any, cols: Any, shape: Shape) -> Any:
    xp, offsets = namespace(crows, cols), row_offsets(crows, shape)
    if xp is np:
        rows: Any = np.repeat(np.arange(len(offsets)), np.diff(offsets, append=len(cols)))
    else:
        rows = expand_rows(jnp.asarray(offsets), len(cols))
    leading = unflattened(rows, shape[:-1]) if len(shape) == 3 else rows[None]
    coordinates = xp.concatenate([leading.astype(cols.dtype), cols[None]])
    return padded_where((cols >= shape[-1]) | (leading[0] >= shape[0]), coordinates, shape)


def compressed_rows(coordinates: Any, shape: Shape) -> Any:
    """The `crows` of sorted coordinates, whose padding is at the end."""
    xp, height = namespace(coordinates), math.prod(shape[:-1])
    rows = flat_index(coordinates[:-1], shape[:-1])
    counts = np.bincount(rows, minlength=height) if xp is np else jnp.bincount(rows, length=height)
    table = counts[:height].reshape(math.prod(shape[:-2]), shape[-2])
    return xp.pad(table.cumsum(1), ((0, 0), (1, 0))).ravel()
