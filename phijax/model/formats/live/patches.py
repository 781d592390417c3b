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
from paddle.base.framework import flag_guard
from paddle.jit.dy2static import convert_call_func
from paddle.jit.dy2static.convert_operators import convert_shape
from paddle.jit.dy2static.utils import UndefinedVar
from paddle.pir import Block, Value
from paddle.pir.core import _convert_into_value
from paddle.static.nn.control_flow import OutputSelector
from paddle.utils import inplace_utils

from phijax.model.formats.live import gradient_cuts, known_values, pylayers, stock_layers, views
from phijax.model.formats.live.gradient_cuts import cut
from phijax.model.formats.live.state import Patches
from phijax.model.formats.live.views import overwrite

lock = threading.RLock()  # Patches hold for the whole process.


@contextlib.contextmanager
def patched_paddle() -> Iterator[None]:
    own = _faithful_tracing, _merging_branches, _tracing_eager_operands
    modules = known_values, gradient_cuts, pylayers, stock_layers, views
    with lock, owning_block_arguments(), warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.filterwarnings("ignore", "In static graph mode|When training|Tensor do not have")
        warnings.filterwarnings("ignore", "paddle.grad has unsupported|Return results|In cond")
        for patches in (*own, *(module.patches for module in modules)):
            for patch in patches():  # Each may wrap what an earlier one has patched.
                stack.enter_context(patch)
        yield


def owning_block_arguments() -> contextlib.AbstractContextManager[Any]:
    """Paddle gives a block's arguments as references into its memory, and they can outlive it.

    pybind11 would then pass off such a stale object for any new value at its address. An eager call
    meets that too, where a layer runs a program: one from `paddle.jit.load`, or under `to_static`.
    """
    args, kwargs = Block.args, Block.kwargs
    return mock.patch.multiple(
        Block,
        args=lambda block: [x._clone() for x in args(block)],
        kwargs=lambda block: {name: x._clone() for name, x in kwargs(block).items()},
    )


def lacks_a_derivative(error: Exception) -> bool:
    """Paddle has gradient ops for the second or third order at most."""
    return bool(re.search(r"(?i)_grad\b|gradop|grad op|higher order", str(error)))


@contextlib.contextmanager
def decomposed_gradients() -> Iterator[None]:
    """`paddle.grad` gives plain ops, which Paddle can differentiate again and again."""
    core = paddle.base.core
    with contextlib.ExitStack() as stack:
        stack.callback(core._set_prim_backward_enabled, core._is_bwd_prim_enabled())
        stack.callback(core.set_prim_eager_enabled, core._is_eager_prim_enabled())
        stack.callback(core._check_prim_vjp_ops)  # These two restore the exceptions.
        stack.callback(core._check_and_set_prim_vjp_skip_default_ops)
        stack.enter_context(flag_guard("FLAGS_prim_enable_dynamic", True))
        core._set_prim_backward_enabled(True)
        core.set_prim_eager_enabled(True)
        core._clear_prim_vjp_skip_default_ops()
        own: dict[str, Any] = {"elu": _elu, "softplus": _softplus, "swish": paddle._C_ops.silu}
        stack.enter_context(mock.patch.multiple(paddle._C_ops, **own))
        stack.enter_context(mock.patch.object(paddle.nn.functional, "softplus", _softplus))
        yield


# Paddle has no rules that decompose the gradients of these.
def _elu(x: Any, alpha: float) -> Any:
    return paddle.where(x > 0, x, alpha * (paddle.where(x > 0, 0 * x, x).exp() - 1))


def _softplus(x: Any, beta: float = 1, threshold: float = 20, name: Any = None) -> Any:
    is_linear = beta * x > threshold
    return paddle.where(
        is_linear, x, (paddle.where(is_linear, 0 * x, beta * x).exp() + 1).log() / beta
    )


def as_it_is(function: Callable[..., Any]) -> Callable[..., Any]:
    """Paddle rewrites every function that traced code calls, but for these."""
    marked: Callable[..., Any] = paddle.jit.not_to_static(function)
    return marked


