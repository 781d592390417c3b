"""Answers `bool()` and `tolist()` for tensors that are made of constants and shapes alone.

Paddle refuses both in a trace, wherever it has not rewritten the code that asks.
"""

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import paddle
from paddle.pir import Value
from paddle.static.nn.control_flow import Assert

from phijax.core.dtypes import HostArray
from phijax.model.formats.live.state import Patches

_ANY_SIZE = 1009  # A free size is taken to be large, and equal to the other free sizes only.

_Rule = Callable[..., Any]
_ELEMENTWISE: dict[str, _Rule] = {
    **{x: getattr(np, x) for x in ("add", "subtract", "multiply", "floor_divide", "remainder")},
    **{x: getattr(np, x) for x in ("equal", "not_equal", "less_equal", "greater_equal")},
    **{x: getattr(np, x) for x in ("logical_and", "logical_or", "logical_not")},
    **{"less_than": np.less, "greater_than": np.greater, "assign": np.array, "cast": np.array},
}
# These take the op's attributes first.
_RULES: dict[str, _Rule] = {
    "full": lambda a: a["value"],
    "full_int_array": lambda a: a["value"],
    "scale": lambda a, x, s: x * s + a["bias"] * (1 if a["bias_after_scale"] else s),
    "slice": lambda a, x, start, end: x[start.item() : end.item()] if x.ndim == 1 else None,
}


class _Unknown(Exception):
    """It depends on the data."""


def patches() -> Patches:
    refuse = Value.__bool__

    def truth(x: Any) -> bool:
        """Where it rests on a free size, the graph asserts the answer."""
        try:
            answer = bool(_evaluate(x, _ANY_SIZE))
        except _Unknown:
            return bool(refuse(x))
        with contextlib.suppress(_Unknown):
            return bool(_evaluate(x, None))
        Assert(x.astype("bool") if answer else paddle.logical_not(x.astype("bool")))
        return answer

    def as_list(x: Any) -> Any:
        try:
            return _evaluate(x, None).tolist()
        except _Unknown:
            raise TypeError("tolist() needs values, which a trace has only of constants") from None

    return [mock.patch.multiple(Value, __bool__=truth, tolist=paddle.jit.not_to_static(as_list))]


def _evaluate(x: Any, free_size: int | None) -> HostArray:
    op = x.get_defining_op()
    is_written = any(user.name().endswith("_") for user in x.all_used_ops())
    if op is None or is_written or not x.is_dense_tensor_type() or -1 in x.shape:
        raise _Unknown
    name = op.name().removeprefix("pd_op.").removesuffix("_")
    if name in ("shape", "shape64", "numel"):
        sizes = [free_size if size < 0 else size for size in op.operand_source(0).shape]
        if None in sizes:
            raise _Unknown
        result: Any = np.prod(np.array(sizes, "int64")) if name == "numel" else sizes
    elif name == "assign_value":
        result = op.attrs()["values"]
    elif name in _ELEMENTWISE or name in _RULES:
        operands = [_evaluate(operand, free_size) for operand in op.operands_source()]
        result = (
            _RULES[name](op.attrs(), *operands) if name in _RULES else _ELEMENTWISE[name](*operands)
        )
    else:
        result = None
    if result is None:
        raise _Unknown
    return np.resize(result, x.shape).astype(paddle.base.data_feeder.convert_dtype(x.dtype))
