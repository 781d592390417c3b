"""The register of variants. A variant has the signature and the results of a tuned definition."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal, TypeVar

Family = Literal["cpu", "cuda", "pallas"]
"""Plain JAX tuned for CPUs, plain JAX tuned for NVIDIA GPUs, or a Pallas kernel."""

F = TypeVar("F", bound=Callable[..., Any])

VARIANTS: dict[str, dict[Family, Callable[..., Any]]] = defaultdict(dict)


class Declined(Exception):
    """A variant does not cover these arguments. The message says why."""


def variant(family: Family, *definitions: str) -> Callable[[F], F]:
    """Registers a function as a stand-in for the tuned definitions of these names."""

    def register(function: F) -> F:
        for name in definitions:
            VARIANTS[name][family] = function
        return function

    return register


def require(condition: bool, reason: str) -> None:
    """Declines the call, so that the next candidate or the definition takes it."""
    if not condition:
        raise Declined(reason)
