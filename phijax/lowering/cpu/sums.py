"""The CPU variant of summing over axes."""

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from phijax.core.variants.registry import require, variant
from phijax.kernels.reduce import channel_sums, has_long_runs, sum_axes


# Opaque, because the kernel that it calls has no derivative of its own.
@variant("cpu", sum_axes, opaque=True)
def _sum_axes(result: ShapeDtypeStruct, x: Array, axes: tuple[int, ...]) -> Array:
    if x.dtype == jnp.float16 and not has_long_runs(x, axes):
        return _sum_float16(x, axes)
    require(has_long_runs(x, axes), "it is for long runs of floats")
    return channel_sums([jnp.positive], [x], [], axes)[0].reshape(result.shape)


def _sum_float16(x: Array, axes: tuple[int, ...]) -> Array:
    """XLA would copy all of `x` to float32. Adding fours first leaves a quarter of that."""
    axis = max(axes, key=x.shape.__getitem__)
    spare = [(0, -size % 4 if i == axis else 0) for i, size in enumerate(x.shape)]
    fours = jnp.pad(x, spare).reshape(*x.shape[:axis], -1, 4, *x.shape[axis + 1 :])
    a, b, c, d = (lax.index_in_dim(fours, i, axis + 1, False).astype(jnp.float32) for i in range(4))
    # This rounds nothing. It keeps the additions in the loop that widens, out of the reduction.
    partial = lax.reduce_precision((a + b) + (c + d), exponent_bits=7, mantissa_bits=23)
    return partial.sum(axes).astype(x.dtype)
