"""Attention in half precision by cuDNN's fused kernels, through `jax.nn.dot_product_attention`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from phijax.core.variants.registry import Declined, require, variant
from phijax.kernels.attention import Attended, attention, attention_grad, in_tiles
from phijax.kernels.attention_scores import Options, Scoring


def has_fused_kernels() -> bool:
    """They need a card from Ampere on."""
    try:
        return all(float(card.compute_capability) >= 8 for card in jax.devices("cuda"))
    except RuntimeError:  # There is no GPU.
        return False


def _fused(scoring: Scoring, options: Options, q: Array, k: Array, v: Array) -> Array:
    (left, right), is_square = options.window, q.shape[1] == k.shape[1]
    require(q.dtype in (jnp.float16, jnp.bfloat16), "cuDNN's attention is for half precision")
    require(k.dtype == v.dtype == q.dtype and k.shape == v.shape, "keys and values differ in type")
    require(not jax.tree.leaves((scoring.masks, scoring.dropout)), "it has a mask or dropout")
    require(not options.softcap, "its scores are capped")
    # cuDNN's causal mask starts at the first key.
    require(
        options.window == (None, None) or (right == 0 and is_square), "its window is not causal"
    )
    require(has_fused_kernels(), "no card here has the kernels")
    if scoring.scale is not None:  # cuDNN's is static.
        q = (q.astype(scoring.scale.dtype) * scoring.scale).astype(q.dtype)
    try:
        out: Array = jax.nn.dot_product_attention(
            *(q, k, v),
            scale=None if scoring.scale is None else 1.0,
            is_causal=right == 0,
            local_window_size=None if left is None else (left, 0),
            implementation="cudnn",
        )
    except (NotImplementedError, RuntimeError) as refusal:  # a depth or a version that it lacks
        raise Declined(str(refusal)) from None
    return out.astype(jnp.float32)


@variant("cuda", attention, opaque=True, preferred=True)
def _forward(_: Any, q: Array, k: Array, v: Array, scoring: Scoring, options: Options) -> Attended:
    """JAX rounds cuDNN's log-sum-exp to half precision. XLA drops this one unless it is used."""
    out = _fused(scoring, options, q, k, v)
    return in_tiles(q, k, v, scoring, options)._replace(out=out)


@variant("cuda", attention_grad, opaque=True, preferred=True)
def _backward(
    _: Any,
    q: Array,
    k: Array,
    v: Array,
    scoring: Scoring,
    options: Options,
    done: Attended,
    out_grad: Array,
    total_grad: Array | None,
) -> Any:
    require(total_grad is None, "the log-sum-exp has a gradient")
    return jax.vjp(functools.partial(_fused, scoring, options), q, k, v)[1](out_grad)
