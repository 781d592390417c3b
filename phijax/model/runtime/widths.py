"""The steps between JAX's 32-bit arrays and a graph that computes with 64 bits."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from phijax.core import width
from phijax.core.compat import Tracer
from phijax.core.dtypes import COMPLEX, INEXACT, NUMERIC, HostArray, NumpyDtype, canonical
from phijax.core.errors import X64_HINT, ArgumentOverflowError, ErrorTemplate
from phijax.core.op import host_op
from phijax.core.value_checks import report_fault
from phijax.core.width import x64

__all__ = ["narrow", "widen"]


def narrowed(dtype: NumpyDtype) -> NumpyDtype:
    with x64(False):
        return canonical(dtype)


def is_wide(dtype: NumpyDtype) -> bool:
    return narrowed(dtype) != dtype


@host_op
def widen(x: Any, dtype: NumpyDtype, stored: HostArray | None) -> Any:
    """Where a weight still equals the rounding of what is `stored`, it gets its digits back."""
    if stored is None or x.dtype == dtype:
        return x.astype(dtype)
    rounded = stored.astype(x.dtype)
    with np.errstate(invalid="ignore"):
        lost = np.nan_to_num(stored - rounded)
    return x.astype(dtype) + (x == rounded) * lost


@host_op
def narrow(x: Any, name: str, fits: bool = False) -> Any:
    """The output `name` in JAX's default types. It is checked, unless it surely `fits`."""
    return jax.tree.map(functools.partial(_narrow_array, name=name, fits=fits), x)


def _narrow_array(x: Any, name: str, fits: bool) -> Any:
    if x.dtype not in NUMERIC or not is_wide(x.dtype):
        return x
    if not isinstance(x, Tracer):
        with x64(False):
            return width.narrow(name, np.asarray(x))
    out = x.astype(narrowed(x.dtype))
    if not fits:
        is_lost = jnp.isinf(out) & ~jnp.isinf(x) if x.dtype in INEXACT else out != x
        lost = stop_gradient(jnp.where(is_lost, abs(x) if x.dtype in COMPLEX else x, 0))
        highest, lowest = lost.max(initial=0), lost.min(initial=0)
        witness = jnp.where(highest > 0, highest, lowest)
        error = ErrorTemplate(
            ArgumentOverflowError, name, f"values that fit {out.dtype}", X64_HINT, "output"
        )
        report_fault(witness != 0, witness, error)
    return out
