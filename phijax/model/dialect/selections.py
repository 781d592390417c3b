"""Reductions of the elements that a mask selects, with no array whose length depends on values."""

import math

import jax.numpy as jnp
from jax import Array

from phijax import ops
from phijax.core.dtypes import NumpyDtype, widened
from phijax.core.errors import ArgumentValueError, ErrorTemplate
from phijax.core.op import host_op
from phijax.core.value_checks import report_fault

IDENTITIES = {"sum": 0, "mean": 0, "max": -math.inf, "min": math.inf}


@host_op
def reduce_selected(
    x: Array, mask: Array, reduction: str, keepdim: bool, dtype: NumpyDtype | None
) -> Array:
    """`reduction(masked_select(x, mask))`. Only a sum has a `dtype`, or is not of floats."""
    terms = ops.flatten(ops.masked_fill(x, ops.logical_not(mask), IDENTITIES[reduction]))
    if reduction == "sum":
        return ops.sum(terms, None, dtype, keepdim)
    count = mask.sum() * (terms.size // max(mask.size, 1))
    if reduction == "mean":
        total = ops.sum(terms, None, widened(x.dtype), keepdim)
        return (total / count.astype(total.dtype)).astype(x.dtype)
    error = ErrorTemplate(ArgumentValueError, "x", f"1 or more elements for its {reduction}")
    report_fault(count == 0, jnp.asarray(count), error)
    return (ops.max if reduction == "max" else ops.min)(terms, None, keepdim)
