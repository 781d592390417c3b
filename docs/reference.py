"""Writes ops.md and the pages under ops/ from the registry and the docstrings, for `make docs`."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import phijax as px
from docs.left_out import KINDS
from phijax.core.registry import OpRecord

FOLDER = Path(__file__).parent
FAMILIES = (
    "elementwise",
    "activation",
    "reduction",
    "manipulation",
    "creation",
    "linalg",
    "fft",
    "nn",
    "loss",
    "randomness",
    "detection",
    "attention",
    "fused",
    "experts",
    "optimizer",
    "graph",
    "quantization",
)

# These share a module with their kin in another of Phi's families.
_FAMILY_OF = {"as_complex": "manipulation", "as_real": "manipulation", "pad3d": "nn"}
_TRAITS: dict[str, Callable[[OpRecord], Any]] = {
    "[Random](usage.md#random-ops)": lambda record: record.draws,
    "[Shape depends on values](usage.md#shapes-under-jit)": lambda record: record.data_dependent,
    "[Takes `SelectedRows`](usage.md#row-sparse-arrays)": lambda record: (
        px.SelectedRows in record.overloads
    ),
}
_PACKAGES = ("Gradient kernels", "grad"), ("Lowering", "lowering"), ("Sparse tensors", "sparse")

_GENERATED = """\
Generated from the code by `make docs`. The examples assume `import phijax as px` and
`import jax.numpy as jnp`. [Using phijax]({}usage.md) has the rules that all ops share."""
_LEFT_OUT = """\
These are all the other ops that Paddle 3.3.1 declares, apart from gradient ops and in-place forms
such as `add_`. Use `jax.grad` and the plain op for those. A model that needs an op of any kind but
the last is refused when it is loaded, and the error names the op."""


def entry(prefix: str, function: Callable[..., Any]) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    text, _, example = (inspect.getdoc(function) or "").partition("\n\nExample:\n")
    text, _, returns = text.partition("\n\nReturns:\n")
    text, _, arguments = text.partition("\n\nArgs:\n")
    bullets = re.sub(r"(?m)^(\w+):", r"- `\1`:", textwrap.dedent(arguments))
    name = function.__name__
    parts = [f"## {name}", f"`{prefix}.{name}{bare}`", text, bullets]
    parts.append(returns and f"Returns: {textwrap.dedent(returns)}")
    return "\n\n".join(
        filter(None, [*parts, example and f"```pycon\n{textwrap.dedent(example)}\n```"])
    )


def members(family: str) -> list[str]:
    return [
        name
        for name, record in px.ops.public_ops().items()
        if _FAMILY_OF.get(name, record.definition.__module__.split(".")[2]) == family
    ]


def _page(title: str, introduction: str | None, entries: Iterable[str]) -> str:
    return (
        "\n\n".join([f"# {title}", introduction or "", _GENERATED.format("../"), *entries]) + "\n"
    )


def _links(has_trait: Callable[[OpRecord], Any]) -> str:
    pages = {name: family for family in (*FAMILIES, "selected_rows") for name in members(family)}
    names = [name for name, record in px.ops.public_ops().items() if has_trait(record)]
    return ", ".join(f"[{name}](ops/{pages[name]}.md#{name})" for name in names)


def _index() -> str:
    coverage = ["| Family | Ops | Names |", "| --- | ---: | --- |"]
    for family in FAMILIES:
        links = [f"[{name}](ops/{family}.md#{name})" for name in members(family)]
        coverage.append(f"| [{family}](ops/{family}.md) | {len(links)} | {', '.join(links)} |")
    left_out = ["| Kind | Why, and what to use | Ops |", "| --- | --- | --- |"]
    for title, reason, names in KINDS:
        left_out.append(f"| {title} | {reason} | `{'`, `'.join(names.split())}` |")
    traits = ["| Trait | Ops |", "| --- | --- |"]
    traits += [f"| {trait} | {_links(has_trait)} |" for trait, has_trait in _TRAITS.items()]
    sections = [
        "# Op reference",
        _GENERATED.format(""),
        "\n".join(coverage),
        "There are also [sparse tensors](ops/sparse.md),\n"
        "[`SelectedRows` and its merging](ops/selected_rows.md), the\n"
        "[gradient kernels](ops/grad.md), the [lowering functions](ops/lowering.md), and\n"
        "[`asarray` and `to_library`](ops/exchange.md).",
        "## By trait",
        "\n".join(traits),
        "## Left out",
        _LEFT_OUT,
        "\n".join(left_out),
    ]
    return "\n\n".join(sections) + "\n"


def render() -> dict[Path, str]:
    pages = {"ops.md": _index()}
    for family in FAMILIES:
        about = inspect.getdoc(importlib.import_module(f"phijax.ops.{family}"))
        entries = [entry("px", getattr(px, name)) for name in members(family)]
        pages[f"ops/{family}.md"] = _page(f"Ops: {family}", about, entries)
    others = [entry("px", getattr(px, name)) for name in ("SelectedRows", "merge_selected_rows")]
    pages["ops/selected_rows.md"] = _page("SelectedRows", "Row-sparse arrays.", others)
    exchange = [entry("px", px.asarray), entry("px", px.to_library)]
    about = "See also [Arrays of other libraries](../foreign_arrays.md)."
    pages["ops/exchange.md"] = _page("Exchanging arrays", about, exchange)
    for title, name in _PACKAGES:
        module = getattr(px, name)
        entries = [entry(f"px.{name}", getattr(module, member)) for member in module.__all__]
        pages[f"ops/{name}.md"] = _page(title, inspect.getdoc(module), entries)
    return {FOLDER / name: text for name, text in pages.items()}


if __name__ == "__main__":
    for path, text in render().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
