"""Discrete Fourier transforms."""

from __future__ import annotations

from typing import Literal

import jax.numpy as jnp
from jax import Array

from phijax.core.axes import Axes, check_not_empty, normal_axes
from phijax.core.dtypes import NUMERIC, REAL
from phijax.core.errors import ArgumentValueError
from phijax.core.op import op
from phijax.core.parameters import Flag, Int, Ints, Operand
from phijax.core.shapes import check_at_least, check_min_rank
from phijax.core.symbols import check_concrete

__all__ = ["fft_c2c", "fft_c2r", "fft_r2c"]

Normalization = Literal["backward", "forward", "ortho"]
_MAX_AXES = 3  # XLA's limit


@op(takes=NUMERIC, to_float=True)
def fft_c2c(
    x: Operand, axes: Ints = (-1,), normalization: Normalization = "backward", forward: Flag = True
) -> Array:
    """`out[k] = sum(x[j] * exp(∓2 pi i j k / n))` along each of `axes`, with minus if `forward`.

    `normalization` names the direction that is divided by `n`; `"ortho"` divides both by `sqrt(n)`.

    Example:
        >>> px.fft_c2c([1 + 0j, 2 + 0j])
        Array([ 3.+0.j, -1.+0.j], dtype=complex64)
    """
    return _transform(x, _checked_axes(x, axes), normalization, forward)


@op(takes=REAL, to_float=True)
def fft_r2c(
    x: Operand,
    axes: Ints = (-1,),
    normalization: Normalization = "backward",
    forward: Flag = True,
    onesided: Flag = True,
) -> Array:
    """`fft_c2c` of a real array. If `onesided`, the last of `axes` keeps its first `n // 2 + 1`.

    Example:
        >>> px.fft_r2c([1.0, 1.0, 1.0, 1.0]).real
        Array([4., 0., 0.], dtype=float32)
    """
    *others, last = _checked_axes(x, axes)
    if not onesided:
        return _transform(x, (*others, last), normalization, forward)
    half = jnp.fft.rfft(x, axis=last, norm=normalization if forward else _mirrored(normalization))
    return _transform(half if forward else half.conj(), tuple(others), normalization, forward)


@op(takes=NUMERIC, to_float=True)
def fft_c2r(
    x: Operand,
    axes: Ints = (-1,),
    normalization: Normalization = "backward",
    forward: Flag = False,
    last_dim_size: Int = 0,
) -> Array:
    """The real `fft_c2c` of a Hermitian array, of which `x` is one side along the last of `axes`.

    That axis gets the length `last_dim_size`, or `2 * (n - 1)` for 0; `x` is cut or padded to fit.

    Example:
        >>> px.fft_c2r([4 + 0j, 0j, 0j])
        Array([1., 1., 1., 1.], dtype=float32)
    """
    *others, last = _checked_axes(x, axes)
    length = last_dim_size or 2 * (x.shape[last] - 1)
    check_at_least(1, last_dim_size=length)
    half = _transform(x, tuple(others), normalization, forward)
    if forward:
        return jnp.fft.irfft(half.conj(), length, last, _mirrored(normalization))
    return jnp.fft.irfft(half, length, last, normalization)


def _checked_axes(x: Array, axes: Ints) -> Axes:
    check_min_rank(1, x=x)
    if not len(axes):
        raise ArgumentValueError("axes", "at least one axis", [])
    normal = normal_axes(axes, x.ndim, "axes")
    check_not_empty(x, normal)
    check_concrete("x", x, normal)
    return normal


def _transform(x: Array, axes: Axes, normalization: Normalization, forward: bool) -> Array:
    transform = jnp.fft.fftn if forward else jnp.fft.ifftn
    for start in range(0, len(axes), _MAX_AXES):
        x = transform(x, axes=axes[start : start + _MAX_AXES], norm=normalization)
    return x


def _mirrored(normalization: Normalization) -> str:
    """For a transform that is computed as the conjugate of the opposite one."""
    return {"backward": "forward", "forward": "backward", "ortho": "ortho"}[normalization]
