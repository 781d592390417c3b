"""Recurrent networks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from phijax.core.dtypes import FLOATING
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import (
    Flag,
    Float,
    Index,
    Int,
    Operand,
    Operands,
    Shaped,
    Tensor,
    read_number,
)
from phijax.core.promotion import by_name
from phijax.core.randomness import Arguments, Draws, unless_testing
from phijax.core.shapes import Shape, broadcast_into, check_at_least, check_rank, check_shape
from phijax.core.symbols import check_surely_not_empty
from phijax.core.tuned_call import is_abstract
from phijax.core.variants import require
from phijax.definitions.indexing import checked_index
from phijax.definitions.numerics import product
from phijax.definitions.recurrent import GATES, Cell, Weights, recur
from phijax.ops.activation.piecewise import relu
from phijax.ops.nn.layers import dropout

__all__ = ["gru_unit", "rnn"]

_ACTIVATIONS: tuple[Callable[[Array], Array], ...] = (lambda x: x, lax.logistic, jnp.tanh, relu)


class Recurrent(NamedTuple):
    out: Array
    dropout_state_out: None
    state: list[Array]


def _drops_between_layers(arguments: Arguments) -> bool:
    has_dropout = read_number("dropout_prob", arguments["dropout_prob"]) > 0
    return unless_testing(arguments) and has_dropout and arguments["num_layers"] > 1


@op(
    takes=FLOATING,
    draws=Draws(when=_drops_between_layers),
    mistaken_for={"sequence_length": "dropout_prob", "dropout_state_in": "dropout_prob"},
    untraced=True,
)
def rnn(
    x: Operand,
    pre_state: Operands,
    weight_list: Operands,
    sequence_length: Index | None = None,
    dropout_state_in: Shaped | None = None,
    dropout_prob: Float = 0.0,
    is_bidirec: Flag = False,
    input_size: Int | None = None,
    hidden_size: Int | None = None,
    num_layers: Int = 1,
    mode: Cell = "RNN_TANH",
    seed: Int = 0,
    is_test: Flag = False,
    *,
    key: Tensor | None = None,
) -> Recurrent:
    """Runs layers of LSTM, GRU or simple cells over a batch of sequences.

    A simple cell's step is `h = f(w_ih @ x[t] + b_ih + w_hh @ h + b_hh)`, where `f` is tanh or
    relu. The others stack such weights for their gates: an LSTM's are input, forget, cell and
    output, and a GRU's reset, update and candidate.

    Args:
        x: `[time, batch, input_size]`.
        pre_state: `[h]`, or `[h, c]` for an LSTM, each `[layers * directions, batch, hidden_size]`.
        weight_list: `w_ih, w_hh` for each layer and direction, and then `b_ih, b_hh` for each. They
            are `[gates * hidden_size, the layer's inputs]`, `[gates * hidden_size, hidden_size]`
            and `[gates * hidden_size]`.
        sequence_length: `[batch]`. Past it, a sequence gives zeros and keeps its state.
        dropout_prob: Dropout between the layers. `key` takes the place of `dropout_state_in`.
        mode: `"LSTM"`, `"GRU"`, `"RNN_TANH"` or `"RNN_RELU"`.

    Returns:
        The last layer's `out`, `[time, batch, directions * hidden_size]`, and the final `state`, a
        list like `pre_state`. `dropout_state_out` is None.

    Example:
        >>> weights = [jnp.ones([1, 1]), jnp.ones([1, 1]), jnp.zeros(1), jnp.zeros(1)]
        >>> x, state = jnp.ones([3, 1, 1]), jnp.zeros([1, 1, 1])
        >>> px.rnn(x, [state], weights, mode="RNN_RELU").out.ravel()
        Array([1., 2., 3.], dtype=float32)
    """
    check_rank(3, x=x, **by_name({"pre_state": pre_state}))
    check_at_least(1, num_layers=num_layers)
    check_surely_not_empty("x", x, 0)
    directions = 1 + is_bidirec
    hidden = pre_state[0].shape[2] if hidden_size is None else hidden_size
    check_shape((*x.shape[:2], x.shape[2] if input_size is None else input_size), x=x)
    _check_parameters(x, pre_state, weight_list, mode, num_layers, directions, hidden)
    lengths = None
    if sequence_length is not None:
        require(not is_abstract(x), "it checks values")
        check_shape(x.shape[1:2], sequence_length=sequence_length)
        lengths = checked_index("sequence_length", sequence_length, x.shape[0] + 1, from_end=False)
    pairs = list(zip(weight_list[::2], weight_list[1::2], strict=True))
    count = num_layers * directions
    cells = [Weights(*w, *b) for w, b in zip(pairs[:count], pairs[count:], strict=True)]
    if key is None:
        out, state = recur(x, pre_state, cells, lengths, mode, directions)
        return Recurrent(out, None, state)
    finals = []
    for layer in range(num_layers):
        if layer:
            x = dropout(x, p=dropout_prob, key=jax.random.fold_in(key, layer))
        own = slice(layer * directions, (layer + 1) * directions)
        start = [state[own] for state in pre_state]
        x, final = recur(x, start, cells[own], lengths, mode, directions)
        finals.append(final)
    return Recurrent(x, None, [jnp.concatenate(states) for states in zip(*finals, strict=True)])


def _check_parameters(
    x: Array,
    states: Sequence[Array],
    weights: Sequence[Array],
    mode: Cell,
    layers: int,
    directions: int,
    hidden: int,
) -> None:
    cells, rows = layers * directions, GATES[mode] * hidden
    widths = [x.shape[2]] * directions + [directions * hidden] * (cells - directions)
    expected: dict[str, list[Shape]] = {
        "pre_state": [(cells, x.shape[1], hidden)] * (2 if mode == "LSTM" else 1),
        "weight_list": [
            *((rows, n) for width in widths for n in (width, hidden)),
            *[(rows,)] * 2 * cells,
        ],
    }
    for (name, shapes), arrays in zip(expected.items(), (states, weights), strict=True):
        if len(arrays) != len(shapes):
            raise ArgumentValueError(
                name, f"{len(shapes)} arrays for {cells} {mode} cells", len(arrays)
            )
        for i, (shape, array) in enumerate(zip(shapes, arrays, strict=True)):
            check_shape(shape, **{f"{name}[{i}]": array})


@op(takes=FLOATING, mistaken_for={"bias": "activation"})
def gru_unit(
    input: Operand,
    hidden_prev: Operand,
    weight: Operand,
    bias: Operand | None = None,
    activation: Int = 2,
    gate_activation: Int = 1,
    origin_mode: Flag = False,
) -> Array:
    """One step of a GRU whose input is already projected.

    With `h = hidden_prev`, the result is `u * c + (1 - u) * h`. The update and reset gates are
    `[u, r] = gate_activation(input's first two thirds + h @ W)`, and the candidate is
    `c = activation(input's last third + (r * h) @ V)`.

    Args:
        input: `[batch, 3 * size]`, to which `bias` is added.
        hidden_prev: `[batch, size]`.
        weight: `[size, 3 * size]`, whose memory holds `W` of `[size, 2 * size]` and then `V` of
            `[size, size]`.
        activation: 0 to 3 for identity, sigmoid, tanh and relu, as is `gate_activation`.
        origin_mode: Swaps `u` and `1 - u`.

    Returns:
        The new state, `[batch, size]`.

    Example:
        >>> px.gru_unit(jnp.zeros([1, 3]), [[2.0]], jnp.zeros([1, 3]))
        Array([[1.]], dtype=float32)
    """
    check_rank(2, hidden_prev=hidden_prev)
    batch, size = hidden_prev.shape
    check_shape((batch, 3 * size), input=input)
    check_shape((size, 3 * size), weight=weight)
    if not {activation, gate_activation} <= {0, 1, 2, 3}:
        raise ArgumentValueError(
            "activation and gate_activation", "0 to 3", [activation, gate_activation]
        )
    drive = input if bias is None else input + broadcast_into(input.shape, "bias", bias)
    for_gates, for_candidate = (
        part.reshape(size, -1) for part in jnp.split(weight.ravel(), [2 * size * size])
    )
    gates = _ACTIVATIONS[gate_activation](drive[:, : 2 * size] + product(hidden_prev, for_gates))
    update, reset = jnp.split(gates, 2, 1)
    candidate = _ACTIVATIONS[activation](
        drive[:, 2 * size :] + product(reset * hidden_prev, for_candidate)
    )
    return hidden_prev + (1 - update if origin_mode else update) * (candidate - hidden_prev)
