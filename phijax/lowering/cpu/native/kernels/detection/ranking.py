"""The best scores above a floor. A heap holds the best so far, and most vectors never reach it."""

import math

from phijax.core.variants import require
from phijax.definitions.suppression import Ranking, best_above
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.reduce.heaps import push, replace_least

_CYCLES_PER_SCORE = 1


def _key(scores: nl.Pointer, position: nl.Int) -> nl.Int:
    """An integer that is greater for a greater score, or else for an earlier position."""
    bits = scores.view("int32").read(position)
    return nl.select(bits < 0, -(2**31) - bits, bits) * 2**32 + (2**32 - 1 - position)


def _position(key: nl.Int) -> nl.Int:
    return 2**32 - 1 - key % 2**32


@nl.kernel
def _rank(
    task: nl.Task, scores: nl.Buffer, floors: nl.Buffer, positions: nl.Buffer, counts: nl.Buffer
) -> None:
    (images, classes, length), slots, heap = (
        scores.shape,
        positions.shape[2],
        task.scratch.view("int64"),
    )
    for group in nl.loop(*task.share(images * classes)):
        row, best = scores + group * length, positions + group * slots
        size, bar = nl.Var(0), nl.Var(floors.broadcast(group % classes))
        for start in nl.loop(0, length, nl.width()):
            is_near = (row.load(start, length - start, -math.inf) > bar.value).any()
            for i in nl.loop(
                start, nl.select(is_near, nl.minimum(start + nl.width(), length), start)
            ):
                with nl.when((row.broadcast(i) > bar.value).any()):
                    for is_full in nl.branch(size.value.equals(slots)):
                        (replace_least if is_full else push)(heap, size.value, _key(row, i))
                    size.value = nl.minimum(size.value + 1, slots)
                    with nl.when(size.value.equals(slots)):
                        bar.value = row.broadcast(_position(heap.read(0)))
        counts.write(group, size.value)
        nl.fill(best + size.value, slots - size.value)
        for _ in nl.loop_while(lambda: size.value > 0):  # noqa: B023
            size.value -= 1
            best.write(size.value, _position(heap.read(0)))
            replace_least(heap, size.value, heap.read(size.value))


@nl.planner(best_above)
def _best_above(result: Ranking, scores: nl.Tensor, floors: nl.Tensor, slots: int) -> Ranking:
    require(scores.shape[2] < 2**31, "the rows are too long")
    tasks = nl.count_tasks(result.counts.size, scores.size * _CYCLES_PER_SCORE)
    return _rank(scores, floors, out=result, tasks=tasks, scratch=2 * slots)
