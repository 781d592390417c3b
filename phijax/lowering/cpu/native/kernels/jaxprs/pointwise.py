"""Plans a function that computes each element alike, which is traced once for all sizes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from phijax.core.errors import ArgumentError, Declined
from phijax.core.mode import mode_context
from phijax.core.variants import require
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.ir.conversions import has_vectors
from phijax.lowering.cpu.native.kernels.jaxprs.views import View, apply_to_views
from phijax.lowering.cpu.native.kernels.reduce.folds import fold
from phijax.lowering.cpu.native.language.elementwise import Reader, interpret


class _Traced(NamedTuple):
    dtype: Any
    function: nl.Elementwise
    watch: nl.Elementwise | None = None


def plan_pointwise(
    function: Callable[..., Any], operands: Sequence[Any], types: Sequence[Any] = ()
) -> Any:
    """The function gives an array, or that and whether a condition holds for any element.

    The `types` of the operands tell which are weak.
    """
    kinds = [
        (tuple([min(n, 2) for n in x.shape]), x.dtype, getattr(x, "weak_type", False))
        for x in types or operands
    ]
    if isinstance(traced := _traced(function, tuple(kinds), jax.enable_x64.value), str):
        raise Declined(traced)
    try:
        shape = np.broadcast_shapes(*(x.shape for x in operands))
    except ValueError:
        raise Declined("the shapes do not broadcast") from None
    views = [View.of(x).broadcast(shape, range(len(shape) - x.ndim, len(shape))) for x in operands]
    type = nl.Tensor(shape, traced.dtype)
    if traced.watch:
        result, flags = apply_to_views(type, traced.function, views, watch=traced.watch)
        return result, (fold(flags, (0,), "or", False) if flags.size > 1 else flags).reshape(())
    if traced.function.result < len(views):
        return views[traced.function.result].in_memory()
    return apply_to_views(type, traced.function, views)


@functools.lru_cache(4096)
def _traced(function: Callable[..., Any], kinds: Any, _: bool) -> _Traced | str:
    """Or why it cannot be. A size of 2 stands for any above 1."""
    types = [jax.ShapeDtypeStruct(shape, dtype, weak_type=weak) for shape, dtype, weak in kinds]
    try:
        require(bool(types) and all(x.size for x in types), "an array is empty")
        with mode_context("xla"):
            closed, results = jax.make_jaxpr(function, return_shape=True)(*types)
        shape = np.broadcast_shapes(*(x.shape for x in types))
        out, *flags = results if type(results) is tuple else [results]
        require(getattr(out, "shape", None) == shape, "it gives no single array of that shape")
        require([(x.shape, x.dtype) for x in flags] in ([], [((), bool)]), "it gives several")
        require(not (closed.effects or closed.out_avals[0].weak_type), "its result is weakly typed")
        dtypes = {x.dtype for x in (*types, out)} - {np.dtype("complex64")}
        require(all(map(has_vectors, dtypes)), "a type has no vectors")
        reader = Reader(len(types))
        apply = functools.partial(_apply, reader, bool(flags))
        values = interpret(closed, range(len(types)), apply)
        if refusal := next((x for x in values if isinstance(x, Declined)), None):
            raise refusal
        return _Traced(out.dtype, *map(reader.finish, values))
    except (ArgumentError, Declined) as refusal:
        return str(refusal)


def _apply(reader: Reader, has_flag: bool, equation: Any, operands: list[Any]) -> list[Any]:
    """The kernel itself finds whether any element has the flag. A step may go unused."""
    try:
        if refusal := next((x for x in operands if isinstance(x, Declined)), None):
            raise refusal
        if has_flag and equation.primitive.name == "reduce_or":
            require(not equation.outvars[0].aval.shape, "the function is not elementwise")
            return operands
        return reader.apply(equation, operands)
    except Declined as refusal:
        return [refusal] * len(equation.outvars)
