"""The likelihood of connectionist temporal classification, by the forward recursion.

The states of a sequence are its labels, with a blank before each and after the last.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.compat import stop_gradient
from phijax.core.sharding import vary_together
from phijax.core.splits import Split
from phijax.core.strict_modes import without_strict_modes
from phijax.core.symbols import has_symbols
from phijax.core.tuning import tuned
from phijax.definitions.indexing import time_mask
from phijax.definitions.windows import with_padding

NEVER = -1e30
"""The logarithm of 0. It is finite, so that no derivative is NaN."""


def log_sum(*terms: Array) -> Array:
    peak = stop_gradient(functools.reduce(jnp.maximum, terms))
    return peak + jnp.log(sum(jnp.exp(term - peak) for term in terms))


def floored(logs: Array) -> Array:
    return jnp.where(logs < NEVER, NEVER, logs)


def unfloored(logs: Array) -> Array:
    return jnp.where(logs < NEVER / 2, -jnp.inf, logs)


def delayed(x: Array, by: int, fill: float) -> Array:
    """Shifts the last axis."""
    if isinstance(x.shape[-1], int) and by > x.shape[-1]:
        return jnp.full_like(x, fill)
    return with_padding(x, (x.ndim - 1,), ((by, -by),), fill)


def ctc_likelihood(logits: Array, label: Array, times: Array, lengths: Array, blank: int) -> Array:
    """The log probability of each sequence's labels, `[batch]`, with all derivatives.

    Args:
        logits: `[time, batch, classes]`.
        label: `[batch, length]`. One that is no class gives NaN.
        times: `[batch]`, the steps of each sequence.
        lengths: `[batch]`, its labels. Too many give NaN.
    """
    integers = (x.astype("int32") for x in (jnp.minimum(label, logits.shape[2]), times, lengths))
    total: Array = _likelihood(blank, *vary_together([logits, *integers]))
    return total


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _likelihood(blank: int, logits: Array, label: Array, times: Array, lengths: Array) -> Array:
    return sum_alignments(logits, label, times, lengths, blank, False)[0]


@without_strict_modes
def _likelihood_jvp(blank: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Each sequence has one result, so one gradient is all of its derivative."""
    logits, label, times, lengths = primals
    total, gradient = sum_alignments(logits, label, times, lengths, blank, True)
    moves = jnp.where(time_mask(logits, times), tangents[0], 0)
    return total, (gradient * moves).sum((0, 2))


_likelihood.defjvp(_likelihood_jvp)


def _result(logits: Array, label: Any, times: Any, lengths: Any, blank: int, grad: bool) -> Any:
    return [ShapeDtypeStruct(logits.shape[1:2], logits.dtype), *[logits] * grad]


def _splits(logits: Any, label: Any, times: Any, lengths: Any, blank: int, grad: bool) -> Any:
    return [Split({"logits": 1, "label": 0, "times": 0, "lengths": 0}, [0, *[1] * grad])]


@tuned(result=_result, splits=_splits)
def sum_alignments(
    logits: Array, label: Array, times: Array, lengths: Array, blank: int, with_grad: bool
) -> list[Array]:
    """`ctc_likelihood`, and its gradient if that is asked for."""
    recursion = functools.partial(
        _recursion, label=label, times=times, lengths=lengths, blank=blank
    )
    if not with_grad:
        return [recursion(logits)]
    total, pullback = jax.vjp(recursion, logits)
    return [total, *pullback(jnp.ones_like(total))]


def _recursion(logits: Array, label: Array, times: Array, lengths: Array, blank: int) -> Array:
    shape = label.shape[0], 2 * label.shape[1] + 1
    states = jnp.stack([jnp.full_like(label, blank), label], 2).reshape(shape[0], shape[1] - 1)
    states = with_padding(states, (1,), ((0, 1),), blank)
    may_skip = (states != blank) & (states != delayed(states, 2, blank))

    def step(alpha: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        logits, is_live = inputs
        logs = jax.nn.log_softmax(jnp.where(is_live, logits, 0))
        emissions = floored(jnp.take_along_axis(logs, states, 1, mode="fill"))
        skipping = jnp.where(may_skip, delayed(alpha, 2, NEVER), NEVER)
        new = log_sum(alpha, delayed(alpha, 1, NEVER), skipping) + emissions
        return jnp.where(is_live, floored(new), alpha), None

    def scan(body: Any, alpha: Array, inputs: Any) -> tuple[Array, None]:
        """The gradient keeps only each trip's `alpha`, and computes the rest again."""
        return lax.scan(jax.checkpoint(body, prevent_cse=False), alpha, inputs)

    is_first = lax.broadcasted_iota("int32", shape, 1) == 0
    start = vary_together([jnp.where(is_first, 0, jnp.full(shape, NEVER, logits.dtype)), logits])[0]
    inputs = logits, time_mask(logits, times)
    if has_symbols((*logits.shape, *shape)) or shape[1] <= 2 * logits.shape[2] or not len(logits):
        alpha, _ = scan(step, start, inputs)
    else:  # Even those would outweigh the logits.
        alpha, _ = scan(functools.partial(scan, step), start, tuple(map(_in_blocks, inputs)))
    ends = (
        jnp.take_along_axis(x, 2 * lengths[:, None], 1, mode="fill")[:, 0]
        for x in (alpha, delayed(alpha, 1, NEVER))
    )
    return unfloored(log_sum(*ends))


def _in_blocks(x: Array) -> Array:
    """As many blocks of steps as each has steps, with zeros after the last step."""
    size = math.isqrt(len(x))
    count = math.ceil(len(x) / size)
    return with_padding(x, (0,), ((0, count * size - len(x)),)).reshape(count, size, *x.shape[1:])
