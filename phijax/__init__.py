"""Phi, PaddlePaddle's operator library, on JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from phijax import grad as grad
from phijax import lowering as lowering
from phijax import ops as ops
from phijax.core.selected_rows import SelectedRows as SelectedRows
from phijax.interop.exchange import asarray as asarray
from phijax.interop.exchange import to_library as to_library
from phijax.ops import *  # noqa: F403

__version__ = "0.4.0"

# Imported on first use, since protobuf would slow down every `import phijax`.
_FROM_MODEL = (
    "Model",
    "ModelError",
    "TensorSpec",
    "from_paddle",
    "load",
    "load_params",
    "save_params",
)

if TYPE_CHECKING:
    from phijax import array_api as array_api
    from phijax import inference as inference
    from phijax.model import Model as Model
    from phijax.model import ModelError as ModelError
    from phijax.model import TensorSpec as TensorSpec
    from phijax.model import from_paddle as from_paddle
    from phijax.model import load as load
    from phijax.model import load_params as load_params
    from phijax.model import save_params as save_params
else:  # Type checkers follow the star import, but not a computed list.
    __all__ = ["SelectedRows", "asarray", "grad", "lowering", "ops", "to_library"]
    __all__ += [*_FROM_MODEL, *ops.__all__]

    def __getattr__(name: str) -> Any:
        if name in ("array_api", "inference"):
            return importlib.import_module(f"phijax.{name}")
        if name in _FROM_MODEL:
            return getattr(importlib.import_module("phijax.model"), name)
        raise AttributeError(f"module 'phijax' has no attribute {name!r}")
