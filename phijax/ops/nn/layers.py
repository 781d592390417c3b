"""Dense layers, embeddings and dropout."""

from __future__ import annotations

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.conversion import to_view
from phijax.core.dtypes import FLOATING, INEXACT, INTEGER, NUMERIC, check_dtype
from phijax.core.errors import ArgumentValueError
from phijax.core.op import elementwise, op
from phijax.core.parameters import Factor, Flag, Index, Int, Operand, Shaped, Tensor
from phijax.core.randomness import Arguments, Draws, fixed_seed, unless_testing
from phijax.core.selected_rows import sum_rows
from phijax.core.shapes import broadcast_into, check_rank, check_shape
from phijax.core.tuned_call import is_abstract
from phijax.core.value_checks import already_checked, check_within
from phijax.core.variants import require
from phijax.core.width import PRODUCTS
from phijax.definitions.draws import draw_mask
from phijax.definitions.fused import fused_matmul
from phijax.definitions.indexing import checked_index, read_at
from phijax.definitions.numerics import divide_or_zero, matmul_precision, straight_through
from phijax.grad.arithmetic import bias_grad
from phijax.ops.elementwise.arithmetic import add
from phijax.ops.linalg.products import matmul
from phijax.ops.manipulation.gathering import gather

__all__ = [
    "add_position_encoding",
    "bilinear",
    "dropout",
    "embedding",
    "embedding_with_scaled_gradient",
    "linear_v2",
]

DropoutMode = Literal["upscale_in_train", "downgrade_in_infer", "downscale_in_infer"]


@op(
    mistaken_for={"bias": "transpose_weight"},
    overflow=PRODUCTS._replace(is_close=lambda _: True),
    untraced=True,
)
def linear_v2(
    input: Operand, weight: Operand, bias: Operand | None = None, transpose_weight: Flag = False
) -> Array:
    """A dense layer: `input @ weight + bias`.

    Args:
        input: `[..., in]`.
        weight: `[in, out]`, or `[out, in]` if `transpose_weight`.
        bias: `[out]`, or any shape that broadcasts to the result's.

    Returns:
        `[..., out]`.

    Example:
        >>> px.linear_v2([[1.0, 2.0]], [[1.0], [10.0]], [0.5])
        Array([[21.5]], dtype=float32)
    """
    check_rank(2, weight=weight)
    if is_abstract(input) and bias is not None:  # The kernel adds the bias as it stores.
        fits = bias.ndim == 1 and input.shape[-1:] + bias.shape == weight.shape
        require(fits and not transpose_weight, "its bias or its weight is unusual")
        return fused_matmul(input, weight, None, (bias,), jnp.add)
    out = matmul(input, weight, False, transpose_weight)
    if bias is None:
        return out
    broadcast_into(out.shape, "bias", bias)
    is_usual = out.dtype == bias.dtype == jnp.float32 and bias.shape == out.shape[-1:]
    return _add_bias(out, bias) if is_usual else add(out, bias)


@op(grad=bias_grad, wrt=("x", "bias"))
def _add_bias(x: Tensor, bias: Tensor) -> Array:
    return x + bias


@op(takes=FLOATING)
def bilinear(x: Operand, y: Operand, weight: Operand, bias: Operand | None = None) -> Array:
    """A layer that is linear in each of two inputs.

    `out[n, k] = x[n] @ weight[k] @ y[n] + bias[k]` for sample `n` and output feature `k`.

    Args:
        x: `[batch, x features]`.
        y: `[batch, y features]`.
        weight: `[out, x features, y features]`.
        bias: `[out]` or `[1, out]`.

    Returns:
        `[batch, out]`.

    Example:
        >>> px.bilinear([[1.0, 2.0]], [[3.0]], [[[1.0], [10.0]]])
        Array([[63.]], dtype=float32)
    """
    check_rank(2, x=x, y=y)
    check_shape((x.shape[0], y.shape[1]), y=y)
    check_shape((*weight.shape[:1], x.shape[1], y.shape[1]), weight=weight)
    out = jnp.einsum("ni,kij,nj->nk", x, weight, y, precision=matmul_precision())
    return out if bias is None else out + broadcast_into(out.shape, "bias", bias)


@op(takes=NUMERIC, keeps_half=True)
def embedding(
    x: Index, weight: Operand, padding_idx: Int | None = None, sparse: Flag = False
) -> Array:
    """Looks up a row of a table for each index: `weight[x]`.

    Args:
        x: Indices of any shape, in `[0, rows)`.
        weight: `[rows, width]`.
        padding_idx: An index that gives zeros. As in Phi, -1 means none.
        sparse: No effect: JAX's gradient is dense. `grad.embedding_sparse_grad` gives the rows.

    Returns:
        `[*x.shape, width]`.

    Example:
        >>> px.embedding([2, 0], [[1.0], [2.0], [3.0]], padding_idx=0)
        Array([[3.],
               [0.]], dtype=float32)
    """
    return _look_up(x, weight, padding_idx)[1]


