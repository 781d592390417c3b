"""Products with the elementwise steps that follow them, as a model's passes fuse them.

Each computes `epilogue(product, *extras)`, where the epilogue is a hashable function of elementwise
ops, or None. An extra broadcasts to the result. `packed` is the weights as a back end has packed
them, or None to let a kernel pack them in each call. The definitions ignore it.

Any array may have a narrow dtype of `storage.py`, and `dtype` asks for one for the result. With
bfloat16 weights, a kernel may round the other operand to that too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from phijax.core.tuning import tuned
from phijax.definitions.conv import Geometry, convolve, convolve_back
from phijax.definitions.numerics import matmul_precision
from phijax.definitions.storage import computed_dtype, loaded, stored

Epilogue = Callable[..., Array] | None


def _finished(
    product: Array, extras: Sequence[Array], epilogue: Epilogue, dtype: Any = None
) -> Array:
    out = product if epilogue is None else epilogue(product, *map(loaded, extras))
    return stored(out, dtype or product.dtype)


def _conv_result(
    x: Array,
    filter: Array,
    packed: Any,
    extras: Any,
    geometry: Geometry,
    *_: Any,
    dtype: Any = None,
    **__: Any,
) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(
        (x.shape[0], *geometry.out_shape, filter.shape[0]), dtype or computed_dtype(x.dtype)
    )


@tuned(result=_conv_result, batched=("x", "extras", "input_scale"))
def fused_conv(
    x: Array,
    filter: Array,
    packed: Any,
    extras: Sequence[Array],
    geometry: Geometry,
    epilogue: Epilogue,
    input_scale: Array | None = None,
    *,
    from_nchw: bool = False,
    dtype: Any = None,
) -> Array:
    """A 2-D convolution of `x * input_scale`, from NHWC to NHWC.

    Args:
        filter: `[out, in / groups, height, width]`, which `pack_filter` packs.
        input_scale: `[batch, 1, 1, in]`, as from a squeeze-and-excite block.
        from_nchw: Whether `x` is NCHW, as a model's input is. The result is still NHWC.
    """
    x = loaded(jnp.moveaxis(x, 1, -1) if from_nchw else x)
    if input_scale is not None:
        x = x * input_scale
    product = convolve(x, loaded(filter), geometry._replace(layout="NHWC"))
    return _finished(product, extras, epilogue, dtype)


def _sequence_result(
    x: Array,
    filters: Sequence[Array],
    packed: Any,
    extras: Any,
    geometries: Any,
    *_: Any,
    dtypes: Sequence[Any] | None = None,
    **__: Any,
) -> ShapeDtypeStruct:
    return _conv_result(x, filters[-1], packed, extras, geometries[-1], dtype=dtypes and dtypes[-1])


@tuned(result=_sequence_result, batched=("x", "extras", "input_scale"))
def fused_conv_sequence(
    x: Array,
    filters: Sequence[Array],
    packed: Sequence[Any],
    extras: Sequence[Sequence[Array]],
    geometries: Sequence[Geometry],
    epilogues: Sequence[Epilogue],
    input_scale: Array | None = None,
    *,
    from_nchw: bool = False,
    dtypes: Sequence[Any] | None = None,
) -> Array:
    """One `fused_conv` after the other. `input_scale` and `from_nchw` are for the first."""
    for i, layer in enumerate(zip(filters, packed, extras, geometries, epilogues, strict=True)):
        x = fused_conv(x, *layer, input_scale, from_nchw=from_nchw, dtype=dtypes and dtypes[i])
        input_scale, from_nchw = None, False
    return x


def _transpose_result(
    y: Array,
    filter: Array,
    packed: Any,
    extras: Any,
    geometry: Geometry,
    *_: Any,
    dtype: Any = None,
) -> ShapeDtypeStruct:
    channels = filter.shape[1] * geometry.groups
    return ShapeDtypeStruct(
        (y.shape[0], *geometry.sizes, channels), dtype or computed_dtype(y.dtype)
    )


@tuned(result=_transpose_result, batched=("y", "extras"))
def fused_conv_transpose(
    y: Array,
    filter: Array,
    packed: Any,
    extras: Sequence[Array],
    geometry: Geometry,
    epilogue: Epilogue,
    *,
    dtype: Any = None,
) -> Array:
    """`convolve_back` in 2-D and NHWC, with a filter that `pack_transposed_filter` packs."""
    product = convolve_back(loaded(y), loaded(filter), geometry._replace(layout="NHWC"))
    return _finished(product, extras, epilogue, dtype)


def _matmul_result(x: Array, w: Array, *_: Any, dtype: Any = None, **__: Any) -> ShapeDtypeStruct:
    return ShapeDtypeStruct((*x.shape[:-1], w.shape[1]), dtype or computed_dtype(x.dtype))


@tuned(result=_matmul_result, batched=("x", "extras"))
def fused_matmul(
    x: Array,
    w: Array,
    packed: Any,
    extras: Sequence[Array],
    epilogue: Epilogue,
    *,
    dtype: Any = None,
) -> Array:
    """`[..., k]` times `[k, n]`, which `pack_matrix` packs."""
    product = jnp.matmul(loaded(x), loaded(w), precision=matmul_precision())
    return _finished(product, extras, epilogue, dtype)
