"""The gradients of a run of elementwise ops, as further runs and their sums."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from phijax.core.mode import Mode, mode_context
from phijax.core.sharding import vary_together, varying_axes
from phijax.core.strict_modes import without_strict_modes
from phijax.definitions.fused_layers import fused_elementwise
from phijax.definitions.reduce import maps_and_sums, unbroadcast
from phijax.grad.norms import share_of_moments_grad, variance_grad_from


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
    mapped = [i for i in wrt if i in full]
    maps, summed = [terms[i] for i in mapped], [i for i in wrt if i in small]
    if summed:
        shape = jnp.broadcast_shapes((1,) * out_grad.ndim, *(x.shape for x in centres))
        axes = tuple(axis for axis, size in enumerate(shape) if size != out_grad.shape[axis])
        centres = [jnp.broadcast_to(x, shape) for x in centres]
        results = maps_and_sums(maps, [terms[i] for i in summed], arrays, centres, axes)
    else:
        results = [fused_elementwise(own, (*arrays, *centres)) for own in maps]
    gradients = dict(zip(mapped + summed, results, strict=True))
    return [unbroadcast(gradients[i], operands[i].shape) for i in wrt]


class Normalised(NamedTuple):
    """The positions of an operand, and of the centre and the factor of its own `Statistics`."""

    x: int
    centre: int
    factor: int


@dataclasses.dataclass(frozen=True)
class _TotalPullback:
    """Adds what reaches a normalised operand through its statistics."""

    direct: _Pullback
    places: Normalised

    def __call__(self, cotangent: Array, *given: Array) -> Array:
        *operands, centre_grad, factor_grad, share = given
        x, centre, factor = (operands[i] for i in self.places)
        variance_grad = variance_grad_from(factor, factor_grad)
        indirect = share_of_moments_grad(x, centre, centre_grad, variance_grad, share)
        return self.direct(cotangent, *operands) + indirect


def _standardising_grad(
    function: Callable[..., Array],
    places: Normalised,
    operands: Sequence[Array],
    others: Sequence[int],
    out_grad: Array,
) -> list[Array]:
    """The gradients of the `others` and of `x`, in two passes that write no part of the latter."""
    *gradients, centre_grad, factor_grad = elementwise_grad(
        function, operands, [*others, places.centre, places.factor], out_grad
    )
    total = _TotalPullback(_Pullback(function, places.x, tuple(range(len(operands)))), places)
    channels, count = (jnp.asarray(x.size, out_grad.dtype) for x in (centre_grad, out_grad))
    share = channels / count
    x_grad = fused_elementwise(total, (out_grad, *operands, centre_grad, factor_grad, share))
    return [*gradients, x_grad]


def differentiable_elementwise(
    function: Callable[..., Array],
    operands: Sequence[Array],
    normalised: Normalised | None = None,
) -> Array:
    """`fused_elementwise` with `elementwise_grad`, which saves nothing but the operands."""
    if normalised:
        shape, x = jnp.broadcast_shapes(*(x.shape for x in operands)), operands[normalised.x]
        # Under shard_map, the statistics are of more than this array.
        is_whole = x.size and x.shape == shape and not any(map(varying_axes, operands))
        is_single = x.size == operands[normalised.centre].size  # Its statistics are constants.
        normalised = normalised if is_whole and not is_single else None
    out: Array = _shared(function, normalised, mode_context.value, vary_together(operands))
    return out


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _apply(
    function: Callable[..., Array], _: Normalised | None, mode: Mode, operands: Sequence[Array]
) -> Array:
    with mode_context(mode):
        return fused_elementwise(function, tuple(operands))


@without_strict_modes
def _push_forward(
    function: Callable[..., Array],
    places: Normalised | None,
    mode: Mode,
    primals: Any,
    tangents: Any,
) -> Any:
    """As in `core.autodiff`, but only for the operands that move, and with less to trace."""
    (operands,), (given,) = primals, tangents
    wrt = [i for i, x in enumerate(given) if not isinstance(x, SymbolicZero)]
    pullback = functools.partial(elementwise_grad, function, operands, wrt)
    if places and places.x in wrt:
        others = [i for i in wrt if i not in places]
        pullback = functools.partial(_standardising_grad, function, places, operands, others)
        wrt = [*others, places.x]
    out = _apply(function, places, mode, operands)
    with mode_context(mode):
        return out, jax.linear_transpose(pullback, out)([given[i] for i in wrt])[0]


_apply.defjvp(_push_forward, symbolic_zeros=True)
_shared = jax.jit(_apply, static_argnums=(0, 1, 2))  # Equal layers are traced once.
