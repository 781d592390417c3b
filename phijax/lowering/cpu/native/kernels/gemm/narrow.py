"""Products of bfloat16 and of bytes, of which a lane holds two or four neighbours along the depth.

Such a product is the usual one with a half or a quarter of the depth. It sums in float32 or int32.
The dtype of the packed weights says which it is, and the left operand is converted to suit them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct

from phijax.core.dtypes import HostArray
from phijax.definitions.storage import BYTES
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.gemm.packing import depth_first, pack
from phijax.lowering.cpu.native.runtime.executor import execute

_DEEPEST = 2**16  # whose sum of bytes fits 32 bits


class Levels(NamedTuple):
    """Packed int8 weights. Each column has a `scale`, and an `excess` of 128 times its sum."""

    panels: Any
    scale: Any
    excess: Any


class NotLevels(NamedTuple):
    """What was packed as floats, although the graph quantizes it. `explain` shows this."""

    packed: Any

    def __repr__(self) -> str:
        return "<in float32, since the weights are no whole levels of 8 bits, or too many>"


def multiplies_pairs(*arrays: Any) -> bool:
    return nl.current_target().has("avx512bf16") and all(x.dtype == jnp.bfloat16 for x in arrays)


def per_word(x: Any) -> int:
    """How many elements of a tensor or a pointer a lane holds."""
    return 4 // int(jnp.dtype(x.dtype).itemsize)


def operand_dtype(weights: Any) -> str:
    """What these packed weights multiply."""
    return nl.current_target().byte if weights.dtype == "int8" else str(weights.dtype)


def narrow_panels(packed: Any, x: nl.Tensor) -> nl.Tensor | None:
    """Those of `pack_narrow`, unless they are for another processor or another dtype of `x`."""
    panels = packed.panels if isinstance(packed, Levels) and x.dtype in BYTES else packed
    is_narrow = isinstance(panels, nl.Tensor) and per_word(panels) > 1
    return panels if is_narrow and panels.shape[-1] == nl.width() * per_word(panels) else None


def pack_narrow(
    weights: HostArray, levels: HostArray | None, is_depthwise: bool = False
) -> Levels | HostArray | None:
    """Packs `[groups, runs, depth, columns]`, or gives None where it must be float32.

    Args:
        levels: What the weights may be multiples of, with one factor for each column.
        is_depthwise: Whether each group of levels is to have a lane, in place of panels.
    """
    if levels is None:
        return _in_pairs(weights) if multiplies_pairs(weights) else None
    whole, axes = np.clip(levels, -128, 127).astype("int8"), (1, 2)
    if weights.shape[1] * weights.shape[2] > _DEEPEST or not np.array_equal(whole, levels):
        return None
    largest = np.maximum(np.abs(levels.astype("float32")).max(axes), 1)
    scale = np.abs(weights).max(axes) / largest * np.sign((weights * whole).sum(axes))
    if not np.allclose(whole * scale[:, None, None], weights, rtol=1e-6, atol=0):
        return None
    excess = 128 * whole.sum(axes, "int32")
    if is_depthwise:
        packed = _in_words(whole).reshape(len(whole), -1).T.copy().view("int8")
    else:
        packed = _in_panels(whole)
    return Levels(packed, scale.ravel(), excess.ravel())


def _in_pairs(weights: HostArray) -> HostArray | None:
    """Padding would multiply a neighbour by 0, and that may be NaN.

    So `Windows` reads the last but one of an odd run twice, and each time it gets half its weight.
    """
    _, runs, depth, _ = weights.shape
    if depth % 2:
        if min(runs, depth) == 1:
            return None
        weights = weights[:, :, [*range(depth - 1), -2, -1]]
        weights[:, :, -3:-1] /= 2
    return _in_panels(weights)


def _in_words(weights: HostArray) -> HostArray:
    """Each run is filled up to whole words with zeros."""
    (groups, runs, depth, columns), count = weights.shape, per_word(weights)
    words = np.zeros((groups, runs, nl.ceil_div(depth, count), columns), "uint32")
    for i in range(count):
        part = weights.view(f"u{weights.itemsize}")[:, :, i::count]
        words[:, :, : part.shape[2]] |= part.astype("uint32") << (32 // count * i)
    return words


def _in_panels(weights: HostArray) -> HostArray:
    groups, runs, depth, columns = (words := _in_words(weights)).shape
    layout = depth_first(runs * depth, columns, groups=groups)
    packed: HostArray = execute(lambda x: pack(x, layout, x), words)
    return packed.view(weights.dtype)


def as_operand(x: nl.Vector, dtype: str) -> nl.Vector:
    """Bytes of the other kind are moved by 128, which the epilogue makes up for."""
    if dtype in BYTES:
        return x if x.dtype == dtype else (x ^ 128).view(dtype)
    return nl.rounded(x, dtype)


@nl.routine
def convert_rows(
    x: nl.Pointer, scale: nl.Pointer | None, y: nl.Pointer, rows: nl.Int, depth: nl.Int
) -> None:
    """Copies a block of a left operand, times a factor for each column."""
    if scale is not None:
        for start in nl.loop(0, rows * depth, depth):
            for i, count in nl.vectors(depth):
                scaled = x.widened().load(start + i, count) * scale.load(i, count)
                y.widened().store(start + i, scaled, count)
        return
    size, done = rows * depth, nl.as_int(0)
    if y.dtype in BYTES:
        done = size - size % (4 * nl.width())
        for i in nl.loop(0, done // 4, nl.width()):
            y.view("uint32")[i] = x.view("uint32")[i] ^ 0x80808080 * (x.dtype != y.dtype)
    for i, count in nl.vectors(size - done):
        y.store(done + i, as_operand(x.load(done + i, count), y.dtype), count)


def pair_rows(x: nl.Tensor) -> nl.Tensor:
    """The words of each two rows of `[..., columns]`. An odd last row is paired with zeros."""
    rows, columns = x.size // x.shape[-1], x.shape[-1]
    result = ShapeDtypeStruct((nl.ceil_div(rows, 2), columns), "uint32")
    tasks = nl.count_tasks(result.shape[0], result.size / 4)
    return _pair_rows(x, out=result, tasks=tasks, rows=rows, columns=columns)


@nl.kernel
def _pair_rows(
    task: nl.Task, x: nl.Pointer, y: nl.Pointer, *, rows: nl.Int, columns: nl.Int
) -> None:
    for pair in nl.loop(*task.share(nl.ceil_div(rows, 2))):
        starts = [x.as_bits() + (2 * pair + i) * columns for i in (0, 1)]
        kept = nl.select(2 * pair + 1 < rows, nl.width(), 0)
        for j, count in nl.covering_vectors(columns):
            low = starts[0].load(j, count)
            high = starts[1].load(j, kept if count is None else nl.minimum(kept, count))
            y.store(
                pair * columns + j,
                nl.convert(high, "uint32") << 16 | nl.convert(low, "uint32"),
                count,
            )
