"""Keeps images with their channels last from one convolution to the next.

Graphs are NCHW, while XLA convolves in NHWC and would transpose around every convolution. So a
convolution gives a `ChannelsLast`, which ops with a rule here pass on, and any other op undoes.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from phijax import ops
from phijax.core.dtypes import NumpyDtype
from phijax.core.parameters import read_int
from phijax.core.shapes import Shape
from phijax.model.runtime.operations import FUNCTIONS, parameters_of

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
Arguments = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class ChannelsLast:
    """An NCHW array that is stored as NHWC."""

    stored: Array
    ndim = 4

    @property
    def shape(self) -> Shape:
        return tuple(self.stored.shape[axis] for axis in _TO_FIRST)

    @property
    def dtype(self) -> NumpyDtype:
        return self.stored.dtype


def channels_first(tree: Any) -> Any:
    return jax.tree.map(
        lambda x: ops.transpose(x.stored, _TO_FIRST) if isinstance(x, ChannelsLast) else x, tree
    )


def call_in_layout(op: str, arguments: Arguments) -> Any:
    has_image = any(isinstance(x, ChannelsLast) for x in jax.tree.leaves(arguments))
    if op in _SHAPE_READERS and _has_rank_4_at_most(arguments):
        return FUNCTIONS[op](**arguments)
    rule = _RULES.get(op) if has_image or op in _CONVOLUTIONS else None
    if rule and (changed := rule(op, arguments)):
        results = FUNCTIONS[op](**channels_first(changed))
        return jax.tree.map(lambda x: ChannelsLast(x) if x.ndim == 4 else x, results)
    return FUNCTIONS[op](**channels_first(arguments))


def _first(op: str, arguments: Arguments) -> Any:
    return arguments[parameters_of(op)[0]]


def _has_rank_4_at_most(arguments: Arguments) -> bool:
    return all(getattr(x, "ndim", 0) <= 4 for x in arguments.values())


def _last(x: Any) -> Any:
    """An operand that broadcasts against NCHW, as one that does against NHWC."""
    if isinstance(x, ChannelsLast):
        return x.stored
    if getattr(x, "size", 1) == 1:
        return x
    return ops.transpose(ops.reshape(x, (1,) * (4 - x.ndim) + x.shape), _TO_LAST)


def _with_format(op: str, arguments: Arguments) -> Arguments | None:
    name, image = parameters_of(op)[0], _first(op, arguments)
    is_by_element = arguments.get("mode") == "element"  # prelu's, with a slope for each
    if arguments.get("data_format", "NCHW") != "NCHW" or image.ndim != 4 or is_by_element:
        return None
    return arguments | {name: _last(image), "data_format": "NHWC"}


def _pointwise(op: str, arguments: Arguments) -> Arguments | None:
    if not _has_rank_4_at_most(arguments) or "key" in arguments:
        return None
    return {name: _last(x) for name, x in arguments.items()}


def _along_axis(op: str, arguments: Arguments) -> Arguments | None:
    axis = arguments.get("axis")
    if axis is None or isinstance(axis, Array) or not -4 <= (axis := read_int("axis", axis)) < 4:
        return None
    return arguments | {"x": jax.tree.map(_last, arguments["x"]), "axis": _TO_FIRST[axis]}


_SHAPE_READERS = {"align", "numel", "shape", "shape64"}
_CONVOLUTIONS = {"conv2d", "conv2d_transpose", "depthwise_conv2d", "depthwise_conv2d_transpose"}
_WITH_FORMAT = (
    *("batch_norm", "group_norm", "pool2d", "prelu", "channel_shuffle", "pixel_shuffle"),
    *("bicubic_interp", "bilinear_interp", "nearest_interp"),
    *("legacy_bilinear_interp", "legacy_nearest_interp"),
)
_POINTWISE = (
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "scale", "clip", "cast"),
    *("abs", "exp", "pow", "rsqrt", "sqrt", "square", "dropout", "elu", "gelu", "hardsigmoid"),
    *("hardswish", "hardtanh", "leaky_relu", "mish", "relu", "relu6", "selu", "sigmoid", "silu"),
    *("softplus", "swish", "tanh"),
)
_RULES: dict[str, Callable[[str, Arguments], Arguments | None]] = {
    **dict.fromkeys((*_CONVOLUTIONS, *_WITH_FORMAT), _with_format),
    **dict.fromkeys(_POINTWISE, _pointwise),
    **dict.fromkeys(("concat", "softmax", "split", "split_with_num"), _along_axis),
}
