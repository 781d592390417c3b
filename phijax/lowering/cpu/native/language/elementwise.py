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
from jax import Array

from phijax.core.errors import Declined
from phijax.core.mode import mode_context
from phijax.core.randomness import is_typed_key
from phijax.core.variants import require
from phijax.core.wide_call import WIDE_PRIMITIVE
from phijax.lowering.cpu.native.ir.conversions import can_convert, convert, has_vectors
from phijax.lowering.cpu.native.ir.values import (
    Mask,
    Vector,
    as_vector,
    bits_of,
    intrinsic,
    is_integer,
    maximum,
    minimum,
    select,
)
from phijax.lowering.cpu.native.language import functions


class _Rule(NamedTuple):
    emit: Callable[..., Any]
    cycles: float = 0.5


def _intrinsic(name: str) -> _Rule:
    return _Rule(functools.partial(intrinsic, name))


def _shift(kind: str, shift: Callable[[Vector, Any], Vector], x: Vector, count: Vector) -> Vector:
    """Of `x` as that kind of integer. As in XLA, a count out of range shifts every bit out."""
    bits = bits_of(x.dtype)
    own, count = x.view(f"{kind}{bits}"), count.view(f"uint{bits}")
    return select(count < bits, shift(own, count), shift(shift(own, bits - 1), 1)).view(x.dtype)


