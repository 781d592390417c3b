"""Brings an op's operands to the dtype that it computes in, and its results back."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from phijax.core.dtypes import INEXACT, INTEGRAL, Kind, NumpyDtype, canonical, common_dtype, widened
from phijax.core.errors import ArgumentValueError
from phijax.core.parameters import fraction_error
from phijax.core.shapes import broadcast_shape
from phijax.core.value_checks import Check, Outcome


class Promotion(NamedTuple):
    """The options of `op` that concern its `Operand` parameters."""

    takes: Kind | None
    to_float: bool
    broadcast: bool
    unrounded: tuple[str, ...]
    keeps_half: bool


def by_name(operands: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays among `operands`, with those of a list named `x[0]`, `x[1]` and so on."""
    named: dict[str, Any] = {}
    for name, value in operands.items():
        if isinstance(value, list | tuple):
            named |= {f"{name}[{i}]": item for i, item in enumerate(value)}
        elif value is not None:
            named[name] = value
    return named


def call_promoted(
    compute: Callable[[dict[str, Any]], Outcome],
    promotion: Promotion,
    kinds: Mapping[str, Any],
    operands: dict[str, Any],
    requested: NumpyDtype | None,
) -> Outcome:
    """Calls `compute`. Single numbers take the `requested` dtype, or else that of the data."""
    data = {name: value for name, value in operands.items() if kinds[name].is_promoted}
    if promotion.broadcast:
        broadcast_shape(**by_name(data))
    if promotion.takes is None:
        return _with_numbers_cast(compute, kinds, operands, data, requested)

    common = common_dtype(promotion.takes, **by_name(data))
    if promotion.to_float and common not in INEXACT:
        common = jnp.dtype("float32")
    working = common if promotion.keeps_half else widened(common)
    data = jax.tree.map(lambda x: x.astype(working), data)
    outcome = _with_numbers_cast(compute, kinds, operands | data, data, requested)
    results = jax.tree.map(lambda x: x.astype(common) if x.dtype == working else x, outcome.results)
    if promotion.unrounded:
        results = results._replace(**{f: getattr(outcome.results, f) for f in promotion.unrounded})
    return dataclasses.replace(outcome, results=results)


def _with_numbers_cast(
    compute: Callable[[dict[str, Any]], Outcome],
    kinds: Mapping[str, Any],
    operands: dict[str, Any],
    data: dict[str, Any],
    requested: NumpyDtype | None,
) -> Outcome:
    numbers = {name: x for name, x in operands.items() if kinds[name].cast and x is not None}
    if not numbers:
        return compute(operands)
    first: Array = jax.tree.leaves([*data.values(), *operands.values()])[0]
    peer = first.dtype if requested is None else canonical(requested)
    checks = []
    for name, number in numbers.items():
        if number.size != 1:
            raise ArgumentValueError(name, "one number", f"shape {list(number.shape)}")
        numbers[name] = kinds[name].cast(name, jnp.squeeze(number), peer)
        if kinds[name].is_exact and peer in INTEGRAL and number.dtype in INEXACT:
            checks.append(Check(_find_fraction, fraction_error(name, peer), (name,), None))
    outcome = compute(operands | numbers)
    return dataclasses.replace(outcome, checks=(*checks, *outcome.checks))


def _find_fraction(number: Any) -> tuple[Any, Any]:
    return abs(number.__array_namespace__().trunc(number)) < abs(number), number
