"""`jax.random`'s own numbers, as definitions that variants can replace.

On a CPU each draw or split of JAX's is a loop of ten fusions, which are slow to compile and to run.
"""

import jax
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.compat import stop_gradient
from phijax.core.randomness import is_typed_key
from phijax.core.shapes import Shape
from phijax.core.splits import along
from phijax.core.tuning import tuned

_THREEFRY = "threefry2x32"


def draw_mask(key: Array, p: Array, shape: Shape) -> Array:
    """Where `jax.random.uniform` in float32 is below `p`."""
    if not _is_usual(key):
        return jax.random.uniform(key, shape, "float32") < p
    rows = lax.iota("uint32", shape[0]) if len(shape) > 1 else None
    return threefry_mask(jax.random.key_data(key), stop_gradient(p), shape, rows)


@jax.jit
def split_key(key: Array) -> Array:
    """`jax.random.split` in two."""
    if not _is_usual(key):
        return jax.random.split(key)
    words = threefry_split(jax.random.key_data(key))
    return words if key.dtype == words.dtype else _as_key(words)


def _is_usual(key: Array) -> bool:
    """Whether it is one key of JAX's default generator, in either of its forms."""
    if key.dtype == "uint32":
        is_one = key.shape == (2,) and jax.config.values["jax_default_prng_impl"] == _THREEFRY
    else:
        is_one = is_typed_key(key) and not key.shape and jax.random.key_impl(key) == _THREEFRY
    return is_one and bool(jax.threefry_partitionable.value)


def _as_key(words: Array) -> Array:
    key: Array = jax.random.wrap_key_data(words, impl=_THREEFRY)
    return key


@tuned(
    result=lambda words, p, shape, rows: ShapeDtypeStruct(shape, bool),
    splits=lambda words, p, shape, rows: [] if rows is None else along([0], "rows"),
)
def threefry_mask(words: Array, p: Array, shape: Shape, rows: Array | None) -> Array:
    """`rows` counts along the first axis, so that a device's kernel knows which part it draws."""
    with jax.threefry_partitionable(True):
        return jax.random.uniform(_as_key(words), shape, "float32") < p


@tuned(result=lambda words: ShapeDtypeStruct((2, 2), words.dtype))
def threefry_split(words: Array) -> Array:
    with jax.threefry_partitionable(True):
        return jax.random.key_data(jax.random.split(_as_key(words)))
