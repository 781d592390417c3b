"""The choice of a convolution's algorithm. An op is the case with no epilogue."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from jax import ShapeDtypeStruct, lax

from phijax.definitions import fused
from phijax.definitions.conv import Geometry, convolve
from phijax.definitions.storage import BYTES
from phijax.definitions.windows import has_channels_last
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv import winograd
from phijax.lowering.cpu.native.kernels.conv.depthwise import MAX_UNROLLED_SIZE, convolve_depthwise
from phijax.lowering.cpu.native.kernels.conv.direct import MAX_PLANES, convolve_directly
from phijax.lowering.cpu.native.kernels.conv.grouping import Layer, group_layers
from phijax.lowering.cpu.native.kernels.conv.pipeline import convolve_in_bands
from phijax.lowering.cpu.native.kernels.conv.pointwise import multiply_planes
from phijax.lowering.cpu.native.kernels.conv.small_groups import convolve_groups
from phijax.lowering.cpu.native.kernels.conv.volumes import convolve_volumes, for_volumes
from phijax.lowering.cpu.native.kernels.conv.weights import Filter
from phijax.lowering.cpu.native.kernels.conv.window import window_of
from phijax.lowering.cpu.native.kernels.copy.copies import transposed
from phijax.lowering.cpu.native.kernels.elementwise.chains import chain
from phijax.lowering.cpu.native.kernels.gemm.epilogue import IDENTITY, Epilogue, epilogue_for
from phijax.lowering.cpu.native.kernels.gemm.matmul import matmul
from phijax.lowering.cpu.native.kernels.gemm.narrow import multiplies_pairs, per_word
from phijax.lowering.cpu.native.kernels.gemm.planner import in_float32

Algorithm = Literal["depthwise", "groups", "planes", "pointwise", "winograd", "dense"]
BY_LANES = "depthwise", "groups"
"""Those that give each group a lane. The others read bfloat16 as it is."""


def choose(x: Any, filter: Filter, geometry: Geometry, has_epilogue: bool = False) -> Algorithm:
    layout, is_last = filter.layout, has_channels_last(geometry.layout)
    is_bare = not (has_epilogue or filter.prepared)
    if (
        filter.is_depthwise
        and is_last
        and (not is_bare or max(geometry.kernel) <= MAX_UNROLLED_SIZE)
    ):
        return "depthwise"
    # The groups would fill more lanes than the columns of one group's product.
    if is_bare and layout.columns < min(layout.groups, nl.width()):
        return "groups"
    if geometry.is_pointwise:
        return (
            "planes" if not is_last and math.prod(geometry.sizes) >= 4 * nl.width() else "pointwise"
        )
    suits = x.dtype not in BYTES and filter.suits_winograd(geometry.strides, geometry.dilations)
    if suits and winograd.is_allowed():
        window = window_of(geometry, layout.depth)
        count = per_word(panels) if (panels := filter.narrow_for(x)) else 1
        is_prepared = bool(filter.transformed(geometry.strides, geometry.dilations))
        return "winograd" if winograd.pays(len(x), window, is_prepared, count) else "dense"
    return "dense"


def in_layout(x: nl.Tensor, is_last: bool, becomes_last: bool) -> nl.Tensor:
    if is_last == becomes_last:
        return x
    channels, shape = x.shape[-1 if is_last else 1], type_in(x, is_last, becomes_last).shape
    sizes = channels, x.size // (len(x) * channels)
    return transposed(x, len(x), *(sizes if becomes_last else sizes[::-1])).reshape(shape)


def type_in(x: Any, is_last: bool, becomes_last: bool) -> Any:
    """That of `x`, with its channels moved."""
    if is_last == becomes_last:
        return x
    images, *rest = x.shape
    moved = (*rest[1:], rest[0]) if becomes_last else (rest[-1], *rest[:-1])
    return nl.Tensor((images, *moved), x.dtype)


def in_groups(
    result: ShapeDtypeStruct, x: nl.Tensor, filter: Filter, geometry: Geometry, is_back: bool
) -> nl.Tensor:
    is_last = has_channels_last(geometry.layout)
    stays_last, window = (
        is_last and filter.is_depthwise,
        window_of(geometry, geometry.groups * filter.array.shape[1]),
    )
    own, x = type_in(result, is_last, stays_last), in_layout(x, is_last, stays_last)
    y = convolve_groups(own, x, filter.array, window, not stays_last, is_back)
    return in_layout(y, stays_last, is_last)


def plan_convolution(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    filter: Filter,
    geometry: Geometry,
    epilogue: Epilogue = IDENTITY,
    scale: nl.Tensor | None = None,
    from_nchw: bool = False,
) -> nl.Tensor:
    """See `fused_conv` for the last two."""
    is_last, layout = has_channels_last(geometry.layout), filter.layout
    converts = max(per_word(x), per_word(result), per_word(filter.array)) > 1
    algorithm = choose(x, filter, geometry, converts or epilogue is not IDENTITY)
    channels = layout.groups * layout.depth
    is_planar = from_nchw or not is_last
    reads_planes = is_planar and algorithm == "dense" and channels <= MAX_PLANES and scale is None
    if not reads_planes:
        x = in_layout(x, not is_planar, is_last or algorithm not in ("groups", "planes"))
    if scale is not None and (algorithm != "pointwise" or len(scale) != len(x) or x.dtype in BYTES):
        x, scale = chain(ShapeDtypeStruct(x.shape, "float32"), lax.mul, [x, scale]), None
    if algorithm == "groups":
        return in_groups(result, x, filter, geometry, is_back=False)
    if algorithm == "planes":
        return multiply_planes(result, filter.array, x)
    own = type_in(result, is_last, True)
    packed, epilogue = (
        (filter.packed(x), epilogue) if algorithm == "winograd" else filter.operands(x, epilogue, x)
    )
    if algorithm == "pointwise":
        y = matmul(own, x, packed, epilogue, scale)
    elif algorithm == "depthwise":
        y = convolve_depthwise(own, x, packed, epilogue, window_of(geometry, channels))
    elif algorithm == "winograd":
        steps = geometry.strides, geometry.dilations
        weights = filter.transformed(*steps) or filter.transform(packed, *steps, "float32")
        y = winograd.convolve_winograd(
            own, x, weights, packed, epilogue, window_of(geometry, channels)
        )
    else:
        y = convolve_directly(own, x, packed, epilogue, window_of(geometry, channels), reads_planes)
    return in_layout(y, True, is_last)


@nl.planner(convolve, "floats")
@for_volumes(convolve_volumes)
def _convolve(
    result: ShapeDtypeStruct, x: nl.Tensor, filter: nl.Tensor, geometry: Geometry
) -> nl.Tensor:
    if multiplies_pairs(x, filter) and filter.shape[1] % 2 == 0:
        weights = Filter.of(filter, geometry.groups)
        algorithm = choose(x, weights, geometry)
        if algorithm == "planes":
            return multiply_planes(result, filter, x)
        if algorithm not in BY_LANES:
            weights = weights if algorithm == "winograd" else weights.in_pairs(x)
            return plan_convolution(result, x, weights, geometry)
    return _convolve_floats(result, x, filter, geometry)


@in_float32
def _convolve_floats(
    result: ShapeDtypeStruct, x: nl.Tensor, filter: nl.Tensor, geometry: Geometry
) -> nl.Tensor:
    return plan_convolution(result, x, Filter.of(filter, geometry.groups), geometry)


@nl.planner(fused.fused_conv_sequence, "floats")
def _sequence(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    filters: Sequence[nl.Tensor],
    packed: Sequence[Any],
    extras: Sequence[Sequence[nl.Tensor]],
    geometries: Sequence[Geometry],
    epilogues: Sequence[Any],
    scale: nl.Tensor | None = None,
    *,
    from_nchw: bool = False,
    dtypes: Sequence[Any] | None = None,
) -> nl.Tensor:
    weights = [
        Filter.of(w, g.groups, p) for w, g, p in zip(filters, geometries, packed, strict=True)
    ]
    shapes = [(len(x), *g.out_shape, len(w)) for w, g in zip(filters, geometries, strict=True)]
    finishes = list(map(epilogue_for, epilogues, extras, shapes))
    stored = [own or "float32" for own in dtypes or [None] * len(shapes)]
    arrays = [x, *map(nl.Tensor, shapes, stored)]
    layers = list(map(_as_layer, arrays, weights, geometries))
    if (first := layers[0]) and from_nchw:
        fits = first.kind == "dense" and first.window.channels <= MAX_PLANES
        layers[0] = first if fits and scale is None else None
    elif first and scale is not None:
        fits = first.kind == "pointwise" and len(scale) == len(x) and x.dtype not in BYTES
        layers[0] = first if fits else None
    start = 0
    for group in group_layers(layers, len(x)):
        stop = start + (len(group.layers) if group else 1)
        out: Any = nl.Tensor(shapes[stop - 1], stored[stop - 1])
        if group:
            operands = [weights[i].operands(arrays[i], finishes[i], x) for i in range(start, stop)]
            x = convolve_in_bands(out, x, scale, operands, group, from_nchw, stored[start:stop])
        else:
            x = plan_convolution(
                out, x, weights[start], geometries[start], finishes[start], scale, from_nchw
            )
        start, scale, from_nchw = stop, None, False
    return x


@nl.planner(fused.fused_conv, "floats")
def _fused(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    filter: nl.Tensor,
    packed: Any,
    extras: Sequence[nl.Tensor],
    geometry: Geometry,
    epilogue: Any,
    scale: nl.Tensor | None = None,
    *,
    from_nchw: bool = False,
    dtype: Any = None,
) -> nl.Tensor:
    weights, finish = (
        Filter.of(filter, geometry.groups, packed),
        epilogue_for(epilogue, extras, result.shape),
    )
    return plan_convolution(result, x, weights, geometry, finish, scale, from_nchw)


def _as_layer(x: nl.Tensor, filter: Filter, geometry: Geometry) -> Layer | None:
    """None for a convolution that no pipeline takes."""
    kind = choose(x, filter, geometry, True)
    (outputs, inputs, *_), panels = filter.array.shape, filter.narrow_for(x)
    is_plain = {geometry.groups, *geometry.dilations} == {1}
    if kind == "depthwise" or kind == "pointwise" or (kind == "dense" and is_plain):
        return Layer(
            kind,
            window_of(geometry, geometry.groups * inputs),
            outputs,
            per_word(panels) if panels else 1,
        )
    return None
