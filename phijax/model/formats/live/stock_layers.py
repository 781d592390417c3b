"""Mends those of Paddle's own layers whose traced form is not what they do when they are called."""

from collections.abc import Sequence
from typing import Any
from unittest import mock

import paddle
from paddle.jit import pir_translated_layer
from paddle.nn.quant.format import LinearQuanterDequanter
from paddle.pir.core import _convert_into_value
from paddle.quantization.quanters.abs_max import FakeQuanterWithAbsMaxObserverLayer

from phijax.model.formats.live.state import Patches


def lacks_gradients(layer: Any) -> bool:
    """Whether it has a part to which a model gives gradients that an eager call may not."""
    kinds = pir_translated_layer.PirTranslatedLayer, LinearQuanterDequanter
    return any(isinstance(x, kinds) for x in layer.sublayers(include_self=True))


def patches() -> Patches:
    quantize, call = FakeQuanterWithAbsMaxObserverLayer.pir_forward, paddle.nn.Layer.__call__
    loaded: list[Any] = []

    def quantize_without_update(layer: Any, x: Any) -> Any:
        """In inference Paddle would overwrite the scale with a result that it has not computed."""
        if layer.training:
            return quantize(layer, x)
        op = paddle._C_ops.fake_quantize_dequantize_moving_average_abs_max
        return op(x, layer._scale, None, None, layer._moving_rate, layer._bit_length, True, 1)[0]

    def call_loaded(layer: Any, *inputs: Any) -> Any:
        loaded.append(layer)
        return call(layer, *inputs)

    def inline(inputs: Sequence[Any], holder: Any, program: Any) -> Any:
        return _inlined(loaded[-1], inputs, holder, program)

    kind, as_it_is = pir_translated_layer.PirTranslatedLayer, paddle.jit.not_to_static
    return [
        mock.patch.object(
            FakeQuanterWithAbsMaxObserverLayer, "pir_forward", quantize_without_update
        ),
        mock.patch.object(kind, "__call__", as_it_is(call_loaded)),
        mock.patch.object(pir_translated_layer, "_run_static_graph", inline),
        # The layers that `convert` gives declare a scratch value, which would become an input.
        mock.patch.object(paddle.pir.core, "create_persistable_value"),
    ]


def _inlined(layer: Any, inputs: Sequence[Any], holder: Any, program: Any) -> Any:
    """The program of a layer from `paddle.jit.load`, with the layer's tensors for its weights."""
    mapping = paddle.pir.IrMapping()
    for own, given in zip(holder.input_vars, inputs, strict=True):
        mapping.add(own, given)
    for own, name in zip(holder.persistable_vars, holder.persistable_names, strict=True):
        attribute = layer._persistable_var_name_dict[holder._suffix_varname_dict[name]]
        mapping.add(own, _convert_into_value(getattr(layer, attribute)))
    block = paddle.pir.get_current_insertion_point().block()
    count = len(block.ops)
    program.copy_to_block(mapping, block)
    for op in block.ops[count:]:
        if op.name() == "builtin.shadow_output":
            block.remove_op(op)
    outputs = [mapping.look_up(x) for x in holder.output_vars]
    return outputs[0] if len(outputs) == 1 else outputs
