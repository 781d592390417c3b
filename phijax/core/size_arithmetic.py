"""Ops on symbolic sizes, whose results stay symbolic so that they can be another op's shape.

Paddle's graphs compute shapes with ordinary ops. An op names its rule as `on_sizes`. Where it has
none that applies, it gets the sizes as traced integers.
"""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from phijax.core.axes import reduced_axes
from phijax.core.dtypes import INTEGER, HostArray
from phijax.core.parameters import read_ints
from phijax.core.shapes import LONGEST_SHAPE
from phijax.core.symbols import Inconclusive, dtype_of, is_sizes, is_symbol, sizes_array
from phijax.core.transforms import eager_context, has_tracer

_Named = dict[str, Any]
SizeRule = Callable[[Callable[..., Any], _Named], Any]
"""From an op and the arguments of a call, by name: its results."""


class _NoRule(Exception):
    """The result is no array of sizes."""


def compute_sizes(
    rule: SizeRule, op: Callable[..., Any], args: tuple[Any, ...], kwargs: _Named
) -> Any:
    """The results of `op`, if it is a step of arithmetic on symbolic sizes, or else None."""
    if not any(map(_holds_symbols, (*args, *kwargs.values()))) or has_tracer((args, kwargs)):
        return None
    try:
        bound = inspect.signature(op).bind(*args, **kwargs)
        bound.apply_defaults()
        return rule(op, bound.arguments)
    except (_NoRule, Inconclusive, TypeError, ValueError, ZeroDivisionError):
        return None  # The op itself says what is wrong with a bad call.


def _holds_symbols(value: Any) -> bool:
    if type(value) in (list, tuple):
        return len(value) <= LONGEST_SHAPE and any(map(_holds_symbols, value))
    return is_symbol(value) or is_sizes(value)


def _integers(value: Any) -> HostArray:
    """An operand as an array of objects."""
    if np.size(value) > LONGEST_SHAPE:
        raise _NoRule
    array = np.asarray(value, object)
    if not all(is_symbol(x) or type(x) is int for x in array.flat):
        raise _NoRule
    return array


def _common_dtype(*operands: Any) -> Any:
    dtypes = [dtype_of(x) for x in jax.tree.leaves(operands) if hasattr(x, "ndim")]
    return np.result_type(*dtypes) if dtypes else np.dtype("int64")


def moving(*names: str, is_list: bool = False) -> SizeRule:
    """For an op that only moves elements. It runs on their numbers in a table."""

    def rule(op: Callable[..., Any], arguments: _Named) -> Any:
        if any(_holds_symbols(x) for name, x in arguments.items() if name not in names):
            raise _NoRule
        dtype = arguments.get("dtype")
        dtype = _common_dtype([arguments[name] for name in names]) if dtype is None else dtype
        if np.dtype(dtype) not in INTEGER:
            raise _NoRule
        table: list[Any] = []

        def numbered(operand: Any) -> HostArray:
            table.extend((sizes := _integers(operand)).flat)
            return np.arange(len(table) - sizes.size, len(table), dtype="int32").reshape(
                sizes.shape
            )

        def looked_up(numbers: Any) -> HostArray:
            return sizes_array(np.array(table, object)[_integers(numbers).astype(int)], dtype)

        read = (lambda xs: list(map(numbered, xs))) if is_list else numbered
        with eager_context():
            results = op(**arguments | {name: read(arguments[name]) for name in names})
        return jax.tree.map(looked_up, results)

    return rule


def pairwise(function: Callable[[Any, Any], Any], dtype: str | None = None) -> SizeRule:
    def rule(_: Any, arguments: _Named) -> HostArray:
        x, y = arguments["x"], arguments["y"]
        results = np.frompyfunc(function, 2, 1)(_integers(x), _integers(y))
        return sizes_array(results, dtype or _common_dtype(x, y))

    return rule


def reducing(function: Callable[[Any], Any]) -> SizeRule:
    def rule(_: Any, arguments: _Named) -> HostArray:
        x, axis = _integers(arguments["x"]), arguments["axis"]
        sample: Any = x
        axes = reduced_axes(sample, None if axis is None else read_ints("axis", axis))
        if len(axes) < x.ndim or np.dtype(arguments.get("dtype") or int) not in INTEGER:
            raise _NoRule
        total = sizes_array(function(x.flat), _common_dtype(arguments["x"]))
        return total.reshape((1,) * x.ndim if arguments["keepdim"] else ())

    return rule


def _whole(number: Any) -> Any:
    (value,) = np.asarray(number, object).flat
    if not is_symbol(value) and value % 1:
        raise _NoRule
    return value if is_symbol(value) else int(value)


def scaling(_: Any, arguments: _Named) -> HostArray:
    x, scale, bias = _integers(arguments["x"]), *map(_whole, map(arguments.get, ("scale", "bias")))
    is_after = arguments["bias_after_scale"]
    step = np.frompyfunc(lambda n: scale * n + bias if is_after else scale * (n + bias), 1, 1)
    return sizes_array(step(x), _common_dtype(arguments["x"]))


def incrementing(op: Any, arguments: _Named) -> HostArray:
    return scaling(
        op, arguments | {"scale": 1, "bias": arguments["value"], "bias_after_scale": True}
    )


def divide_toward_zero(a: Any, b: Any) -> Any:
    a, sign = (a, 1) if a >= 0 else (-a, -1)
    return sign * (a // b if b > 0 else -(a // -b))
