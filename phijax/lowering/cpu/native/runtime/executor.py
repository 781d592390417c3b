"""Runs launches with no tracing and no compilation, in memory of its own.

XLA still dispatches them, on its own threads: one jitted program runs any table of launches.
"""

import bisect
import collections
import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import jax
import numpy as np
from jax import Array

from phijax.core.conversion import ALIGNMENT, address_of, aligned_bytes
from phijax.core.dtypes import HostArray
from phijax.core.transforms import eager_context
from phijax.lowering.cpu.native.runtime.launches import (
    Launch,
    Storage,
    Tensor,
    as_tensor,
    needed_for,
    planning,
)
from phijax.lowering.cpu.native.runtime.loading import runtime

_ABSOLUTE, _ARENA = 0, 1  # the first slots; those of inputs and outputs follow
_LARGE = 2**19  # bytes of results, for which it matters whether their memory is in the cache


@functools.lru_cache(16)
def _on_cpu(address: int) -> Array:
    with eager_context():
        words = np.array([address], np.int64).view(np.uint32)
        return jax.device_put(words, jax.local_devices(backend="cpu")[0])  # type: ignore[no-any-return]


@functools.cache
def _program() -> Any:
    call = jax.jit(jax.ffi.ffi_call(str(runtime()), jax.ShapeDtypeStruct((), np.uint32)))
    with ThreadPoolExecutor(1) as fresh:  # It is outside the caller's mesh and trace.
        return fresh.submit(lambda: call.lower(_on_cpu(0)).compile()).result()


def _free_dropped_results() -> None:
    """JAX lets go of a dropped array's NumPy memory only in a later call, such as this wait."""
    jax.block_until_ready([_on_cpu(0)] * 2)


class Arena:
    """Memory for temporaries, which stays mapped from call to call. One call uses it at a time."""

    def __init__(self) -> None:
        self._memory, self._mailbox = aligned_bytes(0), np.empty(0, np.int64)

    def run(self, table: HostArray, size: int, arrays: Sequence[HostArray]) -> None:
        if size > len(self._memory):
            self._memory = aligned_bytes(size + size // 2)  # Untouched pages cost nothing.
        words = [address_of(table), 0, address_of(self._memory), *map(address_of, arrays)]
        if len(words) > len(self._mailbox):
            self._mailbox = np.empty(2 * len(words), np.int64)
            self._operand = _on_cpu(address_of(self._mailbox))
        self._mailbox[: len(words)] = words
        with jax.disable_jit(False):
            done = _program()(self._operand)
        try:
            done.block_until_ready()
        except KeyboardInterrupt:
            done.block_until_ready()  # The kernels still use memory that would be freed.
            raise


class Arenas:
    """One for each of the calls that run at the same time. They are freed with their owner.

    One that a call needs more than `most_kept` bytes of is freed at once.
    """

    def __init__(self, most_kept: float = math.inf) -> None:
        self._idle: collections.deque[Arena] = collections.deque()
        self._most_kept = most_kept

    def run(self, table: HostArray, size: int, arrays: Sequence[HostArray]) -> None:
        try:
            arena = self._idle.pop()
        except IndexError:
            arena = Arena()
        arena.run(table, size, arrays)
        if size <= self._most_kept:
            self._idle.append(arena)


class Schedule:
    """Launches with a place for each of their tensors, ready to run any number of times.

    Each call brings arrays for the `inputs`, and gets new ones for the `outputs`. Any other storage
    that has an array is a constant.
    """

    def __init__(
        self, launches: Sequence[Launch], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        launches = needed_for(outputs, launches)  # An array may be made only for its shape.
        storages = [x.storage for x in inputs]
        made = [x for x in dict.fromkeys(y.storage for y in outputs) if x not in storages]
        places = {x: (slot, 0) for slot, x in enumerate(storages + made, _ARENA + 1)}
        self._made, self._is_large = made, sum(x.size for x in made) >= _LARGE
        self._outputs = [(places[x.storage][0] - _ARENA - 1, x.shape, x.dtype) for x in outputs]
        self._constants: list[HostArray] = []
        self._arena_size = _lay_out(launches, places)
        words: list[int] = []
        for launch in launches:
            own: list[int] = []
            for x in launch.operands + launch.results:
                own += places.get(x.storage) or self._keep(x.storage)
            parameters = launch.parameters(own)
            words += launch.code.task, len(parameters), *parameters
        self._table = np.array([*words, 0], np.int64)

    def _keep(self, storage: Storage) -> tuple[int, int]:
        if not storage.address:
            storage.array = np.ascontiguousarray(storage.array)
            storage.address = address_of(storage.array)
        self._constants.append(storage.array)
        return _ABSOLUTE, storage.address

    def __call__(self, inputs: Sequence[Any], arenas: Arenas) -> list[HostArray]:
        if self._is_large:
            _free_dropped_results()
        made = (aligned_bytes(x.size) if x.array is None else x.array for x in self._made)
        arrays = [np.ascontiguousarray(x) for x in (*inputs, *made)]
        if len(self._table) > 1:
            arenas.run(self._table, self._arena_size, arrays)
        return [
            arrays[i].reshape(-1).view(dtype).reshape(shape) for i, shape, dtype in self._outputs
        ]


def _lay_out(launches: Sequence[Launch], places: dict[Storage, tuple[int, int]]) -> int:
    """Gives each temporary the lowest free place in the arena, and gives the arena's size."""
    last_use = {x.storage: i for i, own in enumerate(launches) for x in own.operands}
    taken: list[tuple[int, int, int]] = []  # by address: the start, the end and the last use
    size = 0
    for i, launch in enumerate(launches):
        taken = [own for own in taken if own[2] >= i]
        for storage in (x.storage for x in launch.results if x.storage not in places):
            start, length = 0, storage.size + -storage.size % ALIGNMENT
            for begin, end, _ in taken:
                if begin - start >= length:
                    break
                start = end
            bisect.insort(taken, (start, start + length, last_use.get(storage, i)))
            places[storage], size = (_ARENA, start), max(size, start + length)
    return size


SHARED = Arenas(most_kept=2**24)
"""For the plans that no model owns."""


def execute(planner: Callable[..., Any], *arrays: HostArray | Array) -> Any:
    """Plans for these arrays, and runs at once. The results are NumPy's."""
    inputs = [as_tensor(x) for x in arrays]
    with planning() as plan:
        outputs, tree = jax.tree.flatten(planner(*inputs))
    with eager_context():
        results = Schedule(cast(list[Launch], plan), inputs, outputs)(arrays, SHARED)
    return jax.tree.unflatten(tree, results)