def _faithful_tracing() -> Patches:
    """Mends the ways in which Paddle's trace differs unseen from an eager call."""
    shape, set_attribute = Value.shape, paddle.nn.Layer.__setattr__
    unbind, transpose = paddle._C_ops.unbind, paddle._C_ops.transpose
    is_exempt = convert_call_func.is_unsupported

    def shape_with_free_sizes(value: Any) -> Any:
        """Code that Paddle does not rewrite, as in a lambda or a console, would compute with -1."""
        caller = sys._getframe(1)
        package = caller.f_globals.get("__name__", "").partition(".")[0]
        knows_minus_one = package in ("paddle", "phijax") and caller.f_code.co_name != "kl_div"
        return shape.fget(value) if knows_minus_one else convert_shape(value)

    def length(value: Any) -> int:
        if not value.ndim or (count := shape.fget(value)[0]) < 0:
            raise TypeError("Python needs the length of a first axis that is free or absent")
        return int(count)

    def rows(value: Any) -> Iterator[Any]:
        """Python would index the value until that fails, which it never does."""
        return (value[i] for i in range(length(value)))

    def unbind_fixed(x: Any, axis: int) -> Any:
        """Along a free size, Paddle aborts the process."""
        if isinstance(x, Value) and shape.fget(x)[axis] < 0:
            raise TypeError("unbind needs the length of an axis that is free")
        return unbind(x, axis)

    def transpose_all(x: Any, perm: Any) -> Any:
        """An eager call leaves the axes that `perm` does not reach where they are."""
        return transpose(x, [*perm, *range(len(perm), x.ndim)])

    def stays_as_it_is(function: Any) -> bool:
        """Once it is rewritten, an inherited `__getattribute__` calls itself without end."""
        name = getattr(function, "__name__", "")
        return name in ("__getattribute__", "__getattr__", "__setattr__") or is_exempt(function)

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
        return lambda x, *args, **kwargs: overwrite(x, compute(x, *args, **kwargs))

    def with_out(function: Any) -> Any:
        """Paddle's functions ignore `out=`."""

        def call(*args: Any, **kwargs: Any) -> Any:
            out, result = kwargs.pop("out", None), function(*args, **kwargs)
            return result if out is None else paddle.utils.map_structure(overwrite, out, result)

        return as_it_is(call)

    @as_it_is
    def copy(x: Any, source: Any, blocking: bool = True) -> Any:
        return overwrite(x, paddle.assign(cut(source)).astype(x.dtype))

    @as_it_is
    def fill(x: Any, value: float = 0) -> Any:
        return overwrite(x, paddle.full_like(x, value))

    @as_it_is
    def uniform(x: Any, min: float = -1.0, max: float = 1.0, seed: int = 0) -> Any:
        return overwrite(x, paddle._C_ops.uniform_inplace(x, min, max, seed, 0, 0, 1.0))

    @as_it_is
    def normal(x: Any, mean: float = 0.0, std: float = 1.0) -> Any:
        return overwrite(x, paddle._C_ops.gaussian_inplace(x, mean, std, 0))

    functions = {
        name: with_out(x)
        for name, x in vars(paddle).items()
        if inspect.isroutine(x) and re.search(r"\sout ?\(", x.__doc__ or "")
    }
    methods: dict[str, Any] = {"set_value": copy, "copy_": copy, "fill_": fill, "zero_": fill}
    methods |= {"uniform_": uniform, "normal_": normal, "__iter__": rows, "__len__": length}
    return [
        mock.patch.object(Value, "shape", property(shape_with_free_sizes, shape.fset)),
        mock.patch.multiple(Value, create=True, **methods),
        mock.patch.multiple(paddle._C_ops, unbind=unbind_fixed, transpose=transpose_all),
        mock.patch.object(convert_call_func, "is_unsupported", stays_as_it_is),
        mock.patch.object(paddle.nn.Layer, "__setattr__", rebind),
        mock.patch.object(Value, "is_sparse_coo", Value.is_sparse_coo_tensor_type, create=True),
        mock.patch.object(inplace_utils, "eval", in_place, create=True),
        mock.patch.multiple(paddle, **functions),
    ]


def _tracing_eager_operands() -> Patches:
    """In a trace, Paddle crashes on arithmetic of an eager tensor, such as a distribution holds."""

    def traced(name: str) -> Callable[..., Any]:
        own = getattr(paddle.Tensor, name)

        def operator(x: Any, y: Any) -> Any:
            if paddle.in_dynamic_mode():
                return own(x, y)
            return getattr(_convert_into_value(x), name)(_convert_into_value(y))

        return as_it_is(operator)

    names = (f"__{r}{x}__" for x in ("add", "sub", "mul", "truediv", "pow") for r in ("", "r"))
    operators: dict[str, Any] = {name: traced(name) for name in names}
    return [mock.patch.multiple(paddle.Tensor, **operators)]


def _merging_branches() -> Patches:
    """Paddle wants each variable that a branch sets to have one rank after both."""
    promote = OutputSelector.constant_to_variable_promotion

    def merged(branches: list[tuple[Any, Any]], name: str) -> list[Any]:
        values = [x for x, _ in branches]
        if sum(x is None for x in values) == 1:
            return [UndefinedVar(name)] * 2  # Only a later use of it is an error.
        values = promote(branches, name)
        is_dense = all(isinstance(x, Value) and x.is_dense_tensor_type() for x in values)
        if not is_dense or values[0].ndim == values[1].ndim:
            return list(values)
        if any(size != 1 for x in values for size in x.shape):
            return [UndefinedVar(name)] * 2
        # One number: the branch that trains decides, since the other is apt to be a placeholder.
        shape = min(values, key=lambda x: x.stop_gradient).shape
        for i, (_, block) in enumerate(branches):
            with block():
                values = [*values[:i], paddle.reshape(values[i], shape), *values[i + 1 :]]
        return list(values)

    return [
        mock.patch.object(OutputSelector, "constant_to_variable_promotion", staticmethod(merged)),
        # After `x.stop_gradient = True` in a branch, Paddle reads that flag where `x` is unset.
        mock.patch.object(UndefinedVar, "stop_gradient", True, create=True),
    ]
