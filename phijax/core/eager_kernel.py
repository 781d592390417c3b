"""Eager calls on a CPU, which start at once.

An eager call is a program of its own, so kernels can take all of it, and no fusion is lost. The
first calls with some shapes run as launches, with no compilation. Shapes that keep coming get a
compiled program, which costs less to call, and gives the same bits.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct

from phijax.core.contexts import setting
from phijax.core.conversion import ALIGNMENT, address_of
from phijax.core.debugging import as_one_step, is_debugging
from phijax.core.dtypes import canonical
from phijax.core.errors import Declined
from phijax.core.launcher import Launcher
from phijax.core.lending import is_worth_lending
from phijax.core.mode import mode_context
from phijax.core.sharding import committed_device, sharding_of
from phijax.core.threads import threads
from phijax.core.transforms import is_transformed, is_within_trace
from phijax.core.tuning import tuned
from phijax.core.variants import require
from phijax.core.width import x64

LARGE = 2**13
"""The elements from which a loop's speed counts for more than the cost of the call."""
UNCOMPILED_CALLS = 64
"""How many calls with the same shapes run before it pays to compile them."""
_MOST_OPERANDS = 64  # of an uncompiled call, in which each costs some microseconds
_SLOW_ELEMENTS = 2**25  # on which launches that XLA would beat lose about the time to compile

_launchers: list[Callable[[], Launcher | None]] = []
_is_spared = ContextVar("is spared compilation", default=False)


def launches_eagerly(make: Callable[[], Launcher | None]) -> None:
    """Registers what makes the CPU's launcher, on first use."""
    _launchers.append(functools.cache(make))


def sparing_compilation(is_spared: bool = True) -> contextlib.AbstractContextManager[None]:
    """Within, an eager call takes any launches, also slower ones, and is never compiled."""
    return setting(_is_spared, is_spared)


@dataclasses.dataclass(frozen=True)
class EagerOp:
    """An op with its attributes.

    Attributes:
        program: The jitted function of its operands.
        is_pointwise: Whether they broadcast, and each element is computed alike.
        untraced: The same function for abstract float32 arrays, if the op's body needs no JAX.
        expanded_size: That of a result which is far larger than the operands, or 0.
    """

    program: Any
    is_pointwise: bool
    untraced: Callable[..., Any] | None
    expanded_size: int


@dataclasses.dataclass(frozen=True)
class Flattened:
    """A function, of the leaves of its arguments."""

    function: Callable[..., Any]
    structure: Any

    def __call__(self, *leaves: Any) -> Any:
        return self.function(*jax.tree.unflatten(self.structure, leaves))


