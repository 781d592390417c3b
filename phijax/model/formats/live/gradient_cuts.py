"""Cuts the gradient where a tensor becomes a number or new data. In a trace it stays a tensor."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import paddle
from paddle.jit import dy2static
from paddle.pir import Value
from paddle.tensor import creation

from phijax.model.formats.live.state import Patches


def cut(x: Any) -> Any:
    """A copy without a gradient, of what has one."""
    return paddle.assign(x).detach() if isinstance(x, Value) and not x.stop_gradient else x


def patches() -> Patches:
    def after_a_cut(function: Callable[..., Any]) -> Any:
        return paddle.jit.not_to_static(lambda x, *args: function(cut(x), *args))

    return [
        mock.patch.object(Value, "data", property(lambda x: x.detach()), create=True),
        mock.patch.object(Value, "item", after_a_cut(Value.item)),
        mock.patch.object(dy2static, "AsDtype", after_a_cut(dy2static.AsDtype)),  # `float(x)`
        mock.patch.object(creation, "_to_tensor_static", after_a_cut(creation._to_tensor_static)),
    ]
