"""One call of a tuned definition, with its arrays apart from its static arguments."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, ShapeDtypeStruct


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    """What a variant is chosen for. It holds types and no tracers, so a jaxpr may keep it."""

    definition: Callable[..., Array]
    operands: tuple[ShapeDtypeStruct, ...]
    attributes: tuple[Any, ...]
    result: ShapeDtypeStruct

    @property
    def name(self) -> str:
        return self.definition.__name__

    def plain(self, *arrays: Array) -> Array:
        return self.definition(*arrays, *self.attributes)

    def through(self, variant: Callable[..., Array]) -> Callable[..., Array]:
        return lambda *arrays: variant(self.result, *arrays, *self.attributes)

    def describe(self) -> str:
        types = [f"{x.dtype}[{','.join(map(str, x.shape))}]" for x in self.operands]
        return f"{self.name}({', '.join([*types, *map(str, self.attributes)])})"


def split_call(
    definition: Callable[..., Array], arguments: tuple[Any, ...]
) -> tuple[Call, tuple[Array, ...]]:
    """Runs the definition's checks. Its arrays must come before its static arguments."""
    count = sum(isinstance(argument, Array) for argument in arguments)
    arrays, attributes = arguments[:count], arguments[count:]
    result = jax.eval_shape(lambda: definition(*arguments))
    bare = functools.partial(jax.tree.map, lambda x: ShapeDtypeStruct(x.shape, x.dtype))
    return Call(definition, bare(arrays), attributes, bare(result)), arrays
