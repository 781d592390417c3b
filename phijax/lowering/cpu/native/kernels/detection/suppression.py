"""Non-maximum suppression. Each candidate meets a vector of earlier boxes at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from phijax.core.variants import require
from phijax.definitions.suppression import Decayed, Ranking, greedy_choice, matrix_decay
from phijax.lowering.cpu.native import language as nl

_CYCLES_PER_SLOT = 20
_COLUMNS = 6  # of scratch: a box's fields, and its largest overlap
_EXACT_IN_FLOAT32 = 1 << 24


class _Box(NamedTuple):
    left: nl.Vector
    top: nl.Vector
    right: nl.Vector
    bottom: nl.Vector
    area: nl.Vector


def _read_box(corners: nl.Pointer, pixel: nl.Vector) -> _Box:
    left, top, right, bottom = (corners.broadcast(i) for i in range(4))
    across, down = right - left, bottom - top
    area = nl.select((across < 0.0) | (down < 0.0), 0.0, (across + pixel) * (down + pixel))
    return _Box(left, top, right, bottom, area)


def _overlap(a: _Box, b: _Box, pixel: nl.Vector, is_jaccard: bool) -> nl.Vector:
    across = nl.minimum(a.right, b.right) - nl.maximum(a.left, b.left)
    down = nl.minimum(a.bottom, b.bottom) - nl.maximum(a.top, b.top)
    if is_jaccard:
        is_apart = (b.left > a.right) | (b.top > a.bottom) | (b.right < a.left) | (b.bottom < a.top)
    else:
        is_apart = (across < 0.0) | (down < 0.0)
    # The `select` also rounds the product before the sum, so that equal boxes give exactly 1.
    shared = nl.select(is_apart, 0.0, (across + pixel) * (down + pixel))
    union = a.area + b.area - shared
    return nl.select(is_apart if is_jaccard else union.equals(0.0), 0.0, shared / union)


class _Earlier:
    """Boxes in scratch, a column for each field."""

    def __init__(self, scratch: nl.Pointer, slots: nl.Int) -> None:
        room = nl.round_up(slots, nl.width())
        *self._columns, self.worst = (scratch + i * room for i in range(_COLUMNS))

    def __getitem__(self, start: nl.Int) -> _Box:
        return _Box(*(column[start] for column in self._columns))

    def __setitem__(self, slot: nl.Int, box: _Box) -> None:
        for column, field in zip(self._columns, box, strict=True):
            column.store_first(slot, field)


def _each_class(
    task: nl.Task, boxes: nl.Buffer, positions: nl.Buffer
) -> Iterator[tuple[nl.Int, nl.Pointer]]:
    """The number of each class of each image, and its boxes."""
    (images, classes, _), (_, sets, length, _) = positions.shape, boxes.shape
    for group in nl.loop(*task.share(images * classes)):
        yield group, boxes + (group // classes * sets + group % sets) * length * 4


def _is_suppressed(
    box: _Box,
    earlier: _Earlier,
    size: nl.Int,
    threshold: nl.Vector,
    pixel: nl.Vector,
    is_jaccard: bool,
) -> nl.Bool:
    start, is_hit = nl.Var(0), nl.Var(nl.Bool("false"))
    for _ in nl.loop_while(lambda: (start.value < size) & ~is_hit.value):
        is_clear = _overlap(earlier[start.value], box, pixel, is_jaccard) <= threshold
        is_hit.value = (nl.first_lanes(size - start.value) & ~is_clear).any()
        start.value += nl.width()
    return is_hit.value


@nl.kernel
def _choose(
    task: nl.Task,
    boxes: nl.Buffer,
    positions: nl.Buffer,
    counts: nl.Buffer,
    numbers: nl.Buffer,
    kept: nl.Buffer,
    kept_counts: nl.Buffer,
    *,
    pixel: nl.Vector,
    is_jaccard: bool,
) -> None:
    slots, eta = kept.shape[2], numbers.broadcast(1)
    earlier = _Earlier(task.scratch, slots)
    for group, corners in _each_class(task, boxes, positions):
        turn, size, threshold = nl.Var(0), nl.Var(0), nl.Var(numbers.broadcast(0))
        count = counts.read(group)
        for _ in nl.loop_while(lambda: (turn.value < count) & (size.value < slots)):
            position = positions.read(group * positions.shape[2] + turn.value)
            box, bar = _read_box(corners + position * 4, pixel), threshold.value
            with nl.when(~_is_suppressed(box, earlier, size.value, bar, pixel, is_jaccard)):
                earlier[size.value] = box
                kept.write(group * slots + size.value, position)
                threshold.value = nl.select((eta < 1.0) & (bar > 0.5), bar * eta, bar)
                size.value += 1
            turn.value += 1
        kept_counts.write(group, size.value)
        nl.fill(kept + (group * slots + size.value), slots - size.value)


class _Largest:
    """The largest of the values that are offered above `lowest`, and the first slot that has it."""

    def __init__(self, lowest: float, own: nl.Int) -> None:
        self._values, self._slots = nl.Var(lowest), nl.Var(own.to_vector())

    def offer(self, values: nl.Vector, slots: nl.Vector, is_counted: nl.Mask) -> None:
        wins = is_counted & (values > self._values.value)
        self._values.value = nl.select(wins, values, self._values.value)
        self._slots.value = nl.select(wins, slots, self._slots.value)

    def result(self) -> tuple[nl.Vector, nl.Int]:
        largest = self._values.value.max()
        slots = nl.select(self._values.value.equals(largest), self._slots.value, math.inf)
        return largest, slots.reduce(nl.minimum).to_int()


@nl.kernel
def _decay(
    task: nl.Task,
    boxes: nl.Buffer,
    scores: nl.Buffer,
    positions: nl.Buffer,
    counts: nl.Buffer,
    sigma: nl.Buffer | None,
    lowered: nl.Buffer,
    rivals: nl.Buffer,
    nearest: nl.Buffer,
    *,
    pixel: nl.Vector,
) -> None:
    """The harm that a box does is minus its factor, or minus the logarithm of a Gaussian one."""
    slots = positions.shape[2]
    earlier = _Earlier(task.scratch, slots)
    for group, corners in _each_class(task, boxes, positions):
        count, first = counts.read(group), group * slots
        for slot in nl.loop(count):
            position = positions.read(first + slot)
            box = _read_box(corners + position * 4, pixel)
            closeness, harm = _Largest(0.0, slot), _Largest(0.0 if sigma else -1.0, slot)
            for start in nl.loop(0, slot, nl.width()):
                overlap, worst = _overlap(earlier[start], box, pixel, True), earlier.worst[start]
                if sigma:
                    harms = (overlap - worst) * (overlap + worst) * sigma.broadcast(0)
                else:
                    harms = nl.select(worst.equals(1.0), -1.0, (overlap - 1.0) / (1.0 - worst))
                others = nl.lane_numbers() + start.to_vector()
                is_earlier = nl.first_lanes(slot - start)
                closeness.offer(overlap, others, is_earlier)
                harm.offer(harms, others, is_earlier)
            (worst, closest), (most, rival) = closeness.result(), harm.result()
            earlier[slot] = box
            earlier.worst.store_first(slot, worst)
            score = scores.broadcast(group * scores.shape[2] + position)
            lowered.store_first(first + slot, score * (nl.exp(-most) if sigma else -most))
            rivals.write(first + slot, rival)
            nearest.write(first + slot, closest)
        for result, spare in ((lowered, -math.inf), (rivals, 0.0), (nearest, 0.0)):
            nl.fill(result + (first + count), slots - count, spare)


def _tasks(positions: nl.Tensor, counts: nl.Tensor) -> int:
    return nl.count_tasks(counts.size, positions.size * _CYCLES_PER_SLOT)


@nl.planner(greedy_choice)
def _greedy_choice(
    result: Ranking,
    boxes: nl.Tensor,
    positions: nl.Tensor,
    counts: nl.Tensor,
    numbers: nl.Tensor,
    slots: int,
    pixel: float | None,
) -> Ranking:
    return _choose(
        *(boxes, positions, counts, numbers),
        out=result,
        tasks=_tasks(positions, counts),
        scratch=_COLUMNS * nl.round_up(slots, nl.width()),
        pixel=pixel or 0.0,
        is_jaccard=pixel is not None,
    )


@nl.planner(matrix_decay)
def _matrix_decay(
    result: Decayed,
    boxes: nl.Tensor,
    scores: nl.Tensor,
    positions: nl.Tensor,
    counts: nl.Tensor,
    sigma: nl.Tensor | None,
    pixel: float,
) -> Decayed:
    require(positions.shape[2] <= _EXACT_IN_FLOAT32, "the candidates are too many")
    return _decay(
        *(boxes, scores, positions, counts, sigma),
        out=result,
        tasks=_tasks(positions, counts),
        scratch=_COLUMNS * nl.round_up(positions.shape[2], nl.width()),
        pixel=pixel,
    )
