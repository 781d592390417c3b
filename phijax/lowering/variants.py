"""The register of variants: functions that give the result of a tuned definition, faster.

A variant takes the type of that result, and then the definition's arguments, already checked.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

Family = Literal["cpu", "cuda", "pallas"]
"""Plain JAX tuned for CPUs, plain JAX tuned for NVIDIA GPUs, or a Pallas kernel."""

F = TypeVar("F", bound=Callable[..., Any])


class Variant(NamedTuple):
    function: Callable[..., Any]
    is_opaque: bool


VARIANTS: dict[str, dict[Family, Variant]] = defaultdict(dict)


class Declined(Exception):
    """A variant does not cover these arguments. The message says why."""


def variant(family: Family, definition: str, *, opaque: bool = False) -> Callable[[F], F]:
    """Registers a function as a stand-in for the tuned definition of that name.

    An `opaque` one, as every Pallas kernel is, sees one device's data and no transformation.
    """

    def register(function: F) -> F:
        VARIANTS[definition][family] = Variant(function, opaque or family == "pallas")
        return function

    return register


def require(condition: bool, reason: str) -> None:
    """Declines the call, so that the definition takes it."""
    if not condition:
        raise Declined(reason)
