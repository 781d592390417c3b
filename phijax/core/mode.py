"""The current lowering mode. It lives in the core because derivative rules must restore it."""

import os
import typing
from typing import Any, Literal

import jax

Mode = Literal["auto", "xla", "pallas", "interpret"]


def check_mode(source: str, mode: Any) -> Mode:
    if mode not in typing.get_args(Mode):
        raise ValueError(f"{source}: expected one of {list(typing.get_args(Mode))}, received {mode!r}")
    return typing.cast(Mode, mode)


# A user context is part of jit's cache key, so a change of mode traces again.
mode_context = jax.make_user_context(
    check_mode("PHIJAX_LOWERING", os.environ.get("PHIJAX_LOWERING") or "auto")
)
