"""What a model may ask of the device that it runs on."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from phijax.core.dtypes import HostArray
from phijax.core.launcher import Launcher
from phijax.core.shapes import Shape


class Backend:
    """This one is XLA alone, which fuses elementwise ops and copies by itself."""

    fused_ops = frozenset({"fused_scaled_attention"})
    """Those that are faster than the ops which they stand for."""

    def launcher(self, is_shared: bool = False) -> Launcher | None:
        """A new one, if the device has kernels. A shared one keeps little memory between runs."""
        return None

    def can_fuse(self, function: Callable[..., Any], count: int) -> bool:
        """Whether its kernels can compute this function of so many float32 numbers."""
        return False

    def multiplies(self, dtype: Any) -> bool:
        """Whether products take activations of this narrow dtype as they are."""
        return False

    def pack_matrix(self, weights: HostArray, levels: HostArray | None = None) -> Any:
        """The `packed` of `fused_matmul`. With the weights' `levels`, it is for bytes."""

    def pack_filter(
        self,
        weights: HostArray,
        strides: Shape,
        dilations: Shape,
        groups: int,
        levels: HostArray | None = None,
    ) -> Any:
        """That of `fused_conv`."""

    def pack_transposed_filter(
        self, weights: HostArray, groups: int, levels: HostArray | None = None
    ) -> Any:
        """That of `fused_conv_transpose`."""


_MODULES = {"cpu": "phijax.lowering.cpu.backend"}


@functools.cache
def backend_for(platform: str) -> Backend:
    if platform not in _MODULES:
        return Backend()
    backend: Backend = importlib.import_module(_MODULES[platform]).BACKEND
    return backend
