"""The ops that passes make. Each takes any shapes that the ops which it replaces would take.

They call the kernels with no program of their own, so that a new shape has little to trace.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax import ops
from phijax.core.axes import normal_axis
from phijax.core.op import host_op
from phijax.core.parameters import read_int, read_ints
from phijax.core.shapes import Shape, broadcasts_to
from phijax.core.symbols import has_symbols, slice_limits
from phijax.core.transforms import has_tracer
from phijax.core.tuned_call import is_abstract
from phijax.core.variants import require
from phijax.definitions import fused, fused_layers
from phijax.definitions.attention import Attended, attend, attention
from phijax.definitions.attention_scores import Masks, Options, Scoring
from phijax.definitions.conv import Geometry, check_channels, geometry_of, transposed
from phijax.definitions.norms import Statistics
from phijax.definitions.reduce import mean_axes
from phijax.definitions.storage import NARROW, loaded, stored
from phijax.definitions.windows import PaddingAlgorithm
from phijax.grad import fused as gradients
from phijax.model.dialect.formula import Formula
from phijax.model.ir.declarations import expect
from phijax.ops.nn import normalisation, pooling


def _expect_float32(*arrays: Any, or_narrow: bool = False) -> None:
    dtypes = ("float32", *NARROW) if or_narrow else ("float32",)
    expect(all(x is None or getattr(x, "dtype", None) in dtypes for x in arrays))


@host_op
def fused_elementwise(
    formula: Formula, operands: Sequence[Array], repeats: Any = None, dtype: Any = None
) -> Array:
    _expect_float32(*operands, or_narrow=bool(dtype))
    if not (repeats or dtype or has_tracer(operands) or is_abstract(operands)):
        return formula(*operands)  # It may be shape arithmetic.
    return fused_layers.fused_elementwise(formula, tuple(operands), repeats, dtype)


@host_op
def differentiable_elementwise(
    formula: Formula, operands: Sequence[Array], normalised: Any = None
) -> Array:
    _expect_float32(*operands)
    if not has_tracer(operands):
        return formula(*operands)
    places = normalised and gradients.Normalised(*normalised)
    return gradients.differentiable_elementwise(formula, operands, places)


@host_op
def batch_statistics(
    x: Array, mean: Array, variance: Array, momentum: float, epsilon: float
) -> Statistics:
    """Those of `sync_batch_norm` in training, with the channels last. Each is a vector."""
    _expect_float32(x, mean, variance)
    expect(mean.shape == variance.shape == x.shape[-1:])
    axes, devices = tuple(range(x.ndim - 1)), normalisation.spanned_devices(x, mean)
    running = [lax.expand_dims(own, axes) for own in (mean, variance)]
    results = normalisation.batch_statistics(x, running, (momentum, epsilon), axes, devices)
    return Statistics(*(own.reshape(mean.shape) for own in results))


def _with_epilogue(
    product: Callable[..., Array],
    shape: Shape,
    extras: Sequence[Array],
    epilogue: Formula | None,
    dtype: Any = None,
) -> Array:
    """`shape` is that of the product."""
    _expect_float32(*extras, or_narrow=True)
    if epilogue is None or _fit_within(extras, shape):
        return product(tuple(extras), epilogue, dtype)
    return fused_elementwise(epilogue, [product((), None, None), *extras], dtype=dtype or "float32")


def _fit_within(extras: Sequence[Array], shape: Shape) -> bool:
    return all(broadcasts_to(x.shape, shape) for x in extras)


@host_op
def fused_conv(
    x: Array,
    filter: Array,
    packed: Any,
    strides: Shape,
    paddings: Any,
    algorithm: PaddingAlgorithm,
    dilations: Shape,
    groups: int,
    epilogue: Formula | None = None,
    extras: Sequence[Array] = (),
    input_scale: Array | None = None,
    from_nchw: bool = False,
    dtype: Any = None,
) -> Array:
    _expect_float32(x, input_scale, or_narrow=True)
    if input_scale is not None and input_scale.shape != (x.shape[0], 1, 1, x.shape[-1]):
        x, input_scale = ops.multiply(loaded(x), input_scale), None
    geometry = _geometry(
        x.shape, filter, strides, paddings, algorithm, dilations, groups, from_nchw
    )

    def product(extras: Sequence[Array], epilogue: Formula | None, dtype: Any) -> Array:
        arguments = (x, filter, packed, extras, geometry, epilogue, input_scale)
        return fused.fused_conv(*arguments, from_nchw=from_nchw, dtype=dtype)

    return _with_epilogue(
        product, (x.shape[0], *geometry.out_shape, len(filter)), extras, epilogue, dtype
    )


def _geometry(
    image: Shape,
    filter: Array,
    strides: Shape,
    paddings: Any,
    algorithm: PaddingAlgorithm,
    dilations: Shape,
    groups: int,
    from_nchw: bool = False,
    **_: Any,
) -> Geometry:
    paddings = read_ints("paddings", paddings)
    return _geometry_for(
        image, filter.shape, strides, paddings, algorithm, dilations, groups, from_nchw
    )


@functools.lru_cache(256)
def _geometry_for(image: Shape, weights: Shape, *attributes: Any) -> Geometry:
    """Many layers of a network have the same."""
    strides, paddings, algorithm, dilations, groups, from_nchw = attributes
    layout: Any = "NCHW" if from_nchw else "NHWC"
    x, filter = (cast(Array, SimpleNamespace(shape=own, ndim=len(own))) for own in (image, weights))
    geometry = geometry_of(
        "x", x, filter, 2, strides, paddings, algorithm, dilations, groups, layout
    )
    check_channels("x", x, layout, filter.shape[1] * groups)
    return geometry._replace(layout="NHWC")


@host_op
def fused_conv_sequence(x: Array, layers: Sequence[dict[str, Any]]) -> Array:
    """Each layer has the arguments of a `fused_conv`, but for `x`."""
    scale, extras = layers[0].get("input_scale"), [tuple(y.get("extras", ())) for y in layers]
    _expect_float32(x, scale, *itertools.chain(*extras), or_narrow=True)
    fits = scale is None or scale.shape == (x.shape[0], 1, 1, x.shape[-1])
    shape, geometries = x.shape, []
    for layer, own in zip(layers, extras, strict=True):
        if not fits:
            break
        geometries.append(_geometry(shape, **layer))
        shape = x.shape[0], *geometries[-1].out_shape, len(layer["filter"])
        fits = _fit_within(own, shape)
    if not fits:
        return functools.reduce(lambda x, layer: fused_conv(x, **layer), layers, x)
    filters, packed = ([layer[name] for layer in layers] for name in ("filter", "packed"))
    epilogues, dtypes = ([layer.get(name) for layer in layers] for name in ("epilogue", "dtype"))
    from_nchw = layers[0].get("from_nchw", False)
    return fused.fused_conv_sequence(
        x, filters, packed, extras, geometries, epilogues, scale, from_nchw=from_nchw, dtypes=dtypes
    )


@host_op
def fused_conv_transpose(
    x: Array,
    filter: Array,
    packed: Any,
    strides: Shape,
    paddings: Any,
    algorithm: PaddingAlgorithm,
    dilations: Shape,
    groups: int,
    output_padding: Any,
    output_size: Any,
    epilogue: Formula | None = None,
    extras: Sequence[Array] = (),
    dtype: Any = None,
) -> Array:
    _expect_float32(x, or_narrow=True)
    paddings = read_ints("paddings", paddings)
    given = geometry_of("x", x, filter, 2, strides, paddings, algorithm, dilations, groups, "NHWC")
    check_channels("x", x, "NHWC", len(filter))
    geometry: Geometry = transposed(
        given, read_ints("output_padding", output_padding), read_ints("output_size", output_size)
    )

    def product(extras: Sequence[Array], epilogue: Formula | None, dtype: Any) -> Array:
        return fused.fused_conv_transpose(
            x, filter, packed, extras, geometry, epilogue, dtype=dtype
        )

    shape = x.shape[0], *geometry.sizes, filter.shape[1] * groups
    return _with_epilogue(product, shape, extras, epilogue, dtype)


@host_op
def fused_matmul(
    x: Array,
    w: Array,
    packed: Any,
    epilogue: Formula | None = None,
    extras: Sequence[Array] = (),
    dtype: Any = None,
) -> Array:
    _expect_float32(x, or_narrow=True)
    expect(x.shape[-1:] == w.shape[:1])

    def product(extras: Sequence[Array], epilogue: Formula | None, dtype: Any) -> Array:
        return fused.fused_matmul(x, w, packed, extras, epilogue, dtype=dtype)

    return _with_epilogue(product, (*x.shape[:-1], w.shape[1]), extras, epilogue, dtype)


@host_op
def fused_scaled_attention(q: Array, k: Array, v: Array, mask: Array | None, scale: float) -> Array:
    """Each is `[batch, length, heads, size]`. As in a product, batches and heads broadcast.

    The mask may also repeat a single query or key.
    """
    _expect_float32(q, k, v, mask)
    scores: list[Shape] = [(x.shape[0], x.shape[2], q.shape[1], k.shape[1]) for x in (q, k, v)]
    if mask is not None:
        expect(mask.ndim <= 4)
        scores.append((1,) * (4 - mask.ndim) + mask.shape)
    sizes = [set(own) - {1} for own in zip(*scores, strict=True)]
    expect(all(len(own) <= 1 for own in sizes))
    batch, heads, queries, keys = (own.pop() if own else 1 for own in sizes)
    expect(q.shape[3] == k.shape[3] and keys == v.shape[1])

    def whole(x: Array, length: int) -> Array:
        if x.shape == (shape := (batch, length, heads, x.shape[3])):
            return x
        require(not is_abstract(x), "it broadcasts")
        return jnp.broadcast_to(x, shape)

    arguments = whole(q, queries), whole(k, keys), whole(v, keys), mask, scale
    return _attention(attention, *arguments) if is_abstract(q) else _traced(attend, *arguments)


def _attention(
    attend: Callable[..., Attended], q: Array, k: Array, v: Array, mask: Array | None, scale: float
) -> Array:
    bias = None if mask is None else mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
    scoring = Scoring(np.asarray(scale, np.float32), Masks(bias))
    out: Array = attend(q, k, v, scoring, Options(empty=np.nan)).out
    return out


# A transformer's layers share this program, so it is traced once for a shape.
_traced: Callable[..., Array] = jax.jit(_attention, static_argnums=(0, 5))


@host_op
def fused_image_mean(x: Array) -> Array:
    """Global average pooling in NHWC."""
    _expect_float32(x)
    expect(x.ndim == 4 and 0 not in x.shape[1:3])
    return mean_axes(x, (1, 2))


@host_op
def fused_max_pool(x: Array, flips: Array, window: dict[str, Any]) -> Array:
    """`max_pool_levels`, with these arguments of `pool2d`."""
    expect(x.ndim == 4 and flips.shape == x.shape[-1:])
    if has_symbols(x.shape):
        return stored(ops.pool2d(loaded(x ^ flips), data_format="NHWC", **window), x.dtype) ^ flips
    given = dict(window)
    algorithm = given.pop("padding_algorithm")
    spans = pooling.windows_for(x, 2, layout="NHWC", algorithm=algorithm, **given).spans()
    return fused_layers.max_pool_levels(x, flips, tuple(spans))


@host_op
def fused_concat(parts: Sequence[Array], axis: int, repeats: Any) -> Array:
    _expect_float32(*parts, or_narrow=True)
    axis = normal_axis(axis, parts[0].ndim)
    shapes = [
        tuple(size * count for size, count in zip(x.shape, counts or (1,) * x.ndim, strict=True))
        for x, counts in zip(parts, repeats or [None] * len(parts), strict=True)
    ]
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        expect(repeats is None)
        return ops.concat(parts, axis)  # It passes over empty parts, or refuses.
    return fused_layers.fused_concat(tuple(parts), axis, repeats)


@host_op
def lined_up(x: Array, like: Array) -> Array:
    """`x`, whose sum with `like` stands for a concatenation of channels, and must not broadcast."""
    expect(x.shape[:-1] == like.shape[:-1])
    return x


@host_op
def fused_copy(x: Array, bounds: dict[int, tuple[int, int]], axes: list[int], rank: int) -> Array:
    """A slice of `x` with these of its axes in this order. The others must have one element."""
    expect(x.ndim == rank)
    starts, limits = [0] * rank, list(x.shape)
    for axis, pair in bounds.items():
        starts[axis], limits[axis] = slice_limits(*pair, x.shape[axis])
    dropped = [axis for axis in range(rank) if axis not in axes]
    expect(all(limits[axis] - starts[axis] == 1 for axis in dropped))
    out = fused_layers.fused_copy(x, tuple(starts), tuple(limits), (*dropped, *axes))
    return out.reshape(out.shape[len(dropped) :]) if dropped else out


@host_op
def fused_split(x: Array, axis: int, sections: Shape, count: int, index: int) -> Array:
    axis = normal_axis(axis, x.ndim)
    sections = sections or (x.shape[axis] // count,) * count
    expect(sum(sections) == x.shape[axis])
    edges = [0, *itertools.accumulate(sections)]
    return fused_copy(x, {axis: (edges[index], edges[index + 1])}, [*range(x.ndim)], x.ndim)


@host_op
def fused_shuffle(x: Array, groups: Any) -> Array:
    """`channel_shuffle` in NHWC."""
    groups = read_int("groups", groups)
    expect(groups > 0 and x.shape[-1] % groups == 0)
    parts = x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
    return fused_copy(parts, {}, [0, 1, 2, 4, 3], 5).reshape(x.shape)
