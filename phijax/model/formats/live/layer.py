"""Has Paddle trace a live layer."""

import contextlib
import functools
import inspect
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle.jit.dy2static.convert_call_func import convert_call
from paddle.jit.dy2static.parameter_recorder import _global_inplace_map, _global_parameter_recorder
from paddle.pir import Value
from paddle.pir.core import _convert_into_value

from phijax.model.formats.live.call import Call
from phijax.model.formats.live.labels import LABEL, on_sublayer_outputs
from phijax.model.formats.live.patches import as_it_is, decomposed_gradients, patched_paddle
from phijax.model.formats.live.source_lines import note_lines
from phijax.model.formats.live.state import in_mode, state_of
from phijax.model.ir.graph import TensorSpec
from phijax.model.ir.nesting import Slot, is_constant, template_of

_LAST_COLUMN = 2**31 - 1


class Trace(NamedTuple):
    """One mode of a layer.

    Attributes:
        document: Its PIR graph, as JSON. Weights have their names in the layer.
        result: The template of what `forward` returned.
        weights: The tensors that it reads, by name.
    """

    document: dict[str, Any]
    result: Any
    weights: dict[str, Any]


class Way(NamedTuple):
    """How a layer is traced.

    Attributes:
        rewrites: Whether Paddle rewrites the layer's source, as branches on tensors need.
        decomposes: Whether `paddle.grad` gives plain ops, as high derivatives need.
        notes_lines: Whether each op has the line of code that made it, which is slow.
    """

    specs: tuple[TensorSpec, ...]
    is_training: bool
    rewrites: bool
    decomposes: bool = False
    notes_lines: bool = False


def trace(layer: Any, call: Call, way: Way) -> Trace:
    """Leaves the layer as it was."""
    outputs: list[Any] = []
    taken = {*state_of(layer).tensors, *(spec.name for spec in way.specs)}
    templates, cleanup = [], contextlib.ExitStack()
    buffers = [
        (own._buffers, name, tensor)
        for own in layer.sublayers(include_self=True)
        for name, tensor in own._buffers.items()
    ]

    def fetch(path: str, x: Any) -> Any:
        if isinstance(x, paddle.Tensor | Value):
            name = f"{path}_" if path in taken else path  # Paddle Inference has one scope for all.
            outputs.append(paddle._C_ops.fetch(x, name, len(outputs)))
            return Slot(len(outputs) - 1)
        if not (is_constant(x) or isinstance(x, np.ndarray | np.generic)):
            raise TypeError(f"{path} is a {type(x).__name__}, which is no tensor, number or text")
        return x

    @as_it_is
    def finish(result: Any) -> Any:
        templates.append(template_of(result, fetch, "out"))
        _write_back(buffers)
        return outputs

    @as_it_is
    def nest(inputs: Sequence[Any]) -> Any:
        # After an error Paddle keeps these under the program's address, and crashes on its reuse.
        for record in (_global_parameter_recorder, _global_inplace_map):
            cleanup.callback(record.pop, paddle.static.default_main_program())
        return call.arguments_for(inputs)

    def forward(inputs):  # type: ignore[no-untyped-def]  # Paddle compiles its text anew.
        args, kwargs = nest(inputs)
        return finish(entry(*args, **kwargs))

    entry = layer if way.rewrites else as_it_is(lambda *args, **kwargs: layer(*args, **kwargs))
    declared = [
        paddle.static.InputSpec(list(spec.shape), spec.dtype.name, spec.name) for spec in way.specs
    ]
    with patched_paddle(), in_mode(layer, way.is_training), cleanup:
        if way.decomposes:
            cleanup.enter_context(decomposed_gradients())
        for name, tensor in state_of(layer).tensors.items():
            tensor.name = name
        on_sublayer_outputs(layer, _label)
        for sublayer in layer.sublayers() if way.rewrites else ():
            _rewrite_whoever_calls(sublayer)
        static = paddle.jit.to_static(forward, [declared], backend=None, full_graph=True)
        program = static.concrete_program
        if way.notes_lines:
            note_lines(program.main_program.global_block())
        weights = {tensor.name: tensor for tensor in program.parameters[0]}
        return Trace(_as_json(program.main_program), templates[-1], weights)


def _rewrite_whoever_calls(layer: Any) -> None:
    """Paddle rewrites nothing below a lambda or a nested function."""
    own = layer.forward

    @functools.wraps(own)
    def forward(*args: Any, **kwargs: Any) -> Any:
        return convert_call(own)(*args, **kwargs)

    if inspect.ismethod(own):
        vars(layer)["forward"] = as_it_is(forward)


def _write_back(buffers: Sequence[tuple[dict[str, Any], str, Any]]) -> None:
    """Each buffer's old tensor gets what `forward` has left under its name."""
    changed = [
        (paddle.assign(now[name]), _convert_into_value(old))
        for now, name, old in buffers
        if old is not None and now.get(name) is not None and now[name] is not old
    ]
    for new, old in changed:
        paddle.assign(new, output=old)


def _label(name: str, x: Any) -> None:
    if isinstance(x, Value) and x.is_dense_tensor_type():
        paddle._C_ops.fetch(x, LABEL + name, _LAST_COLUMN)


def _as_json(program: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        paddle.base.core.serialize_pir_program(program, str(path))
        return json.loads(path.read_bytes())
