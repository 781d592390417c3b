"""Asks Paddle for the results and gradients of a sample."""

import functools
import inspect

import jax
import numpy as np

import phijax as px
from tests.support import HALVES, is_inexact, random_array, widest

_NO_TENSORS = ("uint16", "uint32", "uint64")  # It takes uint16 for bfloat16.
# Their kernels need a GPU, a SelectedRows or a ragged tensor.
_UNASKED = ("box_clip", "correlation", "margin_cross_entropy", "merge_selected_rows")
_UNASKED += ("fused_softmax_mask_upper_triangle",)
_KERNEL_OF = {
    "cal_aux_loss": "divide",
    "depthwise_conv2d_bias": "depthwise_conv2d",
    "depthwise_conv3d_bias": "conv3d",
    "det": "determinant",
    "hardshrink": "hard_shrink",
    "linear": "matmul",
    "ones_like": "full_like",
    "reindex_graph": "graph_reindex",
    "zeros_like": "full_like",
}


# On any other processor, their kernels kill the process. NumPy's reference still judges them.
_NEED_AVX512 = "fused_bias_residual_layernorm", "fused_rms_norm_quant"


def runs_here(paddle, name):
    return name not in _NEED_AVX512 or paddle.base.core.supports_avx512f()


@functools.cache
def _kernels(paddle):
    return paddle.base.core._get_registered_phi_kernels()


def _kernel_dtypes(paddle, name):
    keys = _kernels(paddle).get(name, [])
    return {key.strip("()").split(", ")[-1] for key in keys if key.startswith("(CPU")}


def stand_in_dtype(paddle, record, dtype):
    """`dtype` if Paddle has a kernel for it, or else a wider one that it has, or None.

    Half precision always goes through float64, since phijax rounds only once.
    """
    if record.name not in px.ops.__all__ or record.name in _UNASKED:
        return None
    if not runs_here(paddle, record.name):
        return None
    if not record.samples[0].varies:
        return dtype
    known = _kernel_dtypes(paddle, _KERNEL_OF.get(record.name, record.name))
    wider = {"c": ["complex128"], "b": ["int64"], "i": ["int64"], "u": ["int64"]}
    wanted = [dtype, *wider.get(np.dtype(dtype).kind, []), "float64", "complex128", "float32"]
    return next(
        (d for d in wanted if d in known - {*HALVES, *_NO_TENSORS, *record.own_dtypes}), None
    )


def comparable(record, results, library=None):
    """The arrays among the results. Where signs are free, their squared moduli."""
    leaves = jax.tree.leaves(results)
    if not record.up_to_sign:
        return leaves
    if library is None:
        return [(x * x.conj()).real for x in leaves]
    return [library.real(x * x.conj()) if x.is_complex() else x * x for x in leaves]


def cotangents(results, chosen=None):
    """One for each inexact result. Those that are not `chosen` are zeros."""
    inexact = [x for x in results if is_inexact(x.dtype)]
    return [
        random_array(tuple(x.shape), x.dtype, 9 + i)
        if chosen is None or i in chosen
        else np.zeros(x.shape, x.dtype)
        for i, x in enumerate(inexact)
    ]


def ask(paddle, record, sample, arrays, ours, wants_gradients):
    """Paddle's results where `ours` has one, and its gradients: None where it has none to trust."""
    tensors = [paddle.to_tensor(x, stop_gradient=not is_inexact(x.dtype)) for x in arrays]
    results = sample.bind(functools.partial(call, paddle, record))(*tensors)
    if hasattr(ours, "_fields"):
        results = [x for x, own in zip(results, ours, strict=True) if jax.tree.leaves(own)]
    results = comparable(record, results, paddle)
    values = [x.numpy() if x.size else np.empty(x.shape, str(x.dtype)[7:]) for x in results]

    moving = [x for x in tensors if not x.stop_gradient]
    inexact = [x for x in results if x.is_floating_point() or x.is_complex()]
    chosen = record.differentiated or range(len(inexact))
    outputs = [inexact[i] for i in chosen]
    is_complex = any(x.is_complex() for x in moving)
    doubted = (
        record.is_random
        or record.own_gradient
        or sample.own_gradient
        or (is_complex and record.own_complex_gradient)
    )
    if (
        doubted
        or not wants_gradients
        or not outputs
        or any(x.stop_gradient or not x.size for x in outputs + moving)
    ):
        return values, [None] * len(moving)
    ours = cotangents(comparable(record, ours))
    weights = [paddle.to_tensor(widest(ours[i]).astype(str(inexact[i].dtype)[7:])) for i in chosen]
    gradients = paddle.grad(outputs, moving, weights, allow_unused=True)
    return values, [None if g is None else g.numpy() for g in gradients]


def call(paddle, record, *args, key=None):
    """Paddle has objects of its own for dtypes and places."""
    names = [p.name for p in inspect.signature(record.op).parameters.values()]
    args = [
        getattr(paddle, value) if name.endswith("dtype") and value else value
        for name, value in zip(names, args, strict=False)
    ]
    if "place" in names[len(args) :]:
        args.append(paddle.CPUPlace())
    if record.in_paddle:
        return record.in_paddle(paddle, *args)
    return getattr(paddle._C_ops, record.name)(*args)
