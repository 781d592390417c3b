"""Indices are never clamped: one out of range is a fault, and reads and writes nothing.

The functions that read and write take the results of `checked_index`, one for each of the
neighbouring axes from `axis` on.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.binding import read_array
from phijax.core.compat import Tracer, eval_context, max_dim
from phijax.core.dtypes import (
    INEXACT,
    INTEGER,
    NUMERIC,
    HostArray,
    NumpyDtype,
    canonical,
    check_dtype,
)
from phijax.core.errors import ArgumentIndexError, ArgumentTypeError, ErrorTemplate
from phijax.core.op import op
from phijax.core.parameters import Index, Int, Operand, Tensor, Traced
from phijax.core.selected_rows import sum_rows
from phijax.core.shapes import Shape
from phijax.core.sharding import vary_together
from phijax.core.splits import Split, along
from phijax.core.symbols import check_surely_not_empty, is_below
from phijax.core.tuning import tuned
from phijax.core.value_checks import check_values, outside
from phijax.core.width import narrow

Combine = Literal["set", "add", "multiply", "min", "max"]

_FEWEST_WRITES = 1 << 13  # of a block


def index_dtype(dtype: NumpyDtype, largest: int) -> NumpyDtype:
    """Checks the `dtype` attribute of an op that returns indices."""
    if dtype not in INTEGER or is_below(np.iinfo(dtype).max, largest):
        raise ArgumentTypeError(
            "dtype", f"an integer dtype that holds {max_dim(largest, 0)}", dtype
        )
    return canonical(dtype)


def read_index(name: str, value: Any) -> Array | HostArray:
    """An `Index` argument of an op that looks at it before its program runs."""
    index = read_array(name, Traced(width="index"), value)
    check_dtype(INTEGER, **{name: index})
    return index


def checked_index(
    name: str, index: Array, size: int | Shape, *, from_end: bool = True, besides: int | None = None
) -> Array:
    """Counts the operand `name` from the front, and makes `size` of whatever is out of range.

    Several sizes apply to the columns along the last axis of `index`. The value `besides` is no
    error.
    """
    check_dtype(INTEGER, **{name: index})
    if isinstance(size, tuple):
        for column, length in enumerate(size):
            _check_range(name, length, from_end, besides, column)
    else:
        _check_range(name, size, from_end, besides, None)
    wide = index.astype(index.dtype if index.dtype.itemsize >= 4 else "int32")
    sizes = jnp.asarray(size, int)
    if wide.dtype.kind == "u":
        return jnp.minimum(wide, sizes.astype(wide.dtype)).astype(int)
    wide = jnp.where(from_end & (wide < 0), wide + sizes, wide)
    return jnp.where((wide < 0) | (wide > sizes), sizes, wide)


def _check_range(
    name: str, size: int, from_end: bool, besides: int | None, column: int | None
) -> None:
    def find(index: Any) -> tuple[Any, Any]:
        index = index if column is None else index[..., column]
        is_bad = outside(index, lowest, size - 1)
        return is_bad if besides is None else is_bad & outside(index, besides, besides), index

    if isinstance(size, int):  # jax.export may have made it symbolic.
        lowest = -size if from_end else 0
        argument = name if column is None else f"{name}[..., {column}]"
        error = ErrorTemplate(ArgumentIndexError, argument, f"indices in [{lowest}, {size})")
        check_values(find, error, name)


def selection_shape(x: Array, indices: Sequence[Array], axis: int = 0) -> Shape:
    common = jnp.broadcast_shapes(*(index.shape for index in indices))
    return (*x.shape[:axis], *common, *x.shape[axis + len(indices) :])


def read_at(x: Array, indices: Sequence[Array], axis: int = 0, fill: float | None = None) -> Array:
    """The elements at `indices`. Out of range it gives NaN, or an extreme integer, or `fill`."""
    if x.size == 0:
        nothing = jnp.nan if x.dtype in INEXACT and fill is None else 0
        return jnp.full(selection_shape(x, indices, axis), nothing, x.dtype)
    return _at(x, indices, axis).get(mode="fill", fill_value=fill)  # type: ignore[no-any-return]


@tuned(
    result=lambda x, index: ShapeDtypeStruct(index.shape + x.shape[1:], x.dtype),
    batched=("index",),
    splits=lambda x, index: along(range(index.ndim), "index"),
)
def take_rows(x: Array, index: Array) -> Array:
    return read_at(x, [index])


@tuned(result=lambda x, *_: ShapeDtypeStruct(x.shape, x.dtype))
def put_rows(x: Array, index: Array, rows: Array) -> Array:
    """With `rows` at the distinct, non-negative `index`, which counts over all axes but the last.

    One past the end is dropped. `x` keeps its shape, as a reshape makes XLA copy a donated array.
    """
    first, *others = jnp.unravel_index(index, x.shape[:-1])
    first = jnp.where(index < math.prod(x.shape[:-1]), first, len(x))
    return x.at[first, *others].set(rows, mode="drop")


def write_at(
    x: Array, indices: Sequence[Array], values: Array, combine: Combine, axis: int = 0
) -> Array:
    """Combines `values` with the elements at `indices`. Of repeats, `"set"` keeps the last."""
    if x.size == 0:
        return x
    check_surely_not_empty("x", x, *range(axis, axis + len(indices)))
    if combine == "add" and x.dtype == bool:
        combine = "max"
    if combine == "set":
        indices = _without_overwritten(indices, x.shape[axis : axis + len(indices)])
    write = getattr(_at(x, indices, axis), combine)
    out: Array = write(values, mode="drop", unique_indices=combine == "set")
    return out


def write_broadcast(x: Array, indices: Sequence[Array], value: Array, combine: Combine) -> Array:
    """`write_at` for a `value` that broadcasts.

    Small operands can broadcast to very many writes. Those are made in order, a block at a time.
    """
    shape, rest = selection_shape(x, indices), x.shape[len(indices) :]
    common, writes = shape[: len(shape) - len(rest)], math.prod(shape)
    room = _FEWEST_WRITES + sum(own.size for own in (x, value, *indices))
    if not (isinstance(writes, int) and isinstance(room, int) and writes > room and x.size):
        return write_at(x, indices, jnp.broadcast_to(value, shape), combine)
    count = room // math.prod(rest)

    def part(array: Array, rank: int, at: Sequence[Array]) -> Array:
        array = lax.broadcast_to_rank(array, rank)
        return array[tuple(i if n > 1 else 0 for i, n in zip(at, array.shape, strict=False))]

    def write_block(state: tuple[Array, list[Array]], _: None) -> tuple[Any, None]:
        x, first = state
        # Counting axis by axis, no number overflows. The last place starts the next block.
        beyond, places = jnp.arange(count + 1, dtype=int), list[Array]()
        for start, size in zip(first[::-1], common[::-1], strict=True):
            beyond, place = jnp.divmod(beyond + start, size)
            places.insert(0, place)
        at = [place[:-1] for place in places]
        rows, *others = (part(index, len(common), at) for index in indices)
        own = [jnp.where(beyond[:-1] > 0, len(x), rows), *others]
        values = jnp.broadcast_to(part(value, len(shape), at), (count, *rest))
        return (write_at(x, own, values, combine), [place[-1] for place in places]), None

    start = vary_together([x, value, *indices])[0], [jnp.zeros((), int)] * len(common)
    blocks = -(-math.prod(common) // count)
    (x, _), _ = lax.scan(jax.checkpoint(write_block, prevent_cse=False), start, length=blocks)
    return x


def _without_overwritten(indices: Sequence[Array], sizes: Shape) -> list[Array]:
    """Moves all but the last of equal indices out of range. XLA would let any of them win."""
    first, *others = indices = jnp.broadcast_arrays(*indices)
    turn = jnp.arange(first.size).reshape(first.shape)
    last_turn = jnp.zeros(sizes, turn.dtype).at[tuple(indices)].max(turn, mode="drop")
    return [jnp.where(last_turn[tuple(indices)] == turn, first, sizes[0]), *others]


def _at(x: Array, indices: Sequence[Array], axis: int) -> Any:
    return x.at[(slice(None),) * axis + tuple(indices)]


@op
def flattened(x: Tensor) -> Array:
    """`ravel` for any sharding, where there is no op's program around it."""
    return x.ravel()


