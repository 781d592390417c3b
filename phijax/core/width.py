"""The 64-bit policy: when to compute with 64 bits, and how results come back to JAX's types.

With 64-bit types off, an op's program takes and gives 32-bit arrays. It has 64 bits within:

- under every transformation, where its integers meet in a 64-bit type, as NumPy's int64 does, or
  uint32 with int32, where it is asked to sum in float64, and where it takes integers `via_float64`;
- in an eager call, where signed 32-bit arithmetic may overflow, since int32 may stand for int64. A
  traced call skips this: nobody could be told, and the low 32 bits are the same.

A result that does not fit is a fault. Where only an intermediate value needs 64 bits, as the sum
within a mean does, the op's body computes it under `full_width`.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import (
    COMPLEX,
    INEXACT,
    INTEGER,
    NUMERIC,
    HostArray,
    NumpyDtype,
    canonical,
    convert,
)
from phijax.core.errors import X64_HINT, ArgumentError, ArgumentOverflowError, ErrorTemplate
from phijax.core.value_checks import Fault, Outcome, check_values, fault_where, outside
from phijax.core.wide_call import call_wide

x64: Any = jax.enable_x64
full_width = functools.partial(x64, True)

_Named = dict[str, Any]
_INT64 = np.dtype("int64")


class Overflow(NamedTuple):
    """Declares that an op's integer results can outgrow the dtype of its operands.

    Attributes:
        when: Whether a call with these attributes can.
        estimate: For results that can wrap around in 64 bits too, and so come back into range. It
            gives them roughly, from the op's body and its operands as float64.
        is_close: Whether, for this many arrays, the estimate is off by far less than 2^31 where
            the result fits. Then the op need not compute in int64, which is slow for matrices.
        wraps: Finds the wrapped results faster than the estimate, from them and the operands.
    """

    when: Callable[[_Named], bool] = lambda _: True
    estimate: Callable[[Callable[[_Named], Any], _Named], Any] | None = None
    is_close: Callable[[int], bool] = lambda count: count <= 2
    wraps: Callable[[Array, _Named], Array] | None = None


ARITHMETIC = Overflow()
"""Sums, and products of two factors."""

PRODUCTS = Overflow(estimate=lambda body, operands: body(operands))
"""Sums of products that have a factor from each operand, and products of many factors."""


class Widening(NamedTuple):
    """How a program gets 64 bits.

    Attributes:
        dtypes: For each operand, the dtype that each of its arrays is to have, or None.
        overflow: The op's, in a program that looks for it.
    """

    dtypes: tuple[tuple[str, tuple[NumpyDtype | None, ...]], ...]
    overflow: Overflow | None

    def attributes(self, given: _Named) -> _Named:
        """A result that is asked for as int32 must not wrap around either."""
        is_int32 = self.overflow and given.get("dtype") is not None and given["dtype"] == "int32"
        return given | {"dtype": _INT64} if is_int32 else given


def widenings(
    kinds: Mapping[str, Any],
    operands: _Named,
    attributes: _Named,
    overflow: Overflow | None,
    via_float64: bool,
) -> tuple[Widening | None, Widening | None]:
    """How a call gets 64 bits under a trace, and eagerly. None stands for not at all."""
    requested = attributes.get("dtype")
    if x64.value or (requested is None and all(map(_is_float, operands.values()))):
        return None, None
    arrays = {n: jax.tree.leaves(x) for n, x in operands.items() if kinds[n].width != "index"}
    numbers = [name for name in arrays if kinds[name].cast and arrays[name]]
    data = [name for name in arrays if kinds[name].is_promoted and arrays[name]]
    data = data or [name for name in arrays if name not in numbers]
    has_floats = any(x.dtype in INEXACT for name in data for x in arrays[name])
    own = None if has_floats else _common_integer([arrays[name] for name in data])
    asks_integers = requested is not None and requested in INTEGER and requested.itemsize >= 4

    def widening(widens_data: bool, overflow: Overflow | None) -> Widening:
        def dtype_for(name: str, x: Any) -> NumpyDtype | None:
            if x.dtype in INTEGER and widens_data and name in data:
                return _INT64
            return x.dtype if x.dtype in INTEGER and x.dtype.itemsize == 8 else None

        dtypes = ((name, tuple(dtype_for(name, x) for x in xs)) for name, xs in arrays.items())
        return Widening(tuple(dtypes), overflow)

    common = None if has_floats else _common_integer(arrays)
    has_terms = any(kinds[name].width == "summed" for name in data)
    asks_wide = requested is not None and is_wide(requested)
    takes_wide = _is_64(requested) if numbers else has_terms and asks_wide
    has_integers = asks_integers or _common_integer([arrays[name] for name in data]) is not None
    needs_wide = _is_64(common) or takes_wide or (via_float64 and has_integers)
    traced = widening(False, None) if needs_wide else None
    if overflow is None or not overflow.when(attributes):
        return traced, traced
    is_signed = own is not None and own.kind == "i" and own.itemsize >= 4
    if is_signed or (own is not None and has_terms) or (asks_integers and has_floats):
        is_estimated = overflow.estimate and overflow.is_close(len(jax.tree.leaves(arrays)))
        return traced, widening(is_signed and not is_estimated, overflow)
    return traced, traced


def _is_float(operand: Any) -> bool:
    return hasattr(operand, "dtype") and operand.dtype in INEXACT


def _is_64(dtype: NumpyDtype | None) -> bool:
    return dtype is not None and dtype in INTEGER and dtype.itemsize == 8


def _common_integer(arrays: Any) -> NumpyDtype | None:
    """The dtype that the integers meet in with 64 bits on. Weakly typed ones yield to others."""
    integers = [x for x in jax.tree.leaves(arrays) if x.dtype in INTEGER]
    if not integers:
        return None
    strong = [x for x in integers if not getattr(x, "weak_type", False)]
    return np.result_type(*(x.dtype for x in strong or integers))


def compute_wide(
    body: Callable[[_Named], Outcome], widening: Widening, operands: _Named
) -> Outcome:
    """Traces `body` with 64-bit types, and narrows its results, with a fault for what is lost."""
    outcome: Outcome = call_wide(functools.partial(_narrowing, body, widening), operands)
    return outcome


def _narrowing(body: Callable[[_Named], Outcome], widening: Widening, operands: _Named) -> Outcome:
    for name, dtypes in widening.dtypes:
        leaves, structure = jax.tree.flatten(operands[name])
        cast = [x if d is None else x.astype(d) for x, d in zip(leaves, dtypes, strict=True)]
        operands = operands | {name: jax.tree.unflatten(structure, cast)}
    outcome = body(operands)
    leaves, structure = jax.tree.flatten(outcome.results)
    faults = list(outcome.faults)
    if widening.overflow and widening.overflow.estimate:
        floats = {name: operands[name] for name, _ in widening.dtypes}
        floats = jax.tree.map(lambda x: x.astype(float), floats)
        estimates = widening.overflow.estimate(lambda x: body(x).results, operands | floats)
        wraps = widening.overflow.wraps
        for x, estimate in zip(leaves, jax.tree.leaves(estimates), strict=False):
            is_wrapped = wraps(x, operands) if wraps else ~_is_near(x, estimate)
            faults.append(fault_where(is_wrapped, estimate, _overflow("result", np.dtype("int32"))))
    faults += [narrowing_fault("result", x) for x in leaves if is_wide(x.dtype)]
    results = jax.tree.unflatten(structure, [x.astype(narrowed(x.dtype)) for x in leaves])
    return dataclasses.replace(outcome, results=results, faults=tuple(faults))


def _is_near(result: Array, estimate: Array) -> Array:
    """A wrapped result is off by its dtype's whole range. A quarter of that allows for rounding."""
    return abs(estimate - result.astype(float)) < 2.0 ** (8 * result.dtype.itemsize - 2)


