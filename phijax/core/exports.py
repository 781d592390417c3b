"""Lets a package import its modules one by one, until it has found the name that is asked for."""

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType


def modules_of(name: str) -> Iterator[ModuleType]:
    """Imports each module of a package as it is reached. A plain module gives itself."""
    package = importlib.import_module(name)
    if not hasattr(package, "__path__"):
        yield package
        return
    for module in pkgutil.iter_modules(package.__path__):
        yield importlib.import_module(f"{name}.{module.name}")
