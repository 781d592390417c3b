"""Measures ops, models and training in one run, and writes the docs' pages and their chart."""

import argparse
import itertools
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

_DOCS = Path(__file__).parents[1] / "docs"
_MODELS, _OPS, _CHART = (_DOCS / x for x in ("model_timings.md", "op_timings.md", "speed.png"))
_INTRODUCTION = """# Timings of models and training

`python -m benchmarks.pages` writes this page. [Performance](performance.md) has the method."""
# The column with phijax's speed beside the fastest peer. Of an op's two, it is the one under jit.
_LEADS = ("against the fastest", "best against best", "jit against the fastest peer")
_BLUE, _RED = "#2a6fbb", "#c8452f"


def printed_by(module: str, *arguments: object) -> str:
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return output.partition("\nWrote ")[0].strip()


def leads(page: Path) -> Iterator[tuple[str, list[float]]]:
    """Each section's title, and the ratios of its cases."""
    for section in page.read_text(encoding="utf-8").split("\n## ")[1:]:
        title, *lines = section.splitlines()
        for is_table, table in itertools.groupby(lines, lambda line: line.startswith("|")):
            header, *rows = ([cell.strip() for cell in line.split("|")] for line in table)
            for column in (header.index(name) for name in _LEADS if is_table and name in header):
                cases = [row for row in rows[1:] if "geometric mean" not in row[1]]
                yield title, [float(row[column].partition("x")[0]) for row in cases]


def chart(groups: dict[str, list[float]]) -> Figure:
    figure = Figure(figsize=(8, 1 + 0.42 * len(groups)), layout="constrained")
    axes = figure.subplots()
    for y, ratios in enumerate(groups.values()):
        heights = [y + 0.1 * (i % 5 - 2) for i in range(len(ratios))]
        colors = [_BLUE if ratio >= 1 else _RED for ratio in ratios]
        axes.scatter(ratios, heights, 16, colors, alpha=0.65, linewidths=0)
        axes.vlines(statistics.geometric_mean(ratios), y - 0.36, y + 0.36, "black", linewidth=2)
    axes.axvline(1, color="gray", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set_yticks(range(len(groups)), list(groups))
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("phijax's speed against the fastest peer. A bar is the mean of its dots.")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, required=True, help="PaddleOCR's models")
    parser.add_argument("--suites", type=Path, required=True, help="see `models/suites.py`")
    options = parser.parse_args()
    models = "--models", options.models
    sections = {
        "Models": printed_by("models", *models, "--suites", options.suites, "--rounds", 4),
        "Training steps": printed_by("training_steps", *models, "--no-paddle"),
        "Epochs": printed_by("training_epochs", "--steps", 10),
    }
    parts = [_INTRODUCTION, *(f"## {title}\n\n{text}" for title, text in sections.items())]
    _MODELS.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    printed_by("cpu")
    chart(dict([*leads(_MODELS), *leads(_OPS)])).savefig(_CHART, dpi=110)
    print(f"Wrote {_MODELS}, {_OPS} and {_CHART}")


if __name__ == "__main__":
    main()
