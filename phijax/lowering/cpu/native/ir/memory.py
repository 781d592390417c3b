"""Loads and stores, which a checked target tests against the buffer that they belong to."""

from collections.abc import Sequence
from typing import Any

from phijax.lowering.cpu.native.ir.builder import call, current, emit, stack_slot, statement
from phijax.lowering.cpu.native.ir.conversions import convert, rounded
from phijax.lowering.cpu.native.ir.levels import to_level
from phijax.lowering.cpu.native.ir.values import (
    Bool,
    Int,
    IntLike,
    Mask,
    Vector,
    VectorLike,
    as_int,
    as_vector,
    bits_of,
    clamp,
    element_type,
    first_lanes,
    product,
    splat,
)

CACHE_LINE = 16  # floats
CHECK = "phijax_check"
"""The runtime's function that gives back an address in bounds, and a harmless one for any other."""


def fields_of(words: Vector, bits: int) -> list[Vector]:
    """The integers in each word as floats, lowest first. `2 ** (bits - 1)` was added to them."""
    fields = []
    for half in (words, words >> 16):
        for shift in range(0, 16, bits):
            # Under this exponent the field's lowest bit is worth 1, which spares a conversion.
            number = half & (1 << bits) - 1 << shift | 127 + 23 - shift << 23
            fields.append(number.view("float32") - (2.0 ** (23 - shift) + 2 ** (bits - 1)))
    return fields


