import os
import tempfile

import pytest

from phijax.lowering.cpu.native import compiler
from phijax.lowering.cpu.native.target import use_target

_cache = tempfile.TemporaryDirectory()
os.environ.setdefault("PHIJAX_CACHE_DIR", _cache.name)


@pytest.fixture(autouse=True)
def _needs_llvmlite():
    if not compiler.can_run():
        pytest.skip("llvmlite cannot run code here")


@pytest.fixture(params=[4, 8, 16])
def checked(request):
    """Kernels that are traced in the test have this width, and test each load and store."""
    with use_target(width=request.param, checked=True):
        yield request.param
