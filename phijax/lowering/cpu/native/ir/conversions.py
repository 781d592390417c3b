"""Conversions between the dtypes of vectors. A vector of bools is a `Mask`."""

from typing import Any

import numpy as np

from phijax.lowering.cpu.native.ir.builder import call, current, emit
from phijax.lowering.cpu.native.ir.values import (
    Mask,
    Value,
    Vector,
    bits_of,
    element_type,
    is_integer,
    select,
    vector_type,
)
from phijax.lowering.cpu.native.target import host


def has_vectors(dtype: Any) -> bool:
    if dtype == np.float16:  # Without the instructions, LLVM would call a library that is absent.
        return (target := host()) is not None and (not target.is_x86 or target.has("f16c"))
    return is_integer(dtype) or str(dtype) in ("bool", "bfloat16", "float32", "float64")


def can_convert(source: Any, target: Any) -> bool:
    """Floats pass through float32, which must not round them a first time."""
    if is_integer(target):
        return is_integer(source) or source in (np.bool_, np.float32, np.float64)
    is_held = source.itemsize < 4 or source == np.float32
    return is_held or target in (np.float32, np.float64) or target == np.bool_


def convert(x: Vector | Mask, dtype: str) -> Any:
    """As in XLA, a float too large for an integer gives the nearest one, and NaN gives 0."""
    if isinstance(x, Mask):
        return x if dtype == "bool" else convert(_cast("zext", x, "uint8"), dtype)
    if x.dtype == dtype:
        return x
    if is_integer(x.dtype) and is_integer(dtype):
        growth = bits_of(dtype) - bits_of(x.dtype)
        widening = "zext" if x.sign == "u" else "sext"
        return _cast(widening if growth > 0 else "trunc" if growth else "bitcast", x, dtype)
    if dtype == "bool":
        return (x if is_integer(x.dtype) or x.dtype == "float64" else _to_float32(x)).differs(0)
    if is_integer(x.dtype) and dtype == "float64":
        return _cast(f"{x.sign}itofp", x, dtype)
    if is_integer(dtype):
        return _to_integer(x if x.dtype == "float64" else _to_float32(x), dtype)
    return _from_float32(_to_float32(x), dtype)


def rounded(x: Vector, dtype: str) -> Vector:
    """`convert` for a result of arithmetic. Like that, it may flush a subnormal number to 0."""
    target = current().module.target
    if (x.dtype, dtype, target.width) == ("float32", "bfloat16", 16) and target.has("avx512bf16"):
        type = vector_type("bfloat")
        halves = call(type, "llvm.x86.avx512bf16.cvtneps2bf16.512", (x.type, x.name))
        return Vector(emit(f"bitcast {type} {halves} to {vector_type('i16')}"), dtype)
    converted: Vector = convert(x, dtype)
    return converted


def _cast(opcode: str, x: Value, dtype: str) -> Vector:
    return Vector(emit(f"{opcode} {x.type} {x.name} to {vector_type(element_type(dtype))}"), dtype)


def _to_float32(x: Vector) -> Vector:
    if x.dtype == "bfloat16":
        return (_cast("zext", x, "uint32") << 16).view("float32")
    if x.dtype == "float16":
        halves = emit(f"bitcast {x.type} {x.name} to {vector_type('half')}")
        return Vector(emit(f"fpext {vector_type('half')} {halves} to {vector_type('float')}"))
    opcode = {"float32": "bitcast", "float64": "fptrunc"}.get(x.dtype, f"{x.sign}itofp")
    return _cast(opcode, x, "float32")


def _to_integer(x: Vector, dtype: str) -> Vector:
    like, lanes = Vector("", dtype), current().width
    name = f"llvm.fpto{like.sign}i.sat.v{lanes}i{bits_of(dtype)}.v{lanes}f{bits_of(x.dtype)}"
    return like.like(call(like.type, name, (x.type, x.name)))


def _from_float32(x: Vector, dtype: str) -> Vector:
    if dtype == "bfloat16":  # to the nearest, and of two to the even one
        bits = x.view("uint32")
        rounded = select(x.is_nan(), bits | 1 << 22, bits + (bits >> 16 & 1) + 0x7FFF)
        return _cast("trunc", rounded >> 16, dtype)
    if dtype == "float16":
        halves = emit(f"fptrunc {x.type} {x.name} to {vector_type('half')}")
        return Vector(
            emit(f"bitcast {vector_type('half')} {halves} to {vector_type('i16')}"), dtype
        )
    return _cast("fpext", x, dtype) if dtype == "float64" else x
