"""Elementwise functions that XLA computes so slowly that a kernel wins, and counting."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import ShapeDtypeStruct

from phijax.core.compat import VECTORISES_SINE
from phijax.core.mode import mode_context
from phijax.core.variants import require
from phijax.definitions.activation import gelu_of, gelu_of_grad
from phijax.definitions.elementary import any_power_of, progression, sine
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.strided import SMALL
from phijax.lowering.cpu.native.kernels.elementwise.chains import broadcast_chain
from phijax.lowering.cpu.native.language.elementwise import read_elementwise
from phijax.lowering.cpu.native.runtime.launches import can_fuse


@functools.cache
def _traced(definition: Callable[..., Any], options: Any, *dtypes: Any) -> nl.Elementwise:
    with mode_context("xla"):
        types = [ShapeDtypeStruct((), dtype) for dtype in dtypes]
        return read_elementwise(jax.make_jaxpr(lambda *xs: definition(*xs, *options))(*types))


def _from_definition(definition: Callable[..., Any], result: Any, *arguments: Any) -> nl.Tensor:
    """The arguments are its arrays, and then its options."""
    arrays = [x for x in arguments if isinstance(x, nl.Tensor)]
    function = _traced(definition, arguments[len(arrays) :], *(x.dtype for x in arrays))
    with nl.interleaved(result.size):
        return broadcast_chain(result, function, arrays)


def _unless_small(definition: Callable[..., Any], result: Any, *arguments: Any) -> nl.Tensor:
    require(result.size >= SMALL, "a small array is better fused")
    return _from_definition(definition, result, *arguments)


nl.planner(gelu_of, "floats")(functools.partial(_unless_small, gelu_of))
nl.planner(gelu_of_grad, "floats")(functools.partial(_unless_small, gelu_of_grad))
# At any size, since XLA calls the C library once for each element.
nl.planner(any_power_of)(functools.partial(_from_definition, any_power_of))


@nl.planner(sine, "floats")
def _sine(result: ShapeDtypeStruct, x: nl.Tensor, quarter_turns: int) -> nl.Tensor:
    require(not VECTORISES_SINE, "the sine is vectorised on this JAX")
    return _unless_small(sine, result, x, quarter_turns)


@nl.kernel
def _count(
    task: nl.Task, start: nl.Pointer, step: nl.Pointer, y: nl.Pointer, *, size: nl.Int
) -> None:
    first, stride = start.broadcast(0), step.broadcast(0)
    for i, count in task.own_vectors(size):
        position = nl.convert(i.to_vector("int32") + nl.lane_numbers("int32"), start.dtype)
        y.store(i, nl.convert(first + stride * position, y.dtype), count)


@nl.planner(progression, "any")
def _progression(result: ShapeDtypeStruct, start: nl.Tensor, step: nl.Tensor, *_: Any) -> nl.Tensor:
    require(not can_fuse.get(), "XLA counts within the loop that uses the numbers")
    require(result.dtype.itemsize == 4 and result.size < 2**31, "it is for 32 bits")
    tasks = nl.count_tasks(result.size, result.size / 8)
    return _count(start, step, out=result, tasks=tasks, size=result.size)
