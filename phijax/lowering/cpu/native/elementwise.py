"""Vector code for a function of elementwise ops, generated from its jaxpr.

Only JAX's primitives have rules here, so an activation is never written a second time.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from phijax.core.variants.mode import mode_context
from phijax.core.variants.registry import Declined, require
from phijax.lowering.cpu.native import functions
from phijax.lowering.cpu.native.values import (
    Mask,
    Vector,
    as_vector,
    intrinsic,
    maximum,
    minimum,
    select,
)


class _Rule(NamedTuple):
    emit: Callable[..., Any]
    cycles: float = 0.5


def _intrinsic(name: str) -> _Rule:
    return _Rule(functools.partial(intrinsic, name))


_RULES = {
    "add": _Rule(operator.add),
    "add_any": _Rule(operator.add),
    "sub": _Rule(operator.sub),
    "mul": _Rule(operator.mul),
    "div": _Rule(operator.truediv, 5),
    "neg": _Rule(operator.neg),
    "abs": _Rule(abs),
    "sign": _Rule(lambda x: select(x > 0.0, 1.0, select(x < 0.0, -1.0, x)), 2),
    "square": _Rule(lambda x: x * x),
    "one_minus_square": _Rule(lambda x: (1.0 + x) * (1.0 - x), 1),
    "max": _Rule(maximum),
    "min": _Rule(minimum),
    "clamp": _Rule(lambda low, x, high: minimum(maximum(x, low), high), 1),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "round": _Rule(lambda x, to_even: intrinsic("roundeven" if to_even else "round", x), 1),
    "lt": _Rule(operator.lt),
    "le": _Rule(operator.le),
    "gt": _Rule(operator.gt),
    "ge": _Rule(operator.ge),
    "eq": _Rule(lambda a, b: ~(a ^ b) if isinstance(a, Mask) else a.equals(b)),
    "ne": _Rule(lambda a, b: a ^ b if isinstance(a, Mask) else a.differs(b)),
    "is_finite": _Rule(lambda x: abs(x) < np.inf),
    "and": _Rule(operator.and_),
    "or": _Rule(operator.or_),
    "xor": _Rule(operator.xor),
    "not": _Rule(operator.invert),
    "select_n": _Rule(lambda which, no, yes: select(which, yes, no)),
    "convert_element_type": _Rule(
        lambda x: select(x, 1.0, 0.0) if isinstance(x, Mask) else x.differs(0.0)
    ),
    "sqrt": _Rule(functions.sqrt, 5),
    "rsqrt": _Rule(functions.rsqrt, 10),
    "exp": _Rule(functions.exp, 8),
    "expm1": _Rule(functions.expm1, 9),
    "log": _Rule(functions.log, 12),
    "log1p": _Rule(functions.log1p, 18),
    "logistic": _Rule(functions.logistic, 12),
    "tanh": _Rule(functions.tanh, 14),
    "erf": _Rule(functions.erf, 22),
    "erfc": _Rule(functions.erfc, 18),
    "integer_pow": _Rule(functions.integer_pow, 1),
}
_TAKE_MASKS = {"eq", "ne", "and", "or", "xor", "not", "select_n", "convert_element_type"}
_IDENTITIES = {"convert_element_type", "copy", "stop_gradient", "broadcast_in_dim", "reshape"}
_BODIES = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_FOLDS: dict[str, Callable[..., Any]] = {
    "select_n": lambda which, *options: options[int(which)],
    "max": np.maximum,
    "min": np.minimum,
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
}


class _Step(NamedTuple):
    """A primitive of earlier values by number, or with no operands a constant."""

    primitive: str
    operands: tuple[int, ...]
    static: tuple[Any, ...] = ()


@dataclasses.dataclass(frozen=True)
class Elementwise:
    """A traced function: a static argument for a kernel, which calls it on vectors."""

    count: int
    steps: tuple[_Step, ...]
    result: int

    def __call__(self, *operands: Vector) -> Vector:
        values: list[Any] = list(operands)
        for primitive, numbers, static in self.steps:
            if numbers:
                values.append(_RULES[primitive].emit(*(values[i] for i in numbers), *static))
            elif primitive == "bool":
                values.append(Mask.of(*static))
            else:
                values.append(as_vector(float.fromhex(*static)))
        result: Vector = values[self.result]
        return result

    @property
    def cycles(self) -> float:
        """About how long one vector takes."""
        return sum(_RULES[step.primitive].cycles for step in self.steps if step.operands)


def trace_elementwise(function: Callable[..., Any] | None, count: int) -> Elementwise:
    """Reads a function of `count` float32 numbers, or declines. None gives the first of them."""
    traced = _traced(function, count)
    if isinstance(traced, str):
        raise Declined(traced)
    return traced


def can_emit(function: Callable[..., Any], count: int) -> bool:
    """Whether kernels can compute this hashable function of `count` float32 numbers."""
    return not isinstance(_traced(function, count), str)


@functools.lru_cache(4096)
def _traced(function: Callable[..., Any] | None, count: int) -> Elementwise | str:
    if function is None:
        return Elementwise(count, (), 0)
    with mode_context("xla"):
        closed = jax.make_jaxpr(function)(*[jax.ShapeDtypeStruct((), np.float32)] * count)
    try:
        types = [(x.shape, x.dtype) for x in closed.out_avals]
        require(types == [((), np.float32)], "the elementwise function gives no single float32")
        reader = _Reader(count)
        (result,) = reader.read(closed, range(count))
        result = reader.number(result)
        return Elementwise(count, tuple(reader.numbers), result)
    except Declined as refusal:
        return str(refusal)


class _Reader:
    """Flattens a jaxpr. A value is the number of an operand or step, or a NumPy constant."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.numbers: dict[_Step, int] = {}

    def read(self, closed: Any, operands: Sequence[Any]) -> list[Any]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        values = dict(zip(jaxpr.constvars, map(_constant, constants), strict=True))
        values.update(zip(jaxpr.invars, operands, strict=True))

        def look_up(atoms: Sequence[Any]) -> list[Any]:
            return [_constant(x.val, x.aval) if hasattr(x, "val") else values[x] for x in atoms]

        for equation in jaxpr.eqns:
            results = self._apply(equation, look_up(equation.invars))
            values.update(zip(equation.outvars, results, strict=True))
        return look_up(jaxpr.outvars)

    def number(self, value: Any) -> int:
        if isinstance(value, int):
            return value
        if value.dtype == bool:
            return self._add(_Step("bool", (), (bool(value),)))
        # As text, since 0.0 equals -0.0 and NaN equals nothing.
        return self._add(_Step("float", (), (float(value).hex(),)))

    def _add(self, step: _Step) -> int:
        return self.numbers.setdefault(step, self._count + len(self.numbers))

    def _apply(self, equation: Any, operands: list[Any]) -> list[Any]:
        name, parameters = equation.primitive.name, equation.params
        if name in _BODIES:
            return self.read(parameters[_BODIES[name]], operands)
        unknown = f"kernels have no rule for {name}"
        require(name in _RULES or name in _IDENTITIES or name == "pow", unknown)
        result, dtypes = equation.outvars[0].aval, [x.aval.dtype for x in equation.invars]
        require(result.shape == (), "the function is not elementwise")
        are_constant = [not isinstance(x, int) for x in operands]
        if name in _IDENTITIES and (are_constant[0] or dtypes == [result.dtype]):
            return [_constant(operands[0], result) if are_constant[0] else operands[0]]
        if all(are_constant) and name in _FOLDS:
            return [_constant(_FOLDS[name](*operands), result)]
        allowed = (np.float32, bool) if name in _TAKE_MASKS else (np.float32,)
        is_typed = result.dtype in (np.float32, bool) and all(t in allowed for t in dtypes)
        require(is_typed, f"{unknown} of {', '.join(map(str, dtypes))} to {result.dtype}")
        require(name != "select_n" or (dtypes[0], len(dtypes)) == (bool, 3), unknown)
        static = (parameters["y"],) if name == "integer_pow" else ()
        if name == "round":
            static = (parameters["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN,)
        if name == "pow":
            require(are_constant[1] and operands[1] in range(-4, 5), f"{unknown} of this exponent")
            name, static = "integer_pow", (int(operands.pop()),)
        if name == "div" and are_constant[1] and 1e-30 < abs(operands[1]) < 1e30:
            name, operands[1] = "mul", 1 / operands[1]  # as XLA does
        return [self._add(_Step(name, tuple(map(self.number, operands)), static))]


def _constant(value: Any, type: Any = None) -> Any:
    require(np.ndim(value) == 0, "the elementwise function holds an array")
    try:
        with np.errstate(all="ignore"):
            return np.asarray(value).astype(type.dtype) if type else np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        raise Declined("the elementwise function holds a traced value") from None
