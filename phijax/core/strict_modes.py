"""Keeps JAX's strict modes out of phijax's own code.

`jax.numpy_rank_promotion`, `jax.numpy_dtype_promotion` and `jax.transfer_guard` are rules for the
user's code. An op broadcasts and promotes by Paddle's rules, whatever they say, so they are lifted
wherever our code is entered: in an op, in a model, and in the rules that JAX traces later.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

from phijax.core.transforms import is_within_trace

P = ParamSpec("P")
R = TypeVar("R")

_ranks: Any = jax.numpy_rank_promotion
_dtypes: Any = jax.numpy_dtype_promotion
_uploads: Any = jax.transfer_guard_host_to_device
_downloads: Any = jax.transfer_guard_device_to_host
_ALLOWED = (None, "allow")


def without_strict_modes(function: Callable[P, R]) -> Callable[P, R]:
    """Runs `function` with JAX's standard promotion.

    Under a transformation it may also compute shapes and constants on the host. In an eager call
    the transfer guard stays, since a transfer there recurs in every call.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        is_guarded = _uploads.value not in _ALLOWED or _downloads.value not in _ALLOWED
        if not is_guarded and _ranks.value == "allow" and _dtypes.value == "standard":
            return function(*args, **kwargs)
        lifts_guard = is_guarded and is_within_trace()
        guard = jax.transfer_guard("allow") if lifts_guard else contextlib.nullcontext()
        with _ranks("allow"), _dtypes("standard"), guard:
            return function(*args, **kwargs)

    return call
