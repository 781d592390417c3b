"""Non-maximum suppression. Each candidate meets a vector of earlier boxes at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from jax import Array

from phijax.core.variants.registry import require, variant
from phijax.kernels.suppression import Decayed, Ranking, greedy_choice, matrix_decay
from phijax.lowering.cpu.native.detection.ranking import fill
from phijax.lowering.cpu.native.functions import exp
from phijax.lowering.cpu.native.language import (
    Bool,
    Buffer,
    Int,
    Mask,
    Pointer,
    Task,
    Var,
    Vector,
    count_tasks,
    first_lanes,
    kernel,
    lane_numbers,
    loop,
    loop_while,
    maximum,
    minimum,
    round_up,
    select,
    when,
    width,
)
from phijax.lowering.cpu.native.layers.strided import require_float32

_CYCLES_PER_SLOT = 20
_COLUMNS = 6  # of scratch: a box's fields, and its largest overlap
_EXACT_IN_FLOAT32 = 1 << 24


class _Box(NamedTuple):
    left: Vector
    top: Vector
    right: Vector
    bottom: Vector
    area: Vector


def _read_box(corners: Pointer, pixel: Vector) -> _Box:
    left, top, right, bottom = (corners.broadcast(i) for i in range(4))
    across, down = right - left, bottom - top
    area = select((across < 0.0) | (down < 0.0), 0.0, (across + pixel) * (down + pixel))
    return _Box(left, top, right, bottom, area)


def _overlap(a: _Box, b: _Box, pixel: Vector, is_jaccard: bool) -> Vector:
    across = minimum(a.right, b.right) - maximum(a.left, b.left)
    down = minimum(a.bottom, b.bottom) - maximum(a.top, b.top)
    if is_jaccard:
        is_apart = (b.left > a.right) | (b.top > a.bottom) | (b.right < a.left) | (b.bottom < a.top)
    else:
        is_apart = (across < 0.0) | (down < 0.0)
    # The `select` also rounds the product before the sum, so that equal boxes give exactly 1.
    shared = select(is_apart, 0.0, (across + pixel) * (down + pixel))
    union = a.area + b.area - shared
    return select(is_apart if is_jaccard else union.equals(0.0), 0.0, shared / union)


class _Earlier:
    """Boxes in scratch, a column for each field."""

    def __init__(self, scratch: Pointer, slots: Int) -> None:
        room = round_up(slots, width())
        *self._columns, self.worst = (scratch + i * room for i in range(_COLUMNS))

    def __getitem__(self, start: Int) -> _Box:
        return _Box(*(column[start] for column in self._columns))

    def __setitem__(self, slot: Int, box: _Box) -> None:
        for column, field in zip(self._columns, box, strict=True):
            column.store_first(slot, field)


def _each_class(task: Task, boxes: Buffer, positions: Buffer) -> Iterator[tuple[Int, Pointer]]:
    """The number of each class of each image, and its boxes."""
    (images, classes, _), (_, sets, length, _) = positions.shape, boxes.shape
    for group in loop(*task.share(images * classes)):
        yield group, boxes + (group // classes * sets + group % sets) * length * 4


def _is_suppressed(
    box: _Box, earlier: _Earlier, size: Int, threshold: Vector, pixel: Vector, is_jaccard: bool
) -> Bool:
    start, is_hit = Var(0), Var(Bool("false"))
    for _ in loop_while(lambda: (start.value < size) & ~is_hit.value):
        is_clear = _overlap(earlier[start.value], box, pixel, is_jaccard) <= threshold
        is_hit.value = (first_lanes(size - start.value) & ~is_clear).any()
        start.value += width()
    return is_hit.value


@kernel
def _choose(
    task: Task,
    boxes: Buffer,
    positions: Buffer,
    counts: Buffer,
    numbers: Buffer,
    kept: Buffer,
    kept_counts: Buffer,
    *,
    pixel: Vector,
    is_jaccard: bool,
) -> None:
    slots, eta = kept.shape[2], numbers.broadcast(1)
    earlier = _Earlier(task.scratch, slots)
    for group, corners in _each_class(task, boxes, positions):
        turn, size, threshold = Var(0), Var(0), Var(numbers.broadcast(0))
        count = counts.load_int(group, 32)
        for _ in loop_while(lambda: (turn.value < count) & (size.value < slots)):  # noqa: B023
            position = positions.load_int(group * positions.shape[2] + turn.value, 32)
            box, bar = _read_box(corners + position * 4, pixel), threshold.value
            with when(~_is_suppressed(box, earlier, size.value, bar, pixel, is_jaccard)):
                earlier[size.value] = box
                kept.store_int(group * slots + size.value, position, 32)
                threshold.value = select((eta < 1.0) & (bar > 0.5), bar * eta, bar)
                size.value += 1
            turn.value += 1
        kept_counts.store_int(group, size.value, 32)
        fill(kept + group * slots, size.value, slots, 0.0)


class _Largest:
    """The largest of the values that are offered above `lowest`, and the first slot that has it."""

    def __init__(self, lowest: float, own: Int) -> None:
        self._values, self._slots = Var(lowest), Var(own.to_vector())

    def offer(self, values: Vector, slots: Vector, is_counted: Mask) -> None:
        wins = is_counted & (values > self._values.value)
        self._values.value = select(wins, values, self._values.value)
        self._slots.value = select(wins, slots, self._slots.value)

    def result(self) -> tuple[Vector, Int]:
        largest = self._values.value.max()
        slots = select(self._values.value.equals(largest), self._slots.value, math.inf)
        return largest, slots.reduce(minimum).to_int()


@kernel
def _decay(
    task: Task,
    boxes: Buffer,
    scores: Buffer,
    positions: Buffer,
    counts: Buffer,
    sigma: Buffer | None,
    lowered: Buffer,
    rivals: Buffer,
    nearest: Buffer,
    *,
    pixel: Vector,
) -> None:
    """The harm that a box does is minus its factor, or minus the logarithm of a Gaussian one."""
    slots = positions.shape[2]
    earlier = _Earlier(task.scratch, slots)
    for group, corners in _each_class(task, boxes, positions):
        count, first = counts.load_int(group, 32), group * slots
        for slot in loop(count):
            position = positions.load_int(first + slot, 32)
            box = _read_box(corners + position * 4, pixel)
            closeness, harm = _Largest(0.0, slot), _Largest(0.0 if sigma else -1.0, slot)
            for start in loop(0, slot, width()):
                overlap, worst = _overlap(earlier[start], box, pixel, True), earlier.worst[start]
                if sigma:
                    harms = (overlap - worst) * (overlap + worst) * sigma.broadcast(0)
                else:
                    harms = select(worst.equals(1.0), -1.0, (overlap - 1.0) / (1.0 - worst))
                others, is_earlier = lane_numbers() + start.to_vector(), first_lanes(slot - start)
                closeness.offer(overlap, others, is_earlier)
                harm.offer(harms, others, is_earlier)
            (worst, closest), (most, rival) = closeness.result(), harm.result()
            earlier[slot] = box
            earlier.worst.store_first(slot, worst)
            score = scores.broadcast(group * scores.shape[2] + position)
            lowered.store_first(first + slot, score * (exp(-most) if sigma else -most))
            rivals.store_int(first + slot, rival, 32)
            nearest.store_int(first + slot, closest, 32)
        for result, spare in ((lowered, -math.inf), (rivals, 0.0), (nearest, 0.0)):
            fill(result + first, count, slots, spare)


def _tasks(positions: Array, counts: Array) -> int:
    return count_tasks(counts.size, positions.size * _CYCLES_PER_SLOT)


@variant("native", greedy_choice)
def _greedy_choice(
    result: Ranking,
    boxes: Array,
    positions: Array,
    counts: Array,
    numbers: Array,
    slots: int,
    pixel: float | None,
) -> Ranking:
    require_float32(boxes)
    kept: Ranking = _choose(
        *(boxes, positions, counts, numbers),
        out=result,
        tasks=_tasks(positions, counts),
        scratch=_COLUMNS * round_up(slots, width()),
        pixel=pixel or 0.0,
        is_jaccard=pixel is not None,
    )
    return kept


@variant("native", matrix_decay)
def _matrix_decay(
    result: Decayed,
    boxes: Array,
    scores: Array,
    positions: Array,
    counts: Array,
    sigma: Array | None,
    pixel: float,
) -> Decayed:
    require_float32(boxes, scores)
    require(positions.shape[2] <= _EXACT_IN_FLOAT32, "the candidates are too many")
    lowered: Decayed = _decay(
        *(boxes, scores, positions, counts, sigma),
        out=result,
        tasks=_tasks(positions, counts),
        scratch=_COLUMNS * round_up(positions.shape[2], width()),
        pixel=pixel,
    )
    return lowered
