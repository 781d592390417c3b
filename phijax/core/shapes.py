"""Shape checks that ops share with their gradient kernels."""

from typing import cast

import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import HostArray
from phijax.core.errors import ArgumentValueError
from phijax.core.parameters import Ints
from phijax.core.symbols import is_below

Shape = tuple[int, ...]

LONGEST_SHAPE = 64
"""An array with more elements is not taken for a shape."""


def check_shape(expected: Shape, **arrays: Array) -> None:
    for name, array in arrays.items():
        if array.shape != expected:
            raise ArgumentValueError(name, f"shape {list(expected)}", list(array.shape))


def check_rank(ranks: int | tuple[int, ...], **arrays: Array) -> None:
    ranks = ranks if isinstance(ranks, tuple) else (ranks,)
    for name, array in arrays.items():
        if array.ndim not in ranks:
            expected = f"rank {' or '.join(map(str, ranks))}"
            raise ArgumentValueError(name, expected, f"shape {list(array.shape)}")


def check_min_rank(rank: int, **arrays: Array) -> None:
    for name, array in arrays.items():
        if array.ndim < rank:
            raise ArgumentValueError(name, f"rank {rank} or more", f"shape {list(array.shape)}")


def check_at_least(lowest: int, **attributes: int | Ints) -> None:
    """Refuses any of the named integers, or lists of them, that goes below `lowest`."""
    for name, value in attributes.items():
        is_list = isinstance(value, tuple)
        for number in cast(Shape, value if is_list else (value,)):
            if is_below(number, lowest):
                received = list(cast(Shape, value)) if is_list else value
                raise ArgumentValueError(name, f"{lowest} or more", received)


def broadcasts_to(shape: Shape, to: Shape) -> bool:
    """Whether it does so without enlarging `to`."""
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(own in (1, size) for own, size in pairs)


def broadcast_into(shape: Shape, name: str, x: Array) -> Array:
    return jnp.broadcast_to(fitted(shape, name, x), shape)


def fitted(shape: Shape, name: str, x: Array) -> Array:
    """A value that is to be written into `shape`, without the leading axes of 1 beyond that."""
    spare = max(x.ndim - len(shape), 0)
    if not broadcasts_to(x.shape, (1,) * spare + shape):
        raise ArgumentValueError(name, f"a shape that broadcasts to {list(shape)}", list(x.shape))
    return x.reshape(x.shape[spare:])


def common_shape(*shapes: Shape) -> Shape:
    """`jnp.broadcast_shapes`, which is slow for shapes that it has not seen."""
    largest = max(shapes, key=lambda shape: (len(shape), -shape.count(1)), default=())
    if all(broadcasts_to(shape, largest) for shape in shapes):
        return largest
    return jnp.broadcast_shapes(*shapes)


def broadcast_shape(**arrays: Array | HostArray) -> Shape:
    """The shape that the named arrays broadcast to."""
    try:
        return common_shape(*(array.shape for array in arrays.values()))
    except ValueError:
        received = " and ".join(str(list(array.shape)) for array in arrays.values())
        raise ArgumentValueError(" and ".join(arrays), "shapes that broadcast", received) from None


def expanded_shape(shape: Shape, name: str, target: Ints) -> Shape:
    """Checks that `shape` can be expanded to `target`, and fills in each -1 there."""
    sizes = as_shape(target)
    new_axes = len(sizes) - len(shape)
    if new_axes < 0:
        raise ArgumentValueError(name, f"at least the rank of shape {list(shape)}", list(sizes))
    for axis, size in enumerate(sizes):
        old = shape[axis - new_axes] if axis >= new_axes else None
        if old in (None, 1):
            fits, expected = size >= 0 or (size == -1 and old == 1), "a size of 0 or more"
        else:
            fits, expected = size in (old, -1), f"size {old} or -1"
        if not fits:
            expected = f"{expected} at axis {axis} to expand shape {list(shape)}"
            raise ArgumentValueError(name, expected, list(sizes))
    return tuple(shape[axis - new_axes] if size == -1 else size for axis, size in enumerate(sizes))


def check_target_shape(target_shape: Ints, name: str, shape: Shape) -> None:
    """Checks that `target_shape`, where it is given beside an array, agrees with that array."""
    sizes = as_shape(target_shape)
    agree = len(sizes) == len(shape) and all(
        a in (b, -1) for a, b in zip(sizes, shape, strict=True)
    )
    if sizes and not agree:
        raise ArgumentValueError("target_shape", f"{list(shape)}, the shape of {name}", list(sizes))


def as_shape(sizes: Ints) -> Shape:
    """Tells the type checker what `op` has made of an `Ints` argument."""
    return cast(Shape, sizes)
