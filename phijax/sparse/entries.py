"""What ops are made of: reading a tensor's entries, merging them, and making a tensor of them."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.op import op
from phijax.core.parameters import Index, Tensor
from phijax.core.shapes import Shape
from phijax.core.width import narrow
from phijax.definitions.indexing import read_at
from phijax.ops.selected_rows.rows import sum_into_slots
from phijax.sparse.coordinates import (
    compressed_rows,
    csr_coordinates,
    group,
    known,
    namespace,
    on_device,
    padded_where,
    picked,
    positions_of,
    scattered,
    unflattened,
)
from phijax.sparse.tensors import SparseCooTensor, SparseCsrTensor, SparseTensor

S = TypeVar("S", bound=SparseTensor)


def index_arrays(x: Any) -> tuple[Array, ...]:
    return (x.crows, x.cols) if isinstance(x, SparseCsrTensor) else (x.indices,)


def at_least_int32(index: Any) -> Any:
    return index if index.dtype.itemsize >= 4 else index.astype("int32")


def sparse_sizes(x: SparseTensor) -> Shape:
    return x.shape[: x.sparse_dim]


def coordinates_of(x: SparseTensor) -> Any:
    first, *others = (at_least_int32(known(index)) for index in index_arrays(x))
    return csr_coordinates(first, others[0], x.shape) if others else first


def presence(x: Any) -> Any:
    """Which entries are no padding, or None if that is known of all."""
    is_csr = isinstance(x, SparseCsrTensor)
    is_present = known(x.cols) < x.shape[-1] if is_csr else known(x.indices)[0] < x.shape[0]
    return None if isinstance(is_present, np.ndarray) and is_present.all() else is_present


def masked(values: Array, is_present: Any, fill: int = 0) -> Array:
    """With `fill` for padding, to which no gradient then flows."""
    return values if is_present is None else _select(values, is_present, np.array(fill, "int8"))


@op
def _select(values: Tensor, is_present: Index, fill: Index) -> Array:
    is_present = jnp.expand_dims(is_present, range(1, values.ndim))
    return jnp.where(is_present, values, fill.astype(values.dtype))


@op
def values_at(values: Tensor, positions: Index) -> Array:
    """Past the end it gives 0."""
    return read_at(values, [positions], fill=0)


def map_values(x: S, function: Callable[..., Array], *others: Array) -> S:
    """`function` of the values and of `others` like them. It sees padding as ones."""
    is_present = presence(x)
    operands = [masked(values, is_present, 1) for values in (x.values, *others)]
    return x.with_values(masked(function(*operands), is_present))


def make_coo(
    coordinates: Any,
    values: Array,
    shape: Shape,
    like: SparseTensor | None = None,
    *,
    is_distinct: bool = False,
    is_coalesced: bool = False,
) -> SparseCooTensor:
    """Its indices have the dtype of those of `like`, if that holds them."""
    narrow("shape", np.array(shape, "int64"))
    is_narrow = like is not None and index_arrays(like)[0].dtype.itemsize <= 4
    dtype = "int32" if is_narrow and max(*shape, len(values)) < 2**31 else int
    return SparseCooTensor.unchecked(
        indices=on_device(coordinates.astype(dtype, copy=False), values),
        values=values,
        rulebooks={},
        shape=tuple(shape),
        is_distinct=is_distinct or is_coalesced,
        is_coalesced=is_coalesced,
    )


def order_of(x: SparseTensor) -> dict[str, bool]:
    """For `make_coo`, where an op keeps the order of the entries."""
    return {"is_distinct": x.is_distinct, "is_coalesced": x.is_coalesced}


def as_coo(x: SparseTensor, sparse_dim: int = 0) -> SparseCooTensor:
    """With at least so many sparse axes: each element of a dense axis becomes an entry."""
    if not isinstance(x, SparseCooTensor):
        return make_coo(coordinates_of(x), x.values, x.shape, x, **order_of(x))
    if sparse_dim <= x.sparse_dim:
        return x
    outer, sizes = coordinates_of(x), x.shape[x.sparse_dim : sparse_dim]
    xp, count = namespace(outer), math.prod(sizes)
    inner = xp.tile(unflattened(np.arange(count), sizes), (1, x.nnz))
    joined = xp.concatenate([xp.repeat(outer, count, 1), inner])
    joined = padded_where(joined[0] >= x.shape[0], joined, x.shape[:sparse_dim])
    values = x.values.reshape(x.nnz * count, *x.shape[sparse_dim:])
    return make_coo(joined, values, x.shape, x, **order_of(x))


def as_csr(x: SparseTensor) -> SparseCsrTensor:
    if isinstance(x, SparseCsrTensor):
        return x
    x = coalesced(as_coo(x, x.ndim))
    coordinates = coordinates_of(x)
    crows = compressed_rows(coordinates, x.shape).astype(coordinates.dtype)
    crows, cols = (on_device(index, x.values) for index in (crows, coordinates[-1]))
    fields = {"crows": crows, "cols": cols, "values": x.values, "shape": x.shape}
    return SparseCsrTensor.unchecked(**fields, **order_of(x))


def stored_like(like: SparseTensor, x: SparseTensor) -> Any:
    """`x` as CSR, if `like` is so and the rank allows."""
    return as_csr(x) if isinstance(like, SparseCsrTensor) and x.ndim in (2, 3) else x


def merge(x: SparseTensor, size: Any = None, most: int | None = None) -> SparseCooTensor:
    """Sorts the entries and adds up repeats. `size` and `most` are those of `positions_of`."""
    coordinates, sizes = coordinates_of(x), sparse_sizes(x)
    firsts, slots = group(coordinates, sizes, size, most)
    values = sum_into_slots(slots, x.values, len(firsts))
    return make_coo(picked(coordinates, firsts, sizes), values, x.shape, x, is_coalesced=True)


def coalesced(x: S) -> S:
    """Traced entries keep their number."""
    result: S = x if x.is_coalesced else stored_like(x, merge(x, most=x.nnz))
    return result


def distinct(x: S) -> S:
    """Adds each repeat to its first entry. The entries of a COO tensor keep their order."""
    if x.is_distinct or isinstance(x, SparseCsrTensor):
        return x if x.is_distinct else coalesced(x)
    coordinates, sizes = coordinates_of(x), sparse_sizes(x)
    xp, (firsts, slots) = namespace(coordinates), group(coordinates, sizes, most=x.nnz)
    if xp is np and len(firsts) == x.nnz:
        return x.replace(is_distinct=True)
    owners = xp.append(firsts, x.nnz)[slots]
    kept = positions_of(owners == xp.arange(x.nnz), None, x.nnz)
    places = scattered(x.nnz + 1, len(kept), kept, xp.arange(len(kept)))
    values = sum_into_slots(
        xp.where(owners < x.nnz, places[owners], len(kept)), x.values, len(kept)
    )
    result: Any = make_coo(picked(coordinates, kept, sizes), values, x.shape, x, is_distinct=True)
    return result  # type: ignore[no-any-return]
