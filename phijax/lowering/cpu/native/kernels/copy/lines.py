"""Moves between contiguous lines, and vectors that have one lane for each line."""

from collections.abc import Iterator
from typing import NamedTuple

from phijax.lowering.cpu.native import language as nl


class Lines(NamedTuple):
    """`total` lines of `size` elements. The last one stands in for the lanes beyond."""

    start: nl.Pointer
    stride: nl.IntLike
    total: nl.IntLike
    size: nl.IntLike

    def of_lanes(self) -> list[nl.Pointer]:
        return [self.start + nl.minimum(i, self.total - 1) * self.stride for i in range(nl.width())]


class Places(NamedTuple):
    """Vector `i` is at `start + i % period * step + i // period * jump`."""

    start: nl.Pointer
    period: nl.IntLike
    step: nl.IntLike
    jump: nl.IntLike


class _Cursor:
    """Visits the places in turn, with no division."""

    def __init__(self, places: Places) -> None:
        self._places, self._turn, self._offset = places, nl.Var(0), nl.Var(0)
        self._wrap = nl.as_int(places.jump) - (places.period - 1) * places.step

    def next(self) -> nl.Pointer:
        offset, turn = self._offset.value, self._turn.value + 1
        wraps = turn.equals(self._places.period)
        self._turn.value = nl.select(wraps, 0, turn)
        self._offset.value = offset + nl.select(wraps, self._wrap, self._places.step)
        return self._places.start + offset


def _each_lane(count: nl.Int | None) -> Iterator[nl.IntLike]:
    return iter(range(nl.width())) if count is None else nl.loop(count)


@nl.routine
def from_lines(lines: Lines, places: Places) -> None:
    sources, cursor = lines.of_lanes(), _Cursor(places)
    tile = nl.local(nl.width() ** 2, lines.start.dtype)
    for i, count in nl.vectors(lines.size):
        values = nl.transpose([source.load(i, count) for source in sources])
        if count is not None:
            for j, value in enumerate(values):
                tile[j * nl.width()] = value
        for lane in _each_lane(count):
            cursor.next()[0] = values[lane] if isinstance(lane, int) else tile[lane * nl.width()]


@nl.routine
def to_lines(lines: Lines, places: Places) -> None:
    targets, cursor = lines.of_lanes(), _Cursor(places)
    tile = nl.local(nl.width() ** 2, lines.start.dtype)
    for i, count in nl.vectors(lines.size):
        if count is not None:
            for lane in nl.loop(count):
                tile[lane * nl.width()] = cursor.next()[0]
        values = [
            cursor.next()[0] if count is None else tile[j * nl.width()] for j in range(nl.width())
        ]
        # In reverse, so that a line's own lane is written after those that it stood in for.
        for target, value in zip(targets[::-1], nl.transpose(values)[::-1], strict=True):
            target.store(i, value, count)
