"""The processor that kernels are emitted for: the host, unless a test asks for another."""

import contextlib
import functools
import os
import platform
from contextvars import ContextVar
from typing import NamedTuple

from phijax.core.contexts import setting


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    width: int
    """The float32 lanes of a vector."""
    checked: bool = False
    """Whether each load and store is tested against its buffer."""
    runs: bool = True
    """False for code that is compiled and never loaded."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def byte(self) -> str:
        """The dtype that its dot products multiply by int8."""
        return "uint8" if self.is_x86 else "int8"

    @property
    def registers(self) -> int:
        """The vector registers that a tile may count on."""
        return 16 if self.is_x86 and self.width < 16 else 32


AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 16, runs=False)
AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 4, runs=False)

_chosen: ContextVar[Target | None] = ContextVar("target", default=None)


def is_supported() -> bool:
    """Whether kernels are written for this kind of machine."""
    return os.name == "posix" and platform.machine() in ("x86_64", "amd64", "aarch64", "arm64")


@functools.cache
def host() -> Target | None:
    """This machine, or None where it is not supported or llvmlite is missing."""
    if not is_supported():
        return None
    try:
        from llvmlite import binding
    except (ImportError, OSError):
        return None
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them.
        features = ""
    listed = features.split(",")
    width = 16 if "+avx512f" in listed else 8 if "+avx" in listed else 4
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features, width)


def current_target() -> Target:
    """The target in force. Without a host it is one that does not run, so kernels decline."""
    return _chosen.get() or host() or AARCH64


def is_chosen() -> bool:
    return _chosen.get() is not None


def width() -> int:
    """The float32 lanes of a vector: 4, 8 or 16."""
    return current_target().width


def use_target(
    target: Target | None = None, *, width: int | None = None, checked: bool = False
) -> contextlib.AbstractContextManager[None]:
    """Emits the kernels that are traced within for `target`, by default the host.

    This is no part of jit's cache key: trace a new function, or clear JAX's caches.
    """
    target = target or current_target()
    return setting(_chosen, target._replace(width=width or target.width, checked=checked))


def interleaved(row: int) -> contextlib.AbstractContextManager[None]:
    """Doubles the width for long rows. LLVM interleaves the halves, which hides their latency."""
    if is_chosen() or row < 8 * width() or not current_target().runs:
        return contextlib.nullcontext()
    return use_target(width=2 * width())
