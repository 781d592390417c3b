"""Calls a function with 64-bit types on, and keeps them on under any transformation.

`jax.enable_x64` lasts only while a function is traced. Derivatives and lowering come later, and
many of their rules trace again, which would cut `argmax`, a scan or a float64 sigmoid to 32 bits.
So the function goes into a primitive, each of whose rules is the same primitive again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from phijax.core.compat import DEBUGS_JAXPRS, ir, jaxpr_as_fun, stablehlo
from phijax.core.debugging import as_one_step
from phijax.core.dtypes import INEXACT
from phijax.core.primitives import define_primitive, lower_as, replaced, transpose_of_some

WIDE_PRIMITIVE = "phijax_x64"


def call_wide(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, for pytrees of arrays. It must close over no tracer."""
    with jax.enable_x64(True):
        jaxpr, types = jax.make_jaxpr(function, return_shape=True)(*args)
        results = _wide.bind(*jax.tree.leaves(args), call=jaxpr)
    return jax.tree.unflatten(jax.tree.structure(types), results)


def _run(*arrays: Array, call: Any) -> Any:
    function = jaxpr_as_fun(call)
    with jax.enable_x64(True):
        return (function if DEBUGS_JAXPRS else as_one_step("a model", function))(*arrays)


def _lower(context: Any, *values: Any, call: Any) -> Any:
    with jax.enable_x64(True):
        # The values of the sizes that `jax.export` has made symbolic must have 64 bits too.
        wide = ir.RankedTensorType.get((), ir.IntegerType.get_signless(64))
        context = context.replace(
            dim_var_values=[stablehlo.convert(wide, x) for x in context.dim_var_values]
        )
        return lower_as(jaxpr_as_fun(call))(context, *values)


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], *, call: Any) -> Any:
    return call_wide(jax.vmap(jaxpr_as_fun(call), axes), *arrays)


def _push_forward(primals: Sequence[Array], tangents: dict[int, Array], *, call: Any) -> Any:
    def linearized(*arrays: Array) -> Any:
        def floats(some: dict[int, Array]) -> Any:
            results = jaxpr_as_fun(call)(*replaced(arrays, some))
            return {i: x for i, x in enumerate(results) if x.dtype in INEXACT}, results

        return jax.linearize(floats, {i: arrays[i] for i in tangents}, has_aux=True)[1:]

    linear_map, results = call_wide(linearized, *primals)
    return results, call_wide(lambda linear_map, some: linear_map(some), linear_map, tangents)


def _transpose(cotangents: Any, known: Any, linear: Any, *, call: Any) -> Any:
    function = jaxpr_as_fun(call)
    return call_wide(lambda a, b: transpose_of_some(function, a, linear, b), known, cotangents)


_wide = define_primitive(
    WIDE_PRIMITIVE,
    _run,
    lambda *_, call: call.out_avals,
    effects=lambda call: call.effects,
    lower=_lower,
    push_forward=_push_forward,
    transpose=_transpose,
    batch=_batch,
)
