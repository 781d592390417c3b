"""Makes `paddle.inference` be ours, and puts off importing the rest of Paddle until it is used."""

import functools
import importlib
import importlib.abc
import importlib.util
import os
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from phijax.inference.stand_in import answers_for

_INFERENCE = "paddle.inference"
_STARTUP = str(Path(__file__).with_name("startup"))


def install() -> None:
    """Makes `paddle.inference` be `phijax.inference`, here and in the processes started from here.

    Call it before importing the code that uses Paddle Inference. Paddle need not be installed.
    If it is, it is imported only once something else of it is used.
    """
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    if _STARTUP not in paths:
        os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *paths])
    if paddle := sys.modules.get("paddle"):
        _attach_inference(paddle)
    elif not any(isinstance(finder, _Importer) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Importer())


def _attach_inference(paddle: ModuleType) -> None:
    vars(paddle)["inference"] = sys.modules[_INFERENCE] = sys.modules["phijax.inference"]


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives a stand-in for `paddle`. Paddle's own code later runs in that same module."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._answers: dict[str, dict[str, Any]] = {}
        self._is_standing_in = True

    @functools.cached_property
    def _installed(self) -> ModuleSpec | None:
        spec = PathFinder.find_spec("paddle")
        return spec if spec and spec.origin else None  # A mere folder of that name has none.

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "paddle" or not self._is_standing_in:
            return None
        if not self._installed:
            if name != "paddle" and name not in self._answers:
                raise ModuleNotFoundError(_needs_paddle(name), name="paddle")
            return ModuleSpec(name, self, is_package=True)
        own = self._installed if name == "paddle" else PathFinder.find_spec(name, path)
        if own is None or name == "paddle.version":  # It needs nothing else of Paddle.
            return own
        folders = own.submodule_search_locations
        return importlib.util.spec_from_file_location(
            name, own.origin, loader=self, submodule_search_locations=folders
        ) or ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name == "paddle":
            _attach_inference(module)
            version = importlib.import_module("paddle.version") if self._installed else None
            self._answers = answers_for(version)
        if name in self._answers:
            vars(module).update(self._answers[name])
            vars(module)["__getattr__"] = functools.partial(self._missing_attribute, name)
        else:
            del sys.modules[name]
            self._import_paddle()
            importlib.import_module(name)  # The import system returns what is in `sys.modules`.

    def _missing_attribute(self, module: str, name: str) -> Any:
        if (path := f"{module}.{name}") in self._answers and self._is_standing_in:
            return importlib.import_module(path)
        if not self._installed:
            raise AttributeError(_needs_paddle(path))
        if name == "__all__" or not name.startswith("__"):  # Tools probe modules for the others.
            self._import_paddle()
            if name in (own := vars(importlib.import_module(module))):
                return own[name]
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    def _import_paddle(self) -> None:
        with self._lock:
            if not self._is_standing_in:
                return
            self._is_standing_in, paddle, spec = False, sys.modules["paddle"], self._installed
            assert spec
            assert spec.loader
            for name, answers in self._answers.items():
                stand_in = paddle if name == "paddle" else sys.modules.pop(name, None)
                for answer in answers if stand_in else ():
                    delattr(stand_in, answer)  # Whoever holds it now gets Paddle's own.
            vars(paddle).pop("device", None)
            paddle.__spec__, paddle.__loader__ = spec, spec.loader
            spec.loader.exec_module(paddle)
            del vars(paddle)["__getattr__"]  # Until now, it made other threads wait.


def _needs_paddle(name: str) -> str:
    return f"{name} needs Paddle, which is not installed: phijax stands in only for {_INFERENCE}"
