"""What planners work with: tensors that have no values yet, and the steps that will compute them.

A planner is plain Python from shapes and attributes to steps. It touches no array and traces
nothing, so the same steps serve jitted programs (`custom_call.py`) and plain calls (`executor.py`).
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from phijax.core.compat import get_opaque_trace_state
from phijax.core.contexts import setting
from phijax.core.tuned_call import Abstract
from phijax.core.variants import require


class Storage:
    """Memory of so many bytes: that of an array which is given, or else one that a step fills."""

    __slots__ = ("address", "array", "size")

    def __init__(self, size: int, array: Any = None) -> None:
        self.size, self.array, self.address = size, array, 0


class Tensor(Abstract):
    """The elements of a storage, in row-major order."""

    __slots__ = ("dtype", "ndim", "shape", "size", "storage")

    def __init__(self, shape: Sequence[int], dtype: Any, storage: Storage | None = None) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.ndim, self.size = len(shape), math.prod(shape)
        self.storage = storage or Storage(self.size * self.dtype.itemsize)

    def __len__(self) -> int:
        return self.shape[0]

    def within(self, storage: Storage) -> "Tensor":
        """Another of this type."""
        new = object.__new__(Tensor)
        new.shape, new.dtype, new.ndim, new.size = self.shape, self.dtype, self.ndim, self.size
        new.storage = storage
        return new

    def reshape(self, *shape: Any) -> "Tensor":
        """The same memory. The shape is a sequence or several sizes, of which one may be -1."""
        sizes = list(shape[0] if shape and isinstance(shape[0], Sequence) else shape)
        if -1 in sizes:
            sizes[sizes.index(-1)] = self.size // -math.prod(sizes)
        if math.prod(sizes) != self.size:
            raise ValueError(f"cannot reshape {self.shape} to {shape}")
        return Tensor(sizes, self.dtype, self.storage)

    def squeeze(self, axes: Sequence[int]) -> "Tensor":
        return self.reshape([size for axis, size in enumerate(self.shape) if axis not in axes])

    def astype(self, dtype: Any) -> "Tensor":
        require(dtype == self.dtype, "it converts")
        return self

    def view(self, dtype: Any) -> "Tensor":
        """For a kernel's operand: the same memory, with the last axis in another dtype."""
        last = self.shape[-1] * self.dtype.itemsize // np.dtype(dtype).itemsize
        return Tensor((*self.shape[:-1], last), dtype, self.storage)


def as_tensor(x: Any) -> Tensor:
    if type(x) is Tensor:
        return x
    require(isinstance(x.dtype, np.dtype), "it is for numbers")
    dtype = jax.dtypes.canonicalize_dtype(x.dtype)
    return Tensor(x.shape, dtype, Storage(x.size * dtype.itemsize, x))


class Code(NamedTuple):
    """A compiled kernel: the name of its handler for XLA, and the address of its task."""

    name: str
    task: int


class Launch(NamedTuple):
    """One call of a kernel. Its results end with its scratch, if it has any.

    Attributes:
        aliases: For an operand whose memory a result may take, the number of that result.
    """

    code: Code
    operands: list[Tensor]
    results: list[Tensor]
    tasks: int
    threads: int
    numbers: list[int]
    aliases: dict[int, int] | None

    def parameters(self, places: Sequence[int], first_bytes: int = 0) -> list[int]:
        """What `ffi.Frame` reads. `places` has a slot and an offset for each tensor."""
        return [self.tasks, self.threads, first_bytes, *places, *self.numbers]


class XlaStep(NamedTuple):
    """A JAX function from the arrays of its operands to that of its one result."""

    function: Callable[..., Any]
    operands: list[Tensor]
    results: list[Tensor]


Step = Launch | XlaStep
AnyStep = TypeVar("AnyStep", bound=Step)
steps: ContextVar[list[Step]] = ContextVar("steps")
"""Those of the plan that is being made."""
_trace: ContextVar[Any] = ContextVar("the trace of the plan", default=None)


@contextlib.contextmanager
def planning() -> Iterator[list[Step]]:
    with setting(steps, []), setting(_trace, get_opaque_trace_state()):
        yield steps.get()


def is_planning() -> bool:
    """Not within a trace that began later, as when a plan needs a program to be compiled."""
    return (trace := _trace.get()) is not None and bool(trace == get_opaque_trace_state())


can_fuse = ContextVar("can fuse", default=True)
"""Whether XLA could fuse a declined op with others. In a plan of launches alone it cannot."""
must_beat_xla = ContextVar("must beat XLA", default=False)
"""Whether the plan is to stand in for a compiled program for good, and not only to spare one."""


def prefer(condition: bool, reason: str) -> None:
    """Declines what would be right, but slower than XLA's code, if the plan must beat that."""
    require(condition or not must_beat_xla.get(), reason)


def needed_for(results: Sequence[Tensor], plan: Sequence[AnyStep]) -> list[AnyStep]:
    """Without the steps on which no result depends."""
    needed, kept = {x.storage for x in results}, []
    for step in reversed(plan):
        if not needed.isdisjoint([x.storage for x in step.results]):
            needed.update([x.storage for x in step.operands])
            kept.append(step)
    return kept[::-1]


def drop_unused(first: int, results: Sequence[Tensor]) -> None:
    """From the plan that is being made, from the step `first` on."""
    steps.get()[first:] = needed_for(results, steps.get()[first:])


def repeat(
    launches: Sequence[Launch], old: Sequence[Tensor], new: Sequence[Tensor], results: Sequence[Any]
) -> list[Any]:
    """Plans the launches again, with `new` operands of the same types, and gives the results."""
    storages = {a.storage: b.storage for a, b in zip(old, new, strict=True)}

    def moved(x: Any) -> Any:
        return x.within(storages[x.storage]) if type(x) is Tensor and x.storage in storages else x

    plan = steps.get()
    for code, operands, made, *rest in launches:
        operands = [*map(moved, operands)]
        storages.update([(x.storage, Storage(x.storage.size)) for x in made])
        plan.append(Launch._make([code, operands, [*map(moved, made)], *rest]))
    return [*map(moved, results)]


def in_xla(function: Callable[..., Any], *operands: Tensor, out: Any) -> Tensor:
    """Leaves a step to XLA: one that it can fuse with what is around, or that no kernel has."""
    result = Tensor(out.shape, out.dtype)
    steps.get().append(XlaStep(function, list(operands), [result]))
    return result
