"""Integer weights in the layouts of Paddle's GPU kernels, and the product with them.

A matrix `[depth, columns]` is held as int8 of shape `[columns * bits / 8, depth]`. But for the
layout `"transposed"`, that shape says nothing about the order, and each integer is stored with
`2 ** (bits - 1)` added. Of two in a byte, the first has the low bits. A matrix that does not fill
its layout is padded with zeros, and its bytes take as many more rows as they need.
"""

import math
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.dtypes import widen_half, widened
from phijax.core.shapes import Shape
from phijax.core.tuning import tuned
from phijax.definitions.matmul import outer_sum
from phijax.definitions.numerics import matmul_precision

TILE_DEPTH = 64


class Packing(NamedTuple):
    """How weights are held.

    Attributes:
        layout: `"tiles"` has 128 bytes for 64 rows of 2 or 4 columns, one column after the other.
            `"rows"` is row-major, but for the order within each 32 bits.
        group_size: The rows that share a scale, or -1 for all.
    """

    bits: int
    layout: Literal["tiles", "rows", "transposed"]
    group_size: int

    @property
    def interleave(self) -> int:
        """The integers in 16 bits, which is also the columns of a tile."""
        return 16 // self.bits

    def padded(self, depth: int, columns: int) -> tuple[int, int]:
        """The smallest matrix that holds this one and fills the layout."""
        count = self.interleave
        grain = {"tiles": (TILE_DEPTH, count), "rows": (1, 2 * count)}.get(self.layout, (1, 1))
        return depth + -depth % grain[0], columns + -columns % grain[1]

    def packed_shape(self, depth: int, columns: int) -> Shape:
        rows, columns = self.padded(depth, columns)
        size = columns * self.bits // 8
        return size if rows == depth else -(-size * rows // depth), depth

    def scale_shape(self, depth: int, columns: int) -> Shape:
        return (columns,) if self.group_size < 0 else (-(-depth // self.group_size), columns)

    def order(self, depth: int, columns: int) -> tuple[Shape, Shape]:
        """A shape into which the matrix splits, and the order of those axes in memory."""
        count = self.interleave
        if self.layout == "tiles":
            runs = (depth // TILE_DEPTH, TILE_DEPTH // (8 * count), count, 8)
            return (*runs, columns // count, count), (4, 0, 5, 1, 3, 2)
        if self.layout == "rows":
            return (depth, columns // (2 * count), count, 2), (0, 1, 3, 2)
        return (depth, columns), (1, 0)


def pack(levels: Array, packing: Packing) -> Array:
    """From a matrix of int8."""
    (depth, columns), whole = levels.shape, packing.padded(*levels.shape)
    shape, axes = packing.order(*whole)
    levels = jnp.pad(levels, [(0, whole[0] - depth), (0, whole[1] - columns)])
    stored = levels.reshape(shape).transpose(axes)
    if packing.layout != "transposed":
        fields = lax.bitcast_convert_type(stored, jnp.uint8) + np.uint8(2 ** (packing.bits - 1))
        if packing.bits == 4:
            fields = fields[..., ::2] | fields[..., 1::2] << 4
        stored = lax.bitcast_convert_type(fields, jnp.int8)
    shape = packing.packed_shape(depth, columns)
    return jnp.pad(stored.ravel(), (0, math.prod(shape) - stored.size)).reshape(shape)


def unpack(packed: Array, columns: int, packing: Packing) -> Array:
    """The inverse of `pack`."""
    depth = packed.shape[1]
    matrix = packing.padded(depth, columns)
    packed = packed.ravel()[: math.prod(matrix) * packing.bits // 8]
    if packing.layout != "transposed":
        fields = lax.bitcast_convert_type(packed, jnp.uint8)
        if packing.bits == 4:
            fields = jnp.stack([fields & 15, fields >> 4], -1)
        packed = lax.bitcast_convert_type(fields - np.uint8(2 ** (packing.bits - 1)), jnp.int8)
    shape, axes = packing.order(*matrix)
    stored = packed.reshape([shape[axis] for axis in axes])
    return stored.transpose(np.argsort(axes).tolist()).reshape(matrix)[:depth, :columns]


def for_each_row(scale: Array, depth: int, packing: Packing) -> Array:
    """The scales, shaped to broadcast against the matrix."""
    if packing.group_size < 0:
        return scale[None]
    return jnp.repeat(scale, packing.group_size, 0)[:depth]


def dequantized(packed: Array, scale: Array, packing: Packing) -> Array:
    levels = unpack(packed, scale.shape[-1], packing)
    return levels.astype(scale.dtype) * for_each_row(scale, len(levels), packing)


def in_groups(x: Array, packing: Packing) -> Array:
    """`[groups, rows, columns]` of a matrix, with zeros after its last row."""
    if packing.group_size < 0:
        return x[None]
    whole = jnp.pad(x, [(0, -len(x) % packing.group_size), (0, 0)])
    return whole.reshape(len(whole) // packing.group_size, packing.group_size, x.shape[1])


def _result(
    x: Array, packed: Array, scale: Array, _: Packing, transposed: bool
) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(
        (*x.shape[:-1], (packed if transposed else scale).shape[-1]), widened(x.dtype)
    )


def _transpose(
    y: Array, x: Any, packed: Array, scale: Any, packing: Packing, transposed: bool
) -> Array:
    if isinstance(x, ShapeDtypeStruct):
        return packed_matmul(y, packed, scale, packing, not transposed).astype(x.dtype)
    x = widen_half(x)
    gradient = outer_sum(y, x) if transposed else outer_sum(x, y)
    terms = gradient * unpack(packed, scale.shape[-1], packing).astype(gradient.dtype)
    return in_groups(terms, packing).sum(1).reshape(scale.shape).astype(scale.dtype)


@tuned(result=_result, batched=("x",), transpose=_transpose)
def packed_matmul(
    x: Array, packed: Array, scale: Array, packing: Packing, transposed: bool
) -> Array:
    """`x` times the weights, or times their transpose, which gives the gradient.

    Half precision gives float32. For bfloat16, a variant may round the weights to that.
    """
    x = widen_half(x)
    if transposed:  # XLA would else keep what the forward pass unpacked.
        x, packed = lax.optimization_barrier((x, packed))
    weights = dequantized(packed, scale.astype(x.dtype), packing)
    return jnp.matmul(x, weights.T if transposed else weights, precision=matmul_precision())
