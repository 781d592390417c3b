"""`@planner`, and the dtypes that planners take."""

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import numpy as np

from phijax.core.dtypes import INEXACT, widened
from phijax.core.variants import require, variant
from phijax.lowering.cpu.native.ir.conversions import has_vectors
from phijax.lowering.cpu.native.ir.memory import Pointer
from phijax.lowering.cpu.native.runtime.custom_call import call_planner
from phijax.lowering.cpu.native.runtime.launches import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def planner(
    definition: Callable[..., Any], takes: Literal["float32", "floats", "any"] = "float32"
) -> Callable[[F], F]:
    """Registers the function that plans a `@tuned` definition's launches.

    It takes the result's type, and then the definition's arguments with a tensor for each array.

    Args:
        takes: What its floating arrays must be, of which there must be one. `"floats"` allows half
            precision too.
    """

    def register(function: F) -> F:
        def plan(*args: Any, **kwargs: Any) -> Any:
            leaves = jax.tree.leaves((args, kwargs))
            _require_floats(frozenset([x.dtype for x in leaves if type(x) is Tensor]), takes)
            return function(*args, **kwargs)

        variant("native", definition)(functools.partial(call_planner, plan))
        return function

    return register


@functools.cache
def _require_floats(dtypes: frozenset[Any], takes: str) -> None:
    if takes == "any":
        return
    floats = {x for x in dtypes if x in INEXACT}
    if takes == "floats":
        floats = {widened(x) if has_vectors(x) else x for x in floats}
    require(
        floats == {np.dtype("float32")}, f"it is for float32{' and half' * (takes == 'floats')}"
    )


def float_dtype(*arrays: Any) -> str:
    """The dtype of some arrays, for `as_floats`. It declines all but float32 and half precision."""
    dtype, *others = dtypes = frozenset(x.dtype for x in arrays)
    require(not others, "the dtypes differ")
    _require_floats(dtypes, "floats")
    return str(dtype)


def as_floats(dtype: str, *arrays: Pointer) -> tuple[Pointer, ...]:
    """What the annotation `Floats` does, for arrays of this dtype."""
    return tuple(x.view(dtype).widened() for x in arrays)
