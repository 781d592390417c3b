"""Phi, PaddlePaddle's operator library, on JAX."""

from phijax import grad, lowering, ops
from phijax.core.selected_rows import SelectedRows
from phijax.ops import *  # noqa: F403

__version__ = "0.1.0"

__all__ = ["SelectedRows", "grad", "lowering", "ops"]
__all__ += ops.__all__
