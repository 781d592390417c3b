"""Stops the gradient wherever Paddle's backward definitions give none.

An op of the library has the true derivative by every operand. In a model, that would train what
Paddle leaves alone, such as a teacher whose output is the label of a loss.
"""

import dataclasses
from collections.abc import Collection

from phijax.model.dialect.operations import FUNCTIONS, record_named
from phijax.model.ir.graph import Argument, Graph, Node, Value, substitute
from phijax.model.passes.rewriter import Replacement, Rewriter, count_uses, rewrite_statements

_FLASH: tuple[str, ...] = ("flash_attn", "flash_attn_qkvpacked", "flash_attn_unpadded")
_FLASH += ("flash_attn_varlen_qkvpacked",)

CONSTANT_OPERANDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("batch_norm", "sync_batch_norm"), ("mean", "variance")),
    **dict.fromkeys(("bce_loss", "kldiv_loss", "log_loss"), ("label",)),
    **dict.fromkeys(("clip", "legacy_clip"), ("min", "max")),
    **dict.fromkeys(("cross_entropy", "cross_entropy_with_softmax"), ("label",)),
    **dict.fromkeys(_FLASH, ("attn_mask",)),
    **dict.fromkeys(("psroi_pool", "roi_align", "roi_pool"), ("boxes",)),
    **dict.fromkeys(
        ("sigmoid_cross_entropy_with_logits", "legacy_sigmoid_cross_entropy_with_logits"),
        ("label", "pos_weight"),
    ),
    "cal_aux_loss": ("tokens_mask",),
    "dropout": ("p",),
    "fill": ("value",),
    "fill_diagonal_tensor": ("y",),
    "flash_attn_v3": ("q_v_", "q_descale_", "k_descale_", "v_descale_"),
    "flash_attn_v3_varlen": ("qv", "q_descale", "k_descale", "v_descale"),
    "fused_attention": ("cache_kv", "src_mask"),
    "fused_partial_rope": ("cos", "sin"),
    "fused_rms_norm_quant": ("bias", "residual"),
    "fused_rotary_position_embedding": ("sin", "cos"),
    "fused_softmax_mask": ("mask",),
    "gammaincc": ("x",),
    "hinge_loss": ("labels",),
    "label_smooth": ("prior_dist",),
    "lerp": ("weight",),
    "moe_gate_dispatch": ("corr_bias",),
    "nll_loss": ("weight",),
    "pad": ("pad_value",),
    "pow": ("y",),
    "scale": ("scale",),
    "sparse_attention": ("key_padding_mask", "attn_mask"),
    "spectral_norm": ("u", "v"),
    "stft": ("window",),
    "weight_only_linear": ("bias", "weight_scale"),
    "yolo_loss": ("gt_box", "gt_score"),  # They are declared, but the kernel writes neither.
}
"""The floating operands that an op's backward gives no gradient."""

CONSTANT_RESULTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("cross_entropy_with_softmax", "margin_cross_entropy"), ("softmax",)),
    **dict.fromkeys((*_FLASH, "flashmask_attention"), ("softmax", "softmax_lse")),
    **dict.fromkeys(
        ("flash_attn_v3", "flash_attn_v3_varlen", "flashmask_attention_v2"), ("softmax_lse",)
    ),
    **dict.fromkeys(("fast_rms_norm", "fused_rms_norm_ext"), ("invvar",)),
    "cal_aux_loss": ("seqlen_float", "ce"),
    "eigvalsh": ("eigenvectors",),
    "fast_ln": ("mean", "invvar"),
    "fused_attention": ("cache_kv_out",),
    "fused_rms_norm_quant": ("residual_out",),
    "hsigmoid_loss": ("pre_out", "w_out"),
    "memory_efficient_attention": ("logsumexp",),
    "nll_loss": ("total_weight",),
    "norm": ("norm",),
    "rms_norm": ("invvar",),
}
"""The floating results whose gradient an op's backward does not take."""

WITHOUT_BACKWARD = frozenset(
    {
        *("apply_per_channel_scale", "arange", "bincount", "bipartite_match", "box_clip"),
        *("box_coder", "calc_reduced_attn_scores", "check_numerics", "collect_fpn_proposals"),
        *("diag_embed", "dirichlet", "distribute_fpn_proposals", "eigvals", "full", "full_like"),
        *("full_with_tensor", "fused_bias_act", "fused_bias_residual_layernorm", "gaussian"),
        *("generate_proposals", "histogram", "linspace", "llm_int8_linear", "logspace", "lstsq"),
        *("masked_multihead_attention", "matrix_nms", "multiclass_nms3", "nextafter", "range_v2"),
        *("standard_gamma", "top_p_sampling", "uniform", "unique", "unique_consecutive"),
        *("variance", "view_slice", "viterbi_decode", "weight_dequantize", "weight_quantize"),
        *("merge_selected_rows", "yolo_box", "batched_gemm", "moe_permute", "moe_unpermute"),
        *("block_multihead_attention", "fused_multi_transformer"),
        "variable_length_memory_efficient_attention",
        *(op for op in FUNCTIONS if ".optimizer." in record_named(op).definition.__module__),
    }
)
"""Ops that have none in Paddle, and a derivative here.

Quantizers and `fc` are left out: an export puts them in the place of ops that had a gradient.
"""


def stop_missing_gradients(graph: Graph, buffers: Collection[Value]) -> Graph:
    """`buffers` stay as they are, since other passes know them by the op that reads them."""
    uses = count_uses(graph.body)
    stops = (node for node in graph.body.walk() if node.op == "share_data")
    stopped = {x for node in stops for x in node.reads if uses[x] == 1}

    def stop(rewriter: Rewriter, node: Node) -> Replacement:
        def constant(x: Value) -> Argument:
            if not x.may_be_inexact or x in buffers or rewriter.producer(x, "share_data"):
                return x
            rewriter.add(Node("share_data", {"x": x}, (own := _nameless(x),)))
            return own

        is_whole = node.op in WITHOUT_BACKWARD
        names = node.arguments if is_whole else CONSTANT_OPERANDS.get(node.op, ())
        given = {k: substitute(x, constant) for k, x in node.arguments.items() if k in names}
        results, after = list(node.results), []
        for i in _constant_results(node):
            if isinstance(y := results[i], Value) and uses[y] and y not in stopped:
                results[i] = _nameless(y)
                after.append(Node("share_data", {"x": results[i]}, (y,)))
        for new in (Node(node.op, node.arguments | given, tuple(results), node.blocks), *after):
            rewriter.add(new)
        return ()

    ops = (*CONSTANT_OPERANDS, *CONSTANT_RESULTS, *WITHOUT_BACKWARD)
    return rewrite_statements(graph, dict.fromkeys(ops, stop))


def _constant_results(node: Node) -> list[int]:
    results = record_named(node.op).results[: len(node.results)]
    return [i for i, x in enumerate(results) if x.name in CONSTANT_RESULTS.get(node.op, ())]


def _nameless(x: Value) -> Value:
    """So that `model.values` lists only the file's own."""
    return dataclasses.replace(x, name="")
