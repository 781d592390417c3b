"""Attaches a gradient kernel to an op, for reverse and forward mode and for any order.

The kernel, held by a `custom_vjp`, is the only derivative that is written. `custom_vjp` forbids
forward mode, so a `custom_jvp` around it gets the tangent by transposing the kernel, and reverse
mode transposes that back.
"""

import collections
import functools
import inspect
import itertools
from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from phijax.core.dtypes import COMPLEX, INEXACT
from phijax.core.errors import error_context
from phijax.core.mode import current_settings, mode_context
from phijax.core.sharding import shard_like, vary_together
from phijax.core.strict_modes import without_strict_modes
from phijax.core.symbols import refusing_symbols
from phijax.core.value_checks import Outcome

R = TypeVar("R")
_Named = dict[str, Any]


def save_for_gradient(results: R, **intermediates: Array) -> R:
    """What an op's body returns to give its gradient kernel values that the caller does not see."""
    return cast(R, Outcome(results, intermediates, (), ()))


def with_gradient(
    body: Callable[[_Named], Outcome],
    kernel: Callable[..., Any],
    wrt: tuple[str, ...],
    operands: _Named,
    attributes: _Named,
) -> Outcome:
    """Calls `body`. `kernel` gives the gradients of `wrt`, and JAX derives the rest."""
    settings = current_settings()
    arguments = {*operands, *attributes}
    if unknown := [name for name in wrt if name not in operands]:
        raise TypeError(f"{kernel.__name__}: wrt: {unknown} are not among {list(operands)}")

    def covered(outcome: Outcome) -> _Named:
        """The results whose cotangents the kernel takes, by the names of its parameters."""
        fields = _fields(outcome.results)
        return {name: fields[x] for name, x in _cotangents(kernel, arguments, outcome).items()}

    # The results are given, since XLA cannot merge two forward passes that sum across devices.
    @jax.custom_vjp
    def reverse_only(operands: _Named, out: _Named, saved: _Named) -> _Named:
        return out

    def forward(operands: _Named, out: _Named, saved: _Named) -> tuple[_Named, Any]:
        return out, (operands, saved)

    def backward(residuals: tuple[_Named, _Named], cotangents: _Named) -> tuple[_Named, None, None]:
        operands, saved = residuals
        gradients = _run_kernel(kernel, wrt, saved | operands | attributes, cotangents)
        return {name: gradients.get(name) for name in operands}, None, None

    def pushed_by_kernel(operands: _Named, outcome: Outcome, tangents: _Named) -> list[Array]:
        values, out = _fields(outcome.results) | outcome.saved, _only_inexact(covered(outcome))
        saved = {name: x for name, x in values.items() if name in _parameters(kernel)}
        _, pullback = jax.vjp(
            lambda some: reverse_only(operands | some, out, saved),
            {name: operands[name] for name in tangents},
        )
        return jax.tree.leaves(jax.linear_transpose(pullback, out)((tangents,)))

    def both_modes(derives_saved: bool) -> Callable[[_Named], Outcome]:
        function = jax.custom_jvp(lambda operands: body(operands))

        @without_strict_modes
        def push_forward(primals: tuple[_Named], tangents: tuple[_Named]) -> tuple[Outcome, Any]:
            (operands,), moving = primals, _moving(primals[0], tangents[0])
            written = {name: x for name, x in moving.items() if name in wrt}
            terms = collections.defaultdict(list)
            with settings():
                outcome = (with_intermediates if written else function)(operands)
                leaves, structure = jax.tree.flatten(outcome)
                numbered = _numbered(outcome)
                by_kernel = jax.tree.leaves(covered(numbered))
                if written and by_kernel:
                    pushed = pushed_by_kernel(operands, outcome, written)
                    for i, term in zip(by_kernel, pushed, strict=True):
                        terms[i].append(term)
            wanted = jax.tree.leaves([numbered.results, numbered.saved if derives_saved else ()])
            others = {name: x for name, x in moving.items() if name not in wrt}
            uncovered = [i for i in wanted if i not in by_kernel]
            for some, positions in ((others, wanted), (written, uncovered)):
                for i, term in _derive(body, operands, some, positions).items():
                    terms[i].append(term)
            totals = [
                functools.reduce(jnp.add, terms[i]) if i in terms else _zero_tangent(x)
                for i, x in enumerate(leaves)
            ]
            return outcome, jax.tree.unflatten(structure, totals)

        function.defjvp(push_forward, symbolic_zeros=True)
        return function

    reverse_only.defvjp(forward, backward)
    # Only a higher derivative, which differentiates the kernel, needs tangents of what it saves.
    with_intermediates = both_modes(derives_saved=True)
    # Under shard_map, JAX then sums the gradient of an operand that all devices share.
    leaves, structure = jax.tree.flatten(operands)
    outcome = both_modes(derives_saved=False)(jax.tree.unflatten(structure, vary_together(leaves)))
    covered(outcome)  # A misspelt parameter shows in any call, not just in a derivative.
    return outcome


