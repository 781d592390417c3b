"""Gives the system what capturing and compiling a model have freed.

glibc keeps it in its heaps, where a step's large arrays never go. For a training step that is
100 MB or more, which would lie idle under them.
"""

import ctypes
import functools
import sys
from typing import Any

import jax

_COMPILED = "/jax/core/compile/backend_compile_duration"
_LONG = 0.5  # seconds. A shorter compilation frees too little to pay for the walk over the heaps.


def release_freed_memory() -> None:
    """Now, and after each long compilation from now on."""
    if trim := _trim():
        trim(0)


def _listen(event: str, duration_secs: float, **_: str | int) -> None:
    if event == _COMPILED and duration_secs >= _LONG:
        release_freed_memory()


@functools.cache
def _trim() -> Any:
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    if trim:
        trim.argtypes = [ctypes.c_size_t]
        # A step is the caller's own `jax.jit`, so only a listener learns when it is compiled.
        jax.monitoring.register_event_duration_secs_listener(_listen)
    return trim
