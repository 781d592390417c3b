"""Times models in int8 and bfloat16, beside float32, and beside OpenVINO and ONNX Runtime in int8.

All layers are quantized, whatever their harm. The peers read what ONNX Runtime's quantizer
writes: weights by channel, and unsigned activations.
"""

import argparse
import functools
import logging
import math
import statistics
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import phijax as px
from benchmarks.harness import report
from benchmarks.harness.timing import Job, race
from benchmarks.models import files, peers

SHAPES = {
    "ResNet-50": (1, 3, 288, 256),
    "MobileNetV2": (3, 3, 256, 256),
    "Transformer": (2, 160, files.WIDTH),
    "PP-OCRv5_mobile_det": (1, 3, 736, 544),
}
CONVOLUTIONS = [
    ((16, 256, 28, 28), (128, 256, 1, 1), 1),
    ((16, 128, 28, 28), (256, 128, 3, 3), 2),
    ((16, 128, 28, 28), (128, 128, 3, 3), 1),
    ((16, 512, 4, 4), (512, 512, 3, 3), 1),
]
OURS, PEERS = ("float32", "bfloat16", "int8"), ("OpenVINO", "ONNX Runtime")


def peer_session(graph: Path, name: str, samples: list[np.ndarray], folder: Path) -> Any:
    """ONNX Runtime's, of the model that it quantizes as `int8.onnx`."""
    import onnx
    import onnxruntime
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        get_next = functools.partial(next, ({name: x} for x in samples), None)

    model, path = onnx.load(peers._as_onnx(graph, folder)), folder / "int8.onnx"
    for declared, size in zip(
        model.graph.input[0].type.tensor_type.shape.dim, samples[0].shape, strict=True
    ):
        declared.dim_value = size
    del model.graph.value_info[:]
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, path)
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(path, path, Samples(), per_channel=True, activation_type=unsigned)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = peers.THREADS, 3
    return onnxruntime.InferenceSession(path, options)


def peer_jobs(graph: Path, name: str, x: np.ndarray, folder: Path) -> dict[str, Job]:
    import openvino

    session, path = peer_session(graph, name, [x], folder), folder / "int8.onnx"
    hints = {"INFERENCE_NUM_THREADS": peers.THREADS, "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(path, "CPU", hints).create_infer_request()
    return {
        "OpenVINO": lambda: request.infer([x], share_inputs=True)[0],
        "ONNX Runtime": lambda: session.run(None, {name: x})[0],
    }


def times_of(subject: files.Subject, folder: Path, rounds: int) -> dict[str, float]:
    x = np.random.default_rng(0).uniform(-1, 1, SHAPES[subject.name]).astype("float32")
    model = px.load(subject.graph)
    int8 = model.quantize([x], tolerance=math.inf, verbose=False)
    models = zip(OURS, (model, model.astype("bfloat16"), int8), strict=True)
    jobs = {name: lambda own=own: np.asarray(own(x)) for name, own in models}
    jobs |= peer_jobs(subject.graph, model.inputs[0].name, x, folder)
    return race(jobs, rounds, burst=0.08, rest=0.05)


def gradients(rounds: int) -> str:
    """Both gradients of `conv2d` under jit, in NCHW."""
    rng, lines = np.random.default_rng(0), []
    for shape, filter, stride in CONVOLUTIONS:

        def pullback(x, w, y, stride=stride):
            padding = w.shape[-1] // 2
            return jax.vjp(lambda x, w: px.conv2d(x, w, stride, padding), x, w)[1](y)

        out = shape[0], filter[0], *(size // stride for size in shape[2:])
        arrays, step = [rng.standard_normal(own) for own in (shape, filter, out)], jax.jit(pullback)
        given = {dtype: [jnp.asarray(x, dtype) for x in arrays] for dtype in OURS[:2]}
        jobs = {k: lambda xs=xs, f=step: jax.block_until_ready(f(*xs)) for k, xs in given.items()}
        wide, narrow = race(jobs, rounds).values()
        title = f"{list(shape)} by {list(filter)}, stride {stride}"
        lines.append([title, f"{wide * 1e3:.3g}", f"{narrow * 1e3:.3g}", f"{wide / narrow:.2f}x"])
    return report.table(["Milliseconds", *OURS[:2], "bfloat16 by float32"], lines)


def table(rows: dict[str, dict[str, float]]) -> str:
    ratios = [
        (
            row["float32"] / row["bfloat16"],
            row["float32"] / row["int8"],
            min(map(row.get, PEERS)) / row["int8"],
        )
        for row in rows.values()
    ]
    lines = [
        [name, *(f"{row[x] * 1e3:.3g}" for x in OURS + PEERS), *(f"{x:.2f}x" for x in own)]
        for (name, row), own in zip(rows.items(), ratios, strict=True)
    ]
    means = (f"{statistics.geometric_mean(own):.2f}x" for own in zip(*ratios, strict=True))
    titles = "bfloat16 by float32", "int8 by float32", "int8 by the best peer"
    return report.table(
        ["Milliseconds", *OURS, *PEERS, *titles], [*lines, ["Geometric mean", *[""] * 5, *means]]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="the folder with PaddleOCR's models")
    parser.add_argument("--match", default="", help="a part of the names to time")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--gradients", action="store_true", help="of convolutions, in their place")
    options = parser.parse_args()
    if options.gradients:
        print(gradients(options.rounds))
        return
    logging.disable(logging.WARNING)  # ONNX Runtime's quantizer has advice for each layer.
    with tempfile.TemporaryDirectory() as folder:
        rows = {
            f"{name} {list(shape)}": times_of(subject, Path(folder), options.rounds)
            for name, shape in SHAPES.items()
            if options.match in name
            for subject in files.subjects(options.models, Path(folder), name)
        }
    print(table(rows))


if __name__ == "__main__":
    main()
