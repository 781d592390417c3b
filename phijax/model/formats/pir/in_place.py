"""Which operands PIR's in-place ops, whose names end in "_", overwrite with their results."""

import re

from phijax.model.dialect.operations import parameters_of, record_named

# The first result overwrites the first operand, but for these.
_FIRST_RESULT = {"array_pop": 0, "assign_out_": 1, "where_": 1} | dict.fromkeys(
    (
        "batch_norm_",
        "rnn_",
        "share_data_",
        "sync_batch_norm_",
        "batch_norm_sp_",
        "sync_batch_norm_sp_",
    )
)
# An optimizer's results are named after the state that they overwrite, but for these.
_STATE = {
    "adadelta": {"moment_out": "avg_squared_grad", "inf_norm_out": "avg_squared_update"},
    "update_loss_scaling": {"loss_scaling": "prev_loss_scaling"},
}
_CACHES = {
    "block_multihead_attention_": {1: 0, 2: 1, 3: 2},
    "fused_multi_transformer_": {0: 5},
    "masked_multihead_attention_": {1: 1},
}
# A quantizer overwrites its state, and only in training.
_QUANTIZERS = {
    "dequantize_linear_": {},
    "fake_quantize_dequantize_moving_average_abs_max_": {1: 1},
    "fake_quantize_moving_average_abs_max_": {1: 1},
    "fake_quantize_range_abs_max_": {1: 1},
    "quantize_linear_": {1: 4, 2: 3, 3: 1},
}


def overwritten(name: str, is_test: bool = False) -> dict[int, int]:
    """The position of an operand, by that of the result which is written into it."""
    if name in _CACHES:
        return _CACHES[name]
    if name in _QUANTIZERS:
        return {} if is_test else _QUANTIZERS[name]
    first = _FIRST_RESULT.get(name, 0 if name.endswith("_") else None)
    if first is None:
        return {}
    op = name.removesuffix("_")
    if ".optimizer." not in record_named(op).definition.__module__:
        return {0: first}
    positions = {0: first}
    for i, result in enumerate(record_named(op).results):
        state = re.sub("_outs?$", "", re.sub("^out_", "in_", result.name))
        if (state := _STATE.get(op, {}).get(result.name, state)) in parameters_of(op):
            positions[i] = parameters_of(op).index(state)
    return positions
