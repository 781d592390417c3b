"""Recurrent layers: one product for the inputs of all steps, and then a kernel that takes them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax import ShapeDtypeStruct

from phijax.definitions.recurrent import (
    GATES,
    TERMS,
    Cell,
    Layers,
    Tape,
    advance,
    recurrent_layers,
    terms_of,
)
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.copies import concat
from phijax.lowering.cpu.native.kernels.gemm.batches import multiply_batches
from phijax.lowering.cpu.native.kernels.gemm.matrices import (
    BLOCK_ROWS,
    Matrix,
    Right,
    is_worth_packing,
    padded,
    room_for,
)


class Block(NamedTuple):
    """Some sequences of the batch, which one task takes through all steps of one direction."""

    direction: nl.Int
    first: nl.Int
    rows: nl.Int

    def own(self, by_direction: Sequence[Any]) -> Any:
        """The pointers of this direction."""
        is_forward = self.direction.equals(0)
        return jax.tree.map(lambda a, b: a.where(is_forward, b), by_direction[0], by_direction[-1])

    def time(self, step: nl.Int, steps: nl.Int) -> nl.Int:
        return nl.select(self.direction.equals(0), step, steps - 1 - step)

    def is_live(self, row: nl.Int, time: nl.Int, lengths: nl.Pointer | None) -> Iterator[bool]:
        return iter([True]) if lengths is None else nl.branch(time < lengths.read(self.first + row))


def each_block(task: nl.Task, directions: int, batch: nl.Int, parts: nl.Int) -> Iterator[Block]:
    for _, direction, part in nl.each_pair(*task.share(directions * parts), parts):
        first = part * batch // parts
        yield Block(direction, first, (part + 1) * batch // parts - first)


def sharing(out: Any, directions: int, mode: Cell) -> dict[str, Any]:
    """The keywords of a kernel that walks through the steps of a layer with this output."""
    batch, size = out.shape[1], out.shape[2] // directions
    parts = min(
        nl.round_up(nl.ceil_div(batch, BLOCK_ROWS), nl.ceil_div(nl.threads(), directions)), batch
    )
    cycles = GATES[mode] * out.size * (size / 2 + 20) / nl.width()
    return {
        "tasks": nl.count_tasks(directions * parts, cycles),
        "parts": parts,
        "mode": mode,
        "packs": is_worth_packing(nl.ceil_div(batch, parts), size),
    }


def copy_rows(
    x: nl.Pointer, x_stride: nl.Int, y: nl.Pointer, y_stride: nl.Int, rows: nl.Int, size: nl.Int
) -> None:
    for row in nl.loop(rows):
        nl.copy_row(x + row * x_stride, y + row * y_stride, size)


def each_result(
    function: Callable[..., Any], operands: int, count: int
) -> tuple[nl.Elementwise, ...]:
    """LLVM finds what they have in common."""

    def one(which: int) -> nl.Elementwise:
        return nl.trace_elementwise(lambda *xs: function(*xs)[which], operands)

    return tuple(map(one, range(count)))


@functools.cache
def _updates(mode: Cell, states: int) -> tuple[nl.Elementwise, ...]:
    return each_result(functools.partial(advance, mode), TERMS[mode] + states, states)


@nl.kernel
def _steps(
    task: nl.Task,
    drives: tuple[nl.Pointer, ...],
    cells: tuple[tuple[nl.Pointer, ...], ...],
    starts: tuple[nl.Pointer, ...],
    lengths: nl.Pointer | None,
    y: nl.Buffer,
    *results: nl.Buffer,
    first_cell: nl.Int,
    parts: nl.Int,
    mode: Cell,
    updates: tuple[nl.Elementwise, ...],
    packs: bool,
) -> None:
    """A cell has its hidden weights and both biases. The results are the finals and any tapes."""
    finals, tapes = results[: len(starts)], results[len(starts) :]
    steps = y.shape[0]
    _, batch, size = finals[0].shape
    gates = GATES[mode]
    directions = len(cells)
    state_stride, feedback_stride = padded(size), padded(gates * size)
    states = [task.scratch + i * BLOCK_ROWS * state_stride for i in range(len(starts))]
    feedback = task.scratch + len(starts) * BLOCK_ROWS * state_stride
    for block in each_block(task, directions, batch, parts):
        direction, first, rows = block
        drive = block.own(drives)
        weights, *biases = block.own(cells)
        tape = block.own([tapes[: len(tapes) // directions], tapes[-len(tapes) // directions :]])
        matrix = Matrix(weights, size, size, gates * size)
        right = Right(matrix, feedback + BLOCK_ROWS * feedback_stride, transposed=True, packs=packs)
        for start, state in zip(starts, states, strict=True):
            source = start + ((first_cell + direction) * batch + first) * size
            copy_rows(source, size, state, state_stride, rows, size)
        for step in nl.loop(steps):
            time = block.time(step, steps)
            right.multiply(states[0], state_stride, rows, feedback)
            for row in nl.loop(rows):
                place = time * batch + first + row
                sources = drive + place * gates * size, feedback + row * feedback_stride
                own = [state + row * state_stride for state in states]
                out = y + (place * directions + direction) * size
                kept = rows_of(tape, place, gates, size) if tape else []
                for is_live in block.is_live(row, time, lengths):
                    if is_live:
                        _advance_row(mode, updates, sources, biases, own, out, kept, size)
                    else:
                        for target in (out, *kept):
                            nl.fill(target, size)
        for final, state in zip(finals, states, strict=True):
            target = final + (direction * batch + first) * size
            copy_rows(state, state_stride, target, size, rows, size)


def rows_of(
    tape: Sequence[nl.Pointer], place: nl.Int, gates: int, size: nl.Int
) -> list[nl.Pointer]:
    """Where the arrays of a tape have each of the values that one step of one sequence took."""
    terms = [tape[0] + (place * gates + gate) * size for gate in range(gates)]
    return terms + [array + place * size for array in tape[1:]]


def _advance_row(
    mode: Cell,
    updates: Sequence[nl.Elementwise],
    sources: Sequence[nl.Pointer],
    biases: Sequence[nl.Pointer],
    states: Sequence[nl.Pointer],
    out: nl.Pointer,
    kept: Sequence[nl.Pointer],
    size: nl.Int,
) -> None:
    for i, count in nl.vectors(size):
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


@nl.planner(recurrent_layers)
def layers(
    result: Layers,
    x: nl.Tensor,
    starts: Sequence[nl.Tensor],
    cells: Sequence[Any],
    lengths: nl.Tensor | None,
    mode: Cell,
    directions: int,
    keeps_tapes: bool,
) -> Layers:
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
            **sharing(result.out, directions, mode),
        )
        outputs.append(x)
        finals.append(states)
        tapes += kept
    by_state = zip(result.finals, zip(*finals, strict=True), strict=True)
    joined = [own[0] if len(own) == 1 else concat(out, own, 0) for out, own in by_state]
    return Layers(x, joined, outputs[: len(result.between)], tapes)
