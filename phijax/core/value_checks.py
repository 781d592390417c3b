"""Checks of an operand's values, such as the range of an index.

An op's body sees only tracers. So it states the check, the check travels out of the jitted program
as static data, and it runs on the host in each call whose operand is concrete.
"""

import contextvars
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from phijax.core.compat import Tracer, concrete_or_error
from phijax.core.dtypes import INTEGER, HostArray, NumpyDtype, canonical, convert
from phijax.core.errors import ArgumentValueError, TracedValueError
from phijax.core.width import narrow

_Check = tuple[Callable[..., None], tuple[str, ...]]
_stated: contextvars.ContextVar[list[_Check] | None] = contextvars.ContextVar("", default=None)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Unchecked:
    """An op's results, with the checks that its operands have yet to pass."""

    results: Any
    checks: tuple[_Check, ...] = dataclasses.field(metadata={"static": True})

    def checked(self, operands: Mapping[str, Any]) -> Any:
        for check, names in self.checks:
            values = [concrete(operands[name]) for name in names]
            if all(value is not None for value in values):
                check(*values)
        return self.results


def check_values(check: Callable[..., None], *names: str) -> None:
    """Has `check` called with the named operands as NumPy arrays, whenever they are concrete."""
    stated = _stated.get()
    if stated is not None:  # A derivative rule traces the body again, when the op has returned.
        stated.append((check, names))


def with_value_checks(body: Callable[[], Any]) -> Any:
    """The results of `body`, as `Unchecked` if it called `check_values`."""
    stated: list[_Check] = []
    token = _stated.set(stated)
    try:
        results = body()
    finally:
        _stated.reset(token)
    return Unchecked(results, tuple(stated)) if stated else results


def concrete(x: Array | HostArray) -> HostArray | None:
    """The values of `x`, if they are known. Under `jax.grad` alone they are."""
    if not isinstance(x, Tracer):
        return np.asarray(x)
    try:
        return np.asarray(concrete_or_error(None, x))
    except jax.errors.ConcretizationTypeError:
        return None


def values_for(size_name: str, name: str, x: Array | HostArray) -> HostArray:
    """The values of `x`, on which the size of a result depends."""
    values = concrete(x)
    if values is None:
        hint = f"The shape of the result depends on the values of {name}, so pass {size_name}="
        raise TracedValueError(size_name, f"an integer where {name} is traced", None, hint)
    return values


def check_order(low: HostArray, high: HostArray) -> None:
    """The check for operands named `min` and `max`."""
    if low.item() > high.item():
        raise ArgumentValueError("max", f"at least min, which is {low.item()}", high.item())


def converted(name: str, x: Array, dtype: NumpyDtype) -> Array:
    """Casts the operand `name`. Where int32 stands in for int64, concrete values must fit it."""

    def check(values: HostArray) -> None:
        with np.errstate(invalid="ignore"):
            narrow(name, values.real[np.abs(values) < 2.0**63].astype(dtype))

    if (
        dtype in INTEGER
        and canonical(dtype) != dtype
        and not np.can_cast(x.dtype, canonical(dtype))
    ):
        check_values(check, name)
    return convert(x, dtype)


def check_within(name: str, lowest: float, highest: float) -> None:
    """Refuses concrete values of the operand `name` outside these limits. A NaN passes."""

    def check(values: HostArray) -> None:
        if (outside := values[(values < lowest) | (values > highest)]).size:
            raise ArgumentValueError(name, f"values in [{lowest:g}, {highest:g}]", outside[0])

    check_values(check, name)
