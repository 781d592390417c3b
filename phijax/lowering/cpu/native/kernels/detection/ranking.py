"""The best scores above a floor. A heap holds the best so far, and most vectors never reach it."""

from phijax.core.variants import require
from phijax.definitions.suppression import Ranking, best_above
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.reduce.heaps import push, replace_least, sort_negated
from phijax.lowering.cpu.native.kernels.reduce.sorting import POSITIONS, contenders, word_of

_CYCLES_PER_SCORE = 1


@nl.kernel
def _rank(
    task: nl.Task, scores: nl.Buffer, floors: nl.Buffer, positions: nl.Buffer, counts: nl.Buffer
) -> None:
    (images, classes, length), slots = scores.shape, positions.shape[2]
    heap = task.scratch.view("int64")
    for group in nl.loop(*task.share(images * classes)):
        row, best = scores + group * length, positions + group * slots
        size, bar = nl.Var(0), nl.Var(floors.broadcast(group % classes))
        for i in contenders(row, nl.as_int(0), length, lambda: bar.value, descending=True):
            with nl.when((row.broadcast(i) > bar.value).any()):
                key = -word_of(row, i, 1, descending=True)
                for is_full in nl.branch(size.value.equals(slots)):
                    (replace_least if is_full else push)(heap, size.value, key)
                size.value = nl.minimum(size.value + 1, slots)
                with nl.when(size.value.equals(slots)):
                    bar.value = row.broadcast(-heap.read(0) % POSITIONS)
        counts.write(group, size.value)
        sort_negated(heap, size.value)
        for i in nl.loop(slots):
            best.write(i, nl.select(i < size.value, heap.read(i) % POSITIONS, 0))


@nl.planner(best_above)
def _best_above(result: Ranking, scores: nl.Tensor, floors: nl.Tensor, slots: int) -> Ranking:
    require(scores.shape[2] < POSITIONS, "the rows are too long")
    tasks = nl.count_tasks(result.counts.size, scores.size * _CYCLES_PER_SCORE)
    return _rank(scores, floors, out=result, tasks=tasks, scratch=2 * slots)
