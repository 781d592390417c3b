"""Bad values that only the running program sees, such as an index out of range.

A program gives the first of them as a status: its number in a table of what may go wrong, or 0,
and the offending value in two words. A program in which nothing can go wrong has no status.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.dtypes import INEXACT, HostArray
from phijax.core.value_checks import collect_faults
from phijax.model.ir.graph import Node
from phijax.model.runtime.calling import Values, describe

NO_FAULT = np.zeros(3, "int32")


class FaultTable(list[tuple[Callable[[Any], Exception], str, str]]):
    """For each thing that may go wrong: its error for a value, that value's dtype, and the node."""

    def error_for(self, status: HostArray) -> Exception:
        make_error, dtype, node = self[status[0] - 1]
        error: Exception = make_error(status[1:].view(dtype).item())
        error.add_note(node)
        return error


class Faults:
    """Gathers the status of one traced block. The blocks within it share its table."""

    def __init__(self, table: FaultTable) -> None:
        self.table = table
        self.status: Array | None = None

    @contextlib.contextmanager
    def of(self, node: Node, values: Values) -> Iterator[None]:
        with collect_faults() as faults:
            yield
        for fault in faults:
            kind = fault.witness.dtype
            dtype = "float64" if kind in INEXACT else "uint64" if kind == "uint64" else "int64"
            self.table.append((fault.error, dtype, describe(node, values)))
            words = lax.bitcast_convert_type(fault.witness.real.astype(dtype), "int32")
            number = jnp.where(fault.failed, len(self.table), 0).astype("int32")
            self.add(jnp.concatenate([number[None], words]))

    def add(self, status: Array | None) -> None:
        if status is not None:
            self.status = status if self.status is None else earlier(self.status, status)


def earlier(first: Any, second: Any) -> Array:
    return jnp.where(first[0] != 0, first, second)


def earliest(statuses: Array) -> Array:
    """Of several, along the first axis."""
    numbers, beyond = jnp.arange(statuses.shape[0])[:, None], np.iinfo("int32").max
    first = jnp.where(statuses[:, :1] != 0, numbers, beyond).min(initial=beyond)
    return jnp.where(numbers == first, statuses, 0).sum(0, "int32")
