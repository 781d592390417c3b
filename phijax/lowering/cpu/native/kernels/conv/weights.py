"""Filters as kernels read them: packed once by a model, or else in each call."""

import math
from typing import Any, NamedTuple

from jax import ShapeDtypeStruct

from phijax.core.dtypes import HostArray
from phijax.core.shapes import Shape
from phijax.definitions.storage import BYTES
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv import winograd
from phijax.lowering.cpu.native.kernels.conv.winograd_filter import Transformed, transform_filter
from phijax.lowering.cpu.native.kernels.conv.winograd_tiles import parts_of
from phijax.lowering.cpu.native.kernels.copy.copies import copy_along, transposed, widen
from phijax.lowering.cpu.native.kernels.copy.strided import Axis, merged
from phijax.lowering.cpu.native.kernels.gemm.epilogue import Epilogue
from phijax.lowering.cpu.native.kernels.gemm.narrow import (
    Levels,
    NotLevels,
    narrow_panels,
    pair_rows,
)
from phijax.lowering.cpu.native.kernels.gemm.packing import (
    Layout,
    columns_first,
    depth_first,
    is_packed,
    pack,
)
from phijax.lowering.cpu.native.kernels.gemm.panels import packed_shape


class PackedFilter(NamedTuple):
    direct: Any
    winograd: Transformed | None = None
    narrow: Any = None
    """From `pack_narrow`. The others are then there only for Winograd's algorithm."""


class Filter(NamedTuple):
    array: nl.Tensor
    layout: Layout[int]
    prepared: PackedFilter | None = None

    @classmethod
    def of(cls, array: nl.Tensor, groups: int, prepared: Any = None) -> "Filter":
        prepared = prepared.packed if isinstance(prepared, NotLevels) else prepared
        outputs, inputs, *kernel = array.shape
        return cls(
            array, columns_first(inputs, outputs // groups, math.prod(kernel), groups), prepared
        )

    def flipped(self) -> "Filter":
        """That of the convolution which leads back."""
        groups, taps, depth, columns, *_ = self.layout
        return Filter(self.array, depth_first(columns, depth, taps, groups))

    @property
    def is_depthwise(self) -> bool:
        return self.layout.groups > 1 and self.layout.depth == self.layout.columns == 1

    def suits_winograd(self, strides: Shape, dilations: Shape) -> bool:
        if self.array.ndim != 4 or self.layout.groups > 1:
            return False
        parts = parts_of(self.array.shape[2:], strides, dilations)
        return winograd.suits(self.layout.depth, self.layout.columns, parts)

    def in_pairs(self, after: nl.Tensor) -> "Filter":
        """Packed in this call, from bfloat16 with an even count of inputs."""
        groups, taps, depth, columns, *_, is_flipped = self.layout
        if is_flipped:
            words = pair_rows(self.array.reshape(groups * depth, -1))
            layout = depth_first(depth // 2, columns, taps, groups)
        else:
            words = transposed(self.array, groups * columns, depth, taps).view("uint32")
            layout = columns_first(taps * depth // 2, columns, groups=groups)
        packed = pack(words, layout, after)
        return self._replace(prepared=PackedFilter(None, narrow=packed.view(self.array.dtype)))

    def narrow_for(self, x: nl.Tensor) -> nl.Tensor | None:
        given = self.prepared.narrow if self.prepared else None
        if self.is_depthwise:
            return given.panels if given and x.dtype in BYTES else None
        return narrow_panels(given, x)

    def operands(
        self, x: nl.Tensor, epilogue: Epilogue, after: nl.Tensor
    ) -> tuple[nl.Tensor, Epilogue]:
        """The packed weights for the dtype of `x`, and what becomes of the sums."""
        if not (self.prepared and (panels := self.narrow_for(x))):
            return self.packed(after), epilogue
        given = self.prepared.narrow
        return panels, epilogue.after(given, x) if isinstance(given, Levels) else epilogue

    def packed(self, after: nl.Tensor) -> nl.Tensor:
        """In panels, or for a depthwise one as `[taps, channels]`."""
        groups, taps, depth, columns, *_, is_flipped = self.layout
        shape = (taps, groups) if self.is_depthwise else packed_shape(groups, taps * depth, columns)
        if self.prepared and is_packed(self.prepared.direct, shape):
            return self.prepared.direct
        if not self.is_depthwise:
            return pack(widen(self.array), self.layout, after)
        axes = merged([Axis(taps, (1 - 2 * is_flipped, groups)), Axis(groups, (taps, 1))])
        return copy_along(
            ShapeDtypeStruct(shape, "float32"), widen(self.array), axes, is_flipped * (taps - 1)
        )

    def transformed(self, strides: Shape, dilations: Shape) -> Transformed | None:
        """What was prepared for Winograd's algorithm."""
        given = self.prepared.winograd if self.prepared else None
        products = parts_of(self.array.shape[2:], strides, dilations).products
        shape = packed_shape(1, products * self.layout.depth, self.layout.columns)
        return given if given and is_packed(given.weights, shape) else None

    def transform(
        self, packed: nl.Tensor, strides: Shape, dilations: Shape, dtype: str
    ) -> Transformed:
        parts = parts_of(self.array.shape[2:], strides, dilations)
        return transform_filter(packed, self.layout.depth, self.layout.columns, parts, dtype)


def pack_filter(array: nl.Tensor, strides: Shape, dilations: Shape, groups: int) -> PackedFilter:
    """For `fused_conv`, at any size of the input."""
    filter = Filter.of(array, groups)
    packed = filter.packed(array)
    if not filter.suits_winograd(strides, dilations):
        return PackedFilter(packed)
    return PackedFilter(packed, filter.transform(packed, strides, dilations, "float64"))


def is_depthwise(filter: HostArray, groups: int) -> bool:
    return groups > 1 and filter.shape[:2] == (groups, 1)


def as_runs(filter: HostArray, dilations: Shape, groups: int) -> HostArray:
    """`[groups, runs, depth, columns]`, with the runs in which a kernel reads a window."""
    outputs, inputs, height, width = filter.shape
    if is_depthwise(filter, groups):
        return filter.transpose(0, 3, 2, 1)
    runs = height if groups == 1 and dilations[1] == 1 else height * width
    moved = filter.reshape(groups, -1, inputs, height * width).transpose(0, 3, 2, 1)
    return moved.reshape(groups, runs, -1, outputs // groups)


def as_patches(filter: HostArray, groups: int) -> HostArray:
    """`[groups, 1, depth, columns]`, as `pack_patches` orders them."""
    return filter.transpose(0, 2, 3, 1).reshape(groups, 1, len(filter) // groups, -1)


def pack_patches(filter: nl.Tensor, groups: int, after: nl.Tensor | None = None) -> nl.Tensor:
    """For `convolve_transposed`, whose product gives a patch with its channels last."""
    outputs, inputs, taps = *filter.shape[:2], math.prod(filter.shape[2:])
    layout = depth_first(outputs // groups, taps * inputs, 1, groups)
    return pack(
        transposed(filter, outputs, inputs, taps), layout, filter if after is None else after
    )
