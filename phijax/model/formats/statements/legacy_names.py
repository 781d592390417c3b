"""How Paddle 2's names differ from Phi's. Case and underscores never matter."""

from typing import Any

_ARITHMETIC = {
    "add": "add",
    "div": "divide",
    "floordiv": "floor_divide",
    "fmax": "fmax",
    "fmin": "fmin",
    "heaviside": "heaviside",
    "max": "maximum",
    "min": "minimum",
    "mod": "remainder",
    "mul": "multiply",
    "sub": "subtract",
}
_REDUCTIONS = ("all", "amax", "amin", "any", "max", "mean", "min", "prod", "sum")
_SECOND_VERSIONS = (
    *("bicubic_interp", "bilinear_interp", "linear_interp", "nearest_interp", "trilinear_interp"),
    *("diag", "expand", "expand_as", "generate_proposals", "isfinite", "isinf", "isnan"),
    *("matmul", "one_hot"),
)

OPS = {
    **{f"elementwise_{old}": new for old, new in _ARITHMETIC.items()},
    **{f"reduce_{name}": name for name in _REDUCTIONS},
    **{f"{name}2": name for name in ("reshape", "squeeze", "transpose", "unsqueeze")},
    **{f"{name}_v2": name for name in _SECOND_VERSIONS},
    # The first versions differ from Phi's ops of the same names.
    **{name: f"legacy_{name}" for name in (*_SECOND_VERSIONS, "fill", "flatten")},
    "arg_max": "argmax",
    "arg_min": "argmin",
    "assert": "assertion",
    "bilinear_tensor_product": "bilinear",
    "brelu": "hardtanh",
    "cross_entropy2": "cross_entropy",
    "crop_tensor": "crop",
    "deformable_conv_v1": "deformable_conv",
    "determinant": "det",
    "expand": "tile",
    "fill_any": "fill",
    "fill_any_like": "full_like",
    "fill_constant": "full",
    "fill_constant_batch_size_like": "full_batch_size_like",
    "fill_zeros_like": "zeros_like",
    "flatten2": "legacy_flatten",
    "flatten_contiguous_range": "flatten",
    "gaussian_random": "gaussian",
    "graph_reindex": "reindex_graph",
    "graph_send_recv": "send_u_recv",
    "graph_send_ue_recv": "send_ue_recv",
    "graph_send_uv": "send_uv",
    "grid_sampler": "grid_sample",
    "hard_shrink": "hardshrink",
    "hard_sigmoid": "hardsigmoid",
    "hard_swish": "hardswish",
    "hierarchical_sigmoid": "hsigmoid_loss",
    "lod_array_length": "array_length",
    "lookup_table_v2": "embedding",
    "mean": "mean_all",
    "mul": "matmul_with_flatten",
    "multiclass_nms": "multiclass_nms3",
    "multiclass_nms2": "multiclass_nms3",
    "range": "arange",
    "read_from_array": "array_read",
    "size": "numel",
    "slogdeterminant": "slogdet",
    "softmax_with_cross_entropy": "cross_entropy_with_softmax",
    "sum": "add_n",
    "sync_batch_norm": "batch_norm",
    "tensor_array_to_tensor": "array_to_tensor",
    "top_k": "topk",
    "top_k_v2": "topk",
    "tril_triu": "tril",
    "uniform_random": "uniform",
    "uniform_random_inplace": "uniform_inplace",
    "where_index": "nonzero",
    "write_to_array": "array_write",
    "yolov3_loss": "yolo_loss",
}

SYNONYMS = {
    "axes": "axis",
    "datalayout": "data_format",
    "dim": "axis",
    "dims": "axis",
    "ksize": "kernel_size",
    "outdtype": "dtype",
    "rois": "boxes",
    "roisnum": "boxes_num",
}
"""For any op that has no parameter of the old name. There, `X` and `Input` mean the first."""

_DROPOUT = {"Seed": "seed_tensor", "dropout_prob": "p", "dropout_implementation": "mode"}
_RESIZING = {"Scale": "scale_tensor"}

