"""Layers of recurrent cells. Time is a scan, so a longer sequence takes no longer to compile.

The backward pass walks through a tape of the steps. It leaves the gradients of the weights to
products over all steps at once.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.linear import with_transpose
from phijax.core.sharding import vary_together
from phijax.core.splits import Split
from phijax.core.strict_modes import without_strict_modes
from phijax.core.tuned_call import is_abstract
from phijax.core.tuning import tuned
from phijax.definitions.indexing import time_mask
from phijax.definitions.matmul import dense, outer_sum
from phijax.definitions.numerics import product
from phijax.definitions.reduce import channel_sums

Cell = Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"]
State = tuple[Array, ...]
T = TypeVar("T", bound=Any)

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
TERMS = GATES | {"GRU": 4}


class Weights(NamedTuple):
    """Those of one layer and direction, with a row for each gate of each unit."""

    input: Array
    hidden: Array
    input_bias: Array
    hidden_bias: Array


class Tape(NamedTuple):
    """What each step of a cell gave to `advance`. Past a sequence's end it holds zeros.

    Attributes:
        gates: `[time, batch, gates * size]`, a term for each gate.
        rest: A GRU's further term, and then the states, each `[time, batch, size]`.
    """

    gates: Any
    rest: tuple[Any, ...]


class Layers(NamedTuple):
    """The last layer's output and the final states, with shapes as for `rnn`.

    Attributes:
        between: The outputs of the other layers, if the `tapes` of all cells are kept.
    """

    out: Any
    finals: list[Any]
    between: list[Any]
    tapes: list[Tape]


class StepsGrad(NamedTuple):
    """The gradients of what one cell's steps took. Only a GRU's `feedback` is not its `drive`."""

    drive: Any
    feedback: Any
    start: tuple[Any, ...]


def terms_of(mode: Cell, drive: Sequence[T], feedback: Sequence[T]) -> list[T]:
    """The sums of what input and hidden state give to each gate. A GRU's last two stay apart."""
    sums = [new + old for new, old in zip(drive, feedback, strict=True)]
    return [*sums[:2], drive[2], feedback[2]] if mode == "GRU" else sums


def feedback_terms(mode: Cell, terms: Sequence[T]) -> list[T]:
    """Those that the hidden state has a part in."""
    return [*terms[:2], terms[3]] if mode == "GRU" else list(terms)


def advance(mode: Cell, *values: Array) -> State:
    """The next state, from the terms and the state."""
    if mode == "LSTM":
        input_gate, forget_gate, cell_gate, output_gate, _, cell = values
        cell = lax.logistic(forget_gate) * cell + lax.logistic(input_gate) * jnp.tanh(cell_gate)
        return lax.logistic(output_gate) * jnp.tanh(cell), cell
    if mode == "GRU":
        reset, update, drive, feedback, hidden = values
        candidate = jnp.tanh(drive + lax.logistic(reset) * feedback)
        return (candidate + lax.logistic(update) * (hidden - candidate),)
    total, _ = values
    return (jnp.tanh(total) if mode == "RNN_TANH" else jnp.where(total <= 0, 0, total),)


def advance_grad(mode: Cell, values: Sequence[Array], state_grad: Sequence[Array]) -> State:
    gradients: State = jax.vjp(functools.partial(advance, mode), *values)[1](tuple(state_grad))
    return gradients


def recur(
    x: Array,
    starts: Sequence[Array],
    cells: Sequence[Weights],
    lengths: Array | None,
    mode: Cell,
    directions: int,
) -> tuple[Array, list[Array]]:
    """The last layer's output and the final states, with all derivatives."""
    operands = (x, list(starts), list(cells)), lengths
    if is_abstract(x):
        out, *finals = _results(mode, directions, *operands)
    else:
        # Under shard_map, JAX then sums the gradient of an operand that all devices share.
        leaves, structure = jax.tree.flatten(operands)
        out, *finals = _recur(
            mode, directions, *jax.tree.unflatten(structure, vary_together(leaves))
        )
    return out, finals


def _results(mode: Cell, directions: int, operands: Any, lengths: Array | None) -> list[Array]:
    x, starts, cells = operands
    done = recurrent_layers(x, starts, cells, lengths, mode, directions, keeps_tapes=False)
    return [done.out, *done.finals]


