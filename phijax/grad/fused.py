"""The gradients of a run of elementwise ops, as further runs and their sums."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from phijax.core.sharding import vary_together
from phijax.core.strict_modes import without_strict_modes
from phijax.core.variants.mode import Mode, mode_context
from phijax.kernels.fused_layers import fused_elementwise
from phijax.kernels.reduce import maps_and_sums, unbroadcast
from phijax.lowering.cpu.native.elementwise import can_emit, trace_elementwise


@dataclasses.dataclass(frozen=True)
class _Pullback:
    """One operand's gradient in each element, from the cotangent and the operands in `order`."""

    function: Callable[..., Array]
    position: int
    order: tuple[int, ...]

    def __call__(self, cotangent: Array, *given: Array) -> Array:
        operands = [given[self.order.index(i)] for i in range(len(given))]
        before, (own, *after) = operands[: self.position], operands[self.position :]
        own = jnp.broadcast_to(own, cotangent.shape)
        gradient: Array = jax.vjp(lambda x: self.function(*before, x, *after), own)[1](cotangent)[0]
        return gradient


def elementwise_grad(
    function: Callable[..., Array], operands: Sequence[Array], wrt: Sequence[int], out_grad: Array
) -> list[Array]:
    """The gradients of the operands at `wrt`. If one is broadcast, all share one pass."""
    full = [i for i, x in enumerate(operands) if x.shape == out_grad.shape]
    small = [i for i in range(len(operands)) if i not in full]
    arrays, centres = [out_grad, *(operands[i] for i in full)], [operands[i] for i in small]
    terms = {i: _Pullback(function, i, (*full, *small)) for i in wrt}
    mapped = [i for i in wrt if i in full and not _passes_on(terms[i])]
    maps, summed = [terms[i] for i in mapped], [i for i in wrt if i in small]
    if summed:
        shape = jnp.broadcast_shapes((1,) * out_grad.ndim, *(x.shape for x in centres))
        axes = tuple(axis for axis, size in enumerate(shape) if size != out_grad.shape[axis])
        centres = [jnp.broadcast_to(x, shape) for x in centres]
        results = maps_and_sums(maps, [terms[i] for i in summed], arrays, centres, axes)
    else:
        results = [fused_elementwise(own, (*arrays, *centres)) for own in maps]
    gradients = dict(zip(mapped + summed, results, strict=True))
    return [unbroadcast(gradients.get(i, out_grad), operands[i].shape) for i in wrt]


def _passes_on(pullback: _Pullback) -> bool:
    """Whether the gradient is the cotangent itself, as that of a term of a sum is."""
    count = 1 + len(pullback.order)
    return can_emit(pullback, count) and trace_elementwise(pullback, count).result == 0


def differentiable_elementwise(function: Callable[..., Array], operands: Sequence[Array]) -> Array:
    """`fused_elementwise` with `elementwise_grad`, which saves nothing but the operands."""
    return _apply(function, mode_context.value, vary_together(operands))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _apply(function: Callable[..., Array], mode: Mode, operands: Sequence[Array]) -> Array:
    with mode_context(mode):
        return fused_elementwise(function, tuple(operands))


@without_strict_modes
def _push_forward(function: Callable[..., Array], mode: Mode, primals: Any, tangents: Any) -> Any:
    """As in `core.autodiff`, but only for the operands that move, and with less to trace."""
    moving = {i: x for i, x in enumerate(tangents[0]) if not isinstance(x, SymbolicZero)}
    out = _apply(function, mode, primals[0])
    pullback = functools.partial(elementwise_grad, function, primals[0], list(moving))
    with mode_context(mode):
        return out, jax.linear_transpose(pullback, out)(list(moving.values()))[0]


_apply.defjvp(_push_forward, symbolic_zeros=True)
