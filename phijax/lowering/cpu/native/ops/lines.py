"""Moves between contiguous lines, and vectors that have one lane for each line."""

from collections.abc import Iterator
from typing import NamedTuple

from phijax.lowering.cpu.native.language import (
    Int,
    IntLike,
    Pointer,
    Var,
    as_int,
    local,
    loop,
    minimum,
    routine,
    select,
    transpose,
    vectors,
    width,
)


class Lines(NamedTuple):
    """`total` lines of `size` floats. The last one stands in for the lanes beyond."""

    start: Pointer
    stride: IntLike
    total: IntLike
    size: IntLike

    def of_lanes(self) -> list[Pointer]:
        return [self.start + minimum(i, self.total - 1) * self.stride for i in range(width())]


class Places(NamedTuple):
    """Vector `i` is at `start + i % period * step + i // period * jump`."""

    start: Pointer
    period: IntLike
    step: IntLike
    jump: IntLike


class _Cursor:
    """Visits the places in turn, with no division."""

    def __init__(self, places: Places) -> None:
        self._places, self._turn, self._offset = places, Var(0), Var(0)
        self._wrap = as_int(places.jump) - (places.period - 1) * places.step

    def next(self) -> Pointer:
        offset, turn = self._offset.value, self._turn.value + 1
        wraps = turn.equals(self._places.period)
        self._turn.value = select(wraps, 0, turn)
        self._offset.value = offset + select(wraps, self._wrap, self._places.step)
        return self._places.start + offset


def _each_lane(count: Int | None) -> Iterator[IntLike]:
    return iter(range(width())) if count is None else loop(count)


@routine
def from_lines(lines: Lines, places: Places) -> None:
    sources, cursor, tile = lines.of_lanes(), _Cursor(places), local(width() ** 2)
    for i, count in vectors(lines.size):
        values = transpose([source.load(i, count) for source in sources])
        if count is not None:
            for j, value in enumerate(values):
                tile[j * width()] = value
        for lane in _each_lane(count):
            cursor.next()[0] = values[lane] if isinstance(lane, int) else tile[lane * width()]


@routine
def to_lines(lines: Lines, places: Places) -> None:
    targets, cursor, tile = lines.of_lanes(), _Cursor(places), local(width() ** 2)
    for i, count in vectors(lines.size):
        if count is not None:
            for lane in loop(count):
                tile[lane * width()] = cursor.next()[0]
        values = [cursor.next()[0] if count is None else tile[j * width()] for j in range(width())]
        # In reverse, so that a line's own lane is written after those that it stood in for.
        for target, value in zip(targets[::-1], transpose(values)[::-1], strict=True):
            target.store(i, value, count)