def with_recomputation(body: Callable[[_Named], Outcome]) -> Callable[[_Named], Outcome]:
    """Saves only the operands. Within one program, XLA still shares what both passes compute."""
    saving_operands = jax.checkpoint(body, prevent_cse=False)

    def call(operands: _Named) -> Outcome:
        has_arrays = any(x.ndim for x in jax.tree.leaves(operands))  # Formulas trace on numbers.
        return (saving_operands if has_arrays else body)(operands)

    return call


def with_derivative_check(
    body: Callable[[_Named], Outcome], name: str, operands: _Named, attributes: _Named
) -> Outcome:
    """Calls `body`. A derivative tries it first, since JAX's rules may refuse symbolic sizes."""
    probe = jax.custom_jvp(lambda operands: ())

    @without_strict_modes
    def push_forward(primals: tuple[_Named], tangents: tuple[_Named]) -> tuple[Any, Any]:
        (given,), moving = primals, _moving(primals[0], tangents[0])
        start = {key: given[key] for key in moving}
        with error_context(name), refusing_symbols(given | attributes):
            jax.eval_shape(lambda: jax.jvp(lambda x: body(given | x), (start,), (moving,)))
        return (), ()

    probe.defjvp(push_forward, symbolic_zeros=True)
    probe(operands)  # Nothing passes through it, which would keep a kernel from being transposed.
    return body(operands)


def _fields(results: Any) -> _Named:
    return dict(results._asdict()) if hasattr(results, "_fields") else {"out": results}


def _parameters(kernel: Callable[..., Any]) -> Collection[str]:
    return inspect.signature(kernel).parameters


def _cotangents(kernel: Callable[..., Any], arguments: set[str], outcome: Outcome) -> _Named:
    """The result that belongs to each of the kernel's parameters for a cotangent."""
    fields = list(_fields(outcome.results))
    known = {*arguments, *fields, *outcome.saved}
    rest = [name for name in _parameters(kernel) if name not in known]
    if len(fields) == len(rest) == 1:
        return {rest[0]: fields[0]}
    names = {f"{field}_grad": field for field in fields}
    if not rest or not names.keys() >= set(rest):
        raise TypeError(
            f"{kernel.__name__}: expected parameters among {sorted(known)}, and a cotangent among "
            f"{list(names)}, received {[name for name in rest if name not in names] or 'none'}"
        )
    return {name: names[name] for name in rest}


def _only_inexact(tree: Any) -> Any:
    return jax.tree.map(lambda x: x if x.dtype in INEXACT else None, tree)


def _numbered(outcome: Outcome) -> Outcome:
    """Each inexact array's position among the leaves, and None for the other arrays."""
    positions = itertools.count()
    every = jax.tree.map(lambda _: next(positions), outcome)
    numbered: Outcome = jax.tree.map(lambda i, x: i if x.dtype in INEXACT else None, every, outcome)
    return numbered


def _zero_tangent(x: Array) -> SymbolicZero:
    return SymbolicZero(jax.typeof(x).to_tangent_aval())


def _moving(operands: _Named, tangents: _Named) -> _Named:
    """The tangents that are not known to be zero. In a list, those beside them are filled in."""

    def filled(x: Array, tangent: Any) -> Any:
        return jnp.zeros_like(x) if isinstance(tangent, SymbolicZero) else tangent

    return {
        name: jax.tree.map(filled, operands[name], tangent)
        for name, tangent in tangents.items()
        if not all(isinstance(x, SymbolicZero) for x in jax.tree.leaves(tangent))
    }


def _derive(
    body: Callable[[_Named], Outcome], operands: _Named, tangents: _Named, positions: list[int]
) -> dict[int, Array]:
    """JAX's own tangents of the leaves at these positions, through the plain definition."""
    if not (tangents and positions):
        return {}

    def chosen(some: _Named) -> dict[int, Array]:
        leaves = jax.tree.leaves(body(operands | some))
        return {i: leaves[i] for i in positions}

    with mode_context("xla"):
        primals = {name: operands[name] for name in tangents}
        derived: dict[int, Array] = jax.jvp(chosen, (primals,), (tangents,))[1]
    return derived


def _run_kernel(
    kernel: Callable[..., Any], wrt: tuple[str, ...], values: _Named, cotangents: _Named
) -> _Named:
    # Kernels follow Paddle's convention for complex numbers, which is the conjugate of JAX's.
    values = values | jax.tree.map(lambda x: x.conj(), cotangents)
    arguments = {name: values[name] for name in _parameters(kernel)}
    with error_context(kernel.__name__), refusing_symbols(arguments):
        results = kernel(**arguments)
    gradients = {}
    for name, result in zip(wrt, results if len(wrt) > 1 else [results], strict=True):
        operands, structure = jax.tree.flatten(values[name])
        if operands and all(x.dtype in INEXACT for x in operands):
            pairs = zip(operands, jax.tree.leaves(result), strict=True)
            leaves = [_as_gradient_of(x, gradient.conj()) for x, gradient in pairs]
            gradients[name] = jax.tree.unflatten(structure, leaves)
    return gradients


def _as_gradient_of(operand: Array, gradient: Array) -> Array:
    gradient = gradient if operand.dtype in COMPLEX else gradient.real
    return shard_like(gradient.astype(operand.dtype), operand)