def narrowed(dtype: NumpyDtype) -> NumpyDtype:
    """The dtype that stands for `dtype` while 64-bit types are off."""
    with x64(False):
        return canonical(dtype)


def is_wide(dtype: NumpyDtype) -> bool:
    return dtype in NUMERIC and narrowed(dtype) != dtype


def narrowing_fault(name: str, x: Array, op: str = ArgumentError.op) -> Fault:
    """Finds a value of the 64-bit `x` that 32 bits would damage. Rounding is no damage."""
    x = stop_gradient(x)
    cut = x.astype(narrowed(x.dtype))
    is_lost = jnp.isinf(cut) & ~jnp.isinf(x) if x.dtype in INEXACT else cut.astype(x.dtype) != x
    error = dataclasses.replace(_overflow(name, cut.dtype), op=op)
    return fault_where(is_lost, abs(x) if x.dtype in COMPLEX else x, error)


def narrow(name: str, array: HostArray) -> HostArray:
    """Casts a host array to the dtype that JAX computes it in, provided that its values fit."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        cut = array.astype(dtype)
    if dtype in INEXACT:
        damaged = np.isinf(cut.real) != np.isinf(array.real)
        if np.iscomplexobj(array):
            damaged |= np.isinf(cut.imag) != np.isinf(array.imag)
    else:
        damaged = cut != array
    if damaged.any():
        raise _overflow(name, dtype)(array[damaged][0])
    return cut


def converted(name: str, x: Array, dtype: NumpyDtype) -> Array:
    """Casts the operand `name`. Where int32 stands in for int64, its values must fit that."""
    stand_in = canonical(dtype)

    def find(values: Any) -> tuple[Any, Any]:
        limits = np.iinfo(stand_in)
        if values.dtype in INTEGER:
            return outside(values, limits.min, limits.max), values
        whole = values.__array_namespace__().trunc(values.real.astype("float32"))
        is_outside = (whole < float(limits.min)) | (whole >= limits.max + 1.0)
        return is_outside & (abs(whole) < 2.0**63), whole

    if dtype in INTEGER and stand_in != dtype and not np.can_cast(x.dtype, stand_in):
        check_values(find, _overflow(name, stand_in))
    return convert(x, dtype)


def _overflow(name: str, dtype: NumpyDtype) -> ErrorTemplate:
    return ErrorTemplate(ArgumentOverflowError, name, f"values that fit {dtype}", X64_HINT)
