"""The search for NaN and infinities."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import COMPLEX, INEXACT, canonical, check_dtype, widen_half
from phijax.core.errors import ArgumentValueError, ErrorTemplate
from phijax.core.op import host_op, op
from phijax.core.parameters import Int, Tensor, Text, read_int
from phijax.core.value_checks import collected, concrete, report_fault

__all__ = ["check_numerics"]

_ABORT, _PRINT, _PRINT_OVERFLOW, _PRINT_ALL = range(4)


class CheckNumerics(NamedTuple):
    stats: Array
    values: Array


@host_op
def check_numerics(
    tensor: Tensor,
    op_type: Text = "",
    var_name: Text = "",
    check_nan_inf_level: Int = 0,
    stack_height_limit: Int = -1,
    output_dir: Text = "",
) -> CheckNumerics:
    """Counts NaN, infinities and zeros, and raises or prints if it finds the first two.

    Under jit it does so from a callback, which `jax.export` cannot hold.

    Args:
        op_type: Names the tensor in messages, with `var_name`.
        check_nan_inf_level: 0 raises `ValueError`, and 1 prints. 2 also prints if float16 could not
            hold the values, and 3 always prints.
        stack_height_limit: Has no effect.
        output_dir: A folder to whose `check_numerics.log` lines are added, rather than printed.

    Returns:
        The three counts; and in float32 the maximum and the minimum, without NaN, and the mean.
        The parts of a complex number count as two numbers.

    Example:
        >>> px.check_numerics([0.0, 1.0, 5.0]).values
        Array([5., 0., 2.], dtype=float32)
    """
    level = read_int("check_nan_inf_level", check_nan_inf_level)
    if not _ABORT <= level <= _PRINT_ALL:
        raise ArgumentValueError("check_nan_inf_level", "0, 1, 2 or 3", level)
    stats, values = results = _statistics(tensor)
    name = " of ".join(filter(None, [var_name, op_type])) or "tensor"
    report = functools.partial(_report, name, level, output_dir)
    if (known := concrete(stats)) is not None and (numbers := concrete(values)) is not None:
        report(known, numbers)
    elif level == _ABORT and collected() is not None:
        report_fault(stats[:2].any(), stats[:2].sum(), _error(name))
    else:
        jax.debug.callback(report, stats, values)
    return results


@op
def _statistics(tensor: Tensor) -> CheckNumerics:
    check_dtype(INEXACT, tensor=tensor)
    x = stop_gradient(tensor)
    x = widen_half(jnp.stack([x.real, x.imag]) if x.dtype in COMPLEX else x)
    counts = [y.sum(dtype=canonical("int64")) for y in (jnp.isnan(x), jnp.isinf(x), x == 0)]
    values = [jnp.nanmax(x), jnp.nanmin(x), (x / x.size).sum()] if x.size else [0.0] * 3
    return CheckNumerics(jnp.stack(counts), jnp.array(values).astype(np.float32))


def _error(name: str) -> ErrorTemplate:
    return ErrorTemplate(ArgumentValueError, name, "0 NaN or infinities", op="check_numerics")


def _report(name: str, level: int, folder: str, stats: Any, values: Any) -> None:
    (nans, infinities, zeros), (most, least, mean) = stats.tolist(), values.tolist()
    if level == _ABORT and nans + infinities:
        raise _error(name)(nans + infinities)
    overflows = max(most, -least) > float(np.finfo(np.float16).max)
    if not (nans + infinities or level == _PRINT_ALL or (level == _PRINT_OVERFLOW and overflows)):
        return
    counts = f"{nans} NaN, {infinities} infinite, {zeros} zero"
    line = f"check_numerics: {name}: {counts}; max {most:g}, min {least:g}, mean {mean:g}"
    if not folder:
        print(line)
        return
    Path(folder).mkdir(parents=True, exist_ok=True)
    with Path(folder, "check_numerics.log").open("a", encoding="utf-8") as log:
        print(line, file=log)
