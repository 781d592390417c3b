"""The decorator that turns a plain definition into an op."""

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar, overload

import jax
import jax.numpy as jnp

from phijax.core.autodiff import with_gradient
from phijax.core.binding import lay_out, read_attributes, read_operands
from phijax.core.errors import naming_errors
from phijax.core.intake import promotes_to_64_bits, run_wide
from phijax.core.shortcuts import Shortcut, fingerprint, remember

P = ParamSpec("P")
R = TypeVar("R")


@overload
def op(definition: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def op(
    *, grad: Callable[..., Any], wrt: tuple[str, ...] = ...
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def op(
    definition: Callable[..., Any] | None = None,
    /,
    *,
    grad: Callable[..., Any] | None = None,
    wrt: tuple[str, ...] = ("x",),
) -> Any:
    """Makes a jitted op of a definition whose parameters are annotated from `core.parameters`.

    Args:
        definition: The op's checks and mathematics.
        grad: Its gradient kernel, if JAX is not to derive one. The kernel's parameters name the
            arguments of the op that it saves; the one other parameter gets the cotangent.
        wrt: The operands whose gradients the kernel returns.
    """
    if definition is None:
        return functools.partial(op, grad=grad, wrt=wrt)
    shortcuts: dict[Hashable, Shortcut] = {}

    @functools.lru_cache(maxsize=4096)
    def program_for(**attributes: Any) -> Callable[..., Any]:
        names = [name for name in inspect.signature(definition).parameters if name not in attributes]

        def program(*arrays: Any) -> Any:
            # Under jax.disable_jit, NumPy arrays get this far.
            operands = dict(zip(names, jax.tree.map(jnp.asarray, arrays), strict=True))
            with naming_errors(definition.__name__):
                if grad is None:
                    return definition(**operands, **attributes)
                return with_gradient(definition, grad, wrt, operands, attributes)

        program.__name__ = definition.__name__  # for jaxprs and profiles
        return jax.jit(program)

    @functools.wraps(definition)
    def call(*args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        key = fingerprint(kwargs, values)
        if shortcut := shortcuts.get(key):
            program, positions, constants = shortcut
            return program(*map((values + constants).__getitem__, positions))

        layout = lay_out(definition, len(args), *kwargs)
        with naming_errors(definition.__name__):
            program = program_for(**read_attributes(layout.attributes, values + layout.defaults))
            operands = read_operands(layout.operands, values + layout.defaults)
            if promotes_to_64_bits(operands):
                return run_wide(program, operands)
        remember(shortcuts, key, program, layout, values, operands)
        return program(*operands)

    return call
