"""Draws of whole numbers and of choices."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.compat import stop_gradient
from phijax.core.conversion import exact_number
from phijax.core.dtypes import (
    FLOATING,
    INTEGER,
    REAL,
    REAL_NUMBER,
    NumpyDtype,
    canonical,
    check_dtype,
)
from phijax.core.errors import ArgumentTypeError, ArgumentValueError, ErrorTemplate
from phijax.core.op import elementwise, host_op, op
from phijax.core.parameters import Dtype, Flag, Index, Int, Ints, Operand, Place, Tensor, read_int
from phijax.core.randomness import Arguments, Draws, fixed_seed
from phijax.core.selected_rows import sum_rows
from phijax.core.shapes import as_shape, broadcast_into, check_at_least, check_min_rank, check_rank
from phijax.core.value_checks import check_values, check_within, values_for
from phijax.definitions.indexing import checked_index, read_at, read_index
from phijax.ops.creation.ranges import arange
from phijax.ops.loss.classification import check_one_rank
from phijax.ops.reduction.scans import cumsum
from phijax.ops.reduction.sorting import argsort, searchsorted, topk

__all__ = [
    "bernoulli",
    "binomial",
    "class_center_sample",
    "multinomial",
    "poisson",
    "randint",
    "random",
    "randperm",
    "top_p_sampling",
]

_LARGE_MEAN = 10_000


class TopP(NamedTuple):
    out: Array
    ids: Array
    topk_scores: Array
    topk_ids: Array


class SampledCenters(NamedTuple):
    remapped_label: Array
    sampled_local_class_center: Array


@op(takes=FLOATING, draws=Draws())
def bernoulli(x: Operand, *, key: Tensor | None = None) -> Array:
    """1 with probability `x` and otherwise 0, in the dtype of `x`.

    Example:
        >>> px.bernoulli([0.0, 1.0])
        Array([0., 1.], dtype=float32)
    """
    check_within("x", 0, 1)
    return jax.random.bernoulli(cast(Array, key), x, mode="high").astype(x.dtype)


@elementwise(REAL, to_float=True, draws=Draws(), layout=None)
def binomial(count: Operand, prob: Operand, *, key: Tensor | None = None) -> Array:
    """The number of successes in `count` trials with probability `prob`, as int64.

    Example:
        >>> px.binomial([3, 3], [0.0, 1.0])
        Array([0, 3], dtype=int32)
    """
    check_within("count", 0, math.inf)
    check_within("prob", 0, 1)
    count, prob = stop_gradient((count, prob))
    return jax.random.binomial(cast(Array, key), count, prob, dtype=prob.dtype).astype(int)


@op(takes=REAL, to_float=True, draws=Draws())
def poisson(x: Operand, *, key: Tensor | None = None) -> Array:
    """Poisson distributed counts with the means `x`, in the dtype of `x`.

    Example:
        >>> px.poisson([0.0])
        Array([0.], dtype=float32)
    """
    check_within("x", 0, math.inf)
    x = stop_gradient(x)
    counts = jax.random.poisson(cast(Array, key), jnp.where(x < _LARGE_MEAN, x, 0)).astype(x.dtype)
    # JAX's test for rejection loses its digits up there, where a corrected normal draw is close.
    z = jax.random.normal(jax.random.fold_in(cast(Array, key), 1), x.shape, x.dtype)
    return jnp.where(x < _LARGE_MEAN, counts, jnp.rint(x + jnp.sqrt(x) * z + (z * z - 1) / 6))


@op(draws=Draws())
def randint(
    low: Int = 0,
    high: Int | None = None,
    shape: Ints = (1,),
    dtype: Dtype = "int64",
    place: Place | None = None,
    *,
    key: Tensor | None = None,
) -> Array:
    """Integers that are uniform in `[low, high)`. One bound alone is `high`.

    Example:
        >>> px.randint(3, 4, [2])
        Array([3, 3], dtype=int32)
    """
    low, high = (0, low) if high is None else (low, high)
    if dtype not in INTEGER:
        raise ArgumentTypeError("dtype", INTEGER.description, dtype)
    return _integers(key, low, high, shape, dtype)


@op(draws=Draws())
def random(x: Tensor, from_: Int, to: Int, *, key: Tensor | None = None) -> Array:
    """A new array like `x` of whole numbers that are uniform in `[from_, to)`.

    Example:
        >>> px.random([0.0, 0.0], 3, 4)
        Array([3., 3.], dtype=float32)
    """
    check_dtype(REAL_NUMBER, x=x)
    dtype = x.dtype if x.dtype in INTEGER else np.dtype("int64")
    return _integers(key, from_, to, x.shape, dtype).astype(x.dtype)


def _integers(key: Any, low: int, high: int, shape: Ints, dtype: NumpyDtype) -> Array:
    check_at_least(0, shape=shape)
    if high <= low:
        raise ArgumentValueError("the upper bound", f"more than {low}", high)
    first, _ = (
        exact_number("the bounds", bound, dtype).astype(canonical(dtype))
        for bound in (low, high - 1)
    )
    words = np.dtype("uint64" if canonical(dtype).itemsize == 8 else "uint32")
    if high - low > np.iinfo(words).max:
        steps = jax.random.bits(key, as_shape(shape), words)
    else:
        steps = jax.random.randint(
            key, as_shape(shape), words.type(0), words.type(high - low), words
        )
    out: Array = steps.astype(first.dtype) + first
    return out


@op(draws=Draws())
def randperm(
    n: Int, dtype: Dtype = "int64", place: Place | None = None, *, key: Tensor | None = None
) -> Array:
    """The numbers below `n` in a random order.

    Example:
        >>> px.argsort(px.randperm(3)).out
        Array([0, 1, 2], dtype=int32)
    """
    check_at_least(0, n=n)
    return jax.random.permutation(cast(Array, key), arange(n, dtype=dtype))


@op(takes=REAL, to_float=True, draws=Draws())
def multinomial(
    x: Operand, num_samples: Int = 1, replacement: Flag = False, *, key: Tensor | None = None
) -> Array:
    """Indices along the last axis, each as likely as its weight in `x`.

    Example:
        >>> px.multinomial([0.0, 5.0], 3, replacement=True)
        Array([1, 1, 1], dtype=int32)
    """
    needed = 1 if replacement else num_samples

    def find(weights: Any) -> tuple[Any, Any]:
        found = (weights > 0).sum(-1)
        return found < needed, found

    check_min_rank(1, x=x)
    check_at_least(1, num_samples=num_samples)
    check_within("x", 0, np.finfo(x.dtype).max)
    expected = f"at least {needed} weights above 0 in each row"
    check_values(find, ErrorTemplate(ArgumentValueError, "x", expected))
    x = stop_gradient(x)
    if replacement:
        return _choose(
            x, jax.random.uniform(cast(Array, key), (*x.shape[:-1], num_samples), x.dtype)
        )
    noise = jax.random.gumbel(cast(Array, key), x.shape, x.dtype, mode="high")
    return topk(jnp.log(x) + noise, num_samples).indices


def _choose(weights: Array, shares: Array) -> Array:
    """The index at which each share of the total weight is passed; never one of weight 0."""
    ends = lax.cummax(jnp.where(weights > 0, jnp.cumsum(weights, -1), 0), weights.ndim - 1)
    return searchsorted(ends, (1 - shares) * ends[..., -1:])


def _top_p_seed(arguments: Arguments) -> Any:
    seed = read_int("seed", arguments["seed"])
    return None if seed == -1 else seed


@op(
    takes=FLOATING,
    draws=Draws(when=lambda a: a["key"] is not None or a["topp_seed"] is None, seed_of=_top_p_seed),
    mistaken_for={"threshold": "seed"},
)
def top_p_sampling(
    x: Operand,
    ps: Tensor,
    threshold: Tensor | None = None,
    topp_seed: Index | None = None,
    seed: Int = -1,
    k: Int = 0,
    mode: Literal["truncated", "non-truncated", "truncate"] = "truncated",
    *,
    key: Tensor | None = None,
) -> TopP:
    """Draws one of the likeliest columns of each row of probabilities, which together reach `ps`.

    `"truncated"` counts only that part of the last of them which is needed. None below `threshold`
    is drawn but the first. With no `key`, `topp_seed` seeds each row. The results are the drawn
    probability and column, and the `k` largest.

    Example:
        >>> px.top_p_sampling([[0.1, 0.7, 0.2]], [0.5]).ids
        Array([[1]], dtype=int32)
    """
    check_rank(2, x=x)
    rows = {"ps": ps, "threshold": threshold, "topp_seed": topp_seed}
    columns = {
        name: broadcast_into((x.shape[0],), name, a.ravel())[:, None]
        for name, a in rows.items()
        if a is not None
    }
    ordered, order = argsort(x, descending=True)
    room = columns["ps"] - cumsum(ordered, 1, exclusive=True)
    weights = jnp.where(
        room > 0, ordered if mode == "non-truncated" else jnp.minimum(ordered, room), 0
    )
    weights = jnp.where(ordered >= columns.get("threshold", 0), weights, 0)
    if key is None:
        keys = jax.vmap(jax.random.key)(columns["topp_seed"][:, 0])
    else:
        keys = jax.random.split(key, x.shape[0])
    shares = jax.vmap(lambda key: jax.random.uniform(key, (1,), x.dtype))(keys)
    drawn = _choose(stop_gradient(weights), shares)
    return TopP(
        jnp.take_along_axis(ordered, drawn, 1), jnp.take_along_axis(order, drawn, 1), *topk(x, k)
    )


@host_op(draws=Draws(seed_of=fixed_seed), data_dependent=True)
def class_center_sample(
    label: Index,
    num_classes: Int,
    num_samples: Int,
    ring_id: Int = 0,
    rank: Int = 0,
    nranks: Int = 1,
    fix_seed: Flag = False,
    seed: Int = 0,
    *,
    key: Tensor | None = None,
    size: int | None = None,
) -> SampledCenters:
    """The classes in `label`, sorted, then random others up to `num_samples`; and the new labels.

    Where `label` is traced and may have more classes than `num_samples`, `size` says how many to
    keep. `nranks` must be 1.

    Example:
        >>> px.class_center_sample([5, 1, 5], 8, 4).remapped_label
        Array([1, 0, 1], dtype=int32)
    """
    check_one_rank(rank, nranks)
    label, num_samples = read_index("label", label), read_int("num_samples", num_samples)
    if size is None and label.size > num_samples:
        size = max(len(np.unique(values_for("size", "label", label))), num_samples)
    return _sample_centers(label, num_classes, num_samples if size is None else size, key)


@op
def _sample_centers(label: Index, num_classes: Int, size: Int, key: Tensor) -> SampledCenters:
    check_rank(1, label=label)
    if not 0 <= size <= num_classes:
        raise ArgumentValueError("num_samples", f"a count in [0, {num_classes}]", size)
    classes = checked_index("label", label, num_classes, from_end=False)
    is_present = sum_rows(classes, jnp.ones(classes.shape, bool), num_classes)
    turns = jnp.where(is_present, -1, jax.random.permutation(key, num_classes))
    remapped = read_at(jnp.cumsum(is_present) - 1, [classes], fill=-1)
    return SampledCenters(
        remapped.astype(label.dtype), jnp.argsort(turns)[:size].astype(label.dtype)
    )
