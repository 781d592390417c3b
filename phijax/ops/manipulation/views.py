"""Phi's views. JAX has none, so these are arrays with the values that the view would show."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.axes import along
from phijax.core.dtypes import COMPLEX, NUMERIC, NumpyDtype, canonical, widen_half
from phijax.core.errors import X64_HINT, ArgumentIndexError, ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Dtype, Index, Int, Ints, Operand, Tensor
from phijax.core.shapes import Shape, as_shape, check_at_least, check_min_rank, check_rank
from phijax.core.symbols import check_concrete
from phijax.definitions.indexing import read_at
from phijax.ops.elementwise.complex import as_real
from phijax.ops.manipulation.gathering import gather
from phijax.ops.manipulation.reshaping import inferred_shape
from phijax.ops.manipulation.slicing import check_lengths

__all__ = [
    "as_strided",
    "index_select_strided",
    "tensor_unfold",
    "view_dtype",
    "view_shape",
    "view_slice",
]


@op
def view_shape(input: Tensor, dims: Ints) -> Array:
    """The elements under another shape, in which one size of -1 is inferred and 0 means 0.

    Example:
        >>> px.view_shape([1, 2, 3, 4], [2, -1])
        Array([[1, 2],
               [3, 4]], dtype=int32)
    """
    return input.reshape(inferred_shape(input.shape, "dims", as_shape(dims), as_shape(dims)))


@op
def view_dtype(input: Tensor, dtype: Dtype) -> Array:
    """The same bytes read as another dtype. The last axis grows or shrinks to hold them.

    Example:
        >>> px.view_dtype(jnp.float32([1.0]), "uint8")
        Array([  0,   0, 128,  63], dtype=uint8)
    """
    if canonical(dtype) != dtype:
        raise ArgumentValueError("dtype", "at most 32 bits to a number", dtype, X64_HINT)
    width = input.dtype.itemsize
    if width != dtype.itemsize and (input.ndim == 0 or input.shape[-1] * width % dtype.itemsize):
        expected = f"a last axis whose bytes are a multiple of {dtype.itemsize}"
        raise ArgumentValueError("input", expected, f"{input.dtype}{list(input.shape)}")
    if input.dtype == dtype:
        return input
    if width != dtype.itemsize:  # Its export would fail only when it is called.
        check_concrete("input", input, tuple(range(input.ndim)))
    if input.dtype in COMPLEX:  # `Array.view` multiplies by 1j, which would turn inf into NaN.
        return view_dtype(_interleaved(input), dtype).reshape(_shape_for(input, dtype))
    if dtype in COMPLEX:
        parts = jnp.atleast_1d(input).view(np.finfo(dtype).dtype)
        return lax.complex(parts[..., ::2], parts[..., 1::2]).reshape(_shape_for(input, dtype))
    return input.view(dtype)


def _interleaved(x: Array) -> Array:
    return lax.collapse(as_real(jnp.atleast_1d(x)), -2)


def _shape_for(x: Array, dtype: NumpyDtype) -> Shape:
    return (*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize) if x.ndim else ()


@op
def view_slice(input: Tensor, begin_idx: Int, end_idx: Int) -> Array:
    """`input[begin_idx:end_idx]`, which must lie within the first axis.

    Example:
        >>> px.view_slice([1, 2, 3], 1, 3)
        Array([2, 3], dtype=int32)
    """
    check_min_rank(1, input=input)
    if not 0 <= begin_idx <= end_idx <= len(input):
        expected = f"a range within [0, {len(input)}]"
        raise ArgumentIndexError("begin_idx and end_idx", expected, [begin_idx, end_idx])
    return lax.slice_in_dim(input, begin_idx, end_idx)


@op(takes=NUMERIC)
def index_select_strided(x: Operand, index: Index, axis: Int = 0) -> Array:
    """The slice at one index along `axis`, without that axis.

    Example:
        >>> px.index_select_strided([[1, 2], [3, 4]], -1, 1)
        Array([2, 4], dtype=int32)
    """
    check_rank(0, index=index)
    return gather(x, index, axis)


@op(takes=NUMERIC)
def tensor_unfold(input: Operand, axis: Int, size: Int, step: Int) -> Array:
    """Windows of `size` that start every `step` along `axis`, each along a new last axis.

    Example:
        >>> px.tensor_unfold([1, 2, 3, 4, 5], 0, 3, 2)
        Array([[1, 2, 3],
               [3, 4, 5]], dtype=int32)
    """
    lines, axis = along(input, axis)
    check_at_least(1, step=step)
    if not 0 <= size <= lines.shape[axis]:
        raise ArgumentValueError("size", f"a length in [0, {lines.shape[axis]}]", size)
    windows = read_at(lines, [window_indices(lines.shape[axis], size, step)], axis)
    out = jnp.moveaxis(windows, axis + 1, -1)
    return out if input.ndim else out[0]


def window_indices(length: int, size: int, step: int) -> Array:
    return jnp.arange(0, length - size + 1, step)[:, None] + jnp.arange(size)


@op
def as_strided(input: Tensor, dims: Ints, stride: Ints, offset: Int = 0) -> Array:
    """`out[i, j] = flat[start + i * stride[0] + j * stride[1]]`, and likewise for other ranks.

    `flat` is `input` in row-major order. As in Phi, strides count elements, but `offset` counts the
    bytes before `start`.

    Example:
        >>> px.as_strided(jnp.int32([1, 2, 3, 4]), [2, 2], [1, 1], 4)
        Array([[2, 3],
               [3, 4]], dtype=int32)
    """
    sizes, steps = as_shape(dims), as_shape(stride)
    check_at_least(0, dims=sizes, offset=offset)
    check_lengths(len(sizes), stride=steps)
    start, rest = divmod(offset, input.dtype.itemsize)
    if rest:
        raise ArgumentValueError("offset", f"a multiple of {input.dtype.itemsize} bytes", offset)
    spans = [(size - 1) * step for size, step in zip(sizes, steps, strict=True)]
    for pick in () if 0 in sizes else (min, max):
        if not 0 <= (reach := start + sum(pick(span, 0) for span in spans)) < input.size:
            raise ArgumentIndexError(
                "dims, stride and offset", f"positions in [0, {input.size})", reach
            )
    grid = jnp.indices(sizes, sparse=True)
    positions = sum((i * step for i, step in zip(grid, steps, strict=True)), jnp.asarray(start))
    return read_at(widen_half(input).ravel(), [positions]).astype(input.dtype)
