"""The decorator that turns a plain definition into an op."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

import jax
import jax.numpy as jnp

from phijax.core.autodiff import with_gradient
from phijax.core.binding import lay_out, read_attributes, read_operands
from phijax.core.errors import naming_errors
from phijax.core.shortcuts import Plan, with_shortcuts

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

    @functools.lru_cache(maxsize=4096)
    def program_for(**attributes: Any) -> Callable[..., Any]:
        names = [
            name for name in inspect.signature(definition).parameters if name not in attributes
        ]

        def program(*arrays: Any) -> Any:
            # Under jax.disable_jit, NumPy arrays get this far.
            operands = dict(zip(names, jax.tree.map(jnp.asarray, arrays), strict=True))
            with naming_errors(definition.__name__):
                if grad is None:
                    return definition(**operands, **attributes)
                return with_gradient(definition, grad, wrt, operands, attributes)

        program.__name__ = definition.__name__  # for jaxprs and profiles
        return jax.jit(program)

    def plan_call(*args: Any, **kwargs: Any) -> Plan:
        layout = lay_out(definition, len(args), *kwargs)
        values = (*args, *kwargs.values(), *layout.defaults)
        with naming_errors(definition.__name__):
            program = program_for(**read_attributes(layout.attributes, values))
            return Plan(program, read_operands(layout.operands, values), layout)

    return with_shortcuts(definition, plan_call)
