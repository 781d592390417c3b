"""The steps between JAX's 32-bit arrays and a graph that computes with 64 bits."""

import functools
from typing import Any

import jax
import numpy as np

from phijax.core import width
from phijax.core.compat import Tracer
from phijax.core.dtypes import HostArray, NumpyDtype
from phijax.core.op import host_op
from phijax.core.symbols import as_values
from phijax.core.value_checks import report_fault
from phijax.core.width import is_wide, narrowed, narrowing_fault, x64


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
    x = as_values(x)
    if not is_wide(x.dtype):
        return x
    if not isinstance(x, Tracer):
        with x64(False):
            return width.narrow(name, np.asarray(x))
    if not fits:
        fault = narrowing_fault(name, x, "output")
        report_fault(fault.failed, fault.witness, fault.error)
    return x.astype(narrowed(x.dtype))
