"""Attention in half precision by cuDNN's fused kernels, through `jax.nn.dot_product_attention`.

What cuDNN refuses fails only when XLA compiles, and JAX checks just a part of it. So these limits
are from cudnn-frontend's `sdpa_support_surface.h` and `scaled_dot_product_flash_attention.h`.
"""

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from phijax.core.errors import Declined
from phijax.core.variants import require, variant
from phijax.definitions.attention import Attended, attention, attention_grad, in_tiles
from phijax.definitions.attention_scores import Options, Scoring

_AMPERE, _HOPPER, _BLACKWELL = 8, 9, 10


class Installation(NamedTuple):
    architectures: frozenset[int]
    """The major compute capabilities of the cards."""
    version: int
    """Of cuDNN: 91002 is 9.10.2."""


def installation() -> Installation:
    try:
        cards = jax.devices("cuda")
        version = ctypes.CDLL("libcudnn.so.9").cudnnGetVersion()  # JAX has loaded it.
    except (OSError, RuntimeError):
        raise Declined("there is no card with cuDNN 9 here") from None
    return Installation(frozenset(int(float(x.compute_capability)) for x in cards), version)


def _require_support(q: Array, k: Array, *, is_gradient: bool) -> None:
    (architectures, version), depth = installation(), q.shape[3]
    require(min(architectures) >= _AMPERE, "cuDNN's attention needs a card from Ampere on")
    require(version >= 91002, "cuDNN's attention has known faults before 9.10.2")
    takes_deep = architectures == {_HOPPER} if is_gradient else min(architectures) >= _HOPPER
    most = 256 if takes_deep else 128
    require(depth <= most and depth % 8 == 0, f"its depth is no multiple of 8 up to {most}")
    if is_gradient:
        require((q.shape[1], k.shape[1]) != (1, 1), "cuDNN has no gradient for one query and key")
        # XLA may be told to be deterministic, which cannot be seen from here.
        is_new = _BLACKWELL not in architectures or version >= 91800
        require(is_new, "on Blackwell, cuDNN's gradient cannot be deterministic before 9.18")


def _fused(
    scoring: Scoring, options: Options, q: Array, k: Array, v: Array, *, is_gradient: bool
) -> Array:
    (left, right), is_square = options.window, q.shape[1] == k.shape[1]
    require(q.dtype in (jnp.float16, jnp.bfloat16), "cuDNN's attention is for half precision")
    require(k.dtype == v.dtype == q.dtype and k.shape == v.shape, "keys and values differ in type")
    require(not jax.tree.leaves((scoring.masks, scoring.dropout)), "it has a mask or dropout")
    require(not options.softcap, "its scores are capped")
    # cuDNN's causal mask starts at the first key.
    require(
        options.window == (None, None) or (right == 0 and is_square), "its window is not causal"
    )
    require(left is None or left >= 0, "its window is empty")
    _require_support(q, k, is_gradient=is_gradient)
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
    except (NotImplementedError, RuntimeError) as refusal:  # JAX has limits of its own.
        raise Declined(str(refusal)) from None
    return out


def _mended(results: Any, options: Options, definition: Callable[[], Any]) -> Any:
    """cuDNN multiplies what a mask hides by 0, so a NaN or an infinity reaches too far.

    The definition then computes the results again. A branch would copy them, and a loop does not.
    """
    if options.window == (None, None):
        return results
    is_spoilt = ~jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(results)]).all()
    return lax.while_loop(lambda x: x[0], lambda x: (~x[0], definition()), (is_spoilt, results))[1]


@variant("cuda", attention, opaque=True, preferred=True)
def _forward(_: Any, q: Array, k: Array, v: Array, scoring: Scoring, options: Options) -> Attended:
    """JAX rounds cuDNN's log-sum-exp to half precision. XLA drops this one unless it is used."""
    plain = functools.partial(in_tiles, q, k, v, scoring, options)
    fused = functools.partial(_fused, scoring, options)
    try:  # XLA then sees that the gradient starts with the same call, and makes it once.
        out, _ = jax.vjp(functools.partial(fused, is_gradient=True), q, k, v)
    except Declined:
        out = fused(q, k, v, is_gradient=False)
    out = _mended(out, options, lambda: plain().out.astype(q.dtype))
    return plain()._replace(out=out.astype(jnp.float32))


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
    fused = functools.partial(_fused, scoring, options, is_gradient=True)
    gradients = jax.vjp(fused, q, k, v)[1](out_grad.astype(q.dtype))
    plain = functools.partial(inspect.unwrap(attention_grad), q, k, v, scoring, options)
    return _mended(gradients, options, lambda: plain(done, out_grad, None))
