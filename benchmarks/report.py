"""Tables and charts of timings."""

import math
import os
import platform
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

Times = Mapping[str, Mapping[str, float]]
PEERS = ("Paddle", "PyTorch", "NumPy", "plain JAX")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def setting(libraries: Mapping[str, Any]) -> str:
    versions = ", ".join(f"{name} {module.__version__}" for name, module in libraries.items())
    cores = f"{os.cpu_count()} {platform.machine()} cores"
    return f"{cores}, Python {platform.python_version()}, {versions}."


def lead(row: Mapping[str, float]) -> float:
    """phijax's speed as a multiple of the fastest peer's."""
    return min(row[peer] for peer in PEERS if peer in row) / row["phijax"]


def speed(suites: Mapping[str, Times]) -> str:
    def mean_speedup(times: Times, peer: str) -> str:
        ratios = [row[peer] / row["phijax"] for row in times.values() if peer in row]
        return f"{statistics.geometric_mean(ratios):.2f}x" if ratios else ""

    def details(title: str, times: Times) -> str:
        rows = [
            [
                name,
                *(f"{row[column] * 1e3:.3g}" if column in row else "" for column in columns),
                f"{lead(row):.2f}x",
            ]
            for name, row in times.items()
        ]
        return (
            f"### {title}\n\n{table(['Milliseconds', *columns, 'against the fastest peer'], rows)}"
        )

    columns = ["phijax", *PEERS]
    summary = table(
        ["phijax's speed, geometric mean", "cases", *(f"against {peer}" for peer in PEERS)],
        [
            [title, len(times), *(mean_speedup(times, peer) for peer in PEERS)]
            for title, times in suites.items()
        ],
    )
    return "\n\n".join([summary, *(details(*suite) for suite in suites.items())])


def chart(times: Times, path: Path) -> None:
    from matplotlib.figure import Figure  # The GPU benchmark runs without matplotlib.

    figure = Figure(figsize=(8, 1.5 + 0.2 * len(times)), layout="constrained")
    axes = figure.subplots()
    for peer, marker in zip(PEERS, "os^D", strict=True):
        ratios = [row.get(peer, math.nan) / row["phijax"] for row in times.values()]
        axes.plot(ratios, list(times), marker, label=peer, markersize=5, alpha=0.8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", ylim=(len(times), -1))
    axes.set_xlabel("time as a multiple of phijax's (right of the line: phijax is faster)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=len(PEERS))
    figure.savefig(path, dpi=100)
