"""What the attention ops share: their checks, and their masks and dropout in the kernel's form."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.dtypes import BOOLEAN, FLOATING, INTEGER, canonical, check_dtype, promote
from phijax.core.errors import ArgumentValueError
from phijax.core.randomness import Draws, key_for_seed
from phijax.core.shapes import Shape, broadcast_into, check_rank, check_shape
from phijax.core.value_checks import check_within
from phijax.definitions.attention_scores import Dropout, Options, Window
from phijax.ops.nn.layers import has_dropout


def read_heads(rank: int, **named: Array) -> list[Array]:
    """Queries, keys and perhaps values of `[..., length, heads, size]`, in one dtype."""
    (_, q), (k_name, k), *values = named.items()
    arrays = promote(FLOATING, **named)
    check_rank(rank, **named)
    check_shape((*q.shape[:-3], *k.shape[-3:-1], q.shape[-1]), **{k_name: k})
    for name, v in values:
        check_shape((*k.shape[:-1], v.shape[-1]), **{name: v})
    if not k.shape[-2] or q.shape[-2] % k.shape[-2]:
        expected = f"a number of heads that divides the {q.shape[-2]} of the queries"
        raise ArgumentValueError(k_name, expected, f"shape {list(k.shape)}")
    return arrays


def unpack(rank: int, qkv: Array) -> list[Array]:
    """Queries, keys and values of `[..., heads / groups + 2, groups, size]`."""
    check_dtype(FLOATING, qkv=qkv)
    check_rank(rank, qkv=qkv)
    if qkv.shape[-3] < 3 or not qkv.shape[-2]:
        expected = "queries, keys and values along the third axis from the end"
        raise ArgumentValueError("qkv", expected, f"shape {list(qkv.shape)}")
    q = jax.lax.collapse(qkv[..., :-2, :, :], rank - 3, rank - 1)
    return [q, qkv[..., -2, :, :], qkv[..., -1, :, :]]


def by_head(name: str, x: Array, groups: int, depth: int) -> Array:
    """Splits a last axis of `(heads + 2 * groups) * depth`: queries, keys and values."""
    *leading, width = x.shape
    if not groups * depth or width % (groups * depth) or width < 3 * groups * depth:
        expected = f"a last size of (heads + 2 * {groups}) * {depth}, for whole groups of heads"
        raise ArgumentValueError(name, expected, f"shape {list(x.shape)}")
    return x.reshape(*leading, width // depth, depth)


def scores_shape(q: Array, k: Array) -> Shape:
    return q.shape[0], q.shape[2], q.shape[1], k.shape[1]


def read_bias(name: str, mask: Array | None, shape: Shape) -> Array | None:
    """A mask to add, of rank 4. One of bools is True where a key is seen."""
    if mask is None:
        return None
    if mask.dtype in BOOLEAN:
        mask = jnp.where(mask, np.float32(0), np.float32(-np.inf))
    check_dtype(FLOATING, **{name: mask})
    mask = jax.lax.collapse(mask, 0, mask.ndim - 3) if mask.ndim > 4 else mask
    broadcast_into(shape, name, mask)
    return mask.reshape((1,) * (4 - mask.ndim) + mask.shape)


def causal_window(causal: bool) -> Window:
    return None, 0 if causal else None


def v3_options(causal: bool, left: int, right: int, softcap: float) -> Options:
    if not 0 <= softcap < np.inf:
        raise ArgumentValueError("softcap", "a finite number, 0 or more", softcap)
    window = None if left < 0 else left, 0 if causal else None if right < 0 else right
    return Options(window, softcap)


def v3_result(out: Array, like: Array) -> Array:
    """8-bit floats give bfloat16."""
    return out.astype(jnp.bfloat16 if like.dtype.itemsize == 1 else like.dtype)


def with_value_queries(name: str, q: Array, k: Array, v: Array, qv: Array | None) -> list[Array]:
    """Queries and keys whose product is `q @ k.T + qv @ v.T`."""
    if qv is None:
        return [q, k]
    check_dtype(FLOATING, **{name: qv})
    check_shape((*q.shape[:-1], v.shape[-1]), **{name: qv})
    return [jnp.concatenate([q, qv.astype(q.dtype)], -1), jnp.concatenate([k, v], -1)]


def descaled(x: Array, name: str, factors: Array | None, shape: Shape, owners: Array) -> Array:
    """`x` times `factors[owners]`, of which each example has one for each group of heads."""
    x = x.astype(jnp.bfloat16) if x.dtype.itemsize == 1 else x
    if factors is None:
        return x
    check_dtype(FLOATING, **{name: factors})
    check_shape(shape, **{name: factors})
    wide = np.float64 if x.dtype == np.float64 else np.float32
    by_head = jnp.repeat(factors.astype(wide)[owners], x.shape[-2] // shape[1], -1)
    return x.astype(wide) * by_head[..., None]


def draws_for(rate: str, key: str = "key") -> Draws:
    """A call needs a key if it has dropout, and no `fixed_seed_offset`."""
    return Draws(lambda a: has_dropout(a, rate) and a.get("fixed_seed_offset") is None, key=key)


class Randomness(NamedTuple):
    """The dropout of one call. With no `rate` there is none."""

    rate: Array | None
    seed_offset: Array

    def dropout(self, q: Array, k: Array) -> Dropout | None:
        if self.rate is None:
            return None
        (seed, offset), (batch, heads, queries, keys) = self.seed_offset, scores_shape(q, k)
        key = jax.random.fold_in(key_for_seed(seed), offset.astype(np.uint32))
        seeds = jax.random.bits(key, (batch, heads, queries + keys), np.uint32)
        return Dropout(self.rate, seeds[:, :, :queries, None], seeds[:, :, None, queries:])


def read_randomness(
    name: str, rate: Array, is_test: bool, fixed: Array | None, key: Array | None
) -> Randomness:
    check_within(name, 0, 1)
    if fixed is not None:
        check_dtype(INTEGER, fixed_seed_offset=fixed)
        check_shape((2,), fixed_seed_offset=fixed)
        return Randomness(None if is_test else rate, fixed.astype(canonical("int64")))
    if key is None:
        return Randomness(None, jnp.zeros(2, canonical("int64")))
    return Randomness(rate, (jax.random.bits(key, (2,), np.uint32) >> 1).astype(canonical("int64")))
