"""Phi, PaddlePaddle's operator library, on JAX."""

from typing import TYPE_CHECKING

from phijax import grad as grad
from phijax import lowering as lowering
from phijax import ops as ops
from phijax.core.selected_rows import SelectedRows as SelectedRows
from phijax.ops import *  # noqa: F403

__version__ = "0.2.0"

if not TYPE_CHECKING:  # Type checkers follow the star import, but not a computed list.
    __all__ = ["SelectedRows", "grad", "lowering", "ops", *ops.__all__]
