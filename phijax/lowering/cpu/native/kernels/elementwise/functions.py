"""Elementwise functions that XLA computes so slowly that a kernel wins in a chain too."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import ShapeDtypeStruct

from phijax.core.compat import VECTORISES_SINE
from phijax.core.mode import mode_context
from phijax.core.variants import require
from phijax.definitions.activation import gelu_of, gelu_of_grad
from phijax.definitions.elementary import any_power_of, sine
from phijax.definitions.fused_layers import repeat_counts
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.strided import SMALL, broadcast_axes, strides_of
from phijax.lowering.cpu.native.kernels.elementwise.chains import launch_chain
from phijax.lowering.cpu.native.language.elementwise import read_elementwise


@functools.cache
def _traced(definition: Callable[..., Any], option: int, *dtypes: Any) -> nl.Elementwise:
    with mode_context("xla"):
        types = [ShapeDtypeStruct((), dtype) for dtype in dtypes]
        return read_elementwise(jax.make_jaxpr(lambda *xs: definition(*xs, option))(*types))


def _from_definition(
    definition: Callable[..., Any], result: ShapeDtypeStruct, option: int, *arrays: nl.Tensor
) -> nl.Tensor:
    require(result.size >= SMALL, "a small array is better fused")
    axes = broadcast_axes(
        result.shape,
        strides_of(result.shape),
        [x.shape for x in arrays],
        repeat_counts(arrays, None),
    )
    with nl.interleaved(axes[-1].size):
        function = _traced(definition, option, *(x.dtype for x in arrays))
        made: nl.Tensor = launch_chain(result, function, arrays, axes, [0] * len(arrays))
    return made


@nl.planner(gelu_of, "floats")
def _gelu(result: ShapeDtypeStruct, x: nl.Tensor, approximate: bool) -> nl.Tensor:
    return _from_definition(gelu_of, result, approximate, x)


@nl.planner(gelu_of_grad, "floats")
def _gelu_grad(
    result: ShapeDtypeStruct, x: nl.Tensor, out_grad: nl.Tensor, approximate: bool
) -> nl.Tensor:
    return _from_definition(gelu_of_grad, result, approximate, x, out_grad)


@nl.planner(sine, "floats")
def _sine(result: ShapeDtypeStruct, x: nl.Tensor, quarter_turns: int) -> nl.Tensor:
    require(not VECTORISES_SINE, "the sine is vectorised on this JAX")
    return _from_definition(sine, result, quarter_turns, x)


@nl.kernel
def _power(task: nl.Task, x: nl.Pointer, y: nl.Pointer, out: nl.Pointer, *, size: nl.Int) -> None:
    exponent = y.broadcast(0)
    for i, count in task.own_vectors(size):
        out.store(i, nl.power(x.load(i, count), exponent), count)


@nl.planner(any_power_of)
def _any_power_of(result: ShapeDtypeStruct, x: nl.Tensor, y: nl.Tensor) -> nl.Tensor:
    """XLA calls the C library once for each element."""
    tasks = nl.count_tasks(nl.ceil_div(x.size, nl.width()), 2.5 * x.size)
    return _power(x, y, out=result, tasks=tasks, size=x.size)
