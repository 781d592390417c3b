"""The patches of Paddle's own classes and functions that are in force while a layer is traced."""

import contextlib
import inspect
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import paddle
from paddle.jit.dy2static.convert_operators import convert_shape
from paddle.jit.dy2static.parameter_recorder import _global_inplace_map
from paddle.pir import Block, Value
from paddle.pir.core import _convert_into_value
from paddle.utils import inplace_utils

_RELEASE = "3.3"  # whose internals these patches were checked against
_lock = threading.RLock()  # The patches hold for the whole process.


@contextlib.contextmanager
def patched_paddle() -> Iterator[None]:
    if not paddle.__version__.startswith(f"{_RELEASE}."):
        message = f"from_paddle is tested with Paddle {_RELEASE}, and this is {paddle.__version__}"
        warnings.warn(f"{message}. Compare the model with the layer.", RuntimeWarning, stacklevel=2)
    with _lock, _faithful_tracing():
        yield


def as_it_is(function: Callable[..., Any]) -> Callable[..., Any]:
    """Paddle rewrites every function that traced code calls, but for these."""
    marked: Callable[..., Any] = paddle.jit.not_to_static(function)
    return marked


@contextlib.contextmanager
def _faithful_tracing() -> Iterator[None]:
    """Mends the ways in which Paddle's trace differs unseen from an eager call."""
    shape, set_attribute, arguments = Value.shape, paddle.nn.Layer.__setattr__, Block.args

    def own_arguments(block: Any) -> list[Any]:
        """Paddle gives references into memory that a loop frees, and may reuse one as a result."""
        return [x._clone() for x in arguments(block)]

    def shape_with_free_sizes(value: Any) -> Any:
        """Code that Paddle does not rewrite, as in a lambda or a console, would compute with -1."""
        is_paddle = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] == "paddle"
        return shape.fget(value) if is_paddle else convert_shape(value)

    def rebind(layer: Any, name: str, value: Any) -> None:
        """Paddle would overwrite the buffer's old tensor, which `forward` may still read."""
        if isinstance(value, Value) and name in layer._buffers:
            layer._buffers[name] = value
        else:
            set_attribute(layer, name, value)

    def in_place(name: str) -> Callable[..., Any]:
        """For `x.add_(y)`, Paddle evaluates the name of `add`, calls that, and leaves `x` alone."""
        module, _, function = name.rpartition(".")
        compute = getattr(sys.modules[module], function)
        return lambda x, *args, **kwargs: _overwrite(x, compute(x, *args, **kwargs))

    def with_out(function: Any) -> Any:
        """Paddle's functions ignore `out=`."""

        def call(*args: Any, **kwargs: Any) -> Any:
            out, result = kwargs.pop("out", None), function(*args, **kwargs)
            return result if out is None else paddle.utils.map_structure(_overwrite, out, result)

        return as_it_is(call)

    @as_it_is
    def copy(x: Any, source: Any, blocking: bool = True) -> Any:
        return _overwrite(x, paddle.assign(source).astype(x.dtype))

    @as_it_is
    def fill(x: Any, value: float = 0) -> Any:
        return _overwrite(x, paddle.full_like(x, value))

    functions = {
        name: with_out(x)
        for name, x in vars(paddle).items()
        if inspect.isroutine(x) and re.search(r"\sout ?\(", x.__doc__ or "")
    }
    methods: dict[str, Any] = {"set_value": copy, "copy_": copy, "fill_": fill, "zero_": fill}
    with (
        mock.patch.object(Value, "shape", property(shape_with_free_sizes, shape.fset)),
        mock.patch.multiple(Value, create=True, **methods),
        mock.patch.object(Block, "args", own_arguments),
        mock.patch.object(paddle.nn.Layer, "__setattr__", rebind),
        mock.patch.object(Value, "is_sparse_coo", Value.is_sparse_coo_tensor_type, create=True),
        mock.patch.object(inplace_utils, "eval", in_place, create=True),
        mock.patch.multiple(paddle, **functions),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "In static graph mode|When training|Tensor do not have")
        yield


def _overwrite(target: Any, result: Any) -> Any:
    x = _convert_into_value(target)
    if (source := x.get_defining_op()) and source.name().startswith("pd_op.share_data"):
        _overwrite(source.operand_source(0), result)  # `detach()` shares its memory.
    if x.persistable or (result.shape, result.dtype) == (x.shape, x.dtype):
        paddle.assign(result, output=x)
    if x.persistable:
        return x
    x.stop_gradient = result.stop_gradient
    _global_inplace_map.add(paddle.static.default_main_program(), x, result)
    return result
