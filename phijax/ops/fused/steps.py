"""The steps before and after a fused op: parameters of its last axis, and quantization."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import FLOATING, NumpyDtype, check_dtype, widen_half
from phijax.core.errors import ArgumentTypeError, ArgumentValueError
from phijax.core.shapes import check_min_rank

ComputeDtype = Literal["default", "fp16", "bf16", "fp32"]
_DTYPES = {"fp16": jnp.float16, "bf16": jnp.bfloat16, "fp32": jnp.float32}
_FLOAT8_MAX = 448


def along_last(name: str, parameter: Array, x: Array) -> Array:
    """One number for each element of the last axis of `x`, with its rank and dtype."""
    check_dtype(FLOATING, **{name: parameter})
    if parameter.size != x.shape[-1]:
        raise ArgumentValueError(name, f"{x.shape[-1]} elements", f"shape {list(parameter.shape)}")
    return parameter.astype(x.dtype).reshape((1,) * (x.ndim - 1) + x.shape[-1:])


def plus(x: Array, name: str, bias: Array | None) -> Array:
    return x if bias is None else x + along_last(name, bias, x)


def each_along_last(x: Array, **parameters: Array | None) -> list[Array | None]:
    return [p if p is None else along_last(name, p, x) for name, p in parameters.items()]


def dequantized(
    x: Array, name: str, scales: Array | None, compute_dtype: ComputeDtype
) -> tuple[Array, NumpyDtype]:
    """`x` in the dtype to compute in, and the dtype of the result. An int32 `x` needs `scales`."""
    check_min_rank(1, x=x)
    if scales is None:
        check_dtype(FLOATING, x=x)
        return widen_half(x), x.dtype
    if x.dtype not in (np.int32, np.int64):
        raise ArgumentTypeError("x", f"int32 beside {name}", x.dtype)
    if compute_dtype == "default":
        raise ArgumentValueError("compute_dtype", f"one of {list(_DTYPES)} for int32", "'default'")
    x = x.astype(np.float32)
    return x * along_last(name, scales, x), np.dtype(_DTYPES[compute_dtype])


def smoothed(x: Array, prefix: str, shift: Array | None, smooth: Array | None) -> Array:
    """SmoothQuant's `(x + shift) * smooth`."""
    x = plus(x, f"{prefix}shift", shift)
    return x if smooth is None else x * along_last(f"{prefix}smooth", smooth, x)


class Quantization(NamedTuple):
    """The `quant_` attributes. It is off unless `scale` is positive."""

    scale: float
    round_type: int
    highest: float
    lowest: float

    def or_cast(self, x: Array, dtype: NumpyDtype) -> Array:
        if self.scale <= 0:
            return x.astype(dtype)
        factor = np.float32(self.highest) * np.float32(self.scale)
        return self.rounded(stop_gradient(x).astype(np.float32) * factor)

    def rounded(self, x: Array) -> Array:
        """As int8 or float8, within the bounds."""
        is_float8 = self.highest == _FLOAT8_MAX
        least, most = (-_FLOAT8_MAX, _FLOAT8_MAX) if is_float8 else (-128, 127)
        if not least <= self.lowest < self.highest <= most:
            expected = "a range within int8's, or ±448 for float8"
            received = f"{self.lowest} and {self.highest}"
            raise ArgumentValueError("quant_min_bound and quant_max_bound", expected, received)
        if self.round_type not in (0, 1):
            raise ArgumentValueError("quant_round_type", "0 or 1", self.round_type)
        if is_float8:
            return x.clip(self.lowest, self.highest).astype(jnp.float8_e4m3fn)
        ways = lax.RoundingMethod.TO_NEAREST_EVEN, lax.RoundingMethod.AWAY_FROM_ZERO
        return lax.round(x, ways[self.round_type]).clip(self.lowest, self.highest).astype(np.int8)
