"""The annotations that tell `op` how to read each argument.

A `Traced` parameter reaches the op's body as a `jax.Array`. Any other is an attribute: it is
static, and reaches the body in a hashable form. `Array | Any` lets callers pass lists and NumPy
arrays, while the body is still type-checked against `Array`.
"""

import dataclasses
import math
import operator
import reprlib
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from phijax.core.dtypes import COMPLEX, INTEGER, DType
from phijax.core.errors import ArgumentTypeError, ArgumentValueError
from phijax.core.intake import HostArray, Number, exact_number, to_array
from phijax.core.sharding import is_sharded, sharding_of


@dataclasses.dataclass(frozen=True, eq=False)
class Traced:
    """Marks an operand.

    Attributes:
        adopt: Turns a Python number into an array, given the dtype of the call's first array.
            Without it, a number is an array in its own right.
        single: Whether the operand is one number, so that a NumPy scalar counts as a Python one.
    """

    adopt: Callable[[str, Number, DType], HostArray] | None = None
    single: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Static:
    """Marks an attribute. `read` checks it and makes it hashable."""

    read: Callable[[str, Any], Any]


def promoted_number(name: str, value: Number, peer: DType) -> HostArray:
    """A Python number takes its peer's dtype, unless it is of a higher kind."""
    with jax.enable_x64(True):  # An int64 stays one until `run_wide` has seen it.
        dtype = jnp.result_type(peer, value)
    return exact_number(name, value, dtype)


def _cast_number(name: str, value: Number, peer: DType) -> HostArray:
    if isinstance(value, complex) and peer not in COMPLEX:
        raise ArgumentTypeError(name, f"a real number for an array of {peer}", value)
    if isinstance(value, float) and peer in INTEGER and math.isfinite(value):
        value = math.trunc(value)
    return exact_number(name, value, peer)


def read_int(name: str, value: Any) -> Any:
    if jax.export.is_symbolic_dim(value):
        return value
    if isinstance(value, Tracer):
        hint = "It decides a shape, so make it a static argument of jax.jit, or use phijax.shape"
        raise ArgumentValueError(name, "concrete integers", "a traced value", hint)
    if isinstance(value, np.ndarray | Array) and value.size == 1:
        return read_int(name, value.item())
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentValueError(name, "integers", reprlib.repr(value)) from None


def _read_ints(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, list | tuple | range):
        try:
            return tuple(map(operator.index, value))
        except TypeError:
            return tuple(read_int(name, item) for item in value)
    if isinstance(value, np.ndarray | Array) and not isinstance(value, Tracer):
        return _read_ints(name, value.tolist())
    return (read_int(name, value),)


def _read_flag(name: str, value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, Tracer) or np.ndim(value) != 0 or value not in (False, True):
        raise ArgumentValueError(name, "a concrete True or False", reprlib.repr(value))
    return bool(value)


def choice(options: tuple[str, ...]) -> Static:
    """The reader of a parameter annotated with `Literal`."""

    def read(name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in options:
            raise ArgumentValueError(name, f"one of {list(options)}", reprlib.repr(value))
        return value

    return Static(read)


def read_outline(name: str, value: Any) -> jax.ShapeDtypeStruct:
    """Takes the shape of an array, and its explicit sharding, and leaves its data where it is."""
    if not hasattr(value, "shape"):
        with jax.enable_x64(True):  # The values are not used, so they need not fit 32 bits.
            value = to_array(name, value)
    sharding = sharding_of(value) if isinstance(value, Array) and is_sharded(value) else None
    return jax.ShapeDtypeStruct(value.shape, bool, sharding=sharding)


Tensor = Annotated[Array | Any, Traced()]
"""An array, a nested list or a number."""

Operand = Annotated[Array | Any, Traced(promoted_number)]
"""A tensor that is promoted with others, so that a Python number takes their dtype."""

Scalar = Annotated[Array | Any, Traced(_cast_number, single=True)]
"""One number, cast to the dtype of the first tensor. A new value does not recompile."""

Shaped = Annotated[Array | Any, Static(read_outline)]
"""A tensor of which the op uses the shape, but neither the values nor the dtype."""

Ints = Annotated[Sequence[int | np.integer[Any]] | HostArray | Array, Static(_read_ints)]
"""Concrete integers. The body gets a tuple of `int`."""

Int = Annotated[int, Static(read_int)]
"""A concrete integer."""

Flag = Annotated[bool, Static(_read_flag)]
"""True or False."""
