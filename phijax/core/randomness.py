"""The key of a random op, and the one rule that makes a key of a seed."""

from __future__ import annotations

import contextlib
import functools
import inspect
import secrets
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import Tracer
from phijax.core.dtypes import INTEGER, HostArray, check_dtype
from phijax.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    ArgumentValueError,
    with_error_context,
)
from phijax.core.parameters import read_flag, read_int
from phijax.core.transforms import is_transformed

Arguments = dict[str, Any]


def _nonzero_seed(arguments: Arguments) -> Any:
    return read_int("seed", arguments.get("seed", 0)) or None


def unless_testing(arguments: Arguments) -> bool:
    return not read_flag("is_test", arguments["is_test"])


def fixed_seed(arguments: Arguments) -> Any:
    return arguments["seed"] if read_flag("fix_seed", arguments["fix_seed"]) else None


class Draws(NamedTuple):
    """The rules of a random op. Each takes the arguments of a call by name.

    Attributes:
        when: Whether the call draws at all. If not, its key is None.
        seed_of: The seed that the call sets, for `key_for_seed`, or None.
        key: The parameter that takes the key. It differs where Phi has an operand called `key`.
    """

    when: Callable[[Arguments], bool] = lambda _: True
    seed_of: Callable[[Arguments], Any] = _nonzero_seed
    key: str = "key"

    def with_defaults_of(self, definition: Callable[..., Any]) -> Draws:
        """The same rules, for arguments among which those with defaults may be missing."""

        def completed(arguments: Arguments) -> Arguments:
            parameters = inspect.signature(definition).parameters.values()
            return {p.name: p.default for p in parameters if p.default is not p.empty} | arguments

        return Draws(
            lambda a: self.when(completed(a)), lambda a: self.seed_of(completed(a)), self.key
        )


def with_key(function: Callable[..., Any], draws: Draws) -> Callable[..., Any]:
    """Gives an op its `key` where the caller has none: from Paddle's seed, or else a fresh one."""
    signature = inspect.signature(function)
    defaults = {name: p.default for name, p in signature.parameters.items()}
    positional = [p.name for p in signature.parameters.values() if p.kind != p.KEYWORD_ONLY]

    @functools.cache
    def check_form(count: int, *keywords: str) -> None:
        signature.bind(*range(count), **dict.fromkeys(keywords))

    def keyed(*args: Any, **kwargs: Any) -> Any:
        arguments = defaults | dict(zip(positional, args, strict=False)) | kwargs
        key, seed = arguments[draws.key], functools.partial(draws.seed_of, arguments)
        if key is None and any(_is_key(arguments.get(name)) for name in ("shape", "dtype", "seed")):
            raise _misplaced(draws.key)  # It would pass for one, or fail in JAX's own words.
        draws_now = draws.when(arguments)
        arguments[draws.key] = key_for(key, arguments, seed, draws.key) if draws_now else None
        if "seed" in arguments:  # It has done its work, and a new one must not recompile.
            arguments["seed"] = 0
        values = [arguments.pop(name) for name in positional]
        return function(*values, **arguments)

    @with_error_context
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with _blaming_a_key(TypeError, draws.key, args, kwargs):
            check_form(len(args), *kwargs)
        with _blaming_a_key(ArgumentError, draws.key, args, kwargs):
            return keyed(*args, **kwargs)

    return call


@contextlib.contextmanager
def _blaming_a_key(kind: type[Exception], name: str, args: Any, kwargs: Any) -> Iterator[None]:
    """A key that came by position is the likely cause of an error about the arguments."""
    try:
        yield
    except kind:
        if name in kwargs or not any(map(_is_key, (*args, *kwargs.values()))):
            raise
        raise _misplaced(name) from None


def _misplaced(name: str) -> ArgumentTypeError:
    return ArgumentTypeError(name, "the key by name", "it in another place", f"Write {name}=key")


def _is_key(value: Any) -> bool:
    """Whether it is from `jax.random.key`, or looks as if it were from `jax.random.PRNGKey`."""
    if not isinstance(value, Array):
        return False
    return is_typed_key(value) or bool(value.dtype == np.uint32 and value.shape == (2,))


def is_typed_key(array: Array | HostArray) -> bool:
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


def key_for(
    key: Any, operands: Any, seed: Callable[[], Any] = lambda: None, name: str = "key"
) -> Array:
    """The key that was given. An eager call may do without: it gets one from `seed`, or afresh."""
    if key is not None:
        if not isinstance(key, Array):
            raise ArgumentTypeError(name, "a key from jax.random.key", type(key).__name__)
        return key
    if is_transformed(operands):
        hint = f"A draw made while tracing would repeat in every call, so pass {name}="
        raise ArgumentValueError(name, "a JAX key under a transformation", None, hint)
    return key_for_seed(secrets.randbits(64) if (given := seed()) is None else given)


def key_for_seed(seed: Any) -> Array:
    """The key that an eager op draws with, given this integer or tensor of one, traced or not.

    So a traced call draws just as the eager one does, with `draws = record_of(op).draws`:

        if draws.when(arguments):
            seed = draws.seed_of(arguments)
            op(**arguments, key=next_key() if seed is None else key_for_seed(seed))
    """
    words: Any
    if isinstance(seed, Tracer):
        words = _words_of(seed)
    else:
        words = np.array(divmod(read_int("seed", seed) % 2**64, 2**32), "uint32")
    key: Array = _key_of(words)
    return key


def _words_of(seed: Any) -> Array:
    """The high and the low half of a seed in 64-bit two's complement."""
    check_dtype(INTEGER, seed=seed)
    if seed.size != 1:
        raise ArgumentValueError("seed", "one integer", f"shape {list(seed.shape)}")
    seed = seed.reshape(())
    high = seed >> 32 if seed.dtype.itemsize == 8 else -(seed < 0).astype("int32")
    return jnp.stack([high.astype("uint32"), seed.astype("uint32")])


@jax.jit
def _key_of(words: Array) -> Array:
    return jax.random.fold_in(jax.random.key(words[1]), words[0])
