"""Runs launches with no tracing and no compilation, in memory of its own.

XLA still dispatches them, on its own threads: one jitted program runs any table of launches.
"""

import bisect
import collections
import functools
import math
import struct
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct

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
from phijax.lowering.cpu.native.runtime.pages import has_huge_pages

_LARGE = 2**19  # bytes of a result, from which it pays to take memory that is still in the cache


@functools.lru_cache(256)
def _as_operand(address: int, is_committed: bool = True) -> Array:
    with eager_context():
        device = jax.local_devices(backend="cpu")[0] if is_committed else None
        return jax.device_put(np.array([address], np.int64).view(np.uint32), device)  # type: ignore[no-any-return]


@functools.lru_cache(1024)
def _program_for(*types: ShapeDtypeStruct) -> Any:
    return jax.jit(jax.ffi.ffi_call(str(runtime()), types))


@functools.cache
def _program() -> Any:
    call = _program_for(ShapeDtypeStruct((), np.uint32))
    with ThreadPoolExecutor(1) as fresh:  # It is outside the caller's mesh and trace.
        compiled = fresh.submit(lambda: call.lower(_as_operand(0)).compile()).result()
    return jax.disable_jit(False)(compiled)


class Arenas:
    """Memory for temporaries, which stays mapped from call to call, and is freed with its owner.

    Each of the calls that run at the same time has an arena. One that a call needs more than
    `most_kept` bytes of is freed at once.
    """

    def __init__(self, most_kept: float = math.inf) -> None:
        self._idle: collections.deque[tuple[HostArray, int]] = collections.deque()
        self._most_kept = most_kept

    def run(self, program: Any, words: list[int], size: int, is_committed: bool = True) -> Any:
        """An arena starts with the program's mailbox: the words, and two more bases."""
        head = ALIGNMENT * (len(words) // 8 + 2)
        try:
            memory, start = self._idle.pop()
        except IndexError:
            memory, start = aligned_bytes(0), 0
        if head + size > memory.nbytes:  # Untouched pages cost nothing.
            memory = aligned_bytes(head + size + size // 2)
            start = address_of(memory)
        struct.pack_into(f"{len(words) + 2}q", memory.data, 0, *words, start + head, 0)
        results = program(_as_operand(start, is_committed))
        try:
            results[0].block_until_ready()
        except KeyboardInterrupt:
            results[0].block_until_ready()  # The kernels still use memory that would be freed.
            raise
        if size <= self._most_kept:
            self._idle.append((memory, start))
        return results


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
        self._made = [x for x in dict.fromkeys(y.storage for y in outputs) if x not in storages]
        places = {x: (slot, 0) for slot, x in enumerate(self._made + storages)}
        arena = len(self._made + storages)  # That slot is followed by one for plain addresses.
        self._outputs = [(places[x.storage][0], x.shape, x.dtype) for x in outputs]
        self._sizes = [x.size * has_huge_pages() for x in self._made]
        self._constants: list[HostArray] = []
        self._arena_size = _lay_out(launches, places, arena)
        words: list[int] = []
        for launch in launches:
            own: list[int] = []
            for x in launch.operands + launch.results:
                own += places.get(x.storage) or (arena + 1, self._keep(x.storage))
            parameters = launch.parameters(own)
            words += launch.code.task, len(parameters), *parameters
        self._table = np.array([*words, 0], np.int64)
        self._address = address_of(self._table)

    def _keep(self, storage: Storage) -> int:
        if not storage.address:
            storage.array = np.ascontiguousarray(storage.array)
            storage.address = address_of(storage.array)
        self._constants.append(storage.array)
        return storage.address

    def __call__(self, inputs: Sequence[Any], arenas: Arenas) -> list[HostArray]:
        if any(x.size >= _LARGE for x in self._made):
            # JAX frees the NumPy memory of a dropped result only in a call such as this one.
            jax.block_until_ready([_as_operand(0)] * 2)
        made = (aligned_bytes(x.size) if x.array is None else x.array for x in self._made)
        arrays = [np.ascontiguousarray(x) for x in (*made, *inputs)]
        if len(self._table) > 1:
            arenas.run(_program(), [self._address, 0, *map(address_of, arrays)], self._arena_size)
        return [
            arrays[i].reshape(-1).view(dtype).reshape(shape) for i, shape, dtype in self._outputs
        ]

    def in_jax(self, inputs: Sequence[Any], arenas: Arenas) -> Any:
        """Compiles a program that allocates the outputs, none of which may share its memory."""
        arrays = [np.ascontiguousarray(x) for x in inputs]
        words = [self._address, len(self._sizes), *self._sizes, *map(address_of, arrays)]
        return arenas.run(self._own_program, words, self._arena_size, is_committed=False)

    @functools.cached_property
    def _own_program(self) -> Any:
        return _program_for(*(ShapeDtypeStruct(*x[1:]) for x in self._outputs))


def _lay_out(launches: Sequence[Launch], places: dict[Storage, tuple[int, int]], slot: int) -> int:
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
            places[storage], size = (slot, start), max(size, start + length)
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
