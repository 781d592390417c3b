"""Padding and its gradient, a row at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jax import ShapeDtypeStruct

from phijax.core.variants import require
from phijax.definitions.pad import PadMode, Widths, pad_axes, padded_axes
from phijax.definitions.unpad import unpad_axes
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.strided import SMALL
from phijax.lowering.cpu.native.runtime.launches import can_fuse

_OUTER_AXES = 4
_MIN_ROW, _MOST_BORDERS = 8, 4096
_MOST_TERMS = 512  # of one element of a gradient, which are added one after another


class _Axis(NamedTuple):
    before: nl.Int
    size: nl.Int
    padded: nl.Int

    def holds(self, position: nl.Int) -> nl.Bool:
        return (position - self.before).is_index_of(self.size)

    def source(self, position: nl.Int, mode: PadMode) -> nl.Int:
        """The element that a position of the padded axis has."""
        own = position - self.before
        if mode == "circular":
            wrapped = nl.Var(own)
            with nl.when(~self.holds(position)):
                wrapped.value = (own + self.before * self.size) % self.size
            return wrapped.value
        nearest = nl.clamp(own, 0, self.size - 1)
        return 2 * nearest - own if mode == "reflect" else nearest

    def positions(self, i: nl.Int, mode: PadMode) -> Iterator[nl.Int]:
        """Loops over the positions of the padded axis that have element `i`."""
        before, last, own = self.before, self.size - 1, self.before + i
        if mode == "circular":
            yield from nl.loop(own % self.size, self.padded, self.size)
        elif mode == "replicate":
            yield from nl.loop(nl.select(i > 0, own, 0), nl.select(i < last, own + 1, self.padded))
        else:
            position = nl.Var(nl.select(i <= before, before - i, own))
            for _ in nl.loop_while(lambda: position.value < self.padded):
                yield position.value
                mirrored = nl.select(
                    position.value < before + last, own + 2 * (last - i), self.padded
                )
                position.value = nl.select(position.value < before, own, mirrored)


class _Rows(NamedTuple):
    """The `last` padded axis has cells of `inner` elements. With those it makes a row."""

    outer: tuple[_Axis, ...]
    last: _Axis
    inner: nl.Int

    def list_borders(self, table: nl.Pointer, mode: PadMode) -> nl.Int:
        """Writes the offsets of each border cell and of its source, and gives their count."""
        last = self.last
        for i in nl.loop(count := last.padded - last.size):
            position = nl.select(i < last.before, i, i + last.size)
            table.write(2 * i, position * self.inner)
            table.write(2 * i + 1, last.source(position, mode) * self.inner)
        return count


def _own_rows(
    task: nl.Task, sizes: Sequence[nl.Int]
) -> Iterator[tuple[list[nl.Int], nl.Int, nl.Int, nl.Int]]:
    """This task's rows, plane by plane: its indices, its first row, and a range within it."""
    *leading, rows = sizes
    start, stop = task.share(math.prod(leading, start=rows))
    for plane in nl.loop(start // rows, nl.ceil_div(stop, rows)):
        indices, rest, first = [], plane, plane * rows
        for size in reversed(leading):
            indices.append(rest % size)
            rest //= size
        yield indices[::-1], first, nl.maximum(start - first, 0), nl.minimum(stop - first, rows)


def _add_run(x: nl.Pointer, y: nl.Pointer, size: nl.Int) -> None:
    for i, count in nl.vectors(size):
        y.store(i, y.load(i, count) + x.load(i, count), count)


def _each_border(
    table: nl.Pointer, count: nl.Int, inner: nl.Int
) -> Iterator[tuple[bool, nl.Int, nl.Int]]:
    for is_single in nl.branch(inner.equals(1)):
        for i in nl.loop(count):
            yield is_single, table.read(2 * i), table.read(2 * i + 1)


@nl.kernel
def _pad(
    task: nl.Task,
    source: nl.Pointer,
    value: nl.Pointer,
    target: nl.Pointer,
    *,
    rows: _Rows,
    mode: PadMode,
) -> None:
    source, target, constant = source.as_bits(), target.as_bits(), value.as_bits().broadcast(0)
    (*leading, lines), last, inner = rows
    borders = rows.list_borders(table := task.scratch.view("int64"), mode)
    for indices, first, start, stop in _own_rows(task, [axis.padded for axis in rows.outer]):
        plane, is_inside = nl.as_int(0), nl.Bool("true")
        for axis, index in zip(leading, indices, strict=True):
            plane = plane * axis.size + axis.source(index, mode)
            is_inside &= axis.holds(index)
        for line in nl.loop(start, stop):
            x = source + (plane * lines.size + lines.source(line, mode)) * (last.size * inner)
            y = target + (first + line) * (last.padded * inner)
            is_blank = ~(is_inside & lines.holds(line))
            for fills in nl.branch(is_blank) if mode == "constant" else [False]:
                if fills:
                    nl.fill(y, last.padded * inner, constant)
                    continue
                nl.copy_row(x, y + last.before * inner, last.size * inner)
                for is_single, cell, own in _each_border(table, borders, inner):
                    if is_single:
                        y.store_first(cell, constant if mode == "constant" else x.broadcast(own))
                    elif mode == "constant":
                        nl.fill(y + cell, inner, constant)
                    else:
                        nl.copy_row(x + own, y + cell, inner)


def _padded_rows(
    axes: Sequence[_Axis], indices: Sequence[nl.Int], mode: PadMode
) -> Iterator[nl.Int]:
    """Loops over the padded rows that have the row at these indices."""
    if not axes:
        yield nl.as_int(0)
        return
    for outer in _padded_rows(axes[:-1], indices[:-1], mode):
        for position in axes[-1].positions(indices[-1], mode):
            yield outer * axes[-1].padded + position


@nl.kernel
def _unpad(
    task: nl.Task, source: nl.Pointer, target: nl.Pointer, *, rows: _Rows, mode: PadMode
) -> None:
    (*leading, lines), last, inner = rows
    borders = rows.list_borders(table := task.scratch.view("int64"), mode)
    for indices, first, start, stop in _own_rows(task, [axis.size for axis in rows.outer]):
        planes = nl.Var(0)
        for plane in _padded_rows(leading, indices, mode):
            for line in nl.loop(start, stop):
                y, terms = target + (first + line) * (last.size * inner), nl.Var(planes.value)
                for position in lines.positions(line, mode):
                    x = source + (plane * lines.padded + position) * (last.padded * inner)
                    for is_first in nl.branch(terms.value.equals(0)):
                        run = nl.copy_row if is_first else _add_run
                        run(x + last.before * inner, y, last.size * inner)
                    for is_single, cell, own in _each_border(table, borders, inner):
                        if is_single:
                            y.store_first(own, y.broadcast(own) + x.broadcast(cell))
                        else:
                            _add_run(x + cell, y + own, inner)
                    terms.value += 1
            planes.value += 1


def _launch(
    function: nl.kernel,
    result: ShapeDtypeStruct,
    widths: Widths,
    mode: str,
    x: nl.Tensor,
    *value: nl.Tensor,
) -> nl.Tensor:
    require(x.size >= SMALL, "a small array is better fused")
    require(bool(padded_axes(widths)) and min(map(min, widths)) >= 0, "it is for wider arrays")
    shape, stop = min(x.shape, result.shape), padded_axes(widths)[-1] + 1
    axes, inner = [(0, 1, 1)], math.prod(shape[stop:])
    for size, (before, after) in zip(shape[:stop], widths, strict=False):
        if before == after == 0 and axes[-1][1] == axes[-1][2]:
            size *= axes.pop()[1]
        axes.append((before, size, before + size + after))
    *outer, last = [(0, 1, 1)] * (_OUTER_AXES + 1 - len(axes)) + axes
    require(len(outer) == _OUTER_AXES, "too many axes are padded")
    require(last[2] * inner >= _MIN_ROW, "the rows are short")
    rows, borders = min(x.size, result.size) // (last[1] * inner), last[2] - last[1]
    require(borders <= _MOST_BORDERS, "the borders are wide")
    return function(
        *(x, *value),
        out=result,
        tasks=nl.count_tasks(rows, max(x.size, result.size) / 4 + rows * (20 + 2 * borders)),
        scratch=4 * borders,
        rows=_Rows(tuple(map(_Axis._make, outer)), _Axis._make(last), inner),  # type: ignore[arg-type]
        mode=mode,
    )


@nl.planner(pad_axes, "any")
def _padded(
    result: ShapeDtypeStruct, x: nl.Tensor, value: nl.Tensor, widths: Widths, mode: PadMode
) -> nl.Tensor:
    require(x.dtype.itemsize <= 8, "it is for at most 64 bits")
    require(mode != "constant" or not can_fuse.get(), "XLA fuses a constant border")
    return _launch(_pad, result, widths, mode, x, value)


@nl.planner(unpad_axes)
def _unpadded(
    result: ShapeDtypeStruct, out_grad: nl.Tensor, widths: Widths, mode: PadMode
) -> nl.Tensor:
    require(mode != "constant", "XLA fuses a crop")
    terms = math.prod(
        1 + (max(pair) if mode == "replicate" and size > 1 else nl.ceil_div(sum(pair), size))
        for size, pair in zip(result.shape, widths, strict=True)
    )
    require(terms <= _MOST_TERMS, "a long sum would lose digits")
    return _launch(_unpad, result, widths, mode, out_grad)
