"""The layers between a model's products, as its passes fuse them.

`repeats` is None, or has an entry for each operand: None, or how many times each element is first
repeated along each axis. That is nearest upsampling, which a native variant reads in place.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.shapes import common_shape
from phijax.core.tuning import tuned
from phijax.definitions.spans import Spans, window_maxima
from phijax.definitions.storage import loaded, stored
from phijax.definitions.windows import resized

Repeats = Sequence[Sequence[int] | None] | None


def repeat_counts(arrays: Sequence[Any], repeats: Repeats) -> list[tuple[int, ...]]:
    """`repeats`, with a count for every axis of every array."""
    pairs = zip(arrays, repeats or [None] * len(arrays), strict=True)
    return [tuple(counts or [1] * x.ndim) for x, counts in pairs]


def _repeated_shapes(arrays: Sequence[Array], repeats: Repeats) -> list[tuple[int, ...]]:
    return [
        tuple(size * count for size, count in zip(x.shape, counts, strict=True))
        for x, counts in zip(arrays, repeat_counts(arrays, repeats), strict=True)
    ]


def _repeated(arrays: Sequence[Array], repeats: Repeats) -> list[Array]:
    results = []
    for x, counts in zip(arrays, repeat_counts(arrays, repeats), strict=True):
        for axis, count in enumerate(counts):
            x = x if count == 1 else jnp.repeat(x, count, axis)
        results.append(x)
    return results


def _elementwise_result(
    function: Callable[..., Array], operands: Sequence[Array], repeats: Repeats, dtype: Any = None
) -> ShapeDtypeStruct:
    shape = common_shape(*_repeated_shapes(operands, repeats))
    return ShapeDtypeStruct(shape, dtype or _result_dtype(function, *(x.dtype for x in operands)))


@functools.lru_cache(4096)
def _result_dtype(function: Callable[..., Array], *dtypes: Any) -> Any:
    return jax.eval_shape(function, *(ShapeDtypeStruct((), dtype) for dtype in dtypes)).dtype


def _keeps_batch(repeats: Repeats) -> bool:
    return all(not counts or counts[0] == 1 for counts in repeats or ())


@tuned(
    result=_elementwise_result,
    batched=lambda function, operands, repeats, dtype: (
        ("operands",) if _keeps_batch(repeats) else ()
    ),
)
def fused_elementwise(
    function: Callable[..., Array],
    operands: Sequence[Array],
    repeats: Repeats = None,
    dtype: Any = None,
) -> Array:
    """`function(*operands)`, for a hashable function of elementwise ops, with broadcasting.

    With a `dtype` for the result, it is computed in float32: see `storage.py`.
    """
    if dtype is not None:
        return stored(function(*map(loaded, _repeated(operands, repeats))), dtype)
    return function(*_repeated(operands, repeats))


def _concat_result(parts: Sequence[Array], axis: int, repeats: Repeats) -> ShapeDtypeStruct:
    shapes = _repeated_shapes(parts, repeats)
    shape = list(shapes[0])
    shape[axis] = sum(own[axis] for own in shapes)
    return ShapeDtypeStruct(shape, parts[0].dtype)


def _concat_batched(parts: Sequence[Array], axis: int, repeats: Repeats) -> tuple[str, ...]:
    return ("parts",) if axis % parts[0].ndim and _keeps_batch(repeats) else ()


@tuned(result=_concat_result, batched=_concat_batched)
def fused_concat(parts: Sequence[Array], axis: int, repeats: Repeats = None) -> Array:
    """Joins arrays of one dtype along an axis."""
    return lax.concatenate(_repeated(parts, repeats), axis % parts[0].ndim)


def _copy_result(
    x: Array, starts: Sequence[int], limits: Sequence[int], perm: Sequence[int]
) -> ShapeDtypeStruct:
    return ShapeDtypeStruct([limits[axis] - starts[axis] for axis in perm], x.dtype)


@tuned(result=_copy_result)
def fused_copy(
    x: Array, starts: Sequence[int], limits: Sequence[int], perm: Sequence[int]
) -> Array:
    """A slice of `x`, transposed: also a part of a split, or a channel shuffle."""
    return lax.transpose(lax.slice(x, starts, limits), perm)


def _pool_result(x: Array, flips: Array, spans: Sequence[Spans]) -> ShapeDtypeStruct:
    return resized(x, (1, 2), [len(span.starts) for span in spans])


@tuned(result=_pool_result, batched=("x",))
def max_pool_levels(x: Array, flips: Array, spans: Sequence[Spans]) -> Array:
    """Of bytes in NHWC. `flips` is 0 for a channel's maximum, and all bits for its minimum."""
    return stored(window_maxima(loaded(x ^ flips), (1, 2), spans)[0], x.dtype) ^ flips
