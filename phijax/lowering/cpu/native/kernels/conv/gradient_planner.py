"""The planners of both gradients of a convolution. That of the input is the transposed one too."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.definitions import fused
from phijax.definitions.conv import Geometry, conv_filter_grad, convolve_back
from phijax.definitions.windows import has_channels_last
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv import winograd_grad
from phijax.lowering.cpu.native.kernels.conv.direct import MAX_PLANES
from phijax.lowering.cpu.native.kernels.conv.filter_grad import Bands, Planes
from phijax.lowering.cpu.native.kernels.conv.locality import Contrast
from phijax.lowering.cpu.native.kernels.conv.planner import (
    BY_LANES,
    Algorithm,
    choose,
    in_groups,
    in_layout,
    plan_convolution,
    type_in,
)
from phijax.lowering.cpu.native.kernels.conv.pointwise import multiply_planes
from phijax.lowering.cpu.native.kernels.conv.small_groups import groups_filter_grad
from phijax.lowering.cpu.native.kernels.conv.transposed import convolve_transposed
from phijax.lowering.cpu.native.kernels.conv.volumes import (
    for_volumes,
    volumes_back,
    volumes_filter_grad,
)
from phijax.lowering.cpu.native.kernels.conv.weights import Filter, pack_patches
from phijax.lowering.cpu.native.kernels.conv.window import Window, window_of
from phijax.lowering.cpu.native.kernels.copy.copies import cast, transposed, widen
from phijax.lowering.cpu.native.kernels.gemm.epilogue import IDENTITY, epilogue_for
from phijax.lowering.cpu.native.kernels.gemm.narrow import multiplies_pairs, pair_rows
from phijax.lowering.cpu.native.kernels.gemm.outer_products import Pixels, sum_outer_products
from phijax.lowering.cpu.native.kernels.gemm.packing import depth_first, unpack
from phijax.lowering.cpu.native.kernels.gemm.panels import packed_shape
from phijax.lowering.cpu.native.kernels.gemm.planner import in_float32, weights_for


@nl.planner(fused.fused_conv_transpose, "floats")
def _by_patches(
    result: ShapeDtypeStruct,
    y: nl.Tensor,
    filter: nl.Tensor,
    packed: Any,
    extras: Sequence[nl.Tensor],
    geometry: Geometry,
    epilogue: Any,
    dtype: Any = None,
) -> nl.Tensor:
    is_last, groups = has_channels_last(geometry.layout), geometry.groups
    own, y = type_in(result, is_last, True), in_layout(y, is_last, True)
    shape = packed_shape(groups, len(filter) // groups, math.prod(filter.shape[1:]))
    panels, of_patches = weights_for(y, packed, shape, IDENTITY)
    panels = panels or pack_patches(widen(filter), groups, y)
    finish, window = epilogue_for(epilogue, extras, own.shape), window_of(geometry, own.shape[-1])
    x = convolve_transposed(own, y, panels, of_patches, finish, window)
    return in_layout(x, True, is_last)


@nl.planner(convolve_back, "floats")
@for_volumes(volumes_back)
def _back(
    result: ShapeDtypeStruct, y: nl.Tensor, filter: nl.Tensor, geometry: Geometry
) -> nl.Tensor:
    has_pairs = multiplies_pairs(y, filter) and len(filter) // geometry.groups % 2 == 0
    paired = _plan_back(result, y, filter, geometry) if has_pairs else None
    return paired or in_float32(_plan_back)(result, y, filter, geometry)


def _plan_back(
    result: ShapeDtypeStruct, y: nl.Tensor, filter: nl.Tensor, geometry: Geometry
) -> Any:
    """For bfloat16 it is None where the best algorithm needs float32."""
    flipped, (outputs, inputs) = Filter.of(filter, geometry.groups).flipped(), filter.shape[:2]
    convolves = {*geometry.strides} == {1} and min(map(min, geometry.back_padding)) >= 0
    back = geometry._replace(sizes=geometry.out_shape, padding=geometry.back_padding)
    algorithm = choose(y, flipped, back if convolves else geometry)
    taps, has_pairs = flipped.layout.taps, y.dtype == "bfloat16"
    if has_pairs and algorithm in BY_LANES:
        return None
    if algorithm == "groups" or (algorithm == "depthwise" and not convolves):
        return in_groups(result, y, flipped, geometry, is_back=True)
    if algorithm == "planes":
        return multiply_planes(result, transposed(filter, 1, outputs, inputs), y)
    if convolves and (algorithm == "depthwise" or taps == 1 or 2 * inputs > nl.width()):
        flipped = flipped.in_pairs(y) if has_pairs and algorithm != "winograd" else flipped
        return plan_convolution(result, y, flipped, back)
    window, is_plain = window_of(geometry, inputs), {geometry.groups, *geometry.dilations} == {1}
    if is_plain and 2 * inputs <= nl.width() and 1 < math.prod(geometry.strides) < taps:
        in_phases = functools.partial(_back_in_phases, result, geometry, window)
        return None if has_pairs else nl.in_xla(in_phases, y, filter, out=result)
    packed = None
    if has_pairs:
        words = pair_rows(filter.reshape(outputs, -1)).reshape(-1, *filter.shape[1:])
        packed = pack_patches(words, geometry.groups, y).view(filter.dtype)
    return _by_patches(result, y, filter, packed, (), geometry, None)


def _back_in_phases(
    result: ShapeDtypeStruct, geometry: Geometry, window: Window[int], y: Array, filter: Array
) -> Any:
    """For few channels: those of each phase of the stride are further lanes of one convolution."""
    is_last, (outputs, inputs) = has_channels_last(geometry.layout), filter.shape[:2]
    (s, t), spare, padding = geometry.strides, [(0, 0), (0, 0)], []
    for size, out, length, stride, _, before in window[:2]:
        lead = nl.ceil_div(before, stride)
        taps = lead + max(nl.ceil_div(length - before, stride), 1)
        spare.append((lead * stride - before, (taps - lead) * stride + before - length))
        padding.append((taps - 1 - lead, max(nl.ceil_div(size, stride) - out + lead, 0)))
    padded: Any = jnp.pad(filter, spare)
    sides = padded.shape[2] // s, padded.shape[3] // t
    padded = padded.reshape(outputs, inputs, sides[0], s, sides[1], t).transpose(0, 3, 5, 1, 2, 4)
    own = Geometry(geometry.out_shape, sides, (1, 1), tuple(padding), (1, 1), 1, "NHWC")
    layout, (high, wide) = depth_first(outputs, s * t * inputs, math.prod(sides)), own.out_shape
    tiles, phases = (
        ShapeDtypeStruct((len(y), high, wide, layout.columns), y.dtype),
        Filter(padded, layout),
    )
    x = nl.call_planner(plan_convolution, tiles, y, phases, own, from_nchw=not is_last)
    x = x.reshape(len(y), high, wide, s, t * inputs).swapaxes(2, 3)
    x = x.reshape(len(y), high * s, wide * t, inputs)[:, : geometry.sizes[0], : geometry.sizes[1]]
    # The zeros that fill up a phase's filter would spread an infinity or a NaN.
    return lax.cond(
        jnp.isfinite(x.sum()),
        lambda: nl.call_planner(in_layout, x, True, is_last),
        lambda: nl.call_planner(_by_patches, result, y, filter, None, (), geometry, None),
    )


@nl.planner(conv_filter_grad, "floats")
@for_volumes(volumes_filter_grad)
def _filter_grad(
    result: ShapeDtypeStruct, x: nl.Tensor, y: nl.Tensor, geometry: Geometry
) -> nl.Tensor:
    """In bfloat16, the same element of two images makes a word, and so the batch is halved."""
    wide = ShapeDtypeStruct(result.shape, "float32")
    filter = Filter.of(nl.Tensor(wide.shape, wide.dtype), geometry.groups)
    algorithm = choose(x, filter, geometry)
    if algorithm == "winograd" and (geometry.kernel, geometry.strides) != ((3, 3), (1, 1)):
        algorithm = "dense"
    if multiplies_pairs(x, y) and len(x) > 1 and algorithm not in (*BY_LANES, "winograd"):
        x, y = (pair_rows(own.reshape(len(own), -1)).reshape(-1, *own.shape[1:]) for own in (x, y))
    elif algorithm != "winograd":
        x, y = widen(x), widen(y)
    return cast(_plan_filter_grad(wide, x, y, filter, geometry, algorithm), result.dtype)


def _plan_filter_grad(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    y: nl.Tensor,
    filter: Filter,
    geometry: Geometry,
    algorithm: Algorithm,
) -> nl.Tensor:
    is_last, layout = has_channels_last(geometry.layout), filter.layout
    channels = x.shape[-1 if is_last else 1]
    if algorithm == "planes":
        return unpack(
            result, sum_outer_products(x, y, layout, Planes(math.prod(x.shape[2:]))), layout
        )
    if algorithm in ("groups", "depthwise"):
        stays_last = is_last and filter.is_depthwise
        x, y = (in_layout(own, is_last, stays_last) for own in (x, y))
        return groups_filter_grad(result, x, y, window_of(geometry, channels), not stays_last)
    planes = channels if algorithm == "dense" and not is_last and channels <= MAX_PLANES else 0
    x, y = x if planes else in_layout(x, is_last, True), in_layout(y, is_last, True)
    pixels = Pixels() if algorithm == "pointwise" else Bands(window_of(geometry, channels), planes)

    def direct(x: nl.Tensor, y: nl.Tensor) -> nl.Tensor:
        return unpack(result, sum_outer_products(x, y, layout, pixels), layout)

    if algorithm != "winograd":
        return direct(x, y)

    def checked(packed: Array, contrast: Array, x: Array, y: Array) -> Any:
        return lax.cond(  # Each branch unpacks, since XLA would copy what one only passes on.
            Contrast.is_low(contrast),
            lambda: nl.call_planner(unpack, result, packed, layout),
            lambda: nl.call_planner(direct, x.astype("float32"), y.astype("float32")),
        )

    packed, contrast = winograd_grad.filter_grad(x, y, window_of(geometry, channels))
    return nl.in_xla(checked, packed, contrast, x, y, out=result)
