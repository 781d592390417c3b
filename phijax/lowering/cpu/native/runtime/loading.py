"""Loads the runtime, and makes handlers known to XLA."""

import ctypes
import functools
import warnings

import jax

from phijax.lowering.cpu.native.jit import compiler
from phijax.lowering.cpu.native.runtime.handlers import emit_runtime
from phijax.lowering.cpu.native.target import host, is_supported


def can_run() -> bool:
    """Loads the runtime. Where the system or jaxlib refuses it, this warns once."""
    with compiler.lock:
        return bool(runtime())


@functools.cache
def runtime() -> str | None:
    """The name of the executor's handler."""
    if not is_supported():
        return None
    if (target := host()) is None:
        _warn("llvmlite cannot be imported")
        return None
    try:
        compiler.check_execution()
    except OSError as error:
        _warn(f"the system lets no compiled code run ({error})")
        return None
    name = compiler.symbol_for(emit_runtime, target, emit_runtime)
    compiler.build(name, target, emit_runtime)  # What fails here is a bug, and is not caught.
    try:
        jax.devices("cpu")  # Before it starts, JAX only queues a handler.
    except RuntimeError:  # `JAX_PLATFORMS` leaves the CPU out.
        return None
    try:
        return register(name)
    except jax.errors.JaxRuntimeError as error:
        _warn(f"this jaxlib refuses their handlers ({error})")
        return None


@functools.cache
def register(name: str) -> str:
    """Lets XLA call a handler, unless it was compiled for another processor. Gives XLA's name."""
    # That name is all that another process reports, if it is given a program with the handler.
    target = f"{name}.to_serialize_a_program_set_PHIJAX_LOWERING_to_xla"
    if address := compiler.address_of(name):
        handler = jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(address))
        jax.ffi.register_ffi_target(target, handler, "cpu")
    return target


def _warn(reason: str) -> None:
    message = f"phijax runs on XLA alone, without its faster CPU kernels: {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
