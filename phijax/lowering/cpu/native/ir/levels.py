"""Rounds floats to the levels of a byte. None stands for NaN, so a kernel that meets one fails."""

import numpy as np

from phijax.lowering.cpu.native.ir.builder import NAN_LEVEL, current, emit, stack_slot, statement
from phijax.lowering.cpu.native.ir.control import when
from phijax.lowering.cpu.native.ir.conversions import convert
from phijax.lowering.cpu.native.ir.values import (
    IntLike,
    Vector,
    first_lanes,
    maximum,
    minimum,
    select,
    vector_type,
)

_WHOLE = 1.5 * 2**23  # Numbers near it have no bits for a fraction.
_NAN_BIT = 1 << 29  # of the exponent, which those numbers lack


def to_level(x: Vector, dtype: str, count: IntLike | None = None) -> Vector:
    """The nearest integer of 8 bits, and of two the even one. Only `count` lanes matter."""
    limits = np.iinfo(dtype)
    bits = (minimum(maximum(x, limits.min), limits.max) + _WHOLE).view("int32")
    seen = _bits_seen() | (bits if count is None else select(first_lanes(count), bits, 0))
    statement(f"store {seen.type} {seen.name}, ptr {current().level_bits}")
    level: Vector = convert(bits, dtype)
    return level


def _bits_seen() -> Vector:
    """They cost one instruction a vector, and are tested once, as the function ends."""
    function, type = current(), vector_type("i32")
    if not function.level_bits:
        function.level_bits = stack_slot(type)
        function.entry.append(f"store {type} zeroinitializer, ptr {function.level_bits}")
        function.at_exit.append(_report_nan)
    return Vector(emit(f"load {type}, ptr {function.level_bits}"), "int32")


def _report_nan() -> None:
    with when((_bits_seen() & _NAN_BIT).differs(0).any()):
        statement(f"store i64 {NAN_LEVEL}, ptr {current().fault}")
