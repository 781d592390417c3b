"""Passes go by the types that a file declares. Paddle ignores those, so they may be wrong."""

from typing import Any

from phijax.model.ir import Value


class Misdeclared(Exception):
    """A value is not what a pass took it for, so the graph must run as the file has it."""


def check_declaration(value: Value, array: Any) -> None:
    if not value.is_relied_on or value.dtype != "float32":
        return
    if array.dtype != value.dtype or value.ndim not in (None, array.ndim):
        raise Misdeclared
