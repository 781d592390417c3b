"""The best scores above a floor. A heap holds the best so far, and most vectors never reach it."""

import math

from jax import Array

from phijax.core.variants.registry import require, variant
from phijax.kernels.suppression import Ranking, best_above
from phijax.lowering.cpu.native.language import (
    Buffer,
    Int,
    Pointer,
    Task,
    Var,
    branch,
    count_tasks,
    kernel,
    loop,
    loop_while,
    maximum,
    minimum,
    select,
    vectors,
    when,
    width,
)
from phijax.lowering.cpu.native.layers.strided import require_float32

_CYCLES_PER_SCORE = 1


def fill(x: Pointer, start: Int, stop: Int, value: float) -> None:
    for i, count in vectors(stop - start):
        x.store(start + i, value, count)


def _key(scores: Pointer, position: Int) -> Int:
    """An integer that is greater for a greater score, or else for an earlier position."""
    bits = scores.load_int(position, 32)
    return select(bits < 0, -(2**31) - bits, bits) * 2**32 + (2**32 - 1 - position)


def _position(key: Int) -> Int:
    return 2**32 - 1 - key % 2**32


def _push(heap: Pointer, size: Int, key: Int) -> None:
    hole = Var(size)

    def parent() -> Int:
        return maximum(hole.value - 1, 0) // 2

    heap.store_int(size, key)
    for _ in loop_while(lambda: heap.load_int(parent()) > key):
        heap.store_int(hole.value, heap.load_int(parent()))
        hole.value = parent()
        heap.store_int(hole.value, key)


def _replace_least(heap: Pointer, size: Int, key: Int) -> None:
    """The hole sinks to a leaf, with no branch to mispredict, and the key seldom rises far."""
    hole = Var(0)
    for _ in loop_while(lambda: 2 * hole.value + 1 < size):
        left = 2 * hole.value + 1
        right = minimum(left + 1, size - 1)
        a, b = heap.load_int(left), heap.load_int(right)
        heap.store_int(hole.value, minimum(a, b))
        hole.value = select(b < a, right, left)
    _push(heap, hole.value, key)


@kernel
def _rank(task: Task, scores: Buffer, floors: Buffer, positions: Buffer, counts: Buffer) -> None:
    (images, classes, length), slots, heap = scores.shape, positions.shape[2], task.scratch
    for group in loop(*task.share(images * classes)):
        row, best = scores + group * length, positions + group * slots
        size, bar = Var(0), Var(floors.broadcast(group % classes))
        for start in loop(0, length, width()):
            is_near = (row.load(start, length - start, -math.inf) > bar.value).any()
            for i in loop(start, select(is_near, minimum(start + width(), length), start)):
                with when((row.broadcast(i) > bar.value).any()):
                    for is_full in branch(size.value.equals(slots)):
                        (_replace_least if is_full else _push)(heap, size.value, _key(row, i))
                    size.value = minimum(size.value + 1, slots)
                    with when(size.value.equals(slots)):
                        bar.value = row.broadcast(_position(heap.load_int(0)))
        counts.store_int(group, size.value, 32)
        fill(best, size.value, slots, 0.0)
        for _ in loop_while(lambda: size.value > 0):  # noqa: B023
            size.value -= 1
            best.store_int(size.value, _position(heap.load_int(0)), 32)
            _replace_least(heap, size.value, heap.load_int(size.value))


@variant("native", best_above)
def _best_above(result: Ranking, scores: Array, floors: Array, slots: int) -> Ranking:
    require_float32(scores)
    require(scores.shape[2] < 2**31, "the rows are too long")
    tasks = count_tasks(result.counts.size, scores.size * _CYCLES_PER_SCORE)
    ranking: Ranking = _rank(scores, floors, out=result, tasks=tasks, scratch=2 * slots)
    return ranking
