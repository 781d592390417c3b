"""The ops of Paddle's that phijax has no function for. A test checks the list against Paddle."""

from typing import NamedTuple


class Kind(NamedTuple):
    title: str
    reason: str
    names: str


ONLY_IN_MODELS = Kind(
    "Only in models",
    "A loaded model runs these. They are a graph's inputs, outputs and tensor arrays, or older and"
    " fused forms of ops that are here.",
    """anchor_generator array_length array_pop array_read array_to_tensor array_write assign_array
    assign_out create_array data depend fc feed fetch fused_gemm_epilogue
    legacy_matmul legacy_reshape lod_array_length lookup_table lrn matmul_with_flatten memcpy
    memcpy_d2h memcpy_h2d moving_average_abs_max_scale print shadow_feed slice_array
    slice_array_dense write_to_array""",
)

KINDS = (
    Kind(
        "Communication between devices",
        "XLA inserts it for [sharded arrays](usage.md#devices-and-sharding), and `jax.lax` has the"
        " collectives.",
        """all_gather all_reduce all_to_all barrier broadcast c_allreduce_sum c_concat c_embedding
        c_identity c_scatter c_softmax_with_cross_entropy c_softmax_with_multi_label_cross_entropy
        c_split comm_init_all dgc dgc_clip_by_norm dgc_momentum distributed_fused_lamb_init
        mp_allreduce_sum partial_allgather partial_recv partial_send recv_v2 reduce reduce_scatter
        send_v2""",
    ),
    Kind(
        "Experts on several devices",
        "They serve Paddle's own exchange of tokens between processes. [Experts](experts.md) has"
        " the ops that route tokens.",
        """assign_pos build_src_rank_and_local_expert_id global_gather global_scatter
        limit_by_capacity moe_combine_auto moe_combine_no_weight moe_gate_dispatch_auto
        moe_gate_dispatch_partial_nosoftmaxtopk moe_gate_dispatch_permute number_count
        prune_gate_by_capacity random_routing""",
    ),
    Kind(
        "FP8",
        "Their blocks of scales are laid out for particular GPUs. JAX has the dtypes.",
        """fp8_fp8_half_gemm_fused fp8_gemm_blockwise fp8_quant_blockwise fused_act_dequant
        fused_stack_quant fused_stack_transpose_quant fused_transpose_split_quant
        fused_transpose_wlch_split_quant fused_weighted_swiglu_act_quant
        moe_gate_dispatch_and_quant""",
    ),
    Kind(
        "Ragged (LoD) tensors",
        "JAX has no such arrays. Pad a batch and pass its lengths, as `rnn`, `viterbi_decode` and"
        " `warpctc` take them, or use `segment_pool`.",
        """attention_lstm beam_search beam_search_decode chunk_eval crf_decoding ctc_align
        fused_embedding_fc_lstm fusion_gru fusion_lstm fusion_seqconv_eltadd_relu
        fusion_seqpool_concat gru im2sequence lod_reset lstm match_matrix_tensor row_conv
        sequence_conv sequence_expand sequence_pool sequence_softmax""",
    ),
    Kind(
        "Parameter servers and their recommenders",
        "They belong to Paddle's training with tables on other machines, which is not here.",
        """batch_fc cvm fused_seqpool_cvm fusion_seqpool_cvm_concat hash lookup_table_dequant
        partial_concat partial_sum pyramid_hash rank_attention shuffle_batch
        sparse_weight_embedding tdm_child tdm_sampler""",
    ),
    Kind(
        "Fusions of Paddle Inference",
        "Its passes make them for one back end. Load the model as it was exported, and phijax's own"
        " passes fuse it.",
        """add_group_norm_silu conv2d_transpose_bias fused_conv2d_add_act fused_elementwise_add
        fused_elementwise_div fused_elementwise_mul fused_elementwise_sub
        fused_embedding_eltwise_layernorm fused_fc_elementwise_layernorm
        fused_multi_transformer_int8 fused_token_prune fusion_repeated_fc_relu
        fusion_squared_mat_sub fusion_transpose_flatten_concat max_pool2d_v2 multihead_matmul
        qkv_unpack_mha self_dp_attention skip_layernorm yolo_box_head yolo_box_post""",
    ),
    Kind(
        "Fusions for training on a GPU",
        "Call their parts, such as `conv2d`, `batch_norm`, `flash_attn`, `rnn` and `merged_adam`,"
        " under `jax.jit`.",
        """cudnn_lstm fused_adam fused_batch_norm_act fused_bn_add_activation fused_dconv_drelu_dbn
        fused_dot_product_attention fused_elemwise_activation fused_elemwise_add_activation
        fused_gate_attention fused_scale_bias_add_relu fused_scale_bias_relu_conv_bn resnet_unit""",
    ),
    Kind(
        "Kernels for Kunlun and Ascend chips",
        "They are in the formats of those devices.",
        """add_act_xpu add_layernorm_xpu addcmul_xpu block_multihead_attention_xpu bn_act_xpu
        conv1d_xpu conv2d_transpose_xpu conv2d_xpu cross_attention_xpu dequantize_xpu
        embedding_with_eltwise_add_xpu fast_layernorm_xpu fast_where_xpu fc_xpu
        fused_multi_transformer_int8_xpu fused_multi_transformer_xpu generate_sequence_xpu
        group_norm_silu_xpu layer_norm_act_xpu layer_norm_relu_xpu mask_adaptive_xpu
        multi_encoder_xpu npu_identity pad2d_xpu qkv_attention_xpu quantize_xpu resnet_basic_block
        roformer_relative_embedding_xpu sequence_unpad_xpu sine_pos_xpu
        spatial_transformer_resblock_xpu squeeze_excitation_block yolo_box_xpu""",
    ),
    Kind(
        "Parts of a backward pass that is written by hand",
        "`jax.grad` derives them. `px.grad.embedding_sparse_grad` is for the rows of a table.",
        """cross_entropy_with_softmax_bwd_w_downcast embedding_grad_add_to embedding_grad_dense
        fused_linear_param_grad_add fused_swiglu_weighted_bwd""",
    ),
    Kind(
        "Memory, streams and Paddle's compiler",
        "They steer Paddle's own run time. Arrays are immutable here, `jax.device_put` moves them,"
        " and `jax.debug_nans` checks them.",
        """accuracy_check add_n_array ap_facade ap_trivial_fusion_begin ap_trivial_fusion_end
        ap_variadic blha_get_max_len coalesce_tensor copy_to create_array_like cuda_graph
        disable_check_model_nan_inf enable_check_model_nan_inf fusion_group
        get_tensor_from_selected_rows memcpy_d2h_multi_io nop onednn_to_paddle_layout seed set
        shadow_feed_tensors shape_broadcast share_var sync_calc_stream sync_comm_stream
        tensor_to_array trans_layout""",
    ),
    Kind(
        "Indexing by strides in bytes",
        "They address a tensor's storage. Use `gather_nd`, `index_put` or `x[indices]`.",
        "index_elementwise_get index_elementwise_put index_elementwise_put_with_tensor",
    ),
    Kind(
        "Files and strings",
        "XLA has neither. Read and tokenize on the host. `load_params` and `save_params` handle"
        " weights.",
        "decode_jpeg faster_tokenizer load_combine lower read_file save_combine upper",
    ),
    Kind(
        "Old optimizers and layers",
        "Neither `paddle.nn` nor `paddle.optimizer` calls them.",
        "decayed_adagrad dpsgd ftrl nce soft_relu sparse_momentum",
    ),
    ONLY_IN_MODELS,
)