def take_found(x: Array | HostArray, positions: Array | HostArray, axis: int) -> Array:
    """The slices that a search found. A position past the end is a spare slot, and gives zeros."""
    if isinstance(x, Tracer) or not isinstance(positions, np.ndarray):
        return _take_or_zero(x, positions, axis)
    return from_host(np.take(np.asarray(x), positions, axis), x)


def from_host(result: HostArray, source: Array | HostArray) -> Array:
    """Puts a result beside `source`. Coming from the host, its length compiles nothing."""
    is_placed = isinstance(source, Array) and not isinstance(source, Tracer) and source.committed
    device = next(iter(source.devices())) if is_placed and len(source.devices()) == 1 else None  # type: ignore[union-attr]
    with eval_context():
        placed: Array = jax.device_put(narrow("result", result), device)
    return placed


@op(takes=NUMERIC)
def _take_or_zero(x: Operand, positions: Index, axis: Int) -> Array:
    return read_at(x, [positions], axis, fill=0)


def time_mask(x: Array, lengths: Array) -> Array:
    """Which steps of `x`, `[time, batch, features]`, lie within their sequence."""
    return (jnp.arange(x.shape[0])[:, None] < lengths[None])[..., None]


def without_unit_column(index: Array) -> Array:
    return index[:, 0] if index.shape[1:] == (1,) else index


@tuned(
    result=lambda slots, value, size: ShapeDtypeStruct((size, *value.shape[1:]), value.dtype),
    splits=lambda *_: [Split({"slots": 0, "value": 0}, None)],
)
def merge_rows(slots: Array, value: Array, size: int) -> Array:
    return sum_rows(slots, value, size)
