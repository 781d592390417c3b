"""Layers of recurrent cells. Time is a scan, so a longer sequence takes no longer to compile."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.sharding import vary_together
from phijax.core.variants.dispatch import tuned
from phijax.kernels.numerics import product

Cell = Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"]
State = tuple[Array, ...]

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


class Weights(NamedTuple):
    """Those of one layer and direction, with a row for each gate of each unit."""

    input: Array
    hidden: Array
    input_bias: Array
    hidden_bias: Array


def advance(mode: Cell, state: State, drive: Sequence[Array], feedback: Sequence[Array]) -> State:
    """The next state, from what the input and the hidden state give to each gate."""
    sums = [new + old for new, old in zip(drive, feedback, strict=True)]
    if mode == "LSTM":
        input_gate, forget_gate, cell_gate, output_gate = sums
        cell = lax.logistic(forget_gate) * state[1] + lax.logistic(input_gate) * jnp.tanh(cell_gate)
        return lax.logistic(output_gate) * jnp.tanh(cell), cell
    if mode == "GRU":
        candidate = jnp.tanh(drive[2] + lax.logistic(sums[0]) * feedback[2])
        return (candidate + lax.logistic(sums[1]) * (state[0] - candidate),)
    return (jnp.tanh(sums[0]) if mode == "RNN_TANH" else jnp.where(sums[0] <= 0, 0, sums[0]),)


def _layers_result(
    x: Array, starts: Sequence[Array], cells: Any, lengths: Any, mode: Cell, directions: int
) -> tuple[ShapeDtypeStruct, list[Array]]:
    return ShapeDtypeStruct((*x.shape[:2], directions * starts[0].shape[2]), x.dtype), list(starts)


@tuned(result=_layers_result)
def recurrent_layers(
    x: Array,
    starts: Sequence[Array],
    cells: Sequence[Weights],
    lengths: Array | None,
    mode: Cell,
    directions: int,
) -> tuple[Array, list[Array]]:
    """The last layer's output and the final states, with shapes as for `rnn`."""
    is_live = None if lengths is None else (jnp.arange(x.shape[0])[:, None] < lengths)[..., None]
    finals = []
    for first in range(0, len(cells), directions):
        outputs = []
        for cell in range(first, first + directions):
            start = tuple(state[cell] for state in starts)
            final, out = _run(mode, x, start, cells[cell], is_live, reverse=cell > first)
            finals.append(final)
            outputs.append(out)
        x = jnp.concatenate(outputs, -1)
    return x, [jnp.stack(states) for states in zip(*finals, strict=True)]


def _run(
    mode: Cell, x: Array, start: State, weights: Weights, is_live: Array | None, reverse: bool
) -> tuple[State, Array]:
    recurrent = weights.hidden.T

    def step(state: State, inputs: tuple[Array, Array | None]) -> tuple[State, Array]:
        drive, is_live = inputs
        feedback = product(state[0], recurrent) + weights.hidden_bias
        new = advance(mode, state, *(jnp.split(a, GATES[mode], -1) for a in (drive, feedback)))
        if is_live is None:
            return new, new[0]
        kept = tuple(jnp.where(is_live, a, b) for a, b in zip(new, state, strict=True))
        return kept, jnp.where(is_live, new[0], 0)

    x = x if is_live is None else jnp.where(is_live, x, 0)  # Padding may hold anything.
    drives = product(x, weights.input.T) + weights.input_bias
    return lax.scan(
        step, tuple(vary_together([*start, drives])[:-1]), (drives, is_live), reverse=reverse
    )
