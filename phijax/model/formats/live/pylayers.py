"""Traces the `backward` of a `PyLayer` beside its `forward`. Paddle would keep it as Python."""

from typing import Any
from unittest import mock

import paddle
from paddle.base.libpaddle.pir import build_pylayer_op, cf_yield
from paddle.jit.dy2static import convert_operators
from paddle.jit.dy2static.convert_call_func import convert_call
from paddle.pir import Value
from paddle.pir.core import _convert_into_value

from phijax.model.formats.live.state import Patches
from phijax.model.formats.pir.reader import BACKWARD_OF


class _Context:
    """The `ctx` of one call."""

    def __init__(self) -> None:
        self.container: tuple[Any, ...] = ()
        self.non_differentiable: tuple[Any, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self.container = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        return self.container

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.non_differentiable = tensors

    def mark_not_inplace(self, *tensors: Any) -> None:
        """Each result is a new tensor anyway."""

    def set_materialize_grads(self, value: bool) -> None:
        """A result without a gradient gets zeros."""


def patches() -> Patches:
    apply: Any = classmethod(paddle.jit.not_to_static(_apply))
    return [
        mock.patch.object(paddle.autograd.PyLayer, "apply", apply),
        mock.patch.object(convert_operators, "StaticPyLayer", lambda kind: kind),
    ]


def _apply(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    context = _Context()
    args, kwargs = paddle.utils.map_structure(_convert_into_value, (args, kwargs))
    inputs = _values_in([args, list(kwargs.values())])
    with paddle.no_grad():
        result = convert_call(kind.forward)(context, *args, **kwargs)
    outputs = _values_in(result)
    if not outputs or all(x.stop_gradient for x in inputs):
        return result
    forward = build_pylayer_op(inputs)
    with forward.forward_block():
        cf_yield([paddle.assign(x) for x in outputs])
    forward.update_output()
    for own, new in zip(outputs, results := forward.results(), strict=True):
        new.stop_gradient = any(own.is_same(x) for x in context.non_differentiable)
    _trace_backward(kind, context, results, inputs)
    remaining = iter(results)
    return paddle.utils.map_structure(
        lambda x: next(remaining) if isinstance(x, Value) else x, result
    )


def _trace_backward(kind: Any, context: _Context, results: list[Any], inputs: list[Any]) -> None:
    """Within its block, the `results` stand for their own gradients."""
    backward = build_pylayer_op([*results, *inputs])
    with backward.forward_block():
        try:
            given = convert_call(kind.backward)(context, *results)
            pairs = zip(inputs, paddle.utils.flatten([given]), strict=True)
            gradients = [paddle.zeros_like(x) if g is None else paddle.assign(g) for x, g in pairs]
        except Exception:  # The forward is still of use, and the model refuses a gradient.
            gradients = []
        cf_yield(gradients)
    backward.as_operation().set_int_attr(BACKWARD_OF, len(results))


def _values_in(nest: Any) -> list[Any]:
    return [x for x in paddle.utils.flatten(nest) if isinstance(x, Value)]
