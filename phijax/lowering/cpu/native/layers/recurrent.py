"""Recurrent layers: one product for the inputs of all steps, and then a kernel that takes them."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from jax import Array, ShapeDtypeStruct

from phijax.core.variants.registry import require, variant
from phijax.kernels.recurrent import GATES, Cell, Weights, advance, recurrent_layers
from phijax.lowering.cpu.native.language import (
    Buffer,
    Elementwise,
    Int,
    Pointer,
    Task,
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
from phijax.lowering.cpu.native.target import threads


@functools.cache
def _updates(mode: Cell, states: int) -> tuple[Elementwise, ...]:
    """Each next state, as a function of the states, the drives and the feedback."""
    gates = GATES[mode]

    def update(which: int) -> Callable[..., Array]:
        return lambda *xs: advance(mode, xs[:states], xs[states:-gates], xs[-gates:])[which]

    return tuple(trace_elementwise(update(which), states + 2 * gates) for which in range(states))


@kernel
def _steps(
    task: Task,
    forward: tuple[Pointer, ...],
    backward: tuple[Pointer, ...],
    starts: tuple[Pointer, ...],
    lengths: Pointer | None,
    y: Buffer,
    *finals: Buffer,
    first_cell: Int,
    parts: Int,
    gates: int,
    updates: tuple[Elementwise, ...],
    length_bits: int,
    packs: bool,
) -> None:
    """Each direction has its drives, its hidden weights and both biases. Tasks share the batch."""
    steps, (directions, batch, size) = y.shape[0], finals[0].shape
    state_stride, feedback_stride = padded(size), padded(gates * size)
    states = [task.scratch + i * BLOCK_ROWS * state_stride for i in range(len(starts))]
    feedback = task.scratch + len(starts) * BLOCK_ROWS * state_stride
    for _, direction, part in each_pair(*task.share(directions * parts), parts):
        is_forward, first = direction.equals(0), part * batch // parts
        rows = (part + 1) * batch // parts - first
        drives, weights, *biases = (
            a.where(is_forward, b) for a, b in zip(forward, backward, strict=True)
        )
        matrix, spare = (
            Matrix(weights, size, size, gates * size),
            feedback + BLOCK_ROWS * feedback_stride,
        )
        right = Right(matrix, spare, transposed=True, packs=packs)
        for start, state in zip(starts, states, strict=True):
            source = start + ((first_cell + direction) * batch + first) * size
            _copy_rows(source, size, state, state_stride, rows, size)
        for step in loop(steps):
            time = select(is_forward, step, steps - 1 - step)
            right.multiply(states[0], state_stride, rows, feedback)
            for row in loop(rows):
                place = time * batch + first + row
                end = steps if lengths is None else lengths.load_int(first + row, length_bits)
                sources = drives + place * gates * size, feedback + row * feedback_stride
                own = [state + row * state_stride for state in states]
                for i, count in vectors(size):
                    old = [state[i] for state in own]
                    terms = [
                        source.load(gate * size + i, count) + bias.load(gate * size + i, count)
                        for source, bias in zip(sources, biases, strict=True)
                        for gate in range(gates)
                    ]
                    new = [update(*old, *terms) for update in updates]
                    for state, after, before in zip(own, new, old, strict=True):
                        state[i] = select(time < end, after, before)
                    offset = (place * directions + direction) * size + i
                    y.store(offset, select(time < end, new[0], 0.0), count)
        for final, state in zip(finals, states, strict=True):
            _copy_rows(
                state, state_stride, final + (direction * batch + first) * size, size, rows, size
            )


def _copy_rows(x: Pointer, x_stride: Int, y: Pointer, y_stride: Int, rows: Int, size: Int) -> None:
    for row in loop(rows):
        for i in loop(0, size, width()):
            y.store(row * y_stride + i, x.load(row * x_stride + i, size - i), size - i)


@variant("native", recurrent_layers)
def layers(
    result: tuple[ShapeDtypeStruct, list[ShapeDtypeStruct]],
    x: Array,
    starts: Sequence[Array],
    cells: Sequence[Weights],
    lengths: Array | None,
    mode: Cell,
    directions: int,
) -> tuple[Array, list[Array]]:
    require_float32(x, *starts, *(array for cell in cells for array in cell))
    require(lengths is None or lengths.dtype in (np.int32, np.int64), "the lengths are too narrow")
    (steps, batch, _), size, gates = x.shape, starts[0].shape[2], GATES[mode]
    parts = min(round_up(ceil_div(batch, BLOCK_ROWS), ceil_div(threads(), directions)), batch)
    drives = ShapeDtypeStruct((steps, batch, gates * size), x.dtype)
    final = ShapeDtypeStruct((directions, batch, size), x.dtype)
    blocks = BLOCK_ROWS * (len(starts) * padded(size) + padded(gates * size))
    cycles = directions * math.prod(drives.shape) * (size / 2 + 20) / width()
    finals = []
    for first in range(0, len(cells), directions):
        own = [
            (multiply_batches(drives, x, cell.input, True), *cell[1:])
            for cell in cells[first : first + directions]
        ]
        x, *states = _steps(
            *(own[0], own[-1], tuple(starts), lengths),
            out=(result[0], *[final] * len(starts)),
            tasks=count_tasks(directions * parts, cycles),
            scratch=blocks + room_for(size, gates * size),
            first_cell=first,
            parts=parts,
            gates=gates,
            updates=_updates(mode, len(starts)),
            length_bits=0 if lengths is None else 8 * lengths.dtype.itemsize,
            packs=is_worth_packing(ceil_div(batch, parts), size),
        )
        finals.append(states)
    by_state = zip(result[1], zip(*finals, strict=True), strict=True)
    return x, [own[0] if len(own) == 1 else concat(out, own, 0) for out, own in by_state]
