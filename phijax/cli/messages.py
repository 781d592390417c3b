"""What the commands tell the user."""

import contextlib
from collections.abc import Iterator


class Failure(Exception):
    """What the user asked for cannot be done. A bug of ours keeps its traceback instead."""


@contextlib.contextmanager
def running_model() -> Iterator[None]:
    """A model raises these errors for inputs that do not suit it."""
    try:
        yield
    except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise Failure(error) from error


def printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return text if text.isprintable() else ascii(text)
