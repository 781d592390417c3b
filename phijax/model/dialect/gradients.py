"""The gradient ops that `paddle.grad` leaves in a graph when `forward` calls it.

Every `*_grad` op is the pullback of its forward op, and every `*_double_grad` the pullback of that.
Both are plain JAX again, so the model stays differentiable.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from phijax import ops
from phijax.core.dtypes import INEXACT
from phijax.core.op import host_op
from phijax.model.dialect.helpers import align

Named = dict[str, Any]

# Paddle differentiates the gradients of these by the op's result. So each is given as its tangent
# in terms of that result, from the tangents `t` of its operands and the saved values `s`.
TANGENTS: dict[str, Callable[[Named, Named], Array]] = {
    "divide": lambda t, s: ops.divide(ops.subtract(t["x"], ops.multiply(t["y"], s["out"])), s["y"]),
    "rsqrt": lambda t, s: t["x"] * s["out"] ** 3 / -2,
    "sigmoid": lambda t, s: t["x"] * s["out"] * (1 - s["out"]),
    "sqrt": lambda t, s: t["x"] / (2 * s["out"]),
    "tanh": lambda t, s: t["x"] * (1 - s["out"]) * (1 + s["out"]),
}

# A linear op's gradient may not save the operand. These make an array of its shape from the
# result's gradient, which for the other ops has that shape itself.
_OPERAND_LIKE: dict[str, Callable[[Any, Named], Any]] = {
    "as_complex": lambda g, _: ops.as_real(g),
    "as_real": lambda g, _: ops.as_complex(g),
    "imag": lambda g, _: ops.complex(g, g),
    "pixel_shuffle": lambda g, a: ops.pixel_unshuffle(g, a["upscale_factor"], a["data_format"]),
    "pixel_unshuffle": lambda g, a: ops.pixel_shuffle(g, a["downscale_factor"], a["data_format"]),
    "real": lambda g, _: ops.complex(g, g),
    "split_with_num": lambda g, a: ops.concat(g, a["axis"]),
    "stack": lambda g, a: ops.unstack(g, a["axis"]),
    "transpose": lambda g, a: jnp.moveaxis(g, range(g.ndim), a["perm"]),
    **dict.fromkeys(("unbind", "unstack"), lambda g, a: ops.stack(g, a["axis"])),
}


@host_op
def grad(op: str, operands: Named, wrt: Sequence[str], out_grad: Any, result: int = 0) -> list[Any]:
    """The gradients of the arguments `wrt` of a call of `op`, from that of one of its results."""
    given = dict(operands)
    if wrt[0] not in given:
        given[wrt[0]] = _OPERAND_LIKE[op](out_grad, given) if op in _OPERAND_LIKE else out_grad
    if op in ("expand", "reshape"):
        given["shape"] = out_grad.shape
    if op == "split_with_num":
        given["num"] = len(out_grad)
    if op == "flatten":  # Its gradient op does not say which axes.
        op, given = "reshape", {"x": given["x"], "shape": out_grad.shape}
    gradients = _pullback(_forward(op, given, result), _pick(given, wrt), out_grad)
    return [gradients.get(name) for name in wrt]


@host_op
def double_grad(op: str, operands: Named, wrt: Sequence[str], tangents: Named) -> list[Any]:
    """The gradients of the arguments `wrt` of `grad`, among them `out_grad` and perhaps `out`.

    `tangents` are the gradients of what `grad` gave for some arguments of `op`.
    """
    given = tangents | operands
    if op in ("expand", "reshape"):
        given["shape"] = given["out_grad"].shape

    def function_of(saved: Named) -> Callable[[Named], Any]:
        if op not in TANGENTS:
            return _forward(op, {k: x for k, x in saved.items() if k != "out_grad"}, 0)
        return lambda t: TANGENTS[op](_aligned(saved | t), _aligned(saved))

    def first_order(some: Named) -> Named:
        saved = given | some
        return _pullback(function_of(saved), _pick(saved, tangents), saved["out_grad"])

    if op == "divide":  # An operand without a tangent counts as a constant.
        given = {"x": given["out"]} | given
        tangents = tangents | {x: jnp.zeros_like(given[x]) for x in "xy" if x not in tangents}
    if "out_grad" not in given:  # The first order is linear in it.
        given["out_grad"] = function_of(given)(_pick(given, tangents))
    gradients = _pullback(first_order, _pick(given, wrt), tangents)
    return [gradients.get(name) for name in wrt]


def _forward(op: str, given: Named, result: int) -> Callable[[Named], Any]:
    from phijax.model.dialect.operations import FUNCTIONS, record_named  # It imports this module.

    def call(some: Named) -> Any:
        results = FUNCTIONS[op](**_aligned(given | some))
        return results[result] if len(record_named(op).results) > 1 else results

    return call


def _aligned(given: Named) -> Named:
    """With Paddle 2's broadcasting done, where the reader has left its axis."""
    rest = dict(given)
    if (axis := rest.pop("broadcast_axis", None)) is not None:
        rest["x"], rest["y"] = align(given["x"], given["y"], axis)
    return rest


def _pick(given: Named, names: Iterable[str]) -> Named:
    """Those that can have a gradient."""
    leaves = {name: jax.tree.leaves(given.get(name)) for name in names}
    return {k: given[k] for k, xs in leaves.items() if xs and all(x.dtype in INEXACT for x in xs)}


def _pullback(function: Callable[[Named], Any], point: Named, cotangent: Any) -> Named:
    """Paddle's gradients of complex numbers are the conjugates of JAX's."""
    out, pull = jax.vjp(function, point)
    gradients: Named = jax.tree.map(jnp.conj, pull(jax.tree.map(_as_cotangent, out, cotangent))[0])
    return gradients


def _as_cotangent(out: Array, gradient: Array) -> Array:
    """Paddle takes one number with or without an axis."""
    gradient = jnp.conj(gradient).astype(out.dtype)
    return gradient.reshape(out.shape) if 0 in (out.ndim, gradient.ndim) else gradient