@without_strict_modes
def _recur_jvp(mode: Cell, directions: int, primals: Any, tangents: Any) -> Any:
    (x, starts, cells), lengths = primals
    moves, structure = jax.tree.flatten(tangents[0])

    def forward(fixed: Any, moves: Sequence[Array]) -> Any:
        plain = functools.partial(_results, mode, directions, lengths=fixed[1])
        return jax.jvp(plain, [fixed[0]], [jax.tree.unflatten(structure, moves)])[1]

    def transpose(fixed: Any, cotangents: Sequence[Array | None]) -> Any:
        (x, _, cells), lengths, done = fixed
        pairs = zip([done.out, *done.finals], cotangents, strict=True)
        given = [jnp.zeros_like(y) if cotangent is None else cotangent for y, cotangent in pairs]
        return jax.tree.leaves(_layers_grad(x, cells, lengths, mode, directions, done, *given))

    done = recurrent_layers(x, starts, cells, lengths, mode, directions, keeps_tapes=True)
    results = [done.out, *done.finals]
    return results, with_transpose(forward, transpose, (*primals, done), moves, like=results)


_recur = jax.custom_jvp(_results, nondiff_argnums=(0, 1))
_recur.defjvp(_recur_jvp)


def _layers_result(
    x: Array,
    starts: Sequence[Array],
    cells: Sequence[Weights],
    lengths: Any,
    mode: Cell,
    directions: int,
    keeps_tapes: bool,
) -> Layers:
    out, gates, state = (
        ShapeDtypeStruct((*x.shape[:2], count * starts[0].shape[2]), x.dtype)
        for count in (directions, GATES[mode], 1)
    )
    if not keeps_tapes:
        return Layers(out, list(starts), [], [])
    tape = Tape(gates, (state,) * (TERMS[mode] - GATES[mode] + len(starts)))
    return Layers(out, list(starts), [out] * (len(cells) // directions - 1), [tape] * len(cells))


@tuned(result=_layers_result, splits=lambda *_: [Split({"x": 1, "starts": 1, "lengths": 0}, 1)])
def recurrent_layers(
    x: Array,
    starts: Sequence[Array],
    cells: Sequence[Weights],
    lengths: Array | None,
    mode: Cell,
    directions: int,
    keeps_tapes: bool = False,
) -> Layers:
    """`recur`, as variants replace it."""
    is_live = _liveness(x, lengths)
    x, outputs, runs = _masked(x, is_live), [], []
    for first in range(0, len(cells), directions):
        for cell in range(first, first + directions):
            start = tuple(state[cell] for state in starts)
            runs.append(_run(mode, x, start, cells[cell], is_live, cell > first, keeps_tapes))
        x = jnp.concatenate([out for _, out, _ in runs[first:]], -1)
        outputs.append(x)
    finals, _, tapes = zip(*runs, strict=True)
    kept = (outputs[:-1], list(tapes)) if keeps_tapes else ([], [])
    return Layers(x, _stacked(finals), *kept)


def _liveness(x: Array, lengths: Array | None) -> Array | None:
    return None if lengths is None else time_mask(x, lengths)


def _masked(x: Array, is_live: Array | None, other: Any = 0) -> Array:
    """Padding may hold anything."""
    return x if is_live is None else jnp.where(is_live, x, other)


def _stacked(states: Sequence[State]) -> list[Array]:
    return [jnp.stack(own) for own in zip(*states, strict=True)]


def _run(
    mode: Cell,
    x: Array,
    start: State,
    weights: Weights,
    is_live: Array | None,
    reverse: bool,
    keeps_tape: bool,
) -> tuple[State, Array, Any]:
    recurrent, gates = weights.hidden.T, GATES[mode]

    def step(state: State, inputs: tuple[Array, Array | None]) -> tuple[State, Any]:
        drive, is_live = inputs
        feedback = product(state[0], recurrent) + weights.hidden_bias[None]
        values = (*terms_of(mode, *(jnp.split(a, gates, -1) for a in (drive, feedback))), *state)
        new = advance(mode, *values)
        tape = Tape(jnp.concatenate(values[:gates], -1), values[gates:]) if keeps_tape else None
        kept = tuple(_masked(a, is_live, b) for a, b in zip(new, state, strict=True))
        return kept, (_masked(new[0], is_live), jax.tree.map(lambda a: _masked(a, is_live), tape))

    drives = product(x, weights.input.T) + weights.input_bias[None, None]
    start = tuple(vary_together([*start, drives])[:-1])
    final, (out, tape) = lax.scan(step, start, (drives, is_live), reverse=reverse)
    return final, out, tape


def _layers_grad(
    x: Array,
    cells: Sequence[Weights],
    lengths: Array | None,
    mode: Cell,
    directions: int,
    done: Layers,
    out_grad: Array,
    *final_grads: Array,
) -> tuple[Array, list[Array], list[Weights]]:
    inputs = [_masked(x, _liveness(x, lengths)), *done.between]
    start_grads: list[State] = []
    cell_grads: list[Weights] = []
    for layer, x in reversed(list(enumerate(inputs))):
        own = slice(layer * directions, (layer + 1) * directions)
        hidden, tapes = [cell.hidden for cell in cells[own]], done.tapes[own]
        grads = steps_grad(tapes, hidden, lengths, out_grad, final_grads, own.start, mode)
        start_grads[:0] = [grad.start for grad in grads]
        cell_grads[:0] = map(functools.partial(_weights_grad, mode, x), tapes, grads)
        pairs = zip(grads, cells[own], strict=True)
        parts = (dense(grad.drive, cell.input, False) for grad, cell in pairs)
        out_grad = functools.reduce(operator.add, parts)
    return out_grad, _stacked(start_grads), cell_grads


def _weights_grad(mode: Cell, x: Array, tape: Tape, grad: StepsGrad) -> Weights:
    hidden = tape.rest[TERMS[mode] - GATES[mode]]
    both = [grad.drive] if grad.feedback is None else [grad.drive, grad.feedback]
    biases = [channel_sums([operator.pos], [own], [], (0, 1))[0].ravel() for own in both]
    return Weights(outer_sum(both[0], x), outer_sum(both[-1], hidden), biases[0], biases[-1])


def _steps_grad_result(
    tapes: Sequence[Tape],
    hidden: Any,
    lengths: Any,
    out_grad: Array,
    final_grads: Sequence[Array],
    first_cell: int,
    mode: Cell,
) -> list[StepsGrad]:
    start = tuple(ShapeDtypeStruct(x.shape[1:], x.dtype) for x in final_grads)
    return [StepsGrad(x.gates, x.gates if mode == "GRU" else None, start) for x in tapes]


def _steps_grad_splits(*arguments: Any) -> list[Split]:
    """The batch follows the time, where there is one."""
    results = [x.ndim - 2 for x in jax.tree.leaves(_steps_grad_result(*arguments))]
    return [Split({"tapes": 1, "lengths": 0, "out_grad": 1, "final_grads": 1}, results)]


@tuned(result=_steps_grad_result, splits=_steps_grad_splits)
def steps_grad(
    tapes: Sequence[Tape],
    hidden: Sequence[Array],
    lengths: Array | None,
    out_grad: Array,
    final_grads: Sequence[Array],
    first_cell: int,
    mode: Cell,
) -> list[StepsGrad]:
    """Walks back through the steps of each direction of one layer.

    Args:
        hidden: The hidden weights of each direction.
        final_grads: Those of all layers. This one's start at `first_cell`.
    """
    gates, is_live = GATES[mode], _liveness(out_grad, lengths)
    out_grads = jnp.split(out_grad, len(tapes), -1)

    def step(weights: Array, later: State, inputs: Any) -> tuple[State, Any]:
        tape, out_grad, is_live = inputs
        values = *jnp.split(tape.gates, gates, -1), *tape.rest
        grads = advance_grad(mode, values, (later[0] + out_grad, *later[1:]))
        terms, states = [_masked(x, is_live) for x in grads[: TERMS[mode]]], grads[TERMS[mode] :]
        drive, feedback = (
            jnp.concatenate(own, -1) for own in (terms[:gates], feedback_terms(mode, terms))
        )
        states = states[0] + product(feedback, weights), *states[1:]
        earlier = tuple(_masked(a, is_live, b) for a, b in zip(states, later, strict=True))
        return earlier, (drive, feedback if mode == "GRU" else None)

    def walk(direction: int) -> StepsGrad:
        start, (drive, feedback) = lax.scan(
            functools.partial(step, hidden[direction]),
            tuple(x[first_cell + direction] for x in final_grads),
            (tapes[direction], out_grads[direction], is_live),
            reverse=direction == 0,
        )
        return StepsGrad(drive, feedback, start)

    return [walk(direction) for direction in range(len(tapes))]
