"""The 64-bit policy: when to compute with 64 bits, and how results come back to JAX's types.

With 64-bit types off, an op's program takes and gives 32-bit arrays. It has 64 bits within:

- under every transformation, where its integers meet in a 64-bit type, as NumPy's int64 does, or
  uint32 with int32;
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

from phijax.core.dtypes import INEXACT, INTEGER, HostArray, NumpyDtype, canonical, convert
from phijax.core.errors import X64_HINT, ArgumentOverflowError, ErrorTemplate
from phijax.core.value_checks import Outcome, check_values, fault_where, outside

x64: Any = jax.enable_x64
full_width = functools.partial(x64, True)

_Named = dict[str, Any]
_INT64 = np.dtype("int64")
_NEARLY_INT64 = 2.0**62  # It leaves room for the rounding of an estimate.


class Overflow(NamedTuple):
    """Declares that an op's integer results can outgrow the dtype of its operands.

    Attributes:
        when: Whether a call with these attributes can.
        estimate: For results that can wrap around in 64 bits too, and so come back into range. It
            gives their size from the op's body and its operands as float64.
    """

    when: Callable[[_Named], bool] = lambda _: True
    estimate: Callable[[Callable[[_Named], Any], _Named], Any] | None = None


ARITHMETIC = Overflow()
"""Sums, and products of two factors."""

PRODUCTS = Overflow(estimate=lambda body, operands: body(operands))
"""Sums of products, and products of many factors."""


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
    kinds: Mapping[str, Any], operands: _Named, attributes: _Named, overflow: Overflow | None
) -> tuple[Widening | None, Widening | None]:
    """How a call gets 64 bits under a trace, and eagerly. None stands for not at all."""
    if x64.value:
        return None, None
    arrays = {n: jax.tree.leaves(x) for n, x in operands.items() if kinds[n].width != "index"}
    numbers = [name for name in arrays if kinds[name].cast and arrays[name]]
    data = [name for name in arrays if kinds[name].is_promoted and arrays[name]]
    data = data or [name for name in arrays if name not in numbers]
    has_floats = any(x.dtype in INEXACT for name in data for x in arrays[name])
    own = None if has_floats else _common_integer([arrays[name] for name in data])
    requested = attributes.get("dtype")
    asks_integers = requested is not None and requested in INTEGER and requested.itemsize >= 4

    def widening(widens_data: bool, overflow: Overflow | None) -> Widening:
        def dtype_for(name: str, x: Any) -> NumpyDtype | None:
            if x.dtype in INTEGER and widens_data and name in data:
                return _INT64
            return x.dtype if x.dtype in INTEGER and x.dtype.itemsize == 8 else None

        dtypes = ((name, tuple(dtype_for(name, x) for x in xs)) for name, xs in arrays.items())
        return Widening(tuple(dtypes), overflow)

    common = None if has_floats else _common_integer(arrays)
    is_wide = common is not None and common.itemsize == 8
    traced = widening(False, None) if is_wide or (numbers and _is_64(requested)) else None
    if overflow is None or not overflow.when(attributes):
        return traced, traced
    is_signed = own is not None and own.kind == "i" and own.itemsize >= 4
    is_summed = own is not None and any(kinds[name].width == "summed" for name in data)
    if is_signed or is_summed or (asks_integers and has_floats):
        return traced, widening(is_signed, overflow)
    return traced, traced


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
    with full_width():
        for name, dtypes in widening.dtypes:
            leaves, structure = jax.tree.flatten(operands[name])
            cast = [x if d is None else x.astype(d) for x, d in zip(leaves, dtypes, strict=True)]
            operands = operands | {name: jax.tree.unflatten(structure, cast)}
        outcome = body(operands)
        faults = list(outcome.faults)
        if widening.overflow and widening.overflow.estimate:
            floats = jax.tree.map(
                lambda x: x.astype(float), {n: operands[n] for n, _ in widening.dtypes}
            )
            sizes = widening.overflow.estimate(lambda x: body(x).results, operands | floats)
            error = _overflow("result", np.dtype("int32"))
            faults += [
                fault_where(~(abs(x) < _NEARLY_INT64), x, error) for x in jax.tree.leaves(sizes)
            ]
        for x in jax.tree.leaves(outcome.results):
            if _is_64(x.dtype):
                limits = np.iinfo(_narrower(x.dtype))
                error = _overflow("result", limits.dtype)
                faults.append(fault_where(outside(x, limits.min, limits.max), x, error))
        results = jax.tree.map(lambda x: x.astype(_narrower(x.dtype)), outcome.results)
    return dataclasses.replace(outcome, results=results, faults=tuple(faults))


def _narrower(dtype: NumpyDtype) -> NumpyDtype:
    with x64(False):
        return canonical(dtype)


def narrow(name: str, array: HostArray) -> HostArray:
    """Casts a host array to the dtype that JAX computes it in, provided that its values fit."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        narrowed = array.astype(dtype)
    if dtype in INEXACT:
        damaged = np.isinf(narrowed.real) != np.isinf(array.real)
        if np.iscomplexobj(array):
            damaged |= np.isinf(narrowed.imag) != np.isinf(array.imag)
    else:
        damaged = narrowed != array
    if damaged.any():
        raise _overflow(name, dtype)(array[damaged][0])
    return narrowed


def narrow_results(results: Any) -> Any:
    """Narrows what was computed with 64-bit types, provided that it fits."""
    leaves, structure = jax.tree.flatten(results)
    dtypes = tuple(jax.dtypes.canonicalize_dtype(leaf.dtype) for leaf in leaves)
    if all(leaf.dtype == dtype for leaf, dtype in zip(leaves, dtypes, strict=True)):
        return results
    with x64(True):
        narrowed, fits = _narrow_on_device(leaves, dtypes)
    if not fits:
        for leaf in leaves:
            narrow("result", np.asarray(leaf))
    return jax.tree.unflatten(structure, narrowed)


@functools.partial(jax.jit, static_argnums=1)
def _narrow_on_device(
    arrays: list[Array], dtypes: tuple[NumpyDtype, ...]
) -> tuple[list[Array], Array]:
    narrowed = [array.astype(dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
    fits = [jnp.all(a == b) for a, b in zip(arrays, narrowed, strict=True) if a.dtype in INTEGER]
    return narrowed, jnp.all(jnp.array(fits))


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
