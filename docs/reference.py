"""Writes ops.md from the signatures and docstrings. `make docs` runs it."""

import inspect
import itertools
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import phijax as px

PATH = Path(__file__).with_name("ops.md")
_PREAMBLE = """\
# Op reference

Generated from the code by `make docs`. The examples assume `import phijax as px` and
`import jax.numpy as jnp`. [Using phijax](usage.md) has the rules that all ops share.
"""


def entry(prefix: str, function: Callable[..., Any]) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    text, _, example = (inspect.getdoc(function) or "").partition("\n\nExample:\n")
    text, _, arguments = text.partition("\n\nArgs:\n")
    bullets = re.sub(r"(?m)^(\w+):", r"- `\1`:", textwrap.dedent(arguments))
    name = function.__name__
    parts = [f"### {name}", f"`{prefix}.{name}{bare}`", text, bullets]
    return "\n\n".join(
        filter(None, [*parts, example and f"```pycon\n{textwrap.dedent(example)}\n```"])
    )


def render() -> str:
    def family(function: Callable[..., Any]) -> str:
        return function.__module__.split(".")[2].replace("_", " ")

    sections = []
    ops = sorted((getattr(px, name) for name in px.ops.__all__), key=family)
    for name, members in itertools.groupby(ops, key=family):
        sections += [f"## Ops: {name}", *(entry("px", op) for op in members)]
    sections += ["## Row-sparse arrays", entry("px", px.SelectedRows)]
    for title, module in (("Gradient kernels", px.grad), ("Lowering", px.lowering)):
        sections += [f"## {title}", inspect.getdoc(module) or ""]
        prefix = module.__name__.replace("phijax", "px")
        sections += [entry(prefix, getattr(module, name)) for name in module.__all__]
    return "\n\n".join([_PREAMBLE.strip(), *sections]) + "\n"


if __name__ == "__main__":
    PATH.write_text(render(), encoding="utf-8")
