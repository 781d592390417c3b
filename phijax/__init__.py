"""Phi, PaddlePaddle's operator library, on JAX."""

import importlib
from typing import TYPE_CHECKING

from phijax import grad as grad
from phijax import lowering as lowering
from phijax import ops as ops
from phijax.core.selected_rows import SelectedRows as SelectedRows
from phijax.core.suggestions import no_such_op as _no_such_op
from phijax.core.tracebacks import with_short_tracebacks as _with_short_tracebacks
from phijax.core.version import VERSION as _VERSION
from phijax.interop.exchange import asarray as asarray
from phijax.interop.exchange import to_library as to_library

__version__ = _VERSION

# These, like the ops, are imported on first use.
_PACKAGES = ("array_api", "cli", "inference", "model", "sparse")
_FROM_MODEL = (
    "Model",
    "ModelError",
    "TensorSpec",
    "from_paddle",
    "load",
    "load_params",
    "save_params",
)

if TYPE_CHECKING:  # What editors and type checkers see.
    from phijax import array_api as array_api
    from phijax import inference as inference
    from phijax import sparse as sparse
    from phijax.model import Model as Model
    from phijax.model import ModelError as ModelError
    from phijax.model import TensorSpec as TensorSpec
    from phijax.model import from_paddle as from_paddle
    from phijax.model import load as load
    from phijax.model import load_params as load_params
    from phijax.model import save_params as save_params
    from phijax.ops import *  # noqa: F403
else:

    @_with_short_tracebacks
    def __getattr__(name):
        if name in _PACKAGES:
            return importlib.import_module(f"phijax.{name}")
        if name in _FROM_MODEL:
            return getattr(importlib.import_module("phijax.model"), name)
        if name == "__all__":
            own = ["SelectedRows", "asarray", "grad", "lowering", "ops", "to_library"]
            return [*own, *_FROM_MODEL, *ops.__all__]
        if op := ops._find(name):
            return globals().setdefault(name, op)
        raise _no_such_op(__name__, name, () if name.startswith("_") else __getattr__("__all__"))

    def __dir__():
        return sorted({*__getattr__("__all__"), *_PACKAGES, *globals()})
