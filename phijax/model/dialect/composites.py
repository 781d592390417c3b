"""What occurs in graphs but is no op of the library as it stands, written with its ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from phijax import ops
from phijax.core.compat import Tracer, stop_gradient
from phijax.core.dtypes import INTEGER
from phijax.core.errors import ArgumentValueError, ErrorTemplate, TracedValueError
from phijax.core.op import host_op
from phijax.core.parameters import Int, Ints, read_ints, read_number
from phijax.core.symbols import dtype_of
from phijax.core.value_checks import concrete, report_fault
from phijax.definitions.windows import spatial_shape
from phijax.model.dialect.helpers import scaled_in_float32
from phijax.model.dialect.old_arithmetic import corner_linear_interp, corner_trilinear_interp
from phijax.ops.nn.normalisation import is_single, spanned_devices


@host_op(layout="pointwise")
def share_data(x: Array) -> Array:
    """What `detach()` is exported as, and any other cut. A concrete array stays concrete."""
    out: Array = jax.tree.map(lambda a: stop_gradient(a) if isinstance(a, Tracer) else a, x)
    return out


@host_op
def assertion(cond: Array, data: Sequence[Array] = (), summarize: int = -1) -> None:
    """Paddle's `assert`. It does not print `data`."""
    holds = ops.all(cond)
    error = ErrorTemplate(ArgumentValueError, "cond", "True, as the model asserts", op="assertion")
    report_fault(ops.logical_not(holds), holds, error)


@host_op
def select_input(x: Sequence[Array], mask: Array) -> Any:
    """Joins the results of Paddle 2's branches."""
    if (index := concrete(mask)) is not None:
        return x[int(index.item())]
    if len({(getattr(item, "shape", None), getattr(item, "dtype", id(item))) for item in x}) > 1:
        raise TracedValueError("mask", "a concrete one for results that differ", "a traced one")
    return ops.gather(ops.stack(x), ops.reshape(mask, []))


@host_op(layout="pointwise")
def divide(x: Array, y: Array) -> Array:
    """Phi's kernel keeps integers. Paddle's Python casts them first, which a graph shows."""
    is_integral = dtype_of(x) in INTEGER and dtype_of(y) in INTEGER
    return ops.trunc_divide(x, y) if is_integral else ops.divide(x, y)


@host_op
def cumsum(
    x: Array,
    axis: Int | None = None,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Array:
    """Likewise: the kernel keeps narrow integers, which Paddle's Python widens first."""
    out = ops.cumsum(x, axis, flatten, exclusive, reverse)
    return (
        out.astype(x.dtype) if x.dtype in INTEGER and x.dtype.itemsize < out.dtype.itemsize else out
    )


@host_op
def unless_single(x: Array, mean: Array, values: Array, neutral: float) -> Array:
    """A scale or bias of batch norm in training, which a batch of one value a channel ignores."""
    is_skipped = is_single(x, mean, spanned_devices(x, mean))
    return ops.full_like(values, neutral) if is_skipped else values


@host_op
def legacy_flatten(x: Array, axis: int = 1) -> Array:
    return ops.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@host_op
def legacy_matmul(
    x: Array, y: Array, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0
) -> Array:
    product = ops.matmul(x, y, transpose_x, transpose_y)
    return product if alpha == 1 else ops.scale(product, alpha)


@host_op
def matmul_with_flatten(
    x: Array, y: Array, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Array:
    product = ops.matmul(legacy_flatten(x, x_num_col_dims), legacy_flatten(y, y_num_col_dims))
    return ops.reshape(product, x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:])


@host_op
def fc(
    input: Array,
    w: Array,
    bias: Array | None = None,
    in_num_col_dims: int = 1,
    activation_type: Any = "",
) -> Array:
    bias = None if bias is None else ops.flatten(bias)
    return ops.gemm_epilogue(input, w, bias, in_num_col_dims, activation_type)


@host_op
def fused_gemm_epilogue(
    x: Array,
    y: Array,
    bias: Array,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: str = "none",
) -> Array:
    """What `FusedLinear` is exported as. Its GELU is cuBLASLt's, with tanh."""
    if activation not in ("none", "relu", "gelu"):
        raise ArgumentValueError("activation", '"none", "relu" or "gelu"', activation)
    out = ops.add(ops.matmul(x, y, trans_x, trans_y), bias)
    if activation == "gelu":
        return ops.gelu(out, True)
    return ops.relu(out) if activation == "relu" else out


@host_op
def lookup_table(w: Array, ids: Array, padding_idx: int = -1) -> Array:
    return ops.embedding(ops.reshape(ids, ids.shape[:-1]), w, padding_idx)


@host_op
def legacy_one_hot(x: Array, depth: int) -> Array:
    return ops.one_hot(ops.reshape(x, x.shape[:-1]), depth)


@host_op
def pad2d(
    x: Array,
    paddings: Ints,
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
) -> Array:
    top, bottom, left, right = read_ints("paddings", paddings)
    layout: Any = "NCDHW" if data_format == "NCHW" else "NDHWC"
    depth = layout.index("D")
    how: Any = "replicate" if mode == "edge" else mode
    volume = ops.unsqueeze(x, [depth])
    return ops.squeeze(
        ops.pad3d(volume, [left, right, top, bottom, 0, 0], how, pad_value, layout), [depth]
    )


def _first_version(resize: Callable[..., Array]) -> Callable[..., Array]:
    """Its one scale only sets the size, so samples lie apart by the ratio of the sizes."""

    def legacy_resize(
        x: Array,
        out_size: Ints | None = None,
        size_tensor: Ints | None = None,
        scale_tensor: Array | None = None,
        data_format: Any = "NCHW",
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        scale: float = 0.0,
        align_corners: bool = True,
        align_mode: int = 1,
    ) -> Array:
        factor = read_number("scale", scale if scale_tensor is None else scale_tensor)
        sizes: Any = size_tensor if size_tensor is not None else out_size
        if sizes is None and factor > 0:
            sizes = [scaled_in_float32(n, factor) for n in spatial_shape(x, data_format)]
        return resize(
            x,
            out_size=sizes,
            data_format=data_format,
            out_d=out_d,
            out_h=out_h,
            out_w=out_w,
            align_corners=align_corners,
            align_mode=align_mode,
        )

    legacy_resize.__name__ = f"legacy_{resize.__name__.removeprefix('corner_')}"
    return host_op(layout="data_format")(legacy_resize)


legacy_bicubic_interp = _first_version(ops.bicubic_interp)
legacy_bilinear_interp = _first_version(ops.bilinear_interp)
legacy_linear_interp = _first_version(corner_linear_interp)
legacy_nearest_interp = _first_version(ops.nearest_interp)
legacy_trilinear_interp = _first_version(corner_trilinear_interp)
