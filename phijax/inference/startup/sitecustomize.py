"""Python runs this as it starts, in each process that inherits the `PYTHONPATH` of `install()`.

Such a process may have no use for Paddle, so phijax is imported only once Paddle is.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class _InstallOnImport:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "paddle" or not importlib.util.find_spec("phijax"):
            return None
        sys.meta_path.remove(self)
        importlib.import_module("phijax.inference").install()
        return importlib.util.find_spec(name)


def _run_the_one_that_this_hides() -> None:
    others = [path for path in sys.path if path != os.path.dirname(__file__)]
    if (spec := PathFinder.find_spec(__name__, others)) and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path.insert(0, _InstallOnImport())
_run_the_one_that_this_hides()
