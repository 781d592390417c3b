"""The rotary embedding of DeepSeek's latent attention."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import FLOATING
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Operand, Tensor
from phijax.core.shapes import check_rank, check_shape
from phijax.ops.fused.rotary import fused_rotary_position_embedding

__all__ = ["fused_partial_rope"]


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
