"""Other runtimes for Paddle's models: in float32, on every core. A size of -1 is free."""

import functools
import importlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[..., Any]

THREADS = os.cpu_count() or 1
_SCALES = r'\[[^\[\]]*\]\},"N":"scale"'


def paddle_inference(graph: Path, with_onednn: bool = True, package: str = "paddle") -> Any:
    """A predictor, with Paddle's graph optimisations on, as they are by default."""
    inference = importlib.import_module(f"{package}.inference")
    config = inference.Config(str(graph), str(graph.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(THREADS)
    (config.enable_onednn if with_onednn else config.disable_onednn)()
    return inference.create_predictor(config)


def predict(predictor: Any, *inputs: np.ndarray) -> Any:
    for name, x in zip(predictor.get_input_names(), inputs, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(np.ascontiguousarray(x))
    predictor.run()
    outputs = [predictor.get_output_handle(x).copy_to_cpu() for x in predictor.get_output_names()]
    return outputs[0] if len(outputs) == 1 else outputs


def onednn(graph: Path, shape: tuple[int, ...], folder: Path) -> Run:
    return functools.partial(predict, paddle_inference(graph))


def openvino(graph: Path, shape: tuple[int, ...], folder: Path) -> Run:
    import openvino as ov

    core = ov.Core()
    model = core.read_model(graph if graph.suffix == ".pdmodel" else _as_onnx(graph, folder))
    model.reshape(list(shape))
    options = {
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True)[0]


def onnx_runtime(graph: Path, shape: tuple[int, ...], folder: Path) -> Run:
    import onnx
    import onnxruntime

    model = onnx.load(_as_onnx(graph, folder))
    for declared, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        declared.Clear()
        if size >= 0:
            declared.dim_value = size
    del model.graph.value_info[:]
    model.graph.output[0].type.tensor_type.ClearField("shape")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run(None, {model.graph.input[0].name: x})[0]


def _as_onnx(graph: Path, folder: Path) -> Path:
    out = folder / f"{graph.parent.name}.onnx"
    if out.exists():
        return out
    copy = folder / f".{graph.parent.name}" / graph.name
    shutil.copytree(graph.parent, copy.parent, dirs_exist_ok=True)
    if graph.suffix == ".json":  # Paddle 3.3 writes a resize's scales in a type that this refuses.
        copy.write_text(re.sub(_SCALES, lambda m: m[0].replace("f64", "f32"), graph.read_text()))
    arguments = {
        "--model_dir": copy.parent,
        "--model_filename": graph.name,
        "--params_filename": graph.with_suffix(".pdiparams").name,
        "--save_file": out,
        "--opset_version": 17,
        "--optimize_tool": None,
    }
    command = [Path(sys.executable).with_name("paddle2onnx")]
    command += [str(part) for pair in arguments.items() for part in pair]
    subprocess.run(command, check=True, capture_output=True)
    return out


PEERS = {"OpenVINO": openvino, "ONNX Runtime": onnx_runtime, "oneDNN": onednn}
