"""Threefry-2x32 with 20 rounds, a counter to each lane. An element's counter is its position."""

import math

from jax import ShapeDtypeStruct

from phijax.core.shapes import Shape
from phijax.core.variants import require
from phijax.definitions.draws import threefry_mask, threefry_split
from phijax.lowering.cpu.native import language as nl

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_MANTISSA = 23  # bits of a uniform number
_CYCLES_PER_VECTOR = 40


def _hash(key: nl.Pointer, first: nl.Vector) -> tuple[nl.Vector, nl.Vector]:
    """Of the counters from `first` on, whose high words are 0."""
    keys = [key.broadcast(0), key.broadcast(1)]
    keys.append(keys[0] ^ keys[1] ^ _PARITY)
    a, b = keys[0], first + nl.lane_numbers("uint32") + keys[1]
    for turn in range(1, 6):
        for bits in _ROTATIONS[(turn - 1) % 2]:
            a += b
            b = (b << bits | b >> 32 - bits) ^ a
        a, b = a + keys[turn % 3], b + (keys[(turn + 1) % 3] + turn)
    return a, b


@nl.kernel
def _draw_mask(
    task: nl.Task,
    key: nl.Pointer,
    p: nl.Pointer,
    rows: nl.Buffer | None,
    y: nl.Pointer,
    *,
    size: nl.Int,
) -> None:
    bar = p.broadcast(0) * 2.0**_MANTISSA
    start = 0 if rows is None else rows.broadcast(0) * (size // rows.shape[0]).to_vector("uint32")
    for i, count in task.own_vectors(size):
        a, b = _hash(key, i.to_vector("uint32") + start)
        y.store(i, bar > nl.convert((a ^ b) >> 32 - _MANTISSA, "float32"), count)


@nl.kernel
def _split_key(task: nl.Task, key: nl.Pointer, y: nl.Pointer) -> None:
    for turn in range(2):
        for i, word in enumerate(_hash(key, nl.as_int(turn).to_vector("uint32"))):
            y.store_first(2 * turn + i, word)


@nl.planner(threefry_mask)
def _threefry_mask(
    result: ShapeDtypeStruct, words: nl.Tensor, p: nl.Tensor, shape: Shape, rows: nl.Tensor | None
) -> nl.Tensor:
    require(p.size == 1, "it is for one probability")
    require(math.prod(shape) <= 2**32, "the counters need two words")
    count = nl.ceil_div(result.size, nl.width())
    tasks = nl.count_tasks(count, count * _CYCLES_PER_VECTOR)
    return _draw_mask(words, p, rows, out=result, tasks=tasks, size=result.size)


@nl.planner(threefry_split, "any")
def _threefry_split(result: ShapeDtypeStruct, words: nl.Tensor) -> nl.Tensor:
    return _split_key(words, out=result, tasks=1)
