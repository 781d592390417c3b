"""Recurrent layers: one product for the inputs of all steps, and then a kernel that takes them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct

from phijax.core.variants.registry import require, variant
from phijax.kernels.recurrent import (
    GATES,
    TERMS,
    Cell,
    Layers,
    Tape,
    Weights,
    advance,
    recurrent_layers,
    terms_of,
)
from phijax.lowering.cpu.native.language import (
    Buffer,
    Elementwise,
    Int,
    Pointer,
    Task,
    branch,
    ceil_div,
    count_tasks,
    kernel,
    loop,
    round_up,
    select,
    trace_elementwise,
    vectors,
    width,
)
from phijax.lowering.cpu.native.layers.batches import multiply_batches
from phijax.lowering.cpu.native.layers.copies import concat
from phijax.lowering.cpu.native.layers.matrices import (
    BLOCK_ROWS,
    Matrix,
    Right,
    is_worth_packing,
    padded,
    room_for,
)
from phijax.lowering.cpu.native.layers.strided import each_pair, require_float32
from phijax.lowering.cpu.native.products.direct import clear
from phijax.lowering.cpu.native.target import threads


class Block(NamedTuple):
    """Some sequences of the batch, which one task takes through all steps of one direction."""

    direction: Int
    first: Int
    rows: Int

    def own(self, by_direction: Sequence[Any]) -> Any:
        """The pointers of this direction."""
        is_forward = self.direction.equals(0)
        return jax.tree.map(lambda a, b: a.where(is_forward, b), by_direction[0], by_direction[-1])

    def time(self, step: Int, steps: Int) -> Int:
        return select(self.direction.equals(0), step, steps - 1 - step)

    def is_live(self, row: Int, time: Int, lengths: Pointer | None, bits: int) -> Iterator[bool]:
        return (
            iter([True])
            if lengths is None
            else branch(time < lengths.load_int(self.first + row, bits))
        )


def each_block(task: Task, directions: int, batch: Int, parts: Int) -> Iterator[Block]:
    for _, direction, part in each_pair(*task.share(directions * parts), parts):
        first = part * batch // parts
        yield Block(direction, first, (part + 1) * batch // parts - first)


def sharing(out: Any, directions: int, mode: Cell, lengths: Array | None) -> dict[str, Any]:
    """The keywords of a kernel that walks through the steps of a layer with this output."""
    require(lengths is None or lengths.dtype in (np.int32, np.int64), "the lengths are too narrow")
    batch, size = out.shape[1], out.shape[2] // directions
    parts = min(round_up(ceil_div(batch, BLOCK_ROWS), ceil_div(threads(), directions)), batch)
    cycles = GATES[mode] * out.size * (size / 2 + 20) / width()
    return {
        "tasks": count_tasks(directions * parts, cycles),
        "parts": parts,
        "mode": mode,
        "length_bits": 0 if lengths is None else 8 * lengths.dtype.itemsize,
        "packs": is_worth_packing(ceil_div(batch, parts), size),
    }


def copy_rows(x: Pointer, x_stride: Int, y: Pointer, y_stride: Int, rows: Int, size: Int) -> None:
    for row in loop(rows):
        for i in loop(0, size, width()):
            y.store(row * y_stride + i, x.load(row * x_stride + i, size - i), size - i)


def each_result(function: Callable[..., Any], operands: int, count: int) -> tuple[Elementwise, ...]:
    """LLVM finds what they have in common."""

    def one(which: int) -> Elementwise:
        return trace_elementwise(lambda *xs: function(*xs)[which], operands)

    return tuple(map(one, range(count)))


@functools.cache
def _updates(mode: Cell, states: int) -> tuple[Elementwise, ...]:
    return each_result(functools.partial(advance, mode), TERMS[mode] + states, states)


@kernel
def _steps(
    task: Task,
    drives: tuple[Pointer, ...],
    cells: tuple[tuple[Pointer, ...], ...],
    starts: tuple[Pointer, ...],
    lengths: Pointer | None,
    y: Buffer,
    *results: Buffer,
    first_cell: Int,
    parts: Int,
    mode: Cell,
    updates: tuple[Elementwise, ...],
    length_bits: int,
    packs: bool,
) -> None:
    """A cell has its hidden weights and both biases. The results are the finals and any tapes."""
    finals, tapes = results[: len(starts)], results[len(starts) :]
    steps, (_, batch, size), gates, directions = (
        y.shape[0],
        finals[0].shape,
        GATES[mode],
        len(cells),
    )
    state_stride, feedback_stride = padded(size), padded(gates * size)
    states = [task.scratch + i * BLOCK_ROWS * state_stride for i in range(len(starts))]
    feedback = task.scratch + len(starts) * BLOCK_ROWS * state_stride
    for block in each_block(task, directions, batch, parts):
        (direction, first, rows), drive, (weights, *biases) = (
            block,
            block.own(drives),
            block.own(cells),
        )
        tape = block.own([tapes[: len(tapes) // directions], tapes[-len(tapes) // directions :]])
        matrix = Matrix(weights, size, size, gates * size)
        right = Right(matrix, feedback + BLOCK_ROWS * feedback_stride, transposed=True, packs=packs)
        for start, state in zip(starts, states, strict=True):
            source = start + ((first_cell + direction) * batch + first) * size
            copy_rows(source, size, state, state_stride, rows, size)
        for step in loop(steps):
            time = block.time(step, steps)
            right.multiply(states[0], state_stride, rows, feedback)
            for row in loop(rows):
                place = time * batch + first + row
                sources = drive + place * gates * size, feedback + row * feedback_stride
                own = [state + row * state_stride for state in states]
                out = y + (place * directions + direction) * size
                kept = rows_of(tape, place, gates, size) if tape else []
                for is_live in block.is_live(row, time, lengths, length_bits):
                    if is_live:
                        _advance_row(mode, updates, sources, biases, own, out, kept, size)
                    else:
                        for target in (out, *kept):
                            clear(target, size)
        for final, state in zip(finals, states, strict=True):
            target = final + (direction * batch + first) * size
            copy_rows(state, state_stride, target, size, rows, size)


def rows_of(tape: Sequence[Pointer], place: Int, gates: int, size: Int) -> list[Pointer]:
    """Where the arrays of a tape have each of the values that one step of one sequence took."""
    terms = [tape[0] + (place * gates + gate) * size for gate in range(gates)]
    return terms + [array + place * size for array in tape[1:]]


def _advance_row(
    mode: Cell,
    updates: Sequence[Elementwise],
    sources: Sequence[Pointer],
    biases: Sequence[Pointer],
    states: Sequence[Pointer],
    out: Pointer,
    kept: Sequence[Pointer],
    size: Int,
) -> None:
    for i, count in vectors(size):
        offsets = [gate * size + i for gate in range(GATES[mode])]
        drive, feedback = (
            [source.load(offset, count) + bias.load(offset, count) for offset in offsets]
            for source, bias in zip(sources, biases, strict=True)
        )
        values = [*terms_of(mode, drive, feedback), *(state[i] for state in states)]
        new = [update(*values) for update in updates]
        for target, value in zip(kept, values, strict=False):
            target.store(i, value, count)
        for state, value in zip(states, new, strict=True):
            state[i] = value
        out.store(i, new[0], count)


@variant("native", recurrent_layers)
def layers(
    result: Layers,
    x: Array,
    starts: Sequence[Array],
    cells: Sequence[Weights],
    lengths: Array | None,
    mode: Cell,
    directions: int,
    keeps_tapes: bool,
) -> Layers:
    require_float32(x, *starts, *(array for cell in cells for array in cell))
    (steps, batch, _), size, gates = x.shape, starts[0].shape[2], GATES[mode]
    drive = ShapeDtypeStruct((steps, batch, gates * size), x.dtype)
    final = [ShapeDtypeStruct((directions, batch, size), x.dtype)] * len(starts)
    blocks = BLOCK_ROWS * (len(starts) * padded(size) + padded(gates * size))
    # A tape's gates take the place of the drives.
    taped = enumerate(result.tapes[:directions])
    aliases = {i: 1 + len(starts) + i * (1 + len(tape.rest)) for i, tape in taped}
    outputs, finals, tapes = [], [], list[Tape]()
    for first in range(0, len(cells), directions):
        own = cells[first : first + directions]
        x, states, kept = _steps(
            tuple(multiply_batches(drive, x, cell.input, True) for cell in own),
            *(tuple(cell[1:] for cell in own), tuple(starts), lengths),
            out=(result.out, final, result.tapes[:directions]),
            scratch=blocks + room_for(size, gates * size),
            aliases=aliases,
            first_cell=first,
            updates=_updates(mode, len(starts)),
            **sharing(result.out, directions, mode, lengths),
        )
        outputs.append(x)
        finals.append(states)
        tapes += kept
    by_state = zip(result.finals, zip(*finals, strict=True), strict=True)
    joined = [own[0] if len(own) == 1 else concat(out, own, 0) for out, own in by_state]
    return Layers(x, joined, outputs[: len(result.between)], tapes)
