"""A linear map whose transpose is given, for a tangent that JAX must not transpose by itself.

JAX transposes a loop by keeping what every trip computed, which for attention is the whole matrix
of weights. `jax.custom_derivatives.linear_call` would do, but that it cannot be batched.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from phijax.core.mode import in_this_mode
from phijax.core.primitives import define_primitive, jvp_of_some

Map = Callable[[Any, Sequence[Any]], Sequence[Array]]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Maps:
    """The operands are arrays like the `results`, then the fixed ones, and then the `inputs`."""

    forward: Map
    transpose: Map
    results: int
    inputs: int

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        return list(operands[self.results : -self.inputs]), list(operands[-self.inputs :])

    def __repr__(self) -> str:
        return "maps"


def with_transpose(
    forward: Map, transpose: Map, fixed: Any, inputs: Sequence[Array], *, like: Sequence[Array]
) -> list[Array]:
    """`forward(fixed, inputs)`, which reverse mode turns into `transpose(fixed, cotangents)`.

    The results have the types of `like`, so that reverse mode never traces `forward`. A cotangent
    that is known to be zero is None.
    """
    leaves, structure = jax.tree.flatten(fixed)

    def of_leaves(function: Map) -> Map:
        return in_this_mode(
            lambda some, xs: list(function(jax.tree.unflatten(structure, some), xs))
        )

    maps = _Maps(of_leaves(forward), of_leaves(transpose), len(like), len(inputs))
    results: list[Array] = _linear.bind(*like, *leaves, *inputs, maps=maps)
    return results


def _apply(*operands: Array, maps: _Maps) -> Sequence[Array]:
    return maps.forward(*maps.split(operands))


def _push_forward(primals: Sequence[Array], tangents: dict[int, Array], *, maps: _Maps) -> Any:
    results, pushed = jvp_of_some(functools.partial(_apply, maps=maps), primals, tangents)
    return results, dict(enumerate(pushed))


def _transpose(cotangents: Any, known: Any, _: Any, *, maps: _Maps) -> dict[int, Array]:
    results = maps.transpose(maps.split(known)[0], [*map(cotangents.get, range(maps.results))])
    return dict(enumerate(results, len(known) - maps.inputs))


def _batch(operands: Sequence[Array], axes: Sequence[int | None], *, maps: _Maps) -> Any:
    forward, transpose = (
        jax.vmap(function, (maps.split(axes)[0], 0)) for function in (maps.forward, maps.transpose)
    )
    # These get the mapped axis first, whether they had it or not.
    like, inputs = jax.vmap(lambda *xs: (xs[: maps.results], xs[-maps.inputs :]), axes)(*operands)
    return with_transpose(forward, transpose, maps.split(operands)[0], inputs, like=like)


_linear = define_primitive(
    "phijax_linear",
    _apply,
    lambda *types, maps: [x.to_tangent_aval() for x in types[: maps.results]],
    push_forward=_push_forward,
    transpose=_transpose,
    batch=_batch,
)
