"""Reads the gradient ops of PIR, whose operands have positions but no names.

A signature lists them. `x` is the forward op's first operand, and `*` as many of its other operands
as there is room for. `out` is a result of the forward op or of its first gradient. `x'` is the
gradient of the gradient of `x`.
"""

from collections.abc import Sequence
from typing import Any

from phijax.model.formats.statements.gradient_ops import (
    Derivative,
    GradientCall,
    gradient_statements,
    refused,
)
from phijax.model.ir.graph import Node, Value


def _by_op(groups: dict[str, str]) -> dict[str, list[str]]:
    return {op: names.split() for names, ops in groups.items() for op in ops.split()}


_USUAL = ["*", "out_grad"]
_FIRST_ORDER = _by_op(
    {
        "* out out_grad": """
            amax amin cholesky cholesky_solve cummax cummin cumprod det dist elu erfinv exp expm1
            fractional_max_pool2d fractional_max_pool3d gumbel_softmax hardsigmoid huber_loss i0e
            i1 i1e inverse kthvalue lerp log_softmax logcumsumexp logsumexp lp_pool2d lu_solve
            matrix_power max_pool2d_with_index max_pool3d_with_index maxout mode nll_loss norm
            p_norm pool3d put_along_axis reciprocal relu relu6 rms_norm roi_pool rrelu rsqrt selu
            sigmoid silu slogdet softmax solve sqrt std tanh triangular_solve unpool3d divide
            fused_softmax_mask fused_softmax_mask_upper_triangle fast_rms_norm
            fused_rms_norm_ext""",
        "* out out out_grad": """
            einsum instance_norm layer_norm lrn lu max_with_index median min_with_index
            nanmedian""",
        "* out out out out_grad": "group_norm",
        "x out_grad *": """
            affine_grid clip concat cumsum mean pad pad3d roll slice squeeze strided_slice sum tile
            unsqueeze expand""",
        "x out out_grad *": "frobenius_norm max min pool2d prod topk",
        "out_grad *": "fill reverse scale split_with_num",
        "out out_grad p": "dropout",
        "out x out_grad": "argsort",
        "out_grad": """
            as_complex as_real assign ceil channel_shuffle conj fft_c2c fill_diagonal flip floor
            imag label_smooth pixel_shuffle pixel_unshuffle real rint round shuffle_channel sign
            temporal_shift transpose tril triu trunc unbind unstack""",
        "x filter out_grad *": "conv2d_transpose depthwise_conv2d_transpose",
        "x index out_grad *": "gather",
        "x indices out out_grad *": "unpool",
        "x scale bias out out out out out out_grad": "batch_norm",
        "index add_value out_grad": "index_add",
        "index updates out_grad": "scatter scatter_nd_add",
        "label out out_grad": "cross_entropy_with_softmax",
        "values out_grad *": "set_value_with_tensor",
        # Those with gradients of several results, and others that no signature describes.
        "": """
            crop eig eigh eigvalsh fft_c2r fill_diagonal_tensor gaussian_inplace gru_unit
            hsigmoid_loss lu_unpack margin_cross_entropy poisson qr random rnn set_value slogdet_v2
            svd uniform_inplace warpctc warprnnt yolo_loss flash_attn flash_attn_qkvpacked
            flash_attn_unpadded flash_attn_v3 flash_attn_v3_varlen flash_attn_varlen_qkvpacked
            flashmask_attention flashmask_attention_v2 fused_dropout_add fused_rms_norm_quant
            fused_rotary_position_embedding memory_efficient_attention sparse_attention
            cal_aux_loss fast_ln fused_attention fused_bias_dropout_residual_layer_norm
            fused_feedforward fused_partial_rope moe_gate_dispatch""",
    }
)
_SECOND_ORDER = _by_op(
    {
        "x out_grad x'": "acos celu cos elu log pow sin softplus square",
        "x x' *": "abs clip leaky_relu pool2d",
        "x' *": "concat mean pad pad3d slice squeeze stack sum tile transpose unsqueeze",
        "out x'": "relu",
        "out out x'": "rsqrt sqrt",
        "out out_grad x'": "sigmoid tanh",
        "out_grad x'": "reshape",
        "x out out_grad x'": "silu",
        "index x' *": "gather index_select",
        "out_grad index x'": "gather_nd",
        "y out_grad x' y'": "add subtract",
        "x y out_grad x' y'": "bmm matmul multiply",
        "y out out_grad out x' y'": "divide",
        "x filter out_grad x' filter' *": "conv2d conv2d_transpose conv3d depthwise_conv2d",
        "x scale out out out_grad x' scale' bias'": "instance_norm",
        "x scale out out out out out_grad x' scale' bias'": "batch_norm",
        "condition x' y'": "where",
    }
)
# The results are the gradients of the first operands, but for these.
_TARGETS = _by_op(
    {
        "arr values": "put_along_axis",
        "weight": "embedding embedding_with_scaled_gradient",
        "x add_value": "index_add",
        "x scale bias": "batch_norm",
        "x updates": "scatter scatter_nd_add",
        "x value": "index_put masked_fill",
        "x y": "where",
        "y": "gammaincc",
    }
)


def signature(
    derivative: Derivative, forward: Sequence[str], operands: int, results: int
) -> tuple[list[str], list[str]] | None:
    """The names of the operands, and of those whose gradients are the results."""
    op, order = derivative
    pattern = _FIRST_ORDER.get(op, _USUAL) if order == 1 else _SECOND_ORDER.get(op, [])
    if "x" not in forward:
        pattern = [{"x": forward[0], "x'": f"{forward[0]}'"}.get(name, name) for name in pattern]
    names = list(pattern)
    if "*" in names:
        star = names.index("*")
        rest = [name for name in forward[1 if star else 0 :] if name not in names]
        names[star : star + 1] = rest[: max(operands - len(names) + 1, 0)]
    wrt = (
        _TARGETS.get(op, [*forward[:results]])
        if order == 1
        else [*names[: results - 1], "out_grad"]
    )
    return (names, wrt) if pattern and (len(names), len(wrt)) == (operands, results) else None


def pir_gradient(
    derivative: Derivative,
    forward: Sequence[str],
    operands: Sequence[Value | None],
    attributes: dict[str, Any],
    results: Sequence[Value],
) -> list[Node]:
    """`forward` are the parameters of the forward op, with those that are its operands first."""
    if not (found := signature(derivative, forward, len(operands), len(results))):
        return refused(derivative, "", results)
    (names, wrt), result = found, int(derivative.op == "cross_entropy_with_softmax")
    call = GradientCall(dict(attributes), [], {}, dict(zip(wrt, results, strict=True)), result)
    call.given.pop("reduce_all", None)  # The axes say so too.
    for name, operand in zip(names, operands, strict=True):
        if name == "out":
            call.saved.append(operand)
        elif name.endswith("'"):
            call.tangents[name[:-1]] = operand
        else:
            call.given[name] = operand
    return gradient_statements(derivative, call)
