"""Phi's sparse tensors, COO and CSR, and the functions of its `sparse_api.h`."""

# ruff: noqa: F403
import typing as _typing

from phijax.core.exports import modules_of as _modules_of
from phijax.sparse.conversion import *
from phijax.sparse.convolution import *
from phijax.sparse.elementwise import *
from phijax.sparse.exchange import *
from phijax.sparse.manipulation import *
from phijax.sparse.overloads import register_overloads
from phijax.sparse.products import *
from phijax.sparse.reduction import *
from phijax.sparse.tensors import *

if not _typing.TYPE_CHECKING:  # Type checkers follow the imports.
    __all__ = sorted(x for module in _modules_of(__name__) for x in getattr(module, "__all__", ()))

register_overloads()