@op(takes=INEXACT)
def embedding_with_scaled_gradient(
    x: Index, weight: Operand, padding_idx: Int | None = None
) -> Array:
    """`embedding`, with the gradient of each row divided by how often its index occurs.

    Args:
        x: Indices of any shape, in `[0, rows)`.
        weight: `[rows, width]`.
        padding_idx: An index that gives zeros. As in Phi, -1 means none.

    Returns:
        `[*x.shape, width]`.

    Example:
        >>> px.embedding_with_scaled_gradient([1, 1], [[1.0], [2.0]])
        Array([[2.],
               [2.]], dtype=float32)
    """
    rows, out = _look_up(x, weight, padding_idx)
    counts = sum_rows(rows.ravel(), jnp.ones(rows.size, int), weight.shape[0])
    return straight_through(out, out / read_at(counts, [rows], fill=1)[..., None])


def _look_up(x: Array, weight: Array, padding_idx: int | None) -> tuple[Array, Array]:
    check_rank(2, weight=weight)
    if padding_idx is not None and not -1 <= padding_idx < weight.shape[0]:
        raise ArgumentValueError(
            "padding_idx", f"-1 or an index in [0, {weight.shape[0]})", padding_idx
        )
    rows = checked_index("x", x, weight.shape[0], from_end=False)
    with already_checked():
        out = gather(weight, rows.ravel()).reshape(*x.shape, weight.shape[1])
    if padding_idx in (None, -1):
        return rows, out
    return rows, jnp.where(rows[..., None] == padding_idx, jnp.zeros_like(out), out)


def has_dropout(arguments: Arguments, *rates: str) -> bool:
    """Whether the call trains, with one of the named rates not known to be 0."""
    are_off = all(isinstance(arguments[x], int | float) and arguments[x] == 0 for x in rates)
    return unless_testing(arguments) and not are_off


def _drops(arguments: Arguments) -> bool:
    if np.isscalar(seed := arguments["seed_tensor"]) or isinstance(seed, Array | np.ndarray):
        check_dtype(INTEGER, seed_tensor=to_view("seed_tensor", seed))
    return has_dropout(arguments, "p")


def _dropout_seed(arguments: Arguments) -> Any:
    return fixed_seed(arguments) if arguments["seed_tensor"] is None else arguments["seed_tensor"]


@elementwise(
    INEXACT, draws=Draws(when=_drops, seed_of=_dropout_seed), mistaken_for={"seed_tensor": "p"}
)
def dropout(
    x: Operand,
    seed_tensor: Shaped | None = None,
    p: Factor = 0.5,
    is_test: Flag = False,
    mode: DropoutMode = "upscale_in_train",
    seed: Int = 0,
    fix_seed: Flag = False,
    *,
    key: Tensor | None = None,
) -> Array:
    """Sets each element to 0 with probability `p`, unless `is_test`.

    Args:
        x: Any shape.
        mode: `"upscale_in_train"` divides the other elements by `1 - p`. The other two modes leave
            them, and multiply by `1 - p` if `is_test`.
        key: A JAX key. With none, an eager call takes `seed_tensor`, or `seed` if `fix_seed`.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> px.dropout([4.0], p=0.25, is_test=True, mode="downgrade_in_infer")
        Array([3.], dtype=float32)
    """
    check_within("p", 0, 1)
    if mode != "upscale_in_train":
        return x * (1 - p) if is_test else drop(x, p, key)
    return x if is_test else drop(x * divide_or_zero(jnp.ones_like(p), 1 - p), p, key)


def drop(x: Array, p: Array, key: Array | None) -> Array:
    return x if key is None else jnp.where(draw_mask(key, p, x.shape), 0, x)


@op(takes=FLOATING)
def add_position_encoding(x: Operand, alpha: Factor = 1.0, beta: Factor = 1.0) -> Array:
    """Adds the Transformer's sines and cosines of the position to a batch of sequences.

    `out[n, t] = alpha * x[n, t] + beta * [sin(a[t]), cos(a[t])]` for sequence `n` and step `t`,
    with the angles `a[t, k] = t / 10000 ** (k / (half - 1))` for `k` below `half`.

    Args:
        x: `[batch, time, 2 * half]`.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> px.add_position_encoding(jnp.zeros([1, 1, 4]))
        Array([[[0., 0., 1., 1.]]], dtype=float32)
    """
    check_rank(3, x=x)
    if x.shape[2] % 2:
        raise ArgumentValueError("x", "a last axis of even size", f"shape {list(x.shape)}")
    angles = np.arange(x.shape[1])[:, None] / 10000.0 ** np.linspace(1, 0, x.shape[2] // 2)[::-1]
    return alpha * x + beta * np.concatenate([np.sin(angles), np.cos(angles)], 1).astype(x.dtype)
