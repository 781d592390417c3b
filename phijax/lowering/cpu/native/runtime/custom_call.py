"""Emits a plan into a JAX program, with a custom call for each launch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from phijax.core.compat import ShapedArray
from phijax.core.debugging import run_kernel
from phijax.core.primitives import define_primitive
from phijax.lowering.cpu.native.runtime.launches import (
    Launch,
    Storage,
    Tensor,
    as_tensor,
    is_planning,
    planning,
)
from phijax.lowering.cpu.native.runtime.loading import register
from phijax.lowering.cpu.native.runtime.pages import has_huge_pages


def call_planner(planner: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Adds to the plan that is being made. Without one, it takes and gives JAX's arrays."""
    if is_planning():
        return planner(*args, **kwargs)

    def abstract(x: Any) -> Any:
        return as_tensor(x) if isinstance(x, Array | np.ndarray) else x

    args, kwargs = jax.tree.map(abstract, (args, kwargs))
    with planning() as plan:
        results = planner(*args, **kwargs)
    made: dict[Storage, Any] = {}

    def array_of(x: Tensor) -> Any:
        return lax.reshape(made.get(x.storage, x.storage.array), x.shape)

    for step in plan:
        if isinstance(step, Launch):
            arrays = _emit(step, [made.get(x.storage, x.storage.array) for x in step.operands])
        else:
            arrays = [step.function(*map(array_of, step.operands))]
        made.update(zip((x.storage for x in step.results), arrays, strict=True))
    return jax.tree.map(array_of, results)


def _emit(launch: Launch, arrays: list[Any]) -> list[Array]:
    places = [n for i, x in enumerate(launch.operands + launch.results) for n in (i, 0)]
    results: list[Array] = _primitive_of(launch.code.name).bind(
        *arrays,
        name=launch.code.name,
        results=tuple(ShapedArray(x.shape, x.dtype) for x in launch.results),
        parameters=(*launch.parameters(places, launch.results[0].storage.size * has_huge_pages()),),
        aliases=tuple((launch.aliases or {}).items()),
    )
    return results


def _run(*operands: Array, **static: Any) -> Any:
    return run_kernel(
        static["name"], functools.partial(_primitive_of(static["name"]).bind, **static), operands
    )


def _lower(
    context: Any, *operands: Any, name: str, parameters: Any, aliases: Any, results: Any
) -> Any:
    rule = jax.ffi.ffi_lowering(register(name), operand_output_aliases=dict(aliases))
    return rule(context, *operands, parameters=np.array(parameters, np.int64))


def _primitive_of(symbol: str) -> Any:
    return _primitive(symbol.rpartition("_")[0])


@functools.cache
def _primitive(kernel: str) -> Any:
    """Profiles show its name. `jax.ffi.ffi_call` would take twice as long to trace and lower."""
    return define_primitive(kernel, _run, lambda *_, results, **__: results, lower=_lower)
