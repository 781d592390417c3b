"""Loops, conditions and mutable variables. A body is traced once, and runs as often as it says."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar, overload

from phijax.lowering.cpu.native.ir.builder import current, emit, new_label, stack_slot, statement
from phijax.lowering.cpu.native.ir.values import (
    Bool,
    Int,
    IntLike,
    Value,
    Vector,
    as_int,
    as_vector,
    ceil_div,
    clamp,
    maximum,
    minimum,
    select,
)

T = TypeVar("T", bound=Value)


class Var(Generic[T]):
    """A variable that outlives a loop's trip or a branch, as in `total.value += x`.

    Python's integer makes it an `Int`, and a float a `Vector`. It ends up in a register.
    """

    @overload
    def __init__(self: "Var[Int]", initial: int) -> None: ...
    @overload
    def __init__(self: "Var[Vector]", initial: float) -> None: ...
    @overload
    def __init__(self, initial: T) -> None: ...
    def __init__(self, initial: Any) -> None:
        if not isinstance(initial, Value):
            initial = as_int(initial) if isinstance(initial, int) else as_vector(initial)
        self._initial: T = initial
        self._slot = stack_slot(initial.type)
        self.value = initial

    @property
    def value(self) -> T:
        return self._initial.like(emit(f"load {self._initial.type}, ptr {self._slot}"))

    @value.setter
    def value(self, value: T) -> None:
        statement(f"store {value.type} {value.name}, ptr {self._slot}")


def _jump(label: str, then: str) -> None:
    statement(f"br label %{label}\n{then}:")


def _fork(condition: Bool, yes: str, no: str) -> None:
    statement(f"br i1 {condition.name}, label %{yes}, label %{no}\n{yes}:")


def loop_while(condition: Callable[[], Bool]) -> Iterator[None]:
    """`for _ in loop_while(lambda: ...)` is a `while`."""
    body, end = new_label(), new_label()
    _fork(condition(), body, end)
    yield
    statement(f"br i1 {condition().name}, label %{body}, label %{end}\n{end}:")


def loop(start: IntLike, stop: IntLike | None = None, step: IntLike = 1) -> Iterator[Int]:
    """`range` at run time, with a positive step. Python's `break` and `continue` do not apply."""
    first, last = (0, start) if stop is None else (start, stop)
    counter = Var(as_int(first))
    for _ in loop_while(lambda: counter.value < last):
        index = counter.value
        yield index
        counter.value = index + step


@contextlib.contextmanager
def when(condition: Bool) -> Iterator[None]:
    """`with when(condition):` is an `if`."""
    body, end = new_label(), new_label()
    _fork(condition, body, end)
    yield
    _jump(end, end)


def branch(condition: Bool) -> Iterator[bool]:
    """`for holds in branch(condition):` traces its body for True, and again for False."""
    yes, no, end = new_label(), new_label(), new_label()
    _fork(condition, yes, no)
    yield True
    _jump(end, no)
    yield False
    _jump(end, end)


def cases(value: Int, options: Iterable[int]) -> Iterator[int]:
    """Traces the body for each option. The one that equals `value` runs, if there is one."""
    labels, end = {option: new_label() for option in options}, new_label()
    table = " ".join(f"i64 {option}, label %{label}" for option, label in labels.items())
    statement(f"switch i64 {value.name}, label %{end} [{table}]")
    for option, label in labels.items():
        statement(f"{label}:")
        yield option
        statement(f"br label %{end}")
    statement(f"{end}:")


def bisect(size: IntLike, is_before: Callable[[Int], Bool]) -> Int:
    """The first of `range(size)` that is not before, as in a sorted table, or else `size`."""
    low, high = Var(0), Var(as_int(size))
    for _ in loop_while(lambda: low.value < high.value):
        middle = (low.value + high.value) // 2
        goes_up = is_before(middle)
        low.value = select(goes_up, middle + 1, low.value)
        high.value = select(goes_up, high.value, middle)
    return low.value


def vectors(size: IntLike) -> Iterator[tuple[Int, Int | None]]:
    """The offsets of the vectors in `size` elements, each with the `count` for loads and stores.

    The body is traced twice: for whole vectors, with None, and for the rest.
    """
    width = current().width
    rest = as_int(size) % width
    whole = size - rest
    for offset in loop(0, whole, width):
        yield offset, None
    with when(rest > 0):
        yield whole, rest


def overlapping(size: IntLike, step: int) -> Iterator[Int]:
    """The offsets of whole blocks that cover `size >= step`. The last overlaps the one before."""
    last = size - as_int(step)
    for offset in loop(0, size, step):
        yield minimum(offset, last)


def covering_vectors(size: Int) -> Iterator[tuple[Int, Int | None]]:
    """As `vectors`, for a body that may run twice on an element: a partial store is slow on AMD."""
    width = current().width
    for is_long in branch(size >= width):
        if is_long:
            yield from ((offset, None) for offset in overlapping(size, width))
        else:
            yield as_int(0), size


def vector_start(column: IntLike, size: Int) -> Int:
    """Where the vector for this column starts, with the last one moved back."""
    return clamp(size - current().width, 0, column)


def each_pair(start: Int, stop: Int, size: Int) -> Iterator[tuple[Int, Int, Int]]:
    """Each number of a range, with its quotient and remainder by `size`, at no division apiece."""
    for outer in loop(start // size, ceil_div(stop, size)):
        base = outer * size
        for inner in loop(maximum(start - base, 0), minimum(stop - base, size)):
            yield base + inner, outer, inner


def even_blocks(start: Int, stop: Int, most: Int) -> Iterator[tuple[Int, Int]]:
    """The start and size of each block of a range that is not empty."""
    size = ceil_div(stop - start, ceil_div(stop - start, most))
    for first in loop(start, stop, size):
        yield first, minimum(size, stop - first)
