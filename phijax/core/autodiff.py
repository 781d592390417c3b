"""Attaches a gradient kernel to an op, for reverse and forward mode and for any order.

The kernel, held by a `custom_vjp`, is the only derivative that is written. `custom_vjp` forbids
forward mode, so a `custom_jvp` around it gets the tangent by transposing the kernel, and reverse
mode transposes that back.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from phijax.core.dtypes import COMPLEX, INEXACT
from phijax.core.sharding import shard_like, vary_together
from phijax.core.variants.mode import mode_context

_Arrays = dict[str, Array]


def with_gradient(
    definition: Callable[..., Array],
    kernel: Callable[..., Any],
    wrt: tuple[str, ...],
    operands: _Arrays,
    attributes: dict[str, Any],
) -> Array:
    """Calls `definition`. `kernel` gives the gradients of `wrt`, and JAX derives the rest."""
    # Derivative rules are traced later, outside the caller's `with lowering.use(...)`.
    mode = mode_context.value
    attributes = attributes | {name: None for name, x in operands.items() if x is None}
    operands = {name: x for name, x in operands.items() if x is not None}
    saves_out = "out" in inspect.signature(kernel).parameters

    def plain(operands: _Arrays) -> Array:
        return definition(**operands, **attributes)

    @jax.custom_vjp
    def reverse_only(operands: _Arrays) -> Array:
        return plain(operands)

    def forward(operands: _Arrays) -> tuple[Array, _Arrays]:
        out = both_modes(operands)
        return out, operands | {"out": out} if saves_out else operands

    def backward(saved: _Arrays, cotangent: Array) -> tuple[dict[str, Array | None]]:
        gradients = _run_kernel(kernel, wrt, saved | attributes, cotangent)
        return ({name: gradients.get(name) for name in saved if name != "out"},)

    @jax.custom_jvp
    def both_modes(operands: _Arrays) -> Array:
        return plain(operands)

    def push_forward(primals: tuple[_Arrays], tangents: tuple[_Arrays]) -> tuple[Array, Array]:
        (operands,), (tangent_of,) = primals, tangents
        moving = [name for name in operands if not isinstance(tangent_of[name], SymbolicZero)]
        written = {name: operands[name] for name in moving if name in wrt}
        derived = {name: operands[name] for name in moving if name not in wrt}
        terms = []
        with mode_context(mode):
            out = both_modes(operands)
            if out.dtype not in INEXACT:
                return out, SymbolicZero(jax.typeof(out).to_tangent_aval())  # type: ignore[return-value]
            if written:
                _, pullback = jax.vjp(lambda some: reverse_only(operands | some), written)
                transposed = jax.linear_transpose(pullback, out)
                terms += transposed(({name: tangent_of[name] for name in written},))
        if derived:
            with mode_context("xla"):
                derived_tangents = {name: tangent_of[name] for name in derived}
                _, term = jax.jvp(
                    lambda some: plain(operands | some), (derived,), (derived_tangents,)
                )
                terms.append(term)
        return out, functools.reduce(jnp.add, terms) if terms else jnp.zeros_like(out)

    reverse_only.defvjp(forward, backward)
    both_modes.defjvp(push_forward, symbolic_zeros=True)
    # Under shard_map, JAX then sums the gradient of an operand that all devices share.
    return both_modes(dict(zip(operands, vary_together([*operands.values()]), strict=True)))


def _run_kernel(
    kernel: Callable[..., Any], wrt: tuple[str, ...], arguments: dict[str, Any], cotangent: Array
) -> _Arrays:
    # Kernels follow Paddle's convention for complex numbers, which is the conjugate of JAX's.
    parameters = inspect.signature(kernel).parameters
    results = kernel(**{name: arguments.get(name, cotangent.conj()) for name in parameters})
    return {
        name: _as_gradient_of(arguments[name], gradient.conj())
        for name, gradient in zip(wrt, jax.tree.leaves(results), strict=True)
        if arguments[name].dtype in INEXACT
    }


def _as_gradient_of(operand: Array, gradient: Array) -> Array:
    gradient = gradient if operand.dtype in COMPLEX else gradient.real
    return shard_like(gradient.astype(operand.dtype), operand)
