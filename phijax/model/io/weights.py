"""Reads and writes `.pdiparams`: tensors without names, in the order that the graph implies."""

import math
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from phijax.core.dtypes import HostArray
from phijax.interop.conversion import aligned_bytes
from phijax.model.errors import Refusal, decoding
from phijax.model.io import schema
from phijax.model.ir import TensorSpec

_CODES = {dtype: code for code, dtype in schema.DTYPES.items()}


def read_weights(file: BinaryIO, specs: Sequence[TensorSpec], graph: str) -> Iterator[HostArray]:
    """One tensor at a time, so that the caller need not hold them twice."""
    end = os.fstat(file.fileno()).st_size

    def expect(count: int, spec: TensorSpec) -> int:
        if not 0 <= count <= end - file.tell():
            raise Refusal(f"is truncated: its {end} bytes end before {spec} does")
        return count

    def number(format: str, spec: TensorSpec) -> int:
        return int(struct.unpack(format, file.read(expect(struct.calcsize(format), spec)))[0])

    for i, spec in enumerate(specs):
        if file.tell() == end:
            raise Refusal(f"is truncated, or not for {graph}: it has {i} of {len(specs)} tensors")
        version = number("<I", spec)
        if version == 0:
            for _ in range(expect(8 * number("<Q", spec), spec) // 8):  # LoD levels
                file.seek(expect(number("<Q", spec), spec), os.SEEK_CUR)
            version = number("<I", spec)
        if version:
            raise Refusal(f"is damaged, or in a newer format: {spec.name} has version {version}")
        tensor = schema.parse("Tensor", file.read(expect(number("<i", spec), spec)))
        found = TensorSpec(spec.name, tuple(tensor.sizes), schema.dtype_of(tensor.dtype))
        # Paddle 2.5 turned weights of the shape [1] into 0-d ones, and reads either as both.
        if found != spec and {found, spec} != {spec._replace(shape=s) for s in ((), (1,))}:
            raise Refusal(f"does not match {graph}, which expects {spec}, but it has {found}")
        memory = aligned_bytes(expect(math.prod(tensor.sizes) * spec.dtype.itemsize, spec))
        file.readinto(memory)  # type: ignore[attr-defined]
        with decoding(ValueError):  # NumPy limits the rank, and the sizes even of an empty array.
            array = memory.view(spec.dtype).reshape([size or 0 for size in spec.shape])
        yield array
    if rest := end - file.tell():
        raise Refusal(f"does not match {graph}: {rest} bytes follow its {len(specs)} tensors")


def write_weights(file: BinaryIO, arrays: Iterable[HostArray]) -> None:
    for array in arrays:
        tensor = schema.message_class("Tensor")(dtype=_CODES[array.dtype], sizes=array.shape)
        header = tensor.SerializeToString()
        file.write(struct.pack("<IQIi", 0, 0, 0, len(header)) + header)
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
