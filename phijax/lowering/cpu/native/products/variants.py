"""The native variants of the fused products, which choose a kernel and check its operands."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from phijax.core.shapes import Shape
from phijax.core.variants.registry import require, variant
from phijax.kernels.conv import Geometry
from phijax.kernels.fused import Epilogue, fused_conv, fused_conv_transpose, fused_matmul
from phijax.lowering.cpu.native.compiler import can_run
from phijax.lowering.cpu.native.products import packing, winograd
from phijax.lowering.cpu.native.products.depthwise import convolve_depthwise
from phijax.lowering.cpu.native.products.direct import MAX_PLANES, convolve_directly
from phijax.lowering.cpu.native.products.epilogue import epilogue_for, require_float32
from phijax.lowering.cpu.native.products.matmul import matmul
from phijax.lowering.cpu.native.products.panels import packed_shape
from phijax.lowering.cpu.native.products.transposed import convolve_transposed
from phijax.lowering.cpu.native.products.window import window_of


def _packed(given: Any, shape: Shape, pack: Callable[[], Any]) -> Array:
    """What was packed for other weights or another processor must not reach a kernel."""
    fits = given is not None and (given.shape, given.dtype) == (shape, jnp.float32)
    packed: Array = given if fits else pack()
    return packed


def _require_operands(result: ShapeDtypeStruct, *arrays: Array | None) -> None:
    require(can_run(), "llvmlite cannot run code")
    require_float32(*arrays)
    require(all(x is None or x.size for x in (result, *arrays)), "an array is empty")


@variant("native", fused_matmul)
def native_matmul(
    result: ShapeDtypeStruct,
    x: Array,
    w: Array,
    packed: Any,
    extras: Sequence[Array],
    epilogue: Epilogue,
) -> Array:
    _require_operands(result, x, w)
    require(w.ndim == 2 and x.shape[-1] == len(w), "the shapes do not fit")
    packed = _packed(packed, packed_shape(1, *w.shape), lambda: packing.pack_matrix(w))
    return matmul(result, x, packed, epilogue_for(epilogue, extras, result.shape))


@variant("native", fused_conv)
def native_conv(
    result: ShapeDtypeStruct,
    x: Array,
    filter: Array,
    packed: Any,
    extras: Sequence[Array],
    geometry: Geometry,
    epilogue: Epilogue,
    input_scale: Array | None = None,
    *,
    from_nchw: bool = False,
) -> Array:
    _require_operands(result, x, filter, input_scale)
    groups, (outputs, inputs, *kernel) = geometry.groups, filter.shape
    window = window_of(geometry, groups * inputs)
    finish = epilogue_for(epilogue, extras, result.shape)
    is_depthwise = packing.is_depthwise(filter.shape, groups)
    if from_nchw and (is_depthwise or input_scale is not None or window.channels > MAX_PLANES):
        x, from_nchw = jnp.moveaxis(x, 1, -1), False
    sizes = (window.channels, *geometry.sizes) if from_nchw else (*geometry.sizes, window.channels)
    fits = x.shape[1:] == sizes and tuple(kernel) == geometry.kernel and outputs % groups == 0
    require(fits, "the shapes do not fit")

    direct, transformed = packed or (None, None)
    shape = packed_shape(groups, inputs * math.prod(kernel), outputs // groups)
    shape = (*geometry.kernel, groups) if is_depthwise else shape
    direct = _packed(direct, shape, lambda: packing.pack_directly(filter, groups))
    is_pointwise = {*kernel, *geometry.strides, groups} == {1} and result.shape[1:3] == sizes[:2]
    scales_rows = is_pointwise and getattr(input_scale, "shape", None) == (len(x), 1, 1, inputs)
    if input_scale is not None and not scales_rows:
        require(
            jnp.broadcast_shapes(x.shape, input_scale.shape) == x.shape, "the shapes do not fit"
        )
        x, input_scale = x * input_scale, None

    if is_depthwise:
        return convolve_depthwise(result, x, direct, finish, window)
    if is_pointwise and not from_nchw:
        return matmul(result, x, direct, finish, input_scale)
    suits = packing.suits_winograd(filter.shape, geometry.strides, geometry.dilations, groups)
    if suits and winograd.pays(len(x), window):
        shape = packed_shape(1, 36 * inputs, outputs)
        transformed = _packed(transformed, shape, lambda: winograd.transform_filter(filter))
        return winograd.convolve_winograd(result, x, transformed, direct, finish, window)
    return convolve_directly(result, x, direct, finish, window, from_nchw)


@variant("native", fused_conv_transpose)
def native_conv_transpose(
    result: ShapeDtypeStruct,
    y: Array,
    filter: Array,
    packed: Any,
    extras: Sequence[Array],
    geometry: Geometry,
    epilogue: Epilogue,
) -> Array:
    _require_operands(result, y, filter)
    groups, window = geometry.groups, window_of(geometry, result.shape[-1])
    fits = y.shape[1:] == (*geometry.out_shape, len(filter)) and len(filter) % groups == 0
    require(fits and filter.shape[2:] == geometry.kernel, "the shapes do not fit")
    packed = _packed(
        packed,
        packed_shape(groups, len(filter) // groups, math.prod(filter.shape[1:])),
        lambda: packing.pack_transposed_filter(
            filter, geometry.strides, geometry.dilations, groups
        ),
    )
    finish = epilogue_for(epilogue, extras, result.shape)
    return convolve_transposed(result, y, packed, finish, window)
