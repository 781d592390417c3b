"""The key of a random op."""

import secrets
from typing import Any

import jax
from jax import Array
from jax.core import Tracer

from phijax.core.errors import ArgumentTypeError, ArgumentValueError
from phijax.core.intake import is_staging


def key_for(key: Any, *operands: Any) -> Array:
    """The caller's key, or a fresh one in an eager call."""
    if key is None:
        if is_staging() or any(isinstance(x, Tracer) for x in jax.tree.leaves(operands)):
            hint = "A draw made while tracing would repeat in every call, so pass key="
            raise ArgumentValueError("key", "a JAX key under a transformation", None, hint)
        return jax.random.fold_in(jax.random.key(secrets.randbits(31)), secrets.randbits(31))
    if not isinstance(key, Array):
        raise ArgumentTypeError("key", "a key from jax.random.key", type(key).__name__)
    return key
