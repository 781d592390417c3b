"""Writes in place, also through views. A trace would treat each view as a copy."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import paddle
from paddle.jit.dy2static import program_translator
from paddle.jit.dy2static.parameter_recorder import _global_inplace_map
from paddle.pir import Value
from paddle.pir.core import _convert_into_value
from paddle.utils import inplace_utils

from phijax.model.formats.live.state import Patches

Function = Callable[..., Any]

_RESHAPE = paddle.reshape  # as it is before the patches
_VIEWS = ["detach", "diagonal", "flatten", "reshape", "squeeze", "transpose", "unsqueeze"]
_VIEWS += ["moveaxis", "unbind", "unflatten"]


class _View(NamedTuple):
    """`take` makes it of the `base`, or of any tensor of that shape.

    Attributes:
        family: The base and all its views that the layer's code can still read, by their `id`.
    """

    base: Any
    take: Function
    family: weakref.WeakValueDictionary[int, Any]


_views: dict[int, _View] = {}  # by the `id` of a value, for as long as that lives


def overwrite(target: Any, result: Any) -> Any:
    """Gives `target` new contents, and so whatever shares its memory."""
    x = _convert_into_value(target)
    if (view := _views.get(id(x))) and len(view.family) > 1 and _has_type_of(x, result):
        _write_through(view, x, result)
        return x
    if x.persistable or _has_type_of(x, result):
        _assign(x, result)
    if x.persistable:
        return x
    _global_inplace_map.add(paddle.static.default_main_program(), x, result)
    return result


def _has_type_of(x: Any, other: Any) -> bool:
    sizes = zip(x.shape, other.shape, strict=False)
    return (x.ndim, x.dtype) == (other.ndim, other.dtype) and all(
        a == b or -1 in (a, b) for a, b in sizes
    )


def _assign(x: Any, result: Any) -> None:
    is_stopped = x.stop_gradient if x.persistable else result.stop_gradient
    paddle.assign(result, output=x)
    x.stop_gradient = is_stopped


def _write_through(view: _View, x: Any, result: Any) -> None:
    """A view of the positions in the base tells where the elements of `x` lie."""
    base, members = view.base, list(view.family.values())
    whole = result
    if not x.is_same(base):
        shape = paddle.shape(base)
        positions = view.take(paddle.arange(base.numel()).reshape(shape)).flatten()
        flat = base.flatten().put_along_axis(positions, result.flatten(), 0, broadcast=False)
        whole = flat.reshape(shape)
    _assign(base, whole)
    for member in members:
        if not member.is_same(base) and _is_in_scope(member):
            _assign(member, result if member is x else _views[id(member)].take(whole))


def _is_in_scope(x: Any) -> bool:
    own, block = (
        x.get_defining_op().get_parent_block(),
        paddle.pir.get_current_insertion_point().block(),
    )
    while block != own and block.parent_op.name() != "builtin.module":
        block = block.parent_block
    return bool(block == own)


def _register(x: Any, view: _View) -> None:
    _views[id(x)], view.family[id(x)] = view, x
    weakref.finalize(x, _views.pop, id(x), None)


def _as_view(function: Function, is_view: Function = lambda *args, **kwargs: True) -> Function:
    """`function`, whose results are noted as views of its first argument."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        x, rest = (_convert_into_value(args[0]), args[1:]) if args else (None, ())
        if not (isinstance(x, Value) and x.is_dense_tensor_type() and is_view(*rest, **kwargs)):
            return result
        if id(x) not in _views:
            _register(x, _View(x._clone(), lambda base: base, weakref.WeakValueDictionary()))
        parent = _views[id(x)]

        def take(index: int, base: Any) -> Any:
            return paddle.utils.flatten(function(parent.take(base), *rest, **kwargs))[index]

        for i, part in enumerate(paddle.utils.flatten(result)):
            if part is not x:
                _register(part, parent._replace(take=functools.partial(take, i)))
        return result

    marked: Function = paddle.jit.not_to_static(call)
    return marked


def _is_basic(index: Any) -> bool:
    items = index if isinstance(index, tuple) else (index,)
    return all(
        x.ndim == 0 and x.dtype != paddle.bool
        if isinstance(x, Value)
        else x is None or x is ... or type(x) in (int, slice)
        for x in items
    )


def _view(x: Any, *shape: Any, **named: Any) -> Any:
    """`x.view(dtype)` is Paddle's own."""
    (sizes,) = [shape] if len(shape) > 1 else [*shape, *named.values()]
    is_shape = isinstance(sizes, list | tuple | int | Value)
    return (
        _RESHAPE(x, [sizes] if isinstance(sizes, int) else sizes)
        if is_shape
        else paddle._C_ops.view_dtype(x, sizes)
    )


def _unfold(x: Any, axis: int, size: int, step: int, name: Any = None) -> Any:
    axis %= x.ndim
    length = x.shape[axis] if x.shape[axis] >= 0 else paddle.shape(x)[axis]
    windows = paddle.arange(0, length - size + 1, step).unsqueeze(1) + paddle.arange(size)
    return paddle.gather_nd(x.moveaxis(axis, 0), windows.unsqueeze(2)).moveaxis([0, 1], [axis, -1])


def _fill_diagonal(x: Any, value: float, offset: int = 0, wrap: bool = False) -> Any:
    return overwrite(x, paddle._C_ops.fill_diagonal(x, value, offset, wrap or x.ndim > 2))


def patches() -> Patches:
    set_item = Value.__setitem__

    def set_item_in_all(x: Any, index: Any, value: Any) -> None:
        if len(view.family if (view := _views.get(id(x))) else ()) < 2:
            set_item(x, index, value)
        else:
            set_item(result := paddle.assign(x), index, value)
            overwrite(x, _global_inplace_map.get(paddle.static.default_main_program(), result))

    own: dict[str, Function] = {
        "view": _view,
        "view_as": lambda x, other: _RESHAPE(x, paddle.shape(other)),
        "unfold": _unfold,
    }
    own["narrow"] = lambda x, dim, start, length: paddle.slice(
        x, [dim], [start], [start + length or 2**62]
    )
    functions: dict[str, Any] = {name: _as_view(x) for name, x in own.items()}
    methods: dict[str, Any] = functions | {name: _as_view(getattr(Value, name)) for name in _VIEWS}
    functions |= {name: _as_view(getattr(paddle, name)) for name in _VIEWS if hasattr(paddle, name)}
    methods["__getitem__"] = _as_view(Value.__getitem__, _is_basic)
    methods["__setitem__"] = paddle.jit.not_to_static(set_item_in_all)
    methods["fill_diagonal_"] = paddle.jit.not_to_static(_fill_diagonal)
    return [
        mock.patch.dict(_views),  # It is left empty.
        mock.patch.multiple(Value, create=True, T=property(_as_view(Value.T.fget)), **methods),
        mock.patch.multiple(paddle, **functions),
        # Paddle's refusals of some such writes.
        mock.patch.object(inplace_utils, "check_view_value", return_value=False),
        mock.patch.object(program_translator, "check_view_api_used_by_inplace"),
    ]