class Pointer:
    """A place in a buffer. Offsets count elements; `p[i]` is the vector that starts at `p + i`.

    Attributes:
        parts: The address, and on a checked target the start and end of its buffer.
        dtype: That of the elements in memory.
        lanes: That of the vectors, to which loads convert and from which stores do.
    """

    def __init__(self, parts: Sequence[str], dtype: str = "float32", lanes: str = "") -> None:
        self.parts, self.dtype, self.lanes = tuple(parts), dtype, lanes or dtype
        self._element = element_type(dtype)

    def at(self, parts: Sequence[str]) -> "Pointer":
        """Another pointer of this type."""
        return Pointer(parts, self.dtype, self.lanes)

    def view(self, dtype: str) -> "Pointer":
        """The same memory, as elements of another dtype."""
        return Pointer(self.parts, dtype)

    def as_bits(self) -> "Pointer":
        """For elements of any dtype that are only moved."""
        return self.view(f"uint{bits_of(self.dtype)}")

    def widened(self) -> "Pointer":
        """The same elements, which are read and written as float32. Bytes are rounded."""
        return Pointer(self.parts, self.dtype, "float32")

    def __add__(self, offset: IntLike) -> "Pointer":
        step = f"{self._element}, ptr {self.parts[0]}, i64 {as_int(offset).name}"
        return self.at([emit(f"getelementptr {step}"), *self.parts[1:]])

    def __getitem__(self, offset: IntLike) -> Vector:
        return self.load(offset)

    def __setitem__(self, offset: IntLike, value: VectorLike) -> None:
        self.store(offset, value)

    def load(self, offset: IntLike, count: IntLike | None = None, fill: VectorLike = 0) -> Vector:
        """A vector, or its first `count` lanes and `fill` in the others. Any count will do."""
        others, address = self._encoded(fill), self._access(offset, count)
        if count is None:
            return self._decoded(emit(f"load {others.type}, ptr {address}, align 1"))
        operands = *self._masked(address, count), (others.type, others.name)
        return self._decoded(call(others.type, self._intrinsic("load"), *operands))

    def store(
        self, offset: IntLike, value: VectorLike | Mask, count: IntLike | None = None
    ) -> None:
        """Writes a vector, or its first `count` lanes."""
        own, address = self._encoded(value, count), self._access(offset, count)
        if count is None:
            statement(f"store {own.type} {own.name}, ptr {address}, align 1")
        else:
            operands = (own.type, own.name), *self._masked(address, count)
            call("void", self._intrinsic("store"), *operands)

    def broadcast(self, offset: IntLike) -> Vector:
        """One element, in every lane."""
        return self._decoded(splat(self._one(offset), self.dtype).name)

    def store_first(self, offset: IntLike, value: VectorLike) -> None:
        """Writes one element, the first lane."""
        own = self._encoded(value, 1)
        first = emit(f"extractelement {own.type} {own.name}, i32 0")
        statement(f"store {self._element} {first}, ptr {self._access(offset, 1)}, align 1")

    def read(self, offset: IntLike) -> Int:
        """One element of a table of integers."""
        widening = "zext" if self.dtype.startswith("u") else "sext"
        opcode = "bitcast" if self._element == "i64" else widening
        return Int(emit(f"{opcode} {self._element} {self._one(offset)} to i64"))

    def write(self, offset: IntLike, value: IntLike) -> None:
        opcode = "bitcast" if self._element == "i64" else "trunc"
        name = emit(f"{opcode} i64 {as_int(value).name} to {self._element}")
        statement(f"store {self._element} {name}, ptr {self._access(offset, 1)}, align 1")

    def load_fields(self, offset: IntLike, bits: int) -> list[Vector]:
        """`fields_of` a vector of 32-bit words. The offset counts words."""
        return fields_of(self.view("uint32")[offset], bits)

    def prefetch(self, offset: IntLike, count: int = 1) -> None:
        """A hint for `count` elements, which may lie anywhere."""
        flags = [("i32", "0"), ("i32", "3"), ("i32", "1")]
        for line in range(0, count, CACHE_LINE * 32 // bits_of(self.dtype)):
            call("void", "llvm.prefetch.p0", ("ptr", (self + (offset + line)).parts[0]), *flags)

    def where(self, condition: Bool, other: "Pointer") -> "Pointer":
        """This pointer if the condition holds, and `other` if not."""
        pairs = zip(self.parts, other.parts, strict=True)
        return self.at([emit(f"select i1 {condition.name}, ptr {a}, ptr {b}") for a, b in pairs])

    def limited(self, size: IntLike) -> "Pointer":
        """The same place, as the start of a buffer of `size` elements within this one."""
        if len(self.parts) == 1:
            return self
        self._checked(self.parts[0], size)
        return self.at([self.parts[0], self.parts[0], (self + size).parts[0]])

    def _encoded(self, value: VectorLike | Mask, count: IntLike | None = None) -> Vector:
        stored = "uint8" if self.dtype == "bool" else self.dtype
        own = value if isinstance(value, Mask | Vector) else as_vector(value, stored)
        if own is value and getattr(value, "dtype", "bool") != self.lanes:
            raise TypeError(f"expected a vector of {self.lanes}, received one of {own.type}")
        if isinstance(own, Vector) and own.dtype == "float32" and bits_of(stored) == 8:
            return to_level(own, stored, count)
        encoded: Vector = rounded(own, stored) if isinstance(own, Vector) else convert(own, stored)
        return encoded

    def _decoded(self, name: str) -> Vector:
        stored = Vector(name, "uint8" if self.dtype == "bool" else self.dtype)
        decoded: Vector = convert(stored, self.lanes)
        return decoded

    def _one(self, offset: IntLike) -> str:
        return emit(f"load {self._element}, ptr {self._access(offset, 1)}, align 1")

    def _intrinsic(self, action: str) -> str:
        element = {"float": "f32", "double": "f64"}.get(self._element, self._element)
        return f"llvm.masked.{action}.v{current().width}{element}.p0"

    def _masked(self, address: str, count: IntLike) -> Any:
        mask = first_lanes(count)
        return ("ptr", address), ("i32", "1"), (mask.type, mask.name)

    def _access(self, offset: IntLike, count: IntLike | None) -> str:
        address, width = (self + offset).parts[0], current().width
        if len(self.parts) == 1:
            return address
        return self._checked(address, width if count is None else clamp(count, 0, width))

    def _checked(self, address: str, count: IntLike) -> str:
        pointers = [("ptr", name) for name in (address, *self.parts[1:], current().fault)]
        return call(
            "ptr", CHECK, *pointers, ("i64", as_int(count * (bits_of(self.dtype) // 8)).name)
        )


class Buffer(Pointer):
    """An operand or result, in row-major order. Its rank is static, and its sizes are not."""

    def __init__(self, address: str, shape: Sequence[Int], dtype: str = "float32") -> None:
        self.shape, self.size = tuple(shape), product(shape)
        super().__init__([address], dtype)
        if current().module.target.checked:
            self.parts = address, address, (self + self.size).parts[0]


def local(size: int, dtype: str = "float32") -> Pointer:
    """Room on the stack for a tile. Anything that grows with the input belongs in scratch."""
    if size > 2048:
        raise ValueError(f"expected at most 2048 elements on the stack, received {size}")
    return Buffer(stack_slot(f"[{size} x {element_type(dtype)}], align 64"), [as_int(size)], dtype)