class EagerCall:
    """An op with the types of its operands."""

    def __init__(self, op: EagerOp, structure: Any, types: Sequence[ShapeDtypeStruct]) -> None:
        self.op, self.structure, self.types = op, structure, types
        self.size = max([1, op.expanded_size, *(x.size for x in types)])
        self.is_large = self.size >= LARGE
        self.calls_left = UNCOMPILED_CALLS if len(types) <= _MOST_OPERANDS else 0
        self.compiled = self._whole_program()
        self._schedules: dict[Any, Any] = {}

    def trace(self) -> Any:
        return self.op.program.trace(*jax.tree.unflatten(self.structure, self.types))

    def is_plain(self) -> bool:
        """Whether launches can make its results."""
        closed = self.trace().jaxpr
        is_odd = (x.weak_type or canonical(x.dtype) != x.dtype for x in closed.out_avals)
        return not (closed.effects or any(is_odd))

    def _whole_program(self) -> Any:
        def whole(*operands: Array) -> Any:
            leaves = jax.tree.leaves(operands)
            if self.is_plain() and all(sharding_of(x).mesh.empty for x in leaves):
                return whole_program(self, leaves)
            return self.op.program(*operands)

        whole.__name__ = self.op.program.__name__
        return jax.jit(whole)

    def start(self, operands: Sequence[Any]) -> Any:
        """Makes one of the first calls, or one that spares a copy of its operands."""
        leaves, is_spared = jax.tree.leaves(operands), _is_spared.get()
        self.calls_left -= not is_spared
        if mode_context.value == "auto" and all(map(_is_on_one_cpu, leaves)) and _is_alone():
            in_jax = self.calls_left < 0 and not is_spared
            settings = is_spared, in_jax, threads(), jax.default_matmul_precision.value
            if settings not in self._schedules:
                self._schedules[settings] = self._plan(is_spared, in_jax)
            if planned := self._schedules[settings]:
                results = jax.tree.unflatten(planned[1], planned[0](leaves))
                device = committed_device(leaves)
                return results if in_jax and device is None else jax.device_put(results, device)
        return (self.op.program if is_spared else self.compiled)(*operands)

    def _plan(self, is_spared: bool, in_jax: bool) -> Any:
        planned, lasts = None, False
        if launcher := _launchers[0]():
            inputs = [launcher.variable(x.shape, x.dtype) for x in self.types]
            with contextlib.suppress(Declined), launcher.planning() as steps:
                results, lasts = launcher.plan_eager(self, inputs, is_spared)
                require(launcher.can_run(steps), "a step of it has no kernel")
                outputs, structure = jax.tree.flatten(results)
                require(not in_jax or all(x.size for x in outputs), "a result is empty")
                planned = launcher.schedule(steps, inputs, outputs, in_jax), structure
        if not (lasts or is_spared):
            self.compiled = self.op.program
            self.calls_left = min(self.calls_left, _SLOW_ELEMENTS // self.size)
        return planned


@tuned(result=lambda call, _: call.op.program.eval_shape(*call.structure.unflatten(call.types)))
def whole_program(call: EagerCall, leaves: Sequence[Any]) -> Any:
    return Flattened(call.op.program, call.structure)(*leaves)


def as_eager_kernel(op: EagerOp) -> Callable[..., Any]:
    """The op's program, for operands of one set of types."""
    if jax.default_backend() != "cpu":
        return op.program  # type: ignore[no-any-return]
    call: EagerCall | None = None
    large: list[int] = []  # NumPy operands, which launches read in place even if they are unaligned

    def run(*operands: Any) -> Any:
        nonlocal call
        if is_within_trace() and is_transformed(operands):
            return op.program(*operands)
        if call is None:
            leaves, structure = jax.tree.flatten(operands)
            if not all(isinstance(getattr(x, "dtype", None), np.dtype) for x in leaves):
                return op.program(*operands)
            call = _call_for(op, structure, tuple(map(_type_of, leaves)), x64.value)
            large[:] = [i for i, x in enumerate(operands) if is_worth_lending(x)]
        if is_debugging():
            return as_one_step(op.program.__name__, call.start)(operands)
        spares_copy = large and any(address_of(operands[i]) % ALIGNMENT for i in large)
        if call.calls_left > 0 or spares_copy or _is_spared.get():
            return call.start(operands)
        return call.compiled(*operands)

    return run


def expanded_size(shape: Any) -> int:
    """Of a shape or a count, if there is one."""
    size = math.prod(shape) if isinstance(shape, Sequence) else shape
    return abs(size) if isinstance(size, int) else 0


@functools.lru_cache(maxsize=1024)
def _call_for(op: EagerOp, structure: Any, types: Any, _: bool) -> EagerCall:
    return EagerCall(op, structure, [ShapeDtypeStruct(*x[:2], weak_type=x[2]) for x in types])


def _type_of(x: Any) -> tuple[Any, ...]:
    return x.shape, canonical(x.dtype), getattr(x, "weak_type", False)


def _is_on_one_cpu(x: Any) -> bool:
    if isinstance(x, Array):
        return isinstance(x.device, jax.Device)
    return type(x) is np.ndarray and x.dtype == canonical(x.dtype)


def _is_alone() -> bool:
    return not jax.config.jax_disable_jit and jax.sharding.get_abstract_mesh().empty
