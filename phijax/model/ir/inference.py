"""The shape of a node's first result, from those of its operands. Nothing is traced.

A size of None is free. An op with no rule, or an operand of unknown rank, gives None.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from phijax.core.registry import OpRecord
from phijax.definitions import windows
from phijax.model.ir.graph import Node, Value

Sizes = tuple[int | None, ...]


class _Unknown(Exception):
    """A shape or an attribute that only a run gives."""


def infer_shape(node: Node, record: OpRecord) -> Sizes | None:
    defaults = {name: parameter.default for name, parameter in record.parameters.items()}
    try:
        if node.op in RULES:
            return RULES[node.op](**defaults | node.arguments)
        return _pointwise(**node.arguments) if record.layout == "pointwise" else None
    except _Unknown:
        return None


def _shape(x: Any, repeats: Sequence[int] | None = None) -> Sizes:
    if (shape := getattr(x, "shape", None)) is None:
        raise _Unknown
    counts = repeats or [1] * len(shape)
    return tuple(size and size * count for size, count in zip(shape, counts, strict=True))


def _shapes(parts: Any, repeats: Any = None) -> list[Sizes]:
    if not isinstance(parts, list | tuple):
        raise _Unknown
    return [*map(_shape, parts, repeats or itertools.repeat(None))]


def _integers(x: Any) -> tuple[int, ...]:
    items = x if isinstance(x, list | tuple) else [] if x is None else [x]
    if not all(isinstance(item, int) for item in items):
        raise _Unknown
    return tuple(items)


def _axes(axes: Any, shape: Sizes) -> list[int]:
    return [axis % max(len(shape), 1) for axis in _integers(axes)]


def _total(combine: Callable[[Any], int], sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else combine(sizes)


def _broadcast(shapes: Iterable[Sizes]) -> Sizes:
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    sizes = ({*column} - {1} for column in columns)
    return tuple(max(own - {None}, key=bool, default=None if own else 1) for own in sizes)[::-1]


def _pointwise(**arguments: Any) -> Sizes:
    shapes = [_shape(x) for x in arguments.values() if hasattr(x, "shape")]
    # One number, such as a scale, may have any rank and still add no axis.
    if not shapes or any(set(own) <= {1, None} and len(own) > len(shapes[0]) for own in shapes):
        raise _Unknown
    return _broadcast(shapes)


def _windows(
    sizes: Sizes, kernel: Sizes, strides: Any, paddings: Any, algorithm: Any, dilations: Any
) -> Sizes:
    """How many fit along each spatial axis."""
    if None in (*sizes, *kernel):
        return (None,) * len(sizes)
    image, taps = _integers(sizes), _integers(kernel)
    steps = windows.per_axis("strides", _integers(strides), len(image))
    gaps = _integers(1 if algorithm == "SAME" else dilations)
    spans = windows.dilated(taps, windows.per_axis("dilations", gaps, len(image)))
    padding = windows.padding_for(_integers(paddings), algorithm, image, taps, steps)
    rows = zip(image, padding, spans, steps, strict=True)
    # Whether a window that is larger than its image counts differs from op to op.
    counts = ((size + sum(pair) - span) // step + 1 for size, pair, span, step in rows)
    return tuple(count if count > 0 else None for count in counts)


def _image(x: Any, layout: Any, resize: Callable[[Sizes], Sizes], filter: Any = None) -> Sizes:
    shape, is_last = _shape(x), windows.has_channels_last(layout)
    channels = shape[-1 if is_last else 1] if filter is None else _shape(filter)[0]
    sizes = resize(shape[1:-1] if is_last else shape[2:])
    return (shape[0], *sizes, channels) if is_last else (shape[0], channels, *sizes)


def _convolution(input: Any, filter: Any, data_format: str, **rest: Any) -> Sizes:
    attributes = [rest[name] for name in ("strides", "paddings", "padding_algorithm", "dilations")]
    return _image(
        input, data_format, lambda x: _windows(x, _shape(filter)[2:], *attributes), filter
    )


def _pool(x: Any, kernel_size: Any, strides: Any, data_format: str, **rest: Any) -> Sizes:
    def resize(sizes: Sizes) -> Sizes:
        if rest["global_pooling"]:
            return sizes if rest["adaptive"] else (1,) * len(sizes)
        kernel = windows.per_axis("kernel_size", _integers(kernel_size), len(sizes), lowest=0)
        if rest["adaptive"] or rest["ceil_mode"]:
            return kernel if rest["adaptive"] else (None,) * len(sizes)
        padding = rest["paddings"], rest["padding_algorithm"]
        return _windows(sizes, kernel, strides or kernel, *padding, 1)

    return _image(x, data_format, resize)


def _resized(x: Any, data_format: str, **_: Any) -> Sizes:
    return _image(x, data_format, lambda sizes: (None,) * len(sizes))


def _matmul(x: Any, y: Any, transpose_x: bool, transpose_y: bool) -> Sizes:
    left, right = _shape(x), _shape(y)
    rows = [left[-1 if transpose_x else -2]] if len(left) > 1 else []
    columns = [right[-2 if transpose_y else -1]] if len(right) > 1 else []
    return (*_broadcast([left[:-2], right[:-2]]), *rows, *columns)


def _reduction(x: Any, axis: Any, keepdim: bool, reduce_all: bool = False, **_: Any) -> Sizes:
    shape = _shape(x)
    axes = (not reduce_all and _axes(axis, shape)) or range(len(shape))
    return tuple(1 if a in axes else n for a, n in enumerate(shape) if keepdim or a not in axes)


def _reshape(x: Any, shape: Any) -> Sizes:
    if not isinstance(shape, list | tuple):
        raise _Unknown
    own, count = _shape(x), _total(math.prod, _shape(x))
    # A size of 0 copies that of its axis, but may mean what it says if `x` is empty.
    if 0 in shape[len(own) :] or (0 in shape and not count and -1 not in shape):
        raise _Unknown
    sizes = [(n or own[a]) if isinstance(n, int) else None for a, n in enumerate(shape)]
    rest = _total(math.prod, [n for n in sizes if n != -1])
    return tuple((count // rest if count and rest else None) if n == -1 else n for n in sizes)


def _flatten(x: Any, start_axis: int, stop_axis: int) -> Sizes:
    shape = _shape(x)
    first, last = _axes([start_axis, stop_axis], shape)
    return (*shape[:first], _total(math.prod, shape[first : last + 1]), *shape[last + 1 :])


def _squeeze(x: Any, axis: Any) -> Sizes:
    shape = _shape(x)
    axes = _axes(axis, shape) or range(len(shape))
    if any(n is None and a in axes for a, n in enumerate(shape)):
        raise _Unknown
    return tuple(n for a, n in enumerate(shape) if n != 1 or a not in axes)


def _inserted(shape: Sizes, axes: Any, size: int) -> Sizes:
    sizes = list(shape)
    for axis in _integers(axes):
        sizes.insert(axis % (len(sizes) + 1), size)
    return tuple(sizes)


def _concat(parts: Any, axis: Any, repeats: Any = None) -> Sizes:
    shapes, (axis,) = _shapes(parts, repeats), _integers(axis)
    if len({*map(len, shapes)}) > 1 or any(0 in own for own in shapes):
        raise _Unknown
    joined = list(_broadcast(shapes))
    joined[axis] = _total(sum, [own[axis] for own in shapes])
    return tuple(joined)


def _transpose(x: Any, perm: Any) -> Sizes:
    return tuple(_shape(x)[axis] for axis in _integers(perm))


def _copy(x: Any, bounds: dict[int, Any], axes: list[int], **_: Any) -> Sizes:
    return tuple(None if axis in bounds else _shape(x)[axis] for axis in axes)


def _formula(operands: Sequence[Any], repeats: Any = None, **_: Any) -> Sizes:
    return _broadcast(_shapes(operands, repeats))


def _with_epilogue(shape: Sizes, extras: Sequence[Any] = (), **_: Any) -> Sizes:
    return _broadcast([shape, *_shapes(extras)])


def _fused_convolution(x: Any, filter: Any, from_nchw: bool = False, **rest: Any) -> Sizes:
    attributes = [rest[name] for name in ("strides", "paddings", "algorithm", "dilations")]
    shape, (count, _, *kernel) = _shape(x), _shape(filter)
    sizes = _windows(shape[2:] if from_nchw else shape[1:3], tuple(kernel), *attributes)
    return _with_epilogue((shape[0], *sizes, count), **rest)


def _sequence(x: Any, layers: Sequence[dict[str, Any]]) -> Sizes:
    for layer in layers:
        x = Value(shape=_fused_convolution(x, **layer))
    return _shape(x)


_KEEPING = "batch_norm", "dropout", "group_norm", "instance_norm", "layer_norm", "log_softmax"

RULES: dict[str, Callable[..., Sizes]] = {
    **dict.fromkeys((*_KEEPING, "fused_shuffle", "narrow", "softmax"), lambda x, **_: _shape(x)),
    **dict.fromkeys(("conv2d", "conv3d", "depthwise_conv2d"), _convolution),
    **dict.fromkeys(("pool2d", "pool3d"), _pool),
    **dict.fromkeys(("bicubic_interp", "bilinear_interp", "nearest_interp"), _resized),
    **dict.fromkeys(("all", "any", "max", "mean", "min", "prod", "sum"), _reduction),
    **dict.fromkeys(("shape", "shape64"), lambda input: (len(_shape(input)),)),
    "concat": lambda x, axis: _concat(x, axis),
    "embedding": lambda x, weight, **_: (*_shape(x), _shape(weight)[1]),
    "flatten": _flatten,
    "matmul": _matmul,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "stack": lambda x, axis: _inserted(_broadcast(_shapes(x)), axis, len(x)),
    "transpose": _transpose,
    "unsqueeze": lambda x, axis: _inserted(_shape(x), axis, 1),
    # The ops that passes make.
    **dict.fromkeys(("differentiable_elementwise", "fused_elementwise"), _formula),
    "fused_concat": _concat,
    "fused_conv": _fused_convolution,
    "fused_conv_sequence": _sequence,
    "fused_conv_transpose": lambda x, **rest: _with_epilogue((_shape(x)[0], *[None] * 3), **rest),
    "fused_copy": _copy,
    "fused_image_mean": lambda x: (_shape(x)[0], 1, 1, _shape(x)[3]),
    "fused_matmul": lambda x, w, **rest: _with_epilogue((*_shape(x)[:-1], _shape(w)[1]), **rest),
    "transpose_matrix": lambda x: _shape(x)[::-1],
}
