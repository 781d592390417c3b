"""Max pooling by a factor that is not whole. Its windows are traced, since they may be drawn."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import REAL
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Flag, Float, Ints, Operand, Tensor, read_number
from phijax.core.randomness import Arguments, Draws
from phijax.core.shapes import check_rank
from phijax.definitions.spans import flat_positions, read_flat, sliding_maxima
from phijax.definitions.windows import per_axis, with_padding
from phijax.ops.nn.pooling import Pooled

__all__ = ["fractional_max_pool2d", "fractional_max_pool3d"]

_MOST_OVERLAP = 3


def _has_no_offset(arguments: Arguments) -> bool:
    return read_number("random_u", arguments["random_u"] or 0) == 0


@op(takes=REAL, to_float=True, draws=Draws(when=_has_no_offset))
def fractional_max_pool2d(
    x: Operand,
    output_size: Ints,
    kernel_size: Ints | None = None,
    random_u: Float | None = None,
    return_mask: Flag = False,
    *,
    key: Tensor | None = None,
) -> Pooled:
    """Shrinks images by any factor, to the maxima of windows of nearly equal size.

    Args:
        x: `[batch, channels, height, width]`.
        output_size: The number of windows, for both axes or for each.
        kernel_size: Gives all windows this size, so that they may overlap.
        random_u: A number in (0, 1) that shifts the windows' edges. None or 0 draws it from `key`.
        return_mask: No effect: as in Phi, the mask always comes.

    Returns:
        The maxima `out`, and as `mask` their positions `row * width + column`, both
        `[batch, channels, *output_size]`.

    Example:
        >>> px.fractional_max_pool2d(jnp.arange(7.0).reshape(1, 1, 1, 7), [1, 3], random_u=0.3).out
        Array([[[[1., 4., 6.]]]], dtype=float32)
    """
    return _pool(x, 2, output_size, kernel_size, random_u, key)


@op(takes=REAL, to_float=True, draws=Draws(when=_has_no_offset))
def fractional_max_pool3d(
    x: Operand,
    output_size: Ints,
    kernel_size: Ints | None = None,
    random_u: Float | None = None,
    return_mask: Flag = False,
    *,
    key: Tensor | None = None,
) -> Pooled:
    """Shrinks volumes by any factor, as `fractional_max_pool2d` does images.

    Args:
        x: `[batch, channels, depth, height, width]`.
        output_size: The number of windows, for all axes or for each.

    Returns:
        The maxima `out`, and as `mask` their positions in the flattened volume, both
        `[batch, channels, *output_size]`.

    Example:
        >>> px.fractional_max_pool3d(jnp.ones([1, 1, 5, 5, 5]), 3, random_u=0.3).out.shape
        (1, 1, 3, 3, 3)
    """
    return _pool(x, 3, output_size, kernel_size, random_u, key)


def _pool(
    x: Array,
    rank: int,
    output_size: Ints,
    kernel_size: Ints | None,
    random_u: float | None,
    key: Array | None,
) -> Pooled:
    check_rank(rank + 2, x=x)
    if not 0 <= (random_u or 0) < 1:
        raise ArgumentValueError("random_u", "a number in [0, 1)", random_u)
    out_shape = per_axis("output_size", output_size, rank)
    kernel = per_axis("kernel_size", kernel_size or (0,), rank, 0)
    offset = np.float32(random_u or 0) if key is None else jax.random.uniform(key, (), "float32")
    best, axes = stop_gradient(x), tuple(range(2, x.ndim))
    at = flat_positions(x, axes)
    for axis, count, length in zip(axes[::-1], out_shape[::-1], kernel[::-1], strict=True):
        positions = _positions(x.shape[axis], count, length, offset)
        if count * length > _MOST_OVERLAP * x.shape[axis]:
            best = with_padding(best, (axis,), ((0, length),), -np.inf)
            at = with_padding(at, (axis,), ((0, length),), -1)
            best, at = (
                jnp.take(a, positions[:, 0], axis) for a in sliding_maxima(best, at, axis, length)
            )
            continue
        values, places = (jnp.take(a, positions, axis) for a in (best, at))
        first = values.argmax(axis + 1, keepdims=True)
        best, at = (
            jnp.take_along_axis(a, first, axis + 1).squeeze(axis + 1) for a in (values, places)
        )
    return Pooled(read_flat(x, axes, at), at)


def _positions(size: int, count: int, kernel: int, offset: Any) -> Any:
    """Those of each window, with its last repeated. The edges are rounded in float32, as Phi's."""
    if count + max(kernel, 1) - 1 > size:
        raise ArgumentValueError("output_size", f"at most {size - max(kernel, 1) + 1}", count)
    xp: Any = jnp if isinstance(offset, Array) else np
    step = np.float32(size - kernel) / np.float32(max(count - (kernel > 0), 1))
    if not kernel:
        whole = size // count
        offset = offset * min((whole + 2) / step - 1, (size + 1 - whole) / step - (count - 1))
    edges = ((np.arange(count + 1, dtype="float32") + offset) * step).astype("int32")
    edges = edges - edges[0]
    starts = xp.minimum(edges[:-1], size - 1)
    ends = xp.clip(starts + kernel if kernel else edges[1:], starts + 1, size)
    return xp.minimum(starts[:, None] + np.arange(kernel or size // count + 2), ends[:, None] - 1)
