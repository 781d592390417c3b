"""What runs native kernels with no compilation, for models and for eager calls."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from phijax.core.dtypes import HostArray
from phijax.core.shapes import Shape
from phijax.core.tuned_call import Abstract

Schedule = Callable[[Sequence[Any]], list[HostArray]]
"""From arrays for the inputs of a plan to new ones for its outputs."""


class Launcher(Protocol):
    """Plans launches for abstract arrays, or declines, and runs them in memory of its own."""

    def variable(self, shape: Shape, dtype: Any) -> Abstract: ...
    def constant(self, array: Any) -> Abstract: ...

    def planning(self) -> AbstractContextManager[list[Any]]:
        """Within, tuned functions and the methods below add their steps to this list."""

    def plan_jaxpr(self, closed: Any, operands: Sequence[Any]) -> Sequence[Abstract]: ...

    def plan_pointwise(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """For a hashable function that computes each element alike. It is traced once."""

    def plan_eager(self, call: Any, operands: Sequence[Any], is_spared: bool) -> tuple[Any, bool]:
        """The results of an `EagerCall`, and whether its compiled program has the same launches."""

    def repeat(
        self, steps: Sequence[Any], old: Sequence[Any], new: Sequence[Any], results: Sequence[Any]
    ) -> list[Any]:
        """Plans these steps again with `new` operands in place of `old`, and gives the results."""

    def are_distinct(self, operands: Sequence[Any]) -> bool:
        """Whether no two share their memory, as the `old` ones of `repeat` must not."""

    def can_run(self, steps: Sequence[Any]) -> bool: ...

    def schedule(
        self,
        steps: Sequence[Any],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        in_jax: bool = False,
    ) -> Schedule:
        """One `in_jax` gives JAX's arrays, which costs a compilation and then saves time."""
