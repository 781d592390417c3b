"""A run of elementwise ops as one function, which kernels take as a static argument."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from jax import Array


@dataclasses.dataclass(frozen=True)
class Slot:
    """Stands for an operand, or after those for the result of an earlier step."""

    number: int

    def __repr__(self) -> str:
        return f"${self.number}"


class Formula:
    """Calls of ops by keyword. Two that read the same share a kernel."""

    def __init__(self, steps: Sequence[tuple[Callable[..., Array], dict[str, Any]]]) -> None:
        self.steps = steps
        calls = (
            f"{op.__name__}({', '.join(f'{k}={given[k]!r}' for k in sorted(given))})"
            for op, given in steps
        )
        self._text = f"<{'; '.join(calls)}>"

    def __call__(self, *operands: Array) -> Array:
        values = list(operands)
        for op, given in self.steps:
            values.append(op(**_with_slots(given, lambda x: values[x.number])))
        return values[-1]

    def with_first(self, number: int) -> "Formula":
        """The same function, with that operand moved to the front."""
        moved = {Slot(number): Slot(0)} | {Slot(i): Slot(i + 1) for i in range(number)}
        return Formula(
            [(op, _with_slots(given, lambda x: moved.get(x, x))) for op, given in self.steps]
        )

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._text == other._text


def _with_slots(given: dict[str, Any], lookup: Callable[[Slot], Any]) -> dict[str, Any]:
    return {name: lookup(x) if isinstance(x, Slot) else x for name, x in given.items()}
