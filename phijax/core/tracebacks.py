"""Ends the traceback of a caller's mistake at the caller's line. Any other error keeps its own."""

import functools
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

import jax

P = ParamSpec("P")
R = TypeVar("R")
E = TypeVar("E", bound=BaseException)

_HIDDEN = ("phijax", "jax", "jaxlib", "numpy", "contextlib", "functools", "inspect")


def mistake(error: E) -> E:
    """Marks an error of a built-in type as the caller's. Our own types set `is_mistake`."""
    vars(error)["is_mistake"] = True
    return error


def is_mistake(error: BaseException | None) -> bool:
    return getattr(error, "is_mistake", False)


def shorten(error: BaseException) -> None:
    """Drops our frames from a mistake. A bare `raise` then passes it on without adding one."""
    if not is_mistake(error) or jax.config.values["jax_traceback_filtering"] == "off":
        return
    error.__traceback__ = _without_ours(error.__traceback__)
    if is_mistake(error.__cause__):  # The message has all that it said.
        error.__cause__ = None


def _without_ours(entry: TracebackType | None) -> TracebackType | None:
    """What remains is the caller's code that we have called, such as an op of their own."""
    if entry is None:
        return None
    rest = _without_ours(entry.tb_next)
    if entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] in _HIDDEN:
        return rest
    return TracebackType(rest, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)


def with_short_tracebacks(function: Callable[P, R]) -> Callable[P, R]:
    """For an entry point. Those of ops call `shorten` themselves, which saves them a call."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            shorten(error)
            raise

    return call
