"""The values of a kernel: 64-bit integers, truth values, and typed vectors with their masks.

An operator emits its instruction. Python's numbers are constants, and mix freely with them.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self, TypeVar, overload

import jax.numpy as jnp
import numpy as np

from phijax.lowering.cpu.native.ir.builder import call, current, emit


def is_integer(dtype: Any) -> bool:
    return str(dtype).removeprefix("u") in ("int8", "int16", "int32", "int64")


def bits_of(dtype: str) -> int:
    return 8 * jnp.dtype(dtype).itemsize


@functools.cache
def element_type(dtype: str) -> str:
    return {"float32": "float", "float64": "double"}.get(dtype, f"i{bits_of(dtype)}")


def vector_type(element: str) -> str:
    return f"<{current().width} x {element}>"


class Value:
    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def type(self) -> str:
        raise NotImplementedError

    def like(self, name: str) -> Self:
        """Another value of this type."""
        return type(self)(name)

    def __bool__(self) -> NoReturn:
        raise TypeError("this value is known only at run time: use `when`, `branch` or `select`")


class _Logical(Value):
    def __and__(self, other: Self) -> Self:
        return type(self)(emit(f"and {self.type} {self.name}, {other.name}"))

    def __or__(self, other: Self) -> Self:
        return type(self)(emit(f"or {self.type} {self.name}, {other.name}"))

    def __xor__(self, other: Self) -> Self:
        return type(self)(emit(f"xor {self.type} {self.name}, {other.name}"))


class Bool(_Logical):
    type = "i1"

    def __invert__(self) -> Bool:
        return self ^ Bool("true")


class Mask(_Logical):
    """A truth value for each lane."""

    @property
    def type(self) -> str:
        return vector_type("i1")

    @staticmethod
    def of(value: bool) -> Mask:
        return Mask(f"splat (i1 {str(value).lower()})")

    def __invert__(self) -> Mask:
        return self ^ Mask.of(True)

    def any(self) -> Bool:
        return Bool(
            call("i1", f"llvm.vector.reduce.or.v{current().width}i1", (self.type, self.name))
        )


def _integer(opcode: str, *, swap: bool = False) -> Callable[[Int, IntLike], Int]:
    def apply(a: Int, b: IntLike) -> Int:
        first, second = (as_int(b), a) if swap else (a, as_int(b))
        return Int(emit(f"{opcode} i64 {first.name}, {second.name}"))

    return apply


def _integer_test(predicate: str) -> Callable[[Int, IntLike], Bool]:
    return lambda a, b: Bool(emit(f"icmp {predicate} i64 {a.name}, {as_int(b).name}"))


class Int(Value):
    """A signed 64-bit integer. `//` and `%` are for operands that are not negative."""

    type = "i64"
    __add__ = __radd__ = _integer("add nsw")
    __mul__ = __rmul__ = _integer("mul nsw")
    __sub__, __rsub__ = _integer("sub nsw"), _integer("sub nsw", swap=True)
    __floordiv__, __rfloordiv__ = _integer("udiv"), _integer("udiv", swap=True)
    __mod__ = _integer("urem")
    __lt__, __le__ = _integer_test("slt"), _integer_test("sle")
    __gt__, __ge__ = _integer_test("sgt"), _integer_test("sge")
    equals, differs = _integer_test("eq"), _integer_test("ne")
    is_index_of = _integer_test("ult")
    """Whether `0 <= self < size`."""

    def __neg__(self) -> Int:
        return 0 - self

    def to_vector(self, dtype: str = "float32") -> Vector:
        """The number in every lane."""
        opcode = ("trunc" if bits_of(dtype) < 64 else "bitcast") if is_integer(dtype) else "sitofp"
        return splat(emit(f"{opcode} i64 {self.name} to {element_type(dtype)}"), dtype)


def _arithmetic(
    of_floats: str, of_integers: str, *, swap: bool = False
) -> Callable[[Vector, VectorLike], Vector]:
    def apply(a: Vector, b: VectorLike) -> Vector:
        first, second = (as_vector(b, a.dtype), a) if swap else (a, as_vector(b, a.dtype))
        opcode = of_integers if is_integer(a.dtype) else f"{of_floats} contract"
        return a.like(emit(f"{opcode} {a.type} {first.name}, {second.name}"))

    return apply


def _comparison(order: str) -> Callable[[Vector, VectorLike], Mask]:
    def compare(a: Vector, b: VectorLike) -> Mask:
        if is_integer(a.dtype):
            test = f"icmp {'' if order in ('eq', 'ne') else a.sign}{order}"
        else:
            test = f"fcmp {'u' if order == 'ne' else 'o'}{order}"
        return Mask(emit(f"{test} {a.type} {a.name}, {as_vector(b, a.dtype).name}"))

    return compare


class Vector(Value):
    """`width()` numbers of one dtype. One number is a vector that has it in every lane.

    Half precision has no arithmetic: it is only moved and converted.
    """

    def __init__(self, name: str, dtype: str = "float32") -> None:
        self.name, self.dtype = name, dtype

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __lt__, __le__ = _comparison("lt"), _comparison("le")
    __gt__, __ge__ = _comparison("gt"), _comparison("ge")
    equals, differs = _comparison("eq"), _comparison("ne")

    @property
    def type(self) -> str:
        return vector_type(element_type(self.dtype))

    @property
    def sign(self) -> str:
        """The prefix of LLVM's instructions for this kind of integer."""
        return "u" if self.dtype.startswith("u") else "s"

    def like(self, name: str) -> Self:
        return type(self)(name, self.dtype)

    def view(self, dtype: str) -> Vector:
        """The same bits."""
        other = vector_type(element_type(dtype))
        return Vector(emit(f"bitcast {self.type} {self.name} to {other}"), dtype)

    def __rshift__(self, count: VectorLike) -> Vector:
        return _arithmetic("", "lshr" if self.sign == "u" else "ashr")(self, count)

    def __floordiv__(self, other: VectorLike) -> Vector:
        """Of integers, toward 0. It must not overflow or divide by 0."""
        return _arithmetic("", f"{self.sign}div")(self, other)

    def __invert__(self) -> Vector:
        return self ^ -1

    def __neg__(self) -> Vector:
        is_float = not is_integer(self.dtype)
        return self.like(emit(f"fneg {self.type} {self.name}")) if is_float else 0 - self

    def __abs__(self) -> Vector:
        if is_integer(self.dtype):
            return select(self < 0, -self, self)
        return intrinsic("fabs", self)

    def is_nan(self) -> Mask:
        return self.differs(self)

    def is_finite(self) -> Mask:
        return abs(self) < np.inf

    def to_int(self) -> Int:
        """The first lane, rounded toward 0. It must be finite."""
        first = emit(f"extractelement {self.type} {self.name}, i32 0")
        return Int(emit(f"fptosi {element_type(self.dtype)} {first} to i64"))

    def reduce(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """The lanes combined pairwise, in every lane."""
        result, count = self, current().width
        for bit in reversed(range(count.bit_length() - 1)):
            result = combine(result, shuffle(result, result, [i ^ 1 << bit for i in range(count)]))
        return result

    def sum(self) -> Vector:
        return self.reduce(lambda a, b: a + b)

    def max(self) -> Vector:
        return self.reduce(maximum)


IntLike = Int | int
VectorLike = Vector | float


def as_int(value: IntLike) -> Int:
    return value if isinstance(value, Int) else Int(str(value.__index__()))


def as_vector(value: VectorLike, dtype: str = "float32") -> Vector:
    """A vector as it is, or a constant of that dtype."""
    if isinstance(value, Vector):
        return value
    with np.errstate(over="ignore"):
        if is_integer(dtype):
            literal = str(np.array(int(value) % 2**64, "uint64").astype(f"int{bits_of(dtype)}"))
        elif element_type(dtype).startswith("i"):
            literal = str(np.array(value, jnp.dtype(dtype)).view(f"int{bits_of(dtype)}"))
        else:
            literal = "0x" + struct.pack(">d", np.array(value, dtype)).hex()
    return Vector(f"splat ({element_type(dtype)} {literal})", dtype)


def _alike(*values: VectorLike) -> list[Vector]:
    dtype = next((x.dtype for x in values if isinstance(x, Vector)), "float32")
    return [as_vector(x, dtype) for x in values]


def splat(scalar: str, dtype: str = "float32") -> Vector:
    element = element_type(dtype)
    type, lanes = vector_type(element), f"{vector_type('i32')} zeroinitializer"
    first = emit(f"insertelement {type} poison, {element} {scalar}, i32 0")
    return Vector(emit(f"shufflevector {type} {first}, {type} poison, {lanes}"), dtype)


def lane_numbers(dtype: str = "float32") -> Vector:
    """0, 1, 2 and so on."""
    element, kind = element_type(dtype), int if is_integer(dtype) else float
    return Vector(f"<{', '.join(f'{element} {kind(i)}' for i in range(current().width))}>", dtype)


def first_lanes(count: IntLike) -> Mask:
    """True in the first `count` lanes. Any count will do, also a negative one."""
    return lane_numbers("int32") < clamp(count, 0, current().width).to_vector("int32")


def shuffle(a: Vector, b: Vector, lanes: Sequence[int]) -> Vector:
    """Picks lanes by number, from those of `a` and then those of `b`."""
    numbers = f"{vector_type('i32')} <{', '.join(f'i32 {i}' for i in lanes)}>"
    return a.like(emit(f"shufflevector {a.type} {a.name}, {b.type} {b.name}, {numbers}"))


def transpose(rows: Sequence[Vector]) -> list[Vector]:
    """The columns of `width()` rows."""
    count, result = len(rows), list(rows)
    for _ in range(count.bit_length() - 1):
        result = [
            shuffle(a, b, [start + i // 2 + i % 2 * count for i in range(count)])
            for a, b in zip(result[: count // 2], result[count // 2 :], strict=True)
            for start in (0, count // 2)
        ]
    return result


def intrinsic(name: str, *operands: VectorLike) -> Vector:
    """One of LLVM's functions of floats, such as `sqrt`, `floor` or `copysign`."""
    first, *_ = vectors = _alike(*operands)
    name = f"llvm.{name}.v{current().width}f{bits_of(first.dtype)}"
    return first.like(call(first.type, name, *((x.type, x.name) for x in vectors)))


def fma(a: VectorLike, b: VectorLike, c: VectorLike) -> Vector:
    """`a * b + c`, in one instruction where the target has one."""
    return intrinsic("fmuladd", a, b, c)


V = TypeVar("V", Mask, Bool)


@overload
def select(condition: Bool, a: IntLike, b: IntLike) -> Int: ...
@overload
def select(condition: Bool | Mask, a: VectorLike, b: VectorLike) -> Vector: ...
@overload
def select(condition: Bool | Mask, a: V, b: V) -> V: ...
def select(condition: Bool | Mask, a: Any, b: Any) -> Any:
    """`a` where the condition holds, and `b` elsewhere."""
    if isinstance(condition, Bool) and _are_integers(a, b):
        a, b = as_int(a), as_int(b)
    elif not isinstance(a, _Logical):
        a, b = _alike(a, b)
    choice = f"{condition.type} {condition.name}"
    return a.like(emit(f"select {choice}, {a.type} {a.name}, {b.type} {b.name}"))


def _are_integers(*values: Any) -> bool:
    return all(isinstance(x, Int | int) for x in values)


@overload
def maximum(a: IntLike, b: IntLike) -> Int: ...
@overload
def maximum(a: VectorLike, b: VectorLike) -> Vector: ...
def maximum(a: Any, b: Any) -> Any:
    """The greater one, or NaN if either is."""
    return _extreme("smax", Vector.__gt__, a, b)


@overload
def minimum(a: IntLike, b: IntLike) -> Int: ...
@overload
def minimum(a: VectorLike, b: VectorLike) -> Vector: ...
def minimum(a: Any, b: Any) -> Any:
    """The lesser one, or NaN if either is."""
    return _extreme("smin", Vector.__lt__, a, b)


def _extreme(name: str, beats: Callable[[Vector, Vector], Mask], a: Any, b: Any) -> Any:
    if _are_integers(a, b):
        return Int(call("i64", f"llvm.{name}.i64", *(("i64", as_int(x).name) for x in (a, b))))
    a, b = _alike(*(b, a) if isinstance(a, Vector) and not isinstance(b, Vector) else (a, b))
    # This is one instruction on x86, and keeps a NaN of `b`. The test of `a` folds for a constant.
    return select(a.is_nan(), a, select(beats(a, b), a, b))


def greater(peak: Vector, x: Vector) -> Vector:
    """`maximum` in one instruction, since it passes over a NaN in `x`."""
    return select(x > peak, x, peak)


def clamp(value: IntLike, low: IntLike, high: IntLike) -> Int:
    return minimum(maximum(value, low), high)


N = TypeVar("N", Int, int)
"""An integer: Python's in a planner, and a kernel's within the kernel."""


def ceil_div(a: N, b: N | int) -> N:
    """Of Python's integers or a kernel's."""
    return (a + (b - 1)) // b


def round_up(a: N, multiple: int) -> N:
    return ceil_div(a, multiple) * multiple


def product(sizes: Sequence[Int]) -> Int:
    return functools.reduce(Int.__mul__, sizes, as_int(1))
