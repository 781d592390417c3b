"""The methods of `Config` that tune Paddle's engines. They are accepted, and change no result."""

from collections.abc import Callable
from typing import Any

from phijax.inference.enums import PrecisionType


def _ignored(self: "Switches", /, *args: Any, **kwargs: Any) -> None:
    """It tunes a part of Paddle that phijax does not have."""


def _turns(name: str, value: bool) -> Callable[..., None]:
    def method(self: "Switches", /, *args: Any, **kwargs: Any) -> None:
        self._settings[name] = value

    return method


def _sets(name: str, default: Any = True) -> Callable[..., None]:
    def method(self: "Switches", x: Any = default) -> None:
        self._settings[name] = type(default)(x)

    return method


def _gets(name: str, default: Any = False) -> Callable[..., Any]:
    return lambda self: self._settings.get(name, default)


class PassBuilder:
    """Stands for Paddle's list of IR passes, none of which runs here."""

    def __init__(self) -> None:
        self._passes: list[str] = []

    def all_passes(self) -> list[str]:
        return list(self._passes)

    def set_passes(self, passes: list[str]) -> None:
        self._passes = list(passes)

    def append_pass(self, name: str) -> None:
        self._passes.append(name)

    def insert_pass(self, index: int, name: str) -> None:
        self._passes.insert(index, name)

    def delete_pass(self, name: str) -> None:
        self._passes = [other for other in self._passes if other != name]


class Switches:
    """Where Paddle has a getter for a switch, it gives what was set."""

    def __init__(self) -> None:
        self._settings: dict[str, Any] = {}
        self._passes = PassBuilder()

    # oneDNN, which was MKL-DNN
    enable_mkldnn = enable_onednn = _turns("onednn", True)
    disable_mkldnn = disable_onednn = _turns("onednn", False)
    mkldnn_enabled = onednn_enabled = _gets("onednn", True)
    enable_mkldnn_int8 = enable_onednn_int8 = _turns("int8", True)
    mkldnn_int8_enabled = onednn_int8_enabled = _gets("int8")
    enable_mkldnn_bfloat16 = enable_onednn_bfloat16 = set_bfloat16_op = _ignored
    disable_mkldnn_fc_passes = disable_onednn_fc_passes = _ignored
    set_mkldnn_cache_capacity = set_onednn_cache_capacity = _ignored
    set_mkldnn_op = set_onednn_op = _ignored

    # IR passes and executors
    switch_ir_optim, ir_optim = _sets("ir_optim"), _gets("ir_optim", True)
    enable_new_ir, new_ir_enabled = _sets("new_ir"), _gets("new_ir")
    switch_specify_input_names, specify_input_name = _sets("names"), _gets("names")
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _ignored, _gets("feed_fetch")
    enable_new_executor = enable_cinn = enable_custom_passes = switch_ir_debug = _ignored
    set_optimization_level = set_optim_cache_dir = use_optimized_model = _ignored

    def pass_builder(self) -> PassBuilder:
        return self._passes

    def delete_pass(self, name: str) -> None:
        self._passes.delete_pass(name)

    # TensorRT
    def enable_tensorrt_engine(self, /, *args: Any, **kwargs: Any) -> None:
        precision = args[3] if len(args) > 3 else kwargs.get("precision_mode", 0)
        self._settings |= {"tensorrt": True, "precision": PrecisionType(precision)}

    tensorrt_engine_enabled = _gets("tensorrt")
    tensorrt_precision_mode = _gets("precision", PrecisionType.Float32)
    set_trt_dynamic_shape_info = _turns("dynamic_shape", True)
    tensorrt_dynamic_shape_enabled = _gets("dynamic_shape")
    enable_tuned_tensorrt_dynamic_shape = _turns("tuned", True)
    tuned_tensorrt_dynamic_shape = _gets("tuned")
    collect_shape_range_info, shape_range_info_collected = _turns("ranges", True), _gets("ranges")
    enable_tensorrt_dla = enable_tensorrt_inspector = enable_tensorrt_varseqlen = _ignored
    enable_tensorrt_explicit_quantization = enable_tensorrt_memory_optim = _ignored
    set_tensorrt_optimization_level = exp_specify_tensorrt_subgraph_precision = _ignored
    exp_disable_tensorrt_ops = exp_disable_tensorrt_subgraph = _ignored
    exp_disable_tensorrt_dynamic_shape_ops = _ignored

    # Other engines, and mixed precision
    enable_onnxruntime, disable_onnxruntime = _turns("onnx", True), _turns("onnx", False)
    onnxruntime_enabled, enable_ort_optimization = _gets("onnx"), _ignored
    enable_openvino_engine, openvino_engine_enabled = _turns("openvino", True), _gets("openvino")
    enable_lite_engine, lite_engine_enabled = _turns("lite", True), _gets("lite")
    exp_enable_mixed_precision_ops = exp_disable_mixed_precision_ops = _ignored
    exp_enable_use_cutlass = _ignored

    # Memory, threads and logs
    enable_memory_optim = enable_profile = _ignored
    set_cpu_math_library_num_threads = _sets("threads", 1)
    cpu_math_library_num_threads = _gets("threads", 1)
    memory_pool_init_size_mb = _gets("pool", 100)
    disable_glog_info, glog_info_disabled = _turns("quiet", True), _gets("quiet")
