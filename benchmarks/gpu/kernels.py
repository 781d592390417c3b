"""Times the ops that have a Pallas kernel: each variant, PyTorch and a copy of as many bytes."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from benchmarks.gpu import stage
from benchmarks.gpu.variants import FAMILIES, applicable, lower
from benchmarks.harness.cases import Function, cases
from benchmarks.harness.jobs import Task, lazy_tasks, start_copy
from phijax.lowering.gpu import measured

_SCALE = 16  # 128 MB or more an array, against an H100's 50 MB of L2
_MARGIN = 1.03  # A smaller lead may be noise.
_ALONE = (*FAMILIES, "PyTorch", "copy")
_HEADER = ("Microseconds", *_ALONE, *(f"{f} in a chain" for f in FAMILIES), "winner", "of copy")


class Measurement(NamedTuple):
    """Seconds a call, and for each family the calls that it took over."""

    alone: dict[str, float]
    chained: dict[str, float]
    calls: dict[str, list[str]]

    @property
    def winner(self) -> str:
        """The fastest family among those ahead of XLA both alone and in a chain, or else XLA."""

        def is_ahead(family: str) -> bool:
            return all(t[family] * _MARGIN < t["xla"] for t in (self.alone, self.chained))

        return min(filter(is_ahead, self.calls), key=self.alone.__getitem__, default="xla")

    @property
    def cells(self) -> list[str]:
        times = stage.cells(self.alone, _ALONE, 1e-6) + stage.cells(self.chained, FAMILIES, 1e-6)
        return [*times, self.winner, f"{self.alone['copy'] / self.alone[self.winner]:.0%}"]


def in_chain(program: Function) -> Function:
    """Puts elementwise steps, which XLA can fuse with its own code, before and after."""

    def step(x: jax.Array) -> jax.Array:
        return ~x if x.dtype.kind in "biu" else x * 0.5

    return lambda *arrays: jax.tree.map(step, program(*map(step, arrays)))


def prepare(task: Task, torch: Any, rounds: int) -> Callable[[], Measurement]:
    program, arguments = task.jax_program(task.case.phijax)
    arrays = jax.device_put(arguments)
    calls = dict(applicable(task, arrays))
    alone, chained = (
        {x: functools.partial(lower(function, arrays, x).compile(), *arrays) for x in calls}
        for function in (program, in_chain(program))
    )
    sizes = alone["xla"].func.memory_analysis()
    if torch:
        alone["PyTorch"] = task.torch_job(torch, "cuda")
    for name, start in alone.items():
        task.check(name, start())
    alone["copy"] = start_copy(sizes.argument_size_in_bytes + sizes.output_size_in_bytes)
    return lambda: Measurement(
        *(stage.time_launches(starts, torch, rounds) for starts in (alone, chained)), calls
    )


def update_table(path: Path, card: str, result: Measurement) -> None:
    """Replaces the card's entries for the measured calls, and keeps all others."""
    table = json.loads(path.read_text(encoding="utf-8"))
    entries = table.setdefault(card, {})
    for call in result.calls["xla"]:
        entries.pop(measured.case_of(call), None)
    if result.winner != "xla":
        entries |= dict.fromkeys(map(measured.case_of, result.calls[result.winner]), result.winner)
    path.write_text(json.dumps(table, indent=2, sort_keys=True) + "\n", encoding="utf-8")


def main() -> None:
    options, torch = stage.parser_of_options(__doc__).parse_args(), stage.torch_on_gpu()

    def row(make_task: Callable[[], Task]) -> stage.Timer:
        measure = prepare(make_task(), torch, options.rounds)

        def timer() -> list[str]:
            result = measure()
            if options.update_table and not options.rehearse:
                update_table(measured.TABLE, jax.devices()[0].device_kind, result)
            return result.cells

        return timer

    tasks = lazy_tasks(cases(1 if options.rehearse else _SCALE))
    rows = {name: functools.partial(row, make_task) for name, make_task in tasks.items()}
    stage.print_table(_HEADER, rows, options.match)


if __name__ == "__main__":
    main()
