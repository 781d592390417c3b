"""One call of a tuned definition, with its arrays apart from its static arguments."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct

from phijax.core.errors import Declined

Kernel = Callable[..., list[Array]]
"""A function from the arrays of a call to the arrays of its result, both flat."""


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    """What a variant is chosen for. It holds types and no tracers, so a jaxpr may keep it.

    Attributes:
        leaves: Those of the positional and keyword arguments, with a type in place of each array.
        result: The result, with a type in place of each array.
    """

    definition: Callable[..., Any]
    structure: Any
    leaves: tuple[Any, ...]
    result: Any

    @property
    def name(self) -> str:
        return self.definition.__name__

    @property
    def operands(self) -> list[ShapeDtypeStruct]:
        return [leaf for leaf in self.leaves if isinstance(leaf, ShapeDtypeStruct)]

    @property
    def results(self) -> list[ShapeDtypeStruct]:
        return jax.tree.leaves(self.result)

    @property
    def parameters(self) -> list[str]:
        """The name of the parameter that each operand belongs to."""
        arguments = self.apply(inspect.signature(self.definition).bind, self.operands).arguments
        names = {id(leaf): name for name, x in arguments.items() for leaf in jax.tree.leaves(x)}
        return [names[id(x)] for x in self.operands]

    def with_types(self, operands: Sequence[Any], results: Sequence[Any]) -> "Call":
        leaves = tuple(jax.tree.leaves(self.arguments(operands)))
        return dataclasses.replace(self, leaves=leaves, result=self.as_result(results))

    def arguments(self, operands: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        given = iter(operands)
        leaves = [next(given) if isinstance(x, ShapeDtypeStruct) else x for x in self.leaves]
        args, kwargs = jax.tree.unflatten(self.structure, leaves)
        return args, kwargs

    def apply(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """Calls it with the arguments, of which these are the arrays."""
        args, kwargs = self.arguments(operands)
        return function(*args, **kwargs)

    def plain(self, *arrays: Array) -> list[Array]:
        return jax.tree.leaves(self.apply(self.definition, arrays))

    def through(self, variant: Callable[..., Any]) -> Kernel:
        own = functools.partial(variant, self.result)
        return lambda *arrays: jax.tree.leaves(self.apply(own, arrays))

    def as_result(self, arrays: Sequence[Array]) -> Any:
        return jax.tree.unflatten(jax.tree.structure(self.result), arrays)

    def describe(self) -> str:
        given = self.arguments(self.operands)
        args, kwargs = jax.tree.map(_described, given)
        parts = [*map(str, args), *(f"{name}={value}" for name, value in kwargs.items())]
        return f"{self.name}({', '.join(parts)})"


@dataclasses.dataclass(repr=False)
class _Type:
    of: ShapeDtypeStruct

    def __repr__(self) -> str:
        return f"{self.of.dtype}[{','.join(map(str, self.of.shape))}]"


def _described(leaf: Any) -> Any:
    return _Type(leaf) if isinstance(leaf, ShapeDtypeStruct) else leaf


def split_call(
    definition: Callable[..., Any], bound: inspect.BoundArguments, result: Callable[..., Any] | None
) -> tuple[Call, list[Array]]:
    """The call and its arrays. Without a rule for its `result`, the definition is traced."""
    bound.apply_defaults()
    args, kwargs = bound.args, bound.kwargs
    leaves, structure = jax.tree.flatten((args, kwargs))
    if result is None:
        types = jax.eval_shape(lambda: definition(*args, **kwargs))
    else:
        types = result(*args, **kwargs)
    abstract = tuple(_type_of(x) if _is_array(x) else x for x in leaves)
    call = Call(definition, structure, abstract, jax.tree.map(_type_of, types))
    return call, [x for x in leaves if _is_array(x)]


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray)


def _type_of(x: Any) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype, True))


class Abstract:
    """An array with no values yet. A tuned function plans launches for it, and traces nothing."""

    __slots__ = ()
    shape: tuple[int, ...]
    dtype: Any
    ndim: int
    size: int

    def __jax_array__(self) -> NoReturn:
        raise Declined("it needs JAX")

    mT = property(__jax_array__)


def is_abstract(arguments: Any) -> bool:
    return any(isinstance(x, Abstract) for x in jax.tree.leaves(arguments))
