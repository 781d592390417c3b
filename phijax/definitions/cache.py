"""The cache of keys and values that decoding fills."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.tuning import tuned
from phijax.definitions.attention import Attended, attend, attended_types
from phijax.definitions.attention_scores import Options, Scoring


@tuned(result=lambda cache, *_: cache)
def write_cache(cache: Array, new: Array, steps: Array) -> Array:
    """Puts each example's tokens at its step. It drops those past the capacity.

    Args:
        cache: `[2, batch, groups, capacity, depth]`.
        new: `[batch, tokens, 2, groups, depth]`.
        steps: `[batch]` of int32. An example whose step is negative writes nothing.
    """
    examples, tokens = jnp.indices(new.shape[:2], np.int32)
    slots = jnp.where(steps[:, None] < 0, cache.shape[3], steps[:, None] + tokens)
    return cache.at[:, examples, :, slots].set(new.astype(cache.dtype), mode="drop")


@tuned(result=lambda q, *_: attended_types(q, q, q))
def attend_to_cache(q: Array, cache: Array, scoring: Scoring) -> Attended:
    """`attend` for `[batch * groups, queries, 1, depth]`, with each group as an example.

    A kernel takes the cache whole, since XLA would copy it to slice it, or even to reshape it.
    """
    k, v = cache.astype(q.dtype).reshape(2, q.shape[0], cache.shape[3], 1, q.shape[3])
    done: Attended = attend(q, k, v, scoring, Options())
    return done
