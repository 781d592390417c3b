"""The key of a random op."""

import functools
import inspect
import secrets
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax import Array

from phijax.core.errors import ArgumentTypeError, ArgumentValueError, with_error_context
from phijax.core.parameters import read_flag, read_int
from phijax.core.transforms import is_transformed

F = TypeVar("F", bound=Callable[..., Any])
Arguments = dict[str, Any]


def _nonzero_seed(arguments: Arguments) -> Any:
    return read_int("seed", arguments.get("seed", 0)) or None


def draws(
    *,
    when: Callable[[Arguments], bool] = lambda _: True,
    seed_of: Callable[[Arguments], Any] = _nonzero_seed,
) -> Callable[[F], F]:
    """Gives an op its `key` where the caller has none: from Paddle's seed, or else a fresh one.

    Args:
        when: Whether a call with these arguments draws at all. If not, its key is None.
        seed_of: The seed that the arguments set, or None.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)

        @with_error_context
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = bound.arguments
            key, seed = arguments["key"], functools.partial(seed_of, arguments)
            arguments["key"] = key_for(key, arguments, seed) if when(arguments) else None
            if "seed" in arguments:  # It has done its work, and a new one must not recompile.
                arguments["seed"] = 0
            return function(*bound.args, **bound.kwargs)

        return cast(F, call)

    return decorate


def unless_testing(arguments: Arguments) -> bool:
    return not read_flag("is_test", arguments["is_test"])


def fixed_seed(arguments: Arguments) -> Any:
    return arguments["seed"] if read_flag("fix_seed", arguments["fix_seed"]) else None


def key_for(key: Any, operands: Any, seed: Callable[[], Any] = lambda: None) -> Array:
    """The key that was given. An eager call may do without: it gets one from `seed`, or afresh."""
    if key is not None:
        if not isinstance(key, Array):
            raise ArgumentTypeError("key", "a key from jax.random.key", type(key).__name__)
        return key
    if is_transformed(operands):
        hint = "A draw made while tracing would repeat in every call, so pass key="
        raise ArgumentValueError("key", "a JAX key under a transformation", None, hint)
    bits = secrets.randbits(64) if (given := seed()) is None else read_int("seed", given) % 2**64
    drawn: Array = _key_of(np.array(divmod(bits, 2**32), "uint32"))
    return drawn


@jax.jit
def _key_of(words: Array) -> Array:
    return jax.random.fold_in(jax.random.key(words[1]), words[0])
