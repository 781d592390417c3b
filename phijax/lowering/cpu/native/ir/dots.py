"""Dot products within a lane, whose 32 bits hold two bfloat16 or four bytes."""

from collections.abc import Sequence

import numpy as np

from phijax.lowering.cpu.native.ir.builder import call, current, emit
from phijax.lowering.cpu.native.ir.values import Vector, fma, vector_type


def dot_pairs(a: Vector, b: Vector, c: Vector) -> Vector:
    """`c` plus the two products of bfloat16 in each lane."""
    target = current().module.target
    if not target.has("avx512bf16"):  # So tests can run it anywhere.
        high, low = (
            [x.view("float32") for x in own]
            for own in ((a >> 16 << 16, b >> 16 << 16), (a << 16, b << 16))
        )
        return fma(low[0], low[1], fma(high[0], high[1], c))
    pairs = [_as(x, f"<{2 * target.width} x bfloat>") for x in (a, b)]
    name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * target.width}"
    return c.like(call(c.type, name, (c.type, c.name), *pairs))


def look_up_pairs(numbers: Vector, table: Sequence[float]) -> Vector:
    """For the lowest 4 bits of each half of a lane, that entry as bfloat16.

    It needs AVX-512, and a width of at least 8.
    """
    type, indices = _as(numbers, f"<{2 * current().width} x i16>")
    bits = np.resize(np.float32(table).view("int32") >> 16, 2 * current().width)
    entries = f"<{', '.join(f'i16 {x}' for x in bits)}>"
    name = f"llvm.x86.avx512.permvar.hi.{32 * current().width}"
    found = call(type, name, (type, entries), (type, indices))
    return numbers.like(emit(f"bitcast {type} {found} to {numbers.type}"))


def dot_bytes(a: Vector, b: Vector, c: Vector) -> Vector:
    """`c` plus the four products in each lane. `b` is signed, and `a` is the target's `byte`."""
    target = current().module.target
    if target.has("avx512vnni") or (target.has("avxvnni") and target.width <= 8):
        name = f"llvm.x86.avx512.vpdpbusd.{32 * target.width}"
        return c.like(call(c.type, name, *((x.type, x.name) for x in (c, a, b))))
    if target.has("dotprod") and target.width == 4:
        quads = [_as(x, "<16 x i8>") for x in (a, b)]
        return c.like(call(c.type, "llvm.aarch64.neon.sdot.v4i32.v16i8", (c.type, c.name), *quads))
    # x86 could multiply the bytes as they are, but would saturate the sum of each two.
    for x, y in zip(_shorts(a, target.byte == "int8"), _shorts(b, True), strict=True):
        c += _dot_shorts(x, y)
    return c


def _as(x: Vector, type: str) -> tuple[str, str]:
    return type, emit(f"bitcast {x.type} {x.name} to {type}")


def _shorts(x: Vector, is_signed: bool) -> list[str]:
    """The even bytes and the odd ones, in 16 bits each."""
    type, odd = _as(x, f"<{2 * current().width} x i16>")
    even, shift = emit(f"shl {type} {odd}, splat (i16 8)"), "ashr" if is_signed else "lshr"
    return [emit(f"{shift} {type} {own}, splat (i16 8)") for own in (even, odd)]


def _dot_shorts(a: str, b: str) -> Vector:
    """LLVM makes one instruction of this."""
    count = 2 * current().width
    wide = f"<{count} x i32>"
    a, b = (emit(f"sext <{count} x i16> {x} to {wide}") for x in (a, b))
    products = emit(f"mul nsw {wide} {a}, {b}")

    def every_other(first: int) -> Vector:
        lanes = ", ".join(f"i32 {i}" for i in range(first, count, 2))
        picks = f"{vector_type('i32')} <{lanes}>"
        return Vector(emit(f"shufflevector {wide} {products}, {wide} poison, {picks}"), "int32")

    return every_other(0) + every_other(1)
