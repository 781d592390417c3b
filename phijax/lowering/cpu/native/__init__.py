"""Kernels that llvmlite compiles and XLA calls. Importing registers them as variants."""

from phijax.lowering.cpu.native import detection, layers, ops  # noqa: F401
from phijax.lowering.cpu.native.elementwise import can_emit
from phijax.lowering.cpu.native.products import packed, variants  # noqa: F401
from phijax.lowering.cpu.native.products.packing import (
    pack_filter,
    pack_matrix,
    pack_transposed_filter,
)
from phijax.lowering.cpu.native.workspace import Workspaces

__all__ = ["Workspaces", "can_emit", "pack_filter", "pack_matrix", "pack_transposed_filter"]
