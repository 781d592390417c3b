"""Passes go by the types that a file declares. Paddle ignores those, so they may be false."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from phijax.core.symbols import dtype_of
from phijax.model.ir.graph import Value, shape_text, shapes_agree

_found: ContextVar[dict[Value, str] | None] = ContextVar("false declarations", default=None)


class Mismatch(Exception):
    """An op that a pass made has operands that the pass did not expect.

    The graph as written tells why: a bad input, a false declaration, or else a bug in the pass.
    """


def expect(condition: bool) -> None:
    if not condition:
        raise Mismatch


@contextlib.contextmanager
def finding_false_declarations(found: dict[Value, str]) -> Iterator[None]:
    """Describes in `found` each value that is traced within, and is not what the file says."""
    token = _found.set(found)
    try:
        yield
    finally:
        _found.reset(token)


def check_declaration(value: Value, array: Any) -> None:
    if value.is_relied_on and value.dtype == "float32":
        expect(array.dtype == value.dtype and value.ndim in (None, array.ndim))
    if (found := _found.get()) is not None and not _is_as_declared(value, array):
        shape = "" if value.shape is None else shape_text(value.shape)
        actual = f"{dtype_of(array)}{shape_text(array.shape)}"
        found[value] = f"declares {value.name!r} as {value.dtype}{shape}, but it is {actual}"


def _is_as_declared(value: Value, array: Any) -> bool:
    if value.dtype is None or not hasattr(array, "ndim"):
        return True
    sizes = [size if isinstance(size, int) else None for size in array.shape]  # or symbols
    return dtype_of(array) == value.dtype and (
        value.shape is None or shapes_agree(value.shape, sizes)
    )
