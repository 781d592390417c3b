"""Kernels that llvmlite compiles and XLA calls. Importing registers them as variants."""

from phijax.lowering.cpu.native import layers  # noqa: F401
from phijax.lowering.cpu.native.elementwise import can_emit

__all__ = ["can_emit"]
