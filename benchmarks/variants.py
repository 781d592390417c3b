"""Builds a task's program for a GPU with each family of variants."""

from collections.abc import Iterator
from typing import Any

import jax

import phijax as px
from benchmarks.cases import Function
from phijax.core.mode import mode_context

FAMILIES = ("xla", "cuda", "pallas")


def lower(program: Function, arguments: list[Any], mode: str) -> jax.stages.Lowered:
    with mode_context(mode):
        return jax.jit(program).lower(*arguments)


def applicable(program: Function, arguments: list[Any]) -> Iterator[tuple[str, list[str]]]:
    """Each family that has something to offer the program, with the calls that it takes over."""
    for family in FAMILIES:
        with mode_context(family):
            choices = px.lowering.explain(program, *arguments, platform="cuda")
        calls = [choice.call for choice in choices if choice.variant == family]
        if calls or family == "xla":
            yield family, calls