def _divide(x: Vector, y: Vector, keeps_rest: bool) -> Vector:
    """Integers, toward 0. As in XLA, `x / 0` has all bits set and leaves `x`, and nothing traps."""
    is_zero, is_negation = y.equals(0), y.equals(-1) & Mask.of(y.sign == "s")
    quotient = select(is_negation, -x, x // select(is_zero | is_negation, 1, y))
    return x - quotient * y if keeps_rest else select(is_zero, -1, quotient)


def _part(shift: int, z: Vector) -> Vector:
    half: Vector = convert(z.view("uint64") >> shift, "uint32")
    return half.view("float32")


def _complex(real: Vector, imag: Vector) -> Vector:
    low, high = (convert(x.view("uint32"), "uint64") for x in (real, imag))
    pair: Vector = low | high << 32
    return pair.view("complex64")


_ON_COMPLEX = {
    "real": _Rule(functools.partial(_part, 0)),
    "imag": _Rule(functools.partial(_part, 32)),
    "complex": _Rule(_complex, 2),
    "conj": _Rule(lambda z: (z.view("uint64") ^ 1 << 63).view("complex64")),
}
"""A lane holds a complex64 as 64 bits, whose parts these take and join."""
_RULES = {
    **_ON_COMPLEX,
    "add": _Rule(operator.add),
    "add_any": _Rule(operator.add),
    "sub": _Rule(operator.sub),
    "mul": _Rule(operator.mul),
    "div": _Rule(operator.truediv, 5),
    "quotient": _Rule(functools.partial(_divide, keeps_rest=False), 60),
    "rem": _Rule(functools.partial(_divide, keeps_rest=True), 60),
    "neg": _Rule(operator.neg),
    "abs": _Rule(abs),
    "sign": _Rule(lambda x: select(x > 0.0, 1.0, select(x < 0.0, -1.0, x)), 2),
    "square": _Rule(lambda x: x * x),
    "one_minus_square": _Rule(lambda x: (1.0 + x) * (1.0 - x), 1),
    "max": _Rule(maximum),
    "min": _Rule(minimum),
    "maximum": _intrinsic("maximum"),
    "minimum": _intrinsic("minimum"),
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
    "convert_element_type": _Rule(convert),
    "bitcast_convert_type": _Rule(Vector.view),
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
    "sin": _Rule(functions.sin, 14),
    "cos": _Rule(functions.cos, 14),
    "pow": _Rule(functions.power, 40),
    "integer_pow": _Rule(functions.integer_pow, 1),
    "shift_left": _Rule(functools.partial(_shift, "uint", operator.lshift)),
    "shift_right_logical": _Rule(functools.partial(_shift, "uint", operator.rshift)),
    "shift_right_arithmetic": _Rule(functools.partial(_shift, "int", operator.rshift)),
}
_TAKE_MASKS = {"eq", "ne", "and", "or", "xor", "not"}
_ARITHMETIC = {"add", "sub", "mul", "div", "neg", "abs", "sign", "square", "max", "min", "clamp"}
_TAKE_NUMBERS = {*_ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge"}
_TAKE_INTEGERS = {"rem", *_TAKE_NUMBERS, *_TAKE_MASKS, *(x for x in _RULES if "shift" in x)}
_TAKE_DOUBLES = {*_TAKE_NUMBERS, "floor", "ceil", "round", "is_finite"}
_RESHAPES = {"broadcast_in_dim", "reshape", "squeeze"}
_IDENTITIES = {"convert_element_type", "copy", "stop_gradient", *_RESHAPES}
_BODIES = {
    "jit": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
    WIDE_PRIMITIVE: "call",
}
_FOLDS: dict[str, Callable[..., Any]] = {
    "select_n": lambda which, *options: options[int(which)],
    "max": np.maximum,
    "min": np.minimum,
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
}


class _Step(NamedTuple):
    """A primitive of earlier values by number, or with no operands a constant of that dtype."""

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
                values.append(as_vector(*static).view(primitive))
        result: Vector = values[self.result]
        return result

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self.steps)

    @functools.cached_property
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
        return read_elementwise(closed)
    except Declined as refusal:
        return str(refusal)


def read_elementwise(closed: Any) -> Elementwise:
    """Reads the jaxpr of one result, whose operands have any dtypes and broadcast as in NumPy."""
    jaxpr = getattr(closed, "jaxpr", closed)
    types = [x.aval for x in (*jaxpr.invars, *jaxpr.outvars)]
    require(all(has_vectors(x.dtype) for x in types), "kernels have no vectors of this dtype")
    reader = Reader(count := len(jaxpr.invars))
    return reader.finish(*interpret(closed, range(count), reader.apply))


def interpret(closed: Any, operands: Sequence[Any], apply: Callable[..., Any]) -> list[Any]:
    """Calls `apply(equation, operands)` for each primitive, in nested calls too."""
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    values = dict(zip(jaxpr.constvars, map(_constant, constants), strict=True))
    values.update(zip(jaxpr.invars, operands, strict=True))

    def look_up(atoms: Sequence[Any]) -> list[Any]:
        return [_constant(x.val, x.aval) if hasattr(x, "val") else values[x] for x in atoms]

    for equation in jaxpr.eqns:
        given = look_up(equation.invars)
        if body := _BODIES.get(equation.primitive.name):
            results = interpret(equation.params[body], given, apply)
        elif equation.params.get("branches_platforms"):  # The last one is the plain definition.
            results = interpret(equation.params["branches"][-1], given[1:], apply)
        else:
            results = apply(equation, given)
            require(
                len(results) == len(equation.outvars),
                f"kernels have no rule for {equation.primitive}",
            )
        values.update(zip(equation.outvars, results, strict=True))
    return look_up(jaxpr.outvars)


class Reader:
    """Flattens a jaxpr. A value is the number of an operand or step, or a NumPy constant."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.numbers: dict[_Step, int] = {}

    def number(self, value: Any) -> int:
        if isinstance(value, int):
            return value
        require(value.ndim == 0, "the elementwise function holds an array")
        if value.dtype == bool:
            return self._add(_Step("bool", (), (bool(value),)))
        bits = np.asarray(value).view(f"i{value.dtype.itemsize}")  # since 0.0 equals -0.0
        return self._add(_Step(value.dtype.name, (), (int(bits), bits.dtype.name)))

    def _add(self, step: _Step) -> int:
        return self.numbers.setdefault(step, self._count + len(self.numbers))

    def finish(self, result: Any) -> Elementwise:
        number = self.number(result)
        return Elementwise(self._count, tuple(self.numbers), number)

    def apply(self, equation: Any, operands: list[Any]) -> list[Any]:
        require(len(equation.outvars) == 1, f"kernels have no rule for {equation.primitive}")
        require(all(np.ndim(x) == 0 for x in operands), "the elementwise function holds an array")
        return [self._value(equation, operands)]

    def _value(self, equation: Any, operands: list[Any]) -> Any:
        name, parameters = equation.primitive.name, equation.params
        result, dtypes = equation.outvars[0].aval, [x.aval.dtype for x in equation.invars]
        are_constant = [not isinstance(x, int) for x in operands]
        require(name not in _RESHAPES or _keeps_axes(equation), "the function is not elementwise")
        if name in _IDENTITIES and (are_constant[0] or dtypes == [result.dtype]):
            return _constant(operands[0], result) if are_constant[0] else operands[0]
        if all(are_constant) and name in _FOLDS:
            return _constant(_FOLDS[name](*operands), result)
        unknown = f"kernels have no rule for {name} of {', '.join(map(str, dtypes))}"
        require(bool(name := _rule_for(name, dtypes, result.dtype)), unknown)
        static = (parameters["y"],) if name == "integer_pow" else ()
        if name in ("convert_element_type", "bitcast_convert_type"):
            static = (result.dtype.name,)
        if name == "round":
            static = (parameters["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN,)
        if name == "pow" and are_constant[1] and operands[1] in range(-4, 5):
            name, static = "integer_pow", (int(operands.pop()),)
        if name in ("max", "min") and not any(are_constant) and not is_integer(result.dtype):
            name += "imum"  # It is slower, and orders -0 before 0.
        if name == "div" and are_constant[1] and 1e-30 < abs(operands[1]) < 1e30:
            name, operands[1] = "mul", 1 / operands[1]  # as XLA does
        return self._add(_Step(name, tuple(map(self.number, operands)), static))


def _keeps_axes(equation: Any) -> bool:
    """Whether each axis of more than one element stays where it is, counted from the last."""
    old, new = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
    if (axes := equation.params.get("broadcast_dimensions")) is not None:
        return all(old[i] == 1 or axis - len(new) == i - len(old) for i, axis in enumerate(axes))
    is_reordered = equation.primitive.name == "reshape" and equation.params["dimensions"]
    return not is_reordered and (1,) * len(new) + old == (1,) * len(old) + new


def _rule_for(name: str, dtypes: Sequence[Any], result: Any) -> str:
    """The name of the rule for a primitive of these dtypes, which is empty if there is none."""
    if name in _ON_COMPLEX:
        return name if {*map(str, (*dtypes, result))} <= {"complex64", "float32"} else ""
    if not all(map(has_vectors, (*dtypes, result))):
        return ""
    if name == "convert_element_type":
        return name if can_convert(dtypes[0], result) else ""
    if name == "bitcast_convert_type":
        return name if dtypes[0].itemsize == result.itemsize and result != np.bool_ else ""
    if name == "select_n":
        return name if (dtypes[0], len(dtypes)) == (bool, 3) else ""
    if all(map(is_integer, dtypes)):
        return {"div": "quotient"}.get(name, name) if name in _TAKE_INTEGERS else ""
    if all(x == np.float64 for x in dtypes):
        return name if name in _TAKE_DOUBLES else ""
    if all(x == np.bool_ for x in dtypes):
        name = {"max": "or", "min": "and"}.get(name, name)
    allowed = (np.float32, bool) if name in _TAKE_MASKS else (np.float32,)
    return name if name in _RULES.keys() - {"rem"} and all(x in allowed for x in dtypes) else ""


def _constant(value: Any, type: Any = None) -> Any:
    require(not (isinstance(value, Array) and is_typed_key(value)), "it holds a key")
    try:
        with np.errstate(all="ignore"):
            return np.asarray(value).astype(type.dtype) if type else np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        raise Declined("the elementwise function holds a traced value") from None
