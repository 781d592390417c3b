"""Rotary position embeddings."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.dtypes import FLOATING, INTEGER, check_dtype, widen_half, widened
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Flag, Float, Index, Operand, Tensor
from phijax.core.shapes import check_rank, check_shape
from phijax.definitions.indexing import checked_index

__all__ = ["fused_partial_rope", "fused_rotary_position_embedding"]


class RotaryPositionEmbedding(NamedTuple):
    out_q: Array
    out_k: Array | None
    out_v: Array | None


@op
def fused_rotary_position_embedding(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    sin: Tensor | None = None,
    cos: Tensor | None = None,
    position_ids: Index | None = None,
    use_neox_rotary_style: Flag = True,
    time_major: Flag = False,
    rotary_emb_base: Float = 10000.0,
) -> RotaryPositionEmbedding:
    """Rotates pairs of channels by angles that grow with the position.

    A pair `(a, b)` becomes `(a * cos - b * sin, b * cos + a * sin)`. Without `sin` and `cos`, the
    angle of pair `i` is `position / rotary_emb_base ** (2 * i / depth)`.

    Args:
        q: `[batch, length, heads, depth]`, or with the length first if `time_major`.
        k: Is rotated too, as is `v`. They may have fewer heads.
        sin: `[positions, depth]` or `[1, positions, 1, depth]`, as is `cos`. With a smaller even
            depth than `q`, only that many channels are rotated, and the others are copied.
        position_ids: `[batch, length]`, by default 0, 1, 2 and so on.
        use_neox_rotary_style: Whether a pair is two neighbours, rather than channels that are half
            the depth apart. This is Paddle's meaning, and the opposite of GPT-NeoX's.

    Example:
        >>> x = jnp.array([1.0, 2.0]).reshape(1, 1, 1, 2)
        >>> px.fused_rotary_position_embedding(x, sin=[[1.0, 1.0]], cos=[[0.0, 0.0]]).out_q
        Array([[[[-2.,  1.]]]], dtype=float32)
    """
    given = {name: x for name, x in {"q": q, "k": k, "v": v}.items() if x is not None}
    check_dtype(FLOATING, **given)
    check_rank(4, **given)
    for name, x in given.items():
        check_shape((*q.shape[:2], x.shape[2], q.shape[3]), **{name: x})
    (batch, length), depth = q.shape[1::-1] if time_major else q.shape[:2], q.shape[3]
    if sin is not None and sin.ndim and sin.shape[-1] % 2 == 0 and 0 < sin.shape[-1] < depth:
        depth = sin.shape[-1]
    if depth % 2:
        raise ArgumentValueError("q", "a last axis of even size", f"shape {list(q.shape)}")
    if position_ids is not None:
        examples = 1 if position_ids.shape[:1] == (1,) else batch
        check_shape((examples, length), position_ids=position_ids)
    distance = 1 if use_neox_rotary_style else depth // 2
    if sin is None and cos is None:
        positions = jnp.arange(length)[None] if position_ids is None else position_ids
        check_dtype(INTEGER, position_ids=positions)
        angles = angles_at(positions, depth, distance, "rotary_emb_base", rotary_emb_base, q)
        tables = [jnp.sin(angles), jnp.cos(angles)]
    else:
        named = {"sin": sin, "cos": cos}
        tables = [_look_up(*item, position_ids, length, depth) for item in named.items()]
    tables = [(x.swapaxes(0, 1) if time_major else x)[:, :, None] for x in tables]

    def rotate(x: Array) -> Array:
        sin, cos = (table.astype(widened(x.dtype)) for table in tables)
        out = rotated(widen_half(x[..., :depth]), sin, cos, distance).astype(x.dtype)
        return out if out.shape == x.shape else jnp.concatenate([out, x[..., depth:]], -1)

    return RotaryPositionEmbedding(rotate(q), *(x if x is None else rotate(x) for x in (k, v)))


@op(takes=FLOATING, keeps_half=True)
def fused_partial_rope(x: Operand, cos: Tensor, sin: Tensor) -> Array:
    """Rotates the last channels of each head, and copies the others.

    A pair is two neighbours in `x`. The result has the first of each pair, and then the second of
    each, and `cos` and `sin` are in that order too.

    Args:
        x: `[batch, length, heads, depth]`, as is the result.
        cos: `[1, length, 1, rotated]`, as is `sin`, for an even number of channels up to `depth`.

    Example:
        >>> x, ones = jnp.arange(5.0).reshape(1, 1, 1, 5), jnp.ones([1, 1, 1, 4])
        >>> px.fused_partial_rope(x, ones, 0 * ones).ravel()
        Array([0., 1., 3., 2., 4.], dtype=float32)
    """
    check_rank(4, x=x, cos=cos)
    check_shape((1, x.shape[1], 1, cos.shape[3]), cos=cos, sin=sin)
    if cos.shape[3] % 2 or (kept := x.shape[3] - cos.shape[3]) < 0:
        expected = f"an even last size of at most {x.shape[3]}"
        raise ArgumentValueError("cos", expected, f"shape {list(cos.shape)}")
    halves = jnp.concatenate([x[..., kept::2], x[..., kept + 1 :: 2]], 3)
    out = fused_rotary_position_embedding(halves, sin=sin, cos=cos, use_neox_rotary_style=False)
    return jnp.concatenate([x[..., :kept], out.out_q], 3)


def rotated(x: Array, sin: Array, cos: Array, distance: int) -> Array:
    """Rotates the pairs of channels that are `distance` apart."""
    if not x.size:
        return x
    pairs = x.reshape(*x.shape[:-1], x.shape[-1] // (2 * distance), 2, distance)
    signs = np.array([-1, 1], x.dtype).reshape((1,) * x.ndim + (2, 1))
    return x * cos + (jnp.flip(pairs, -2) * signs).reshape(x.shape) * sin


def angles_at(
    positions: Array, depth: int, distance: int, name: str, base: float, like: Array
) -> Array:
    """Those of each channel, along a new last axis of a matrix of positions."""
    if not base > 0:
        raise ArgumentValueError(name, "a positive number", base)
    pair = np.arange(depth) // 2 if distance == 1 else np.arange(depth) % distance
    rates = (float(base) ** (-2 * pair / depth)).astype(widened(like.dtype))
    return positions.astype(rates.dtype)[..., None] * rates[None, None]


def _look_up(
    name: str, table: Array | None, positions: Array | None, length: int, depth: int
) -> Array:
    """`[1 or batch, length, depth]`."""
    if table is None:
        raise ArgumentValueError("sin and cos", "both or neither", "one")
    check_dtype(FLOATING, **{name: table})
    check_rank((2, 4), **{name: table})
    rows = table.shape[table.ndim // 4]
    rows = max(rows, length) if positions is None else rows
    check_shape((rows, depth) if table.ndim == 2 else (1, rows, 1, depth), **{name: table})
    table = table.reshape(rows, depth)
    if positions is None:
        return table[None, :length]
    return table.at[checked_index("position_ids", positions, rows, from_end=False)].get(mode="fill")
