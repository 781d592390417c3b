"""The one definition of attention, in tiles, so that its memory is linear in the sequence."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax
from jax.custom_derivatives import SymbolicZero

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import widened
from phijax.core.linear import with_transpose
from phijax.core.sharding import vary_together
from phijax.core.strict_modes import without_strict_modes
from phijax.core.tuning import tuned
from phijax.definitions.attention_scores import Options, Range, Scoring, Tile
from phijax.definitions.numerics import divide_or_zero, log_or_minus_inf

TILE = 512
"""A tile has at most so many queries, and the square of that in scores for each head."""


class Attended(NamedTuple):
    """The results, with float32 for half precision.

    A weight is `exp(score - peak) / total`. Those two are kept apart, since their log-sum-exp has
    no digits left for `total` where a mask has added -1e9 to a whole row.

    Attributes:
        out: `[batch, queries, heads, size]`.
        peak: `[batch, heads, queries, 1]`. It has no gradient.
        total: Likewise, and 0 for a query that sees no key.
    """

    out: Any
    peak: Any
    total: Any

    def log_sum_exp(self, empty: float) -> Array:
        """`[batch, heads, queries]`."""
        return jnp.where(self.total == 0, empty, self.peak + log_or_minus_inf(self.total))[..., 0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(4,))
def attend(q: Array, k: Array, v: Array, scoring: Scoring, options: Options) -> Attended:
    """`dropout(softmax(scale * q @ k.T + masks)) @ v` for each head, with all derivatives.

    Args:
        q: `[batch, queries, heads, depth]`.
        k: `[batch, keys, groups, depth]`. Neighbouring heads of `q` share a group.
        v: `[batch, keys, groups, size]`.
    """
    return attention(q, k, v, scoring, options)


def weights_of(q: Array, k: Array, scoring: Scoring, options: Options, done: Attended) -> Array:
    """`[batch, heads, queries, keys]`: all the weights, after dropout."""
    tile = Tile(q, k, scoring, options, Range(0, q.shape[1]), Range(0, k.shape[1]))
    return _shares(tile, tile.weights(tile.scores(tile.visible()), done.peak), done.total)


def _shares(tile: Tile, weights: Array, total: Array) -> Array:
    return tile.drop(jnp.where(weights == 0, 0, divide_or_zero(weights, total)))


def attended_types(q: Array, k: Array, v: Array, *_: Any) -> Attended:
    (batch, queries, heads), dtype = q.shape[:3], widened(q.dtype)
    row = ShapeDtypeStruct((batch, heads, queries, 1), dtype)
    return Attended(ShapeDtypeStruct((batch, queries, heads, v.shape[3]), dtype), row, row)


@tuned(result=attended_types, batched=("q", "k", "v", "scoring"))
def attention(q: Array, k: Array, v: Array, scoring: Scoring, options: Options) -> Attended:
    """`attend`, as variants replace it."""
    return in_tiles(q, k, v, scoring, options)


@tuned(
    result=lambda q, k, v, *_: (q, k, v),
    batched=("q", "k", "v", "scoring", "done", "out_grad", "total_grad"),
)
def attention_grad(
    q: Array,
    k: Array,
    v: Array,
    scoring: Scoring,
    options: Options,
    done: Attended,
    out_grad: Array,
    total_grad: Array | None,
) -> tuple[Array, Array, Array]:
    """The gradients of `q`, `k` and `v`. A variant may use the results, `done`."""
    _, pullback = jax.vjp(functools.partial(_smooth_part, scoring, options), q, k, v)
    total_grad = jnp.zeros_like(done.total) if total_grad is None else total_grad
    gradients: tuple[Array, Array, Array] = pullback((out_grad, total_grad))
    return gradients


def _smooth_part(scoring: Scoring, options: Options, *operands: Array) -> tuple[Array, Array]:
    q, k, v = operands
    out, _, total = in_tiles(q, k, v, scoring, options)
    return out, total


@without_strict_modes
def _attend_jvp(options: Options, primals: Any, tangents: Any) -> Any:
    def is_zero(x: Any) -> bool:
        return isinstance(x, SymbolicZero) or x.dtype == jax.dtypes.float0

    def filled(x: Array, tangent: Any) -> Any:
        if not is_zero(tangent):
            return tangent
        return jnp.zeros_like(x) if x.dtype.kind in "fV" else np.zeros(x.shape, jax.dtypes.float0)

    if not all(map(is_zero, jax.tree.leaves(tangents[3]))):  # as for a bias that is learned
        plain = functools.partial(in_tiles, options=options, divides_first=True)
        return jax.jvp(plain, primals, jax.tree.map(filled, primals, tangents))

    def forward(fixed: Any, moves: Sequence[Array]) -> Any:
        *operands, scoring, _ = fixed
        return jax.jvp(functools.partial(_smooth_part, scoring, options), operands, list(moves))[1]

    def transpose(fixed: Any, cotangents: Sequence[Array | None]) -> Any:
        (q, k, v, scoring, done), (out_grad, total_grad) = fixed, cotangents
        out_grad = jnp.zeros_like(done.out) if out_grad is None else out_grad
        return attention_grad(q, k, v, scoring, options, done, out_grad, total_grad)

    done = attend(*primals, options)
    # Under shard_map, JAX then sums the gradient of an operand that all devices share.
    *moves, _ = vary_together([*map(filled, primals[:3], tangents[:3]), done.out])
    *operands, _ = vary_together([*primals[:3], done.out])
    fixed = (*operands, primals[3], done)
    out, total = with_transpose(forward, transpose, fixed, moves, like=[done.out, done.total])
    return done, Attended(out, SymbolicZero(jax.typeof(done.peak).to_tangent_aval()), total)


attend.defjvp(_attend_jvp, symbolic_zeros=True)


def in_tiles(
    q: Array, k: Array, v: Array, scoring: Scoring, options: Options, divides_first: bool = False
) -> Attended:
    """The plain mathematics. JAX's derivatives of it compute each tile again, and keep none.

    Args:
        divides_first: Whether keys that fit one tile get a whole softmax before they are mixed.
            The gradient of a score is a difference, whose terms then round alike and cancel.
    """
    queries, keys = q.shape[1], k.shape[1]
    height = _even_part(queries, TILE)
    width = _even_part(keys, TILE**2 // height if isinstance(height, int) and height else TILE)

    def of_rows(first: Any) -> tuple[Array, ...]:
        tile = Tile(q, k, scoring, options, Range(first, height), Range(0, width))
        if divides_first and width == keys:
            weights, peak, total = _weigh(tile, tile.visible(), None)
            out = tile.mix(_shares(tile, weights, total), v)
        else:
            sums, peak, total = _over_keys(tile, v)
            out = divide_or_zero(sums, total)
        return jnp.where(total == 0, options.empty, out), peak, total

    if height == queries:
        out, peak, total = of_rows(0)
    else:
        firsts = np.minimum(np.arange(0, queries, height, dtype=np.int32), queries - height)
        parts = lax.map(jax.checkpoint(of_rows, prevent_cse=False), firsts)
        out, peak, total = (_joined(x, queries) for x in parts)
    return Attended(out.swapaxes(1, 2), peak, total)


def _even_part(size: Any, most: int) -> Any:
    """A symbolic size is not split."""
    if not isinstance(size, int) or size <= most:
        return size
    return math.ceil(size / math.ceil(size / most))


def _joined(parts: Array, queries: int) -> Array:
    """The last part overlaps the one before."""
    whole = lax.collapse(jnp.moveaxis(parts[:-1], 0, 2), 2, 4)
    return jnp.concatenate([whole, parts[-1, :, :, whole.shape[2] - queries :]], 2)


def _over_keys(tile: Tile, v: Array) -> Sequence[Array]:
    """The sums of values, the peak and the total, by the online softmax. It skips hidden tiles."""
    (batch, _, heads, _), keys, width = tile.q.shape, v.shape[1], tile.columns.size
    if width == keys:
        return _add_tile(tile, v, tile.visible(), None)

    def step(state: Sequence[Array], first: Array) -> tuple[Sequence[Array], None]:
        own = tile._replace(columns=Range(jnp.minimum(first, keys - width), width))
        is_new, visible = own.columns.indices(3) >= first, own.visible()
        add: Callable[..., Any] = functools.partial(_add_tile, own, v)
        if visible is None:
            return add(is_new, state), None
        return lax.cond(visible.any(), add, lambda _, same: same, visible & is_new, state), None

    shape, dtype = (batch, heads, tile.rows.size), widened(v.dtype)
    fills: list[tuple[int, Any]] = [(v.shape[3], 0), (1, jnp.finfo(dtype).min), (1, 0)]
    start = [jnp.full((*shape, size), fill, dtype) for size, fill in fills]
    start = vary_together([*start, tile.q, tile.k, v, *jax.tree.leaves(tile.scoring)])[:3]
    firsts = np.arange(0, keys, width, dtype=np.int32)
    return lax.scan(jax.checkpoint(step, prevent_cse=False), start, firsts)[0]


def _add_tile(
    tile: Tile, v: Array, visible: Array | None, state: Sequence[Array] | None
) -> list[Array]:
    weights, peak, total = _weigh(tile, visible, None if state is None else state[1])
    sums = tile.mix(tile.drop(weights), v)
    if state is None:
        return [sums, peak, total]
    decay = jnp.exp(state[1] - peak)
    return [state[0] * decay + sums, peak, state[2] * decay + total]


def _weigh(tile: Tile, visible: Array | None, earlier_peak: Array | None) -> list[Array]:
    """The weights, the peak so far, and the sum of the weights."""
    scores = tile.scores(visible)
    peak = stop_gradient(scores).max(3, keepdims=True, initial=jnp.finfo(scores.dtype).min)
    peak = peak if earlier_peak is None else jnp.maximum(peak, earlier_peak)
    weights = tile.weights(scores, peak)
    return [weights, peak, weights.sum(3, keepdims=True)]
