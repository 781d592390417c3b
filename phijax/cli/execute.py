"""`phijax exec`: runs a Python program for which `paddle.inference` is ours."""

import gc
import importlib.util
import os
import runpy
import sys

from phijax.inference import install


def execute(program: list[str], is_module: bool) -> None:
    """As `python` runs it. `program` is a script or a module, and then its arguments."""
    install()
    gc.freeze()  # The program's collections, and those at its end, then pass over JAX's modules.
    name = program[0]
    sys.argv = program
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(name))
    if not (
        importlib.util.find_spec(name.partition(".")[0]) if is_module else os.path.exists(name)
    ):
        sys.exit(f"phijax: there is no {'module' if is_module else 'file'} {name!r}")
    if is_module:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(name, run_name="__main__")