PARAMETERS: dict[str, dict[str, str]] = {
    **{name: _RESIZING for name in OPS.values() if name.endswith("_interp")},
    "accuracy": {"Out": "x"},
    "affine_grid": {"Theta": "input"},
    "allclose": {"Other": "y"},
    "array_write": {"Out": "array"},
    "atan2": {"X1": "x", "X2": "y"},
    "auc": {"Predict": "x"},
    "complex": {"Y": "imag"},
    "cross_entropy_with_softmax": {"Logits": "input"},
    "dropout": _DROPOUT,
    "dropout_nd": _DROPOUT,
    "einsum": {"Operands": "x"},
    "embedding": {"Ids": "x", "W": "weight"},
    "expand": {"expand_shapes_tensor": "shape"},
    "exponential": {"lambda": "lam"},
    "fused_attention": {
        "QKVW": "qkv_weight",
        "OutLinearW": "out_linear_weight",
        "Ln2Scale": "ln_scale_2",
        "Ln2Bias": "ln_bias_2",
    },
    "fused_feedforward": {
        **{f"dropout{i}_rate": f"dropout{i}_prob" for i in (1, 2)},
        **{f"dropout{i}_seed": f"dropout{i}_seed_val" for i in (1, 2)},
    },
    "hsigmoid_loss": {"PathTable": "path", "PathCode": "code"},
    "huber_loss": {"Y": "label"},
    "increment": {"step": "value"},
    "isclose": {"Other": "y"},
    "kldiv_loss": {"Target": "label"},
    "leaky_relu": {"alpha": "negative_slope"},
    "linspace": {"Num": "number"},
    "log_loss": {"Predicted": "input", "Labels": "label"},
    "lu": {"pivots": "pivot"},
    "lu_unpack": {"Pivots": "y"},
    "matmul": {"trans_x": "transpose_x", "trans_y": "transpose_y"},
    "matrix_rank_tol": {"TolTensor": "atol_tensor"},
    "mish": {"threshold": "lambda_"},
    "multiplex": {"Ids": "index"},
    "nms": {"Boxes": "x", "iou_threshold": "threshold"},
    "one_hot": {"depth": "num_classes", "depth_tensor": "num_classes"},
    "pad3d": {"value": "pad_value"},
    "pow": {"factor": "y", "FactorTensor": "y"},
    "print": {"In": "x"},
    "put_along_axis": {"Index": "indices", "Value": "values"},
    "scatter": {"Ids": "index"},
    "send_u_recv": {"pool_type": "reduce_op"},
    "set_value_with_tensor": {"ValueTensor": "values"},
    "softshrink": {"lambda": "threshold"},
    "take_along_axis": {"Index": "indices"},
    "tile": dict.fromkeys(("expand_times", "ExpandTimes", "expand_times_tensor"), "repeat_times"),
    "trace": {"dim1": "axis1", "dim2": "axis2"},
    "transpose": {"axis": "perm"},
    "unpool": {"paddings": "padding"},
    "viterbi_decode": {"Transition": "transition_params", "Length": "lengths"},
    "warpctc": {"LabelLength": "labels_length"},
}
"""By Phi's name of the op. These old names must match exactly."""

_EIGEN = {"Eigenvalues": "out_w", "Eigenvectors": "out_v"}

RESULTS: dict[str, dict[str, str]] = {
    "adadelta": {"AvgSquaredGradOut": "moment_out", "AvgSquaredUpdateOut": "inf_norm_out"},
    "anchor_generator": {"Anchors": "out"},
    "density_prior_box": {"Boxes": "out"},
    "eig": _EIGEN,
    "eigh": _EIGEN,
    "fused_attention": {"Y": "out"},
    "gru_unit": {"Hidden": "out"},
    "lamb": {"MasterParamOut": "master_param_outs"},
    "nanmedian": {"MedianIndex": "medians"},
    "prior_box": {"Boxes": "out", "Variances": "var"},
    "rmsprop": {"MasterParamOut": "master_param_outs"},
    "rnn": {"DropoutState": "dropout_state_out"},
    "unique": {"Index": "inverse"},
}
"""Likewise. An op's only output, and one named `Y` or `Loss`, is its `out`."""

_CORNERS = {"align_corners": True, "align_mode": 1}

DEFAULTS: dict[str, dict[str, Any]] = {
    **{name: _CORNERS for name in OPS.values() if name.endswith("_interp")},
    **{name: {"moment2_max": None} for name in ("adam", "merged_adam")},
    "adadelta": {"learning_rate": 1.0},
    "adamw": {"moment2_max": None, "with_decay": False},
    "assign_value": {"output": None},
    "distribute_fpn_proposals": {"rois_num": None, "pixel_offset": True},
    "box_coder": {"prior_box_var": None},
    "dropout": {"mode": "downgrade_in_infer"},
    **{f"{prefix}quantize_linear": {"quant_axis": 0} for prefix in ("", "de")},
    "cal_aux_loss": dict.fromkeys(("tokens_mask", "dispatch_tokens_mask")),
    "fused_attention": dict.fromkeys(("ln_scale", "ln_bias", "qkv_bias", "cache_kv", "src_mask")),
    "fused_feedforward": dict.fromkeys(("dropout1_seed", "dropout2_seed", "linear1_bias")),
    "fused_multi_transformer": dict.fromkeys(
        (
            *("ln_biases", "qkv_biases", "cache_kvs", "pre_caches", "rotary_tensor", "beam_offset"),
            *("time_step", "seq_lengths", "src_mask", "out_linear_biases", "ffn_ln_biases"),
            "ffn1_biases",
        )
    ),
    "moe_gate_dispatch": {"corr_bias": None},
    "moe_permute": {"scale": None},
    "generate_proposals": {"pixel_offset": True},
    "graph_khop_sampler": {"eids": None},
    "rmsprop": {"epsilon": 1e-10, "decay": 0.9},
    "roi_align": {"aligned": False},
    "set_value": {"decrease_axes": [], "none_axes": []},
    "yolo_loss": {"gt_score": None},
}
"""For what a file may leave out: optional inputs, and attributes that are newer than their op."""

WITH_TENSOR = {
    "matrix_rank": ("TolTensor", "matrix_rank_tol"),
    "repeat_interleave": ("RepeatsTensor", "repeat_interleave_with_tensor_index"),
    "set_value": ("ValueTensor", "set_value_with_tensor"),
}
"""Ops that Phi split in two, with the input that marks the second."""


def renamed_since(op: str, attributes: dict[str, Any]) -> str:
    """Paddle 3.3 gave the name `rms_norm` to a new op. The attributes tell the old one from it."""
    return "fused_rms_norm_quant" if op == "rms_norm" and "begin_norm_axis" in attributes else op
