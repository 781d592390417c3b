"""Convolution over the occupied sites of a grid, each of which has a row of channels.

A *rulebook* is a table of `[taps, outputs]`. It has the row of the input that each tap of each
output's window falls on, or the number of inputs where that site is empty.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.sharding import vary_together
from phijax.core.tuning import tuned
from phijax.definitions.indexing import read_at
from phijax.definitions.numerics import product


@tuned(result=lambda sites, corners, taps: ShapeDtypeStruct((len(taps), len(corners)), "int32"))
def find_neighbors(sites: Array, corners: Array, taps: Array) -> Array:
    """The rulebook: where in the distinct `sites` each `corners[j] + taps[i]` is.

    All are positions in the flattened grid. A negative site or corner is padding.
    """
    if not len(sites):
        return jnp.zeros((len(taps), len(corners)), "int32")
    ordered, rows = lax.sort_key_val(sites, jnp.arange(len(sites), dtype="int32"))

    def find(tap: Array) -> Array:
        place = jnp.minimum(jnp.searchsorted(ordered, corners + tap), len(sites) - 1)
        return jnp.where(
            (ordered[place] == corners + tap) & (corners >= 0), rows[place], len(sites)
        )

    rulebook: Array = lax.map(find, taps)
    return rulebook


@tuned(result=lambda rulebook, inputs: ShapeDtypeStruct((len(rulebook), inputs), "int32"))
def invert_rulebook(rulebook: Array, inputs: int) -> Array:
    """The output that each input reaches through each tap."""
    outputs = jnp.arange(rulebook.shape[1], dtype="int32")
    empty = jnp.full(inputs, len(outputs), "int32")
    inverse: Array = lax.map(lambda rows: empty.at[rows].set(outputs, mode="drop"), rulebook)
    return inverse


def _transpose_conv(cotangent: Array, x: Any, filter: Any, rulebook: Array) -> Array:
    if isinstance(x, ShapeDtypeStruct):
        return convolve_sites(cotangent, filter.mT, invert_rulebook(rulebook, x.shape[0]))
    return sites_filter_grad(x, cotangent, rulebook)


@tuned(
    result=lambda x, filter, book: ShapeDtypeStruct((book.shape[1], filter.shape[2]), x.dtype),
    transpose=_transpose_conv,
)
def convolve_sites(x: Array, filter: Array, rulebook: Array) -> Array:
    """`x` is `[inputs, channels]`, and `filter` `[taps, channels, out_channels]`."""

    def add(total: Array, tap: tuple[Array, Array]) -> tuple[Array, None]:
        weights, rows = tap
        term = product(read_at(x, [rows], fill=0), weights)
        return total + jnp.where(rows[:, None] < len(x), term, 0), None

    zeros = jnp.zeros((rulebook.shape[1], filter.shape[2]), x.dtype)
    return lax.scan(add, vary_together([zeros, x, filter, rulebook])[0], (filter, rulebook))[0]


def _transpose_filter_grad(cotangent: Array, x: Any, out_grad: Any, rulebook: Array) -> Array:
    if isinstance(x, ShapeDtypeStruct):
        return _transpose_conv(out_grad, x, cotangent, rulebook)
    return convolve_sites(x, cotangent, rulebook)


@tuned(
    result=lambda x, grad, book: ShapeDtypeStruct((len(book), x.shape[1], grad.shape[1]), x.dtype),
    transpose=_transpose_filter_grad,
)
def sites_filter_grad(x: Array, out_grad: Array, rulebook: Array) -> Array:
    def of_tap(rows: Array) -> Array:
        return product(read_at(x, [rows], fill=0).T, jnp.where(rows[:, None] < len(x), out_grad, 0))

    grad: Array = lax.map(of_tap, rulebook)
    return grad
